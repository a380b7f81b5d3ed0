// Practice: type a step's numbers, see at once which are right, and ask for hints.
import { element, fill, messageOf } from "../dom.js";
import { drawTable } from "../explore/table.js";
import { withMinus } from "../numbers.js";
import { addressOf, amend, go, place as placeOf } from "./address.js";
import { latest } from "./api.js";
import { field, kept, problemLine, segments } from "./controls.js";

const PAUSE = 250; // milliseconds without a key, after which the sheet is marked
/** @type {Record<string, string>} */
const SIGNS = {
  right: "right",
  wrong: "wrong",
  unsure: "too few digits",
  unreadable: "not a number",
};
const HINTS = ["Hint", "Show the arithmetic", "Show the answer"];
/** @type {Record<string, number>} */
const ROWS_MOVED = { ArrowUp: -1, ArrowDown: 1 };

/** @param {ExerciseStep} step */
const heading = (step) =>
  element("h3", {}, step.title, step.title !== step.name && element("small", {}, step.name));

/** @param {GivenStep} step */
function given(step) {
  /** @param {number} i @param {number} j */
  const cell = (i, j) =>
    element(
      "td",
      { "data-place": `${i},${j}` },
      step.isTokens ? element("bdi", {}, step.cells[i][j]) : withMinus(step.cells[i][j]),
    );
  return element(
    "div",
    { class: "given" },
    element("h4", { title: step.name }, step.title),
    drawTable(step.name, step.rows, step.columns, cell),
  );
}

// One step to fill in, beside the givens that it uses.
class Blank {
  /** @type {{ input: HTMLInputElement | null, level: number }} */
  hinted = { input: null, level: 0 };

  /**
   * @param {ExerciseStep} step @param {GivenStep[]} givens @param {string[][] | undefined} typed
   * @param {Sheet} sheet
   */
  constructor(step, givens, typed, sheet) {
    this.step = step;
    this.sheet = sheet;
    /** @type {HTMLInputElement[][]} */
    this.inputs = step.rows.map((row, i) =>
      step.columns.map((column, j) =>
        this.input(
          typed?.[i]?.[j] ?? "",
          i,
          j,
          `${step.title}, row ${row.label}, column ${column.label}`,
        ),
      ),
    );
    this.current = this.inputs[0][0];
    this.remark = element("p", { class: "remark", role: "status" });
    this.hint = element("div", { class: "help", "aria-live": "polite" });
    this.button = element("button", { type: "button", onclick: () => this.askHint() }, HINTS[0]);
    const equation = element(
      "p",
      { class: "equation" },
      step.equation,
      step.constants && element("small", {}, ` where ${step.constants}`),
    );
    const table = drawTable(step.name, step.rows, step.columns, (i, j) =>
      element("td", { "data-place": `${i},${j}` }, this.inputs[i][j]),
    );
    const used = step.uses
      .flatMap((name) => givens.filter((each) => each.name === name))
      .map(given);
    const matrices = element(
      "div",
      { class: "matrices" },
      used,
      element("div", { class: "yours" }, used.length > 0 && element("h4", {}, step.title), table),
    );
    this.node = element(
      "section",
      { class: "card blank" },
      heading(step),
      element("p", { class: "hint" }, step.about),
      equation,
      matrices,
      this.remark,
      this.hint,
      this.button,
    );
  }

  // A phone's keypad for decimals has no minus sign, so these are plain text fields.
  /** @param {string} value @param {number} i @param {number} j @param {string} label */
  input(value, i, j, label) {
    const input = element("input", {
      value,
      maxlength: 24,
      "aria-label": label,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      enterkeyhint: "next",
    });
    input.onfocus = () => this.choose(input);
    input.oninput = () => {
      input.dataset.mark = "";
      this.sheet.changed(input);
    };
    input.onchange = () => this.sheet.changed(null);
    input.onkeydown = (event) => {
      const all = this.sheet.blanks.flatMap((blank) => blank.inputs.flat());
      const next =
        event.key === "Enter"
          ? (all[all.indexOf(input) + 1] ?? input)
          : this.inputs[i + ROWS_MOVED[event.key]]?.[j];
      if (!next || event.isComposing) return;
      event.preventDefault();
      next.select();
      next.focus();
    };
    return input;
  }

  /** @param {HTMLInputElement} input */
  choose(input) {
    this.current = input;
    if (this.hinted.input !== input) fill(this.button, HINTS[0]).disabled = false;
  }

  // A number that is still being typed is not yet called wrong.
  /** @param {Marks} marks @param {HTMLInputElement | null} typing */
  show({ steps, unreadable, earned }, typing) {
    const { name } = this.step;
    /** @param {number} i @param {number} j */
    const markAt = (i, j) => {
      const isUnreadable = unreadable[name]?.some(([row, column]) => row === i && column === j);
      return isUnreadable ? "unreadable" : (steps[name]?.cells[i][j] ?? "");
    };
    const marks = this.inputs.flatMap((row, i) =>
      row.map((input, j) => {
        const mark = input === typing && markAt(i, j) !== "right" ? "" : markAt(i, j);
        input.title = SIGNS[mark] ?? "";
        input.ariaInvalid = String(mark === "wrong" || mark === "unreadable");
        input.dataset.mark = mark;
        return mark;
      }),
    );
    const remarks = [
      earned[name] === 1 && "Right.",
      (marks.includes("wrong") || marks.includes("unsure")) && steps[name].remark,
      marks.includes("unreadable") &&
        (this.step.isTokens ? "That is not a token." : "Write a number such as −0.25 or 1/4."),
    ];
    fill(this.remark, remarks.filter(Boolean).join(" "));
    this.node.classList.toggle("done", earned[name] === 1);
  }

  // The hint is for the cell last visited or, if that is right, for the first that is not.
  async askHint() {
    const input =
      [this.current, ...this.inputs.flat()].find((each) => each.dataset.mark !== "right") ??
      this.current;
    const level = input === this.hinted.input ? this.hinted.level + 1 : 1;
    const row = this.inputs.findIndex((inputs) => inputs.includes(input));
    const column = this.inputs[row].indexOf(input);
    const hint = await this.sheet.ask("practice/hint", {
      working: this.sheet.working(),
      step: this.step.name,
      row,
      column,
    });
    if (!hint) return;
    this.current = input;
    this.hinted = { input, level };
    this.sheet.light(this, hint.used, input);
    const where = hint.used.length
      ? "comes from the outlined numbers."
      : "follows from the equation alone.";
    const rule = hint.sentences.map(([label, sentence]) =>
      element("p", {}, element("strong", {}, `${label}: `), sentence),
    );
    const sentences = [element("p", {}, `The cell in ${hint.place} ${where}`), rule];
    fill(
      this.hint,
      sentences,
      level > 1 &&
        element(
          "p",
          { class: "equation" },
          hint.arithmetic,
          level > 2 && element("b", {}, ` = ${hint.answer}`),
        ),
    );
    fill(this.button, HINTS[Math.min(level, 2)]).disabled = level > 2;
  }
}

// The steps of one problem. What is typed outlives a reload.
class Sheet {
  request = latest();
  mark = latest();
  timer = 0;

  /**
   * @param {object} problem @param {Exercise} data @param {Model} model
   * @param {(message: string) => unknown} onError
   */
  constructor(problem, data, model, onError) {
    this.problem = problem;
    this.onError = onError;
    this.key = `practice ${model.version} ${JSON.stringify(problem)}`;
    /** @type {Record<string, string[][]>} */
    const typed = kept.get(this.key) ?? {};
    /** @type {Blank[]} */
    this.blanks = data.blanks.map((step) => new Blank(step, data.givens, typed[step.name], this));
    this.score = element("p", { class: "score", role: "status" });
    this.node = element(
      "div",
      { class: "sheet" },
      this.blanks.map(({ node }) => node),
      this.score,
    );
    this.changed(null);
  }

  working() {
    const answers = this.blanks.map(({ step, inputs }) => [
      step.name,
      inputs.map((row) => row.map(({ value }) => value)),
    ]);
    return { problem: this.problem, answers: Object.fromEntries(answers) };
  }

  // The reply or, if there is a refusal to show, null.
  /**
   * @template {keyof Replies} Path @param {Path} path @param {object} values @param {Post} request
   */
  async ask(path, values, request = this.request) {
    try {
      const reply = await request(path, values);
      this.onError("");
      return reply;
    } catch (error) {
      this.onError(messageOf(error));
      return null;
    }
  }

  /** @param {HTMLInputElement | null} typing */
  changed(typing) {
    const working = this.working();
    kept.set(this.key, working.answers);
    clearTimeout(this.timer);
    this.mark.cancel();
    this.timer = setTimeout(
      async () => {
        const marks = await this.ask("practice/mark", working, this.mark);
        if (!marks) return;
        for (const blank of this.blanks) blank.show(marks, typing);
        const right = Object.values(marks.earned).filter((share) => share === 1).length;
        const all = this.blanks.length;
        fill(
          this.score,
          right === all
            ? "All right. Try new numbers, or the next topic."
            : `Steps right: ${right} of ${all}`,
        );
      },
      typing ? PAUSE : 0,
    );
  }

  /** @param {Blank} asker @param {Hint["used"]} cells @param {HTMLInputElement} input */
  light(asker, cells, input) {
    for (const node of this.node.querySelectorAll(".lit, .current"))
      node.classList.remove("lit", "current");
    for (const blank of this.blanks.filter((each) => each !== asker)) {
      fill(blank.hint);
      blank.hinted = { input: null, level: 0 };
      blank.choose(blank.current);
    }
    for (const [name, row, column] of cells) {
      const selector = `[data-step="${CSS.escape(name)}"] [data-place="${row},${column}"]`;
      (asker.node.querySelector(selector) ?? this.node.querySelector(selector))?.classList.add(
        "lit",
      );
    }
    input.parentElement?.classList.add("current");
  }
}

/** @param {HTMLElement} root */
export function mount(root) {
  const open = latest();
  /** @param {Changes} changes */
  const move = (changes) => go({ ...placeOf(), ...changes });
  const topic = field(
    { name: "topic", label: "Topic", onchange: ({ target }) => move({ topic: target.value }) },
    {},
  );
  const text = field({
    name: "text",
    label: "Text",
    maxlength: 200,
    dir: "auto",
    onchange: ({ target }) => move({ text: target.value || null, target: null }),
  });
  const numbers = segments("Numbers", { 1: "Tidy numbers", 0: "The model's own" }, (value) =>
    move({ numbers: value }),
  );
  const again = element(
    "button",
    { type: "button", onclick: () => move({ numbers: Number(placeOf().numbers ?? 1) + 1 }) },
    "New numbers",
  );
  const problemNote = problemLine();
  const body = element("div");
  const footer = element("p", { class: "hint" });
  const lead =
    "Work from the numbers as they are shown, and keep at least 2 decimals. Each step is judged from your own earlier ones, so a slip counts once.";
  const controls = element(
    "div",
    { class: "controls" },
    topic.node,
    text.node,
    numbers.node,
    again,
  );
  root.append(
    element(
      "main",
      { class: "page practice" },
      element("h1", {}, "Your turn"),
      element("p", { class: "lead" }, lead),
      controls,
      problemNote,
      body,
      footer,
    ),
  );

  /** @param {Exercise} exercise */
  function listTopics({ topics, topic: chosen }) {
    const groups = Map.groupBy(topics, ({ group }) => group);
    /** @param {Topic} topic */
    const option = ({ id, group, title }) => element("option", { value: id }, `${group}: ${title}`);
    fill(
      topic.control,
      [...groups].map(([label, within]) => element("optgroup", { label }, within.map(option))),
    ).value = chosen;
  }

  return {
    /** @param {Place} place @param {Model} model */
    async show(place, model) {
      const asked = {
        model: model.id,
        text: place.text ?? null,
        target: place.target ?? null,
        topic: place.topic ?? null,
        numbers: Math.max(0, parseInt(place.numbers ?? "1", 10) || 0),
      };
      numbers.press(asked.numbers ? "1" : "0");
      let data;
      try {
        data = await open("practice/open", asked);
      } catch (error) {
        const other =
          model.id !== "dog-1layer" &&
          element(
            "a",
            { href: addressOf({ tab: "practice", model: "dog-1layer" }) },
            "Practise with dog-1layer",
          );
        fill(problemNote, messageOf(error), " ", other);
        fill(body);
        fill(footer);
        return;
      }
      if (placeOf().tab === "practice") amend({ topic: data.topic });
      fill(problemNote);
      listTopics(data);
      text.node.hidden = data.text === null;
      text.control.value = data.text ?? "";
      fill(
        body,
        new Sheet({ ...asked, topic: data.topic }, data, model, (message) =>
          fill(problemNote, message),
        ).node,
      );
      const walkthrough = addressOf({
        tab: "explore",
        model: model.id,
        text: place.text,
        target: place.target,
        at: data.topic,
      });
      fill(
        footer,
        data.legend,
        " ",
        element("a", { href: walkthrough }, "See these steps worked out"),
        asked.numbers ? ", with the model's own numbers." : ".",
      );
    },
  };
}
