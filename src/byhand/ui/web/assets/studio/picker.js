// The dialog in which a model is chosen.
import { byId, closest, element, fill, messageOf } from "../dom.js";
import { addressOf, go, place } from "./address.js";
import { post } from "./api.js";

const GROUPS = {
  named: "From the command line",
  run: "Yours",
  builtin: "Small enough to work out by hand",
  hub: "Pretrained, from the Hugging Face Hub. The first use downloads it",
};
/** @type {Record<string, string>} */
const ABOUT = {
  tinyllm: "A one-layer GPT with 17 tokens",
  dog: "An English to German translator, four numbers wide",
  "dog-1layer": "The same translator, with one layer",
};
/** @type {Record<string, string>} */
const SUGGESTED = {
  "openai-community/gpt2": "GPT-2: 124 million parameters, 550 MB",
  "HuggingFaceTB/SmolLM2-135M-Instruct": "A small chat model: 135 million parameters, 270 MB",
};

const dialog = /** @type {HTMLDialogElement} */ (byId("model-picker"));
const hubId = /** @type {HTMLInputElement} */ (byId("hub-id"));
/** @param {string} model */
const placeOf = (model) => ({ tab: place().tab === "train" ? "explore" : place().tab, model });

/** @param {{ id: string, name: string }} model */
function entry({ id, name }) {
  const isOpen = id === place().model;
  const about = ABOUT[id] ?? SUGGESTED[id];
  const link = {
    href: isOpen ? location.hash : addressOf(placeOf(id)),
    "aria-current": isOpen && "true",
  };
  return element("a", link, element("bdi", {}, name), about && element("small", {}, about));
}

export async function listModels() {
  const { models } = await post("models");
  const suggested = Object.keys(SUGGESTED).filter((id) => !models.some((model) => model.id === id));
  return [...models, ...suggested.map((id) => ({ id, name: id, group: "hub" }))];
}

export async function openPicker() {
  try {
    const models = await listModels();
    const groups = Object.entries(GROUPS).map(([group, title]) => {
      const entries = models.filter((model) => model.group === group).map(entry);
      if (group === "run")
        entries.push(
          element("a", { href: "#train", class: "new" }, "+ Train one on your own text"),
        );
      return entries.length > 0 && element("section", {}, element("h3", {}, title), entries);
    });
    fill(byId("picker-list"), groups);
  } catch (error) {
    fill(byId("picker-list"), element("p", { class: "notice error" }, messageOf(error)));
  }
  dialog.showModal();
  [...dialog.querySelectorAll("a")].find((link) => link.ariaCurrent)?.focus();
}

byId("model-button").addEventListener("click", openPicker);
dialog.addEventListener("click", (event) => {
  if (event.target === dialog || closest(event, "a, #picker-close")) dialog.close();
});
byId("picker-hub").addEventListener("submit", (event) => {
  event.preventDefault();
  dialog.close();
  go(placeOf(hubId.value.trim().replace(/^https:\/\/huggingface\.co\/|\/$/g, "")));
});
