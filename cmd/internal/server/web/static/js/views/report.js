// The parts that the Health and AutoFDO views are made of.

import { fill, h } from "../dom.js";
import { count } from "../format.js";

/** @import { Child } from "../dom.js" */

const rowsAtFirst = 20;

/**
 * @param {string} title
 * @param {string} summary
 * @param {Child[]} content
 */
export const section = (title, summary, ...content) =>
  h("section", { class: "card report", "aria-label": title }, h("header", {}, h("h2", {}, title), h("p", { class: "muted" }, summary)), content);

/**
 * A table that turns into a list on a phone.
 * @template T
 * @param {{title: string, kind?: string, cell: (item: T) => Child | Child[]}[]} columns kind is a class
 * @param {T[]} items
 */
export function table(columns, items) {
  const element = h("div");
  /** @type {(limit: number) => void} */
  const show = (limit) => fill(element,
    h("table", { class: "data stacking" },
      h("thead", {}, h("tr", {}, columns.map(({ title, kind }) => h("th", { scope: "col", class: kind }, title)))),
      h("tbody", {}, items.slice(0, limit).map((item) =>
        h("tr", {}, columns.map(({ title, kind, cell }) => h("td", { class: kind, "data-title": title }, h("div", {}, cell(item)))))))),
    items.length > limit && h("p", { class: "aside" }, `${count(limit)} of ${count(items.length)} `, h("button", { "data-key": "more", onclick: () => show(limit * 5) }, "Show more")));
  show(rowsAtFirst);
  return element;
}

/**
 * @param {string} label
 * @param {string} figure
 * @param {string} note
 * @param {"good" | "warning" | "bad" | ""} [verdict]
 */
export const tile = (label, figure, note, verdict = "") =>
  h("div", { class: `card tile ${verdict}` }, h("h2", {}, label), h("strong", {}, figure), h("p", { class: "muted" }, note));
