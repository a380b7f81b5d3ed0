// The figure of one measure: its curves, a marker, and the readings at the marker.
import { element, fill, last } from "../dom.js";
import { count } from "../numbers.js";
import { Chart } from "./chart.js";
import { colourOf } from "./measures.js";

/** @template T @param {T[]} items @param {(item: T) => number} distance */
export const nearest = (items, distance) =>
  items.reduce((best, item) => (distance(item) < distance(best) ? item : best));

export class Curves {
  /** @type {Moment | null} */
  moment = null;
  /** @type {Line[]} */
  lines = []; // those of the measure that some run has
  /** @type {Run[]} */
  runs = [];
  along = "step";

  /** @param {Measure} measure @param {MomentListener} listener */
  constructor(measure, { point, pick }) {
    this.measure = measure;
    this.chart = new Chart(() => this.mark(this.moment));
    this.marks = element("div", { class: "marks" });
    this.readings = element("table", { class: "readings" });
    const { frame } = this.chart;
    frame.append(this.marks);
    frame.setAttribute("role", "img");
    frame.setAttribute("aria-label", measure.title);
    frame.onpointermove = frame.onpointerdown = (event) => point(this.momentAt(event));
    frame.onpointerleave = frame.onpointercancel = () => point(null);
    frame.onpointerup = (event) => pick(this.momentAt(event));
    this.about = element("span");
    const caption = element("figcaption", {}, element("h3", {}, measure.title), this.about);
    this.figure = element(
      "figure",
      { class: "curves" },
      caption,
      frame,
      element("div", { class: "scrolling" }, this.readings),
    );
  }

  /**
   * @param {Measure} measure @param {Run[]} runs
   * @param {{ along: string, logarithmic: boolean }} axes
   */
  draw(measure, runs, { along, logarithmic }) {
    /** @param {Line} line @param {Run} run */
    const isMeasured = (line, run) => run.metrics.some((row) => Number.isFinite(line.of(row, run)));
    const lines = measure.lines.filter((line) =>
      measure.runs.some((n) => isMeasured(line, runs[n])),
    );
    this.measure = measure;
    this.lines = lines;
    this.runs = runs;
    this.along = along;
    fill(this.about, measure.about);
    /** @param {number} n @param {Metrics[]} rows @param {Line} line */
    const curve = (n, rows, { of, style }) => ({
      colour: colourOf(n),
      style,
      points: rows
        .map((row) => [row[along], of(row, runs[n])])
        .filter(([x, y]) => Number.isFinite(y) && (x > 0 || !logarithmic)),
    });
    /** @type {Line} */
    const batches = { label: "batches", of: (row) => row.batch_loss, style: "thin" };
    const curves = measure.runs.flatMap((n) => [
      curve(n, (measure.showsBatches && runs[n].live?.batches) || [], batches),
      ...lines.map((line) => curve(n, runs[n].metrics, line)),
    ]);
    // Every chart spans its runs whole, so the marker has a place even where nothing was measured.
    const until = Math.max(
      ...measure.runs.map((n) => runs[n].live?.expected[along] ?? last(runs[n].metrics)[along]),
    );
    this.chart.draw(curves, { ...measure, logarithmic, until });
  }

  /** @param {MouseEvent} event */
  momentAt({ clientX }) {
    const left = clientX - this.chart.frame.getBoundingClientRect().left;
    const moments = this.measure.runs.flatMap((run) =>
      this.runs[run].metrics.map((row) => ({ run, row })),
    );
    return nearest(moments, ({ row }) =>
      Math.abs((this.chart.left(row[this.along]) ?? Infinity) - left),
    );
  }

  // Each reading is one row of one run's metrics, and names its step.
  /** @param {Moment | null} moment */
  mark(moment) {
    this.moment = moment;
    if (!moment) return;
    const { measure, lines, runs, along, chart } = this;
    const x = moment.row[along];
    const marks = [
      chart.left(x) !== null &&
        element("i", { class: "marker", style: `left: ${chart.left(x)}px` }),
    ];
    const readings = measure.runs.map((n) => {
      const { name, metrics } = runs[n];
      const row =
        n === moment.run ? moment.row : nearest(metrics, (row) => Math.abs(row[along] - x));
      const values = lines.map((line) => line.of(row, runs[n]));
      const left = chart.left(row[along]);
      for (const value of values) {
        if (left === null || !Number.isFinite(value)) continue;
        marks.push(
          element("i", {
            class: "dot",
            style: `left: ${left}px; top: ${chart.top(value)}px; background: ${colourOf(n)}`,
          }),
        );
      }
      const step = `step ${count(row.step)}${x > last(metrics)[along] ? ", its last" : ""}`;
      const cells = values.map((value) =>
        Number.isFinite(value)
          ? element("td", {}, measure.format(value))
          : element("td", { class: "absent" }, "not measured"),
      );
      return element(
        "tr",
        {},
        element(
          "th",
          { scope: "row" },
          runs.length > 1 && element("bdi", { style: `color: ${colourOf(n)}` }, name),
          step,
        ),
        cells,
      );
    });
    const colour = measure.runs.length > 1 ? "var(--faint)" : colourOf(measure.runs[0]);
    /** @param {Line} line */
    const key = ({ label, style }) =>
      element(
        "th",
        { scope: "col" },
        element("i", { style: `border-top: 2px ${style} ${colour}` }),
        label,
      );
    fill(this.readings, element("tr", {}, element("td"), lines.map(key)), readings);
    fill(this.marks, marks);
  }
}
