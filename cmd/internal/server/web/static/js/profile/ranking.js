import { fill, h } from "../dom.js";
import { count } from "../format.js";

const shownAtFirst = 5;

/**
 * A titled table that shows its first few rows, and more on request.
 * @template T
 * @param {string} title
 * @param {{title: string, meaning?: string}[]} columns after the first
 * @param {T[]} items
 * @param {(item: T) => import("../dom.js").Child[]} cells
 */
export function ranking(title, columns, items, cells) {
  const element = h("section", { class: "ranking", "aria-label": title });
  /** @type {(limit: number) => void} */
  const show = (limit) => fill(element,
    h("table", {},
      h("thead", {}, h("tr", {},
        h("th", { scope: "col", class: "wide" }, h("h3", {}, title)),
        items.length > 0 && columns.map((column) => h("th", { scope: "col", class: "number", title: column.meaning }, column.title)))),
      h("tbody", {}, items.slice(0, limit).map((item) => h("tr", {}, cells(item).map((cell, i) => h("td", { class: i ? "number" : "wide" }, cell)))))),
    items.length === 0 && h("p", { class: "muted" }, "None"),
    items.length > limit && h("button", { class: "plain link", "data-key": "more", onclick: () => show(limit * 5) }, `${count(items.length - limit)} more`));
  show(items.length === shownAtFirst + 1 ? items.length : shownAtFirst);
  return element;
}
