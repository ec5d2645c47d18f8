// Explore and Compare: the catalog decides the event, and then the timelines and the profile load side by side.

import { ask } from "../api.js";
import { optionButton, picker } from "../controls/popover.js";
import { eventPicker, SidePanel } from "../controls/side.js";
import { fill, h } from "../dom.js";
import { sentence } from "../format.js";
import { icon } from "../icons.js";
import { defaultEvent, distinctEvents } from "../labels.js";
import { Loader, notice } from "../loader.js";
import { Inspector } from "../profile/inspector.js";
import { askFlame } from "../profile/nameless.js";
import { Source } from "../profile/source.js";
import { StacksPanel } from "../profile/stacks.js";
import { suggestions } from "../profile/suggestions.js";
import { changeSide, comparing, parameters, sideOf, sidesAreEqual } from "../scope.js";
import { common } from "../selector.js";
import { current, go, link } from "../state.js";
import { welcome } from "./welcome.js";

/** @import { Catalog, EventType } from "../answers.js" */
/** @import { State } from "../state.js" */

export class ProfileView {
  #main = new SidePanel("");
  #baseline = new SidePanel("base-");
  #event = h("span");
  #compareTools = h("div", { class: "controls" }, this.#event,
    picker({}, ["Suggested comparisons", icon("down")], () => this.#suggestions()),
    h("button", { onclick: swapSides }, icon("swap"), "Swap sides"));
  #sides = h("div", { class: "sides" }, this.#baseline.element, this.#main.element);
  #result = h("div", { class: "result" });
  #stacks = new StacksPanel();
  #inspector = new Inspector();
  element = h("div", { class: "page" });

  #catalogLoader = new Loader(this.element, (failure) => this.#showOnly(failure));
  #profileLoader = new Loader(this.#result, (failure) => {
    this.#source = undefined;
    fill(this.#result, failure);
  });
  /** @type {Catalog | undefined} */
  #catalog;
  /** @type {Source | undefined} */
  #source;

  /** @param {State} state */
  update(state) {
    const question = catalogQuestion(state);
    const loaded = this.#catalogLoader.load(question, async (signal) => {
      const catalog = await ask("ui/api/catalog", question, signal);
      const narrowed = Object.values(question).some(Boolean);
      if (!catalog.events.length && !(narrowed && (await ask("ui/api/catalog", {}, signal)).events.length)) {
        this.#catalog = undefined;
        if (!this.element.querySelector(".welcome")) fill(this.element, welcome());
        return;
      }
      this.#catalog = catalog;
      this.#show(current(), catalog);
    });
    if (loaded && this.#catalog) this.#show(state, this.#catalog);
    else if (this.#sides.isConnected) this.#showControls(state);
  }

  /** @param {State} state */
  #showControls(state) {
    if (!this.element.contains(this.#sides)) fill(this.element, this.#compareTools, this.#sides, this.#result);
    this.#compareTools.hidden = this.#baseline.element.hidden = !comparing(state);
    const event = state.event || (this.#catalog ? eventOf(state, this.#catalog).name : "");
    for (const side of [this.#main, this.#baseline]) side.showControls(state, event);
    if (comparing(state)) fill(this.#event, eventPicker(sideOf(state, ""), event));
  }

  /**
   * Shows why there is no profile, under the controls that can put it right.
   * @param {HTMLElement} failure
   */
  #showOnly(failure) {
    this.#catalog = this.#source = undefined;
    this.#profileLoader.cancel();
    for (const side of [this.#main, this.#baseline]) side.clear();
    this.#showControls(current());
    fill(this.#result, failure);
  }

  /**
   * @param {State} state
   * @param {Catalog} catalog
   */
  #show(state, catalog) {
    const event = eventOf(state, catalog);
    this.#showControls(state);
    this.#main.showTimeline(state, event, () => this.#askWhatToCompare(current()));
    if (comparing(state)) this.#baseline.showTimeline(state, event, () => {});
    if (this.#askWhatToCompare(state)) return;

    const question = parameters(state, event.name);
    const loaded = this.#profileLoader.load([question, state.focus], async (signal) => {
      const answer = await askFlame(question, state.focus, signal);
      this.#source = new Source(answer.flame, answer.parameters, state.focus, catalog);
      this.#showProfile(current());
    });
    if (loaded) this.#showProfile(state);
  }

  /** @param {State} state */
  #showProfile(state) {
    const source = this.#source;
    if (!source) return;
    const { unfocused_total: whole, base_unfocused_total: baseWhole, empty } = source.flame;
    if (empty || !whole || (source.comparing && !baseWhole)) return fill(this.#result, nothingMatches(source, state));
    if (!this.#result.contains(this.#stacks.element)) fill(this.#result, this.#stacks.element, this.#inspector.element);
    this.#stacks.show(source, state);
    this.#inspector.show(source, state);
  }

  /**
   * @param {State} state
   * @returns {boolean} whether it had to ask
   */
  #askWhatToCompare(state) {
    if (!comparing(state) || !sidesAreEqual(state)) return false;
    this.#profileLoader.cancel();
    const choices = h("div", { class: "choices" }, this.#suggestions().map((option) => optionButton(option, () => {})));
    fill(this.#result, notice("What do you want to compare?", "Drag over each timeline, or give the two sides different filters or ranges.", choices));
    return true;
  }

  #suggestions() {
    const all = this.#catalog ? suggestions(current(), this.#catalog, this.#main.series) : [];
    return all.map(({ label, hint, changes }) => ({ label, hint, pick: () => go(changes) }));
  }
}

/**
 * In a comparison the catalog covers both sides.
 * @param {State} state
 */
function catalogQuestion(state) {
  const { select, from, to } = state;
  if (!comparing(state)) return { select, from, to };
  const base = sideOf(state, "base-");
  return { select: common(select, base.select), from: from === base.from ? from : "", to: to === base.to ? to : "" };
}

/**
 * @param {State} state
 * @param {Catalog} catalog
 * @returns {EventType}
 */
function eventOf({ event }, { events }) {
  const distinct = distinctEvents(events);
  return (event ? distinct.find(({ name }) => name === event) : defaultEvent(distinct)) ?? { name: event, unit: "", kind: "", samples: 0 };
}

function swapSides() {
  const state = current();
  const [main, base] = [sideOf(state, ""), sideOf(state, "base-")];
  const sameRange = main.from === base.from && main.to === base.to;
  const range = sameRange ? { from: "", to: "" } : main.from || main.to ? {} : { to: "now" };
  go({ ...base, ...changeSide("base-", { ...main, ...range, select: main.select === base.select ? "" : main.select || "{}" }) });
}

/**
 * @param {Source} source
 * @param {State} state
 */
function nothingMatches({ flame }, state) {
  const reset = { select: "", event: "", from: "", to: "", part: "", focus: "", "base-select": "", "base-from": "", "base-to": "", "base-part": "" };
  return notice(flame.unfocused_total ? "Nothing matches the baseline" : "Nothing matches", sentence(flame.empty || "the samples add up to nothing"),
    h("div", { class: "controls" },
      state.focus && link({ focus: "" }, { class: "button" }, "Show all stacks"),
      link(reset, { class: "button" }, "Clear the filters and the range")));
}
