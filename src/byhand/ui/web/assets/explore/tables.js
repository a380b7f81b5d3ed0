// Pictures of the tables that the input is read from: positions and embeddings.
import { element, svg } from "../dom.js";
import { clamp, range } from "../numbers.js";
import { COOL, drawEmbeddings, heatMap, WARM } from "../pictures.js";
import { valuesOf } from "./formula.js";
import { cellAddress } from "./places.js";
import { card } from "./prediction.js";

const ABOUT = {
  sinusoidal: "Waves of falling frequency, added to the embeddings.",
  rotary: "The sines and cosines of the angles that turn queries and keys.",
  learned: "A learned row for each position, added to the embeddings.",
};

/** @param {Explorer} explorer @param {InputTables} tables */
export function drawTables({ scene, link }, { embeddings, positions }) {
  /** @param {string} name @param {number} row */
  const linkIfHere = (name, row) =>
    scene.has(scene.steps.get(name), row, 0) && link(cellAddress(name, row, 0));
  const maps = embeddings.map((table) =>
    drawEmbeddings(
      table,
      embeddings.length > 1 ? `Embeddings: ${table.stack}` : "Embeddings",
      (id) => linkIfHere(table.step, id),
    ),
  );
  return [maps, positions && drawPositions(positions, link)];
}

// A size that nearly all values are within. A trained table has a few that would flatten the rest.
/** @param {number[]} values */
function usualSize(values) {
  const sizes = values.map(Math.abs).sort((a, b) => a - b);
  return sizes[Math.floor(0.95 * sizes.length)] || 1;
}

/** @param {PositionTable} table @param {Link} link */
function drawPositions({ kind, step, read, values: packed }, link) {
  const [count, width] = packed.shape;
  const values = valuesOf(packed);
  /** @param {number} column */
  const columnOf = (column) => range(count).map((position) => values[position * width + column]);
  const spread = kind === "rotary" ? width / 4 : width; // the slowest waves are nearly flat
  const sizes = range(width).map((column) => usualSize(columnOf(column)));
  const strongest = range(width).sort((a, b) => sizes[b] - sizes[a]);
  const spaced = range(4).map((n) => Math.floor((n * Math.max(spread, Math.min(width, 4))) / 4));
  const columns = kind === "learned" ? strongest.slice(0, 4) : [...new Set(spaced)];
  const size = usualSize(columns.flatMap(columnOf));
  /** @param {number} position */
  const x = (position) => (420 * (position + 0.5)) / count;
  const lines = columns.map((column, n) => {
    const points = columnOf(column).map((value, position) => [
      x(position),
      80 - 50 * clamp(value / size, -1.15, 1.15),
    ]);
    return [
      svg("polyline", {
        points: points.join(" "),
        fill: "none",
        "stroke-width": 1.5,
        style: `stroke: var(--colour${n})`,
      }),
      svg("text", { x: 105 * n, y: 12, style: `fill: var(--colour${n})` }, `column ${column + 1}`),
    ];
  });
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 420 158",
      role: "img",
      "aria-label": "Some columns of the positional encoding",
    },
    svg("rect", {
      y: 20,
      width: x(Math.min(read, count) - 0.5),
      height: 120,
      style: "fill: var(--well)",
    }),
    lines,
    svg("text", { class: "axis", y: 154 }, "position 0"),
    svg("text", { class: "axis", x: 420, y: 154, "text-anchor": "end" }, count - 1),
  );
  const usual = usualSize([...values]);
  const strip = heatMap(width, count, (column, position) => {
    const value = values[position * width + column];
    return [...(value < 0 ? COOL : WARM), (255 * Math.abs(value)) / usual];
  });
  const about = [
    `${ABOUT[kind]} This text has the shaded positions. The strip has a line for each column of `,
    element("a", { href: link(step) }, "the matrix"),
    ".",
  ];
  return card("positions", "Positions", about, plot, strip);
}
