// Helpers for numbers, and for writing them as people read them.

/** @param {string} text */
export const withMinus = (text) => text.replaceAll("-", "−");

// The whole numbers from `start` up to `stop`, which is left out.
/** @param {number} stop */
export const range = (stop, start = 0) =>
  Array.from({ length: Math.max(0, stop - start) }, (_, n) => start + n);

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.max(low, Math.min(value, high));

// 12,345
/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

// Never 0% or 100% for a share that is neither.
/** @param {number} share */
export function percent(share) {
  if (share > 0 && share < 0.00005) return "<0.01%";
  if (share < 1 && share >= 0.9995) return ">99.9%";
  return `${(100 * share).toFixed(share > 0 && share < 0.001 ? 2 : 1)}%`;
}

// To so many decimals or, if it is small, to so many significant digits.
/** @param {number} value */
export function figure(value, digits = 4) {
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value < 0 ? "−∞" : "∞";
  const size = Math.abs(value);
  const rounded = Number(
    size > 0 && size < 0.1 ? value.toPrecision(digits) : value.toFixed(digits),
  );
  return withMinus(size > 0 && size < 1e-4 ? rounded.toExponential() : String(rounded));
}

/** @param {number} value */
export const signed = (value, digits = 4) => (value > 0 ? "+" : "") + figure(value, digits);
