import { fill, h } from "./dom.js";

/** @typedef {(signal: AbortSignal) => Promise<void>} Work */

/** Answers of one generation belong together. */
export let generation = 0;

/** Has every loader ask again when it is next shown. */
export function outdate() {
  generation++;
}

/** Makes every loader ask again. */
export function refresh() {
  outdate();
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Keeps one part of the page in step with the server: the newest question wins, and the same one is not asked twice. */
export class Loader {
  #key = "";
  #controller = new AbortController();
  /** @type {Work | undefined} */
  #ended;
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
   * @param {Work} work
   * @returns {boolean} whether the answer is already there
   */
  load(question, work) {
    const key = JSON.stringify([generation, question]);
    if (key === this.#key) return !this.#element.ariaBusy;
    this.cancel();
    this.#key = key;
    this.#element.ariaBusy = "true";
    this.#run(work);
    return false;
  }

  /** Does the last work again, once it has ended, without marking the element busy. */
  repeat() {
    if (this.#ended) this.#run(this.#ended);
  }

  /** @param {Work} work */
  #run(work) {
    const [{ signal }, started] = [(this.#controller = new AbortController()), generation];
    this.#ended = undefined;
    work(signal)
      .catch((error) => signal.aborted || started !== generation || this.#fail(failure(error)))
      .finally(() => {
        if (signal.aborted) return;
        this.#element.ariaBusy = null;
        this.#ended = work;
      });
  }

  cancel() {
    this.#controller.abort();
    this.#key = "";
    this.#ended = undefined;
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
