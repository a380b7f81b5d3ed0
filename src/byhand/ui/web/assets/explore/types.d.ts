// Explore's types: first what Python sends, then what the page makes of it.

// Arrays and formulas: ui/web/packing.py

/** What a list of numbers and a typed array have in common. */
interface Numbers extends Iterable<number> {
  [index: number]: number;
  length: number;
  slice(start?: number, stop?: number): Numbers;
  fill(value: number, start: number, stop: number): unknown;
  map(change: (value: number, n: number) => number): Numbers;
  some(test: (value: number, n: number) => boolean): boolean;
  every(test: (value: number) => boolean): boolean;
  reduce(add: (total: number, value: number, n: number) => number, start: number): number;
}

/** Whole numbers come as `values`. Others come as `bytes`, and get `values` when first read. */
type Packed =
  | { shape: number[]; values: Numbers }
  | { shape: number[]; values?: undefined; type: "f8" | "f4" | "u1"; bytes: string };

type FoldName = "sum" | "max" | "argmax";

type Formula =
  | { number: Packed; constant: boolean }
  | { number: Packed; rest: FoldName; counts: Packed } // it stands for some terms of a long sum
  | { step: string; rows: Packed; columns: Packed; values?: Packed }
  | { apply: string; operands: Formula[] }
  | { which: Packed; operands: Formula[] }
  | { fold: FoldName; term: Formula; counts: Packed };

/** The formula of a block's columns, from `first` on. */
interface FormulaPiece {
  first: number;
  formula: Formula;
}

/** Some rows and columns of a step. */
interface Indices {
  rows: number[];
  columns: number[];
}

interface PackedBlock extends Indices {
  values: Packed;
  before?: Packed | null; // the edits
}

interface Derivation {
  equation: string | null;
  operands: string[];
  chainRule: [label: string, sentence: string][] | null;
}

/** One cell's gradient by the chain rule: a header, and then rows. */
type Chain = string[][];

/** By the number of the axis, and then by index. */
type Labels = Record<string, Record<number, string>>;

type Phase = "forward" | "grad" | "update" | "after";

/** The update's section has no stack, layer or sublayer. */
interface SectionRecord {
  name: string;
  title: string;
  phase: Phase;
  stack?: string;
  layer?: number | null;
  sublayer?: string;
  run?: number;
}

/** `section`, `about` and the axes are places in the scene's other lists. */
type StepRecord = [
  name: string,
  kind: string,
  section: number,
  head: number | null,
  about: number,
  isGiven: boolean,
  isWhole: boolean,
  rows: number,
  columns: number,
  vocabulary: number | null,
];

// The first screen: ui/web/overview.py

/** A sublayer, or the input, or the final norm. Its fields name steps. */
interface PartRecord {
  section: string;
  end: string;
  heads: string[];
  mixers: string[];
  copies: boolean;
  hidden: string | null;
  norm: string | null;
  residual: string | null;
}

interface BeamCandidate {
  tokens: string[];
  text: string;
  log_probability: number;
  ended: boolean;
  chosen: boolean;
}

/** How a function is written, how tightly it binds, and how tightly each operand must. */
type NotationRule = [template: string, binding: number, needs: number[]];

type Voter = [step: string, start: number, stop: number, section: string, head: number | null];

interface Tally {
  token: NamedToken;
  rival: NamedToken;
  margin: number;
  votes: number[];
  voters: Voter[];
}

interface PositionTable {
  kind: "sinusoidal" | "rotary" | "learned";
  step: string;
  read: number;
  values: Packed;
}

interface InputTables {
  embeddings: (EmbeddingMap & { step: string; stack: string })[];
  positions: PositionTable | null;
}

interface SceneData {
  model: string;
  text: string;
  target: string | null;
  asking: number;
  readsText: boolean;
  isOwnTarget: boolean;
  predictsNext: boolean;
  lesson: string | null;
  cautions: string[];
  steps: StepRecord[];
  sections: SectionRecord[];
  abouts: string[];
  axes: { size: number; tokens: boolean; labels: string[] | null }[];
  parts: PartRecord[];
  search: BeamCandidate[][];
  translations: BeamCandidate[];
  words: { legend: string; alignment: string; search: string };
  notation: { rules: Record<string, NotationRule>; decimals: number; masked: number };
  update: false | [optimizer: string, lr: number];
  // A page that recomputes works these out for itself.
  sketches?: Record<string, Packed>;
  next?: Bar[][];
  // Only a saved page has these.
  labels?: Labels;
  walkthrough?: string[];
  // Only the studio sends these.
  ids?: number[];
  continued?: string | null;
  losses?: number[];
  changes?: Record<string, number> | null;
  sketchesBefore?: Record<string, Packed>;
  lossBefore?: number | null;
}

// A saved page: ui/web/page.py

interface SavedStep extends PackedBlock, Derivation {
  formulas: FormulaPiece[];
  example?: Cell;
  chain?: Chain | null;
}

interface SavedData extends SceneData {
  contents: Record<string, SavedStep>;
  tables: InputTables | null;
  tour: string | null;
  recomputes: boolean;
  abridged: string | null;
  remarks: string[];
  opensAt: Place;
  // A page with no logits has none of these.
  voters?: Voter[];
  path?: string[];
  layerOutputs?: string[];
  lenses?: Record<number, Bar[][]>;
  tallies?: Record<number, Omit<Tally, "voters">>;
}

// The studio: studio/explore.py and studio/poke.py

interface LiveData extends SceneData {
  vocabulary: string[];
  isUntrained: boolean;
  builtin: string | null;
}

interface Example {
  model: string;
  text: string | null;
  target: string | null;
  ids: number[];
}

interface SceneRequest extends Example {
  edits: Edit[];
  reach: Phase; // the last phase that is wanted
  optimizer?: string;
  lr?: number;
}

/** It sets the cells from the first of `rows` up to the second, and likewise of `columns`. */
interface Assignment extends Indices {
  name: string;
  value: number;
}

interface Edit {
  assign?: Assignment[];
  learn?: {
    text: string;
    target: string | null;
    ids?: number[];
    optimizer: string;
    lr: number;
    steps: number;
  };
}

/** What each route answers. studio/types.d.ts adds the other tabs' routes. */
interface Replies {
  "explore/overview": LiveData;
  "explore/steps": { found: (PackedBlock & Derivation)[]; labels: Labels };
  "explore/block": { found: PackedBlock; labels: Labels };
  "explore/cell": {
    found: PackedBlock & { formulas: FormulaPiece[]; chain: Chain | null };
    labels: Labels;
  };
  "explore/find": number | null;
  "explore/lens": Bar[][];
  "explore/votes": Tally;
  "explore/tables": InputTables;
  "explore/model": string;
}

type Post = <Path extends keyof Replies>(
  path: Path,
  values?: object,
  signal?: AbortSignal,
) => Promise<Replies[Path]>;

// What the page makes of it

type SavedScene = import("./saved-scene.js").SavedScene;
type LiveScene = import("./live-scene.js").LiveScene;
type Scene = SavedScene | LiveScene;
type Block = import("./scene.js").Block;
type Explorer = import("./explorer.js").Explorer;
type Poke = import("./poke.js").Poke;
type Router = import("./places.js").Router;
type Link = Router["link"];

type AxisName = "rows" | "columns";

interface Axis {
  size: number;
  tokens: boolean;
  labels: Record<number, string>; // those that are known so far
}

interface Section extends SectionRecord {
  steps: Step[];
}

/** One matrix of the calculation. */
interface Step {
  name: string;
  kind: string;
  section: Section;
  head: number | null;
  about: string;
  isGiven: boolean; // and not computed
  isWhole: boolean; // it holds whole numbers
  rows: Axis;
  columns: Axis;
  vocabulary: Axis | null; // of a step that holds ids
}

interface Part extends Omit<PartRecord, "section"> {
  section: Section;
}

/** Each step's numbers, by its name. */
type StepValues = Map<string, Numbers>;

/** Rough numbers for the first screen. */
interface Sketch {
  rows: number;
  columns: number;
  at: (row: number, column: number) => number;
}

interface StepSummary extends Derivation {
  block: Block;
  example?: Cell;
}

/** A cell's value, and its formula, whose arrays are to be read at `index`. */
interface WorkedCell {
  value: number;
  before?: number;
  formula?: Formula;
  index: number[];
  chain?: Chain | false | null;
  hasAllTerms: boolean;
}

/** One cell's formula, with a number at each leaf. A leaf that is a cell of a step has `source`. */
type Tree = Leaf | { apply: string; operands: Tree[] } | { fold: FoldName; operands: Tree[] };

interface CellOfStep {
  step: Step;
  row: number;
  column: number;
}

/** The cells of one step that some arithmetic reads, and the colour that they are written in. */
interface OperandUse {
  colour: string;
  cells: Cell[];
}

interface Leaf {
  value: number;
  source?: CellOfStep;
  isConstant?: boolean;
  rest?: { fold: FoldName; count: number };
}

/** Some arithmetic as it is written, and how tightly it binds. */
interface Written {
  parts: Child;
  binding: number;
}

interface LayerName {
  stack?: string;
  layer?: number | null;
}

/** What an address names. The level is "missing" if there is no such thing. */
interface Where extends LayerName {
  level: "model" | "layer" | "part" | "step" | "missing";
  phase: Phase;
  section?: Section;
  step?: Step;
  cell?: Cell;
}

/** What one Undo takes back. */
interface UndoEntry {
  title: string;
  edits: Edit[];
}

/** It gives Explore its scenes, and says what may be done with them. */
interface Host {
  heading: HTMLElement;
  open(place: Place, poke: Poke): Scene | Promise<Scene | null>;
  remarks(scene: Scene, explorer: Explorer): Child[];
  canEdit(scene: Scene): boolean;
  canLearn(scene: Scene): boolean;
  tourName(scene: Scene): string | null;
  // Only the studio has these.
  scene?: Scene | null;
  choosesOptimizer?: boolean;
  canFetchMore?(scene: Scene): boolean;
  isLarge?(): boolean;
  isStale?(place: Place): boolean;
  typed?(): Changes;
  saveModel?(scene: Scene, name: string): Promise<Child>;
  savePage?(scene: Scene): Promise<Child>;
}

interface TourStop {
  at?: string;
  look: string; // a selector
  poke?: boolean;
  title: string;
  say: string;
}

/** A row's or a column's heading. */
interface Heading {
  label: string;
  isToken: boolean;
  followsGap?: boolean;
}

/** A column of the flow picture. It takes a share of any spare room in proportion to `grow`. */
type FlowColumn = { width: number; grow?: number; part?: Part; layer?: number | null } & (
  | { kind: "gap" | "tokens" | "losses" | "predictions" }
  | { kind: "matrix"; name: string; label?: string }
  | { kind: "pill"; name: string; label: string; part: Part }
  | { kind: "sublayer"; part: Part }
);

type Placed<Kind = string> = FlowColumn & { kind: Kind; x: number };

/** One head or, if null, their mean; and whether to leave out the attention sink. */
interface CurveChoice {
  head: number | null;
  skipsFirst: boolean;
}
