// A line chart, drawn by uPlot in the page's own colours, at the width of its frame.
import { element, present } from "../dom.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

const HEIGHT = 230;
/** @type {Partial<Record<LineStyle, number[]>>} */
const DASHES = { dashed: [5, 4], dotted: [1, 4] };
/** @type {Partial<Record<LineStyle, number>>} */
const WIDTHS = { solid: 2.2, thin: 1.2 };
/** @param {number | null} value */
const compact = (value) =>
  value === null
    ? ""
    : value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @type {Set<Chart>} */
const charts = new Set();
function repaint() {
  for (const chart of charts) chart.plot?.redraw(false, true);
}
new MutationObserver(repaint).observe(document.documentElement, {
  attributeFilter: ["data-theme"],
});
for (const query of ["(prefers-color-scheme: dark)", "print"])
  matchMedia(query).addEventListener("change", repaint);
document.fonts.addEventListener("loadingdone", repaint);

export class Chart {
  /** @type {uPlot | null} */
  plot = null;
  design = ""; // the plot is made anew only when this changes
  until = 0;

  // `placed` is called whenever the axes have moved.
  /** @param {() => unknown} placed */
  constructor(placed) {
    this.probe = element("span");
    this.frame = element("div", { class: "chart" }, this.probe);
    this.placed = placed;
    this.watcher = new ResizeObserver(
      () =>
        this.frame.clientWidth &&
        this.plot?.setSize({ width: this.frame.clientWidth, height: HEIGHT }),
    );
    this.watcher.observe(this.frame);
    charts.add(this);
  }

  // A canvas knows nothing of CSS variables.
  /** @param {string} colour */
  paint(colour) {
    return () => {
      this.probe.style.color = colour;
      return getComputedStyle(this.probe).color;
    };
  }

  /** @param {Curve[]} curves @param {ChartAxes} axes */
  draw(curves, { logarithmic, range, tick = compact, until }) {
    const data = uPlot.join(
      curves.map(({ points }) => [points.map(([x]) => x), points.map(([, y]) => y)]),
    );
    const design = JSON.stringify([
      logarithmic,
      curves.map(({ colour, style }) => [colour, style]),
    ]);
    this.until = until;
    if (design === this.design) return this.plot?.setData(data);
    this.design = design;
    this.plot?.destroy();
    const axis = {
      stroke: this.paint("var(--faint)"),
      font: '12px "Plex Sans", sans-serif',
      ticks: { show: false },
    };
    /** @type {uPlot.Series[]} */
    const series = curves.map(({ colour, style }) => ({
      stroke: this.paint(colour),
      width: WIDTHS[style] ?? 1.6,
      alpha: style === "thin" ? 0.6 : 1,
      dash: DASHES[style]?.map((length) => length * devicePixelRatio),
      cap: "round",
      spanGaps: true,
      points: { show: false },
    }));
    /** @type {uPlot.Range.Function} */
    const xRange = (_plot, low, high) => [
      logarithmic ? low : 0,
      Math.max(high, this.until, logarithmic ? 2 * low : 0) || 1,
    ];
    /** @type {uPlot.Options} */
    const options = {
      width: this.frame.clientWidth || 300,
      height: HEIGHT,
      padding: [8, 16, 0, 0],
      cursor: { show: false },
      legend: { show: false },
      scales: {
        x: { time: false, distr: logarithmic ? 3 : 1, range: xRange },
        y: range ? { range } : {},
      },
      axes: [
        {
          ...axis,
          size: 26,
          space: 60,
          grid: { show: false },
          values: (_plot, ticks) => ticks.map(compact),
        },
        {
          ...axis,
          size: 44,
          space: 36,
          grid: { stroke: this.paint("var(--rule)"), width: 1 },
          values: (_plot, ticks) => ticks.map(tick),
        },
      ],
      series: [{}, ...series],
      hooks: { draw: [() => this.placed()] },
    };
    this.plot = new uPlot(options, data, this.frame);
  }

  // Pixels from the frame's corner.
  // Null for a value that lies off the axis, as 0 does on a logarithmic one.
  /** @param {number} x */
  left(x) {
    const { over, scales, valToPos } = present(this.plot);
    const { min, max } = scales.x;
    if (typeof min !== "number" || typeof max !== "number") return null;
    return x >= min && x <= max ? over.offsetLeft + valToPos(x, "x") : null;
  }

  /** @param {number} y */
  top(y) {
    const { over, valToPos } = present(this.plot);
    return over.offsetTop + valToPos(y, "y");
  }

  destroy() {
    this.watcher.disconnect();
    this.plot?.destroy();
    charts.delete(this);
  }
}
