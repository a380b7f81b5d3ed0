// Use: generate, chat, translate or answer. The address holds the request, seed and all, so a
// reload gives the same text again.
import { element, fill, last, messageOf } from "../dom.js";
import { addressOf, amend, go } from "./address.js";
import { latest, stream } from "./api.js";
import { commandLine, kept, problemLine, segments } from "./controls.js";
import { mountExplanation } from "./use/explanation.js";
import { MODES } from "./use/modes.js";
import { drawLegend, drawTurn, mountTokens } from "./use/output.js";
import { mountSettings } from "./use/settings.js";

/** @param {HTMLElement} root */
export function mount(root) {
  const suggest = latest();
  /** @type {Model} */
  let model;
  /** @type {Mode} */
  let mode;
  /** @type {AbortController | null} */
  let writing = null;
  /** @type {Turn[]} */
  let turns = [];
  let shownAt = ""; // the address

  const title = element("h1");
  const lead = element("p", { class: "lead" });
  const modes = segments("What to do", { chat: "Chat", text: "Continue a text" }, (wanted) =>
    go({ tab: "use", model: model.id, mode: wanted }),
  );
  const prompt = element("textarea", {
    rows: 2,
    dir: "auto",
    name: "prompt",
    onkeydown: submitOnEnter,
    oninput: ({ target }) => kept.set(key("draft"), target.value),
  });
  const chips = element("div", { class: "chips" });
  const untrained = element("p", { class: "notice" });
  const problem = problemLine();
  const command = element("div");
  const button = element("button", { class: "primary" });
  const restart = element(
    "button",
    { type: "button", class: "quiet", onclick: () => begin([]) },
    "New chat",
  );
  const settings = mountSettings();
  const form = element(
    "form",
    { class: "card composer", onsubmit: submit },
    prompt,
    chips,
    element("div", { class: "controls" }, button, restart, settings.main),
    settings.more,
  );
  const output = element("div", { class: "output" });
  const legend = drawLegend();
  const result = element("section", { class: "card result" }, legend, output);
  const explanation = mountExplanation({ branch: typeAndSend, close: () => tokens.choose(null) });
  const tokens = mountTokens(output, (token, index) => {
    explanation.show(token, model);
    remember({ token: index });
  });
  const main = element("div", { class: "main" });
  const page = element(
    "main",
    { class: "page use" },
    element("header", {}, title, modes.node),
    lead,
    untrained,
    element("div", { class: "columns" }, main, explanation.node),
  );
  fill(root, page);

  /** @param {string} what */
  const key = (what) => `${what} ${model.id} ${model.version} ${mode.name}`;

  /** @param {Changes} changes */
  function remember(changes) {
    if (location.hash !== shownAt) return; // the user has gone on elsewhere
    amend(changes);
    shownAt = location.hash;
  }

  /** @param {KeyboardEvent} event */
  function submitOnEnter(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!writing) form.requestSubmit();
  }

  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    if (writing) writing.abort();
    else if (prompt.value.trim() || mode.name === "text") send(prompt.value);
  }

  /** @param {string} text */
  function typeAndSend(text) {
    prompt.value = text;
    send(text);
  }

  /** @param {AbortController | null} controller */
  function setWriting(controller) {
    writing?.abort();
    writing = controller;
    fill(button, writing ? "Stop" : mode.verb).classList.toggle("primary", !writing);
    output.ariaBusy = writing ? "true" : null;
  }

  // Start over, with these turns shown.
  /** @param {Turn[]} earlier */
  function begin(earlier) {
    setWriting(null);
    turns = earlier;
    tokens.clear();
    for (const turn of turns) turn.items.forEach(drawTurn(output, turn, mode, tokens));
    for (const node of [problem, command]) fill(node);
    explanation.show(null, model);
    result.hidden = restart.hidden = !turns.length;
    chips.hidden = turns.length > 0 && mode.name === "chat";
    if (mode.name === "chat") kept.set(key("chat"), turns);
  }

  /** @param {string} text @param {string | null} seed @param {string | null} wantedToken */
  async function send(text, seed = null, wantedToken = null) {
    const chats = mode.name === "chat";
    if (!chats) begin([]);
    const controller = new AbortController();
    setWriting(controller);
    fill(problem);
    /** @type {Turn} */
    const turn = { text, request: mode.request(text, settings.values(), turns), items: [] };
    if (seed) turn.request.seed = Number(seed);
    const first = tokens.count();
    const draw = drawTurn(output, turn, mode, tokens);
    turns.push(turn);
    result.hidden = false;
    restart.hidden = !chats;
    chips.hidden = chats;
    if (chats) {
      prompt.value = "";
      kept.set(key("draft"), "");
    }
    remember({ ...settings.typed(), ...(!chats && { text, drawn: seed, token: null }) });
    let failure = null;
    try {
      for await (const item of stream(
        mode.route,
        { model: model.id, ...turn.request },
        controller.signal,
      )) {
        if ("command" in item) {
          fill(command, item.command && commandLine(item.command));
          turn.seed = item.seed;
          if (!chats) remember({ drawn: item.seed });
          continue;
        }
        const atEnd = result.getBoundingClientRect().bottom < innerHeight;
        turn.items.push(item);
        draw(item);
        if (chats && atEnd) form.scrollIntoView({ block: "nearest" });
      }
    } catch (error) {
      if (!controller.signal.aborted) failure = messageOf(error);
    }
    if (writing !== controller) return; // another request has taken its place
    setWriting(null);
    if (!turn.items.length) {
      begin(turns.slice(0, -1));
      if (chats) prompt.value ||= text;
    }
    fill(problem, failure);
    const hasEnded = turn.items.some((item) => "ends" in item && item.ends);
    if (turn.items.length === turn.request.max_tokens && !hasEnded) {
      output.append(
        element(
          "p",
          { class: "hint" },
          `It stopped at ${turn.items.length} tokens. “More settings” can raise that.`,
        ),
      );
    }
    if (chats) kept.set(key("chat"), turns);
    if (wantedToken !== null) tokens.choose(Number(wantedToken));
    else if (!tokens.isChosen() && explanation.isBeside()) tokens.choose(first);
  }

  async function showSuggestions() {
    fill(chips);
    fill(untrained);
    const found = await suggest("use/suggestions", { model: model.id });
    /** @param {string} text */
    const chip = (text) =>
      element("button", { type: "button", onclick: () => typeAndSend(text) }, text);
    const prompts = !found.prompts.length && found.pretrained ? mode.suggestions : found.prompts;
    fill(chips, prompts.length > 0 && element("small", {}, "Try"), prompts.map(chip));
    const train = element(
      "a",
      { href: addressOf({ tab: "train", example: model.id }) },
      "Train it: that takes a second.",
    );
    fill(
      untrained,
      found.untrained && [
        `${model.name} has only its starting weights, so expect nonsense. `,
        train,
      ],
    );
  }

  /** @param {Place} at @param {Model} facts */
  function show(at, facts) {
    if (location.hash === shownAt && facts.version === model.version) return;
    model = facts;
    shownAt = location.hash;
    mode = MODES[model.kind === "chat" && at.mode === "text" ? "text" : model.kind];
    modes.node.hidden = model.kind !== "chat";
    modes.press(mode.name);
    page.dataset.mode = mode.name;
    fill(title, mode.title(last(model.name.split("/"))));
    fill(lead, mode.lead);
    fill(main, mode.name === "chat" ? [result, problem, form] : [form, problem, result], command);
    prompt.placeholder = prompt.ariaLabel = mode.placeholder;
    prompt.value = at.text ?? kept.get(key("draft")) ?? "";
    settings.show(mode, at, model.generation);
    begin((mode.name === "chat" && kept.get(key("chat"))) || []);
    form.hidden = lead.hidden = explanation.node.hidden = false;
    showSuggestions().catch((error) => {
      form.hidden = lead.hidden = explanation.node.hidden = true; // this model cannot write
      fill(problem, error.message);
    });
    if (at.text !== undefined && mode.name !== "chat") send(at.text, at.drawn, at.token ?? null);
  }

  return { show };
}
