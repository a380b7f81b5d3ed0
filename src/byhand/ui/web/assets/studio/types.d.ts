// The studio's types: first what its routes answer, then what the page makes of it.

interface Replies {
  models: { models: ListedModel[]; first: string | null };
  "models/open": Model;
  "patch/example": PatchPrompts;
  "patch/table": PatchTable;
  "practice/open": Exercise;
  "practice/mark": Marks;
  "practice/hint": Hint;
  "train/holdings": Holdings;
  "train/preview": Preview;
  "train/start": { name: string };
  "train/stop": { name: string };
  "train/resume": { name: string };
  "train/watch": RunStatus;
  "use/suggestions": { prompts: string[]; pretrained: boolean; untrained: boolean };
}

// studio/shell.py

interface ListedModel {
  id: string;
  name: string;
  group: "named" | "run" | "builtin" | "hub";
}

type ModelKind = "text" | "chat" | "translator" | "task" | "classifier";

interface Model {
  id: string;
  name: string;
  kind: ModelKind;
  parameters: number;
  vocabulary: number;
  generation: Record<string, number | null>; // its own defaults
  version: string; // it changes when a run is saved again
}

// studio/patch.py

type PatchPrompts = Record<"clean" | "corrupted" | "right" | "wrong", string>;

interface PatchTable {
  title: string;
  legend: string;
  command: string;
  untrained: boolean;
  over: string;
  clean: number;
  corrupted: number;
  rows: string[];
  columns: string[];
  names: string[][];
  values: (number | null)[][];
  shades: number[][];
}

// studio/practice.py

interface ExerciseStep {
  name: string;
  title: string;
  rows: Heading[];
  columns: Heading[];
  isTokens: boolean;
  uses: string[];
  about: string;
  equation: string | null;
  constants: string | null;
}

interface GivenStep extends ExerciseStep {
  cells: string[][];
}

interface Topic {
  id: string;
  group: string;
  title: string;
}

interface Exercise {
  topics: Topic[];
  topic: string;
  text: string | null;
  target: string | null;
  legend: string;
  givens: GivenStep[];
  blanks: ExerciseStep[];
}

interface Marks {
  steps: Record<string, { cells: string[][]; remark: string | null }>;
  unreadable: Record<string, Cell[]>;
  earned: Record<string, number>;
}

interface Hint {
  place: string;
  used: [step: string, row: number, column: number][];
  sentences: [label: string, sentence: string][];
  arithmetic: string;
  answer: string;
}

// studio/train.py

type RunState = "starting" | "training" | "stopping" | "stopped" | "finished" | "failed";

interface RunSummary {
  name: string;
  state: RunState;
  step: number;
  loss: number | null;
  scores: Record<string, number>;
}

interface Holdings {
  runs: RunSummary[];
  files: string[];
  upload_limit: number;
}

/** What a dry run found. */
interface Plan {
  kind: string;
  preview: string[];
  tokens: number;
  validation_tokens: number;
  parameters: number;
  architecture: {
    layers: number;
    encoder_layers: number;
    causal: boolean;
    width: number;
    context: number;
    vocabulary: number;
  };
}

interface Preview {
  name: string;
  command: string;
  takes_time: boolean;
  table: [name: string, cells: string[]][] | null;
  has_header: boolean;
  notes: string[];
  plan: Plan | null;
  problem: string | null;
  needs_columns: boolean;
}

interface Pace {
  step: number;
  steps: number; // an estimate, until it is `fixed`
  fixed: boolean;
  tokens: number;
  seconds: number;
  seconds_left: number;
  tokens_per_second: number;
  batch_loss: number;
}

interface RunStatus {
  state: RunState;
  version: string | null;
  report: Run | null; // null too if the page has this version already
  command: string | null;
  resumable: boolean;
  error: string | null;
  notes: string[];
  pace: Pace | null;
  curve: Pace[];
  sample: Sample | null;
}

// studio/use.py and generation/choices.py

/** A token's probability at each stage of sampling. */
type Stage = "probability" | "tempered" | "final";

interface Candidate extends Record<Stage, number> {
  id: number;
  rank: number;
  logit: number;
  penalised: number | null;
  start: number; // its part of the line from 0 to 1 is start to start + final
  cut_by: string | null;
}

interface Choice {
  id: number;
  text: string;
  candidates: Candidate[];
  sampling: {
    temperature: number;
    top_k: number | null;
    top_p: number | null;
    min_p: number | null;
    repetition_penalty: number;
  };
  kept: number;
  number: number; // the random one
  context: number[];
}

interface PartialTranslation {
  ids: number[];
  log_probability: number;
}

interface Translation {
  text: string;
  score: number;
  complete: boolean;
}

/** A stream's first item. */
interface Begun {
  seed: number | null;
  command: string | null;
}

interface WrittenToken {
  choice: Choice;
  labels: Record<number, string>;
  texts: Record<number, string>; // that each candidate would have added
  ends: boolean;
  prompt_ids: number[];
  read: number; // how many of the ids so far the model read
}

interface Sentence {
  search: {
    source: string;
    choices: Choice[];
    beams: PartialTranslation[][];
    found: Translation[];
  };
  labels: Record<number, string>;
  end: number; // the id of the end token
  spelt: string | null;
  answer: string | null;
  right: string | null;
}

interface Labelled {
  text: string;
  found: { label: string; probabilities: Record<string, number> };
  notes: string[];
}

type Answer = WrittenToken | Sentence | Labelled;

// What the page makes of it

interface TabView {
  show(place: Place, model: Model | null): unknown; // null only for a tab that needs no model
  hide?(): void;
}

interface TabEntry {
  name: string;
  title: string;
  styles: string[];
  needsNoModel?: boolean;
}

interface Tab extends TabEntry {
  link: HTMLAnchorElement;
  root: HTMLElement;
  sheets: HTMLLinkElement[];
  mounting?: Promise<void>;
  view?: TabView;
  left?: string; // its address when the user left it
  scroll: number;
}

/** A labelled input or menu. What else it has are the control's attributes. */
type FieldOptions = Attributes<HTMLInputElement | HTMLSelectElement> & {
  name: string;
  label: string;
  hint?: string;
};

/** It changes the form's settings. An empty or false value takes one out. */
type ChangeSettings = (settings: Record<string, string | false | null | undefined>) => void;

type Settings = Record<string, string | number | undefined>;

/** What differs among the kinds of model, in Use. */
interface Mode {
  name: ModelKind;
  title: (name: string) => string;
  lead: string;
  placeholder: string;
  verb: string;
  suggestions: string[];
  settings: string[];
  route: string;
  request: (text: string, settings: Settings, earlier: Turn[]) => Record<string, unknown>;
}

/** A text, the request that was made of it, and what came back. */
interface Turn {
  text: string;
  request: Record<string, unknown>;
  items: Answer[];
  seed?: number | null;
}

/** A token on the page, with all that is needed to explain it. */
interface ShownToken {
  choice: Choice;
  labels: Record<number, string>;
  ends: boolean;
  inside: () => Changes; // the place of its logits in Explore
  textWith?: (id: number) => string | null; // the text so far, had that token been chosen
  upToHere?: object; // the request that ends with it
  beam?: Beam;
}

interface Beam {
  partials: PartialTranslation[];
  best: string; // its ids, joined
  end: number;
}

type ChoosableTokens = ReturnType<typeof import("./use/output.js").mountTokens>;
