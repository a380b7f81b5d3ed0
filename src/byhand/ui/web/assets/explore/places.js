// What an address means.
// A place is { at, head, position, token, walkthrough, tour }, where `at` is one of:
//   (nothing), backward        the whole model
//   layer-decoder.0            a layer; layer-grad.decoder.0 is its backward pass
//   part-decoder.0.attention   a sublayer, or any other section
//   logits, logits@2,5         a step, or one of its cells, counted from 1

/** @param {string} name @param {number} row @param {number} column */
export const cellAddress = (name, row, column) => `${name}@${row + 1},${column + 1}`;
/** @param {LayerName} layer @param {Phase} [phase] */
export const layerAddress = ({ stack, layer }, phase) =>
  `layer-${phase === "grad" ? "grad." : ""}${stack}.${layer}`;
/** @param {LayerName} layer */
export const layerTitle = ({ stack = "", layer }) =>
  `${stack[0].toUpperCase()}${stack.slice(1)} layer ${layer}`;

// Known from the address alone, so that the right passes can be asked for.
/** @returns {Phase} */
export function phaseOf(at = "") {
  const word = at.match(/^(?:part-|layer-)?(grad|backward|update|after)(?:\.|$)/)?.[1];
  if (word === "grad" || word === "backward") return "grad";
  return word ? "update" : "forward";
}

/** @param {Scene} scene @returns {Where} */
export function locate(scene, at = "") {
  const phase = phaseOf(at);
  /** @type {Where} */
  const missing = { level: "missing", phase };
  if (["", "overview", "backward"].includes(at)) {
    return phase === "grad" && !scene.sections.has("grad.output")
      ? missing
      : { level: "model", phase };
  }
  const [, stack, layer] = at.match(/^layer-(?:grad\.)?(\w+)\.(\d+)$/) ?? [];
  if (stack)
    return scene.partsOfLayer(stack, Number(layer)).length
      ? { level: "layer", phase, stack, layer: Number(layer) }
      : missing;
  const [name, ...place] = at.split("@");
  const step = scene.steps.get(name);
  const section = at.startsWith("part-") ? scene.sections.get(at.slice(5)) : step?.section;
  if (!section) return missing;
  const found = { phase, section, stack: section.stack, layer: section.layer };
  if (!step) return { ...found, level: "part" };
  if (!place.length) return { ...found, level: "step", step };
  const [, row, column] = place.join("@").match(/^(\d+),(\d+)$/) ?? [];
  if (!row) return missing;
  return { ...found, level: "step", step, cell: [Number(row) - 1, Number(column) - 1] };
}

// Follows links and remembers the way back. `encode` and `decode` turn places into hashes and back.
export class Router {
  /** @type {Place} */
  place = {};
  /** @type {(how: { isNew: boolean, scroll?: number }) => unknown} */
  onChange = () => {};

  /** @param {(place: Changes) => string} encode @param {(address: string) => Place} decode */
  constructor(encode, decode) {
    this.encode = encode;
    this.decode = decode;
    this.hasHistory = location.protocol !== "about:"; // a notebook's frame has none of its own
  }

  // The address of another place. It keeps the text, the position and the tour.
  /** @param {string | undefined} at @param {Changes} more */
  link = (at, more = {}) =>
    this.encode({
      ...this.place,
      head: null,
      walkthrough: null,
      token: null,
      at: at || null,
      ...more,
    });

  // Go to an address. Back returns to this place, scrolled as it is now.
  /** @param {string} address */
  follow(address) {
    if (this.hasHistory) {
      history.replaceState({ scroll: scrollY }, "");
      history.pushState(null, "", address);
    }
    this.place = this.decode(address);
    this.onChange({ isNew: true });
  }

  // Change this place, with no new entry in the history.
  /** @param {Changes} changes */
  amend(changes) {
    const address = this.encode({ ...this.place, ...changes });
    this.place = this.decode(address);
    if (this.hasHistory) history.replaceState(history.state, "", address);
  }

  // The browser has changed the address: Back, Forward, or a new hash.
  /** @param {Place} place */
  arrive(place) {
    this.place = place;
    this.onChange({ isNew: true, scroll: this.hasHistory ? history.state?.scroll : 0 });
  }
}
