// How one token was chosen. Every number here comes from the sampler or the search.
import { element, fill } from "../../dom.js";
import { count, percent, withMinus } from "../../numbers.js";
import { addressOf } from "../address.js";
import { download } from "../api.js";
import { problemLine } from "../controls.js";
import { chosenOf } from "./output.js";

/** @type {Record<string, string>} */
const ENDINGS = { one: "st", two: "nd", few: "rd", other: "th" };
/** @param {number} rank */
const ordinal = (rank) =>
  count(rank) + ENDINGS[new Intl.PluralRules("en", { type: "ordinal" }).select(rank)];
/** @param {string} label */
const chip = (label) => element("bdi", { class: "token" }, label);
/** @param {string} title @param {...Child} content */
const stage = (title, ...content) => element("li", {}, element("b", {}, title), " ", content);

/** @param {ShownToken} token @param {Model} model @param {(text: string) => void} branch */
function drawCandidates({ choice, labels, textWith }, model, branch) {
  const { temperature, top_k, top_p, min_p } = choice.sampling;
  /** @type {[stage: Stage, title: string][]} */
  const columns = [["probability", "softmax"]];
  if (temperature) columns.push(["tempered", `at ${temperature}`]);
  if (temperature && (top_k || top_p || min_p)) columns.push(["final", "kept"]);
  /** @param {number} share */
  const cell = (share) =>
    element("td", { class: "share", style: `--share: ${100 * share}%` }, percent(share));
  /** @param {Candidate} candidate */
  function row(candidate) {
    const { id, logit, penalised, cut_by } = candidate;
    const instead = id !== choice.id && textWith?.(id);
    const name =
      typeof instead === "string"
        ? element(
            "button",
            {
              class: "token",
              title: "Write on from this token instead",
              onclick: () => branch(instead),
            },
            labels[id],
          )
        : chip(labels[id]);
    const isLowered = penalised !== null && penalised !== logit;
    /** @param {Stage} key */
    const cut = (key) => (cut_by === "space" ? key !== "probability" : cut_by && key === "final");
    const cells = columns.map(([key]) =>
      cut(key)
        ? element("td", { class: "cut" }, cut_by === "space" ? "no space" : `cut: ${cut_by}`)
        : cell(candidate[key]),
    );
    return element(
      "tr",
      { "aria-current": id === choice.id && "true" },
      element("th", {}, name),
      element(
        "td",
        {},
        withMinus(logit.toFixed(2)),
        isLowered && element("small", {}, `→ ${withMinus(penalised.toFixed(2))}`),
      ),
      cells,
    );
  }
  const rest = model.vocabulary - choice.candidates.length;
  /** @param {Stage} key */
  function restOf(key) {
    const listed = choice.candidates.reduce((sum, candidate) => sum + candidate[key], 0);
    return Math.max(0, Number((1 - listed).toFixed(12)));
  }
  return element(
    "table",
    { class: "candidates" },
    element(
      "tr",
      {},
      element("td"),
      element("th", {}, "logit"),
      columns.map(([, title]) => element("th", {}, title)),
    ),
    choice.candidates.map(row),
    rest > 0 &&
      element(
        "tr",
        { class: "rest" },
        element("th", { colspan: 2 }, `${count(rest)} others`),
        columns.map(([key]) => cell(restOf(key))),
      ),
  );
}

// The line from 0 to 1, with each candidate's part, and the random number on it.
/** @param {ShownToken} token */
function drawLine({ choice, labels }) {
  const parts = choice.candidates
    .filter(({ final }) => final > 0)
    .map(({ id, start, final }) => {
      const look = {
        class: id === choice.id ? "chosen" : "",
        title: labels[id],
        style: `left: ${100 * start}%; width: ${100 * final}%`,
      };
      return element(
        "span",
        look,
        final > 0.025 * labels[id].length + 0.02 && element("bdi", {}, labels[id]),
      );
    });
  const needle = element("i", { style: `left: ${100 * choice.number}%` });
  return element(
    "div",
    { class: "draw", "aria-hidden": "true" },
    element("div", {}, parts, needle),
    element("small", {}, "0"),
    element("small", {}, "1"),
  );
}

/** @param {Choice} choice */
function drawAdjustments({ candidates, sampling: { repetition_penalty: penalty } }) {
  return [
    candidates.some(({ cut_by }) => cut_by === "space") &&
      stage(
        "Space.",
        "Your text ends in a space, so only a token that begins with one may follow.",
      ),
    penalty !== 1 &&
      stage(
        "Repetition penalty.",
        `The logit of a token that is in the text already is divided by ${penalty} or, if it is negative, multiplied.`,
      ),
  ];
}

/** @param {ShownToken} token */
function drawSampling(token) {
  const { choice, labels } = token;
  const { temperature, top_k, top_p, min_p } = choice.sampling;
  if (!temperature)
    return stage(
      "Greedy.",
      "The token with the largest logit is taken. Nothing is left to chance.",
    );
  const { start, final } = chosenOf(choice);
  // Enough decimals to tell the two ends of its part of the line apart.
  const decimals = Math.min(12, Math.max(3, 1 - Math.floor(Math.log10(final))));
  const [from, number, to] = [start, choice.number, start + final].map((value) =>
    value.toFixed(decimals),
  );
  let effect = "which changes nothing";
  if (temperature < 1) effect = "which favours the favourites";
  if (temperature > 1) effect = "which gives the others more of a chance";
  /** @type {[title: string, about: string][]} */
  const cuts = [];
  if (top_k) cuts.push(["Top-k.", `Only the ${count(top_k)} most probable are kept.`]);
  if (top_p && top_p < 1)
    cuts.push(["Top-p.", `The fewest whose probabilities add up to ${top_p} are kept.`]);
  if (min_p)
    cuts.push(["Min-p.", `Those with at least ${min_p} × the best one's probability are kept.`]);
  return [
    stage(
      "Temperature.",
      `The logits are divided by ${temperature} before the softmax, ${effect}.`,
    ),
    cuts.map((cut) =>
      stage(
        ...cut,
        cut === cuts.at(-1) && ` That leaves ${count(choice.kept)}, scaled to add up to 100%.`,
      ),
    ),
    stage(
      "Draw.",
      "The tokens share the line from 0 to 1. The random number was ",
      element("b", {}, number),
      ", and ",
      chip(labels[choice.id]),
      ` has the part from ${from} to ${to}.`,
      drawLine(token),
    ),
  ];
}

/** @param {Beam} beam @param {ShownToken["labels"]} labels */
function drawBeam({ partials, best, end }, labels) {
  /** @param {PartialTranslation} translation */
  function row({ ids, log_probability }) {
    const tokens = ids.slice(-12).map((id) => chip(labels[id]));
    const text = element(
      "td",
      {},
      ids.length > 12 && "… ",
      tokens,
      ids.at(-1) === end && element("small", {}, " ended"),
    );
    return element(
      "tr",
      { "aria-current": ids.join() === best && "true" },
      text,
      element("td", {}, withMinus(log_probability.toFixed(3))),
    );
  }
  const heads = element(
    "tr",
    {},
    element("th", {}, "The beam after this step"),
    element("th", {}, "ln p"),
  );
  return stage(
    "Beam.",
    "Every translation so far is continued by every token, and the most probable wholes are kept. None may be empty. The marked one won in the end.",
    element("table", { class: "beam" }, heads, partials.map(row)),
  );
}

/** @param {{ branch: (text: string) => void, close: () => void }} actions */
export function mountExplanation({ branch, close }) {
  const node = element("aside", {
    class: "card explanation",
    "aria-label": "How the token was chosen",
    onkeydown: ({ key }) => key === "Escape" && close(),
  });

  /** @param {ShownToken | null} token @param {Model} model */
  function show(token, model) {
    node.classList.toggle("empty", !token);
    if (!token)
      return fill(
        node,
        element("h2", {}, "Why that token?"),
        element(
          "p",
          { class: "hint" },
          "Choose any token that the model writes. Here you will see what else it considered, and how the choice fell.",
        ),
      );
    const { choice, labels, beam, upToHere } = token;
    const { probability, rank } = chosenOf(choice);
    const how = beam ? drawBeam(beam, labels) : drawSampling(token);
    const explore = element(
      "a",
      { class: "button", href: addressOf({ tab: "explore", model: model.id, ...token.inside() }) },
      "Explore these logits →",
    );
    const saving = element(
      "button",
      { title: "A page with every step of this draw", onclick: save },
      "Save the working",
    );
    const problem = problemLine();
    async function save() {
      saving.classList.add("busy");
      await download("use/working", { model: model.id, ...upToHere }).catch((error) =>
        fill(problem, error.message),
      );
      saving.classList.remove("busy");
    }
    fill(
      node,
      element(
        "header",
        {},
        element("h2", {}, "Why ", chip(labels[choice.id]), "?"),
        element("button", { class: "quiet", "aria-label": "Close", onclick: close }, "✕"),
      ),
      element(
        "p",
        { class: "verdict" },
        "The model gave it ",
        element("b", {}, percent(probability)),
        `: its ${ordinal(rank)} choice of ${count(model.vocabulary)}.`,
      ),
      drawCandidates(token, model, branch),
      token.textWith &&
        element("p", { class: "hint" }, "Choose another of these to write on from it instead."),
      element(
        "ol",
        {},
        stage(
          "Scores.",
          "The model gives every token a logit. Softmax turns them into probabilities.",
        ),
        drawAdjustments(choice),
        how,
      ),
      element("footer", { class: "controls" }, explore, choice.sampling.temperature > 0 && saving),
      problem,
    );
  }

  return { node, show, isBeside: () => getComputedStyle(node).position === "sticky" };
}
