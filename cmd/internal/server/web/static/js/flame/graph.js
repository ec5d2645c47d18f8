// The flame graph: a canvas the size of its window, over a scrolling area as tall as the stacks.

import { clamp, h, place } from "../dom.js";
import { plural } from "../format.js";
import { go } from "../state.js";
import { isDark } from "../theme.js";
import { leastPixels, Painter, rowHeight } from "./paint.js";
import { palettes } from "./palette.js";
import { Tooltip } from "./tooltip.js";

/** @import { Matches } from "./search.js" */
/** @import { Tree } from "./tree.js" */

const zoomMilliseconds = 180;
const callersKeptInView = 3;
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

export class FlameGraph {
  #canvas = h("canvas");
  /** Outlines the frame under the pointer or the keyboard, so that moving it repaints nothing. */
  #cursorBox = h("div", { class: "cursor", hidden: true });
  #area = h("div", { class: "area" }, this.#canvas, this.#cursorBox);
  #window = h("div", { id: "flame", tabindex: 0, role: "application", "aria-label": "Flame graph. Arrows move, Enter zooms, Escape zooms out." }, this.#area);
  #above = h("span", { class: "beyond above", "aria-hidden": "true" });
  #below = h("span", { class: "beyond below", "aria-hidden": "true" });
  #painter = new Painter(this.#canvas);
  #tooltip;

  /** @type {Tree | undefined} */
  #tree;
  /** @type {Matches | undefined} */
  #matches;
  #inspected = -1;
  #zoom = 0;
  #cursor = 0;
  #view = { left: 0, span: 1 };
  #motion = { left: 0, span: 1, since: -Infinity };
  #repaintDue = false;

  /** @param {ConstructorParameters<typeof Tooltip>[0]} detail */
  constructor(detail) {
    this.#tooltip = new Tooltip(detail);
    this.element = h("div", { class: "flame" }, this.#window, this.#above, this.#below, this.#tooltip.element);
    this.#area.addEventListener("pointermove", (event) => this.#point(this.#nodeUnder(event), event));
    this.#area.addEventListener("pointerleave", () => this.#point(-1));
    this.#area.addEventListener("click", (event) => this.#open(this.#nodeUnder(event)));
    this.#window.addEventListener("keydown", (event) => this.#press(event));
    this.#window.addEventListener("focus", () => this.#window.matches(":focus-visible") && this.#point(this.#cursor));
    this.#window.addEventListener("blur", () => this.#point(-1));
    this.#window.addEventListener("scroll", () => this.#repaint());
    addEventListener("themechange", () => this.#repaint());
    new ResizeObserver(() => requestAnimationFrame(() => this.#fit())).observe(this.#window);
  }

  /**
   * @param {Tree} tree
   * @param {number} zoom the node that fills the width
   * @param {Matches | undefined} matches
   * @param {number} inspected the index of a name, or -1
   */
  show(tree, zoom, matches, inspected) {
    const moved = tree !== this.#tree || zoom !== this.#zoom;
    if (moved) this.#motion = { ...this.#view, since: tree === this.#tree && !stillness.matches ? performance.now() : -Infinity };
    [this.#tree, this.#zoom, this.#matches, this.#inspected] = [tree, zoom, matches, inspected];
    if (!moved) return this.#repaint();
    this.#fit();
    // A long run of start-up frames would fill the window before the stacks begin to branch.
    const start = zoom || tree.trunkEnd(0);
    const fitsUnscrolled = (tree.depth[start] + callersKeptInView) * rowHeight < this.#window.clientHeight / 2;
    this.#window.scrollTop = fitsUnscrolled ? 0 : (tree.depth[start] - callersKeptInView) * rowHeight;
    this.#cursor = this.#window.scrollTop ? start : zoom;
    this.#point(-1);
  }

  /** The width of the narrowest node that is painted by itself. */
  #leastWidth() {
    return ((this.#tree?.width[this.#zoom] ?? 1) * leastPixels) / Math.max(1, this.#area.clientWidth);
  }

  #fit() {
    if (!this.#tree) return;
    this.#window.style.setProperty("--whole", `${this.#tree.rows(0, leastPixels / Math.max(1, this.element.clientWidth)) * rowHeight}px`);
    this.#area.style.height = `${this.#tree.rows(this.#zoom, this.#leastWidth()) * rowHeight}px`;
    this.#repaint();
  }

  #repaint() {
    if (this.#repaintDue) return;
    this.#repaintDue = true;
    requestAnimationFrame(() => {
      this.#repaintDue = false;
      this.#paint();
    });
  }

  #paint() {
    const tree = this.#tree;
    if (!tree || !this.#area.clientWidth) return;
    const progress = clamp((performance.now() - this.#motion.since) / zoomMilliseconds, 0, 1);
    const remaining = (1 - progress) ** 3;
    const [left, span] = [tree.left[this.#zoom], tree.width[this.#zoom]];
    this.#view = { left: left + (this.#motion.left - left) * remaining, span: span + (this.#motion.span - span) * remaining };
    this.#painter.resize(this.#area.clientWidth, Math.min(this.#window.clientHeight, this.#area.clientHeight));
    this.#painter.paint({
      ...this.#view, tree, palette: isDark() ? palettes.dark : palettes.light, matches: this.#matches,
      scroll: Math.round(this.#window.scrollTop), zoomDepth: tree.depth[this.#zoom], inspected: this.#inspected,
    });
    this.#countHiddenRows();
    if (progress < 1) this.#repaint();
  }

  #countHiddenRows() {
    const { scrollTop, scrollHeight, clientHeight } = this.#window;
    const [above, below] = [scrollTop, scrollHeight - clientHeight - scrollTop].map((pixels) => Math.round(pixels / rowHeight));
    this.#above.textContent = above > 0 ? `↑ ${plural(above, "row")}` : "";
    this.#below.textContent = below > 0 ? `↓ ${plural(below, "row")}` : "";
  }

  /** @param {MouseEvent} event */
  #nodeUnder(event) {
    const box = this.#area.getBoundingClientRect();
    const position = this.#view.left + clamp((event.clientX - box.left) / box.width, 1e-6, 1 - 1e-6) * this.#view.span;
    return this.#tree?.at(position, Math.floor((event.clientY - box.top) / rowHeight)) ?? -1;
  }

  /**
   * @param {number} node -1 for none
   * @param {MouseEvent} [pointer] absent for the keyboard
   */
  #point(node, pointer) {
    const tree = this.#tree;
    this.#cursorBox.hidden = !tree || node < 0;
    if (!tree || node < 0) return this.#tooltip.hide();
    const [left, right] = [0, tree.width[node]].map((offset) => clamp((tree.left[node] + offset - tree.left[this.#zoom]) / tree.width[this.#zoom], 0, 1));
    place(this.#cursorBox, left, right - left).style.top = `${tree.depth[node] * rowHeight}px`;
    if (pointer) return this.#tooltip.show(tree, node, pointer.clientX, pointer.clientY);
    this.#cursor = node;
    this.#cursorBox.scrollIntoView({ block: "nearest" });
    const box = this.#cursorBox.getBoundingClientRect();
    this.#tooltip.show(tree, node, box.left, box.top + 6);
  }

  /** @param {number} node */
  #open(node) {
    if (this.#tree && node >= 0) go({ zoom: this.#tree.key(node), function: node ? this.#tree.name(node) : "" });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [tree, cursor, zoom] = [this.#tree, this.#cursor, this.#zoom];
    if (!tree || event.altKey || event.ctrlKey || event.metaKey) return;
    /** @type {Record<string, (() => unknown) | undefined>} */
    const actions = {
      ArrowUp: () => (this.#cursor = tree.parent[cursor]),
      ArrowDown: () => (this.#cursor = cursor < zoom ? tree.at(tree.left[zoom] + tree.width[zoom] / 2, tree.depth[cursor] + 1) : tree.widestChild(cursor)),
      ArrowLeft: () => (this.#cursor = tree.beside(cursor, -1, zoom, this.#leastWidth())),
      ArrowRight: () => (this.#cursor = tree.beside(cursor, 1, zoom, this.#leastWidth())),
      Enter: () => this.#open(cursor),
      " ": () => go({ function: cursor ? tree.name(cursor) : "" }),
      Backspace: () => go({ zoom: tree.key(tree.parent[zoom]) }),
      Escape: () => go({ zoom: "" }),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
    this.#point(this.#cursor);
  }
}
