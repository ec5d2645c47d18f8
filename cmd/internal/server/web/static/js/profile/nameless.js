// Shows the functions of stripped programs by their start addresses, as in [rg+0x1a2b0].

import { ask } from "../api.js";

/** @import { Flame } from "../answers.js" */

/** @param {string} name */
const isSplit = (name) => /^\[.*\+0x[0-9a-f]+\]$/.test(name);

/** @param {string} name */
const isNameless = (name) => /^\[.*\]$/.test(name) && name !== "[unknown]";

const split = { "split-nameless": "true" };

/**
 * The parameters that a question about a function needs beside its name.
 * @param {string} name
 * @returns {Record<string, string>}
 */
const splitFor = (name) => (isSplit(name) ? split : {});

/**
 * Splitting reads more of each row, so it is asked for only where there is nameless code.
 * A comparison is not split, since another build has other addresses.
 * @param {Record<string, string>} question
 * @param {string} focus
 * @param {AbortSignal} signal
 * @returns {Promise<{flame: Flame, parameters: Record<string, string>}>}
 */
export async function askFlame(question, focus, signal) {
  const load = async (/** @type {Record<string, string>} */ parameters) =>
    ({ flame: await ask("ui/api/flame", { ...parameters, focus }, signal), parameters });
  const first = await load({ ...question, ...splitFor(focus) });
  if (isSplit(focus) || "base-select" in question || !first.flame.names?.some(isNameless)) return first;
  const second = await load({ ...question, ...split });
  return second.flame.names?.some(isSplit) ? second : first;
}
