// Runs one statement through the REST API, and shows its rows and its plan.

import { Refusal, call } from "./api.js";
import { card, fill, h, table } from "./dom.js";

const MOST_ROWS = 1000;
const DML = ["INSERT", "UPDATE", "DELETE"];
const DDL = ["CREATE", "ALTER", "DROP", "RENAME"];

/** Outlasts the page, so that a look at another does not lose it. */
let draft = "";

/** @type {import("./main.js").Page} */
export const sql = {
  title: "SQL",
  databases: "one",
  open({ database, body }) {
    const placeholder = "SELECT * FROM SPANNER_SYS.QUERY_STATS_TOP_MINUTE";
    const editor = h("textarea", { ariaLabel: "Statement", spellcheck: false, value: draft, placeholder });
    const output = h("div", { ariaLive: "polite" });
    let running = new AbortController();
    const start = async (/** @type {"PROFILE" | "PLAN"} */ mode) => {
      if (run.disabled) return;
      running = new AbortController();
      run.disabled = explain.disabled = true;
      cancel.hidden = false;
      try {
        fill(output, ...(await execute(database, editor.value, mode, running.signal)));
      } catch (error) {
        const lost = "There was no answer. If the statement changes something, it may still have done so.";
        fill(output, h("pre", "problem", error instanceof Refusal ? `${error.status}: ${error.message}` : lost));
      }
      run.disabled = explain.disabled = false;
      cancel.hidden = true;
    };
    const run = h("button", { className: "primary", onclick: () => start("PROFILE") }, "Run");
    const explain = h("button", { onclick: () => start("PLAN") }, "Explain");
    const cancel = h("button", { hidden: true, onclick: () => running.abort() }, "Cancel");
    editor.oninput = () => (draft = editor.value);
    editor.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) start("PROFILE");
    };
    const note = h("span", "quiet", "One statement at a time. Ctrl+Enter runs it, and a change commits at once.");
    fill(body, h("section", "card", editor, h("div", "bar", run, explain, cancel, note)), output);
    return async () => editor.focus();
  },
};

/** @param {string} database @param {string} text @param {string} queryMode @param {AbortSignal} signal */
async function execute(database, text, queryMode, signal) {
  const sql = text.trim().replace(/;$/, "");
  const unremarked = sql.replace(/(--|#).*|\/\*[^]*?\*\/|@\{[^}]*\}/g, " ");
  const verb = unremarked.match(/\w+/)?.[0].toUpperCase() ?? "";
  if (DDL.includes(verb)) {
    if (queryMode === "PLAN") throw new Refusal("INVALID_ARGUMENT", "DDL has no plan");
    await call(`/v1/${database}/ddl`, { method: "PATCH", body: { statements: [sql] }, signal });
    return [card("Schema change", h("p", {}, "It has begun. The Operations page shows how it goes."))];
  }
  const post = (/** @type {string} */ path, /** @type {object} */ body) => call(`/v1/${path}`, { body, signal });
  const session = (await post(`${database}/sessions`, { session: { multiplexed: true } })).name;
  const transaction = DML.includes(verb) ? { begin: { readWrite: {} } } : undefined;
  const result = await post(`${session}:executeSql`, { sql, queryMode, transaction, seqno: 1 });
  if (transaction) {
    const transactionId = result.metadata.transaction.id;
    await post(`${session}:${queryMode === "PLAN" ? "rollback" : "commit"}`, { transactionId });
  }
  const nodes = result.stats.queryPlan.planNodes;
  return [queryMode !== "PLAN" && results(result), card("Plan", h("ul", "tree", operator(nodes, 0)))];
}

/** @param {any} result a ResultSet */
function results({ metadata, rows = [], stats }) {
  const { elapsed_time, cpu_time, rows_scanned } = stats.queryStats;
  const changed = stats.rowCountExact === undefined ? "" : `${stats.rowCountExact} changed, `;
  const shown = rows.length > MOST_ROWS ? `, of which the first ${MOST_ROWS} are shown` : "";
  const summary = `Rows: ${changed}${rows_scanned} scanned, ${rows.length} returned${shown}. ${elapsed_time}, with ${cpu_time} of CPU.`;
  const cell = (/** @type {unknown} */ value) =>
    value === null ? h("i", "quiet", "NULL") : h("code", {}, typeof value === "string" ? value : JSON.stringify(value));
  /** @type {{name?: string}[]} */
  const fields = metadata.rowType.fields ?? [];
  /** @type {Parameters<typeof table<unknown[]>>[1]} */
  const columns = fields.map(({ name }, at) => [name ?? "", (row) => cell(row[at])]);
  return card("Result", h("p", "quiet", summary), table(rows.slice(0, MOST_ROWS), columns, ""));
}

/** @param {any[]} nodes @param {number} index @returns {HTMLElement} */
function operator(nodes, index) {
  const { displayName, metadata = {}, childLinks = [], executionStats } = nodes[index];
  /** @type {{childIndex?: number, type?: string}[]} */
  const links = childLinks;
  const inputs = links.map((link) => ({ ...link, node: nodes[link.childIndex ?? 0] }));
  const details = Object.entries(metadata).map(([name, value]) => `${name}: ${value}`);
  for (const { type, node } of inputs.filter(({ node }) => node.shortRepresentation)) {
    details.push(`${type ? `${type}: ` : ""}${node.shortRepresentation.description}`);
  }
  const { rows, latency } = executionStats ?? {};
  const effort = [rows, latency].filter(Boolean).map((own) => `${own.total} ${own.unit}`).join(", ");
  const below = inputs.filter(({ node }) => node.kind === "RELATIONAL" || node.childLinks);
  return h(
    "li",
    {},
    h("div", "entry", h("strong", {}, displayName), h("code", "quiet", details.join("; ")), h("span", "size", effort)),
    h("ul", {}, ...below.map(({ childIndex = 0 }) => operator(nodes, childIndex))),
  );
}
