// Proposes comparisons that the data allows.

import { isoTime, labelValue, moment, period } from "../format.js";
import { labelsOf } from "../labels.js";
import { intervalOf, partOf } from "../scope.js";
import { withLabel } from "../selector.js";

/** @import { Series } from "../controls/timeline.js" */
/** @import { Interval } from "../scope.js" */
/** @import { Changes, State } from "../state.js" */
/** @typedef {{label: string, hint: string, changes: Changes}} Suggestion */

const day = 86_400_000;
const noBaseline = { "base-select": "", "base-from": "", "base-to": "", "base-part": "" };

/**
 * @param {State} state
 * @param {import("../answers.js").Catalog} catalog
 * @param {Series | undefined} series
 * @returns {Suggestion[]}
 */
export function suggestions(state, catalog, series) {
  return [...(series ? inTime(state, series) : []), ...byLabel(state, catalog)].map((one) => ({ ...one, changes: { ...noBaseline, ...one.changes } }));
}

/**
 * @param {State} state
 * @param {Series} series
 */
function inTime(state, { start, step, values }) {
  /** @type {Suggestion[]} */
  const found = [];
  const end = start + step * values.length;
  const part = intervalOf(state.part);
  if (part && part[0] > start + step * values.findIndex(Boolean)) {
    found.push({ label: "The selection against the time before it", hint: period(part), changes: { "base-part": partOf([start, part[0]]) } });
  }
  const shift = start + step * largestShift(values);
  if (shift > start) {
    found.push({ label: "Before and after the largest shift", hint: moment(shift), changes: { "base-part": partOf([start, shift]), part: partOf([shift, end]) } });
  }
  if (!state.from) return found;
  for (const { label, days } of [{ label: "Against a day earlier", days: 1 }, { label: "Against a week earlier", days: 7 }]) {
    const earlier = /** @type {Interval} */ ((part ?? [start, end]).map((time) => time - days * day));
    found.push({ label, hint: period(earlier), changes: { "base-from": isoTime(earlier[0]), "base-to": isoTime(earlier[1]) } });
  }
  return found;
}

/**
 * The step at which two flat levels fit the values best, by least squares; 0 if there is none.
 * Empty steps at either end are no level: they only mean that nothing was sent.
 * @param {number[]} values
 */
function largestShift(values) {
  const [first, end] = [values.findIndex(Boolean), values.findLastIndex(Boolean) + 1];
  const total = values.reduce((sum, value) => sum + value, 0);
  let [best, bestGain, before] = [0, -1, 0];
  for (let split = first + 1; split < end; split++) {
    before += values[split - 1];
    const [left, right] = [split - first, end - split];
    const gain = left * right * (before / left - (total - before) / right) ** 2;
    if (gain > bestGain) [best, bestGain] = [split, gain];
  }
  return best;
}

/**
 * The last two values of each label: for releases, the newest against the one before.
 * @param {State} state
 * @param {import("../answers.js").Catalog} catalog
 * @returns {Suggestion[]}
 */
function byLabel({ select, part }, catalog) {
  return labelsOf(catalog).filter(({ values }) => values.length > 1).map(({ name, values }) => {
    const [before, after] = values.slice(-2);
    const changes = { "base-select": withLabel(select, name, before), select: withLabel(select, name, after), "base-part": part };
    return { label: `Two values of ${name}`, hint: `${labelValue(before)} → ${labelValue(after)}`, changes };
  });
}
