// The card that describes one frame.

import { clamp, fill, h } from "../dom.js";
import { amount, baseName, fileAndLine, percent, points, ratio, toneOf, totalTitle } from "../format.js";
import { abridged } from "../names.js";
import { languageOf } from "./languages.js";

/** @import { FunctionDetail } from "../answers.js" */
/** @import { Tree } from "./tree.js" */

/** @type {Record<string, string | undefined>} */
const kindNotes = { i: "Inlined into its caller", k: "Kernel", "?": "No symbol: see Health", "!": "Kernel, no symbol" };

/** Finding a function's lines reads the store, so it waits until the pointer rests. */
const restMilliseconds = 300;

export class Tooltip {
  element = h("div", { class: "tooltip", role: "status", hidden: true });
  #node = -1;
  #timer = 0;
  #lookUp = new AbortController();
  #detail;

  /** @param {(name: string, signal: AbortSignal) => Promise<FunctionDetail>} detail */
  constructor(detail) {
    this.#detail = detail;
  }

  /**
   * @param {Tree} tree
   * @param {number} node
   * @param {number} x in the viewport
   * @param {number} y
   */
  show(tree, node, x, y) {
    if (node !== this.#node) this.#describe(tree, node);
    const { offsetWidth, offsetHeight } = this.element;
    const top = y + 18 + offsetHeight + 24 > innerHeight ? y - offsetHeight - 36 : y + 18;
    this.element.style.translate = `${clamp(x + 12, 4, document.documentElement.clientWidth - offsetWidth - 4)}px ${Math.max(4, top)}px`;
  }

  hide() {
    clearTimeout(this.#timer);
    this.#lookUp.abort();
    this.#node = -1;
    this.element.hidden = true;
  }

  /**
   * @param {Tree} tree
   * @param {number} node
   */
  #describe(tree, node) {
    this.hide();
    this.#node = node;
    const note = [languageOf(tree, node)?.title, kindNotes[tree.kind[node]]].filter(Boolean).join(" · ");
    const source = h("p", { class: "source" });
    fill(this.element, h("strong", {}, abridged(tree.name(node), 400)), note && h("p", {}, note), figures(tree, node), source);
    this.element.hidden = false;
    if (node === 0) return;
    this.#lookUp = new AbortController();
    this.#timer = setTimeout(() => this.#detail(tree.name(node), this.#lookUp.signal).then(
      (detail) => fill(source, origin(detail)),
      (error) => fill(source, error.message),
    ), restMilliseconds);
  }
}

/**
 * @param {Tree} tree
 * @param {number} node
 */
function figures(tree, node) {
  const { unit } = tree.flame;
  /** @type {(label: string, value: number, whole: number) => HTMLElement} */
  const row = (label, value, whole) => h("tr", {}, h("th", {}, label), h("td", {}, amount(value, unit)), h("td", {}, percent(ratio(value, whole))));
  if (!tree.comparing) return h("table", {}, row(totalTitle(tree.flame), tree.total[node], tree.whole), row("Self", tree.self[node], tree.whole));
  /** @type {(label: string, change: number) => HTMLElement} */
  const changeRow = (label, change) => h("tr", {}, h("th", {}, label), h("td", { colspan: 2, class: toneOf(change) }, points(change)));
  return h("table", {},
    row("Baseline", tree.baseTotal[node], tree.baseWhole),
    row("Comparison", tree.total[node], tree.whole),
    changeRow("Change in total", tree.share(node) - tree.baseShare(node)),
    changeRow("Change in self", ratio(tree.self[node], tree.whole) - ratio(tree.baseSelf[node], tree.baseWhole)));
}

/**
 * The function's costliest line.
 * @param {FunctionDetail} detail
 */
function origin({ places }) {
  const [hottest] = places;
  return hottest && [hottest.file && `Costliest line: ${fileAndLine(hottest)}`, baseName(hottest.binary)].filter(Boolean).join(" · ");
}
