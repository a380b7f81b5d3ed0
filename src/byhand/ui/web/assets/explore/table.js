// A matrix as a table of numbers, shaded by size. Its labels stay in view as it scrolls.
import { closest, element } from "../dom.js";
import { withMinus } from "../numbers.js";
import { COOL, heatMap, WARM } from "../pictures.js";
import { labelOf } from "./scene.js";

// Any matrix. cell(i, j) gives a <td>.
/**
 * @param {string} name @param {Heading[]} rows @param {Heading[]} columns
 * @param {(i: number, j: number) => Child} cell
 */
export function drawTable(name, rows, columns, cell) {
  /** @param {string} scope @param {Heading} heading */
  const heading = (scope, { label, isToken, followsGap }) =>
    element(
      "th",
      {
        scope,
        title: label.length > 9 && label,
        class: `${isToken ? "word" : ""} ${followsGap ? "gap" : ""}`,
      },
      label,
    );
  const table = element(
    "table",
    { role: "grid", "aria-label": name, "data-step": name, style: `--columns: ${columns.length}` },
    element(
      "thead",
      {},
      element(
        "tr",
        {},
        element("td"),
        columns.map((column) => heading("col", column)),
      ),
    ),
    element(
      "tbody",
      {},
      rows.map((row, i) =>
        element(
          "tr",
          {},
          heading("row", row),
          columns.map((_, j) => cell(i, j)),
        ),
      ),
    ),
  );
  return element("div", { class: "matrix", tabindex: -1 }, table);
}

/** @param {Scene} scene @param {Numbers} values */
const largestOf = (scene, values) =>
  values.reduce(
    (most, x) => (Number.isFinite(x) && !scene.isMasked(x) ? Math.max(most, Math.abs(x)) : most),
    0,
  );

// A block of a step: its values or, with `asChange`, how far each has moved.
/** @param {Scene} scene @param {Step} step @param {Block} block */
export function drawBlock(scene, step, block, asChange = false) {
  const values = asChange
    ? block.values.map((value, n) => value - (block.before?.[n] ?? value))
    : block.values;
  const largest = largestOf(scene, values);
  const isPlain = largest === 0 || (largest >= 0.01 && largest < 1e5);
  /** @param {Axis} axis @param {number[]} indices */
  const headings = (axis, indices) =>
    indices.map((index, n) => ({
      label: labelOf(axis, index),
      isToken: axis.tokens,
      followsGap: n > 0 && index > indices[n - 1] + 1,
    }));

  /** @param {number} i @param {number} j */
  function cell(i, j) {
    const value = values[i * block.columns.length + j];
    const attributes = { "data-cell": `${block.rows[i]},${block.columns[j]}` };
    if (step.vocabulary && !asChange) {
      return element(
        "td",
        { ...attributes, class: "id" },
        value < 0
          ? "none"
          : [
              element("small", {}, `id ${value} `),
              element("bdi", { class: "token" }, labelOf(step.vocabulary, value)),
            ],
      );
    }
    if (scene.isMasked(value)) return element("td", { ...attributes, class: "masked" }, "−∞");
    const decimal = isPlain
      ? value.toFixed(scene.decimals)
      : value.toExponential(scene.decimals - 2);
    const digits = step.isWhole ? value.toFixed(0) : decimal;
    const text = Number(digits) === 0 ? digits.replace("-", "") : digits.replace("Infinity", "∞");
    const kind = `${value < 0 ? "negative" : ""} ${Math.abs(block.change(i, j)) > 1e-12 && !asChange ? "changed" : ""}`;
    return element(
      "td",
      {
        ...attributes,
        class: kind,
        style: `--heat: ${Math.round((70 * Math.abs(value)) / (largest || 1))}%`,
      },
      withMinus(text),
    );
  }
  return drawTable(
    step.name,
    headings(step.rows, block.rows),
    headings(step.columns, block.columns),
    cell,
  );
}

// The same, as a small picture with no numbers.
/** @param {Scene} scene @param {Block} block */
export function drawThumbnail(scene, block) {
  const largest = largestOf(scene, block.values) || 1;
  const [rows, columns] = [block.rows.length, block.columns.length];
  const canvas = heatMap(rows, columns, (i, j) => {
    const value = block.at(i, j);
    return scene.isMasked(value)
      ? [128, 128, 128, 60]
      : [...(value < 0 ? COOL : WARM), (255 * Math.abs(value)) / largest];
  });
  const size = Math.min(12, Math.floor(64 / Math.max(rows, columns)));
  canvas.style.cssText = `width: ${size * columns}px; height: ${size * rows}px`;
  return canvas;
}

/**
 * @param {Element} node @param {number} row @param {number} column @returns {HTMLElement | null}
 */
export const cellIn = (node, row, column) => node.querySelector(`td[data-cell="${row},${column}"]`);

// The row and the column of the cell in which an event happened, if any.
/** @param {Event} event @returns {Cell | undefined} */
export function cellOf(event) {
  const place = closest(event, "td[data-cell]")?.getAttribute("data-cell")?.split(",");
  return place && [Number(place[0]), Number(place[1])];
}

// A listener that acts only on events in a cell.
/** @param {(cell: Cell) => unknown} act @returns {(event: Event) => void} */
export const onCell = (act) => (event) => {
  const cell = cellOf(event);
  if (cell) act(cell);
};

// A cell worth working out: in the wanted row if that is here. A 0 often teaches nothing.
/** @param {Scene} scene @param {Block} block @returns {Cell} */
export function exampleCell(scene, block, wantedRow = 1) {
  /** @param {number[]} indices @param {number} first */
  const rotated = (indices, first) => indices.map((_, n) => (n + first) % indices.length);
  const rows = rotated(block.rows, Math.max(block.rows.indexOf(wantedRow), 0));
  const columns = rotated(block.columns, Math.min(2, block.columns.length - 1));
  const cells = rows.flatMap((i) => columns.map((j) => [i, j]));
  const [i, j] =
    cells.find(([i, j]) => block.at(i, j) !== 0 && !scene.isMasked(block.at(i, j))) ?? cells[0];
  return [block.rows[i], block.columns[j]];
}
