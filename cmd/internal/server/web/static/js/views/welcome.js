// What an empty store shows: the ways to send a first profile. It gives way as soon as one arrives.

import { askLatest } from "../api.js";
import { commandBlock } from "../clipboard.js";
import { serverAddress, serverFlags, tokenHint } from "../commands.js";
import { h } from "../dom.js";
import { refresh } from "../loader.js";

const checkMilliseconds = 2000;

export function welcome() {
  const server = serverFlags("write");
  /** @type {(title: string, text: string, ...commands: string[]) => HTMLElement} */
  const way = (title, text, ...commands) => h("section", { class: "card" }, h("h2", {}, title), h("p", { class: "muted" }, text), commandBlock(...commands));
  const element = h("div", { class: "welcome" },
    h("h1", {}, "Send your first profile"),
    h("p", { class: "muted" }, "The store is empty. This page changes by itself when samples arrive."),
    way("Try the example", "From a checkout of fleetprof: one program, recorded on ARMv7, arm64 and x86-64.", `fleetprof send ${server} examples/fleet`),
    way("Sample this host", "The agent keeps running, and uploads the binaries that it sees.", `sudo fleetprof agent ${server}`),
    way("Send a capture", "It takes perf.data, simpleperf, pprof and folded stacks. A label lets you compare releases later.",
      "perf record -e cpu-clock --call-graph dwarf -- ./your-program", `fleetprof send ${server} --label release=1.0 perf.data`),
    way("Keep your SDK", "Give a Pyroscope SDK, or an OTLP profile exporter, this server's address.", serverAddress),
    tokenHint("write"));
  const check = async () => {
    const catalog = element.isConnected && !document.hidden ? await askLatest("ui/api/catalog", {}).catch(() => undefined) : undefined;
    if (catalog?.events.length) refresh();
    else if (element.parentElement) setTimeout(check, checkMilliseconds);
  };
  setTimeout(check, checkMilliseconds);
  return element;
}
