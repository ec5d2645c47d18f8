// One set of samples: its filters and range, above its timeline. A comparison has two.

import { ask, askLatest } from "../api.js";
import { fill, h } from "../dom.js";
import { period, plural } from "../format.js";
import { iconButton } from "../icons.js";
import { distinctEvents } from "../labels.js";
import { Loader } from "../loader.js";
import { changeSide, comparing, intervalOf, partOf, sideOf, sideParameters } from "../scope.js";
import { go } from "../state.js";
import { filters } from "./filters.js";
import { face, picker } from "./popover.js";
import { rangePicker } from "./range.js";
import { Timeline } from "./timeline.js";

/** @import { EventType } from "../answers.js" */
/** @import { Prefix, Side } from "../scope.js" */
/** @import { State } from "../state.js" */

const leastSteps = 30;

export class SidePanel {
  #controls = h("div", { class: "controls" });
  #timeline = new Timeline((interval) => this.#change({ part: interval ? partOf(interval) : "" }));
  #problem = h("div");
  #loader = new Loader(this.#timeline.element, (notice) => {
    this.clear();
    fill(this.#problem, notice);
  });
  #prefix;
  #shown = "";
  /** @type {import("./timeline.js").Series | undefined} */
  series;
  element = h("section", { class: "card side" }, this.#controls, this.#timeline.element, this.#problem);

  /** @param {Prefix} prefix */
  constructor(prefix) {
    this.#prefix = prefix;
    this.element.id = prefix ? "baseline" : "selection";
    this.element.ariaLabel = prefix ? "Baseline" : "Selection";
  }

  /** @param {Partial<Side>} side */
  #change(side) {
    go(changeSide(this.#prefix, side));
  }

  /**
   * @param {State} state
   * @param {string} event its name, as far as it is known
   */
  showControls(state, event) {
    const [prefix, side] = [this.#prefix, sideOf(state, this.#prefix)];
    const range = { from: state[`${prefix}from`], to: state[`${prefix}to`] };
    const shown = JSON.stringify([side, range, event, state.view]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    this.#timeline.mark(intervalOf(side.part));
    fill(this.#controls,
      comparing(state) && h("h2", { class: "tag" }, prefix ? "Baseline" : "Comparison"),
      !comparing(state) && eventPicker(side, event),
      filters(side, (select) => this.#change({ select: select || (prefix && "{}") })),
      h("div", { class: "controls spacer" },
        partChip(side, (changed) => this.#change(changed)),
        rangePicker(range, prefix ? "Same range" : "All time", (picked) => this.#change({ ...picked, part: "" }))));
  }

  /**
   * @param {State} state
   * @param {EventType} event
   * @param {() => void} loaded
   */
  showTimeline(state, event, loaded) {
    const { select, from, to } = sideOf(state, this.#prefix);
    const question = { select, from, to, event: event.name };
    this.#loader.load(question, async (signal) => {
      const answer = await ask("ui/api/timeline", question, signal);
      this.series = { ...padded(answer, !from, !to), range: rangeOf(answer), event: { ...event, unit: answer.unit } };
      this.#timeline.show(this.series);
      fill(this.#problem);
      loaded();
    });
  }

  clear() {
    this.#loader.cancel();
    this.#timeline.show((this.series = undefined));
    fill(this.#problem);
  }
}

/**
 * @param {Side} side
 * @param {string} chosen
 */
export function eventPicker({ select, from, to }, chosen) {
  return picker({ "data-key": "event" }, face("Event", chosen || "…"), async () => {
    const { events } = await askLatest("ui/api/catalog", { select, from, to });
    return distinctEvents(events).map(({ name, samples }) => ({ label: name, hint: plural(samples, "sample"), chosen: name === chosen, pick: () => go({ event: name }) }));
  });
}

/**
 * Shows what was dragged over, and can make it the whole range.
 * @param {Side} side
 * @param {(side: Partial<Side>) => void} change
 */
export function partChip(side, change) {
  if (!side.part) return undefined;
  const interval = intervalOf(side.part);
  const { from, to } = sideParameters(side);
  return h("span", { class: "chip" },
    h("button", { title: "Zoom the timeline to this selection", "data-key": "part", onclick: () => change({ from, to, part: "" }) }, interval ? period(interval) : side.part),
    iconButton("close", "Clear the selection", () => change({ part: "" })));
}

/**
 * In whole seconds, as the URL keeps times. Rounding up leaves the same rows inside.
 * @param {import("../answers.js").Timeline} timeline
 * @returns {import("../scope.js").Interval}
 */
function rangeOf({ from, to }) {
  const roundedUp = (/** @type {string} */ time) => Math.ceil(Date.parse(time) / 1000) * 1000;
  return [from ? roundedUp(from) : -Infinity, to ? roundedUp(to) : Infinity];
}

/**
 * Widens a short timeline at its open ends, where there is nothing, so that one capture shows as a bar and not a wall.
 * @param {import("../answers.js").Timeline} timeline
 * @param {boolean} openStart
 * @param {boolean} openEnd
 */
function padded({ start, step_seconds: seconds, values }, openStart, openEnd) {
  const spare = values.length ? Math.max(0, Math.ceil((leastSteps - values.length) / 2)) : 0;
  const [before, after] = [openStart, openEnd].map((open) => Array(open ? spare : 0).fill(0));
  return { start: Date.parse(start) - before.length * seconds * 1000, step: seconds * 1000, values: [...before, ...values, ...after] };
}
