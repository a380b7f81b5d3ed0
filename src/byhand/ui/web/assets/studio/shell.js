// The studio's frame. It follows the address: it opens the model, and shows the tab.
import { byId, element, fill, messageOf } from "../dom.js";
import "../theme.js";
import { addressOf, amend, place } from "./address.js";
import { latest, post } from "./api.js";
import { openPicker } from "./picker.js";
import { TABS } from "./tabs.js";

const status = byId("studio-status");
const openModel = latest();
/** @type {string | null} */
let chosen = null; // the id of the model
/** @type {Model | null} */
let model = null; // its facts, once it is open
/** @type {Tab | null} */
let shown = null; // the tab
let turn = 0;

// A tab is found as it was left, unless that was with another model.
/** @param {Tab} tab */
function addressFor(tab) {
  const left = tab === shown ? location.hash : tab.left;
  if (left && place(left).model === chosen) return left;
  const kept = tab.needsNoModel && left ? place(left) : {};
  return addressOf({ ...kept, tab: tab.name, model: chosen });
}

/** @param {TabEntry} entry @returns {Tab} */
function addTab(entry) {
  const link = element("a", { href: `#${entry.name}` }, entry.title);
  const root = element("div", { id: `tab-${entry.name}`, hidden: "" });
  const sheets = entry.styles.map((path) =>
    element("link", { rel: "stylesheet", href: `assets/${path}`, media: "not all" }),
  );
  const tab = { ...entry, link, root, sheets, scroll: 0 };
  link.addEventListener("click", () => link.setAttribute("href", addressFor(tab)));
  byId("studio-tabs").append(link);
  byId("studio-panels").append(root);
  return tab;
}

const tabs = TABS.map(addTab);

/** @param {HTMLLinkElement} sheet */
function loaded(sheet) {
  return new Promise((done) => {
    sheet.onload = sheet.onerror = done;
    document.head.append(sheet);
  });
}

/** @param {Tab} tab */
async function mount(tab) {
  /** @type {[{ mount(root: HTMLElement): TabView }, ...unknown[]]} */
  const [module] = await Promise.all([import(`./${tab.name}.js`), ...tab.sheets.map(loaded)]);
  tab.view = module.mount(tab.root);
}

// Show a tab or, with null, a message in its place.
/** @param {Tab | null} tab @param {...Child} message */
function reveal(tab, ...message) {
  fill(status, message).hidden = tab !== null;
  if (shown === tab) return;
  if (shown) {
    shown.scroll = scrollY;
    shown.view?.hide?.();
  }
  shown = tab;
  for (const each of tabs) {
    each.root.hidden = each !== tab;
    for (const sheet of each.sheets) sheet.media = each === tab ? "all" : "not all";
  }
  scrollTo(0, tab?.left === location.hash ? tab.scroll : 0);
}

async function follow() {
  const mine = ++turn;
  const tab = tabs.find(({ name }) => name === place().tab) ?? tabs[0];
  for (const { link } of tabs) link.ariaCurrent = link === tab.link ? "page" : null;
  let waiting;
  try {
    chosen = place().model || chosen || (await post("models")).first || "tinyllm";
    if (mine !== turn) return;
    if (place().tab !== tab.name) history.replaceState(null, "", `#${tab.name}`);
    if (!place().model) amend({ model: chosen });
    const name = chosen.replace(/^\w+:/, "");
    fill(byId("model-name"), name.split("/").at(-1));
    document.title = `${tab.title} · ${name} · byhand`;
    if (tab !== shown || (model?.id !== chosen && !tab.needsNoModel)) {
      const download =
        chosen.includes("/") &&
        element(
          "p",
          { class: "hint" },
          "The first time, it is downloaded. The terminal shows how far that has got.",
        );
      const busy = [
        element("p", { class: "busy" }, tab.needsNoModel ? "" : `Opening ${name}`),
        !tab.needsNoModel && download,
      ];
      waiting = setTimeout(() => mine === turn && reveal(null, busy), 400);
      const opening = tab.needsNoModel ? model : openModel("models/open", { model: chosen });
      tab.mounting ??= mount(tab);
      const [facts] = await Promise.all([opening, tab.mounting]);
      if (mine !== turn) return;
      model = facts;
    }
  } catch (error) {
    const choose = element("button", { class: "primary", onclick: openPicker }, "Choose a model");
    if (mine === turn)
      reveal(null, element("p", { class: "notice error" }, messageOf(error)), choose);
    return;
  } finally {
    clearTimeout(waiting);
  }
  reveal(tab);
  tab.view?.show(place(), model);
}

addEventListener("hashchange", ({ oldURL }) => {
  const old = new URL(oldURL).hash;
  const tab = tabs.find(({ name }) => name === place(old).tab);
  if (tab) tab.left = old;
  follow();
});
// A file that is dropped beside its target must not take the page's place.
/** @param {DragEvent} event */
function ignoreFiles(event) {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
}
addEventListener("dragover", ignoreFiles);
addEventListener("drop", ignoreFiles);
follow();
