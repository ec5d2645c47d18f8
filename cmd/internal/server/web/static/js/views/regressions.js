// The functions whose cost stepped up, as the periodic search found them.

import { askLatest } from "../api.js";
import { commandBlock } from "../clipboard.js";
import { serverFlags, tokenHint } from "../commands.js";
import { h } from "../dom.js";
import { count, isoTime, labelValue, moment, percent, points } from "../format.js";
import { notice } from "../loader.js";
import { withLabel } from "../selector.js";
import { link } from "../state.js";
import { LiveReport } from "./livereport.js";
import { section, table } from "./report.js";

/** @import { Regression } from "../answers.js" */
/** @import { Changes } from "../state.js" */

const listSeconds = 60;
const mostHosts = 3;
const day = 24 * 60 * 60 * 1000;

export class RegressionsView {
  #list = new LiveReport(listSeconds);
  element = h("div", { class: "page" },
    h("h1", {}, "Regressions"),
    h("p", { class: "muted" }, "Functions whose share of their service's CPU time stepped up in the last week, and stayed there."),
    this.#list.element);

  update() {
    this.#list.show("", async (signal) => {
      const { searched, regressions, notes = [] } = await askLatest("api/v1/regressions", {}, signal);
      const searchNow = [commandBlock(`fleetprof regressions ${serverFlags("read")}`), tokenHint("read")];
      if (!searched) return notice("There has been no search yet", "Workers search the last two days about every half hour. To search everything now:", ...searchNow);
      const summary = `Last searched ${moment(Date.parse(searched))} UTC.`;
      return [
        regressions.length ? section("Steps, largest first", summary, list(regressions)) : notice("No regressions", `${summary} To search everything now:`, ...searchNow),
        notes.map((note) => h("p", { class: "muted" }, note)),
      ].flat();
    });
  }
}

/** @param {Regression[]} regressions */
const list = (regressions) => table([
  { title: "Function", kind: "text", cell: (found) => link(comparisonOf(found), { title: "Compare before and after" }, found.function) },
  { title: "Service", kind: "text", cell: ({ service, arch }) => (arch ? `${service} on ${arch}` : service) },
  { title: "Change", kind: "number", cell: (found) => `${points(found.change / 100)} ±${(found.high - found.change).toFixed(2)}` },
  { title: "Before", kind: "number", cell: (found) => percent(found.before / 100) },
  { title: "After", kind: "number", cell: (found) => percent(found.after / 100) },
  { title: "At (UTC)", kind: "text", cell: (found) => moment(Date.parse(found.at)) },
  { title: "Release", kind: "text", cell: ({ label, base = "", release = "" }) => (label ? `${labelValue(base)} → ` : "") + labelValue(release) },
  { title: "Hosts", kind: "text", cell: (found) => (found.host_count <= mostHosts ? found.hosts.join(", ") : `${count(found.host_count)} of ${count(found.service_hosts)}`) },
], regressions);

/**
 * Compares the two releases, or else the day after the step with the day before.
 * @param {Regression} found
 * @returns {Changes}
 */
function comparisonOf({ service, arch, function: name, at, label, base = "", value = "" }) {
  const ofService = withLabel("", "service", service);
  const select = arch ? withLabel(ofService, "arch", arch) : ofService;
  const [from, step, to] = [-day, 0, day].map((offset) => isoTime(Date.parse(at) + offset));
  const sides = label
    ? { select: withLabel(select, label, value), "base-select": withLabel(select, label, base), "base-to": to }
    : { select, "base-select": select, "base-to": step };
  return { view: "compare", event: "cpu", function: name, from: step, to, "base-from": from, part: "", "base-part": "", focus: "", zoom: "", search: "", ...sides };
}
