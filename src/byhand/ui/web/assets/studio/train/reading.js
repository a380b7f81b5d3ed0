// The second step of a new run: what was read, and how else it could be read.
import { element, fill } from "../../dom.js";
import { count } from "../../numbers.js";
import { segments } from "../controls.js";
import { mountColumns } from "./columns.js";

/** @type {Record<string, string>} */
const KINDS = {
  text: "The model will learn to continue this text.",
  lines: "The model will learn to make up more examples like these.",
  pairs: "The model will learn to translate these pairs.",
  chat: "The model will learn to give the replies in these conversations.",
  encoder: "The model will learn to give each token of these its target.",
  labels: "The model will learn to give texts like these their labels.",
  task: "The model will learn to answer prompts like these.",
};
const WAYS = { text: "Running text", lines: "One example a line", aligned: "Aligned files" };

const ARITHMETIC =
  "Numbers are padded with zeros, and an answer has its units first, as it is worked out on paper.";

/** @param {Plan} plan @param {string[]} notes @param {Place} order */
function drawPlan(plan, notes, { task = "" }) {
  /** @param {number} number @param {string} label */
  const stat = (number, label) =>
    element("div", {}, element("b", {}, count(number)), element("small", {}, label));
  return [
    element("p", { class: "kind" }, KINDS[plan.architecture.causal ? plan.kind : "encoder"]),
    element(
      "div",
      { class: "excerpt", tabindex: 0 },
      plan.preview.map((example) => element("p", { dir: "auto" }, example)),
    ),
    ["addition", "subtraction", "multiplication"].includes(task) &&
      element("p", { class: "hint" }, ARITHMETIC),
    element(
      "div",
      { class: "stats" },
      stat(plan.tokens, plan.kind === "labels" ? "texts to train on" : "tokens to train on"),
      stat(plan.validation_tokens, "for validation"),
      stat(plan.architecture.vocabulary, "in the vocabulary"),
    ),
    notes.map((note) => element("p", { class: "hint" }, note)),
  ];
}

/** @param {ChangeSettings} change */
export function mountReading(change) {
  /** @type {string[]} */
  let files = [];
  const message = element("p");
  const found = element("div");
  const columns = mountColumns(change);
  const ways = segments("Read as", WAYS, (way) =>
    change({ lines: way === "lines" && "true", aligned: way === "aligned" && "true" }),
  );
  const swap = element(
    "button",
    { class: "quiet", onclick: () => change({ files: files.toReversed().join("/") }) },
    "Swap the two files",
  );
  const readAs = element("div", { class: "controls" }, ways.node, swap);
  const node = element("div", { class: "reading" }, message, columns.node, readAs, found);

  /** @param {string} kind @param {string | null} [text] */
  function say(kind, text) {
    Object.assign(fill(message, text), {
      className: kind,
      hidden: !text,
      role: kind.includes("error") ? "alert" : "status",
    });
  }

  // Only a message: there is nothing to show yet.
  /** @param {string} kind @param {string} text */
  function wait(kind, text) {
    say(kind, text);
    columns.show({}, false);
    readAs.hidden = true;
    fill(found);
  }

  // Returns whether the data is ready to train on.
  /** @param {Partial<Preview>} preview @param {Place} order */
  function show(preview, order) {
    const { plan, problem, needs_columns } = preview;
    const half = Boolean(order.source) !== Boolean(order.target);
    const isReady = plan ? !half : false;
    if (half) say("notice", `Now choose the ${order.source ? "output" : "input"}.`);
    else if (needs_columns)
      say(
        "notice",
        "Which column should it learn? Choose one as the text. Or choose an input and an output, such as a sentence and its translation or its label.",
      );
    else say("notice error", problem);
    columns.show(preview, !isReady);
    files = order.files?.split("/") ?? [];
    readAs.hidden =
      !files.length ||
      !preview.takes_time ||
      half ||
      !(order.aligned || order.lines || ["text", "lines"].includes(plan?.kind ?? ""));
    const isLines = order.lines || plan?.kind === "lines";
    if (order.aligned) ways.press("aligned");
    else ways.press(isLines ? "lines" : "text");
    ways.node.lastElementChild?.toggleAttribute("hidden", files.length !== 2);
    swap.hidden = !order.aligned;
    fill(found, plan && isReady && drawPlan(plan, preview.notes ?? [], order));
    return isReady;
  }

  return { node, wait, show };
}
