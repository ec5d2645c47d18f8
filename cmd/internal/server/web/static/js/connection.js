// Reaches the server, turns every failure into a sentence, and has the page recover when the server is back.

import { announce } from "./banner.js";
import { refresh } from "./loader.js";

/** Routes are relative to the page, so that it also works below a proxy's path prefix. */
export const root = new URL(".", location.origin + location.pathname).href;

const slowMilliseconds = 10000;
const pingMilliseconds = 2000;
const noAnswer = "The server does not answer. Check that fleetprof serve is running, and that you can reach it.";
const signIn = "A proxy answered in place of the server, probably with its sign-in page. Reload this page to sign in.";

/** The kinds of token that the server has, as of its last answer: "read" and "write". */
export let tokens = /** @type {string[]} */ ([]);

export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} [status] is left out if the answer was not the server's
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @type {Set<symbol>} */
const overdue = new Set();

/**
 * A large query may take minutes, so a slow answer is pointed out but still awaited.
 * @param {string} url
 * @param {RequestInit} options
 */
export async function request(url, options) {
  const key = Symbol();
  const timer = setTimeout(() => showOverdue(overdue.add(key).size), slowMilliseconds);
  try {
    return await receive(url, options);
  } catch (error) {
    if (!options.signal?.aborted && mayBeOutage(error)) void awaitServer();
    throw error;
  } finally {
    clearTimeout(timer);
    if (overdue.delete(key)) showOverdue(overdue.size);
  }
}

/** @param {number} requests */
const showOverdue = (requests) => announce("overdue", requests > 0 &&
  `No answer for ${slowMilliseconds / 1000} seconds; still waiting. The query may be large, or the server or a proxy before it may be stuck.`);

/**
 * @param {string} url
 * @param {RequestInit} options
 * @returns {Promise<Blob>}
 */
async function receive(url, options) {
  /** @type {(message: string) => () => never} */
  const failWith = (message) => () => {
    throw new Failure(message);
  };
  const response = await fetch(url, { ...options, redirect: "manual" }).catch(failWith(noAnswer));
  const type = response.headers.get("Content-Type") ?? "";
  if (response.type === "opaqueredirect" || (response.ok && type.startsWith("text/html"))) throw new Failure(signIn);
  const body = await response.blob().catch(failWith("The answer broke off before its end. The server, or a proxy before it, may have stopped."));
  if (!response.ok) throw new Failure(complaint(response.status, type, await body.text()), response.status);
  tokens = response.headers.get("Fleetprof-Tokens")?.split(", ") ?? [];
  return body;
}

/**
 * @param {number} status
 * @param {string} type
 * @param {string} text
 */
function complaint(status, type, text) {
  // The routes that the page uses never answer with these two.
  if (status === 502) return "The proxy cannot reach the server (status 502). Check that fleetprof serve is running.";
  if (status === 504) return "The proxy gave up waiting for the server (status 504). Choose a shorter time, or raise the proxy's timeout.";
  if (status === 401) return "The login is no longer accepted (status 401). Reload this page to sign in.";
  const own = type.startsWith("text/plain") ? text.trim() : parsed(text)?.error;
  return own && typeof own === "string" ? own : `A proxy answered in place of the server, with status ${status}.`;
}

/** @param {string} text */
export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** @param {unknown} error */
const mayBeOutage = (error) => error instanceof Failure && (error.status ?? 500) >= 500;

/** @returns {Promise<string>} why the server cannot answer any question, or else nothing */
const outage = () => receive(`${root}ui/api/ping`, { signal: AbortSignal.timeout(slowMilliseconds) }).then(() => "", (error) => (mayBeOutage(error) ? error.message : ""));

let awaiting = false;

/** If the server is out, says so until it is back, and then loads all again. */
async function awaitServer() {
  if (awaiting) return;
  awaiting = true;
  let wasOut = false;
  for (let cause; (cause = await outage()); wasOut = true) {
    announce("outage", `The page is out of date, and will recover by itself. Cause: ${cause}`);
    await new Promise((resolve) => setTimeout(resolve, pingMilliseconds));
  }
  awaiting = false;
  announce("outage", false);
  if (wasOut) refresh();
}
