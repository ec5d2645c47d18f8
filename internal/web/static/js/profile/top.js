// The table of functions, sorted by any column and narrowed by the search.

import { arrowThrough, bar, fill, h } from "../dom.js";
import { amount, count, percent, points, ratio, toneOf } from "../format.js";
import { go } from "../state.js";

/** @import { Flame } from "../answers.js" */
/** @import { Child } from "../dom.js" */
/** @typedef {{id: string, title: string, minor?: boolean, value: (i: number) => number, cell: (value: number) => Child[]}} Column minor ones give way on a phone */

const pageSize = 50;

export class TopTable {
  element = h("section", { id: "top", "aria-label": "Top functions", onkeydown: (/** @type {KeyboardEvent} */ event) => arrowThrough(event, "tbody button") });
  /** @type {{flame: Flame, sort: string, order: Int32Array} | undefined} */
  #sorted;
  #limit = pageSize;

  /**
   * @param {Flame} flame
   * @param {import("../state.js").State} state
   * @param {Uint8Array | undefined} matched
   */
  show(flame, state, matched) {
    const columns = columnsOf(flame);
    const known = ["name", ...columns.map(({ id }) => id)].includes(state.sort.replace(/^-/, ""));
    const sort = known ? state.sort : flame.functions.base_self ? "-self-change" : "-self";
    if (this.#sorted?.flame !== flame || this.#sorted.sort !== sort) {
      this.#sorted = { flame, sort, order: orderOf(flame, columns, sort) };
      this.#limit = pageSize;
    }
    const order = matched ? this.#sorted.order.filter((i) => matched[i]) : this.#sorted.order;
    const showMore = () => {
      this.#limit *= 2;
      this.show(flame, state, matched);
    };
    fill(this.element,
      h("table", { class: "data" },
        h("thead", {}, h("tr", {}, heading({ id: "name", title: "Function" }, sort), columns.map((column) => heading(column, sort)))),
        h("tbody", {}, [...order.subarray(0, this.#limit)].map((i) => row(flame.names[i], i, columns, state.function)))),
      order.length === 0 && h("p", { class: "aside" }, "No function matches the search."),
      order.length > this.#limit && h("p", { class: "aside" },
        `${count(this.#limit)} of ${count(order.length)} functions `, h("button", { "data-key": "more", onclick: showMore }, "Show more")));
  }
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
 */
function orderOf({ names }, columns, sort) {
  const sign = sort.startsWith("-") ? -1 : 1;
  const column = columns.find(({ id }) => id === sort.replace(/^-/, ""));
  const order = new Int32Array(names.length).map((_, i) => i);
  if (!column) return order.sort((a, b) => (names[a] < names[b] ? -sign : sign));
  const [values, ties] = [column, columns[columns.length - 1]].map(({ value }) => new Float64Array(names.length).map((_, i) => sign * value(i)));
  return order.sort((a, b) => values[a] - values[b] || ties[a] - ties[b]);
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
 * @param {string} inspected
 */
function row(name, i, columns, inspected) {
  return h("tr", { class: "pickable", "aria-current": name === inspected && "true", onclick: () => go({ function: name === inspected ? "" : name }) },
    h("td", { class: "wide" }, h("button", { class: "plain name", title: name, "data-key": `function ${i}` }, name)),
    columns.map(({ value, cell, minor }) => h("td", { class: `number ${minor ? "minor" : ""}` }, h("div", { class: "figures" }, cell(value(i))))));
}
