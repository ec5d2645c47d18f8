import { fill, h } from "../dom.js";
import { Loader } from "../loader.js";

/** @typedef {import("../dom.js").Child | import("../dom.js").Child[]} Content */

/** A part of a view that asks again when the user comes back to the window, as from a terminal, and perhaps by the clock. */
export class LiveReport {
  element = h("div", { class: "page" });
  #loader = new Loader(this.element, (notice) => this.#fill(notice));
  #text = "";

  /** @param {number} [everySeconds] only for answers that cost the server little */
  constructor(everySeconds) {
    const check = () => this.element.isConnected && !document.hidden && this.check();
    for (const type of ["focus", "visibilitychange"]) addEventListener(type, check);
    if (everySeconds) setInterval(check, everySeconds * 1000);
  }

  /**
   * @param {unknown} question all that the content depends on
   * @param {(signal: AbortSignal) => Promise<Content>} make
   */
  show(question, make) {
    this.#loader.load(question, async (signal) => this.#fill(await make(signal)));
  }

  check() {
    this.#loader.repeat();
  }

  /**
   * Content that reads the same is left alone, with whatever the user has opened or selected in it.
   * @param {Content} content
   */
  #fill(content) {
    const made = h("div", {}, content);
    if (made.textContent === this.#text) return;
    this.#text = made.textContent ?? "";
    fill(this.element, [...made.childNodes]);
  }
}
