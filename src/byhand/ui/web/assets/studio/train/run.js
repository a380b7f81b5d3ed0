// One run's page. It only watches: the run goes on without it.
import { element, fill } from "../../dom.js";
import { count } from "../../numbers.js";
import { mountReport } from "../../report/report.js";
import { addressOf, amend, place } from "../address.js";
import { download, latest, post } from "../api.js";
import { commandLine, problemLine } from "../controls.js";
import { drawState, isRunning } from "./runs.js";

const POLL_EVERY = 300; // milliseconds

/** @param {number} seconds */
function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 100) return `${Math.ceil(seconds)} s`;
  return minutes < 100 ? `${minutes} min` : `${(minutes / 60).toFixed(1)} h`;
}

/** @param {HTMLElement} root */
export function mountRun(root) {
  const [watch, watchOther, askHoldings] = [latest(), latest(), latest()];
  let name = "";
  let timer = 0;
  /** @type {RunStatus | null} */
  let status = null;
  /** @type {Run | null} */
  let report = null;
  /** @type {Run | null} */
  let other = null; // the report that it is compared with

  const title = element("h1");
  const state = element("span", { role: "status" });
  const actions = element("div", { class: "controls" });
  const bar = element("progress", { max: 1, "aria-label": "Progress" });
  const pace = element("p", { class: "pace" });
  const problem = problemLine();
  const facts = element("div", { class: "facts" });
  const notes = element("div");
  const command = element("div");
  const compare = element("select", {
    name: "with",
    "aria-label": "Compare with another run",
    onchange: compareWith,
  });
  const pictures = element("div");
  const view = mountReport(pictures);
  const back = element("a", { href: "#train", class: "back" }, "← New run, and all runs");
  fill(
    root,
    back,
    element("header", {}, element("div", {}, title, state), actions),
    bar,
    pace,
    facts,
    problem,
    notes,
    pictures,
    command,
  );

  /** @template T @param {Promise<T>} request */
  const attempt = (request) =>
    request.catch((error) => {
      fill(problem, error.message);
      return null;
    });

  /** @param {"train/stop" | "train/resume"} route */
  async function act(route) {
    fill(problem);
    if (await attempt(post(route, { name }))) poll();
  }

  /** @param {RunStatus} run */
  function drawActions(run) {
    const model = `run:${name}`;
    /** @param {string} text @param {() => unknown} onclick */
    const button = (text, onclick, kind = "") => element("button", { class: kind, onclick }, text);
    /** @param {string} text @param {string} tab */
    const link = (text, tab, kind = "") =>
      element("a", { class: `button ${kind}`, href: addressOf({ tab, model }) }, text);
    const save = () =>
      attempt(download("train/report", { names: other ? [name, other.name] : [name] }));
    const hadFocus = actions.contains(document.activeElement);
    if (isRunning(run.state)) {
      fill(
        actions,
        run.state === "stopping"
          ? element("button", { "aria-disabled": "true" }, "Saving…")
          : button("Stop", () => act("train/stop")),
      );
    } else {
      const resume = run.resumable && button("Resume", () => act("train/resume"), "primary");
      fill(
        actions,
        resume,
        report && [
          link("Try it", "use", resume ? "" : "primary"),
          link("Explore it", "explore"),
          button("Save the report", save),
          compare,
        ],
      );
    }
    const first = actions.firstChild;
    if (hadFocus && first instanceof HTMLElement) first.focus();
  }

  // What changes only when the run starts, stops or ends.
  /** @param {RunStatus} run */
  function drawChange(run) {
    const running = isRunning(run.state);
    fill(state, drawState(run.state));
    drawActions(run);
    bar.hidden = pace.hidden = !running;
    const saved = running ? null : report;
    // Here there is a button in place of --resume.
    const shown = saved?.facts.filter((fact) => !fact.includes("--resume"));
    fill(
      facts,
      shown?.map((fact) => element("span", {}, `${fact} `)),
    );
    if (!running && !report && !run.error)
      fill(facts, "It was stopped before its first step, so there is nothing to keep.");
    fill(
      command,
      saved && run.command && commandLine(run.command, "To repeat this run from a terminal"),
    );
    if (run.error) fill(problem, run.error);
  }

  /** @param {RunStatus} run */
  function drawProgress(run) {
    const now = run.pace;
    fill(
      notes,
      isRunning(run.state) &&
        !now &&
        run.notes.map((note) => element("p", { class: "hint" }, note)),
    );
    if (!now) {
      bar.removeAttribute("value");
      return fill(pace, "Reading the data, and setting up the model.");
    }
    bar.value = now.step / now.steps;
    const parts = [
      `step ${count(now.step)} of ${now.fixed ? "" : "about "}${count(now.steps)}`,
      `training loss ${now.batch_loss.toFixed(3)}`,
      `${count(Math.round(now.tokens_per_second))} tokens a second`,
      `${duration(now.seconds_left)} left`,
    ];
    fill(
      pace,
      parts.map((part) => element("span", {}, part)),
      element("small", {}, "You can close this page: training goes on."),
    );
  }

  /** @param {RunStatus} run */
  function drawPictures(run) {
    pictures.hidden = !report;
    if (!report) return;
    const now = run.pace;
    let live = null;
    if (now) {
      const expected = {
        step: now.steps,
        tokens: (now.tokens * now.steps) / now.step,
        seconds: now.seconds + now.seconds_left,
      };
      live = { expected, batches: run.curve, sample: run.sample };
    }
    view.show([{ ...report, live }, ...(other ? [other] : [])]);
  }

  async function poll() {
    clearTimeout(timer);
    const run = await attempt(watch("train/watch", { name, version: status?.version }));
    if (!run) {
      bar.hidden = pace.hidden = true;
      return;
    }
    const hasNews = run.version !== status?.version || run.error !== status?.error;
    const changed = run.state !== status?.state || (!isRunning(run.state) && hasNews);
    status = run;
    report = run.report ?? (run.version ? report : null);
    if (changed) drawChange(run);
    drawProgress(run);
    drawPictures(run);
    if (isRunning(run.state)) timer = setTimeout(poll, POLL_EVERY);
    else if (report) settle();
  }

  // The other tabs now open on this model.
  function settle() {
    attempt(listOthers());
    if (place().model !== `run:${name}`)
      location.replace(addressOf({ ...place(), model: `run:${name}` }));
  }

  async function listOthers() {
    const { runs } = await askHoldings("train/holdings");
    const options = runs
      .filter((each) => each.name !== name && !isRunning(each.state))
      .map((each) => element("option", { value: each.name }, each.name));
    fill(compare, element("option", { value: "" }, "Compare with…"), options).hidden =
      !options.length;
    compare.value = place().with ?? "";
  }

  /** @param {string} [wanted] */
  async function showOther(wanted) {
    watchOther.cancel();
    const found = wanted ? await attempt(watchOther("train/watch", { name: wanted })) : null;
    other = found?.report ?? null;
    if (status) drawPictures(status);
  }

  function compareWith() {
    amend({ with: compare.value || null });
    showOther(compare.value);
  }

  return {
    /** @param {Place} at */
    show(at) {
      if (at.run !== name) {
        name = at.run ?? "";
        status = report = other = null;
        for (const node of [state, actions, facts, notes, command, problem]) fill(node);
        pictures.hidden = bar.hidden = pace.hidden = compare.hidden = true;
      }
      fill(title, name);
      showOther(at.with);
      poll();
    },
    hide() {
      clearTimeout(timer);
      watch.cancel();
    },
  };
}
