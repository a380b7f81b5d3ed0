// Pictures of a model at work, which Explore and the report share.
// A `link` gives the address that a part of a picture leads to, if there is one.
import { element, fill, present, showTip, svg } from "./dom.js";
import { clamp, percent } from "./numbers.js";

const noLink = () => null;
export const WARM = [238, 122, 26];
export const COOL = [56, 134, 232];
const VIOLET = [124, 92, 240];

// A canvas with a pixel for each cell. `colour(row, column)` gives [red, green, blue, opacity].
/**
 * @param {number} rows @param {number} columns
 * @param {(row: number, column: number) => number[]} colour
 */
export function heatMap(rows, columns, colour) {
  const canvas = element("canvas", { class: "heat", width: columns, height: rows });
  const image = new ImageData(columns, rows);
  for (let n = 0; n < rows * columns; n++)
    image.data.set(colour(Math.floor(n / columns), n % columns), 4 * n);
  present(canvas.getContext("2d")).putImageData(image, 0, 0);
  return canvas;
}

// The row and the column of a heat map's cell under a pointer or a finger.
/** @param {HTMLCanvasElement} canvas @param {MouseEvent} event */
function cellAt(canvas, { clientX, clientY }) {
  const box = canvas.getBoundingClientRect();
  /** @param {number} share @param {number} size */
  const index = (share, size) => clamp(Math.floor(share * size), 0, size - 1);
  return [
    index((clientY - box.top) / box.height, canvas.height),
    index((clientX - box.left) / box.width, canvas.width),
  ];
}

// A bar for each token, as long as its probability.
/** @param {Bar[]} bars @param {(id: number) => string | null} link */
export function drawBars(bars, link = noLink) {
  return bars.map(({ id, token, chance, right }) =>
    element(
      "a",
      {
        class: right ? "chance right" : "chance",
        title: right && "The token that really follows",
        href: link(id),
      },
      element("bdi", {}, token),
      element("span", {}, element("i", { style: `width: ${100 * chance}%` })),
      percent(chance) + (right ? " ✓" : ""),
    ),
  );
}

/**
 * @param {NextTokens[]} positions @param {number} first @param {(row: number) => unknown} onChoice
 */
export function drawNextTokens(positions, first, onChoice) {
  const bars = element("div");
  const buttons = positions.map(({ token }, row) =>
    element("button", { class: "token", onclick: () => choose(row) }, token),
  );
  /** @param {number} row */
  function choose(row) {
    onChoice(row);
    for (const [n, button] of buttons.entries()) button.ariaPressed = String(n === row);
    fill(bars, drawBars(positions[row].bars));
  }
  choose(first);
  return [element("div", { class: "tokens" }, buttons), bars];
}

// One head's weights. `share(row, column)` is from 0 to 1, and `link` is given a cell or none.
/**
 * @param {string} title @param {string[]} rows @param {string[]} columns
 * @param {Sketch["at"]} share @param {(cell?: Cell) => string | null} link
 */
export function drawHead(title, rows, columns, share, link = noLink) {
  const longest = Math.max(rows.length, columns.length);
  const labelled = longest <= 16;
  const size = labelled ? clamp(Math.floor(130 / longest), 13, 24) : 150 / longest;
  // With many tokens nearly all weights are small, so their square root is shown.
  const power = longest <= 8 ? 1 : 0.5;
  const canvas = heatMap(rows.length, columns.length, (row, column) => [
    ...VIOLET,
    255 * share(row, column) ** power,
  ]);
  canvas.style.cssText = `width: ${size * columns.length}px; height: ${size * rows.length}px`;
  /** @param {string[]} tokens @param {string} kind */
  const labels = (tokens, kind) =>
    element("div", { class: kind }, labelled && tokens.map((token) => element("bdi", {}, token)));
  const head = element(
    "a",
    { class: "head", href: link() },
    element("span"),
    element("b", {}, title),
    labels(rows, "labels"),
    canvas,
    element("span"),
    labels(columns, "labels across"),
  );
  /** @param {MouseEvent} event */
  function point(event) {
    const [row, column] = cellAt(canvas, event);
    showTip(
      event,
      element("bdi", {}, rows[row]),
      ` gives ${Math.round(100 * share(row, column))}% of its attention to `,
      element("bdi", {}, columns[column]),
    );
    if (link()) head.href = present(link([row, column]));
  }
  canvas.addEventListener("pointermove", point);
  canvas.addEventListener("pointerdown", point);
  canvas.addEventListener("click", point);
  if (link())
    canvas.addEventListener("pointerleave", () => setTimeout(() => (head.href = present(link()))));
  return head;
}

// Layers whose weights come as a byte for each cell, in base 64.
/** @param {AttentionLayer[]} layers */
export function drawAttention(layers) {
  /** @param {AttentionLayer} layer */
  function drawLayer({ title, rows, columns, heads }) {
    const drawn = heads.map((shades, number) => {
      const bytes = atob(shades);
      return drawHead(
        `head ${number}`,
        rows,
        columns,
        (row, column) => bytes.charCodeAt(row * columns.length + column) / 255,
      );
    });
    return element("div", {}, element("h4", {}, title), element("div", { class: "heads" }, drawn));
  }
  return [element("div", { class: "layers" }, layers.map(drawLayer))];
}

/**
 * @param {EmbeddingMap} map @param {string} title
 * @param {(id: number) => string | false | null} link
 */
export function drawEmbeddings({ tokens, kept }, title, link = noLink) {
  /**
   * @param {"x" | "y"} key @param {number} low @param {number} high
   * @returns {(token: EmbeddedToken) => number}
   */
  function scale(key, low, high) {
    const values = tokens.map((token) => token[key]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return (token) => low + ((high - low) * (token[key] - least)) / (most - least || 1);
  }
  const [x, y] = [scale("x", 40, 380), scale("y", 240, 22)];
  /** @type {[x: number, y: number, halfWidth: number][]} */
  const taken = []; // by the labels so far
  const plot = svg("svg", { viewBox: "0 0 420 254" });
  for (const token of tokens) {
    const point = svg("a", { tabindex: -1, class: token.read ? "read" : "", href: link(token.id) });
    point.append(
      svg("title", {}, token.token),
      svg("circle", { cx: x(token), cy: y(token), r: token.read ? 3.5 : 2 }),
    );
    const half = 3.7 * token.token.length + 2;
    if (
      !taken.some(
        ([left, top, room]) =>
          Math.abs(left - x(token)) < room + half && Math.abs(top - y(token)) < 14,
      )
    ) {
      taken.push([x(token), y(token), half]);
      point.append(
        svg("text", { x: x(token), y: y(token) - 6, "text-anchor": "middle" }, token.token),
      );
    }
    plot.prepend(point);
  }
  const about = `Seen along the two directions that hold most of their spread (${Math.round(100 * kept)}%). This text's tokens are in colour.`;
  return element(
    "figure",
    { class: "embeddings" },
    element("figcaption", {}, element("h3", {}, title), about),
    plot,
  );
}
