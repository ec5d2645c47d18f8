// The latest AutoFDO profile of each program, with what it was made from.

import { askLatest, downloadLink, routeURL } from "../api.js";
import { commandBlock } from "../clipboard.js";
import { serverFlags, tokenHint } from "../commands.js";
import { request } from "../connection.js";
import { h } from "../dom.js";
import { amount, count, percent, period, shellWord } from "../format.js";
import { icon } from "../icons.js";
import { notice, refresh } from "../loader.js";
import { LiveReport } from "./livereport.js";
import { section, table } from "./report.js";

/** @import { Manifest, ProfileFile, SkippedProgram } from "../answers.js" */

/** @param {string} file */
const gcc = (file) => `gcc -O2 -g1 -Wl,--build-id -fauto-profile=${file} -fprofile-partial-training`;
/** @param {string} file */
const clang = (file) => `clang -O2 -gline-tables-only -fdebug-info-for-profiling -Wl,--build-id -fprofile-sample-use=${file} -fsample-profile-use-profi`;

/** @type {Record<string, {label: string, compile: (file: string) => string} | undefined>} */
const formats = {
  gcov3: { label: "GCC 16 and later", compile: gcc },
  gcov2: { label: "GCC 12 to 15", compile: (file) => `${gcc(file)} -fvect-cost-model=very-cheap` },
  llvm: { label: "Clang", compile: clang },
};
const mostNames = 8;
const listSeconds = 60;

export class AutoFDOView {
  #list = new LiveReport(listSeconds);
  element = h("div", { class: "page narrow-page" },
    h("h1", {}, "AutoFDO profiles"),
    h("p", { class: "muted" }, "The latest profile of each program and architecture. Compile the next release with it, to optimize for what the fleet really runs."),
    this.#list.element);

  update() {
    this.#list.show("", async (signal) => {
      const { profiles, skipped, unreadable = [] } = await askLatest("api/v1/afdo", {}, signal);
      return [
        unreadable.length > 0 && section("Manifests that cannot be read", "Their profiles are not listed.", ...unreadable.map((cause) => h("p", { class: "caution" }, cause))),
        ...profiles.map(card),
        profiles.length + unreadable.length === 0 && notice("No profile has been published yet",
          "Workers publish one each night for every program that has enough samples, and debug information in the symbol store. To make one now:",
          commandBlock(`fleetprof afdo create --binary PROGRAM -o program.afdo ${serverFlags("read")}`), tokenHint("read")),
        skipped && skippedCard(skipped),
      ];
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

/**
 * A key ends in ARCH/NAME, and a program has the same name on each architecture.
 * @param {ProfileFile} file
 */
const fileName = (file) => decodeURIComponent(file.key.split("/").slice(-2).join("-"));

/**
 * Fails if the file is no longer the one whose manifest and checksum are on show.
 * @param {ProfileFile} file
 * @param {string} url
 */
async function fetchListed(file, url) {
  const content = await request(url, {});
  const { profiles } = await askLatest("api/v1/afdo", {});
  if (profiles.some(({ files }) => files.some(({ key, sha256 }) => key === file.key && sha256 === file.sha256))) return content;
  refresh();
  throw new Error("A newer profile has been published. The list now shows it.");
}

/** @param {ProfileFile} file */
const fileButton = (file) =>
  downloadLink({ url: routeURL(file.url), name: fileName(file), class: "button", fetch: (url) => fetchListed(file, url) }, icon("download"), formats[file.format]?.label ?? file.format);

/** @param {Manifest} manifest */
function card(manifest) {
  const { binary, arch, skipped, files } = manifest;
  /** @type {(label: string, figure: string) => HTMLElement} */
  const stat = (label, figure) => h("div", {}, h("dt", {}, label), h("dd", {}, figure));
  return h("section", { class: "card report afdo", "aria-label": `${binary} for ${arch}` },
    h("header", { class: "controls" }, h("h2", {}, binary), h("span", { class: "tag" }, arch), h("span", { class: "spacer" }),
      files.map(fileButton)),
    skipped && h("p", { class: "caution" }, `The night of ${skipped.date} published nothing: ${skipped.reason}`),
    h("dl", { class: "stats" },
      stat("Published", files.length ? manifest.date : "not yet"), stat("Samples", count(manifest.samples)), stat("Of them in the profile", percent(manifest.coverage)),
      stat("Functions", count(manifest.functions)), stat("Hosts", count(manifest.hosts?.length ?? 0))),
    h("details", {}, h("summary", {}, "Manifest"), details(manifest)));
}

/** @param {Manifest} manifest */
function details({ from, to, event, branch_stacks: branchStacks, compiler, services, hosts, builds, files }) {
  const commands = files.flatMap((file) => {
    const format = formats[file.format];
    return format ? `${format.compile(shellWord(fileName(file)))} ...  # ${format.label}` : [];
  });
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
