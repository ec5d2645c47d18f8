// The menu that takes the shown profile elsewhere: as a file, or as a command.

import { root, routeURL } from "../api.js";
import { copy } from "../clipboard.js";
import { dropdown, optionButton } from "../controls/popover.js";
import { h } from "../dom.js";
import { shellWord } from "../format.js";
import { icon } from "../icons.js";

const formats = [
  { format: "pprof", label: "pprof", extension: "pb.gz" },
  { format: "folded", label: "Folded stacks", extension: "folded" },
  { format: "svg", label: "Flame graph", extension: "svg" },
  { format: "top", label: "Top table", extension: "txt" },
  { format: "arrow", label: "Arrow stream", extension: "arrows" },
];

/** @param {() => Record<string, string>} shown gives the parameters of the profile */
export function downloadMenu(shown) {
  return dropdown({ id: "download", "aria-label": "Download" }, [icon("download"), h("span", { class: "minor" }, "Download")], (close) => {
    const parameters = shown();
    const flags = Object.entries({ server: root.slice(0, -1), ...parameters }).filter(([, value]) => value).map(([flag, value]) =>
      (flag === "split-nameless" ? `--${flag}` : `--${flag} ${shellWord(value)}`));
    return [
      h("div", { class: "options" }, formats.map(({ format, label, extension }) =>
        h("a", { class: "option", href: routeURL("api/v1/query", { ...parameters, format }), download: `profile.${extension}`, onclick: close },
          h("span", {}, label), h("small", {}, `.${extension}`)))),
      h("div", { class: "options" },
        optionButton({ label: "Copy as fleetprof query", pick: () => copy(`fleetprof query ${flags.join(" ")}`, "Command") }, close),
        optionButton({ label: "Copy as go tool pprof", pick: () => copy(`go tool pprof ${shellWord(routeURL("api/v1/pprof", parameters))}`, "Command") }, close)),
    ];
  });
}
