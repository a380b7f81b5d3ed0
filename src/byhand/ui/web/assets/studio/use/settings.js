// The settings of decoding. A mode's first one is a slider beside the button.
import { element, fill } from "../../dom.js";
import { field } from "../controls.js";

/**
 * @typedef {{ label: string, min: number, max: number, step: number, value: number }} SliderRange
 * @typedef {SliderRange & { about: (value: number) => string }} Slider
 */

/** @param {number} value */
function describeTemperature(value) {
  if (value === 0) return "greedy";
  if (value === 1) return "as trained";
  return value < 1 ? "careful" : "wild";
}

/** @type {Record<string, Slider>} */
const SLIDERS = {
  temperature: {
    label: "Temperature",
    min: 0,
    max: 2,
    step: 0.05,
    value: 0.8,
    about: describeTemperature,
  },
  beam: {
    label: "Beam",
    min: 1,
    max: 20,
    step: 1,
    value: 5,
    about: (size) => (size === 1 ? "greedy" : ""),
  },
};
/** @type {Record<string, { label: string } & Settings>} */
const FIELDS = {
  top_k: { label: "Top-k", type: "number", min: 1, placeholder: "all" },
  top_p: { label: "Top-p", type: "number", min: 0, max: 1, step: "any", placeholder: "1" },
  min_p: { label: "Min-p", type: "number", min: 0, max: 1, step: "any", placeholder: "0" },
  repetition_penalty: {
    label: "Repetition penalty",
    type: "number",
    min: 0.01,
    max: 100,
    step: "any",
    placeholder: "1",
  },
  max_tokens: { label: "Most tokens", type: "number", min: 1, max: 2000, value: 120, required: "" },
  seed: { label: "Seed", type: "number", min: 0, placeholder: "random" },
  system: { label: "System message", placeholder: "the model's own" },
  length_penalty: {
    label: "Length penalty",
    type: "number",
    min: 0,
    max: 10,
    step: "any",
    placeholder: "1",
  },
};

/** @param {string} name @param {Slider} slider @param {string | number | null} value */
function slider(name, { label, about, ...attributes }, value) {
  const shown = element("output");
  const input = element("input", { type: "range", name, ...attributes, oninput: describe });
  function describe() {
    fill(shown, element("b", {}, input.value), " ", about(input.valueAsNumber));
  }
  input.value = String(value ?? attributes.value);
  describe();
  return element("label", { class: "slider" }, label, input, shown);
}

export function mountSettings() {
  const main = element("div", { class: "main-setting" });
  const fields = element("div", { class: "fields" });
  const more = element("details", {}, element("summary", {}, "More settings"), fields);
  more.addEventListener("invalid", () => (more.open = true), true);
  const inputs = () => [...main.querySelectorAll("input"), ...fields.querySelectorAll("input")];
  return {
    main,
    more,
    // What is not given is the model's `own` default, if it has one.
    /** @param {Mode} mode @param {Place} given @param {Model["generation"]} own */
    show({ settings: [first, ...others] }, given, own) {
      fill(main, first && slider(first, SLIDERS[first], given[first] ?? own[first]));
      fill(
        fields,
        others.map(
          (name) =>
            field({
              name,
              ...FIELDS[name],
              placeholder: own[name] ?? FIELDS[name].placeholder,
              value: given[name] ?? FIELDS[name].value,
            }).node,
        ),
      );
      more.hidden = !others.length;
    },
    typed: () => Object.fromEntries(inputs().map(({ name, value }) => [name, value || null])),
    values: () =>
      Object.fromEntries(
        inputs().flatMap(({ name, type, value }) =>
          value ? [[name, type === "text" ? value : Number(value)]] : [],
        ),
      ),
  };
}
