// The list of the workspace's runs.
import { element, fill } from "../../dom.js";
import { count, percent } from "../../numbers.js";
import { addressOf } from "../address.js";

/** @param {RunState} state */
export const isRunning = (state) => ["starting", "training", "stopping"].includes(state);

/** @param {RunState} state */
export const drawState = (state) =>
  element("span", { class: `state ${isRunning(state) ? "running" : state}` }, state);

/** @param {RunSummary} run */
function result({ step, loss, scores }) {
  if (loss === null) return "";
  const accuracy = scores.unseen_accuracy ?? scores.accuracy;
  if (accuracy !== undefined) return `${count(step)} steps, ${percent(accuracy)} right`;
  return `${count(step)} steps, ${"bleu" in scores ? `BLEU ${scores.bleu.toFixed(1)}` : `loss ${loss.toFixed(3)}`}`;
}

/** @param {HTMLElement} node @param {RunSummary[]} runs */
export function drawRuns(node, runs) {
  /** @param {RunSummary} run */
  const line = (run) =>
    element(
      "a",
      { href: addressOf({ tab: "train", run: run.name }) },
      element("bdi", {}, run.name),
      element("small", {}, result(run)),
      drawState(run.state),
    );
  fill(node, runs.length > 0 && [element("h2", {}, "Your runs"), runs.map(line)]);
}
