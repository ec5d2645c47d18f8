// Paints the visible part of a tree. The work grows with the pixels, not with the tree.

import { Fitter } from "./label.js";
import { colourOf } from "./palette.js";

/**
 * @typedef {object} Scene
 * @property {import("./tree.js").Tree} tree
 * @property {import("./palette.js").Palette} palette
 * @property {import("./search.js").Matches | undefined} matches
 * @property {number} left the position at the left edge
 * @property {number} span how much of the tree's width is shown
 * @property {number} scroll in pixels
 * @property {number} zoomDepth rows above it are the zoomed frame's callers
 * @property {number} inspected the index of a name to outline, or -1
 */

export const rowHeight = 20;
/** Narrower frames merge with their neighbours into one plain block, without their callees. */
export const leastPixels = 2;
const leastLabelPixels = 26;
const padding = 5;

export class Painter {
  #context;
  #fitter;
  #width = 0;
  #height = 0;

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.#context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.#fitter = new Fitter(this.#context);
  }

  /**
   * @param {number} width
   * @param {number} height
   */
  resize(width, height) {
    const { canvas } = this.#context;
    const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width === across && canvas.height === down && this.#width === width) return;
    [this.#width, this.#height, canvas.width, canvas.height] = [width, height, across, down];
    canvas.style.height = `${height}px`;
    this.#context.scale(devicePixelRatio, devicePixelRatio);
    this.#context.lineWidth = 1.5;
    this.#context.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  }

  /** @param {Scene} scene */
  paint(scene) {
    const { tree, left, span, scroll } = scene;
    const scale = this.#width / span;
    const [firstRow, lastRow] = [Math.floor(scroll / rowHeight), Math.floor((scroll + this.#height) / rowHeight)];
    this.#context.clearRect(0, 0, this.#width, this.#height);
    for (let node = 0; node < tree.size; ) {
      const x = (tree.left[node] - left) * scale;
      const width = tree.width[node] * scale;
      const depth = tree.depth[node];
      if (x + width < 0.01 || x > this.#width - 0.01 || depth > lastRow) {
        node = tree.end[node];
      } else if (width >= leastPixels) {
        if (depth >= firstRow) this.#frame(scene, node, Math.max(0, x), Math.min(this.#width + 1, x + width));
        node++;
      } else {
        node = this.#slivers(scene, node, x, scale);
      }
    }
  }

  /**
   * Paints a run of narrow siblings as one, so that their weight is not taken for their parent's own.
   * @param {Scene} scene
   * @param {number} first
   * @param {number} x
   * @param {number} scale
   * @returns {number} the node after the run
   */
  #slivers({ tree, palette, matches, scroll }, first, x, scale) {
    const last = tree.end[tree.parent[first]];
    let [node, width] = [first, 0];
    while (node < last && width < 2 * leastPixels && tree.width[node] * scale < leastPixels) {
      width += tree.width[node] * scale;
      node = tree.end[node];
    }
    const matched = matches?.anyIn(first, node);
    if (width >= 0.5 || matched) {
      this.#context.fillStyle = matched ? palette.match : matches ? palette.faded : palette.plain;
      this.#context.fillRect(Math.round(x), tree.depth[first] * rowHeight - scroll, Math.max(1, Math.round(x + width) - Math.round(x)), rowHeight - 1);
    }
    return node;
  }

  /**
   * @param {Scene} scene
   * @param {number} node
   * @param {number} start
   * @param {number} end
   */
  #frame({ tree, palette, matches, scroll, zoomDepth, inspected }, node, start, end) {
    const context = this.#context;
    const x = Math.round(start);
    const y = tree.depth[node] * rowHeight - scroll;
    const width = Math.max(1, Math.round(end) - x - 1);
    const matched = matches?.anyIn(node, node + 1);
    const faded = matches ? !matched : tree.depth[node] < zoomDepth;
    context.fillStyle = faded ? palette.faded : matched && !tree.comparing ? palette.match : colourOf(tree, node, palette);
    context.fillRect(x, y, width, rowHeight - 1);
    if (node > 0 && tree.nameIndex[node] === inspected) {
      context.strokeStyle = palette.outline;
      context.strokeRect(x + 0.75, y + 0.75, width - 1.5, rowHeight - 2.5);
    }
    if (width < 10) return;
    context.fillStyle = faded ? palette.faintText : matched || tree.comparing || node === 0 ? palette.text : palette.ink;
    if (tree.kind[node] === "i") this.#corner(x, y);
    if (width >= leastLabelPixels) context.fillText(this.#fitter.fit(tree.name(node), width - padding - 2), x + padding, y + 14);
  }

  /**
   * Marks an inlined frame by shape, since a search or a comparison takes over the colour.
   * @param {number} x
   * @param {number} y
   */
  #corner(x, y) {
    const context = this.#context;
    context.beginPath();
    context.moveTo(x, y);
    context.lineTo(x + 5, y);
    context.lineTo(x, y + 5);
    context.fill();
  }
}
