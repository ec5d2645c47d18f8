// Light or dark. It belongs to the reader and not to the link, so the browser keeps it.

const storageKey = "fleetprof.theme";
const systemDark = matchMedia("(prefers-color-scheme: dark)");
const { dataset } = document.documentElement;

export const isDark = () => (dataset.theme ? dataset.theme === "dark" : systemDark.matches);

/** Switching back to the system's theme follows the system again. */
export function toggleTheme() {
  dataset.theme = isDark() !== systemDark.matches ? "" : isDark() ? "light" : "dark";
  dispatchEvent(new Event("themechange"));
  localStorage.setItem(storageKey, dataset.theme);
}

try {
  dataset.theme = localStorage.getItem(storageKey) ?? "";
} catch {
  // The browser forbids storage, so the system's theme holds.
}
systemDark.addEventListener("change", () => dispatchEvent(new Event("themechange")));
