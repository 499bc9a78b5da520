// The schema as it is stored: each table with what is interleaved in it.

import { view } from "./api.js";
import { badge, card, fill, h } from "./dom.js";
import { bytes } from "./format.js";

/**
 * @typedef {object} Source a table or an index
 * @property {number} id
 * @property {?number} parent
 * @property {string} name
 * @property {?string} indexOf
 * @property {boolean} isBuilding
 * @property {string[]} key
 * @property {string[]} columns
 * @property {?number} bytes
 */

/** @type {import("./main.js").Page} */
export const schema = {
  title: "Schema",
  databases: "one",
  open: ({ database, body }) => async () => {
    /** @type {{sources: Source[], ddl: string[]}} */
    const { sources, ddl } = await view("schema", { database });
    const note = "What is indented is stored between its parent's rows. Sizes are of what has reached the bucket.";
    fill(
      body,
      card("Tables and indexes", h("p", "quiet", sources.length ? note : "There are none."), tree(sources, null)),
      ddl.length > 0 && card("DDL", h("pre", {}, ddl.map((own) => `${own};`).join("\n\n"))),
    );
  },
};

/** @param {Source[]} all @param {?number} parent @returns {HTMLElement} */
function tree(all, parent) {
  const item = (/** @type {Source} */ source) => {
    const kind = source.indexOf ? `${parent ? "interleaved" : "global"} index on ${source.indexOf}` : "table";
    const entry = h(
      "div",
      "entry",
      h("strong", {}, source.name),
      h("code", {}, `(${source.key.join(", ")})`),
      badge(kind, source.indexOf ? "" : "strong"),
      source.isBuilding && badge("being built", "warning"),
      h("span", "size", bytes(source.bytes)),
    );
    return h("li", {}, entry, h("code", "quiet", source.columns.join(", ")), tree(all, source.id));
  };
  return h("ul", parent ? "" : "tree", ...all.filter((own) => own.parent === parent).map(item));
}
