// The page's whole state is the URL's query. Every change goes through it, so back and forward always work.

import { h } from "./dom.js";

const keys = /** @type {const} */ ([
  "view", "event", "select", "from", "to", "part", "base-select", "base-from", "base-to", "base-part",
  "focus", "zoom", "search", "function", "by", "code", "sort", "show",
]);

/** @typedef {Record<typeof keys[number], string>} State an absent key is empty */
/** @typedef {Partial<State>} Changes */

export function current() {
  const query = new URLSearchParams(location.search);
  return /** @type {State} */ (Object.fromEntries(keys.map((key) => [key, query.get(key) ?? ""])));
}

/**
 * The absolute URL of the present state with some changes.
 * @param {Changes} changes
 */
export function urlWith(changes) {
  const query = String(new URLSearchParams(Object.entries({ ...current(), ...changes }).filter(([, value]) => value)));
  return location.origin + location.pathname + (query && `?${query}`);
}

/**
 * @param {Changes} changes
 * @param {{replace?: boolean}} [options] replace leaves no step in the history
 */
export function go(changes, { replace = false } = {}) {
  if (urlWith(changes) === urlWith({})) return;
  history[replace ? "replaceState" : "pushState"](null, "", location.pathname + new URL(urlWith(changes)).search);
  dispatchEvent(new PopStateEvent("popstate"));
}

/**
 * Calls the listener now, and after every change.
 * @param {(state: State) => void} listener
 */
export function watch(listener) {
  addEventListener("popstate", () => listener(current()));
  listener(current());
}

/**
 * A link to a changed state, which also opens in a new tab.
 * @param {Changes} changes
 * @param {import("./dom.js").Attributes} attributes
 * @param {import("./dom.js").Child[]} children
 */
export function link(changes, attributes, ...children) {
  const anchor = h("a", { ...attributes, href: urlWith(changes) }, children);
  // The state may have moved on since the link was made.
  for (const type of ["pointerdown", "focus"]) anchor.addEventListener(type, () => (anchor.href = urlWith(changes)));
  anchor.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(changes);
  });
  return anchor;
}
