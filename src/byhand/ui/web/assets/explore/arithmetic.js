// Writes one cell's arithmetic, from its formula and the table of templates that Python sent.
import { element } from "../dom.js";
import { count, figure, range } from "../numbers.js";
import { at, FOLDS, functionCalled } from "./formula.js";
import { cellAddress } from "./places.js";
import { placeOf } from "./scene.js";

const [SIGNED, ADDED, ATOM] = [0, 2, 5]; // how tightly things bind, as in notation.py
const [CONSTANT_DIGITS, MOST_DIGITS, NOISE] = [6, 17, 1e-14]; // as in working.py
const SHORT_SUM = 17;
const LARGEST_TERMS = 8;

/** @param {Child} parts */
const bracketed = (parts) => ["(", parts, ")"];
/** @param {Child[]} lists @param {string} separator */
const separated = (lists, separator) => lists.map((parts, n) => (n ? [separator, parts] : parts));
/** @param {Tree} node @returns {Leaf[]} */
const leaves = (node) => ("operands" in node ? node.operands.flatMap(leaves) : [node]);

// The terms of a sum, however it was written: as one sum, or as a + b + c.
/** @param {Tree} node @returns {Tree[]} */
function termsOf(node) {
  if ("fold" in node && node.fold === "sum") return node.operands;
  if ("apply" in node && node.apply === "add")
    return [...termsOf(node.operands[0]), node.operands[1]];
  return [node];
}

export class Working {
  // `most` is how many terms of a long sum to write, if more than the largest few.
  /**
   * @param {Scene} scene @param {Link} link @param {WorkedCell} cell @param {number | null} most
   */
  constructor(scene, link, { value, formula, index }, most = null) {
    this.scene = scene;
    this.link = link;
    this.most = most;
    this.value = value;
    this.digits = scene.decimals;
    /** @type {Map<Step, OperandUse>} */
    this.operands = new Map();
    this.leftOut = 0;
    this.tree = formula && this.resolve(formula, index);
    if (this.tree) this.chooseDigits(this.tree);
    const lines = [
      element(
        "div",
        { class: "line result" },
        "= ",
        element("b", {}, this.figure(this.value, scene.decimals)),
      ),
    ];
    if (this.tree) lines.unshift(element("div", { class: "line" }, this.firstLine(this.tree)));
    const source = this.tree && "value" in this.tree && this.tree.source;
    const notes = [
      source &&
        `Copied from ${source.step.name}, ${placeOf(source.step, source.row, source.column)}.`,
      this.leftOut > 0 &&
        `The largest terms come first, and the last stands for ${count(this.leftOut)} more.`,
      this.digits > scene.decimals &&
        "These numbers need more digits than usual for the line to be true.",
    ];
    this.node = element(
      "div",
      { class: "working" },
      lines,
      notes.map((note) => note && element("p", { class: "hint" }, note)),
    );
  }

  // The formula of this one cell, as a tree with a number at each leaf.
  /** @param {Formula} formula @param {number[]} index @returns {Tree} */
  resolve(formula, index) {
    if ("which" in formula) return this.resolve(formula.operands[at(formula.which, index)], index);
    if ("apply" in formula)
      return {
        apply: formula.apply,
        operands: formula.operands.map((x) => this.resolve(x, index)),
      };
    if ("rest" in formula) {
      const rest = { fold: formula.rest, count: at(formula.counts, index) };
      return { value: at(formula.number, index), rest };
    }
    if ("number" in formula)
      return { value: at(formula.number, index), isConstant: formula.constant };
    if ("fold" in formula) {
      const terms = range(at(formula.counts, index)).map((k) =>
        this.resolve(formula.term, [...index, k]),
      );
      return this.shortened(formula.fold, terms);
    }
    const [row, column] = [at(formula.rows, index), at(formula.columns, index)];
    const source = { step: this.scene.step(formula.step), row, column };
    if (formula.values) return { source, value: at(formula.values, index) };
    // Only a saved page's formulas leave values out: those of the steps that it has whole.
    return {
      source,
      value: /** @type {SavedScene} */ (this.scene).read(formula.step, row, column),
    };
  }

  /** @param {FoldName} fold @param {Tree[]} terms @returns {Tree} */
  shortened(fold, terms) {
    if (terms.length <= (this.most ?? SHORT_SUM)) return { fold, operands: terms };
    const valued = terms.map((term) => ({ term, value: this.valueOf(term) }));
    if (valued.some(({ value }) => Number.isNaN(value))) return { fold, operands: terms };
    /** @param {{ value: number }[]} some */
    const together = (some) => ({
      value: FOLDS[fold](some.map(({ value }) => value)),
      rest: { fold, count: some.length },
    });
    if (fold === "argmax") return together(valued);
    const shown = this.most ? this.most - 1 : LARGEST_TERMS;
    valued.sort((a, b) =>
      fold === "sum" ? Math.abs(b.value) - Math.abs(a.value) : b.value - a.value,
    );
    const largest = valued.slice(0, shown).map(({ term }) => term);
    return { fold, operands: [...largest, together(valued.slice(shown))] };
  }

  // Exactly, or from the numbers as they are printed with so many digits.
  /** @param {Tree} node @param {number | null} digits @returns {number} */
  valueOf(node, digits = null) {
    if ("value" in node) {
      if (digits === null || !Number.isFinite(node.value)) return node.value;
      return Number(figure(node.value, digitsOf(node, digits)).replaceAll("−", "-"));
    }
    const values = node.operands.map((operand) => this.valueOf(operand, digits));
    return "fold" in node
      ? FOLDS[node.fold](values)
      : (functionCalled(node.apply)?.(...values) ?? NaN);
  }

  // Four decimals are too few for −ln(0.99995664) = 4.336e−5, or wherever nearly equal numbers
  // cancel.
  /** @param {Tree} tree */
  chooseDigits(tree) {
    const { value, scene } = this;
    const tolerance = Math.min(0.5 * 10 ** (2 - scene.decimals), 0.05) * Math.abs(value);
    const isFalse = () => Math.abs(this.valueOf(tree, this.digits) - value) > tolerance;
    const isNoise = () =>
      leaves(tree).some((leaf) => leaf.source && Math.abs(value) <= NOISE * Math.abs(leaf.value));
    if (isFalse() && isNoise()) this.value = 0;
    else while (isFalse() && this.digits < MOST_DIGITS) this.digits++;
  }

  /** @param {number} value @param {number} digits */
  figure = (value, digits) => (this.scene.isMasked(value) ? "−∞" : figure(value, digits));

  // A sum of several terms is set out one to a row, each with its value and a bar.
  /** @param {Tree} tree */
  firstLine(tree) {
    const terms = termsOf(tree);
    if (terms.length < 3) return ["= ", this.write(tree).parts];
    const values = terms.map((term) => this.valueOf(term));
    const largest = Math.max(...values.map(Math.abs)) || 1;
    return terms.map((term, k) => {
      const look = {
        class: values[k] < 0 ? "addend negative" : "addend",
        style: `--size: ${Math.abs(values[k]) / largest}`,
      };
      const rest = "value" in term && term.rest && `${count(term.rest.count)} more`;
      return element(
        "div",
        { ...look, "data-value": this.figure(values[k], 3) },
        element("span", { "data-rest": rest }, k ? " + " : "= ", this.term(this.write(term), k)),
      );
    });
  }

  /** @param {Written} written @param {number} k */
  term = ({ parts, binding }, k) => (k && binding <= ADDED ? bracketed(parts) : parts);

  /** @param {Tree} node @returns {Written} */
  write(node) {
    if ("apply" in node)
      return this.apply(
        node.apply,
        node.operands.map((operand) => this.write(operand)),
      );
    if ("fold" in node)
      return this.fold(
        node.fold,
        node.operands.map((operand) => this.write(operand)),
      );
    if (node.rest?.fold === "argmax")
      return { parts: `the place of the largest of ${count(node.rest.count)}`, binding: ATOM };
    if (node.rest) this.leftOut = node.rest.count;
    const text = this.figure(node.value, digitsOf(node, this.digits));
    return {
      parts: node.source ? this.operand(node.source, text) : text,
      binding: node.value < 0 ? SIGNED : ATOM,
    };
  }

  /** @param {CellOfStep} cell @param {string} text */
  operand({ step, row, column }, text) {
    const use = this.operands.get(step) ?? {
      colour: `var(--colour${this.operands.size % 4})`,
      cells: [],
    };
    this.operands.set(step, use);
    use.cells.push([row, column]);
    const title = `${step.name}, ${placeOf(step, row, column)}${this.scene.has(step, row, column) ? "" : " (not on this page)"}`;
    return element(
      "a",
      {
        class: "operand",
        style: `--operand: ${use.colour}`,
        title,
        href: this.link(cellAddress(step.name, row, column)),
      },
      text,
    );
  }

  /** @param {string} name @param {Written[]} operands @returns {Written} */
  apply(name, operands) {
    const { rules } = this.scene;
    if (name === "power" && rules[`power ${operands[1].parts}`])
      return this.apply(`power ${operands[1].parts}`, [operands[0]]);
    const [template, binding, needs] = rules[name] ?? [
      `${name}(${operands.map(() => "#").join(", ")})`,
      ATOM,
      [],
    ];
    const [first, ...rest] = template.split("#");
    const parts = operands.map((operand, n) => {
      const isLeadingSign = n === 0 && binding === ADDED && operand.binding === SIGNED; // −1 + 2
      const loose = operand.binding < (needs[n] ?? 0) && !isLeadingSign;
      return [loose ? bracketed(operand.parts) : operand.parts, rest[n]];
    });
    return { parts: [first, parts], binding };
  }

  /** @param {FoldName} name @param {Written[]} terms @returns {Written} */
  fold(name, terms) {
    if (name !== "sum")
      return {
        parts: [
          name,
          bracketed(
            separated(
              terms.map(({ parts }) => parts),
              ", ",
            ),
          ),
        ],
        binding: ATOM,
      };
    if (terms.length < 2) return terms[0] ?? { parts: "0", binding: ATOM };
    return {
      parts: separated(
        terms.map((term, k) => element("span", { class: "term" }, this.term(term, k))),
        " + ",
      ),
      binding: ADDED,
    };
  }
}

/** @param {Leaf} leaf @param {number} digits */
const digitsOf = (leaf, digits) => (leaf.isConstant ? Math.max(digits, CONSTANT_DIGITS) : digits);
