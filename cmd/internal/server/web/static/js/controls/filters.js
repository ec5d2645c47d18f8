// The controls that edit a selector: the service, a chip for each other condition, and the text itself.

import { askLatest } from "../api.js";
import { h } from "../dom.js";
import { labelValue } from "../format.js";
import { icon, iconButton } from "../icons.js";
import { labelsOf } from "../labels.js";
import { parse, print, withLabel, withoutLabel } from "../selector.js";
import { dropdown, face, picker, textForm } from "./popover.js";

/** @import { Side } from "../scope.js" */
/** @typedef {(select: string) => void} Change */

/**
 * @param {Side} side
 * @param {Change} change
 */
export function filters(side, change) {
  const matchers = parse(side.select);
  if (!matchers) return [selectorEditor(side, change, [icon("code"), h("code", { class: "value" }, side.select)])];
  const service = matchers.find(({ name, operator }) => name === "service" && operator === "=");
  const allServices = { label: "All services", chosen: !service, pick: () => change(withoutLabel(side.select, "service")) };
  return [
    picker({ "data-key": "service" }, face("Service", service ? labelValue(service.value) : "All"),
      async () => [allServices, ...(await valueOptions(side, "service", change))]),
    ...matchers.filter((matcher) => matcher !== service).map((matcher) => h("span", { class: "chip" },
      picker({ "data-key": `label ${matcher.name}` }, face(`${matcher.name} ${matcher.operator}`, labelValue(matcher.value)), () => valueOptions(side, matcher.name, change)),
      iconButton("close", `Remove the filter on ${matcher.name}`, () => change(print(matchers.filter((other) => other !== matcher)))))),
    picker({ class: "quiet", "data-key": "filter" }, [icon("plus"), "Filter"], () => labelOptions(side, change)),
    selectorEditor(side, change, [icon("code")]),
  ];
}

/**
 * The values that a label has under the other conditions.
 * @param {Side} side
 * @param {string} name
 * @param {Change} change
 */
async function valueOptions({ select, from, to }, name, change) {
  const catalog = await askLatest("ui/api/catalog", { select: withoutLabel(select, name), from, to });
  const chosen = parse(select)?.find((matcher) => matcher.name === name && matcher.operator === "=")?.value;
  const values = labelsOf(catalog).find((label) => label.name === name)?.values ?? [];
  return values.map((value) => ({ label: labelValue(value), chosen: value === chosen, pick: () => change(withLabel(select, name, value)) }));
}

/**
 * @param {Side} side
 * @param {Change} change
 */
async function labelOptions({ select, from, to }, change) {
  const labels = labelsOf(await askLatest("ui/api/catalog", { select, from, to }));
  return labels.filter(({ name }) => name !== "service").flatMap(({ name, values }) =>
    values.map((value) => ({ label: labelValue(value), hint: name, pick: () => change(withLabel(select, name, value)) })));
}

/**
 * @param {Side} side
 * @param {Change} change
 * @param {import("../dom.js").Child[]} label
 */
function selectorEditor(side, change, label) {
  const title = "Edit the selector as text";
  return dropdown({ class: label.length > 1 ? "" : "quiet square", title, "aria-label": title, "data-key": "selector" }, label, (close) => [
    textForm([{ label: "Selector", value: side.select, example: '{service="api", arch=~"arm.*"}' }], "Operators: =  !=  =~  !~", ([select]) => {
      close();
      change(select);
    }),
  ]);
}
