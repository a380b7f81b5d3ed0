// Explore in the studio: any text, with the numbers fetched as they are needed.
import { element, fill, present } from "../dom.js";
import { Explorer } from "../explore/explorer.js";
import { LiveScene } from "../explore/live-scene.js";
import { phaseOf, Router } from "../explore/places.js";
import { addressOf, place as placeOf } from "./address.js";
import { download, post } from "./api.js";
import { kept } from "./controls.js";

const REACHES = ["forward", "grad", "update"];
const SMALL = 300_000; // parameters: all the passes of such a model take no time
/** @type {Partial<Record<ModelKind, [text: string, target: string]>>} */
const LABELS = {
  translator: ["Type a sentence to translate", "Right translation"],
  task: ["Type a question", "Right answer"],
  classifier: ["Type a text to label", "Right label"],
};
/** @param {Model | null} model */
const keyOf = (model) => `poke ${model?.id} ${model?.version}`;
/** @param {unknown} a @param {unknown} b */
const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

// Optimizer steps that follow each other on one example are sent as one edit.
/** @param {Edit[]} edits */
function merged(edits) {
  /** @type {Edit[]} */
  const all = [];
  for (const edit of edits) {
    const last = all.at(-1)?.learn;
    if (last && edit.learn && same({ ...last, steps: 0 }, { ...edit.learn, steps: 0 }))
      last.steps += edit.learn.steps;
    else all.push(structuredClone(edit));
  }
  return all;
}

/** @implements {Host} */
class StudioHost {
  choosesOptimizer = true;
  /** @type {Model | null} */
  chosen = null;
  /** @type {LiveScene | null} */
  scene = null;
  /** @type {string[] | null} */
  shownWords = null;
  /** @type {Promise<unknown>} */
  queue = Promise.resolve();
  newest = 0; // of the calls of `open`
  targetIsOffered = false;

  /** @param {() => unknown} onType */
  constructor(onType) {
    this.onType = onType;
    const oninput = () => {
      this.fit();
      onType();
    };
    /** @param {string} name */
    const field = (name) =>
      element("textarea", {
        name,
        rows: 1,
        maxlength: 4000,
        spellcheck: "false",
        autocapitalize: "off",
        autocomplete: "off",
        dir: "auto",
        oninput,
      });
    this.text = field("text");
    this.target = field("target");
    this.textLabel = element("small");
    this.targetLabel = element("small");
    this.words = element("div", { class: "words" });
    this.heading = element(
      "div",
      { class: "ask" },
      element("label", {}, this.textLabel, this.text),
      element("label", {}, this.targetLabel, this.target),
      this.words,
    );
    document.fonts.addEventListener("loadingdone", () => this.fit());
    addEventListener("resize", () => this.fit());
  }

  get model() {
    return present(this.chosen);
  }

  /** @param {string} word */
  addWord(word) {
    this.text.value = `${this.text.value.trimEnd()} ${word}`.trim();
    this.onType();
  }

  /** @param {Model} model */
  choose(model) {
    this.chosen = model;
    this.scene = null;
    this.shownWords = null;
    this.heading.hidden = false;
    const [text, target] = LABELS[model.kind] ?? ["Type any text", "What should follow"];
    this.textLabel.textContent = text;
    this.targetLabel.textContent = target;
  }

  // The example's target belongs to the example's text, and goes when that is changed.
  typed() {
    if (this.targetIsOffered && this.target.value === this.scene?.data.target)
      this.target.value = "";
    this.targetIsOffered = false;
    return { text: this.text.value, target: this.target.value || null };
  }

  // The fields grow with their text. Measuring them is slow, so it is left to CSS where that can.
  fit() {
    if (CSS.supports("field-sizing: content") || !this.heading.offsetParent) return;
    for (const field of [this.text, this.target]) {
      field.style.height = "auto";
      field.style.height = `${field.scrollHeight + 2}px`;
    }
  }

  /** @param {Place} place @returns {Example} */
  exampleOf = ({ text, target, ids }) => ({
    model: this.model.id,
    text: text ?? null,
    target: target ?? null,
    ids: ids ? ids.split(",").map(Number) : [],
  });

  /** @param {Place} place */
  isStale(place) {
    if (!this.scene) return true;
    const { model, text, target, ids } = this.scene.request;
    return !same(this.exampleOf(place), { model, text, target, ids });
  }

  // One request is under way at a time. Of those that wait for it, only the newest is sent.
  /** @param {Place} place @param {Poke} poke @returns {Promise<LiveScene | null>} */
  open(place, poke) {
    const mine = ++this.newest;
    if (place.text !== undefined && this.text.value !== place.text) this.text.value = place.text;
    const opened = this.queue.then(() =>
      mine === this.newest ? this.load(place, poke, mine) : this.scene,
    );
    this.queue = opened.catch(() => {});
    return opened;
  }

  /** @param {Place} place @param {Poke} poke @param {number} mine */
  async load(place, poke, mine) {
    const wanted = {
      ...this.exampleOf(place),
      edits: merged(poke.edits),
      ...(poke.settings.optimizer && { optimizer: poke.optimizer, lr: poke.lr }),
    };
    /** @param {Phase} phase */
    const reach = async (phase) => {
      const { reach: had, ...known } = this.scene?.request ?? {};
      if (same(known, wanted) && had && REACHES.indexOf(had) >= REACHES.indexOf(phase)) return;
      const request = { ...wanted, reach: phase };
      const { model } = this;
      const data = await post("explore/overview", { scene: request });
      if (model === this.model) this.scene = new LiveScene(data, request, post);
    };
    const isDeep =
      place.at && !/^(layer-|backward$)/.test(place.at) && this.model.parameters <= SMALL;
    const hasLoss = () => !this.isStale(place) && this.scene?.steps.has("loss");
    if (!(isDeep && hasLoss())) await reach(phaseOf(place.at));
    // With every pass fetched, each link onward is known to lead somewhere.
    if (isDeep && hasLoss()) await reach("update");
    if (mine === this.newest) {
      this.showText(place);
      kept.set(keyOf(this.model), [poke.done, poke.undone]); // only once the studio has taken them
    }
    return this.scene;
  }

  /** @param {Place} place */
  showText(place) {
    const { text, target, vocabulary, readsText } = present(this.scene).data;
    this.heading.hidden = !readsText;
    if (place.text === undefined) this.text.value = text;
    this.targetIsOffered = place.text === undefined && place.target === undefined;
    const shown = this.targetIsOffered ? (target ?? "") : (place.target ?? "");
    if (this.target.value !== shown) this.target.value = shown;
    this.target.placeholder = target ?? "optional";
    this.fit();
    if (same(vocabulary, this.shownWords)) return;
    this.shownWords = vocabulary;
    fill(
      this.words,
      vocabulary.length > 0 && element("small", {}, "It knows these words:"),
      vocabulary.map((word) =>
        element(
          "button",
          { class: "token", tabindex: -1, onclick: () => this.addWord(word) },
          word,
        ),
      ),
    );
  }

  /** @param {LiveScene} scene @param {Explorer} explorer */
  remarks(scene, { poke, tour, where }) {
    const start = tour.stops.length > 0 && element("a", { href: tour.link(1) }, "take the tour");
    const teach = element(
      "button",
      { class: "link", onclick: () => poke.learn(100) },
      "teach it this text",
    );
    const isUntrained =
      scene.data.isUntrained &&
      !poke.done.length &&
      where.level === "model" &&
      this.canLearn(scene) &&
      !scene.data.isOwnTarget;
    return [
      isUntrained && [
        "This model is untrained, so it only guesses. You can ",
        teach,
        start && [", or ", start],
        ".",
      ],
      ...scene.data.cautions,
    ].filter(Boolean);
  }

  /** @param {LiveScene} scene */
  canFetchMore = (scene) => scene.steps.has("loss") && scene.request.reach !== "update";
  canEdit = () => true;
  /** @param {LiveScene} scene */
  canLearn = (scene) => scene.steps.has("loss");
  isLarge = () => this.model.parameters > SMALL;
  /** @param {LiveScene} scene */
  tourName = (scene) => scene.data.builtin;

  /** @param {LiveScene} scene @param {string} name */
  async saveModel(scene, name) {
    const id = await post("explore/model", { scene: scene.request, name });
    const href = addressOf({
      tab: "explore",
      model: id,
      text: scene.data.text,
      target: scene.data.target,
    });
    return ["Saved as ", element("a", { href, "data-leaves": "" }, id.replace("run:", "")), "."];
  }

  /** @param {LiveScene} scene */
  async savePage(scene) {
    const place = Object.entries(placeOf()).filter(([key]) =>
      ["at", "head", "position", "token", "walkthrough"].includes(key),
    );
    await download("explore/page", { scene: scene.request, place: Object.fromEntries(place) });
    return "The page is in your downloads.";
  }
}

/** @param {HTMLElement} root */
export function mount(root) {
  const router = new Router(addressOf, placeOf);
  const host = new StudioHost(() => explorer.type({}));
  /** @type {Explorer} */
  const explorer = new Explorer(root.appendChild(element("main")), host, router);
  return {
    /** @param {Place} place @param {Model} model */
    show(place, model) {
      const { poke } = explorer;
      if (keyOf(model) !== keyOf(host.chosen)) {
        /** @type {UndoEntry[][]} */
        const [done, undone] = kept.get(keyOf(model)) ?? [[], []];
        poke.done = done;
        poke.undone = undone;
        poke.isLearning = false;
        poke.isOpen ||= done.length > 0;
        poke.settings.lr = null;
        host.choose(model);
        explorer.slots.clear();
        fill(explorer.view, element("p", { class: "lead" }, `Reading with ${model.name}…`));
      }
      router.arrive(place);
    },
  };
}
