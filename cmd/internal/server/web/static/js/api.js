// The server's routes, as answers to show and as files to save.

import { toast } from "./banner.js";
import { Failure, parsed, request, root } from "./connection.js";
import { h } from "./dom.js";
import { requestInSnapshot } from "./snapshot.js";

/** @import { Routes } from "./answers.js" */

/**
 * @param {string} route
 * @param {Record<string, string>} [parameters] empty ones are left out
 */
export function routeURL(route, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return root + route.replace(/^\//, "") + (query && `?${query}`);
}

/**
 * Asks about the samples that are on show.
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Record<string, string>} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<Routes[Route]>}
 */
export const ask = async (route, parameters, signal) => answerIn(await requestInSnapshot(routeURL(route, parameters), signal), signal);

/**
 * Asks about the store as it is now.
 * @type {typeof ask}
 */
export const askLatest = async (route, parameters, signal) => answerIn(await request(routeURL(route, parameters), { signal }), signal);

/**
 * @param {Blob} body
 * @param {AbortSignal} [signal]
 */
async function answerIn(body, signal) {
  const answer = parsed(await body.text());
  signal?.throwIfAborted();
  if (!answer) throw new Failure("The answer is not one of fleetprof's. Check the proxy before the server.");
  return answer;
}

/**
 * A link that fetches a file and then saves it. A plain one could not name the snapshot, and would save a sign-in page as the file.
 * @param {{url: string, name: string, class: string, fetch: (url: string) => Promise<Blob>}} file
 * @param {import("./dom.js").Child[]} children
 */
export function downloadLink(file, ...children) {
  const keptMilliseconds = 60000;
  const onclick = async (/** @type {MouseEvent} */ event) => {
    event.preventDefault();
    try {
      const href = URL.createObjectURL(await file.fetch(file.url));
      h("a", { href, download: file.name }).click();
      setTimeout(() => URL.revokeObjectURL(href), keptMilliseconds);
    } catch (error) {
      toast(`Nothing was downloaded. Cause: ${error instanceof Error ? error.message : error}`);
    }
  };
  return h("a", { class: file.class, href: file.url, download: file.name, onclick }, children);
}
