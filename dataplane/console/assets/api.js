// Calls to the pod. The token lasts as long as the tab, and is sent only in a header.

const TOKEN = "toji-token";

export class Refusal extends Error {
  /** @param {string} status such as UNAUTHENTICATED @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (/** @type {string} */ value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

/**
 * @param {string} path
 * @param {{method?: string, body?: object, signal?: AbortSignal}} [request]
 * @returns {Promise<any>}
 */
export async function call(path, { body, method = body ? "POST" : "GET", signal } = {}) {
  const headers = token.get() ? { authorization: `Bearer ${token.get()}` } : undefined;
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) });
  if (!response.headers.get("content-type")?.includes("json")) {
    throw new Refusal("UNAVAILABLE", await response.text());
  }
  const answer = await response.json();
  if (!response.ok) throw new Refusal(answer.error.status, answer.error.message);
  return answer;
}

/** @param {string} name @param {Record<string, string>} [parameters] */
export const view = (name, parameters = {}) =>
  call(`/console/api/${name}?${new URLSearchParams(parameters)}`);
