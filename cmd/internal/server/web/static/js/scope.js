// Turns the page's state into the parameters of queries.

import { isoTime } from "./format.js";

/** @import { Changes, State } from "./state.js" */
/** @typedef {"" | "base-"} Prefix tells the main side of a comparison from its baseline */
/** @typedef {{select: string, from: string, to: string, part: string}} Side part is what was dragged over, within the range */
/** @typedef {[start: number, end: number]} Interval in milliseconds since 1970 */

// A baseline's missing bound would default to the main side's, so an open one is spelled out.
const longAgo = "1970-01-02T00:00:00Z";
const farAhead = "2200-01-01T00:00:00Z";

/** @param {State} state */
export const comparing = (state) => state.view === "compare";

/**
 * While this stays the same, the page looks at one snapshot of the samples. Another view, filter or range gets the latest.
 * @param {State} state
 */
export const samplesOf = (state) => JSON.stringify([state.view, state.select, state.from, state.to, state["base-select"], state["base-from"], state["base-to"]]);

/**
 * The baseline follows the main side's selector and range until it has its own.
 * @param {State} state
 * @param {Prefix} prefix
 * @returns {Side}
 */
export function sideOf(state, prefix) {
  const range = state[`${prefix}from`] || state[`${prefix}to`] ? prefix : "";
  return { select: state[`${prefix}select`] || state.select, from: state[`${range}from`], to: state[`${range}to`], part: state[`${prefix}part`] };
}

/**
 * @param {Prefix} prefix
 * @param {Partial<Side>} side
 * @returns {Changes}
 */
export const changeSide = (prefix, side) => Object.fromEntries(Object.entries(side).map(([key, value]) => [prefix + key, value]));

/**
 * @param {string} part two times with a slash between
 * @returns {Interval | undefined}
 */
export function intervalOf(part) {
  const [start, end] = part.split("/").map(Date.parse);
  return start < end ? [start, end] : undefined;
}

/** @param {Interval} interval */
export const partOf = (interval) => interval.map(isoTime).join("/");

/** @param {Side} side */
export function sideParameters({ select, from, to, part }) {
  if (part) [from, to = ""] = part.split("/");
  return { select, from, to };
}

/**
 * @param {State} state
 * @param {string} event
 * @returns {Record<string, string>}
 */
export function parameters(state, event) {
  const main = { ...sideParameters(sideOf(state, "")), event };
  if (!comparing(state)) return main;
  const base = sideParameters(sideOf(state, "base-"));
  return { ...main, "base-select": base.select || "{}", "base-from": base.from || (main.from && longAgo), "base-to": base.to || (main.to && farAhead) };
}

/** @param {State} state */
export function sidesAreEqual(state) {
  const [main, base] = [sideOf(state, ""), sideOf(state, "base-")].map((side) => JSON.stringify(sideParameters({ ...side, select: side.select || "{}" })));
  return main === base;
}
