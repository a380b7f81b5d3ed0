// The two outer levels: the whole model, and one layer.
import { element, present } from "../dom.js";
import { clamp, range } from "../numbers.js";
import { drawFlow, hasSink, titleOf } from "./flow.js";
import { drawHeads, equalHeadsNote } from "./heads.js";
import { layerAddress, layerTitle } from "./places.js";
import { card, drawLens, drawNext, drawVotes } from "./prediction.js";
import { drawTables } from "./tables.js";
import { drawAlignment, drawSearch } from "./translation.js";

const [SIDE, WIDE] = [316, 1000]; // the predictions stand beside the picture on a page this wide
const FEW_MAPS = 3;
const MAPS_AT_ONCE = 24;

/** @type {Record<string, string>} */
const PURPOSES = {
  attention:
    "Tokens exchange information. Each asks a question (its query), compares it with what the others offer (their keys), and takes a blend of their values.",
  cross_attention:
    "The translation looks at the source. Its queries are compared with keys from the encoder's output.",
  feed_forward:
    "Each token, on its own, is tested for many patterns, and what is found is added to its row.",
};

/** @param {Explorer} explorer @param {Part[]} parts @param {number} width */
function flowCard(explorer, parts, width) {
  const { scene, where } = explorer;
  const { place } = explorer.router;
  const heads = range(
    where.level === "layer" ? Math.max(...parts.map((part) => part.heads.length)) : 0,
  );
  const sinks = hasSink(scene);
  const curves = {
    head: heads.find((head) => String(head) === place.head) ?? null,
    skipsFirst: sinks && !place.sink,
  };
  /** @param {string} kind @param {string} text */
  const key = (kind, text) => element("span", { class: `key ${kind}` }, text);
  const values =
    where.phase === "grad" ? "the loss's gradient by each number" : "each token's numbers";
  const numbers = explorer.showsChange ? "change since your edits" : values;
  const legend = element(
    "figcaption",
    { class: "controls" },
    key("numbers", numbers),
    parts.some(({ heads }) => heads.length) && key("looks", "where attention looks"),
    parts.some(({ section }) => section.sublayer === "feed_forward") &&
      key("thinks", "feed-forward"),
    sinks &&
      element(
        "label",
        {
          title:
            "Heads rest on the first token when they have nothing to find. That attention sink would hide the rest.",
        },
        element("input", {
          type: "checkbox",
          "data-key": "sink",
          checked: place.sink && "",
          onchange: ({ target }) => explorer.amend({ sink: target.checked ? 1 : null }),
        }),
        " draw attention to the first token too",
      ),
    scene.changes
      ? explorer.changeSwitch()
      : element("span", { class: "invitation" }, "Choose a token. Open any part."),
  );
  const padding = 2 * clamp(innerWidth / 50, 12, 20) + 2;
  /** @param {{ target: HTMLElement }} event */
  const onscroll = ({ target }) => target.style.setProperty("--scrolled", `${target.scrollLeft}px`);
  const picture = element(
    "div",
    { class: "scrolling", "data-scroll": "flow", onscroll },
    drawFlow(explorer, parts, width - padding, curves),
  );
  /** @param {number | null} head @param {Child} text */
  const tab = (head, text) =>
    element(
      "button",
      {
        "aria-pressed": String(head === curves.head),
        "data-key": `head ${head}`,
        onclick: () => explorer.amend({ head }),
      },
      text,
    );
  const choice =
    heads.length > 1 &&
    element(
      "div",
      { class: "tabs", "data-scroll": "heads" },
      tab(null, "mean of the heads"),
      heads.map((head) => tab(head, heads.length > 4 ? head : `head ${head}`)),
    );
  return element("figure", { class: "picture" }, picture, choice, legend);
}

/** @param {Explorer} explorer */
export function modelView(explorer) {
  const { scene, width, where } = explorer;
  const predicts = scene.next.length > 0;
  const isBeside = predicts && width >= WIDE;
  if (where.phase === "grad") return backwardView(explorer);
  return [
    element(
      "div",
      { class: isBeside ? "stage beside" : "stage" },
      flowCard(explorer, scene.parts, isBeside ? width - SIDE : width),
      predicts && drawNext(explorer),
    ),
    element(
      "div",
      { class: "pictures" },
      predicts && [drawLens(explorer), drawVotes(explorer)],
      drawAttention(explorer),
      drawSearch(explorer),
      drawAlignment(explorer),
      drawTablesWhenSeen(explorer),
    ),
  ];
}

/** @param {Explorer} explorer */
function backwardView(explorer) {
  const { scene, width, link } = explorer;
  const sections = [...scene.sections.values()].filter(({ phase }) => phase === "grad");
  /** @param {Section} section */
  const item = (section) =>
    element(
      "li",
      {},
      element("a", { href: link(`part-${section.name}`) }, section.title.replace("Backward: ", "")),
    );
  const why =
    "Training asks how each number should change to lower the loss. That gradient starts at the loss, on the right. Each step multiplies what comes in by its own derivative, and passes it on: the chain rule.";
  const onward = element("a", { class: "button", href: link("part-update") }, "Then the update ›");
  return [
    element("div", { class: "stage" }, flowCard(explorer, scene.parts, width)),
    card("way-back", "The way back", why, element("ol", {}, sections.map(item)), onward),
  ];
}

// Of a large model, the heads of one layer at a time.
/** @param {Explorer} explorer */
function drawAttention(explorer) {
  const parts = explorer.scene.parts.filter(({ heads }) => heads.length);
  if (!parts.length) return null;
  const maps = parts.flatMap(({ heads }) => heads).length;
  const isMany = maps > MAPS_AT_ONCE;
  const chosen = parts[Number(explorer.router.place.maps)] ?? parts[0];
  const choice = element(
    "select",
    {
      "aria-label": "Layer",
      "data-key": "maps",
      onchange: ({ target }) => explorer.amend({ maps: target.value }),
    },
    parts.map((part, n) =>
      element("option", { value: n, selected: part === chosen && "" }, part.section.title),
    ),
  );
  /** @param {Part} part */
  const drawPart = (part) =>
    element("div", {}, !isMany && element("h4", {}, part.section.title), drawHeads(explorer, part));
  const shown = isMany ? [chosen] : parts;
  const about =
    "One map for each head. A row's token draws on the columns' tokens; the stronger the colour, the more.";
  return card(
    maps > FEW_MAPS ? "attention wide" : "attention",
    ["Attention ", isMany && choice],
    about,
    element("div", { class: "layers" }, shown.map(drawPart)),
    equalHeadsNote(explorer.scene, shown),
  );
}

// These do not hold up typing: they are asked for when they come into view.
/** @param {Explorer} explorer */
function drawTablesWhenSeen(explorer) {
  const slot = explorer.slot("tables").node;
  const marker = element("div", { class: "marker" });
  const watcher = new IntersectionObserver(
    ([entry]) => {
      if (!entry.isIntersecting && marker.isConnected) return;
      watcher.disconnect();
      if (marker.isConnected)
        explorer.later(
          "tables",
          explorer.scene.tables(),
          (tables) => tables && drawTables(explorer, tables),
        );
    },
    { rootMargin: "100px" },
  );
  requestAnimationFrame(() => watcher.observe(marker));
  return [slot, marker];
}

/** @param {Explorer} explorer */
export function layerView(explorer) {
  const { scene, where, link, width } = explorer;
  const here = present(where.layer);
  const parts = scene.partsOfLayer(where.stack, here);
  /** @param {number} layer @param {string} text */
  const neighbour = (layer, text) =>
    scene.partsOfLayer(where.stack, layer).length > 0 &&
    element(
      "a",
      { class: "button quiet", href: link(layerAddress({ ...where, layer }, where.phase)) },
      text,
    );
  /** @param {Part} part */
  function describe(part) {
    const { section } = part;
    const opened =
      (where.phase === "grad" && scene.sections.get(`grad.${section.name}`)) || section;
    const open = element("a", { href: link(`part-${opened.name}`) }, titleOf(section), " ›");
    return card(
      part.heads.length > 4 ? "wide" : "",
      open,
      PURPOSES[section.sublayer ?? ""],
      part.heads.length > 0 && [drawHeads(explorer, part), equalHeadsNote(scene, [part])],
      element("p", { class: "hint" }, `${opened.steps.length} steps`),
    );
  }
  return [
    element(
      "header",
      {},
      element("h2", {}, layerTitle(where)),
      neighbour(here - 1, `‹ Layer ${here - 1}`),
      neighbour(here + 1, `Layer ${here + 1} ›`),
    ),
    element("div", { class: "stage" }, flowCard(explorer, parts, width)),
    element("div", { class: "pictures" }, parts.map(describe)),
  ];
}
