// The table of functions, sorted by any column and narrowed by the search.

import { arrowThrough, bar, fill, h } from "../dom.js";
import { amount, count, percent, points, ratio, toneOf } from "../format.js";
import { oneLine } from "../names.js";
import { current, go } from "../state.js";

/** @import { Flame } from "../answers.js" */
/** @import { Child } from "../dom.js" */
/** @typedef {{id: string, title: string, minor?: boolean, value: (i: number) => number, cell: (value: number) => Child[]}} Column minor ones give way on a phone */

const pageSize = 50;

export class TopTable {
  element = h("section", { id: "top", "aria-label": "Top functions", onkeydown: (/** @type {KeyboardEvent} */ event) => arrowThrough(event, "tbody button") });
  /** @type {{flame: Flame, sort: string, matched: Uint8Array | undefined} | undefined} */
  #shown;
  #inspected = "";

  constructor() {
    this.element.addEventListener("focusin", ({ target }) => target instanceof Element && target.matches("tbody button") && this.#stopTabAt(target));
  }

  /**
   * @param {Flame} flame
   * @param {import("../state.js").State} state
   * @param {Uint8Array | undefined} matched
   */
  show(flame, { sort, function: inspected }, matched) {
    this.#inspected = inspected;
    if (this.#shown?.flame === flame && this.#shown.sort === sort && this.#shown.matched === matched) return this.#markInspected();
    this.#shown = { flame, sort, matched };
    this.#build(flame, sort, matched, pageSize);
  }

  /**
   * @param {Flame} flame
   * @param {string} asked the sort, which may name a column of another view
   * @param {Uint8Array | undefined} matched
   * @param {number} limit
   */
  #build(flame, asked, matched, limit) {
    const columns = columnsOf(flame);
    const known = ["name", ...columns.map(({ id }) => id)].includes(asked.replace(/^-/, ""));
    const sort = known ? asked : flame.functions.base_self ? "-self-change" : "-self";
    const candidates = new Int32Array(flame.names.length).map((_, i) => i).filter((i) => !matched || matched[i]);
    fill(this.element,
      h("table", { class: "data" },
        h("thead", {}, h("tr", {}, heading({ id: "name", title: "Function" }, sort), columns.map((column) => heading(column, sort)))),
        h("tbody", {}, firstOf(candidates, limit, orderOf(flame, columns, sort)).map((i) => row(flame.names[i], i, columns)))),
      candidates.length === 0 && h("p", { class: "aside" }, "No function matches the search."),
      candidates.length > limit && h("p", { class: "aside" }, `${count(limit)} of ${count(candidates.length)} functions `,
        h("button", { "data-key": "more", onclick: () => this.#build(flame, sort, matched, limit * 2) }, "Show more")));
    this.#markInspected();
  }

  #markInspected() {
    for (const line of this.element.querySelectorAll("tbody tr")) line.ariaCurrent = line.firstChild?.textContent === this.#inspected ? "true" : null;
    this.#stopTabAt(["tbody :focus", "[aria-current] button", "tbody button"].map((selector) => this.element.querySelector(selector)).find(Boolean));
  }

  /**
   * The rows are one stop for Tab. Arrows move among them.
   * @param {Element | null | undefined} stop
   */
  #stopTabAt(stop) {
    for (const button of this.element.querySelectorAll("tbody button")) button.setAttribute("tabindex", button === stop ? "0" : "-1");
  }
}

/**
 * The first few items in an order, without sorting the many others.
 * @param {Int32Array} items
 * @param {number} limit
 * @param {(a: number, b: number) => number} order
 */
function firstOf(items, limit, order) {
  const best = [];
  let worst = -1;
  for (const item of items) {
    if (worst >= 0 && order(item, worst) >= 0) continue;
    if (best.push(item) < 2 * limit) continue;
    best.sort(order).length = limit;
    worst = best[limit - 1];
  }
  return best.sort(order).slice(0, limit);
}

/**
 * @param {Flame} flame
 * @returns {Column[]}
 */
function columnsOf({ functions, unfocused_total: total, base_unfocused_total: baseTotal, unit }) {
  const { self, base_self: baseSelf, base_total: baseTotals } = functions;
  if (!baseSelf || !baseTotals) {
    const cell = (/** @type {number} */ value) => [h("span", { class: "minor muted" }, amount(value, unit)), h("span", {}, percent(ratio(value, total))), bar(ratio(value, total), "minor")];
    return [{ id: "self", title: "Self", value: (i) => self[i], cell }, { id: "total", title: "Total", value: (i) => functions.total[i], cell }];
  }
  const shareCell = (/** @type {number} */ share) => [percent(share)];
  const changeCell = (/** @type {number} */ change) => [h("span", { class: toneOf(change) }, points(change))];
  return [
    { id: "base-self", title: "Self, baseline", minor: true, value: (i) => ratio(baseSelf[i], baseTotal), cell: shareCell },
    { id: "self", title: "Self, comparison", minor: true, value: (i) => ratio(self[i], total), cell: shareCell },
    { id: "self-change", title: "Δ self", value: (i) => ratio(self[i], total) - ratio(baseSelf[i], baseTotal), cell: changeCell },
    { id: "total-change", title: "Δ total", value: (i) => ratio(functions.total[i], total) - ratio(baseTotals[i], baseTotal), cell: changeCell },
  ];
}

/**
 * @param {Flame} flame
 * @param {Column[]} columns
 * @param {string} sort a column's id, after a minus for largest first
 * @returns {(a: number, b: number) => number}
 */
function orderOf({ names }, columns, sort) {
  const sign = sort.startsWith("-") ? -1 : 1;
  const column = columns.find(({ id }) => id === sort.replace(/^-/, ""));
  if (!column) return (a, b) => (names[a] < names[b] ? -sign : sign);
  const [first, second] = [column.value, columns[columns.length - 1].value];
  return (a, b) => sign * (first(a) - first(b) || second(a) - second(b));
}

/**
 * @param {{id: string, title: string, minor?: boolean}} column
 * @param {string} sort
 */
function heading({ id, title, minor }, sort) {
  const [first, second] = id === "name" ? [id, `-${id}`] : [`-${id}`, id];
  return h("th", { scope: "col", class: `${id === "name" ? "wide" : "number"} ${minor ? "minor" : ""}`, "aria-sort": sort === id ? "ascending" : sort === `-${id}` && "descending" },
    h("button", { class: "plain", "data-key": `sort ${id}`, onclick: () => go({ sort: sort === first ? second : first }) }, title));
}

/**
 * @param {string} name
 * @param {number} i
 * @param {Column[]} columns
 */
function row(name, i, columns) {
  return h("tr", { class: "pickable", onclick: () => go({ function: name === current().function ? "" : name }) },
    h("td", { class: "wide" }, h("button", { class: "plain name parted", title: name, "aria-label": name, "data-key": `function ${i}` }, oneLine(name))),
    columns.map(({ value, cell, minor }) => h("td", { class: `number ${minor ? "minor" : ""}` }, h("div", { class: "figures" }, cell(value(i))))));
}
