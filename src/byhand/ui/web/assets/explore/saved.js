// Explore in a saved page or a notebook. An address is #step@row,column, and then any &name=value.
import { byId, element, embedded, queryOf } from "../dom.js";
import "../theme.js";
import { Explorer } from "./explorer.js";
import { Router } from "./places.js";
import { SavedScene } from "./saved-scene.js";

/** @type {SavedData} */
const data = embedded();
const original = new SavedScene(data);
/** @type {WeakMap<Edit, SavedScene>} */
const scenesAfter = new WeakMap(); // each edit

/** @param {Changes} changes */
function encode({ at, ...others }) {
  const query = queryOf(others);
  return `#${at ? encodeURI(String(at)) : "overview"}${query.size ? `&${query}` : ""}`;
}

/** @param {string} address @returns {Place} */
function decode(address) {
  if (address.length < 2) return data.opensAt;
  const { at, ...others } = Object.fromEntries(new URLSearchParams(`at=${address.slice(1)}`));
  return at === "overview" ? others : { at, ...others };
}

/** @param {string} text */
const quoted = (text) => element("bdi", {}, text);
const title = data.lesson ?? [
  quoted(data.readsText ? data.text || "(no text)" : "Attention, from Q, K and V"),
  data.target !== null && element("span", { class: "target" }, " → ", quoted(data.target)),
];

/** @type {Host} */
const host = {
  heading: element("h1", { class: "text" }, title),
  open(_place, { edits }) {
    let scene = original;
    for (const edit of edits) {
      scene = scenesAfter.get(edit) ?? scene.after(edit);
      scenesAfter.set(edit, scene);
    }
    return scene;
  },
  remarks: () => [...data.cautions, ...data.remarks, data.abridged].filter(Boolean),
  canEdit: () => original.recomputes && !data.lesson,
  // The page holds the formulas of Adam's first step only, and those of every SGD step.
  canLearn: (scene) =>
    host.canEdit(scene) && Array.isArray(data.update) && data.update[0] === "sgd",
  tourName: () => data.tour,
};

const router = new Router(encode, decode);
new Explorer(byId("explore"), host, router);
history.scrollRestoration = "manual";
addEventListener("popstate", () => router.arrive(decode(location.hash)));
router.arrive(decode(location.hash));
