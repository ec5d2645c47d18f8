// The latest AutoFDO profile of each program, with what it was made from.

import { ask, routeURL } from "../api.js";
import { commandBlock } from "../clipboard.js";
import { fill, h } from "../dom.js";
import { amount, baseName, count, percent, period, shellWord } from "../format.js";
import { icon } from "../icons.js";
import { Loader, notice } from "../loader.js";
import { table } from "./report.js";

/** @import { Manifest, ProfileFile, SkippedProgram } from "../answers.js" */

/** @type {Record<string, {label: string, compile: string} | undefined>} */
const formats = {
  gcov3: { label: "GCC 16 and later", compile: "gcc -O2 -g -fauto-profile=" },
  gcov2: { label: "GCC 12 to 15", compile: "gcc -O2 -g -fvect-cost-model=very-cheap -fauto-profile=" },
  llvm: { label: "Clang", compile: "clang -O2 -g -fsample-profile-use-profi -fprofile-sample-use=" },
};
const mostNames = 8;

export class AutoFDOView {
  #list = h("div", { class: "page" });
  #loader = new Loader(this.#list);
  element = h("div", { class: "page narrow-page" },
    h("h1", {}, "AutoFDO profiles"),
    h("p", { class: "muted" }, "The latest profile of each program and architecture. Compile the next release with it, to optimize for what the fleet really runs."),
    this.#list);

  update() {
    this.#loader.load("", async (signal) => {
      const { profiles, skipped } = await ask("api/v1/afdo", {}, signal);
      fill(this.#list, profiles.length ? profiles.map(card) : notice("No profile has been published yet",
        "Workers publish one each night for every program that has enough samples, and debug information in the symbol store. To make one now:",
        commandBlock("fleetprof afdo create --binary PROGRAM -o program.afdo")), skipped && skippedCard(skipped));
    });
  }
}

/** @param {SkippedProgram[]} skipped */
function skippedCard(skipped) {
  return h("section", { class: "card report afdo", "aria-label": "Skipped programs" },
    h("header", { class: "controls" }, h("h2", {}, `Skipped in the night of ${skipped[0]?.date}`)),
    table([
      { title: "Program", kind: "text", cell: (program) => `${program.binary} (${program.arch})` },
      { title: "Reason", kind: "text", cell: (program) => program.reason },
      { title: "Samples", kind: "number", cell: (program) => count(program.samples) },
    ], skipped));
}

/** @param {ProfileFile} file */
const fileName = (file) => decodeURIComponent(baseName(file.key));

/** @param {Manifest} manifest */
function card(manifest) {
  const { binary, arch, skipped, files } = manifest;
  /** @type {(label: string, figure: string) => HTMLElement} */
  const stat = (label, figure) => h("div", {}, h("dt", {}, label), h("dd", {}, figure));
  return h("section", { class: "card report afdo", "aria-label": `${binary} for ${arch}` },
    h("header", { class: "controls" }, h("h2", {}, binary), h("span", { class: "tag" }, arch), h("span", { class: "spacer" }),
      files.map((file) => h("a", { class: "button", href: routeURL(file.url), download: fileName(file) }, icon("download"), formats[file.format]?.label ?? file.format))),
    skipped && h("p", { class: "caution" }, `The night of ${skipped.date} published nothing: ${skipped.reason}`),
    h("dl", { class: "stats" },
      stat("Published", files.length ? manifest.date : "not yet"), stat("Samples", count(manifest.samples)), stat("Of them in the profile", percent(manifest.coverage)),
      stat("Functions", count(manifest.functions)), stat("Hosts", count(manifest.hosts?.length ?? 0))),
    h("details", {}, h("summary", {}, "Manifest"), details(manifest)));
}

/** @param {Manifest} manifest */
function details({ from, to, event, branch_stacks: branchStacks, compiler, services, hosts, builds, files }) {
  const commands = files.map((file) => `${formats[file.format]?.compile}${shellWord(fileName(file))} ...  # ${formats[file.format]?.label}`);
  const facts = Object.entries({
    Window: from && to ? `${period([Date.parse(from), Date.parse(to)])} UTC` : "All stored samples",
    Event: `${event}, ${branchStacks ? "with" : "without"} branch stacks`,
    Compiler: compiler,
    Services: some(services ?? []),
    Hosts: some(hosts ?? []),
    Use: commands.length > 0 && commandBlock(...commands),
  });
  return [
    h("dl", { class: "facts" }, facts.flatMap(([term, fact]) => (fact ? [h("dt", {}, term), h("dd", {}, fact)] : []))),
    table([
      { title: "Build ID", kind: "text", cell: (build) => h("code", {}, build.build_id) },
      { title: "In the profile", kind: "text", cell: (build) => (build.left_out ? `No: ${build.left_out}` : "Yes") },
      { title: "Samples", kind: "number", cell: (build) => count(build.samples) },
    ], builds ?? []),
    files.length > 0 && table([
      { title: "File", kind: "text", cell: (file) => h("code", {}, file.key) },
      { title: "SHA-256", kind: "text", cell: (file) => h("code", {}, file.sha256) },
      { title: "Size", kind: "number", cell: (file) => amount(file.bytes, "bytes") },
    ], files),
  ];
}

/** @param {string[]} names */
const some = (names) => names.slice(0, mostNames).join(", ") + (names.length > mostNames ? ` and ${count(names.length - mostNames)} more` : "");
