// The frame of the page: its tabs, and the view that the URL names.

import { copy } from "./clipboard.js";
import { fill } from "./dom.js";
import { iconButton } from "./icons.js";
import { outdate, refresh } from "./loader.js";
import { samplesOf } from "./scope.js";
import { listenForShortcuts, showHelp } from "./shortcuts.js";
import { link, urlWith, watch } from "./state.js";
import { toggleTheme } from "./theme.js";
import { AutoFDOView } from "./views/autofdo.js";
import { HealthView } from "./views/health.js";
import { ProfileView } from "./views/profile.js";
import { RegressionsView } from "./views/regressions.js";

const profile = new ProfileView();
const tabs = [
  { name: "", title: "Explore", view: profile },
  { name: "compare", title: "Compare", view: profile },
  { name: "health", title: "Health", view: new HealthView() },
  { name: "autofdo", title: "AutoFDO", view: new AutoFDOView() },
  { name: "regressions", title: "Regressions", view: new RegressionsView() },
];

const [nav, tools, main] = ["tabs", "tools", "view"].map((id) => /** @type {HTMLElement} */ (document.getElementById(id)));

fill(tools,
  iconButton("refresh", "Refresh", refresh),
  iconButton("link", "Copy a link to this view", () => copy(urlWith({}), "Link")),
  iconButton("theme", "Switch between light and dark", toggleTheme),
  iconButton("keys", "Show the keys", showHelp));
listenForShortcuts(tabs.map((tab) => tab.name));

let shownSamples = "";

watch((state) => {
  if (samplesOf(state) !== shownSamples) outdate();
  shownSamples = samplesOf(state);
  const shown = tabs.find((tab) => tab.name === state.view) ?? tabs[0];
  fill(nav, tabs.map((tab) => link({ view: tab.name }, { "data-key": tab.title, "aria-current": tab === shown && "page" }, tab.title)));
  document.title = [shown.view === profile && state.function, shown.title, "fleetprof"].filter(Boolean).join(" · ");
  if (!shown.view.element.isConnected) fill(main, shown.view.element);
  shown.view.update(state);
});
