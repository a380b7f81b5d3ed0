// One text in one model: its steps, and the parts that they belong to.
//
// The numbers come from a subclass, which has them embedded (saved-scene.js) or fetches them
// (live-scene.js). Each gives:
//   summaries(steps, side)            a StepSummary of each step, or null if it is absent
//   block(step, rows, columns)        a Block
//   cell(step, row, column, terms)    its value and formula
//   lens(position), tally(position, token), tables(), find(step, axis, token)
import { present } from "../dom.js";
import { count, range } from "../numbers.js";
import { valuesOf } from "./formula.js";

// The cells where some rows and columns cross. `before` holds them as they were before any edits.
export class Block {
  /**
   * @param {number[]} rows @param {number[]} columns @param {Numbers} values
   * @param {Numbers | null} before
   */
  constructor(rows, columns, values, before = null) {
    this.rows = rows;
    this.columns = columns;
    this.values = values;
    this.before = before;
  }

  /** @param {PackedBlock} block */
  static unpacked({ rows, columns, values, before }) {
    return new Block(rows, columns, valuesOf(values), before && valuesOf(before));
  }

  // By place in this block, and not by the step's own row and column.
  /** @param {number} i @param {number} j */
  at = (i, j) => this.values[i * this.columns.length + j];
  /** @param {number} i @param {number} j */
  change = (i, j) => (this.before ? this.at(i, j) - this.before[i * this.columns.length + j] : 0);
}

/** @template {SceneData} Data */
export class Scene {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.rules = data.notation.rules;
    this.decimals = data.notation.decimals;
    /** @type {Axis[]} */
    this.axes = data.axes.map((axis) => ({ ...axis, labels: { ...axis.labels } }));
    /** @type {Map<string, Section>} */
    this.sections = new Map(
      data.sections.map((section) => [section.name, { ...section, steps: [] }]),
    );
    /** @type {Map<string, Step>} */
    this.steps = new Map();
    for (const record of data.steps) {
      const [name, kind, section, head, about, isGiven, isWhole, rows, columns, ids] = record;
      const step = {
        name,
        kind,
        section: this.section(data.sections[section].name),
        head,
        about: data.abouts[about],
        isGiven,
        isWhole,
        rows: this.axes[rows],
        columns: this.axes[columns],
        vocabulary: ids === null ? null : this.axes[ids],
      };
      this.steps.set(name, step);
      step.section.steps.push(step);
    }
    /** @type {Part[]} */
    this.parts = data.parts.map((part) => ({ ...part, section: this.section(part.section) }));
    // The rows of the model's output. A lesson may have none.
    const output = this.steps.get("probabilities") ?? this.steps.get(this.parts.at(-1)?.end ?? "");
    this.tokens = output?.rows;
    this.learnLabels(data.labels);
  }

  // A step or a section that is known to exist.
  /** @param {string} name */
  step = (name) => present(this.steps.get(name));
  /** @param {string} name */
  section = (name) => present(this.sections.get(name));

  // The rows and columns of a step that can be had, or null for all.
  /** @param {Step} _step @returns {Indices | null} */
  reach(_step) {
    return null;
  }

  /** @param {Labels} labels */
  learnLabels(labels = {}) {
    for (const [axis, found] of Object.entries(labels))
      Object.assign(this.axes[Number(axis)].labels, found);
  }

  // Rough numbers for the first screen, or null if there are none.
  /** @param {string} name @returns {Sketch | null} */
  sketch(name, before = false) {
    const array = this.data[before ? "sketchesBefore" : "sketches"]?.[name];
    if (!array) return null;
    const [rows, columns] = array.shape;
    const values = valuesOf(array);
    const scale = values instanceof Uint8Array ? 255 : 1;
    return {
      rows,
      columns,
      at: (row, column) =>
        row < rows && column < columns ? values[row * columns + column] / scale : 0,
    };
  }

  get next() {
    return this.data.next ?? [];
  }
  get changes() {
    return this.data.changes;
  }
  get losses() {
    return this.data.losses ?? [];
  }
  get loss() {
    return this.sketch("loss")?.at(0, 0) ?? null;
  }
  get lossBefore() {
    return this.data.lossBefore ?? null;
  }

  // The token that the text or the target has next. The model's own output is no test of it.
  /** @param {number} position */
  wanted = (position) =>
    this.data.isOwnTarget ? null : this.next[position].find(({ right }) => right);

  /** @param {number} value */
  isMasked = (value) => value <= this.data.notation.masked;

  /** @param {Step | undefined} step @param {number | null} row @param {number | null} column */
  has(step, row = null, column = null) {
    if (!step) return false;
    const reach = this.reach(step);
    if (row === null || column === null) return reach?.rows.length !== 0;
    const isInside = row >= 0 && row < step.rows.size && column >= 0 && column < step.columns.size;
    return isInside && (!reach || (reach.rows.includes(row) && reach.columns.includes(column)));
  }

  // The steps in the order of the calculation, without those that this page lacks.
  walk = () => [...this.steps.values()].filter((step) => this.has(step));

  /** @param {string | undefined} stack @param {number | null | undefined} layer */
  partsOfLayer = (stack, layer) =>
    this.parts.filter(({ section }) => section.stack === stack && section.layer === layer);
}

/** @param {Axis} axis @param {number} index */
export const labelOf = (axis, index) => axis.labels[index] ?? String(index + 1);
/** @param {Axis} axis */
export const labelsOf = (axis) => range(axis.size).map((index) => labelOf(axis, index));
/** @param {Step} step */
export const shapeOf = ({ rows, columns }) => `${count(rows.size)} × ${count(columns.size)}`;

// Such as "row 2 (dog), column 3". For people, rows and columns count from 1.
/** @param {Step} step @param {number} row @param {number} column */
export function placeOf(step, row, column) {
  /** @param {string} word @param {Axis} axis @param {number} index */
  function named(word, axis, index) {
    const token = axis.tokens && index in axis.labels ? ` (${axis.labels[index]})` : "";
    return `${word} ${index + 1}${token}`;
  }
  return `${named("row", step.rows, row)}, ${named("column", step.columns, column)}`;
}

// A name that may break after its dots.
/** @param {string} name */
export const breakable = (name) =>
  name.split(/(?<=\.)/).map((word, n) => [n > 0 && document.createElement("wbr"), word]);

// A step's name without what its section says already.
/** @param {Step} step */
export function shortName({ name, section }) {
  const scope = section.name.replace(/^(grad|after)\./, "");
  const prefix = section.layer === null ? `${section.stack}.` : `${scope}.`;
  const short = name
    .replace(/^(grad|update|after)\./, "")
    .replaceAll(prefix, "")
    .replace(/^head\d+\./, "");
  return (name.startsWith("grad.") ? "∇" : "") + short;
}
