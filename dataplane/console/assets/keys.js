// The Key Visualizer: the heat map, and beside it what the pod makes of it.

import { view } from "./api.js";
import { badge, choice, fill, h } from "./dom.js";
import { bytes, clock, count } from "./format.js";
import { HeatMap } from "./heat-map.js";

/**
 * @typedef {object} Finding
 * @property {string} title
 * @property {string} text
 * @property {string} database
 * @property {number} seen
 * @property {{text: string, ddl?: string}[]} cures
 */

const METRICS = { reads: "Reads", writes: "Writes", bytes: "Bytes", cpu: "CPU", locks: "Lock waits" };
const WINDOWS = { 15: "15 minutes", 60: "Hour", 1440: "Day" };

/** @type {Map<string, (rate: number) => string>} */
const UNITS = new Map([
  ["reads", (rate) => `${count(rate)} rows read/s`],
  ["writes", (rate) => `${count(rate)} rows written/s`],
  ["bytes", (rate) => `${bytes(rate)}/s`],
  ["cpu", (rate) => `${count(rate * 1000)} millicores`],
  ["locks", (rate) => `${count(rate)} transactions waiting`],
]);

/** @type {import("./main.js").Page} */
export const keys = {
  title: "Key Visualizer",
  databases: "any",
  everySeconds: 5,
  open({ database, settings, set, controls, body }) {
    const [metric, minutes] = [settings.get("metric") ?? "cpu", settings.get("minutes") ?? "60"];
    controls.append(
      choice(METRICS, metric, (value) => set("metric", value)),
      choice(WINDOWS, minutes, (value) => set("minutes", value)),
    );
    const [map, advice] = [new HeatMap(UNITS.get(metric) ?? count), h("aside")];
    fill(body, h("div", "keys", map.element, advice));
    let advised = "";
    return async () => {
      const heat = await view("heat", { metric, minutes, ...(database && { database }) });
      map.show(heat);
      // Someone may be selecting the DDL.
      const isInUse = advice.contains(getSelection()?.anchorNode ?? null) && `${getSelection()}`;
      if (isInUse || advised === JSON.stringify(heat.advice)) return;
      advised = JSON.stringify(heat.advice);
      fill(advice, ...heat.advice.map(finding), heat.advice.length === 0 && allClear());
    };
  },
};

/** @param {Finding} found */
function finding({ title, text, database, seen, cures }) {
  return h(
    "section",
    "card finding",
    h("h3", {}, title),
    h("p", "quiet", badge(database), ` last seen at ${clock(seen)}`),
    h("p", {}, text),
    ...cures.flatMap((cure) => [h("p", {}, cure.text), cure.ddl && h("pre", {}, cure.ddl)]),
  );
}

const allClear = () =>
  h(
    "section",
    "card",
    h("h3", {}, "No hot spot"),
    h("p", "quiet", "No row takes much of the load, and no busy key only grows or only shrinks."),
  );
