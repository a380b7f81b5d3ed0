// What the model wrote, as tokens that are shaded by their probability and can be chosen.
import { element, hideTip, last, present, showTip } from "../../dom.js";
import { percent, withMinus } from "../../numbers.js";
import { drawBars } from "../../pictures.js";
import { addressOf, place } from "../address.js";

const RAREST = 0.001; // and anything less probable has the full shade
/** @param {number} probability */
const shade = (probability) =>
  `--shade: ${Math.round(5 + 80 * Math.min(1, Math.log(probability) / Math.log(RAREST)))}%`;

/** @param {Choice} choice */
export const chosenOf = ({ candidates, id }) =>
  present(candidates.find((candidate) => candidate.id === id));

export function drawLegend() {
  const swatches = [1, 0.1, 0.01, RAREST].map((share) =>
    element("span", { class: "shaded", style: shade(share) }, `${100 * share}%`),
  );
  return element(
    "p",
    { class: "legend hint" },
    element("span", {}, "The model's probability ", swatches),
    element("span", {}, "Choose a token to see why it came."),
  );
}

// The tokens in `output` are one stop for Tab. The arrow keys move among them.
/**
 * @param {HTMLElement} output
 * @param {(token: ShownToken | null, index: number | null) => void} onChoice
 */
export function mountTokens(output, onChoice) {
  /** @type {{ token: ShownToken, node: HTMLElement }[]} */
  let all = [];
  /** @type {HTMLElement | null} */
  let chosen = null;

  // With null, none is chosen.
  /** @param {number | null} index */
  function choose(index, focus = false) {
    if (index !== null && !all[index]) return;
    chosen?.setAttribute("aria-pressed", "false");
    if (index === null) {
      chosen?.focus({ preventScroll: true });
      chosen = null;
      onChoice(null, null);
      return;
    }
    chosen = all[index].node;
    onChoice(all[index].token, index);
    for (const { node } of all) node.tabIndex = node === chosen ? 0 : -1;
    chosen.setAttribute("aria-pressed", "true");
    if (!focus) return;
    chosen.focus({ preventScroll: true });
    chosen.scrollIntoView({ block: "nearest" });
  }

  output.addEventListener("keydown", (event) => {
    const index = all.findIndex(({ node }) => node === event.target);
    const to = {
      ArrowLeft: index - 1,
      ArrowRight: index + 1,
      Home: 0,
      End: all.length - 1,
      Enter: index,
      " ": index,
      Escape: null,
    }[event.key];
    if (index < 0 || to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(to, true);
  });

  /** @param {ShownToken} token */
  function add(token) {
    const { choice, labels, ends } = token;
    const index = all.length;
    const { probability } = chosenOf(choice);
    const label = labels[choice.id];
    /** @param {PointerEvent} event */
    const tip = (event) =>
      event.pointerType === "mouse" &&
      showTip(event, element("bdi", {}, label), ` ${percent(probability)}`);
    // An end token has no text, and nor has a token that is only the start of a character.
    let kind = "";
    if (ends) kind = "end";
    else if (!choice.text) kind = "part";
    else if (choice.text.startsWith("\n")) kind = "break";
    const attributes = {
      class: `shaded ${kind}`,
      style: shade(probability),
      role: "button",
      tabindex: index ? -1 : 0,
      "aria-pressed": "false",
      "aria-label": `${label}, ${percent(probability)}`,
    };
    const onclick = () => {
      hideTip();
      choose(index, true);
    };
    const node = element(
      "span",
      { ...attributes, "data-label": ends && label, onclick, onpointerenter: tip },
      choice.text,
    );
    all.push({ token, node });
    return node;
  }

  function clear() {
    all = [];
    chosen = null;
    output.replaceChildren();
  }

  return { add, choose, clear, count: () => all.length, isChosen: () => chosen !== null };
}

// Draws a turn's prompt. It gives a function that draws each item of the answer.
/**
 * @param {HTMLElement} output @param {Turn} turn @param {Mode} mode @param {ChoosableTokens} tokens
 * @returns {(item: Answer) => void}
 */
export function drawTurn(output, turn, mode, tokens) {
  const drawToken = mode.route === "use/write" ? drawWritten(output, turn, mode, tokens) : null;
  return (item) => {
    if ("choice" in item) drawToken?.(item);
    else if ("search" in item) output.append(drawSentence(item, mode, tokens));
    else output.append(drawLabels(item));
  };
}

/**
 * @param {HTMLElement} output @param {Turn} turn @param {Mode} mode @param {ChoosableTokens} tokens
 * @returns {(item: WrittenToken) => void}
 */
function drawWritten(output, turn, mode, tokens) {
  const written = element("p", { class: "written", dir: "auto" });
  if (mode.name === "chat") output.append(element("p", { class: "asked", dir: "auto" }, turn.text));
  else written.append(element("span", { class: "given" }, turn.text));
  output.append(written);
  /** @type {number[]} */
  const ids = [];
  let text = turn.text;
  let made = 0;
  return (item) => {
    ids.push(...item.prompt_ids);
    made++;
    const before = text;
    const position = ids.length;
    // After a prompt's last space, the first token's own space is that one.
    const hasSpace = item.prompt_ids.length > 0 && before.endsWith(" ");
    /** @param {number} id */
    function textWith(id) {
      const other = item.texts[id];
      return other ? before + (hasSpace ? other.replace(/^ /, "") : other) : null;
    }
    const inside = () => ({
      ids: ids.slice(position - item.read, position).join(),
      position: item.read - 1,
    });
    const upToHere = { ...turn.request, seed: turn.seed, max_tokens: made };
    written.append(
      tokens.add({
        ...item,
        upToHere,
        inside,
        textWith: mode.name === "text" ? textWith : undefined,
      }),
    );
    ids.push(item.choice.id);
    text += item.choice.text;
  };
}

/** @param {Labelled} labelled */
function drawLabels({ text, found: { label, probabilities }, notes }) {
  const ranked = Object.entries(probabilities).sort(([, a], [, b]) => b - a);
  const inside = addressOf({ tab: "explore", model: place().model, text });
  return element(
    "div",
    { class: "labels-found" },
    element("p", { class: "source", dir: "auto" }, text),
    element("p", { class: "answer" }, element("b", {}, label)),
    drawBars(ranked.slice(0, 12).map(([token, chance], id) => ({ id, token, chance }))),
    notes.map((note) => element("p", { class: "hint" }, note)),
    element("a", { class: "button", href: inside }, "Explore these logits →"),
  );
}

/** @param {Sentence} sentence @param {Mode} mode @param {ChoosableTokens} tokens */
function drawSentence({ search, labels, end, spelt, answer, right }, mode, tokens) {
  const { source, choices, beams, found } = search;
  const whole = last(choices).context;
  const nodes = choices.map((choice, n) => {
    const inside = () => ({
      text: source,
      target: answer ?? found[0].text,
      ids: whole.join(),
      position: choice.context.length - 1,
    });
    const best = choices
      .slice(0, n + 1)
      .map(({ id }) => id)
      .join();
    const beam = found.length > 1 ? { partials: beams[n], best, end } : undefined;
    return tokens.add({ choice, labels, ends: choice.id === end, beam, inside });
  });
  if (mode.name === "task") {
    const verdict =
      right !== null &&
      (answer === right
        ? element("span", { class: "right" }, "✓ right")
        : element("span", { class: "wrong" }, `✗ it is ${right}`));
    const respelt =
      found[0].text !== answer &&
      "The model has its own spelling: numbers are padded with zeros, or the units come first, as on paper.";
    return element(
      "div",
      {},
      element(
        "p",
        { class: "answer" },
        element("bdi", {}, source),
        " ",
        element("b", {}, answer || "(nothing)"),
        " ",
        verdict,
      ),
      element("p", { class: "written spelt" }, element("span", { class: "given" }, spelt), nodes),
      respelt && element("p", { class: "hint" }, respelt),
    );
  }
  /** @param {Translation} translation */
  const row = ({ text, score, complete }) =>
    element(
      "tr",
      {},
      element(
        "td",
        { dir: "auto" },
        text || element("small", {}, "(nothing)"),
        !complete && element("small", {}, " (cut off)"),
      ),
      element("td", {}, withMinus(score.toFixed(3))),
    );
  const heads = element(
    "tr",
    {},
    element("th", {}, "All that the search found"),
    element(
      "th",
      { title: "Log probability ÷ length to the power of the length penalty" },
      "score",
    ),
  );
  return element(
    "div",
    { class: "sentence" },
    element("p", { class: "source", dir: "auto" }, source),
    element("p", { class: "written", dir: "auto" }, nodes),
    !found[0].complete &&
      element("p", { class: "hint" }, "It never came to an end token, so it was cut off."),
    found.length > 1 && element("table", { class: "found" }, heads, found.map(row)),
  );
}
