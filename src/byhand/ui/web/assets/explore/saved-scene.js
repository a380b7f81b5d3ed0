// A scene whose numbers a saved page carries. If it has every step whole, it can also recompute
// them, from the same formulas as the workbook.
import { last, present } from "../dom.js";
import { range } from "../numbers.js";
import { canEvaluate, evaluate, valuesOf } from "./formula.js";
import { Block, labelOf, Scene } from "./scene.js";

const BARS = 8;
const LENS_TOKENS = 3;
/** @param {Numbers} values */
const byProbability = (values) => range(values.length).sort((a, b) => values[b] - values[a]);

/** @extends {Scene<SavedData>} */
export class SavedScene extends Scene {
  /** @type {Bar[][] | undefined} */
  #next;
  /** @type {Record<string, number> | undefined} */
  #changes;

  // `values` maps each step's name to its numbers.
  // `original` is the scene that the page opened with.
  /**
   * @param {SavedData} data @param {StepValues | null} values @param {SavedScene | null} original
   * @param {number[]} losses
   */
  constructor(data, values = null, original = null, losses = []) {
    super(data);
    /** @type {StepValues} */
    this.values =
      values ??
      new Map(
        Object.entries(data.contents).map(([name, content]) => [name, valuesOf(content.values)]),
      );
    /** @type {SavedScene | null} */
    this.original = original;
    this.lossesSoFar = losses;
    this.recomputes =
      data.recomputes &&
      Object.values(data.contents).every(({ formulas }) =>
        formulas.every(({ formula }) => canEvaluate(formula)),
      );
  }

  /** @param {Step} step @returns {Indices} */
  reach({ name }) {
    return this.data.contents[name] ?? { rows: [], columns: [] };
  }

  /** @param {string} name */
  matrix = (name, values = this.values) => present(values.get(name));

  // A cell of a step that is here whole.
  /** @param {string} name @param {number} row @param {number} column */
  read = (name, row, column, values = this.values) =>
    this.matrix(name, values)[row * this.step(name).columns.size + column];

  /** @param {Step[]} steps @param {number} side @returns {(StepSummary | null)[]} */
  summaries(steps, side) {
    return steps.map((step) => {
      const content = this.data.contents[step.name];
      return content
        ? {
            ...content,
            block: this.block(step, content.rows.slice(0, side), content.columns.slice(0, side)),
          }
        : null;
    });
  }

  /** @param {Step} step @param {number[]} rows @param {number[]} columns */
  block({ name }, rows, columns) {
    const content = this.data.contents[name];
    const across = columns.map((column) => content.columns.indexOf(column));
    const places = rows
      .map((row) => content.rows.indexOf(row))
      .flatMap((i) => across.map((j) => i * content.columns.length + j));
    /** @param {SavedScene} scene */
    const taken = (scene) => places.map((place) => scene.matrix(name)[place]);
    return new Block(rows, columns, taken(this), this.original && taken(this.original));
  }

  /** @param {Step} step @param {number} row @param {number} column @returns {WorkedCell} */
  cell(step, row, column) {
    const content = this.data.contents[step.name];
    const [i, j] = [content.rows.indexOf(row), content.columns.indexOf(column)];
    const piece = content.formulas.findLast(({ first }) => first <= j);
    const { values, before } = this.block(step, [row], [column]);
    const chain =
      !this.original && String(content.example) === String([row, column]) && content.chain;
    return {
      value: values[0],
      before: before?.[0],
      formula: piece?.formula,
      index: [i, j - (piece?.first ?? 0)],
      chain,
      hasAllTerms: this.data.recomputes,
    };
  }

  /** @param {Step} step @param {AxisName} axis @param {string} token */
  find(step, axis, token) {
    const spelt = token.replaceAll(" ", "␣");
    /** @param {string} label */
    const where = (label) =>
      Object.entries(step[axis].labels).find(([, known]) => known === label)?.[0];
    const found = where(`␣${spelt}`) ?? where(spelt);
    return found === undefined ? null : Number(found);
  }

  tables = () => (this.original ? null : this.data.tables);

  // Recomputing

  // The scene after an edit.
  /** @param {Edit} edit */
  after({ assign = [], learn }) {
    const values = new Map(this.values);
    const losses = [...this.losses];
    for (const { name, rows, columns, value } of assign) {
      const matrix = this.matrix(name, values).slice();
      const width = this.step(name).columns.size;
      for (const row of range(rows[1], rows[0]))
        matrix.fill(value, row * width + columns[0], row * width + columns[1]);
      values.set(name, matrix);
    }
    this.recompute(
      values,
      assign.map(({ name }) => name),
    );
    const learned = [...this.steps.keys()].filter((name) => this.steps.has(`update.${name}`));
    for (let step = 0; step < (learn?.steps ?? 0); step++) {
      losses.push(this.matrix("loss", values)[0]);
      for (const name of learned) values.set(name, this.matrix(`update.${name}`, values));
      this.recompute(values, learned);
    }
    if (![...values.values()].every((matrix) => matrix.every(Number.isFinite))) {
      throw new Error(
        "That makes a number overflow in this page's formulas, so it was not kept. Try a smaller change.",
      );
    }
    return new SavedScene(this.data, values, this.original ?? this, losses);
  }

  // Work out again each of some steps that depends on a changed one: all of its rows, or one.
  /**
   * @param {StepValues} values @param {string[]} changed @param {Iterable<string>} names
   * @param {number | null} onlyRow
   */
  recompute(values, changed, names = this.steps.keys(), onlyRow = null) {
    const stale = new Set(changed);
    /** @param {string} name @param {number} row @param {number} column */
    const read = (name, row, column) => this.read(name, row, column, values);
    for (const name of names) {
      const { rows, columns, operands, formulas } = this.data.contents[name];
      if (!formulas.length || !operands.some((operand) => stale.has(operand))) continue;
      const matrix = this.matrix(name, values).slice();
      for (const row of onlyRow === null ? rows : [onlyRow]) {
        for (const column of columns)
          matrix[row * columns.length + column] = evaluate(
            formulas[0].formula,
            [row, column],
            read,
          );
      }
      values.set(name, matrix);
      stale.add(name);
    }
    return values;
  }

  // What Python sends with a page that is not whole, and this one works out for itself.

  /** @param {string} name @returns {Sketch | null} */
  sketch(name, before = false) {
    if (!this.data.recomputes) return super.sketch(name, before);
    const step = this.steps.get(name);
    const scene = before ? this.original : this;
    return step && scene
      ? {
          rows: step.rows.size,
          columns: step.columns.size,
          at: (row, column) => scene.read(name, row, column),
        }
      : null;
  }

  /** @param {string} name @param {number} position @returns {Numbers} */
  row(name, position, values = this.values) {
    const width = this.step(name).columns.size;
    return this.matrix(name, values).slice(position * width, (position + 1) * width);
  }

  /** @param {number} id */
  named = (id) => ({ id, token: labelOf(this.step("logits").columns, id) });

  /** @returns {Bar[][]} */
  get next() {
    if (!this.data.recomputes) return super.next;
    if (!this.data.voters) return [];
    this.#next ??= range(present(this.tokens).size).map((position) => this.bars(position));
    return this.#next;
  }

  // The most probable tokens at a position, and the right one.
  /** @param {number} position @returns {Bar[]} */
  bars(position) {
    const row = this.row("probabilities", position);
    const before = this.original?.row("probabilities", position);
    const right = this.values.get("labels")?.[position] ?? -1;
    const ids = [...new Set([...byProbability(row).slice(0, BARS), right])].filter((id) => id >= 0);
    return ids.map((id) => ({
      ...this.named(id),
      chance: row[id],
      right: id === right,
      before: before?.[id],
    }));
  }

  get losses() {
    return this.lossesSoFar;
  }
  /** @returns {number | null} */
  get lossBefore() {
    return this.original?.loss ?? null;
  }

  // For each step that the edits changed, the most that any of its cells moved.
  get changes() {
    if (!this.original) return null;
    if (this.#changes) return this.#changes;
    this.#changes = {};
    for (const [name, now] of this.values) {
      const old = this.original.matrix(name);
      const change = now.reduce((most, value, n) => Math.max(most, Math.abs(value - old[n])), 0);
      if (change > 1e-12 || Number.isNaN(change)) this.#changes[name] = change;
    }
    return this.#changes;
  }

  // Put an earlier layer's output in the place of the last one's, and go on to the probabilities.
  /** @param {number} position */
  lens(position) {
    if (!this.recomputes) return this.data.lenses?.[position] ?? null;
    const names = [...this.steps.keys()];
    const outputs = present(this.data.layerOutputs);
    const final = last(outputs);
    const onward = names.slice(names.indexOf(final) + 1, names.indexOf("probabilities") + 1);
    return outputs.map((name) => {
      const values = new Map(this.values).set(final, this.matrix(name));
      this.recompute(values, [final], onward, position);
      const row = this.row("probabilities", position, values);
      return byProbability(row)
        .slice(0, LENS_TOKENS)
        .map((id) => ({ ...this.named(id), chance: row[id] }));
    });
  }

  // Leave each voter out of the residual stream in turn, as byhand.explain.trace.votes does.
  /** @param {number} position @param {number} [token] @returns {Tally | null} */
  tally(position, token) {
    const { voters = [], path, tallies } = this.data;
    if (!this.recomputes) {
      const saved = tallies?.[position];
      return saved && (token ?? saved.token.id) === saved.token.id ? { ...saved, voters } : null;
    }
    const [best, second = best] = byProbability(this.row("logits", position));
    token ??= best;
    const rival = token === best ? second : best;
    /** @param {StepValues} values */
    const margin = (values) =>
      this.read("logits", position, token, values) - this.read("logits", position, rival, values);
    const votes = voters.map(([name, start, stop]) => {
      const without = this.matrix(name).slice();
      const rowStart = position * this.step(name).columns.size;
      without.fill(0, rowStart + start, rowStart + stop);
      const values = new Map(this.values).set(name, without);
      return margin(this.values) - margin(this.recompute(values, [name], path, position));
    });
    return {
      token: this.named(token),
      rival: this.named(rival),
      margin: margin(this.values),
      voters,
      votes,
    };
  }
}
