// A database's long-running operations, newest first.

import { Refusal, call } from "./api.js";
import { badge, card, fill, h, meter, table } from "./dom.js";

/** @typedef {{name: string, done?: boolean, error?: {message: string}, metadata: any}} Operation */

/** @type {import("./main.js").Page} */
export const operations = {
  title: "Operations",
  databases: "one",
  everySeconds: 2,
  open: ({ database, body }) => async () => {
    /** @type {{operations?: Operation[]}} */
    const { operations = [] } = await call(`/v1/${database}/operations?pageSize=100`);
    operations.push(...(await backupOperations(database)));
    if (`${getSelection()}`) return;
    fill(
      body,
      card("Running", list(operations.filter((own) => !own.done), "Nothing is running.")),
      card("Finished", list(operations.filter((own) => own.done), "Nothing has finished this week.")),
    );
  },
};

/** Those of its instance that are not about another database. @param {string} database */
async function backupOperations(database) {
  try {
    /** @type {{operations?: Operation[]}} */
    const { operations = [] } = await call(`/v1/${database.replace(/databases\/[^/]+$/, "backupOperations")}?pageSize=100`);
    return operations.filter(({ metadata }) => (metadata.database ?? database) === database);
  } catch (error) {
    if (error instanceof Refusal && error.status === "PERMISSION_DENIED") return [];
    throw error;
  }
}

/** @param {Operation[]} operations @param {string} whenEmpty */
function list(operations, whenEmpty) {
  /** One for each statement that has begun. @type {(operation: Operation) => any[]} */
  const progress = ({ metadata }) => [metadata.progress ?? []].flat();
  const what = (/** @type {Operation} */ { metadata }) => {
    const kind = metadata["@type"].replace(/.*\.|Metadata$/g, "").replace(/\B[A-Z]/g, " $&");
    const name = (metadata.name ?? metadata.database ?? "").split("/").pop();
    return metadata.statements ? h("code", {}, metadata.statements.join(";\n")) : `${kind} ${name}`;
  };
  const started = (/** @type {Operation} */ operation) => {
    const time = progress(operation)[0]?.startTime;
    return time && new Date(time).toLocaleString("en-GB");
  };
  const state = (/** @type {Operation} */ operation) => {
    if (operation.error) return h("div", {}, badge("failed", "warning"), ` ${operation.error.message}`);
    if (operation.done) return badge("done");
    const sum = progress(operation).reduce((sum, own) => sum + (own.progressPercent ?? 0), 0);
    const percent = sum / (operation.metadata.statements?.length ?? 1);
    return h("div", {}, `${Math.round(percent)}%`, meter(percent / 100));
  };
  return table(operations, [["Operation", what], ["Started", started], ["State", state]], whenEmpty);
}
