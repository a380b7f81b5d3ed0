// What is measured in training, and which runs may share a chart of it.
import { count, percent } from "../numbers.js";

/** @param {number} run */
export const colourOf = (run) =>
  run < 4 ? `var(--colour${run})` : `oklch(62% 0.16 ${run * 137}deg)`;

/** @param {number} value */
const loss = (value) => (value < 0.01 && value > 0 ? value.toPrecision(2) : value.toFixed(3));
/** @param {string} key @param {string} label @param {LineStyle} style @returns {Line} */
const line = (key, label, style = "solid") => ({ label, style, of: (row) => row[key] });

/** @type {Line} */
const PER_CHARACTER = {
  label: "validation",
  style: "solid",
  of: (row, run) => row.held_back_loss * (run.tokens_per_character ?? 0),
};

/** @param {Run[]} runs */
export function measuresOf(runs) {
  /** @param {string} key */
  const having = (key) =>
    runs.flatMap(({ metrics }, n) => (metrics.some((row) => key in row) ? n : []));
  /** @param {number[]} numbers @param {"vocabulary_key" | "data_key"} key */
  const groups = (numbers, key) =>
    [...new Set(numbers.map((n) => runs[n][key]))].map((value) =>
      numbers.filter((n) => runs[n][key] === value),
    );
  const byVocabulary = groups([...runs.keys()], "vocabulary_key");
  /** @param {string} title @param {number[]} numbers */
  const titled = (title, [first]) =>
    byVocabulary.length > 1
      ? `${title}, over a vocabulary of ${count(runs[first].vocabulary)}`
      : title;
  const comparable = groups(having("held_back_loss"), "data_key").filter(
    (numbers) => groups(numbers, "vocabulary_key").length > 1,
  );
  const isLive = runs.some(({ live }) => live);

  /** @type {Measure[]} */
  const measures = [
    {
      title: "Accuracy",
      about: `The share of answers that are exactly right.${having("seen_accuracy").length ? " A gap between seen and unseen is memorising." : ""}`,
      runs: [...having("seen_accuracy"), ...having("accuracy")],
      lines: [
        line("unseen_accuracy", "unseen"),
        line("seen_accuracy", "seen", "dashed"),
        line("accuracy", "validation"),
      ],
      format: percent,
      tick: (share) => `${Math.round(100 * share)}%`,
      range: [0, 1],
    },
    ...comparable.map((numbers) => ({
      title: "Loss per character",
      about: "On the same validation text, so it compares models whose tokens differ.",
      runs: numbers,
      lines: [PER_CHARACTER],
      format: loss,
    })),
    ...byVocabulary.map((numbers) => ({
      title: titled("Loss", numbers),
      about: `How surprised the model is by each next token: −ln p. ${isLive ? "The thin line is on the training batches." : "Lower is better. The training loss is the mean since the point before."}`,
      runs: numbers,
      lines: [
        line("held_back_loss", "validation"),
        line("corpus_loss", "whole corpus"),
        ...(isLive ? [] : [line("train_loss", "training", "dashed")]),
      ],
      format: loss,
      showsBatches: true,
    })),
    ...groups(having("answer_loss"), "vocabulary_key").map((numbers) => ({
      title: titled("Loss on the answers", numbers),
      about: "Only the tokens that answer a question count.",
      runs: numbers,
      lines: [line("answer_loss", "answers")],
      format: loss,
    })),
    {
      title: "Translation quality",
      about: "How well greedy translations match the validation set's, from 0 to 100.",
      runs: having("bleu"),
      lines: [line("bleu", "BLEU"), line("chrf", "chrF", "dotted")],
      format: (score) => score.toFixed(1),
    },
  ];
  return measures
    .filter((measure) => measure.runs.length)
    .map((measure) => ({ ...measure, key: `${measure.title} ${measure.runs}` }));
}
