// Proposes comparisons that the data allows.

import { inRange } from "../controls/timeline.js";
import { isoTime, labelValue, moment, period } from "../format.js";
import { labelOrder, labelsOf } from "../labels.js";
import { intervalOf, partOf } from "../scope.js";
import { withLabel } from "../selector.js";
import { largestShift } from "./shift.js";

/** @import { Series } from "../controls/timeline.js" */
/** @import { Interval } from "../scope.js" */
/** @import { Changes, State } from "../state.js" */
/** @typedef {{label: string, hint: string, changes: Changes}} Suggestion */

const day = 86_400_000;
const mostReleases = 6;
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
function inTime(state, series) {
  const { step, values } = series;
  /** @type {Suggestion[]} */
  const found = [];
  const [start, end] = inRange(series, series.start, series.start + step * values.length);
  const part = intervalOf(state.part);
  if (part && part[0] > start && part[0] > series.start + step * values.findIndex(Boolean)) {
    found.push({ label: "The selection against the time before it", hint: period(part), changes: { "base-part": partOf([start, part[0]]) } });
  }
  const shift = largestShift(series);
  if (shift) {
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
 * The newest release of each service against the one before it, the latest changes first. The catalog has the oldest first.
 * @param {State} state
 * @param {import("../answers.js").Catalog} catalog
 */
function byRelease(state, { releases = [], labels }) {
  const severalServices = labels.service.length > 1;
  const pairs = [...Map.groupBy(releases, ({ service, label }) => JSON.stringify([service, label])).values()]
    .filter((values) => values.length > 1)
    .map((values) => values.slice(-2))
    .sort(([, a], [, b]) => Date.parse(b.first) - Date.parse(a.first) || labelOrder(a.label, b.label));
  return pairs.slice(0, mostReleases).map(([before, { service, label, value }]) => {
    const select = severalServices ? withLabel(state.select, "service", service) : state.select;
    const pair = twoValues({ ...state, select }, label, before.value, value);
    return severalServices ? { ...pair, label: `${pair.label} in ${labelValue(service)}` } : pair;
  });
}

/**
 * Releases, and then the last two values of each other label.
 * @param {State} state
 * @param {import("../answers.js").Catalog} catalog
 */
function byLabel(state, catalog) {
  const { releases = [] } = catalog;
  const others = labelsOf(catalog).filter(({ name, values }) => values.length > 1 && !releases.some(({ label }) => label === name));
  return [...byRelease(state, catalog), ...others.map(({ name, values }) => twoValues(state, name, values[values.length - 2], values[values.length - 1]))];
}

/**
 * @param {State} state
 * @param {string} name of a label
 * @param {string} before
 * @param {string} after
 * @returns {Suggestion}
 */
function twoValues({ select, part }, name, before, after) {
  const changes = { "base-select": withLabel(select, name, before), select: withLabel(select, name, after), "base-part": part };
  return { label: `Two values of ${name}`, hint: `${labelValue(before)} → ${labelValue(after)}`, changes };
}
