// The flame graph and the top table, under the search that they share.

import { fill, h } from "../dom.js";
import { FlameGraph } from "../flame/graph.js";
import { languages } from "../flame/languages.js";
import { Matches, matchNames } from "../flame/search.js";
import { Tree } from "../flame/tree.js";
import { percent, plural } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { current, go } from "../state.js";
import { downloadMenu } from "./downloads.js";
import { TopTable } from "./top.js";

/** @import { State } from "../state.js" */
/** @import { Source } from "./source.js" */

const layouts = [["", "Both"], ["flame", "Flame"], ["table", "Table"]];
/** Browsers limit how often a page may rewrite its URL, so typing reaches it only after a pause. */
const typingMilliseconds = 120;

export class StacksPanel {
  #search = h("input", { id: "search", type: "search", placeholder: "Search: text or /regexp/", "aria-label": "Search functions", spellcheck: "false", autocomplete: "off" });
  #found = h("span", { id: "found", class: "muted", role: "status" });
  #scope = h("span", { class: "scope" });
  #layouts = h("span", { class: "segments", role: "group", "aria-label": "Layout" });
  #legend = h("div", { class: "legend" });
  #top = new TopTable();
  #typing = 0;
  /** @type {{source: Source, tree: Tree, search: string, matches?: Matches, problem?: string} | undefined} */
  #shown;
  #graph = new FlameGraph((name, signal) => this.#loaded().source.detail(name, signal));
  element = h("section", { class: "card stacks", "aria-label": "Stacks" },
    h("div", { class: "controls" }, h("label", { class: "search" }, icon("search"), this.#search), this.#found, h("span", { class: "spacer" }), this.#scope, this.#layouts,
      downloadMenu(() => ({ ...this.#loaded().source.parameters, focus: current().focus }))),
    this.#graph.element, this.#legend, this.#top.element);

  constructor() {
    this.#search.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#applySearch(), typingMilliseconds);
    });
    this.#search.addEventListener("keydown", (event) => event.key === "Enter" && this.#nextMatch(event.shiftKey ? -1 : 1));
  }

  #loaded() {
    if (!this.#shown) throw new Error("No profile is loaded.");
    return this.#shown;
  }

  /**
   * @param {Source} source
   * @param {State} state
   */
  show(source, state) {
    if (this.#shown?.source !== source) this.#shown = { source, tree: new Tree(source.flame), search: "" };
    if (this.#shown.search !== state.search) this.#shown = { source, tree: this.#shown.tree, search: state.search, ...find(this.#shown.tree, state.search) };
    const { tree, matches, problem } = this.#shown;
    const zoom = tree.find(state.zoom);
    if (!this.#typing) this.#search.value = state.search;
    this.#found.textContent = problem ?? (matches ? describe(matches, tree) : "");
    this.element.dataset.show = state.show;
    fill(this.#scope,
      state.focus && h("span", { class: "chip" }, h("span", { class: "value", title: state.focus }, `Only ${state.focus}`), iconButton("close", "Show all stacks", () => go({ focus: "" }))),
      zoom > 0 && h("button", { id: "unzoom", "data-key": "unzoom", onclick: () => go({ zoom: "" }) }, "Reset zoom"));
    fill(this.#layouts, layouts.map(([show, label]) => h("button", { "aria-pressed": String(show === state.show), "data-key": label, onclick: () => go({ show }) }, label)));
    fill(this.#legend, legend(tree));
    this.#graph.show(tree, zoom, matches, source.flame.names.indexOf(state.function));
    this.#top.show(source.flame, state, matches?.names);
  }

  #applySearch() {
    clearTimeout(this.#typing);
    this.#typing = 0;
    // One step of the history for each search, not for each letter.
    go({ search: this.#search.value }, { replace: Boolean(current().search && this.#search.value) });
  }

  /** @param {1 | -1} direction */
  #nextMatch(direction) {
    this.#applySearch();
    const { tree, matches } = this.#loaded();
    const widestFirst = matches?.outermost.toSorted((a, b) => tree.width[b] - tree.width[a]) ?? [];
    const now = widestFirst.indexOf(tree.find(current().zoom));
    const next = widestFirst.at(now < 0 ? 0 : (now + direction) % widestFirst.length);
    if (next) go({ zoom: tree.key(next), function: tree.name(next) });
  }
}

/**
 * @param {Tree} tree
 * @param {string} search
 */
function find(tree, search) {
  try {
    return search ? { matches: new Matches(tree, matchNames(tree.flame.names, search)) } : {};
  } catch (error) {
    if (error instanceof SyntaxError) return { problem: error.message };
    throw error;
  }
}

/**
 * @param {Matches} matches
 * @param {Tree} tree
 */
function describe({ names, share, baseShare }, tree) {
  const functions = names.reduce((sum, matched) => sum + matched, 0);
  if (!functions) return "No match";
  return `${plural(functions, "function")} · ${tree.comparing ? `${percent(baseShare)} → ` : ""}${percent(share)}`;
}

/** @param {Tree} tree */
function legend(tree) {
  const { left_out: leftOut, notes = [] } = tree.flame;
  const runtimes = [...languages].filter(([letter]) => tree.kind.includes(letter)).map(([, { colour, title }]) => [colour, title]);
  const keys = tree.comparing
    ? [["grew", "Larger share"], ["shrank", "Smaller share"], ["inlined neutral", "Inlined"]]
    : [...runtimes, ["user", "User"], ["inlined", "Inlined"], ["kernel", "Kernel"], ["neutral", "No symbol, or too narrow"]];
  return [
    ...keys.map(([className, text]) => h("span", { class: `key ${className}` }, text)),
    tree.comparing && h("span", { class: "spacer minor" }, "Each side is normalized by its total; width is the mean share"),
    leftOut > 0 && h("span", {}, `The ${plural(leftOut, "lightest frame")} are left out of the graph, but not of the table.`),
    ...notes.map((note) => h("span", { class: "note" }, `Note: ${note}`)),
  ];
}
