// Makes the #theme button switch between light and dark, and remembers the choice.
import { byId } from "./dom.js";

const root = document.documentElement.dataset;

export const storage = (() => {
  try {
    return localStorage;
  } catch {
    return null; // a notebook's frame has none
  }
})();

if (storage?.byhandTheme) root.theme = storage.byhandTheme;
byId("theme").addEventListener("click", () => {
  const dark = root.theme
    ? root.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
  storage?.setItem("byhandTheme", root.theme);
});
