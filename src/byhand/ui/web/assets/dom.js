// Small helpers for building pages.

// A value that must be there.
// If it is not, that is a fault in the page, and no mistake of the user's.
/** @template T @param {T} value */
export function present(value) {
  if (value === null || value === undefined) throw new TypeError("A value is missing.");
  return value;
}

/** @template T @param {T[]} items */
export const last = (items) => items[items.length - 1];

// The message of whatever was thrown.
/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} id */
export const byId = (id) => present(document.getElementById(id));

// The nearest element that matches, from where an event happened outward.
/** @param {Event} event @param {string} selector */
export const closest = ({ target }, selector) =>
  target instanceof Element ? target.closest(selector) : null;

// The values that are not null or undefined, for an address.
/** @param {Changes} values */
export function queryOf(values) {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(values)) {
    if (value !== null && value !== undefined) query.set(name, String(value));
  }
  return query;
}

// The data that a saved page carries.
export const embedded = () => JSON.parse(byId("data").textContent);

// element("a", { href, onclick }, ...children).
// Strings become text nodes, so users' tokens are never read as markup.
// An attribute or a child that is null, undefined or false is left out.
/**
 * @template {keyof HTMLElementTagNameMap} Tag @param {Tag} tag
 * @param {Attributes<HTMLElementTagNameMap[Tag]>} attributes @param {...Child} children
 */
export function element(tag, attributes = {}, ...children) {
  return fill(withAttributes(document.createElement(tag), attributes), children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag @param {Tag} tag @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return fill(withAttributes(node, attributes), children);
}

/** @template {HTMLElement | SVGElement} E @param {E} node @param {object} attributes */
function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (name === "style" && value) node.style.cssText = value;
    else if (isGiven(value)) node.setAttribute(name, value);
  }
  return node;
}

// Replace a node's children. They may come in nested lists.
/** @template {Element} E @param {E} node @param {...Child} children */
export function fill(node, ...children) {
  node.replaceChildren(...nodesIn(children));
  return node;
}

/** @param {Child} child @returns {(Node | string)[]} */
function nodesIn(child) {
  if (Array.isArray(child)) return child.flatMap(nodesIn);
  if (child instanceof Node) return [child];
  return isGiven(child) ? [String(child)] : [];
}

/** @param {unknown} value */
const isGiven = (value) => value !== null && value !== undefined && value !== false;

const tip = element("div", { class: "tip", role: "tooltip" });

// A readout beside the pointer. It goes when the pointer leaves what it was over.
/** @param {MouseEvent} event @param {...Child} content */
export function showTip(event, ...content) {
  document.body.append(fill(tip, content));
  const left = Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8);
  const above = event.clientY - tip.offsetHeight - 12;
  tip.style.cssText = `left: ${Math.max(4, left)}px; top: ${above > 4 ? above : event.clientY + 20}px`;
  const isTouch = event instanceof PointerEvent && event.pointerType === "touch";
  if (!isTouch) event.currentTarget?.addEventListener("pointerleave", hideTip, { once: true });
}

export const hideTip = () => tip.remove();
addEventListener("pointerdown", hideTip, true);
addEventListener("scroll", hideTip, true);
