// Puts the labels and events of a catalog in the order and form that the page offers them.

import { naturalOrder } from "./format.js";

// What changed is most often a release; then come the places where it runs. A build ID mostly repeats the release.
const likelyCauses = [/^(?!build_id$).*(release|version|commit|revision|build)/i, /^host$/, /^service$/, /^arch$/, /^(?!process$)/, /^/];

/**
 * A catalog's labels with their values, those that most often explain a cost first.
 * @param {import("./answers.js").Catalog} catalog
 */
export function labelsOf(catalog) {
  const rank = (/** @type {string} */ name) => likelyCauses.findIndex((pattern) => pattern.test(name));
  return Object.entries(catalog.labels)
    .map(([name, values]) => ({ name, values: values.toSorted(naturalOrder) }))
    .filter(({ values }) => values.length)
    .sort((a, b) => rank(a.name) - rank(b.name) || naturalOrder(a.name, b.name));
}

/**
 * Renames an event that comes in two units to NAME@UNIT, as queries take it. The default event stays first.
 * @param {import("./answers.js").EventType[]} events
 */
export function distinctEvents(events) {
  return events.map((event) => (events.some(({ name, unit }) => name === event.name && unit !== event.unit) ? { ...event, name: `${event.name}@${event.unit}` } : event));
}
