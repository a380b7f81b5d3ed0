// Three views of one position's prediction: what it is, how it formed, and who voted for it.
import { element, last, present } from "../dom.js";
import { figure, percent, signed } from "../numbers.js";
import { drawBars } from "../pictures.js";
import { titleOf } from "./flow.js";
import { cellAddress, layerAddress } from "./places.js";
import { labelOf } from "./scene.js";

/** @param {string} text */
export const token = (text) => element("bdi", { class: "token" }, text);
/** @param {string} name @param {Child} title @param {Child} about @param {...Child} content */
export const card = (name, title, about, ...content) =>
  element(
    "figure",
    { class: name },
    element("figcaption", {}, element("h3", {}, title), about),
    content,
  );

/** @param {Explorer} explorer */
export function drawNext(explorer) {
  const { scene, position, link } = explorer;
  const bars = scene.next[position];
  const tokens = present(scene.tokens);
  const wanted = scene.wanted(position);
  const drawn = drawBars(
    bars.map((bar) => ({ ...bar, right: bar === wanted })),
    (id) => link(cellAddress("probabilities", position, id)),
  );
  bars.forEach(({ before }, n) => {
    if (before === undefined || before === null) return;
    drawn[n].title = `Before your edits: ${percent(before)}`;
    drawn[n].querySelector("span")?.append(element("u", { style: `left: ${100 * before}%` }));
  });
  /** @param {number} to @param {string} sign @param {string} label */
  const step = (to, sign, label) =>
    element(
      "button",
      {
        class: "quiet",
        "aria-label": label,
        "data-key": label,
        disabled: (to < 0 || to >= tokens.size) && "",
        onclick: () => explorer.choose(to, label),
      },
      sign,
    );
  const title = [
    element(
      "span",
      {},
      scene.data.predictsNext ? "After " : "At ",
      element("mark", {}, element("bdi", {}, labelOf(tokens, position))),
    ),
    step(position - 1, "‹", "Earlier token"),
    step(position + 1, "›", "Later token"),
  ];
  const source =
    scene.data.target !== null && (position >= scene.data.asking || !scene.data.predictsNext)
      ? "target"
      : "text";
  const verdict =
    wanted &&
    (wanted === bars[0]
      ? `, as the ${source} has`
      : [`, but the ${source} has `, token(wanted.token)]);
  const canContinue = scene.data.continued && position === tokens.size - 1;
  // The ids go with the text, which has no special tokens and may be cut into other tokens.
  const addIt = () =>
    explorer.type({
      text: scene.data.continued,
      ids: [...present(scene.data.ids), bars[0].id].join(),
    });
  return card(
    "next",
    title,
    ["It predicts ", token(bars[0].token), verdict, "."],
    element("div", {}, drawn),
    scene.changes &&
      element("p", { class: "hint" }, "A line marks each probability before your edits."),
    element(
      "p",
      { class: "controls" },
      canContinue &&
        element("button", { "data-key": "continue", onclick: addIt }, "Add it to the text"),
      scene.loss !== null && element("a", { href: link("loss@1,1") }, `Loss ${figure(scene.loss)}`),
    ),
  );
}

const notHere = () =>
  element(
    "p",
    { class: "hint" },
    "This page does not hold that. byhand studio works it out for any position and token.",
  );

/** @param {Explorer} explorer */
export function drawLens(explorer) {
  const { scene, position, link } = explorer;
  const final = scene.next[position][0].id;
  /** @param {Bar[]} tokens @param {number} n */
  function row(tokens, n) {
    const name = n
      ? element(
          "a",
          { href: link(layerAddress({ stack: last(scene.parts).section.stack, layer: n - 1 })) },
          `layer ${n - 1}`,
        )
      : "input";
    /** @param {Bar} bar */
    const cell = ({ id, token, chance }) =>
      element(
        "td",
        { class: id === final ? "final" : "", style: `--share: ${100 * chance}%`, title: token },
        element("div", {}, element("bdi", {}, token), element("small", {}, percent(chance))),
      );
    return element("tr", {}, element("th", { scope: "row" }, name), tokens.map(cell));
  }
  const table = explorer.later("lens", scene.lens(position), (layers) =>
    layers ? element("table", {}, layers.map(row)) : notHere(),
  );
  return card(
    "lens",
    "The guess, layer by layer",
    "The logit lens: the likeliest tokens if the model stopped after each layer. The final choice is marked.",
    table,
  );
}

/** @param {Explorer} explorer */
export function drawVotes(explorer) {
  const { scene, position, router } = explorer;
  const bars = scene.next[position];
  const chosen = bars.find(({ id }) => String(id) === router.place.token) ?? bars[0];
  const choice = element(
    "select",
    {
      "aria-label": "The token that is voted for",
      "data-key": "voted",
      onchange: ({ target }) => explorer.amend({ token: target.value }),
    },
    bars.map(({ id, token }) =>
      element("option", { value: id, selected: id === chosen.id && "" }, token),
    ),
  );
  const votes = explorer.later("votes", scene.tally(position, chosen.id), (tally) =>
    tally ? drawTally(explorer, tally) : notHere(),
  );
  return card(
    "votes",
    ["Who voted for ", choice],
    "What each part added to this token's score directly, with the norms' scales held fixed.",
    votes,
  );
}

/** @typedef {{ section: Section, head: number | null, vote: number }} Vote */

/** @param {Explorer} explorer @param {Tally} tally */
function drawTally({ scene, link }, { token: chosen, rival, margin, voters, votes }) {
  /** @type {Map<string, Vote>} */
  const merged = new Map(); // a sublayer may write more than once
  voters.forEach(([, , , name, head], n) => {
    const key = `${name} ${head}`;
    merged.set(key, {
      section: scene.section(name),
      head,
      vote: (merged.get(key)?.vote ?? 0) + votes[n],
    });
  });
  const all = [...merged.values()];
  const largest = Math.max(...all.map(({ vote }) => Math.abs(vote))) || 1;
  /** @param {Vote} voter */
  const nameOf = ({ section, head }) => {
    if (section.layer === null)
      return section.sublayer === "input" ? "embedding" : section.title.toLowerCase();
    const layer = `layer ${section.layer}${section.run === 1 ? "" : `, run ${section.run}`}`;
    if (head === null) return `${layer}, ${titleOf(section).toLowerCase()}`;
    const cross = section.sublayer === "cross_attention" ? "cross " : "";
    return `${layer}, ${cross}head ${head}`;
  };
  /** @param {Vote} voter @param {Attributes} attributes @param {...Child} children */
  const linked = (voter, attributes, ...children) =>
    element(
      "a",
      {
        href: link(`part-${voter.section.name}`, { head: voter.head }),
        style: `--size: ${Math.abs(voter.vote) / largest}`,
        ...attributes,
      },
      children,
    );
  /** @param {Vote} voter */
  const against = ({ vote }) => (vote < 0 ? "against" : "");
  /** @param {Vote} voter */
  const bar = (voter) =>
    linked(
      voter,
      { class: `vote ${against(voter)}` },
      element("span", {}, nameOf(voter)),
      element("i"),
      signed(voter.vote, 2),
    );
  /** @param {Vote} voter */
  const square = (voter) =>
    linked(voter, {
      class: `${against(voter)} ${voter.head === null ? "whole" : ""}`,
      tabindex: -1,
      title: `${nameOf(voter)}: ${signed(voter.vote, 2)}`,
    });

  const shown = all.toSorted((a, b) => Math.abs(b.vote) - Math.abs(a.vote)).slice(0, 8);
  const rest = margin - shown.reduce((total, { vote }) => total + vote, 0);
  const layers = Map.groupBy(
    all.filter(({ section }) => section.layer !== null),
    ({ section }) => section.layer,
  );
  const grid =
    all.length > 16 &&
    element(
      "div",
      { class: "vote-grid" },
      [...layers].map(([layer, some]) =>
        element("div", {}, element("small", {}, layer), some.map(square)),
      ),
      element("small", {}, "A row for each layer: its heads, then its feed-forward."),
    );
  return [
    element(
      "p",
      {},
      token(chosen.token),
      margin < 0 ? " trails " : " leads ",
      token(rival.token),
      ` by ${figure(Math.abs(margin), 2)} in the logits.`,
    ),
    element(
      "div",
      { class: "tally" },
      element(
        "div",
        {},
        shown.map(bar),
        Math.abs(rest) >= 0.005 &&
          element(
            "div",
            { class: "vote" },
            element("span", {}, all.length > 8 ? "all the rest" : "the norms' biases"),
            element("span"),
            signed(rest, 2),
          ),
      ),
      grid,
    ),
  ];
}
