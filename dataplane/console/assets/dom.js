// Building the page. Strings only ever become text nodes, so data can never be taken for markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} [properties] or else a class
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {...Child} children */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
}

/** @param {string} text @param {"" | "strong" | "warning"} [kind] */
export const badge = (text, kind = "") => h("span", `badge ${kind}`, text);

/** @param {number} share from 0 to 1 */
export function meter(share) {
  const filled = h("div");
  filled.style.width = `${Math.min(share || 0, 1) * 100}%`;
  return h("div", "meter", filled);
}

/**
 * A row of buttons, of which one is pressed.
 * @param {Record<string, string>} labels by value
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choice(labels, chosen, choose) {
  const button = (/** @type {[string, string]} */ [value, label]) =>
    h("button", { ariaPressed: `${value === chosen}`, onclick: () => choose(value) }, label);
  return h("div", { className: "choice", role: "group" }, ...Object.entries(labels).map(button));
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[heading: string, cell: (row: Row) => Child, className?: string][]} columns
 * @param {string} whenEmpty
 */
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return h("p", "quiet", whenEmpty);
  const headings = columns.map(([heading, , className]) => h("th", className, heading));
  const line = (/** @type {Row} */ row) =>
    h("tr", {}, ...columns.map(([, cell, className]) => h("td", className, cell(row))));
  return h("table", {}, h("thead", {}, h("tr", {}, ...headings)), h("tbody", {}, ...rows.map(line)));
}

/** @param {string} title @param {...Child} children */
export const card = (title, ...children) => h("section", "card", h("h2", {}, title), ...children);
