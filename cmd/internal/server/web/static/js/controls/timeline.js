// The chart of an event over time, with a brush for the pointer and the keyboard.

import { clamp, fill, h, place, svg } from "../dom.js";
import { amount, clockTime, dayName, duration, moment, period } from "../format.js";

/** @import { Interval } from "../scope.js" */
/** @typedef {{start: number, step: number, values: number[], range: Interval, event: import("../answers.js").EventType}} Series times in milliseconds */

const minute = 60_000;
const day = 1440 * minute;
const tickSteps = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((n) => n * minute).concat([1, 2, 7, 14, 28, 91, 364, 3640].map((n) => n * day));
const pixelsPerTick = 90;

/**
 * Cuts an interval to the range that was asked for, which may begin or end inside a step.
 * @param {Series} series
 * @param {number} start
 * @param {number} end
 * @returns {Interval}
 */
export const inRange = ({ range: [from, to] }, start, end) => [Math.max(start, from), Math.min(end, to)];

export class Timeline {
  #chart = svg("svg", { preserveAspectRatio: "none", "aria-hidden": "true" });
  #brush = h("div", { class: "brush", hidden: true });
  #marker = h("div", { class: "marker", hidden: true });
  #scale = h("span");
  #reading = h("span", { "aria-live": "polite" });
  #axis = h("div", { class: "axis", "aria-hidden": "true" });
  #plot = h("div", { class: "plot", tabindex: 0, role: "application", "aria-label": "Timeline. Arrows move, Shift extends, Enter selects, Escape clears." },
    this.#chart, this.#brush, this.#marker);
  element = h("div", { class: "timeline" }, h("div", { class: "caption" }, this.#scale, this.#reading), this.#plot, this.#axis);

  /** @type {Series | undefined} */
  #series;
  /** @type {Interval | undefined} */
  #selected;
  /** The steps at which a drag began, and where it is now. */
  #anchor = -1;
  #cursor = 0;
  #select;

  /** @param {(interval: Interval | undefined) => void} select */
  constructor(select) {
    this.#select = select;
    const plot = this.#plot;
    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0 || !this.#series) return;
      plot.setPointerCapture(event.pointerId);
      this.#moveTo((this.#anchor = this.#stepAt(event)));
    });
    plot.addEventListener("pointermove", (event) => this.#moveTo(this.#stepAt(event)));
    plot.addEventListener("pointerup", () => this.#anchor >= 0 && this.#commit());
    for (const type of ["pointercancel", "pointerleave", "blur"]) plot.addEventListener(type, () => this.#rest());
    plot.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(() => this.#drawAxis()).observe(plot);
  }

  /** @param {Series | undefined} series */
  show(series) {
    this.#series = series?.values.length ? series : undefined;
    const values = series?.values ?? [];
    const peak = Math.max(0, ...values);
    this.#chart.setAttribute("viewBox", `0 0 ${values.length || 1} 100`);
    this.#chart.replaceChildren(columns(values, peak));
    const per = series && series.event.kind !== "gauge" ? ` per ${duration(series.step)}` : "";
    fill(this.#scale, series && (peak ? `Peak ${amount(peak, series.event.unit)}${per}` : "No samples"));
    this.#drawAxis();
    this.#rest();
  }

  /** @param {Interval | undefined} interval */
  mark(interval) {
    this.#selected = interval;
    this.#rest();
  }

  /** @param {PointerEvent} event */
  #stepAt(event) {
    const box = this.#plot.getBoundingClientRect();
    return Math.floor(((event.clientX - box.left) / box.width) * (this.#series?.values.length ?? 0));
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (!this.#series || event.altKey) return;
    const target = { ArrowLeft: this.#cursor - 1, ArrowRight: this.#cursor + 1, PageUp: this.#cursor - 10, PageDown: this.#cursor + 10, Home: 0, End: Infinity }[event.key];
    if (target !== undefined) {
      this.#anchor = !event.shiftKey ? -1 : this.#anchor < 0 ? this.#cursor : this.#anchor;
      this.#moveTo(target);
    } else if (event.key === "Enter") this.#commit();
    else if (event.key === "Escape") this.#select(undefined);
    else return;
    event.preventDefault();
  }

  /** @param {number} step */
  #moveTo(step) {
    if (!this.#series) return;
    const { values, event } = this.#series;
    const at = (this.#cursor = clamp(step, 0, values.length - 1));
    place(this.#marker, at / values.length, 1 / values.length).hidden = false;
    const interval = this.#dragged(this.#series);
    this.#drawBrush(this.#anchor < 0 ? this.#selected : interval);
    const cores = event.name === "cpu" && event.unit === "nanoseconds" && `${(values[at] / this.#series.step / 1e6).toLocaleString("en", { maximumSignificantDigits: 3 })} cores`;
    const parts = this.#anchor >= 0
      ? [period(interval), duration(interval[1] - interval[0])]
      : [moment(interval[0]), amount(values[at], event.unit), cores];
    this.#reading.textContent = parts.filter(Boolean).join(" · ");
  }

  /**
   * @param {Series} series
   * @returns {Interval}
   */
  #dragged(series) {
    const { start, step } = series;
    const other = this.#anchor < 0 ? this.#cursor : this.#anchor;
    return inRange(series, start + Math.min(other, this.#cursor) * step, start + (Math.max(other, this.#cursor) + 1) * step);
  }

  #commit() {
    if (this.#series) this.#select(this.#dragged(this.#series));
    this.#rest();
  }

  #rest() {
    this.#anchor = -1;
    this.#marker.hidden = true;
    this.#reading.textContent = this.#series ? "Drag to select · UTC" : "";
    this.#drawBrush(this.#selected);
  }

  /** @param {Interval | undefined} interval */
  #drawBrush(interval) {
    this.#brush.hidden = !interval || !this.#series;
    if (!interval || !this.#series) return;
    const { start, step, values } = this.#series;
    const [left, right] = interval.map((time) => clamp((time - start) / (step * values.length), 0, 1));
    place(this.#brush, left, right - left);
  }

  #drawAxis() {
    /** @type {HTMLElement[]} */
    const ticks = [];
    if (this.#series) {
      const { start, step, values } = this.#series;
      const [length, width] = [step * values.length, this.#plot.clientWidth];
      const every = tickSteps.find((size) => (size / length) * width >= pixelsPerTick) ?? length;
      for (let time = Math.ceil(start / every) * every; time < start + length * (1 - 40 / width); time += every) {
        const text = time % day === 0 ? dayName(time) : ticks.length ? clockTime(time) : moment(time);
        ticks.push(place(h("span", {}, text), (time - start) / length));
      }
    }
    fill(this.#axis, ticks);
  }
}

/**
 * @param {number[]} values
 * @param {number} peak
 */
function columns(values, peak) {
  const gap = 0.07;
  const outline = values.map((value, i) => (value > 0 ? `M${i + gap} 100v${-Math.max(1.5, (value / peak) * 96)}h${1 - 2 * gap}V100z` : ""));
  return svg("path", { d: outline.join("") });
}
