// The picker of a time range. The server reads the times, so all that the query command takes works here.

import { h } from "../dom.js";
import { period } from "../format.js";
import { icon } from "../icons.js";
import { intervalOf } from "../scope.js";
import { dropdown, optionButton, textForm } from "./popover.js";

const presets = [
  ["now-15m", "Last 15 minutes"], ["now-1h", "Last hour"], ["now-6h", "Last 6 hours"],
  ["now-24h", "Last 24 hours"], ["now-7d", "Last 7 days"], ["now-30d", "Last 30 days"],
];

/** @typedef {{from: string, to: string}} Range */

/**
 * @param {Range} range
 * @param {string} unset what no range means
 * @param {(range: Range) => void} change
 */
export function rangePicker(range, unset, change) {
  const choices = [["", unset], ...presets];
  const chosen = choices.find(([from]) => from === range.from && !range.to);
  return dropdown({ "data-key": "range" }, [icon("clock"), h("span", { class: "value" }, chosen?.[1] ?? describe(range)), icon("down")], (close) => [
    h("div", { class: "options" }, choices.map(([from, label]) =>
      optionButton({ label, chosen: from === chosen?.[0], pick: () => change({ from, to: "" }) }, close))),
    textForm([{ label: "From", value: range.from, example: "2026-03-01 or now-2d" }, { label: "To", value: range.to, example: "2026-03-02T12:00:00Z or now" }],
      "Times are UTC unless they say otherwise.", ([from, to]) => {
        close();
        change({ from, to });
      }),
  ]);
}

/** @param {Range} range */
function describe({ from, to }) {
  const interval = from.endsWith("Z") && to.endsWith("Z") && intervalOf(`${from}/${to}`);
  if (interval) return period(interval);
  return from && to ? `${from} – ${to}` : from ? `Since ${from}` : `Until ${to}`;
}
