// A translator's pictures: which source tokens each token came from, and the beam's search.
import { element, last, present, svg } from "../dom.js";
import { figure, range } from "../numbers.js";
import { card } from "./prediction.js";
import { labelOf, labelsOf } from "./scene.js";

const CHARACTER = 7.4; // pixels of the monospaced labels

// Where each token's middle is, if they are set side by side.
/** @param {string[]} tokens */
function inARow(tokens) {
  let width = 0;
  const centres = tokens.map((token) => {
    const own = CHARACTER * token.length + 18;
    width += own;
    return width - own / 2;
  });
  return { centres, width };
}

/** @param {Explorer} explorer */
export function drawAlignment({ scene }) {
  const names = scene.parts
    .filter(({ section }) => section.sublayer === "cross_attention")
    .flatMap(({ heads }) => heads);
  if (!names.length || !scene.steps.has("labels")) return null;
  const maps = names.map((name) => present(scene.sketch(name)));
  const labels = scene.step("labels");
  const sources = labelsOf(scene.step(names[0]).columns);
  const targets = scene.next.map(
    (bars, row) => bars.find(({ right }) => right)?.token ?? labelOf(labels.rows, row),
  );
  const [above, below] = [inARow(sources), inARow(targets)];
  const width = Math.max(above.width, below.width);
  /** @param {number} n */
  const top = (n) => (above.centres[n] * width) / above.width;
  /** @param {number} n */
  const bottom = (n) => (below.centres[n] * width) / below.width;
  const lines = range(targets.length).flatMap((target) =>
    range(sources.length).flatMap((source) => {
      const share = maps.reduce((total, map) => total + map.at(target, source), 0) / maps.length;
      if (!(share >= 0.05)) return [];
      const d = `M${top(source)} 22 C${top(source)} 75 ${bottom(target)} 75 ${bottom(target)} 128`;
      const title = svg(
        "title",
        {},
        `${targets[target]} ← ${sources[source]}: ${Math.round(100 * share)}%`,
      );
      return [
        {
          source,
          target,
          node: svg(
            "path",
            { d, "stroke-width": 1 + 7 * share, opacity: Math.min(1, 1.6 * share) },
            title,
          ),
        },
      ];
    }),
  );
  /** @param {"source" | "target"} side @param {string} token @param {number} n */
  function label(side, token, n) {
    const [x, y] = side === "source" ? [top(n), 14] : [bottom(n), 143];
    const fade = () => {
      for (const line of lines) line.node.classList.toggle("faded", line[side] !== n);
    };
    const restore = () => {
      for (const line of lines) line.node.classList.remove("faded");
    };
    return svg(
      "text",
      {
        x,
        y,
        "text-anchor": "middle",
        onpointerenter: fade,
        onclick: fade,
        onpointerleave: restore,
      },
      token,
    );
  }
  const plot = svg(
    "svg",
    { width, height: 150, role: "img", "aria-label": "Alignment" },
    lines.map(({ node }) => node),
    sources.map((token, n) => label("source", token, n)),
    targets.map((token, n) => label("target", token, n)),
  );
  return card(
    "alignment",
    "Alignment",
    scene.data.words.alignment,
    element("div", { class: "scrolling" }, plot),
  );
}

// The sentences that were found, and a tree with a column for each token, the likeliest at the top.
/** @param {Explorer} explorer */
export function drawSearch({ scene }) {
  const { search: beams, translations, words } = scene.data;
  if (!beams.length) return null;
  const plot = svg("svg", {
    role: "img",
    "aria-label": "The beam after each token",
    height: 42 * Math.max(...beams.map((beam) => beam.length)),
  });
  let left = 0;
  /** @type {Map<string, number>} */
  let earlier = new Map(); // the y of each translation in the column before
  for (const beam of beams) {
    const width = CHARACTER * Math.max(7, ...beam.map(({ tokens }) => last(tokens).length + 1)) + 8;
    /** @type {Map<string, number>} */
    const places = new Map();
    beam.forEach(({ tokens, text, log_probability: total, ended, chosen }, rank) => {
      const y = 20 + 42 * rank;
      const parent = earlier.get(JSON.stringify(tokens.slice(0, -1)));
      const box = svg(
        "g",
        { class: `${chosen ? "chosen" : ""} ${ended ? "ended" : ""}` },
        svg("title", {}, text),
        parent &&
          svg("path", {
            d: `M${left - 22} ${parent} C${left - 8} ${parent} ${left - 14} ${y} ${left} ${y}`,
          }),
        svg("rect", { x: left + 1, y: y - 17, width: width - 1, height: 34, rx: 6 }),
        svg("text", { x: left + width / 2, y: y - 2, "text-anchor": "middle" }, last(tokens)),
        svg(
          "text",
          { x: left + width / 2, y: y + 12, "text-anchor": "middle", class: "axis" },
          (chosen ? "* " : "") + figure(total, 2),
        ),
      );
      plot.append(box);
      places.set(JSON.stringify(tokens), y);
    });
    left = left + width + 22;
    earlier = places;
  }
  plot.setAttribute("width", String(left));
  /** @param {BeamCandidate} candidate */
  const sentence = ({ text, tokens, log_probability: total, chosen }) =>
    element(
      "li",
      {},
      element(
        chosen ? "mark" : "span",
        {},
        element("bdi", {}, text.trim() || "(nothing: it ends at once)"),
      ),
      element("small", {}, ` ${figure(total / tokens.length, 2)} per token`),
    );
  return card(
    "search wide",
    "Beam search",
    words.search,
    element("ol", {}, translations.map(sentence)),
    element("div", { class: "scrolling" }, plot),
  );
}
