import { ask } from "../api.js";

/** @import { FunctionDetail, Group } from "../answers.js" */

/** A loaded profile, and the further questions about the same samples. Their answers are kept as long as it is shown. */
export class Source {
  /** @type {Map<string, Promise<FunctionDetail>>} */
  #details = new Map();
  /** @type {Map<string, Promise<{groups: Group[]}>>} */
  #breakdowns = new Map();
  #signal;

  /**
   * @param {import("../answers.js").Flame} flame
   * @param {Record<string, string>} parameters those of the flame, but for its focus
   * @param {import("../answers.js").Catalog} catalog
   * @param {AbortSignal} signal ends when another profile is asked for
   */
  constructor(flame, parameters, catalog, signal) {
    this.flame = flame;
    this.parameters = parameters;
    this.catalog = catalog;
    this.comparing = "base-select" in parameters;
    this.#signal = signal;
  }

  /** @param {string} name */
  detail(name) {
    const { select, event, from, to } = this.parameters;
    return remembered(this.#details, name, () => ask("ui/api/function", { select, event, from, to, name }, this.#signal));
  }

  /**
   * @param {string} by a label
   * @param {string} name of a function, or empty for all samples
   */
  async breakdown(by, name) {
    const question = { ...this.parameters, by, focus: name };
    return (await remembered(this.#breakdowns, JSON.stringify([by, name]), () => ask("ui/api/breakdown", question, this.#signal))).groups ?? [];
  }
}

/**
 * @template T
 * @param {Map<string, Promise<T>>} answers
 * @param {string} key
 * @param {() => Promise<T>} request
 */
function remembered(answers, key, request) {
  const answer = answers.get(key) ?? request();
  answers.set(key, answer);
  answer.catch(() => answers.delete(key));
  return answer;
}
