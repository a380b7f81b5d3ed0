// The form for a new run. Every choice is in the address, so a reload keeps it.
import { element, fill, messageOf, present } from "../../dom.js";
import { count } from "../../numbers.js";
import { addressOf, amend, go, place } from "../address.js";
import { latest, post } from "../api.js";
import { commandLine, field, problemLine, segments } from "../controls.js";
import { listModels } from "../picker.js";
import { columnsOf } from "./columns.js";
import { mountReading } from "./reading.js";
import { drawRuns, isRunning } from "./runs.js";
import { mountSources, sourceOf } from "./sources.js";

const TIMES = { "10s": "10 s", "30s": "30 s", "1m": "1 min", "5m": "5 min", "30m": "30 min" };
const USUAL_TIME = "30s";
/** @param {string} name @param {string} label @param {Attributes} more */
const number = (name, label, more = {}) => ({
  name,
  label,
  type: "number",
  min: 1,
  placeholder: "auto",
  ...more,
});
/** @type {FieldOptions[]} */
const SETTINGS = [
  { name: "name", label: "Name", hint: "--out", maxlength: 80 },
  { name: "base", label: "Start from", hint: "--from" },
  number("lora", "LoRA rank", { min: 0 }),
  { name: "tokenizer", label: "Tokens" },
  number("layers", "Layers"),
  number("width", "Width"),
  number("heads", "Heads"),
  number("context", "Context"),
  number("lr", "Learning rate", { min: 0, step: "any" }),
  number("steps", "Steps", { placeholder: "by time" }),
  number("seed", "Seed", { min: 0, placeholder: 0 }),
  { name: "delimiter", label: "Delimiter" },
  { name: "encoding", label: "Encoding" },
];
// The settings that are chosen from a menu.
/** @type {Record<string, Record<string, string>>} */
const MENUS = {
  base: {},
  tokenizer: { "": "auto", bpe: "byte pairs", char: "characters", word: "words" },
  delimiter: { "": "auto", tab: "tab", comma: "comma", semicolon: "semicolon", pipe: "pipe" },
  encoding: {
    "": "UTF-8",
    "utf-16": "UTF-16",
    cp1252: "cp1252, Western",
    cp1250: "cp1250, Central European",
    cp1251: "cp1251, Cyrillic",
    shift_jis: "Shift JIS",
    gb18030: "GB 18030",
    big5: "Big5",
    euc_kr: "EUC-KR",
  },
};
const NUMBERS = [
  "digits",
  "modulus",
  "length",
  ...SETTINGS.filter(({ type }) => type === "number").map(({ name }) => name),
];
const WORDS = ["task", "example", ...SETTINGS.filter(({ type }) => !type).map(({ name }) => name)];

/** @param {Place} order */
function requestOf(order) {
  /** @type {Record<string, unknown>} */
  const request = {
    ...columnsOf(order),
    files: order.files?.split("/") ?? [],
    aligned: Boolean(order.aligned),
  };
  for (const name of WORDS) request[name] = order[name];
  for (const name of NUMBERS) request[name] = order[name] ? Number(order[name]) : null;
  return {
    ...request,
    lines: order.lines ? true : null,
    time: order.steps ? null : (order.time ?? USUAL_TIME),
  };
}

/** @param {Plan} plan */
function describeModel({ architecture, kind, parameters }) {
  const { layers, encoder_layers, causal, width, context } = architecture;
  let model = causal ? "A GPT" : "An encoder";
  if (encoder_layers) model = "A translator";
  else if (kind === "labels") model = "A classifier";
  const plural = layers > 1 ? "s" : "";
  const depth = encoder_layers
    ? `${encoder_layers} + ${layers} layers`
    : `${layers} layer${plural}`;
  return [
    `${model} of `,
    element("b", {}, `${count(parameters)} parameters`),
    `: ${depth}, ${width} wide, reading up to ${count(context)} tokens at once.`,
  ];
}

/** @param {HTMLElement} root */
export function mountForm(root) {
  const [ask, askHoldings] = [latest(), latest()];
  /** @type {Place} */
  let order = {};
  /** @type {string | undefined} */
  let previewed; // the source
  let [typing, polling] = [0, 0]; // timers

  const sources = mountSources({ choose, change });
  const reading = mountReading(change);
  const times = segments("Time to train", TIMES, (time) => change({ time, steps: null }));
  const ownTime = element("input", {
    name: "time",
    size: 7,
    placeholder: "other",
    "aria-label": "Another time, such as 90s or 2h",
    oninput: ({ target }) => change({ time: target.value, steps: null }),
  });
  const timeChoice = element("div", { class: "controls" }, times.node, ownTime);
  const settings = SETTINGS.map((setting) =>
    field(
      {
        hint: `--${setting.name}`,
        ...setting,
        oninput: ({ target }) => change({ [setting.name]: target.value }),
      },
      MENUS[setting.name],
    ),
  );
  /** @param {string} name */
  const setting = (name) => present(settings.find(({ control }) => control.name === name));
  const more = element(
    "details",
    {},
    element("summary", {}, "More settings"),
    element(
      "div",
      { class: "fields" },
      settings.map(({ node }) => node),
    ),
  );
  const size = element("p", { class: "size" });
  const command = element("div");
  const problem = problemLine();
  const runs = element("section", { class: "runs" });
  const banner = element("p", { class: "notice" });
  const start = element("button", { class: "primary start", onclick: begin }, "Start training");

  /** @param {number} n @param {string} title @param {...Child} content */
  const step = (n, title, ...content) =>
    element(
      "section",
      { class: "card step" },
      element("h2", {}, element("span", {}, n), title),
      content,
    );
  const steps = [
    step(1, "What should it learn?", sources.node),
    step(2, "What was read", reading.node),
    step(3, "How long?", timeChoice, size, more, problem, start, command),
  ];
  const lead = element(
    "p",
    { class: "lead" },
    "A transformer starts from random numbers. Give it something to read, and watch it learn.",
  );
  fill(
    root,
    element("h1", {}, "Train your own model"),
    lead,
    banner,
    element("div", { class: "steps" }, steps, runs),
  );

  root.addEventListener("dragover", ({ dataTransfer }) =>
    sources.drop.classList.toggle("over", Boolean(dataTransfer?.types.includes("Files"))),
  );
  root.addEventListener("dragleave", () => sources.drop.classList.remove("over"));
  root.addEventListener("drop", ({ dataTransfer }) => {
    sources.drop.classList.remove("over");
    if (dataTransfer?.files.length) sources.take([...dataTransfer.files]);
  });

  // Another source keeps the time, and none of the settings that were meant for the last one.
  /** @param {Place} source */
  function choose(source) {
    if (place().tab !== "train" || place().run) return; // an upload has ended after the user left
    history.replaceState(
      null,
      "",
      addressOf({ tab: "train", model: order.model, time: order.time, ...source }),
    );
    reading.wait("busy", "Reading");
    update(0);
  }

  /** @type {ChangeSettings} */
  function change(settings) {
    amend(
      Object.fromEntries(Object.entries(settings).map(([name, value]) => [name, value || null])),
    );
    update(250);
  }

  /** @param {number} delay */
  function update(delay) {
    order = place();
    sources.show(order);
    const time = order.time ?? USUAL_TIME;
    times.press(!order.steps && time);
    for (const input of [ownTime, ...settings.map((setting) => setting.control)]) {
      if (input !== document.activeElement)
        input.value = input === ownTime && time in TIMES ? "" : (order[input.name] ?? "");
    }
    setting("lora").node.hidden = !order.base && !order.lora;
    clearTimeout(typing);
    ask.cancel();
    fill(problem);
    start.disabled = true;
    if (sourceOf(order)) {
      steps[2].ariaBusy = "true";
      typing = setTimeout(preview, delay);
      return;
    }
    steps[2].ariaBusy = null;
    previewed = undefined;
    reading.wait("hint", "The first examples will appear here, as the model will read them.");
    fill(size, "The longer the time, the larger the model that is made for it.");
    fill(command);
  }

  async function preview() {
    /** @type {Partial<Preview>} */
    const found = await ask("train/preview", requestOf(order)).catch((error) => ({
      problem: error.message,
    }));
    const source = sourceOf(order);
    start.disabled = !reading.show(found, order);
    steps[2].ariaBusy = null;
    // On a phone the next step is out of sight.
    if (source !== previewed && steps[1].offsetLeft === steps[0].offsetLeft)
      steps[1].scrollIntoView({ behavior: "smooth" });
    previewed = source;
    more.open ||= /--(from|encoding|delimiter)\b/.test(found.problem ?? ""); // where the way out is
    timeChoice.hidden = found.takes_time === false;
    setting("name").control.setAttribute("placeholder", found.name ?? "");
    if (start.disabled) {
      fill(command);
      fill(size, "It cannot start yet: see step 2.");
    } else {
      fill(command, commandLine(present(found.command)));
      fill(size, describeModel(present(found.plan)));
    }
  }

  async function begin() {
    start.disabled = true;
    try {
      const { name } = await post("train/start", requestOf(order));
      amend({ name: null }); // so that Back gives a form that can start another
      go({ tab: "train", model: order.model, run: name });
    } catch (error) {
      fill(problem, messageOf(error));
      start.disabled = false;
    }
  }

  async function listHoldings() {
    const holdings = await askHoldings("train/holdings");
    const running = holdings.runs.find(({ state }) => isRunning(state));
    if (!polling || !running) {
      sources.hold(holdings);
      drawRuns(runs, holdings.runs);
      fill(
        banner,
        running && [
          element("span", { class: "busy" }, `${running.name} is training. `),
          element("a", { href: addressOf({ tab: "train", run: running.name }) }, "Watch it"),
        ],
      );
    }
    polling = running ? setTimeout(() => listHoldings().catch(complain), 1500) : 0;
  }

  async function listBases() {
    const models = await listModels();
    const bases = models
      .filter(({ group }) => group !== "builtin")
      .map(({ id, name }) => element("option", { value: id }, name));
    fill(setting("base").control, element("option", { value: "" }, "random weights"), bases).value =
      order.base ?? "";
  }

  /** @param {Error} error */
  const complain = (error) => fill(banner, error.message);

  function hide() {
    clearTimeout(polling);
    polling = 0;
    askHoldings.cancel();
  }

  return {
    hide,
    show() {
      hide();
      if (sourceOf(place()) !== previewed) reading.wait("busy", "Reading");
      previewed = sourceOf(place());
      more.open ||= SETTINGS.some(({ name }) => name in place());
      update(0);
      Promise.all([listHoldings(), listBases()]).catch(complain);
    },
  };
}
