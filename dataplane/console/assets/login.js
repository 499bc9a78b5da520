import { token } from "./api.js";
import { h } from "./dom.js";

/** @param {string} reason why the last call was refused @param {() => void} retry */
export function loginForm(reason, retry) {
  const field = h("input", { id: "token", type: "password", required: true, autocomplete: "off" });
  field.pattern = "\\s*[!-~]+\\s*";
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    token.set(field.value.trim());
    retry();
  };
  const isExpected = !token.get() && location.protocol === "https:";
  return h(
    "form",
    { className: "card login", onsubmit },
    h("h1", {}, "Sign in to Toji"),
    h("p", "quiet", "Use a credential's token. You will see the databases that it may read."),
    !isExpected && h("p", { className: "problem", role: "alert" }, reason),
    h("label", { htmlFor: "token" }, "Token"),
    field,
    h("button", "primary", "Sign in"),
  );
}
