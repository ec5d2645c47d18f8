// Shortens function names. What tells two of them apart is mostly at the end, so the start gives way.

import { h } from "./dom.js";

/**
 * Cuts the middle out of a name that would fill the screen even when it wraps.
 * @param {string} name
 * @param {number} [most] characters
 */
export function abridged(name, most = 200) {
  const characters = [...name];
  return characters.length <= most ? name : `${characters.slice(0, most / 4).join("")}…${characters.slice((-most * 3) / 4).join("")}`;
}

/**
 * A name on one line. Its own template arguments and parameters are cut first, and then its namespaces.
 * @param {string} name
 */
export function oneLine(name) {
  const end = argumentsStart(name);
  return [h("span", { class: "qualified" }, h("bdi", { dir: "ltr" }, name.slice(0, end))), end < name.length && h("span", { class: "arguments" }, name.slice(end))];
}

/**
 * Where the brackets that end a name begin, or its length if there are none.
 * @param {string} name
 */
function argumentsStart(name) {
  let [start, depth] = [name.length, 0];
  for (let i = name.length - 1; i > 0; i--) {
    if (">)".includes(name[i])) depth++;
    else if (depth === 0) break;
    else if ("<(".includes(name[i]) && --depth === 0) start = i;
  }
  return start;
}
