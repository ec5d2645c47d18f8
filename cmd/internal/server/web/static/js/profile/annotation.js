// A function's samples by source line and by instruction, in a dialog over the profile.

import { ask } from "../api.js";
import { fill, h } from "../dom.js";
import { amount, baseName, fileAndLine, percent, ratio } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { Loader, notice } from "../loader.js";
import { go } from "../state.js";

/** @import { Child } from "../dom.js" */
/** @import { State } from "../state.js" */
/** @import { Source } from "./source.js" */

/**
 * @typedef {{self: number, total: number}} Cost
 * @typedef {Cost & {address: string, size: number, text: string, file: string, line: number, callee: string}} Instruction
 * @typedef {Cost & {symbol: string, inlined: boolean, instructions: Instruction[]}} Copy
 * @typedef {{path: string, origin: string, note: string, lines: (Cost & {line: number, text: string})[]}} SourceFile
 * @typedef {Cost & {binary: string, build_id: string, arch: string, file: string, start_line: number, notes: string[], files: SourceFile[], copies: Copy[]}} Listing
 * @typedef {{event: {unit: string}, total: number, listings: Listing[], others: Listing[], notes: string[], empty?: string}} Annotated
 */

export class Annotation {
  #button = h("button", { "data-key": "code", onclick: () => go({ code: "near" }) }, icon("code"), "Source and assembly");
  #head = h("header");
  #body = h("div");
  #loader = new Loader(this.#body);
  #dialog = h("dialog", { id: "annotation", "aria-label": "Source and assembly", closedby: "any", onclose: () => this.#closed() }, this.#head, this.#body);
  #wanted = false;
  /** The title of the listing on show, which stays when more or fewer rows are asked for. */
  #chosen = "";
  /** @type {Source | undefined} */
  #source;
  element = h("div", { class: "annotate" }, this.#button, this.#dialog);

  /**
   * @param {Source} source
   * @param {State} state
   */
  show(source, { function: name, focus, code }) {
    this.element.hidden = !name;
    this.#wanted = Boolean(name && code);
    if (!this.#wanted || source !== this.#source) this.#loader.cancel();
    this.#source = source;
    if (!this.#wanted) {
      this.#dialog.close();
      fill(this.#body);
      return;
    }
    const whole = code === "all";
    fill(this.#head, h("h2", { class: "function", title: name }, name),
      h("button", { "data-key": "whole", onclick: () => go({ code: whole ? "near" : "all" }, { replace: true }) }, whole ? "Only near samples" : "Whole function"),
      iconButton("close", "Close", () => this.#dialog.close()));
    if (!this.#dialog.open) this.#dialog.showModal();
    this.#loader.load([name, focus, whole], async (signal) => {
      const answer = await ask("ui/api/annotate", { ...source.parameters, function: name, focus, context: whole ? "all" : "" }, signal);
      if (answer.empty) fill(this.#body, notice("No samples", answer.empty));
      else this.#showListing(answer, answer.listings.find((listing) => title(listing) === this.#chosen) ?? answer.listings[0], source.comparing);
    });
  }

  #closed() {
    if (this.#wanted && !this.#dialog.open) go({ code: "" });
  }

  /**
   * @param {Annotated} answer
   * @param {Listing} listing
   * @param {boolean} comparing
   */
  #showListing(answer, listing, comparing) {
    this.#chosen = title(listing);
    const choice = (/** @type {Listing} */ other, /** @type {number} */ index) =>
      h("button", { "data-key": `listing${index}`, "aria-pressed": String(other === listing), title: `${other.binary}\n${other.build_id}`, onclick: () => this.#showListing(answer, other, comparing) },
        title(other), h("small", {}, percent(ratio(other.total, answer.total))));
    const notes = [
      ...answer.notes, ...listing.notes,
      comparing && "These figures are those of the comparison side.",
      answer.others.length > 0 && `Lighter builds or functions of this name (${answer.others.length}) are left out; narrow the selection to see them.`,
    ];
    const rows = new Rows(listing, answer.event.unit);
    const panes = [
      listing.files.length > 0 && h("section", { "aria-label": "Source", tabindex: 0 }, listing.files.map((file) => rows.ofFile(file))),
      listing.copies.length > 0 && h("section", { "aria-label": "Assembly", tabindex: 0 }, listing.copies.map((copy) => rows.ofCopy(copy))),
    ];
    fill(this.#body, h("nav", { "aria-label": "Builds" }, answer.listings.map(choice)), notes.map((note) => note && h("p", { class: "muted" }, note)), h("div", { class: "panes" }, panes));
    rows.revealHottest();
  }
}

/** @param {Listing} listing */
const title = ({ binary, arch, build_id: id, file, start_line: line }) =>
  [baseName(binary), arch, id.slice(0, 8), baseName(fileAndLine({ file, line }))].filter(Boolean).join(" · ") || "unknown binary";

/** The rows of one listing. Picking one marks all that belong to its source line, in both panes. */
class Rows {
  /** @type {{element: HTMLElement, place: string, total: number, pane: string}[]} */
  #rows = [];
  #listing;
  #unit;

  /**
   * @param {Listing} listing
   * @param {string} unit
   */
  constructor(listing, unit) {
    this.#listing = listing;
    this.#unit = unit;
  }

  /** @param {SourceFile} file */
  ofFile({ path, origin, note, lines }) {
    return table([path || "No file", origin && h("small", {}, ` from ${origin}`), note && h("p", { class: "muted" }, note)], ["Line", "Source"], lines.flatMap((line, i) => [
      origin && i > 0 && line.line !== lines[i - 1].line + 1 && gap(),
      this.#row("source", line, { file: path, line: line.line }, line.line ? String(line.line) : "none", line.text),
    ]));
  }

  /** @param {Copy} copy */
  ofCopy({ symbol, inlined, instructions }) {
    const follows = (/** @type {number} */ i) => BigInt(instructions[i].address) === BigInt(instructions[i - 1].address) + BigInt(instructions[i - 1].size);
    return table([inlined ? `Inlined into ${symbol}` : symbol], ["Address", "Instruction", "Line"], instructions.flatMap((instruction, i) => [
      i > 0 && !follows(i) && gap(),
      this.#row("assembly", instruction, instruction, instruction.address.slice(2), instruction.text, `${instruction.line || ""} ${instruction.callee}`),
    ]));
  }

  revealHottest() {
    for (const pane of ["source", "assembly"]) this.#reveal(pane, () => true, "center");
  }

  /**
   * @param {string} pane
   * @param {Cost} cost
   * @param {{file: string, line: number}} at
   * @param {string} position
   * @param {string} text
   * @param {string} [remark]
   */
  #row(pane, { self, total }, at, position, text, remark) {
    const place = fileAndLine(at);
    const figure = (/** @type {number} */ value) =>
      h("td", { class: "figure", title: value !== 0 && amount(value, this.#unit) }, value !== 0 && percent(ratio(value, this.#listing.total)));
    const element = h("tr", { tabindex: total !== 0 && 0, onclick: () => this.#pick(place, pane), onkeydown: (/** @type {KeyboardEvent} */ { key }) => key === "Enter" && this.#pick(place, pane) },
      figure(self), figure(total), h("td", { class: "position" }, position), h("td", { class: "text" }, text), remark !== undefined && h("td", { class: "muted", title: place }, remark));
    if (total) element.style.setProperty("--heat", `${8 + 52 * Math.min(1, Math.abs(ratio(total, this.#listing.total)))}%`);
    this.#rows.push({ element, place, total, pane });
    return element;
  }

  /**
   * @param {string} place
   * @param {string} from the pane that was clicked
   */
  #pick(place, from) {
    for (const row of this.#rows) row.element.classList.toggle("picked", row.place === place);
    this.#reveal(from === "source" ? "assembly" : "source", (other) => other === place, "nearest");
  }

  /**
   * Scrolls to the heaviest of some rows.
   * @param {string} pane
   * @param {(place: string) => boolean} wanted
   * @param {ScrollLogicalPosition} block
   */
  #reveal(pane, wanted, block) {
    const [heaviest] = this.#rows.filter((row) => row.pane === pane && wanted(row.place)).sort((a, b) => b.total - a.total);
    heaviest?.element.firstElementChild?.scrollIntoView({ block });
  }
}

/** @type {(caption: Child[], columns: string[], rows: Child[]) => HTMLElement} */
const table = (caption, columns, rows) =>
  h("table", {}, h("caption", {}, caption), h("thead", {}, h("tr", {}, ["Self", "Total", ...columns].map((column) => h("th", { scope: "col" }, column)))), h("tbody", {}, rows));

const gap = () => h("tr", { class: "gap" }, h("td", { colspan: 3 }), h("td", {}, "⋯"));
