// The model at one moment of training: the pictures of a snapshot, and the samples up to the end.
import { element, fill } from "../dom.js";
import { count } from "../numbers.js";
import { drawAttention, drawEmbeddings, drawNextTokens } from "../pictures.js";

/** @param {(index: number) => void} choose */
export function mountForming(choose) {
  const heading = element("h2");
  const next = element("div");
  const attention = element("div", { class: "attention" });
  const embeddings = element("div");
  const samples = element("table", { class: "samples" });
  /** @param {string} kind @param {string} title @param {Child} about @param {Child} content */
  const figure = (kind, title, about, content) =>
    element(
      "figure",
      { class: kind },
      element("figcaption", {}, element("h3", {}, title), about),
      content,
    );
  const samplesFigure = figure(
    "wide",
    "Samples over time",
    "What it wrote at each moment.",
    samples,
  );
  const sampleAbout = element("span");
  const sampleText = element("p", { dir: "auto" });
  const sample = figure("sample", "What it writes", sampleAbout, sampleText);
  const pictures = element(
    "div",
    { class: "pictures" },
    figure(
      "",
      "Predictions",
      "Always for the same text. Choose a token to see what is expected after it.",
      next,
    ),
    embeddings,
    figure(
      "wide",
      "Attention",
      "One map for each head. A row's token draws on the columns' tokens.",
      attention,
    ),
    samplesFigure,
  );
  const node = element("section", { class: "forming" }, heading, pictures);
  /** @type {{ run: Run, snapshot: Snapshot } | null} */
  let shown = null;
  /** @type {number | null} */
  let position = null; // of the token whose predictions are shown

  /** @param {Run} run */
  function list({ snapshots, best_step }) {
    /** @param {Snapshot} snapshot @param {number} index */
    const line = ({ step, samples }, index) => {
      const button = element(
        "button",
        { class: "quiet", onclick: () => choose(index) },
        `step ${count(step)}`,
      );
      const kept = step === best_step && element("small", {}, "the best");
      return (
        samples.length > 0 &&
        element(
          "tr",
          { "data-step": step },
          element("th", {}, button, kept),
          element("td", {}, samples.join("\n").trim()),
        )
      );
    };
    samplesFigure.hidden = !fill(samples, snapshots.map(line)).rows.length;
  }

  /** @param {Run} run @param {Snapshot} snapshot */
  function showSample({ name, live }, snapshot) {
    const [step, text] = live?.sample ?? [snapshot.step, snapshot.samples.join("\n")];
    fill(
      sampleAbout,
      text
        ? `A sample from ${name}, at step ${count(step)}.`
        : `There is no sample from step ${count(step)}.`,
    );
    if (sampleText.textContent !== text.trim()) fill(sampleText, text.trim());
  }

  /** @param {Run} run @param {Snapshot} [snapshot] */
  function show(run, snapshot) {
    node.hidden = sample.hidden = !snapshot;
    if (!snapshot) return;
    showSample(run, snapshot);
    if (snapshot === shown?.snapshot) return;
    if (run.name !== shown?.run.name) position = null;
    if (run.snapshots !== shown?.run.snapshots) list(run);
    shown = { run, snapshot };
    // A task is scored only on its answer, so start where that begins.
    const firstScored = snapshot.next.findIndex(({ bars }) => bars.some((bar) => bar.right));
    position ??= firstScored > 0 ? firstScored : snapshot.next.length - 1;
    fill(heading, `Inside ${run.name}, at step ${count(snapshot.step)}`);
    fill(
      next,
      drawNextTokens(snapshot.next, position, (chosen) => (position = chosen)),
    );
    fill(attention, drawAttention(snapshot.attention));
    fill(embeddings, drawEmbeddings(snapshot.embeddings, "Embeddings"));
    for (const line of samples.rows)
      line.ariaCurrent = String(Number(line.dataset.step) === snapshot.step);
  }

  return { node, sample, show };
}
