// Controls that several tabs use.
import { element, fill } from "../dom.js";
import { storage } from "../theme.js";

// A command line, with a button that copies it.
/** @param {string} command */
export function commandLine(command, title = "The same from a terminal") {
  // Each word is a box, so that it is not broken at a hyphen, nor moved by right-to-left text.
  const code = element(
    "code",
    {},
    command.split(/(\s)/).map((word) => (word.trim() ? element("span", {}, word) : word)),
  );
  const button = element("button", { type: "button", class: "quiet", onclick: copy }, "Copy");
  async function copy() {
    getSelection()?.selectAllChildren(code);
    await navigator.clipboard.writeText(command).then(
      () => fill(button, "Copied"),
      () => fill(button, "Selected"),
    );
    setTimeout(() => fill(button, "Copy"), 1500);
  }
  return element(
    "div",
    { class: "command" },
    element("small", {}, title),
    element("div", {}, code, button),
  );
}

// A labelled input, or with `options` a menu. Its name is that of the setting in the request.
/** @param {FieldOptions} field @param {Record<string, string>} [options] */
export function field({ name, label, hint, ...attributes }, options) {
  const entries = Object.entries(options ?? {}).map(([value, text]) =>
    element("option", { value }, text),
  );
  const control = element(
    options ? "select" : "input",
    { name, autocomplete: "off", ...attributes },
    entries,
  );
  const node = element(
    "label",
    { class: "field" },
    element("span", {}, label, hint && element("code", {}, hint)),
    control,
  );
  return { node, control };
}

// Buttons of which one is pressed.
/**
 * @param {string} label @param {Record<string, string>} options
 * @param {(value: string) => unknown} choose
 */
export function segments(label, options, choose) {
  const buttons = Object.entries(options).map(([value, text]) =>
    element("button", { type: "button", value, onclick: () => choose(value) }, text),
  );
  const node = element("div", { class: "tabs", role: "group", "aria-label": label }, buttons);
  /** @param {string | false} value */
  function press(value) {
    for (const button of buttons) button.ariaPressed = String(button.value === value);
  }
  return { node, press };
}

export const problemLine = () => element("p", { class: "notice error", role: "alert" });

// What is typed or poked outlives a reload and a closed tab.
// The next studio on this port clears it.
const OURS = location.pathname;
export const kept = {
  /** @param {string} key */
  get: (key) => JSON.parse(storage?.getItem(OURS + key) ?? "null"),
  /** @param {string} key @param {unknown} value */
  set(key, value) {
    try {
      storage?.setItem(OURS + key, JSON.stringify(value));
    } catch {
      storage?.removeItem(OURS + key); // it is too long to keep
    }
  },
};
for (const key of Object.keys(storage ?? {})) {
  if (key.startsWith("/") && !key.startsWith(OURS)) storage?.removeItem(key);
}
