// How far the profiles can be trusted: whole stacks, missing symbols, and the queue.

import { askLatest } from "../api.js";
import { commandBlock } from "../clipboard.js";
import { serverFlags, tokenHint } from "../commands.js";
import { filters } from "../controls/filters.js";
import { rangePicker } from "../controls/range.js";
import { eventPicker, partChip } from "../controls/side.js";
import { bar, fill, h } from "../dom.js";
import { baseName, count, labelValue, percent, plural, ratio, sentence } from "../format.js";
import { notice } from "../loader.js";
import { sideOf, sideParameters } from "../scope.js";
import { withLabel } from "../selector.js";
import { current, go, link } from "../state.js";
import { LiveReport } from "./livereport.js";
import { queueReport } from "./queue.js";
import { section, table, tile } from "./report.js";

/** @import { Health, Missing, Stop } from "../answers.js" */
/** @import { State } from "../state.js" */

const queueSeconds = 3;

export class HealthView {
  #controls = h("div", { class: "controls" });
  #stacks = new LiveReport();
  #queue = new LiveReport(queueSeconds);
  /** The event of the last answer, which the server picks if the URL names none. */
  #event = "";
  element = h("div", { class: "page narrow-page" }, h("h1", {}, "Stacks and symbols"), this.#controls, this.#stacks.element, h("h1", {}, "Pipeline"), this.#queue.element);

  /** @param {State} state */
  update(state) {
    this.#showControls(state);
    const question = { ...sideParameters(sideOf(state, "")), event: state.event };
    this.#stacks.show(question, async (signal) => {
      const health = await askLatest("ui/api/health", question, signal);
      if (health.event !== this.#event) {
        this.#event = health.event;
        this.#showControls(current());
      }
      return stacksReport(health);
    });
    this.#queue.show("", async (signal) => queueReport(await askLatest("api/v1/status", {}, signal)));
  }

  /** @param {State} state */
  #showControls(state) {
    const side = sideOf(state, "");
    fill(this.#controls, eventPicker(side, state.event || this.#event), filters(side, (select) => go({ select })), h("span", { class: "spacer" }),
      partChip(side, go), rangePicker(side, "All time", (range) => go({ ...range, part: "" })));
  }
}

/** @param {{samples: number}[]} items */
const sum = (items) => items.reduce((total, { samples }) => total + samples, 0);

/** @param {Stop} stop */
const isCut = (stop) => stop.reason !== "complete";

/** @param {number} whole share of the stacks */
const verdictOn = (whole) => (whole >= 0.95 ? "good" : whole >= 0.75 ? "warning" : "bad");

/** @param {Health} health */
function stacksReport({ samples, stops, missing, runtime_errors: runtimeErrors }) {
  if (!samples) return notice("No samples", "Nothing matches these filters and this range.");
  const cut = stops.filter(isCut).sort((a, b) => b.samples - a.samples);
  const whole = 1 - sum(cut) / samples;
  const services = [...Map.groupBy(stops, ({ service }) => service)]
    .map(([name, own]) => ({ name, samples: sum(own), cut: sum(own.filter(isCut)) }))
    .sort((a, b) => b.cut - a.cut || b.samples - a.samples);
  const namelessLeaves = missing.binaries.reduce((total, binary) => total + binary.leaf_samples, 0);
  return [
    h("div", { class: "tiles" },
      tile("Whole stacks", percent(whole), `${count(sum(cut))} of ${plural(samples, "sample")} cut short`, verdictOn(whole)),
      tile("Missing symbols", plural(missing.binaries.length, "binary", "binaries"),
        `${percent(ratio(namelessLeaves, missing.samples))} of samples end in nameless user code`, missing.binaries.length ? "warning" : "good"),
      runtimeErrors.length > 0 && tile("Runtimes not read", percent(sum(runtimeErrors) / samples), `${plural(sum(runtimeErrors), "sample")} with only native frames`, "warning")),
    section("Whole stacks by service", "A whole stack reaches the start of its thread. A cut one still counts, under fewer callers.", table([
      { title: "Service", kind: "text", cell: ({ name }) => link({ view: "", select: withLabel(current().select, "service", name) }, {}, labelValue(name)) },
      { title: "Samples", kind: "number", cell: (service) => count(service.samples) },
      { title: "Whole", kind: "number meter", cell: (service) => meter(1 - ratio(service.cut, service.samples)) },
    ], services)),
    cut.length > 0 && section("Where stacks are cut", "The binary in which the walk stopped, and why.", table([
      { title: "Binary", kind: "text", cell: ({ binary, service }) => [binaryName(binary), h("small", {}, `service ${labelValue(service)}`)] },
      { title: "Reason", kind: "word", cell: ({ reason }) => reason },
      { title: "Samples", kind: "number", cell: (stop) => [count(stop.samples), h("small", {}, percent(stop.samples / samples))] },
      { title: "What to do", kind: "prose", cell: ({ advice }) => advice },
    ], cut)),
    runtimeErrors.length > 0 && section("Runtimes not read", "These samples count, but lack their Python, Java or JavaScript frames.", table([
      { title: "Reason", kind: "prose", cell: ({ reason, service }) => [reason, h("small", {}, `service ${labelValue(service)}`)] },
      { title: "Samples", kind: "number", cell: (error) => [count(error.samples), h("small", {}, percent(error.samples / samples))] },
      { title: "What to do", kind: "prose", cell: ({ advice }) => advice },
    ], runtimeErrors)),
    missing.binaries.length > 0 && section("Missing symbols", "A command works in any folder, and also names the samples that are already there.", table([
      { title: "Binary", kind: "text", cell: (binary) => [binaryName(binary.binary), h("small", {}, h("code", {}, binary.build_id || "no build ID"))] },
      { title: "Stored", kind: "word", cell: ({ stored }) => stored },
      { title: "Samples", kind: "number", cell: (binary) => [count(binary.samples), h("small", {}, percent(ratio(binary.samples, missing.samples)))] },
      { title: "What to do", kind: "prose", cell: remedy },
    ], missing.binaries), tokenHint("write")),
  ];
}

/** @param {number} share */
const meter = (share) => [percent(share), bar(share, verdictOn(share))];

/** @param {string} path */
const binaryName = (path) => h("span", { title: path }, baseName(path) || "(unknown)");

/**
 * Sets the commands in the server's advice apart from its words.
 * @param {Missing} binary
 */
function remedy({ next_step: advice }) {
  const command = /fleetprof symbols \w+(?: [A-Z-]+)?/g;
  const commands = advice.match(command)?.map((line) => `${line} ${serverFlags("write")}`);
  const words = advice.replace(command, "").replace(/^(, then |; )+/, "");
  return [commands && commandBlock(...commands), words && h("p", {}, sentence(words))];
}
