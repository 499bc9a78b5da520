// The frame around the pages. What is shown is all in the address, as `#page?name=value`.

import { Refusal, token, view } from "./api.js";
import { fill, h } from "./dom.js";
import { shortName } from "./format.js";
import { keys } from "./keys.js";
import { loginForm } from "./login.js";
import { nodes } from "./nodes.js";
import { operations } from "./operations.js";
import { schema } from "./schema.js";
import { sql } from "./sql.js";
import { top } from "./top.js";

/**
 * @typedef {object} Context
 * @property {string} database its full name, or nothing for all
 * @property {URLSearchParams} settings
 * @property {(name: string, value: string) => void} set changes a setting, and opens the page anew
 * @property {HTMLElement} controls beside the title
 * @property {HTMLElement} body
 *
 * @typedef {object} Page
 * @property {string} title
 * @property {"one" | "any" | "none"} databases how many of them it shows
 * @property {number} [everySeconds]
 * @property {(context: Context) => () => Promise<void>} open returns what brings it up to date
 */

/** @type {Map<string, Page>} */
const PAGES = new Map(Object.entries({ keys, nodes, schema, top, operations, sql }));

/** Rises whenever a page is left, which ends its updates. */
let visit = 0;

async function show() {
  const own = ++visit;
  const [wanted = "", query] = location.hash.slice(1).split("?");
  const name = PAGES.has(wanted) ? wanted : "keys";
  const [page, settings] = [PAGES.get(name) ?? keys, new URLSearchParams(query)];
  const problem = h("p", { className: "problem", role: "alert" });
  /** @type {(() => Promise<void>) | undefined} */
  let update;
  while (own === visit) {
    try {
      if (!update) {
        const { databases } = await view("instance");
        if (own !== visit) return;
        update = open(name, page, settings, databases, problem);
        await update();
      } else if (!document.hidden) {
        await update();
      }
      fill(problem);
      if (!page.everySeconds) return;
    } catch (error) {
      if (own !== visit) return;
      if (error instanceof Refusal && error.status === "UNAUTHENTICATED") {
        return fill(document.body, loginForm(error.message, show));
      }
      fill(problem, error instanceof Refusal ? error.message : "The pod cannot be reached.");
      if (!update) fill(document.body, h("main", {}, problem));
    }
    await new Promise((resolve) => setTimeout(resolve, (page.everySeconds ?? 5) * 1000));
  }
}

/**
 * @param {string} name
 * @param {Page} page
 * @param {URLSearchParams} settings
 * @param {string[]} databases
 * @param {HTMLElement} problem
 */
function open(name, page, settings, databases, problem) {
  /** @type {Context["set"]} */
  const set = (setting, value) => {
    settings.set(setting, value);
    location.hash = `${name}?${settings}`;
  };
  const chosen = databases.find((own) => shortName(own) === settings.get("database"));
  const database = chosen ?? (page.databases === "one" ? databases[0] : "") ?? "";
  const picker = h(
    "select",
    { ariaLabel: "Database", onchange: () => set("database", picker.value) },
    page.databases === "any" && h("option", { value: "" }, "All databases"),
    ...databases.map((own) => h("option", { selected: own === database }, shortName(own))),
  );
  const [controls, body] = [h("div", "bar", h("h1", {}, page.title)), h("div")];
  if (page.databases !== "none" && databases.length > 0) controls.append(picker);
  document.title = `${page.title} · Toji`;
  fill(document.body, header(page, chosen), h("main", {}, controls, problem, body));
  if (page.databases === "one" && !database) {
    return async () => fill(body, h("p", "card quiet", "There is no database that you may read."));
  }
  return page.open({ database, settings, set, controls, body });
}

/** @param {Page} current @param {string | undefined} database */
function header(current, database) {
  const query = database ? `?${new URLSearchParams({ database: shortName(database) })}` : "";
  const links = [...PAGES].map(([name, page]) =>
    h("a", { href: `#${name}${query}`, ariaCurrent: page === current ? "page" : null }, page.title),
  );
  const signOut = () => {
    token.forget();
    location.reload();
  };
  return h(
    "header",
    {},
    h("div", "brand", h("img", { src: "/console/icon.svg", alt: "", width: 22 }), "Toji"),
    h("nav", {}, ...links),
    token.get() && h("button", { onclick: signOut }, "Sign out"),
  );
}

addEventListener("hashchange", show);
show();
