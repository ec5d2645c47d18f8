// Puts the labels and events of a catalog in the order and form that the page offers them.

import { naturalOrder } from "./format.js";

// What changed is most often a release; then come the places where it runs. A build ID mostly repeats the release.
const likelyCauses = [/^(?!build_id$).*(release|version|commit|revision|build)/i, /^host$/, /^service$/, /^arch$/, /^(?!process$)/, /^/];

/**
 * Puts first the labels that most often explain a cost.
 * @param {string} a
 * @param {string} b
 */
export function labelOrder(a, b) {
  const rank = (/** @type {string} */ name) => likelyCauses.findIndex((pattern) => pattern.test(name));
  return rank(a) - rank(b) || naturalOrder(a, b);
}

/**
 * A catalog's labels with their values, in that order.
 * @param {import("./answers.js").Catalog} catalog
 */
export function labelsOf(catalog) {
  return Object.entries(catalog.labels)
    .map(([name, values]) => ({ name, values: values.toSorted(naturalOrder) }))
    .filter(({ values }) => values.length)
    .sort((a, b) => labelOrder(a.name, b.name));
}

/**
 * The event to show if none is asked for. Of a heap profile, that is the memory in use.
 * @param {import("./answers.js").EventType[]} events with the server's default first
 * @returns {import("./answers.js").EventType | undefined}
 */
export const defaultEvent = (events) => (events[0]?.kind !== "sampled" && events.find(({ name }) => name === "inuse_space")) || events[0];

/**
 * Renames an event that comes in two units to NAME@UNIT, as queries take it. The default event stays first.
 * @param {import("./answers.js").EventType[]} events
 */
export function distinctEvents(events) {
  return events.map((event) => (events.some(({ name, unit }) => name === event.name && unit !== event.unit) ? { ...event, name: `${event.name}@${event.unit}` } : event));
}
