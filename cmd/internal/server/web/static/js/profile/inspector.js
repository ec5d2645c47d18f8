// The panel beside the flame graph: all about one function, or else about the whole profile.

import { copy } from "../clipboard.js";
import { picker } from "../controls/popover.js";
import { bar, fill, h } from "../dom.js";
import { amount, baseName, count, fileAndLine, percent, plural, points, ratio, toneOf, totalTitle } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { labelsOf } from "../labels.js";
import { Loader } from "../loader.js";
import { abridged } from "../names.js";
import { go, link } from "../state.js";
import { Annotation } from "./annotation.js";
import { breakdown } from "./breakdown.js";
import { ranking } from "./ranking.js";

/** @import { Call, Flame, FunctionDetail } from "../answers.js" */
/** @import { State } from "../state.js" */
/** @import { Source } from "./source.js" */

/** Each label costs a query, so the others wait until they are asked for. */
const labelsAtFirst = 2;

export class Inspector {
  #head = h("header");
  #annotation = new Annotation();
  #breakdowns = h("div");
  #calls = h("div");
  #breakdownLoader = new Loader(this.#breakdowns);
  #callLoader = new Loader(this.#calls);
  /** @type {Source | undefined} */
  #source;
  element = h("aside", { id: "inspector", class: "card", tabindex: -1, "aria-label": "Inspector" }, this.#head, this.#annotation.element, this.#breakdowns, this.#calls);

  /**
   * @param {Source} source
   * @param {State} state
   */
  show(source, state) {
    if (source !== this.#source) for (const loader of [this.#breakdownLoader, this.#callLoader]) loader.cancel();
    this.#source = source;
    const name = state.function;
    fill(this.#head, name ? functionHead(source.flame, state) : profileHead(source.flame, state));
    this.#annotation.show(source, state);
    this.#breakdownLoader.load([name || state.focus, state.by], async (signal) => {
      const labels = labelsOf(source.catalog);
      const tables = await Promise.all(labelsToShow(labels, state.by).map((label) => breakdown(source, label, name || state.focus, signal)));
      signal.throwIfAborted();
      fill(this.#breakdowns, tables, picker({ class: "quiet another", "data-key": "by" }, [icon("plus"), "By another label"], () =>
        labels.map((label) => ({ label: label.name, hint: count(label.values.length), chosen: label.name === state.by, pick: () => go({ by: label.name }) }))));
    });
    this.#callLoader.load(name, async (signal) => {
      const detail = name ? await source.detail(name, signal) : undefined;
      signal.throwIfAborted();
      fill(this.#calls, detail && callsAndLines(detail, source));
    });
  }
}

/**
 * @param {{name: string, values: string[]}[]} labels
 * @param {string} picked
 */
function labelsToShow(labels, picked) {
  const telling = labels.filter(({ values }) => values.length > 1).slice(0, labelsAtFirst).map(({ name }) => name);
  return [...new Set([...(telling.length ? telling : ["host"]), picked])].filter(Boolean);
}

/** @type {(label: string, figure: string, note: string, tone?: string) => HTMLElement} */
const stat = (label, figure, note, tone) => h("div", {}, h("dt", {}, label), h("dd", { class: tone }, figure), h("dd", { class: "note" }, note));

/**
 * @param {Flame} flame
 * @param {State} state
 */
function profileHead({ total, base_total: baseTotal, samples, unit, event, kind, names, functions }, { focus }) {
  return [
    h("div", { class: "title" }, h("h2", {}, focus ? "The stacks in focus" : "Whole profile")),
    h("dl", { class: "stats" }, functions.base_self
      ? [stat("Baseline", amount(baseTotal ?? 0, unit), event), stat("Comparison", amount(total, unit), event)]
      : [stat(totalTitle({ kind }), amount(total, unit), event), stat("Samples", samples < 1e7 ? count(samples) : amount(samples, "count"), `in ${plural(names.length, "function")}`)]),
    h("p", { class: "muted" }, "Pick a frame or a row to see the hosts, callers and lines behind it."),
  ];
}

/**
 * @param {Flame} flame
 * @param {State} state
 */
function functionHead(flame, { function: name, focus }) {
  const { functions, names, unit } = flame;
  const index = names.indexOf(name);
  /** @type {(label: string, values: number[], baseValues?: number[]) => HTMLElement} */
  const weight = (label, values, baseValues) => {
    const share = ratio(values[index], flame.unfocused_total);
    if (!baseValues) return stat(label, percent(share), amount(values[index], unit));
    const baseShare = ratio(baseValues[index], flame.base_unfocused_total);
    return stat(label, points(share - baseShare), `${percent(baseShare)} → ${percent(share)}`, toneOf(share - baseShare));
  };
  return [
    h("div", { class: "title" }, h("h2", { class: "function", title: name }, abridged(name, 400)),
      iconButton("copy", "Copy the name", () => copy(name, "Name")), iconButton("close", "Back to the whole profile", () => go({ function: "" }))),
    index < 0
      ? h("p", { class: "muted" }, "It has no samples in this profile.")
      : h("dl", { class: "stats" }, weight(totalTitle(flame), functions.total, functions.base_total), weight("Self", functions.self, functions.base_self)),
    index >= 0 && h("button", { "data-key": "focus", onclick: () => go({ focus: focus === name ? "" : name }) }, focus === name ? "Show all stacks" : "Show only its stacks"),
  ];
}

/**
 * @param {FunctionDetail} detail
 * @param {Source} source
 */
function callsAndLines(detail, { flame: { unit, kind }, comparing }) {
  if (!detail.total) return [];
  const columns = [{ title: totalTitle({ kind }) }, { title: "Share", meaning: "Of the function's total" }];
  /** @type {(label: HTMLElement, value: number) => import("../dom.js").Child[]} */
  const cells = (label, value) => [h("div", {}, label, bar(ratio(value, detail.total))), amount(value, unit), percent(ratio(value, detail.total))];
  const call = (/** @type {Call} */ { name, value }) => cells(link({ function: name }, { class: "name whole", title: name }, abridged(name)), value);
  return [
    comparing && h("p", { class: "aside divider" }, "The figures below are those of the comparison side."),
    ranking("Callers", columns, detail.callers, call),
    ranking("Callees", columns, detail.callees, call),
    ranking("Source lines", columns, detail.places, (place) => {
      const text = place.file ? baseName(fileAndLine(place)) : `no line in ${baseName(place.binary) || "this profile"}`;
      return cells(h("span", { class: "name", title: `${fileAndLine(place)}\n${place.binary}` }, text), place.total);
    }),
  ];
}
