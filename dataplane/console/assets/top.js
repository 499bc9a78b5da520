// The heaviest queries, reads, transactions and lock conflicts. Rows have SPANNER_SYS's columns.

import { view } from "./api.js";
import { badge, card, choice, fill, h, meter, table } from "./dom.js";
import { bytes, count, seconds } from "./format.js";

/** @typedef {Record<string, any>} Row */
/** @typedef {Parameters<typeof table<Row>>[1][number]} Column */

const WINDOWS = { 5: "5 minutes", 60: "Hour", 1440: "Day" };

/** @type {import("./main.js").Page} */
export const top = {
  title: "Top queries",
  databases: "one",
  everySeconds: 10,
  open({ database, settings, set, controls, body }) {
    const minutes = settings.get("minutes") ?? "5";
    controls.append(choice(WINDOWS, minutes, (value) => set("minutes", value)));
    return async () => {
      /** @type {Record<"queries" | "reads" | "transactions" | "locks", Row[]>} */
      const top = await view("top", { database, minutes });
      if (`${getSelection()}`) return;
      fill(
        body,
        card("Queries, by CPU", queries(top.queries)),
        card("Reads, by CPU", reads(top.reads)),
        card("Transactions, by time", transactions(top.transactions)),
        card("Lock conflicts, by time waited", locks(top.locks)),
      );
    };
  },
};

/** @type {(heading: string, name: string, format: (value: number) => string) => Column} */
const figure = (heading, name, format) => [heading, (row) => format(row[name]), "number"];

/** A sum, with a bar for its share of all. @type {(heading: string, rows: Row[], of: (row: Row) => number) => Column} */
const share = (heading, rows, of) => {
  const total = rows.reduce((sum, row) => sum + of(row), 0);
  return [heading, (row) => h("div", {}, seconds(of(row)), meter(of(row) / total)), "number"];
};

/** @param {string} tag @param {string} text */
const tagged = (tag, text) => h("div", {}, tag && badge(tag, "strong"), tag && " ", h("code", {}, text));

/** @param {Row} row */
const cpu = (row) => row.AVG_CPU_SECONDS * (row.EXECUTION_COUNT + (row.ALL_FAILED_EXECUTION_COUNT ?? 0));

/** @param {Row[]} rows */
function queries(rows) {
  /** @type {Column[]} */
  const columns = [
    ["Statement", (row) => tagged(row.REQUEST_TAG, row.TEXT + (row.TEXT_TRUNCATED ? "…" : ""))],
    share("CPU in all", rows, cpu),
    figure("Runs", "EXECUTION_COUNT", count),
    figure("Failed", "ALL_FAILED_EXECUTION_COUNT", count),
    figure("Mean latency", "AVG_LATENCY_SECONDS", seconds),
    figure("Rows scanned", "AVG_ROWS_SCANNED", count),
    figure("Rows returned", "AVG_ROWS", count),
  ];
  return table(rows, columns, "No query ran in this time.");
}

/** @param {Row[]} rows */
function reads(rows) {
  /** @type {Column[]} */
  const columns = [
    ["Columns", (row) => tagged(row.REQUEST_TAG, row.READ_COLUMNS.join(", "))],
    share("CPU in all", rows, cpu),
    figure("Runs", "EXECUTION_COUNT", count),
    figure("Mean latency", "AVG_LATENCY_SECONDS", seconds),
    figure("Rows returned", "AVG_ROWS", count),
    figure("Bytes returned", "AVG_BYTES", bytes),
  ];
  return table(rows, columns, "No read ran in this time.");
}

/** @param {Row[]} rows */
function transactions(rows) {
  const steps = (/** @type {Row} */ row) =>
    [["reads", row.READ_COLUMNS], ["writes", row.WRITE_CONSTRUCTIVE_COLUMNS], ["deletes from", row.WRITE_DELETE_TABLES]]
      .flatMap(([verb, names]) => (names.length ? `${verb} ${names.join(", ")}` : []))
      .join("\n");
  /** @type {Column[]} */
  const columns = [
    ["What it does", (row) => tagged(row.TRANSACTION_TAG, steps(row) || "nothing")],
    share("Time in all", rows, (row) => row.AVG_TOTAL_LATENCY_SECONDS * row.ATTEMPT_COUNT),
    figure("Attempts", "ATTEMPT_COUNT", count),
    figure("Aborts", "COMMIT_ABORT_COUNT", count),
    figure("Mean latency", "AVG_TOTAL_LATENCY_SECONDS", seconds),
    figure("Of the commit", "AVG_COMMIT_LATENCY_SECONDS", seconds),
    figure("Nodes", "AVG_PARTICIPANTS", count),
  ];
  return table(rows, columns, "No read-write transaction ran in this time.");
}

/** @param {Row[]} rows */
function locks(rows) {
  const request = (/** @type {Row} */ own) => tagged(own.TRANSACTION_TAG, `${own.LOCK_MODE} on ${own.COLUMN}`);
  /** @type {Column[]} */
  const columns = [
    ["Key", (row) => h("code", {}, row.ROW_RANGE_START_KEY)],
    ["Who waited or was waited for", (row) => h("div", {}, ...row.SAMPLE_LOCK_REQUESTS.map(request))],
    share("Waited in all", rows, (row) => row.LOCK_WAIT_SECONDS),
  ];
  return table(rows.slice(0, 10), columns, "No transaction waited for a lock in this time.");
}
