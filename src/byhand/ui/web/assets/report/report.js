// The curves of some runs, and the model forming, all at the moment that one slider chooses.
// A saved report shows its runs once. The studio shows them again as they grow. A run that is
// training has `live`: where it is `expected` to end, the losses of its `batches`, and a `sample`.
import { element, fill } from "../dom.js";
import { count } from "../numbers.js";
import { Curves, nearest } from "./curves.js";
import { mountForming } from "./forming.js";
import { measuresOf } from "./measures.js";

const AXES = { step: "steps", tokens: "tokens", seconds: "seconds" };

/** @param {HTMLElement} root */
export function mountReport(root) {
  /** @type {Run[]} */
  let runs = [];
  /** @type {Map<string, Curves>} */
  let figures = new Map();
  /** @type {Moment | null} */
  let pointed = null; // the moment under the pointer
  let playing = 0; // the timer

  const options = Object.entries(AXES).map(([value, label]) => element("option", { value }, label));
  const along = element("select", { name: "along", onchange: drawCurves }, options);
  const logarithmic = element("input", {
    type: "checkbox",
    name: "logarithmic",
    onchange: drawCurves,
  });
  const chooser = element("select", {
    name: "run",
    "aria-label": "Run",
    onchange: () => choose(Infinity),
  });
  const slider = element("input", {
    type: "range",
    name: "moment",
    min: 0,
    "aria-label": "Moment of training",
    oninput: ({ target }) => choose(target.valueAsNumber),
  });
  const button = element("button", { class: "play", onclick: () => play(!playing) }, "Replay");
  const now = element("output");
  const grid = element("div", { class: "pictures" });
  const forming = mountForming(choose);
  const axes = [
    element("label", {}, "Along ", along),
    element("label", {}, logarithmic, " logarithmic"),
  ];
  const timeline = element("div", { class: "controls timeline" }, chooser, button, slider, now);
  root.classList.add("report");
  fill(root, timeline, grid, element("p", { class: "controls axes" }, axes), forming.node);

  const run = () => runs[chooser.selectedIndex];
  // The rows of metrics at which the slider stops. A copy of a model has no snapshots.
  /** @param {Run} run */
  const stops = ({ snapshots, metrics }) =>
    snapshots.length ? snapshots.map(({ number }) => metrics[number]) : metrics;

  function mark() {
    const moment = pointed ?? {
      run: chooser.selectedIndex,
      row: stops(run())[slider.valueAsNumber],
    };
    for (const figure of figures.values()) figure.mark(moment);
  }

  /** @param {number} index */
  function moveTo(index) {
    const end = stops(run()).length - 1;
    slider.max = String(end);
    slider.value = String(Math.min(index, end));
    slider.ariaValueText = now.value = `step ${count(stops(run())[slider.valueAsNumber].step)}`;
    forming.show(run(), run().snapshots[slider.valueAsNumber]);
    mark();
  }

  /** @param {number} index */
  function choose(index) {
    play(false);
    moveTo(index);
  }

  /** @param {number} step */
  const indexNear = (step) =>
    stops(run()).indexOf(nearest(stops(run()), (row) => Math.abs(row.step - step)));

  /** @type {MomentListener} */
  const pointer = {
    point(moment) {
      pointed = moment;
      mark();
    },
    pick(moment) {
      if (timeline.hidden) return;
      pointed = null;
      chooser.selectedIndex = moment.run;
      choose(indexNear(moment.row.step));
    },
  };

  /** @param {boolean} wanted */
  function play(wanted) {
    clearInterval(playing);
    button.textContent = wanted ? "Pause" : "Replay";
    const advance = () =>
      slider.value === slider.max ? play(false) : moveTo(slider.valueAsNumber + 1);
    playing = wanted ? setInterval(advance, 350) : 0;
    if (wanted && slider.value === slider.max) moveTo(0);
  }

  function drawCurves() {
    const measures = measuresOf(runs);
    const wanted = new Map(
      measures.map((measure) => [
        measure.key,
        figures.get(measure.key) ?? new Curves(measure, pointer),
      ]),
    );
    if ([...wanted.keys()].join() !== [...figures.keys()].join()) {
      for (const [key, { chart }] of figures) if (!wanted.has(key)) chart.destroy();
      fill(
        grid,
        [...wanted.values()].map(({ figure }) => figure),
        forming.sample,
      );
    }
    figures = wanted;
    for (const measure of measures)
      figures
        .get(measure.key)
        ?.draw(measure, runs, { along: along.value, logarithmic: logarithmic.checked });
  }

  // The slider keeps its step or, if it is at the end, follows the run.
  /** @param {Run[]} given */
  function show(given) {
    const same = given.map(({ name }) => name).join("/") === runs.map(({ name }) => name).join("/");
    timeline.hidden = given.some(({ live }) => live);
    const step =
      same && !timeline.hidden && slider.value !== slider.max
        ? stops(run())[slider.valueAsNumber].step
        : null;
    runs = given;
    if (!same) {
      play(false);
      pointed = null;
      fill(
        chooser,
        runs.map(({ name }) => element("option", {}, name)),
      ).hidden = runs.length < 2;
    }
    drawCurves();
    moveTo(step === null ? Infinity : indexNear(step));
  }

  return { show };
}
