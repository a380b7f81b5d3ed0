// The report's types: first what Python sends, then what the page makes of it.

// ui/web/report.py

/** What was measured at one step. Which other measures it has depends on the kind of data. */
interface Metrics {
  step: number;
  tokens: number;
  seconds: number;
  [measure: string]: number;
}

interface Snapshot {
  number: number; // of its row of metrics
  step: number;
  samples: string[];
  next: NextTokens[];
  attention: AttentionLayer[];
  embeddings: EmbeddingMap;
}

interface Run {
  name: string;
  facts: string[];
  command: string;
  metrics: Metrics[];
  snapshots: Snapshot[];
  best_step: number;
  vocabulary: number;
  vocabulary_key: number;
  data_key: number;
  tokens_per_character: number | null;
  /** The studio adds this while the run is training. */
  live?: { expected: Metrics; batches: Batch[]; sample: Sample | null } | null;
}

/** The loss on the latest training batches. */
type Batch = Record<"step" | "tokens" | "seconds" | "batch_loss", number>;

type Sample = [step: number, text: string];

// What the page makes of it

/** The number of a run, and one row of its metrics. */
interface Moment {
  run: number;
  row: Metrics;
}

/** `point` follows the pointer, with null when it leaves. `pick` is a click or a tap. */
interface MomentListener {
  point(moment: Moment | null): void;
  pick(moment: Moment): void;
}

type LineStyle = "solid" | "dashed" | "dotted" | "thin";

interface Line {
  label: string;
  style: LineStyle;
  of: (row: Metrics, run: Run) => number;
}

/** What one chart shows. */
interface Measure {
  title: string;
  about: string;
  runs: number[];
  lines: Line[];
  format: (value: number) => string;
  tick?: (value: number) => string;
  range?: [number, number];
  showsBatches?: boolean;
}

interface Curve {
  colour: string;
  style: LineStyle;
  points: number[][]; // [x, y], in the order of x
}

interface ChartAxes extends Pick<Measure, "tick" | "range"> {
  logarithmic: boolean;
  until: number; // the x axis reaches this at least
}
