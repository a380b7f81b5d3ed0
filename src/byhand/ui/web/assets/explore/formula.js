// Evaluates the formulas that Python recorded. This knows NumPy's functions, and no layer's maths.
// A formula's arrays broadcast against [row, column], with one more axis for each sum's terms.

import { present } from "../dom.js";

const TYPES = { f8: Float64Array, f4: Float32Array, u1: Uint8Array };

// The flat values of a packed array.
/** @param {Packed} array @returns {Numbers} */
export function valuesOf(array) {
  if (array.values) return array.values;
  const bytes = Uint8Array.from(atob(array.bytes), (character) => character.charCodeAt(0));
  const values = new TYPES[array.type](bytes.buffer);
  Object.assign(array, { values }); // so that it is decoded only once
  return values;
}

// One element of an array that broadcasts.
/** @param {Packed} array @param {number[]} index */
export function at(array, index) {
  const { shape } = array;
  let flat = 0;
  for (let axis = 0; axis < shape.length; axis++)
    flat = flat * shape[axis] + (shape[axis] > 1 ? index[axis] : 0);
  return valuesOf(array)[flat];
}

/** @type {Record<string, ((...operands: number[]) => number) | undefined>} */
const FUNCTIONS = {
  add: (a, b) => a + b,
  subtract: (a, b) => a - b,
  multiply: (a, b) => a * b,
  divide: (a, b) => a / b,
  negative: (a) => -a,
  square: (a) => a * a,
  reciprocal: (a) => 1 / a,
  greater: (a, b) => Number(a > b),
  greater_equal: (a, b) => Number(a >= b),
  less: (a, b) => Number(a < b),
  less_equal: (a, b) => Number(a <= b),
  equal: (a, b) => Number(a === b),
  not_equal: (a, b) => Number(a !== b),
  where: (test, yes, no) => (test ? yes : no),
  power: Math.pow,
  maximum: Math.max,
  minimum: Math.min,
  absolute: Math.abs,
  arctan: Math.atan,
};

// Undefined for a function that JavaScript lacks, which a user's own op may call.
/** @param {string} name @returns {typeof FUNCTIONS[string]} */
export const functionCalled = (name) => FUNCTIONS[name] ?? Reflect.get(Math, name);

/** @type {Record<FoldName, (terms: number[]) => number>} */
export const FOLDS = {
  sum: (terms) => terms.reduce((total, term) => total + term, 0),
  max: (terms) => terms.reduce((most, term) => Math.max(most, term), -Infinity),
  argmax: (terms) => terms.indexOf(FOLDS.max(terms)),
};

// The value of one cell. `read(name, row, column)` gives those of earlier steps.
/**
 * @param {Formula} formula @param {number[]} index
 * @param {(name: string, row: number, column: number) => number} read @returns {number}
 */
export function evaluate(formula, index, read) {
  if ("step" in formula)
    return read(formula.step, at(formula.rows, index), at(formula.columns, index));
  if ("number" in formula) return at(formula.number, index);
  if ("which" in formula) return evaluate(formula.operands[at(formula.which, index)], index, read);
  if ("apply" in formula) {
    const operands = formula.operands.map((operand) => evaluate(operand, index, read));
    return present(functionCalled(formula.apply))(...operands);
  }
  const count = at(formula.counts, index);
  const inner = [...index, 0];
  const terms = [];
  for (let k = 0; k < count; k++) {
    inner[index.length] = k;
    terms.push(evaluate(formula.term, inner, read));
  }
  return FOLDS[formula.fold](terms);
}

/** @param {Formula} formula @returns {boolean} */
export function canEvaluate(formula) {
  if ("apply" in formula && !functionCalled(formula.apply)) return false;
  if ("operands" in formula) return formula.operands.every(canEvaluate);
  return "term" in formula ? canEvaluate(formula.term) : true;
}
