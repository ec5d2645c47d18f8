// Splits a function, or the whole profile, by the values of a label: which releases and hosts are behind it.

import { dropdown, optionButton } from "../controls/popover.js";
import { bar, h } from "../dom.js";
import { amount, labelValue, percent, points, ratio, toneOf, totalTitle } from "../format.js";
import { sideOf } from "../scope.js";
import { withLabel } from "../selector.js";
import { current, go } from "../state.js";
import { ranking } from "./ranking.js";

/** @import { Group } from "../answers.js" */
/** @import { Source } from "./source.js" */

const mostRivals = 6;

/**
 * @param {Source} source
 * @param {string} label
 * @param {string} name of a function, or empty
 * @param {AbortSignal} signal
 */
export async function breakdown(source, label, name, signal) {
  const [wholes, groups = wholes] = await Promise.all([source.breakdown(label, "", signal), name ? source.breakdown(label, name, signal) : undefined]);
  const { unit } = source.flame;
  const wholeOf = new Map(wholes.map((group) => [group.value, group]));
  const total = wholes.reduce((sum, group) => sum + group.total, 0);
  const baseTotal = wholes.reduce((sum, group) => sum + (group.base_total ?? 0), 0);
  const title = `By ${label}`;
  /** @type {(group: Group, meter: HTMLElement) => HTMLElement} */
  const valueCell = (group, meter) => h("div", {}, valueMenu(label, group.value, wholes, source.comparing), meter);

  if (!source.comparing) {
    const share = name ? { title: "Of its total", meaning: `The function's share of all that this ${label} used` } : { title: "Share" };
    return ranking(title, [{ title: totalTitle(source.flame) }, share], groups, (group) => [
      valueCell(group, bar(ratio(group.total, groups[0].total))),
      amount(group.total, unit),
      percent(ratio(group.total, name ? wholeOf.get(group.value)?.total : total)),
    ]);
  }
  const change = (/** @type {Group} */ group) => ratio(group.total, total) - ratio(group.base_total ?? 0, baseTotal);
  const sorted = groups.toSorted((a, b) => Math.abs(change(b)) - Math.abs(change(a)));
  const columns = [{ title: "Baseline" }, { title: "Comp.", meaning: "Comparison" }, { title: "Δ share", meaning: "The change in share of each side's total, in percentage points" }];
  return ranking(title, columns, sorted, (group) => [
    valueCell(group, bar(Math.abs(ratio(change(group), change(sorted[0]))), toneOf(change(group)))),
    amount(group.base_total ?? 0, unit),
    amount(group.total, unit),
    h("span", { class: toneOf(change(group)) }, points(change(group))),
  ]);
}

/**
 * @param {string} label
 * @param {string} value
 * @param {Group[]} groups
 * @param {boolean} comparing
 */
function valueMenu(label, value, groups, comparing) {
  // A side that lacks the value keeps its filters, or nothing would be left to compare.
  const { total, base_total: baseTotal } = groups.find((group) => group.value === value) ?? {};
  const oneSide = comparing && !(total && baseTotal) ? (total ? " in the comparison" : " in the baseline") : "";
  const narrow = () => {
    const state = current();
    const base = sideOf(state, "base-").select;
    const select = oneSide && !total ? state.select : withLabel(state.select, label, value);
    const baseSelect = oneSide && total ? base : withLabel(base, label, value);
    go({ select, "base-select": baseSelect === select ? "" : baseSelect || "{}" });
  };
  const compareWith = (/** @type {string} */ rival) => {
    const { select, part } = current();
    go({ view: "compare", select: withLabel(select, label, value), "base-select": withLabel(select, label, rival), "base-from": "", "base-to": "", "base-part": part });
  };
  const rivals = groups.filter((group) => group.value !== value && group.total).slice(0, mostRivals);
  return dropdown({ class: "plain name", title: value }, [labelValue(value)], (close) => [
    h("div", { class: "options" },
      optionButton({ label: `Show only ${labelValue(value)}${oneSide}`, pick: narrow }, close),
      rivals.map((rival) => optionButton({ label: `Compare against ${labelValue(rival.value)}`, pick: () => compareWith(rival.value) }, close))),
  ]);
}
