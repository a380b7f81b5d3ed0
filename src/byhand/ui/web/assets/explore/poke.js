// Poking the model: set a weight, zero a head, take optimizer steps, and undo.
import { element, fill, last, present, svg } from "../dom.js";
import { count, figure, percent } from "../numbers.js";
import { cellAddress } from "./places.js";
import { token } from "./prediction.js";
import { labelOf, placeOf } from "./scene.js";

/** @type {Record<string, [small: number, large: number]>} */
const RATES = { sgd: [0.1, 0.0001], adam: [0.01, 0.0001] }; // by the model's size
const FRAME = 120; // the fewest milliseconds between one drawing of optimizer steps and the next

export class Poke {
  /** @type {UndoEntry[]} */
  done = [];
  /** @type {UndoEntry[]} */
  undone = [];
  /** @type {{ optimizer: string | null, lr: number | null }} */
  settings = { optimizer: null, lr: null }; // null until the user chooses
  isOpen = false;
  isLearning = false;

  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.host = explorer.host;
    this.button = element(
      "button",
      { "aria-expanded": "false", onclick: () => this.open(!this.isOpen) },
      "Poke",
    );
    this.node = element("section", { class: "poke card", "aria-label": "Poke", hidden: "" });
    this.parts = this.build();
  }

  get edits() {
    return this.done.flatMap(({ edits }) => edits);
  }
  get scene() {
    return this.explorer.scene;
  }

  // The panel's controls are made once, so that a click on one survives the drawing of a step.
  build() {
    const { host, explorer } = this;
    /** @param {Partial<Poke["settings"]>} changes */
    const change = (changes) => {
      Object.assign(this.settings, changes);
      this.draw();
      explorer.refresh();
    };
    /**
     * @param {string} text @param {(event: Event) => unknown} onclick
     * @param {Attributes} attributes
     */
    const button = (text, onclick, attributes = {}) =>
      element("button", { onclick, ...attributes }, text);
    const optimizer = element(
      "select",
      {
        "aria-label": "Optimizer",
        onchange: ({ target }) => change({ optimizer: target.value, lr: null }),
      },
      element("option", { value: "adam" }, "Adam"),
      element("option", { value: "sgd" }, "SGD"),
    );
    const lr = element("input", {
      type: "number",
      step: "any",
      min: 1e-9,
      max: 999,
      onchange: ({ target }) =>
        target.reportValidity() &&
        change({ optimizer: this.optimizer, lr: Number(target.value) || null }),
    });
    const name = element("input", {
      "aria-label": "A name for the model",
      placeholder: "name",
      size: 12,
      maxlength: 60,
      required: "",
    });
    /** @param {() => Promise<Child> | undefined} save @returns {(event: Event) => void} */
    const saving = (save) => (event) => {
      event.preventDefault();
      save()?.then((message) => fill(parts.saved, message), explorer.complain);
    };
    const learnOrStop = () => {
      if (this.isLearning) this.isLearning = false;
      else this.learn(100);
    };
    const parts = {
      optimizer,
      lr,
      name,
      one: button("1 step", () => this.learn(1)),
      hundred: button("100 steps", learnOrStop, { class: "primary" }),
      undo: button("Undo", () => this.undo()),
      redo: button("Redo", () => this.redo()),
      reset: button("Undo all", () => this.undo(this.done.length)),
      effect: element("div", { class: "effect", "aria-live": "polite" }),
      rate: element("small"),
      saved: element("small", { role: "status" }),
    };
    const { one, hundred, undo, redo, reset, effect, rate, saved } = parts;
    const saveModel =
      host.saveModel &&
      element(
        "form",
        { class: "controls", onsubmit: saving(() => host.saveModel?.(this.scene, name.value)) },
        name,
        element("button", {}, "Save as a model"),
      );
    const savePage =
      host.savePage &&
      button(
        "Save as a page",
        saving(() => host.savePage?.(this.scene)),
      );
    const learning = element(
      "div",
      {},
      element("h3", {}, "Learn this text"),
      element(
        "div",
        { class: "controls" },
        one,
        hundred,
        host.choosesOptimizer
          ? [optimizer, element("label", {}, element("small", {}, "learning rate "), lr)]
          : rate,
      ),
    );
    fill(
      this.node,
      learning,
      element(
        "div",
        {},
        element("h3", {}, "Your edits"),
        element("div", { class: "controls" }, undo, redo, reset),
      ),
      saveModel &&
        element(
          "div",
          {},
          element("h3", {}, "Keep it"),
          element("div", { class: "controls" }, saveModel, savePage, saved),
        ),
      effect,
    );
    return { ...parts, learning };
  }

  open(isOpen = true) {
    this.isOpen = isOpen;
    this.draw();
  }

  // A large model takes SGD, because Adam's moments are two more copies of the weights.
  get optimizer() {
    return this.settings.optimizer ?? (this.host.isLarge?.() ? "sgd" : "adam");
  }
  get lr() {
    return this.settings.lr ?? RATES[this.optimizer][this.host.isLarge?.() ? 1 : 0];
  }

  draw() {
    const { parts, done } = this;
    const scene = this.explorer.opened;
    const canEdit = scene !== null && this.host.canEdit(scene);
    this.button.hidden = !canEdit;
    this.button.ariaExpanded = String(this.isOpen);
    fill(this.button, "Poke", done.length > 0 && element("span", { class: "badge" }, done.length));
    this.node.hidden = !(this.isOpen && canEdit);
    if (!this.isOpen || !canEdit) return;
    parts.learning.hidden = !this.host.canLearn(scene);
    parts.hundred.textContent = this.isLearning ? "Stop" : "100 steps";
    parts.one.disabled = this.isLearning;
    parts.undo.disabled = parts.reset.disabled = this.isLearning || !done.length;
    parts.redo.disabled = this.isLearning || !this.undone.length;
    parts.rate.textContent = scene.data.update ? `SGD, learning rate ${scene.data.update[1]}` : "";
    parts.optimizer.value = this.optimizer;
    if (document.activeElement !== parts.lr) parts.lr.value = String(this.lr);
    if (parts.name.defaultValue !== `${scene.data.model}-poked`)
      parts.name.value = parts.name.defaultValue = `${scene.data.model}-poked`;
    const weights = [...scene.steps.values()].find(
      ({ name, kind }) => kind === "parameter" && name.endsWith(".weight"),
    );
    const attention = scene.parts.find(({ mixers }) => mixers.length);
    const invitation = [
      weights && [
        "Set any number of a weight matrix, such as ",
        element("a", { href: this.explorer.link(cellAddress(weights.name, 0, 0)) }, "this one"),
        ". ",
      ],
      attention && [
        element(
          "a",
          { href: this.explorer.link(`part-${attention.section.name}`) },
          "Open attention",
        ),
        " to zero a head. ",
      ],
      "The saved model is never changed.",
    ];
    fill(
      parts.effect,
      drawLosses(scene),
      element(
        "p",
        {},
        done.length ? [element("b", {}, last(done).title), ". ", this.effect()] : invitation,
      ),
    );
  }

  // What all the edits together did.
  effect() {
    const { scene } = this;
    const { position } = this.explorer;
    const { changes, loss } = scene;
    if (!changes) return null;
    const best = scene.next[position]?.[0];
    const computed = [...scene.steps.values()].filter(
      (step) => !step.isGiven && step.section.phase === "forward",
    );
    const hasOvershot =
      this.done.at(-1)?.edits[0]?.learn && loss !== null && loss > last(scene.losses) * 1.01;
    return [
      loss !== null && `Loss ${figure(scene.lossBefore ?? NaN)} → ${figure(loss)}. `,
      best && [
        scene.data.predictsNext ? "After " : "At ",
        token(labelOf(present(scene.tokens), position)),
        " it predicts ",
        token(best.token),
        `: ${percent(best.before ?? NaN)} → ${percent(best.chance)}. `,
      ],
      hasOvershot && "The last step overshot, and raised the loss. ",
      `${count(computed.filter(({ name }) => name in changes).length)} of the ${count(computed.length)} forward steps changed.`,
    ];
  }

  // An edit that is refused is taken back.
  /** @param {string} title @param {Edit} edit */
  async add(title, edit) {
    this.done.push({ title, edits: [edit] });
    this.undone = [];
    this.isOpen ||= this.explorer.where.level !== "step";
    if (await this.explorer.refresh()) return;
    this.done.pop();
    this.draw();
  }

  undo = (times = 1) => this.move(this.done, this.undone, times);
  redo = () => this.move(this.undone, this.done, 1);

  /** @param {UndoEntry[]} from @param {UndoEntry[]} to @param {number} times */
  move(from, to, times) {
    if (this.isLearning) return;
    to.push(...from.splice(from.length - Math.min(times, from.length)).reverse());
    this.explorer.refresh();
  }

  // Steps are taken a few at a time, so that the numbers are seen to move.
  /** @param {number} steps */
  async learn(steps, optimizer = this.optimizer, lr = this.lr) {
    if (this.isLearning) return;
    const { explorer } = this;
    const { data } = this.scene;
    const example = { text: data.text, target: data.target, ids: data.ids, optimizer, lr };
    /** @type {UndoEntry} */
    const entry = { title: "", edits: [] };
    this.done.push(entry);
    this.undone = [];
    this.isLearning = true;
    this.isOpen = true;
    let taken = 0;
    let few = 1;
    while (taken < steps && this.isLearning) {
      const start = performance.now();
      const title = entry.title;
      entry.edits.push({ learn: { ...example, steps: few } });
      entry.title = `${taken + few} optimizer step${taken + few > 1 ? "s" : ""}`;
      if (!(await explorer.refresh())) {
        entry.edits.pop();
        entry.title = title;
        break;
      }
      taken += few;
      const isQuick = performance.now() - start < 4000;
      few = Math.min(isQuick ? few + 1 : few, 8, steps - taken);
      await new Promise((resolve) =>
        setTimeout(resolve, steps > 1 ? start + FRAME - performance.now() : 0),
      );
    }
    this.done = this.done.filter(({ edits }) => edits.length);
    this.isLearning = false;
    this.draw();
  }

  /** @param {Step} step @param {Cell} cell @param {number} value */
  weightEditor(step, [row, column], value) {
    if (step.kind !== "parameter" || !this.host.canEdit(this.scene)) return null;
    /** @param {number} number */
    const set = (number) => {
      if (this.isLearning) return;
      this.explorer.note({ at: cellAddress(step.name, row, column) });
      this.add(`${step.name}, ${placeOf(step, row, column)} set to ${figure(number)}`, {
        assign: [
          { name: step.name, rows: [row, row + 1], columns: [column, column + 1], value: number },
        ],
      });
    };
    const input = element("input", {
      type: "number",
      step: "any",
      min: -1e6,
      max: 1e6,
      required: "",
      value: Number(value.toPrecision(5)),
      "aria-label": "A new value for this weight",
      "data-key": "weight",
    });
    /** @param {string} text @param {number} number @param {string} title */
    const quick = (text, number, title) =>
      element(
        "button",
        { type: "button", title, "data-key": title, onclick: () => set(number) },
        text,
      );
    /** @param {Event} event */
    const onsubmit = (event) => {
      event.preventDefault();
      set(Number(input.value));
    };
    const undo =
      this.done.length > 0 &&
      element("button", { type: "button", class: "quiet", onclick: () => this.undo() }, "Undo");
    return element(
      "form",
      { class: "editor", onsubmit },
      element("h4", {}, "Change this weight"),
      element(
        "div",
        { class: "controls" },
        input,
        element("button", { class: "primary", "data-key": "set" }, "Set"),
        quick("0", 0, "Set it to 0"),
        quick("−1", value - 1, "Subtract 1"),
        quick("+1", value + 1, "Add 1"),
        undo,
      ),
      element("p", { class: "hint" }, this.effect()),
    );
  }

  // A head is silenced by zeroing the weights that read its output, so the model can still learn
  // and be saved.
  /** @param {Section} section @param {number} head */
  zeroButton(section, head) {
    const part = this.scene.parts.find((each) => each.section === section);
    if (!part?.mixers.length || !this.host.canEdit(this.scene)) return null;
    const assign = part.mixers.map((name) => {
      const { rows, columns } = this.scene.step(name);
      const width = rows.size / part.heads.length;
      return {
        name,
        rows: [head * width, (head + 1) * width],
        columns: [0, columns.size],
        value: 0,
      };
    });
    const [first, last] = assign[0].rows;
    const how = `rows ${first + 1} to ${last} of ${part.mixers[0]}, which read its output, are 0`;
    return element(
      "button",
      {
        "data-key": "zero",
        onclick: () => this.isLearning || this.add(`Head ${head} zeroed: ${how}`, { assign }),
      },
      `Zero head ${head}`,
    );
  }
}

// The loss before each optimizer step, and now.
/** @param {Scene} scene */
function drawLosses(scene) {
  if (!scene.losses.length) return null;
  const losses = [...scene.losses, scene.loss ?? NaN].filter(Number.isFinite);
  const most = Math.max(...losses) || 1;
  const points = losses.map((loss, n) => [
    2 + (156 * n) / Math.max(1, losses.length - 1),
    42 - (39 * loss) / most,
  ]);
  const [cx, cy] = points.at(-1) ?? [0, 0];
  return svg(
    "svg",
    { class: "losses", viewBox: "0 0 162 46", role: "img", "aria-label": "The loss, step by step" },
    svg("path", { d: "M0 43 H162" }),
    svg("polyline", { points: points.join(" ") }),
    svg("circle", { cx, cy, r: 3 }),
  );
}
