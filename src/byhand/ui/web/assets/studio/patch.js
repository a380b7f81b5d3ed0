// Patch: two prompts, and a heat map of what carries the difference between their answers.
import { element, fill, messageOf } from "../dom.js";
import { withMinus } from "../numbers.js";
import { addressOf, amend, go, place as placeOf } from "./address.js";
import { latest } from "./api.js";
import { commandLine, field, problemLine, segments } from "./controls.js";

/** @typedef {{ name: string, value: number, change: number, node: HTMLElement }} Patch */

const OVER = { heads: "Heads", layers: "Sublayers", positions: "Positions" };
/** @type {Record<string, string>} */
const STEP = { heads: ".weights", layers: ".output" }; // to open in Explore
const LISTED = 5;

/** @param {number} value */
const signed = (value) =>
  Math.abs(value) < 0.005 ? "0" : withMinus((value > 0 ? "+" : "") + value.toFixed(2));

/** @param {PatchTable} table @param {Place} asked */
function heatMap(table, asked) {
  const detail = element("p", { class: "detail", role: "status" });
  const gap = table.clean - table.corrupted;
  /** @type {Patch[]} */
  const cells = [];

  /** @param {Patch} cell */
  function choose(cell) {
    for (const each of cells) each.node.classList.toggle("current", each === cell);
    const share =
      Math.abs(gap) >= 0.01 &&
      ` That is ${withMinus(String(Math.round((100 * cell.change) / gap)))}% of the way to the clean prompt's.`;
    const at = STEP[table.over] ? cell.name + STEP[table.over] : `layer-${cell.name.split(" ")[0]}`;
    const link = element(
      "a",
      { href: addressOf({ tab: "explore", model: asked.model, text: asked.clean, at }) },
      "Explore it →",
    );
    fill(
      detail,
      "With ",
      element("bdi", { class: "token" }, cell.name),
      ` patched, the difference is ${signed(cell.value)}.`,
      share,
      " ",
      link,
    );
  }

  /** @param {number | null} value @param {number} i @param {number} j */
  function drawCell(value, i, j) {
    if (value === null) return element("td");
    const name = table.names[i][j];
    const shade = table.shades[i][j];
    const change = value - table.corrupted;
    const style = `--fill: var(${shade > 0 ? "--positive" : "--negative"}); --shade: ${Math.abs(100 * shade).toFixed(0)}%`;
    const shown = signed(change);
    const node = element(
      "td",
      { style, class: shown === "0" ? "cell nothing" : "cell", title: name },
      element("span", {}, shown),
    );
    const cell = { name, value, change, node };
    node.addEventListener("click", () => choose(cell));
    cells.push(cell);
    return node;
  }

  const header = element(
    "tr",
    {},
    element("th", {}, "layer"),
    table.columns.map((label) => element("th", { scope: "col" }, element("bdi", {}, label))),
  );
  const rows = table.values.map((row, i) =>
    element(
      "tr",
      {},
      element("th", { scope: "row" }, table.rows[i]),
      row.map((value, j) => drawCell(value, i, j)),
    ),
  );
  const grid = element(
    "table",
    { class: `heat ${table.over} ${table.columns.length > 4 ? "wide" : ""}` },
    element("thead", {}, header),
    element("tbody", {}, rows),
  );
  const largest = cells
    .toSorted((a, b) => Math.abs(b.change) - Math.abs(a.change))
    .slice(0, LISTED);
  const chips = largest.map((cell) =>
    element(
      "button",
      { type: "button", onclick: () => choose(cell) },
      element("bdi", {}, cell.name),
      " ",
      element("b", {}, signed(cell.change)),
    ),
  );
  if (largest.length) choose(largest[0]);
  const caption = element(
    "figcaption",
    {},
    element("h3", {}, table.title),
    table.legend,
    " Orange favours the right answer, and blue the wrong one.",
  );
  const untrained =
    table.untrained &&
    element(
      "p",
      { class: "notice" },
      "This model has not been trained, so no part of it knows the answer yet.",
    );
  return [
    untrained,
    element(
      "figure",
      {},
      caption,
      element("div", { class: "scrolling" }, grid),
      detail,
      element("div", { class: "chips" }, element("small", {}, "Largest"), chips),
    ),
    commandLine(table.command),
  ];
}

/** @param {HTMLElement} root */
export function mount(root) {
  const ask = latest();
  /** @param {string} name @param {string} label @param {Record<string, string>} more */
  const text = (name, label, more) =>
    field({
      name,
      label,
      maxlength: 2000,
      dir: "auto",
      autocapitalize: "off",
      spellcheck: "false",
      ...more,
    });
  const fields = [
    text("clean", "Clean prompt", { required: "", placeholder: "One that the model gets right" }),
    text("right", "Right answer", { placeholder: "Its own", hint: "with any space before it" }),
    text("corrupted", "Corrupted prompt", {
      required: "",
      placeholder: "The same, with a word changed",
    }),
    text("wrong", "Wrong answer", { placeholder: "Its own" }),
  ];
  const typedValues = () =>
    Object.fromEntries(fields.map(({ control }) => [control.name, control.value]));
  function run(over = placeOf().over) {
    if (form.reportValidity()) go({ ...placeOf(), ...typedValues(), over });
  }
  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    run();
  }
  const over = segments("Patch over", OVER, run);
  const controls = element(
    "div",
    { class: "controls" },
    element("button", { class: "primary" }, "Patch"),
    over.node,
  );
  const inputs = element(
    "fieldset",
    {},
    fields.map(({ node }) => node),
    controls,
  );
  const form = element("form", { class: "card", onsubmit: submit }, inputs);
  const problem = problemLine();
  const result = element("div", { class: "result" });
  const lead =
    "The model reads the corrupted prompt again and again, each time with one part's value taken from the clean prompt. The parts that bring the right answer back are those that carry it.";
  root.append(
    element(
      "main",
      { class: "page patch" },
      element("h1", {}, "What carries the answer?"),
      element("p", { class: "lead" }, lead),
      form,
      problem,
      result,
    ),
  );
  /** @type {string | null} */
  let drawn = null; // the request whose table is shown

  /** @param {boolean} isBusy */
  function setBusy(isBusy) {
    result.ariaBusy = String(isBusy);
    controls.inert = isBusy;
  }

  return {
    /** @param {Place} place @param {Model} model */
    async show(place, model) {
      const focused = document.activeElement;
      try {
        fill(problem);
        /** @type {Place} */
        const given = "clean" in place ? place : await ask("patch/example", { model: model.id });
        for (const { control } of fields) control.value = given[control.name] ?? "";
        const typed = typedValues();
        const asked = {
          model: model.id,
          ...typed,
          over: place.over && place.over in OVER ? place.over : "heads",
        };
        const key = JSON.stringify([asked, model.version]);
        over.press(asked.over);
        if (key === drawn) return ask.cancel();
        drawn = null;
        if (!(typed.clean && typed.corrupted)) {
          ask.cancel();
          fill(result);
          return;
        }
        if (placeOf().tab === "patch") amend(typed);
        // A table that has begun cannot be stopped, so no other is asked for meanwhile.
        setBusy(true);
        fill(result, element("p", { class: "busy" }, "Patching"));
        fill(result, heatMap(await ask("patch/table", asked), asked));
        drawn = key;
      } catch (error) {
        fill(problem, messageOf(error));
        fill(result);
        drawn = null;
      } finally {
        setBusy(false);
        const wasOnControl = focused instanceof HTMLElement && controls.contains(focused);
        if (wasOnControl && document.activeElement === document.body) focused.focus();
      }
    },
  };
}
