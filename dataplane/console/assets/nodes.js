// Nodes by zones, with their leaders, splits and load.

import { view } from "./api.js";
import { badge, fill, h, meter } from "./dom.js";
import { bytes, count } from "./format.js";

/**
 * @typedef {object} Pod
 * @property {string} address
 * @property {boolean} isLeader
 * @property {?{isReady: boolean, cores: number, budgetCores: number, residentBytes: number,
 *   budgetBytes: number}} vitals
 *
 * @typedef {object} Node
 * @property {number} number
 * @property {Pod[]} pods by zone
 * @property {number} splits
 * @property {{load: number, bytes: number, isHot: boolean}[]} busiest
 * @property {number} load
 * @property {number} bytes
 */

/** @type {import("./main.js").Page} */
export const nodes = {
  title: "Nodes",
  databases: "none",
  everySeconds: 2,
  open({ controls, body }) {
    const size = controls.appendChild(h("span", "quiet"));
    return async () => {
      /** @type {{processingUnits: number, nodes: Node[], problem: ?string}} */
      const { processingUnits, nodes, problem } = await view("nodes");
      fill(size, `${processingUnits.toLocaleString("en")} processing units`);
      const zones = (nodes[0]?.pods ?? []).map((_, zone) => `Zone ${zone + 1}`);
      const headings = ["Node", ...zones, "Load", "Splits, by load"].map((text) => h("th", {}, text));
      const rows = nodes.map((node) => row(node, nodes));
      const table = h("table", "nodes", h("thead", {}, h("tr", {}, ...headings)), h("tbody", {}, ...rows));
      const warning = problem && h("p", "problem", `The splits cannot be listed: ${problem}`);
      fill(body, warning, h("section", "card", table));
    };
  },
};

/** @param {Node} node @param {Node[]} all */
function row(node, all) {
  const share = node.load / Math.max(all.reduce((sum, own) => sum + own.load, 0), 1);
  const busiest = Math.max(1, ...all.map((own) => own.busiest[0]?.load ?? 0));
  const bars = node.busiest.map((split) => {
    const title = `${count(split.load)} point reads/s, ${bytes(split.bytes)}`;
    const bar = h("div", { className: split.isHot ? "hot" : "", title });
    bar.style.height = `${(split.load / busiest) * 100}%`;
    return bar;
  });
  const load = [
    h("strong", {}, `${Math.round(share * 100)}% of the instance's`),
    meter(share),
    h("span", "quiet", `worth ${count(Math.round(node.load))} point reads/s`),
  ];
  const splits = [
    `${node.splits} ${node.splits === 1 ? "split" : "splits"}, ${bytes(node.bytes)} `,
    node.busiest.some((split) => split.isHot) && badge("hot spot", "warning"),
    h("div", "splits", ...bars),
  ];
  const cells = [[h("h2", {}, `${node.number}`)], ...node.pods.map((own) => [pod(own)]), load, splits];
  return h("tr", {}, ...cells.map((children) => h("td", {}, ...children)));
}

/** @param {Pod} pod */
function pod({ address, isLeader, vitals }) {
  const name = h("code", { title: address }, address.replace(/^([a-z][^.]*)\..*/, "$1"));
  const role = badge(isLeader ? "leader" : "follower", isLeader ? "strong" : "");
  const state = vitals?.isReady ? role : badge(vitals ? "not ready" : "no answer", "warning");
  const card = h("div", isLeader ? "pod leader" : "pod", h("div", "name", name, state));
  if (vitals) {
    const { cores, budgetCores, residentBytes, budgetBytes } = vitals;
    card.append(
      `CPU ${cores.toFixed(2)}${budgetCores ? ` of ${budgetCores}` : ""} cores`,
      meter(cores / (budgetCores || 1)),
      `Memory ${bytes(residentBytes)} of ${bytes(budgetBytes)}`,
      meter(residentBytes / budgetBytes),
    );
  }
  return card;
}
