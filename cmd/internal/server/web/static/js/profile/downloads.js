// The menu that takes the shown profile elsewhere: as a file, or as a command.

import { downloadLink, routeURL } from "../api.js";
import { copy } from "../clipboard.js";
import { serverFlags, tokenHint, tokenVariable } from "../commands.js";
import { dropdown, optionButton } from "../controls/popover.js";
import { h } from "../dom.js";
import { shellWord } from "../format.js";
import { icon } from "../icons.js";
import { comparing } from "../scope.js";
import { requestInSnapshot } from "../snapshot.js";
import { current } from "../state.js";

/** @import { State } from "../state.js" */

const formats = [
  { format: "pprof", label: "pprof", extension: "pb.gz" },
  { format: "folded", label: "Folded stacks", extension: "folded" },
  { format: "svg", label: "Flame graph", extension: "svg" },
  { format: "top", label: "Top table", extension: "txt" },
  { format: "arrow", label: "Arrow stream", extension: "arrows" },
];

const inWords = new Intl.ListFormat("en-GB");

/** @param {() => Record<string, string>} shown gives the parameters of the profile */
export function downloadMenu(shown) {
  return dropdown({ id: "download", "aria-label": "Download" }, [icon("download"), h("span", { class: "minor" }, "Download")], (close) => {
    const [parameters, state] = [shown(), current()];
    const sort = sortFlag(state);
    const dropped = [state.zoom && "the zoom", state.search && "the search", !sort && state.sort && "the table's order"].flatMap((part) => part || []);
    return [
      h("div", { class: "options", onclick: close }, formats.map(({ format, label, extension }) => {
        const url = routeURL("api/v1/query", { ...parameters, format, ...(format === "top" && { sort, limit: "0" }) });
        return downloadLink({ url, name: `profile.${extension}`, class: "option", fetch: requestInSnapshot }, h("span", {}, label), h("small", {}, `.${extension}`));
      })),
      h("div", { class: "options" },
        optionButton({ label: "Copy as fleetprof query", pick: () => copy(queryCommand({ ...parameters, sort }), "Command") }, close),
        optionButton({ label: "Copy as go tool pprof", pick: () => copy(pprofCommand(parameters), "Command") }, close)),
      h("p", { class: "aside" }, "A file has the samples on show; a command also gets those that came since.",
        dropped.length > 0 && ` Both leave out ${inWords.format(dropped)}.`),
      tokenHint("read"),
    ];
  });
}

/**
 * A query orders its table by self or by total, largest first. In a comparison it goes by the size of the change, as the page does not.
 * @param {State} state
 * @returns {string} empty if it cannot give the order on show
 */
const sortFlag = (state) => (!comparing(state) && ["-self", "-total"].includes(state.sort) ? state.sort.slice(1) : "");

/** @param {Record<string, string>} parameters */
function queryCommand(parameters) {
  const flags = Object.entries(parameters).filter(([, value]) => value).map(([flag, value]) => (flag === "split-nameless" ? `--${flag}` : `--${flag} ${shellWord(value)}`));
  return ["fleetprof query", serverFlags("read"), ...flags].join(" ");
}

/** @param {Record<string, string>} parameters */
function pprofCommand(parameters) {
  const [url, token] = [shellWord(routeURL("api/v1/pprof", parameters)), tokenVariable("read")];
  // pprof sends no header, and would print a token that is in the URL.
  return token ? `curl -fsS -H "Authorization: Bearer ${token}" -o profile.pb.gz ${url} && go tool pprof profile.pb.gz` : `go tool pprof ${url}`;
}
