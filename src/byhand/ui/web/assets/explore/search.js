// Finds a layer, a sublayer or a step by any words of its name or its description.
import { element, fill } from "../dom.js";
import { clamp } from "../numbers.js";
import { layerAddress, layerTitle } from "./places.js";

/**
 * @typedef {{ at: string, title: string, detail: string, names: string[], more: string[] }} Entry
 */

const MOST = 12;
// What a step is also known as, by its kind or its name.
/** @type {[RegExp, string][]} */
const ALSO = [
  [/attend\.weights|probabilities|numerators$|\.sum$/, "softmax"],
  [/layer_norm/, "layernorm normalize normalization"],
  [/rms_norm/, "rmsnorm normalize normalization"],
  [/feed_forward/, "mlp ffn"],
  [/rotate/, "rope"],
  [/grad\./, "gradient backward"],
  [/parameter/, "weights"],
];

/** @param {string} text @returns {string[]} */
const wordsOf = (text) => text.toLowerCase().match(/\p{L}+|\d+/gu) ?? [];

/** @param {Scene} scene */
function entriesOf(scene) {
  const layers = new Map(
    scene.parts
      .filter(({ section }) => section.layer !== null)
      .map(({ section }) => [layerAddress(section), layerTitle(section)]),
  );
  /** @param {string} at @param {string} title @param {string} detail @param {string} names */
  const entry = (at, title, detail, names, more = "") => ({
    at,
    title,
    detail,
    names: wordsOf(names),
    more: wordsOf(more),
  });
  /** @param {Step} step */
  const also = ({ name, kind }) =>
    ALSO.filter(([pattern]) => pattern.test(kind) || pattern.test(name)).map(([, words]) => words);
  return [
    ...[...layers].map(([at, title]) => entry(at, title, "", title)),
    ...[...scene.sections.values()].map(({ name, title }) =>
      entry(`part-${name}`, title, "", `${title} ${name}`),
    ),
    ...scene
      .walk()
      .map((step) =>
        entry(
          step.name,
          step.name,
          step.about,
          [step.name, step.section.title, ...also(step)].join(" "),
          `${step.kind} ${step.about}`,
        ),
      ),
  ];
}

// Names before descriptions.
// A number must match whole, and after the word that it follows if it can.
/** @param {Entry[]} entries @param {string} query */
function ranked(entries, query) {
  const wanted = wordsOf(query);
  /** @param {string[]} words */
  const has = (words) =>
    wanted.every((want) =>
      words.some((word) => (/^\d/.test(want) ? word === want : word.startsWith(want))),
    );
  /** @param {Entry} entry */
  const isInOrder = ({ names }) =>
    wanted.every(
      (want, n) =>
        !n || !/^\d/.test(want) || ` ${names.join(" ")} `.includes(`${wanted[n - 1]} ${want} `),
    );
  // The pass after the update repeats the first, so it is left out unless it is asked for.
  /** @param {Entry} entry */
  const isAsked = ({ at }) => !/^(part-)?after\./.test(at) || wanted.includes("after");
  /** @param {Entry} entry */
  function rank(entry) {
    if (entry.at === query.trim()) return 0;
    if (has(entry.names)) return isInOrder(entry) ? 1 : 3;
    if (has([...entry.names, ...entry.more])) return isInOrder(entry) ? 2 : 4;
    return Infinity;
  }
  const all = entries.filter(isAsked).map((entry) => ({ entry, order: rank(entry) }));
  const found = all.filter(({ order }) => order < Infinity).sort((a, b) => a.order - b.order);
  return found.map(({ entry }) => entry);
}

/** @param {Explorer} explorer */
export function searchBox(explorer) {
  const list = element("div", {
    id: "found",
    class: "found",
    role: "listbox",
    hidden: "",
    onpointerdown: (event) => event.preventDefault(),
    onclick: () => close(),
  });
  const input = element("input", {
    type: "search",
    placeholder: "Find a step",
    "aria-label": "Find a step",
    role: "combobox",
    "aria-controls": "found",
    "aria-expanded": "false",
    autocapitalize: "off",
    spellcheck: "false",
  });
  /** @type {{ scene: Scene, entries: Entry[] } | undefined} */
  let indexed;
  let active = 0;

  function update() {
    const scene = explorer.opened;
    if (!scene) return;
    if (indexed?.scene !== scene) indexed = { scene, entries: entriesOf(scene) };
    const found = wordsOf(input.value).length ? ranked(indexed.entries, input.value) : [];
    active = clamp(active, 0, Math.min(found.length, MOST) - 1);
    /** @param {Entry} entry @param {number} n */
    const option = ({ at, title, detail }, n) =>
      element(
        "a",
        {
          id: `found-${n}`,
          role: "option",
          tabindex: -1,
          href: explorer.link(at),
          "aria-selected": String(n === active),
        },
        title,
        element("small", {}, detail),
      );
    const note = !found.length
      ? `Nothing matches “${input.value}”. Try “softmax”, “variance” or “layer 0”.`
      : found.length > MOST && `${found.length - MOST} more. Add a word, such as “layer 0”.`;
    fill(
      list,
      found.slice(0, MOST).map(option),
      note && element("p", { class: "hint", role: "status" }, note),
    );
    list.hidden = !input.value.trim();
    input.ariaExpanded = String(!list.hidden);
    input.setAttribute("aria-activedescendant", `found-${active}`);
    list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  /** @param {number} index */
  function moveTo(index) {
    active = index;
    update();
  }

  function hide() {
    list.hidden = true;
    input.ariaExpanded = "false";
  }

  function close() {
    hide();
    input.value = "";
    input.blur();
  }

  input.addEventListener("input", () => moveTo(0));
  input.addEventListener("focus", update);
  input.addEventListener("blur", hide);
  input.addEventListener("keydown", (event) => {
    if (event.key === "ArrowDown") moveTo(active + 1);
    else if (event.key === "ArrowUp") moveTo(active - 1);
    else if (event.key === "Enter") list.querySelectorAll("a")[active]?.click();
    else if (event.key === "Escape") close();
    else return;
    event.preventDefault();
  });
  return element("div", { class: "search-box" }, input, list);
}
