// Asks the server, and turns every failure into a sentence.

/** @import { Routes } from "./answers.js" */

/** Routes are relative to the page, so that it also works below a proxy's path prefix. */
export const root = new URL(".", location.origin + location.pathname).href;

/**
 * @param {string} route
 * @param {Record<string, string>} [parameters] empty ones are left out
 */
export function routeURL(route, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return root + route.replace(/^\//, "") + (query && `?${query}`);
}

/**
 * @template {keyof Routes} Route
 * @param {Route} route
 * @param {Record<string, string>} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<Routes[Route]>}
 */
export async function ask(route, parameters, signal) {
  const response = await fetch(routeURL(route, parameters), { signal }).catch((cause) => {
    throw new Error("The server does not answer. Check that fleetprof serve is running, and that you can reach it.", { cause });
  });
  if (!response.ok) throw new Error(await complaint(response));
  const answer = await response.json();
  signal?.throwIfAborted();
  return answer;
}

/** @param {Response} response */
async function complaint(response) {
  const type = response.headers.get("Content-Type") ?? "";
  if (type.startsWith("application/json")) return (await response.json()).error;
  if (type.startsWith("text/plain")) return (await response.text()).trim();
  return `The server, or a proxy before it, answered with status ${response.status}.`;
}
