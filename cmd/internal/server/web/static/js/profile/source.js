import { ask } from "../api.js";

/** @import { FunctionDetail, Group } from "../answers.js" */

/** A loaded profile, and the further questions about the same samples. Their answers are kept as long as it is shown. */
export class Source {
  /** @type {Map<string, FunctionDetail>} */
  #details = new Map();
  /** @type {Map<string, {groups: Group[]}>} */
  #breakdowns = new Map();

  /**
   * @param {import("../answers.js").Flame} flame
   * @param {Record<string, string>} parameters those of the flame, but for its focus
   * @param {string} focus
   * @param {import("../answers.js").Catalog} catalog
   */
  constructor(flame, parameters, focus, catalog) {
    this.flame = flame;
    this.parameters = parameters;
    this.focus = focus;
    this.catalog = catalog;
    this.comparing = "base-select" in parameters;
  }

  /**
   * @param {string} name
   * @param {AbortSignal} signal
   */
  detail(name, signal) {
    const { select, event, from, to, "split-nameless": split = "" } = this.parameters;
    return remembered(this.#details, name, () => ask("ui/api/function", { select, event, from, to, focus: this.focus, name, "split-nameless": split }, signal));
  }

  /**
   * @param {string} by a label
   * @param {string} name a function, whose stacks in focus count; or empty for all samples
   * @param {AbortSignal} signal
   */
  async breakdown(by, name, signal) {
    const question = { ...this.parameters, by, name, focus: name && this.focus };
    return (await remembered(this.#breakdowns, JSON.stringify([by, name]), () => ask("ui/api/breakdown", question, signal))).groups;
  }
}

/**
 * @template T
 * @param {Map<string, T>} answers
 * @param {string} key
 * @param {() => Promise<T>} request
 */
async function remembered(answers, key, request) {
  const answer = answers.get(key) ?? (await request());
  answers.set(key, answer);
  return answer;
}
