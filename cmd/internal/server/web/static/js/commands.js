// The parts of shell commands that reach this server. A token is only ever named, as a variable.

import { root, tokens } from "./connection.js";
import { h } from "./dom.js";
import { shellWord } from "./format.js";

/** @typedef {"read" | "write"} Access */

export const serverAddress = shellWord(root.slice(0, -1));

/**
 * @param {Access} access
 * @returns {string} empty if the server has no such token
 */
export const tokenVariable = (access) => (tokens.includes(access) ? `$FLEETPROF_${access.toUpperCase()}_TOKEN` : "");

/** @param {Access} access */
export const serverFlags = (access) => `--server ${serverAddress}${tokenVariable(access) && ` --token "${tokenVariable(access)}"`}`;

/** @param {Access} access */
export const tokenHint = (access) => tokens.includes(access) &&
  h("p", { class: "aside" }, "The commands take the ", access, " token from ", h("code", {}, tokenVariable(access)), ".");
