import { fill, h } from "./dom.js";

let generation = 0;

/** Makes every loader ask again. */
export function refresh() {
  generation++;
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Keeps one part of the page in step with the server: the newest question wins, and the same one is not asked twice. */
export class Loader {
  #key = "";
  #controller = new AbortController();
  #element;
  #fail;

  /**
   * @param {HTMLElement} element is marked busy meanwhile
   * @param {(notice: HTMLElement) => void} [fail] shows a failure; by default in place of the element's content
   */
  constructor(element, fail = (notice) => fill(element, notice)) {
    this.#element = element;
    this.#fail = fail;
  }

  /**
   * @param {unknown} question all that the work depends on
   * @param {(signal: AbortSignal) => Promise<void>} work
   * @returns {boolean} whether the answer is already there
   */
  load(question, work) {
    const key = JSON.stringify([generation, question]);
    if (key === this.#key) return !this.#element.ariaBusy;
    this.cancel();
    this.#key = key;
    const { signal } = (this.#controller = new AbortController());
    this.#element.ariaBusy = "true";
    work(signal)
      .catch((error) => signal.aborted || this.#fail(failure(error)))
      .finally(() => signal.aborted || (this.#element.ariaBusy = null));
    return false;
  }

  cancel() {
    this.#controller.abort();
    this.#key = "";
    this.#element.ariaBusy = null;
  }
}

/** @param {Error} error */
export function failure(error) {
  return h("div", { class: "notice failure", role: "alert" },
    h("strong", {}, "This could not be loaded"), h("p", {}, error.message), h("button", { onclick: refresh }, "Try again"));
}

/**
 * @param {string} title
 * @param {import("./dom.js").Child[]} parts
 */
export const notice = (title, ...parts) =>
  h("div", { class: "notice" }, h("strong", {}, title), parts.map((part) => (typeof part === "string" ? h("p", {}, part) : part)));
