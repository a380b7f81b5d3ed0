// The picture of a text flowing through a model, from left to right. Each token is a row.
//
// A lane is a stack: the encoder or the decoder. It is laid out as columns, each with a least width
// and a share of any room that is left: the tokens, the sublayers, and the matrices between them.
import { last, present, svg } from "../dom.js";
import { clamp, figure, percent, range } from "../numbers.js";
import { layerAddress } from "./places.js";
import { labelOf, labelsOf, shapeOf } from "./scene.js";

const CHARACTER = 7.9; // pixels
const LONGEST_LABEL = 12;
const MOST_ROWS = 40;
const HEADER = 58;
const LANE_GAP = 30;
const MARGIN = 9;
// The most that fits is drawn:
// attention alone, or with each layer's output, or with every norm and sum.
const [BARE, COMPACT, FULL] = [0, 1, 2];
/** @type {Record<string, string>} */
const TITLES = {
  attention: "Attention",
  cross_attention: "Cross-attention",
  feed_forward: "Feed-forward",
};

/** @param {string} label */
const clipped = (label, most = LONGEST_LABEL) =>
  [...label].length > most ? `${[...label].slice(0, most - 1).join("")}…` : label;
/** @param {string[]} labels */
const widthOf = (labels) =>
  16 + CHARACTER * Math.max(2, ...labels.map((label) => clipped(label).length));
/** @param {FlowColumn[]} items @param {"width" | "grow"} key */
const sum = (items, key) => items.reduce((total, item) => total + (item[key] ?? 0), 0);
/** @param {Section} section */
export const titleOf = ({ sublayer = "" }) =>
  TITLES[sublayer] ?? (sublayer.replaceAll("_", " ") || "Block");

// A trained model's heads rest on the first token when they have nothing to find:
// the attention sink.
/** @param {Scene} scene */
export function hasSink(scene) {
  const maps = scene.parts
    .filter(({ section }) => section.sublayer === "attention")
    .flatMap(({ heads }) => heads.map((name) => present(scene.sketch(name))));
  if (maps.length < 16 || maps[0].rows < 5) return false;
  return maps.reduce((total, map) => total + map.at(map.rows - 1, 0), 0) / maps.length > 0.4;
}

// `parts` are those to draw: all of the model's, or one layer's.
/**
 * @param {Explorer} explorer @param {Part[]} parts @param {number} width
 * @param {CurveChoice} curves
 */
export function drawFlow(explorer, parts, width, curves) {
  const stacks = [...new Set(parts.map(({ section }) => section.stack))];
  const lanes = stacks.map(
    (stack) =>
      new Lane(
        explorer,
        parts.filter(({ section }) => section.stack === stack),
        stacks.length,
        curves,
      ),
  );
  /** @param {number} detail */
  const fits = (detail) =>
    lanes.every((lane) => sum(lane.columns(detail), "width") + MARGIN <= width);
  let least = BARE;
  if (explorer.where.level === "layer") least = FULL;
  else if (explorer.where.phase === "grad" || explorer.showsChange) least = COMPACT;
  const detail = [FULL, COMPACT].find((each) => each >= least && fits(each)) ?? least;
  let top = 0;
  for (const lane of lanes) top = lane.layOut(detail, width, top) + LANE_GAP;
  const size = {
    width: Math.ceil(Math.max(...lanes.map(({ right }) => right))),
    height: top - LANE_GAP,
  };
  const picture = svg("svg", {
    class: "flow",
    ...size,
    viewBox: `0 0 ${size.width} ${size.height}`,
    role: "group",
    "aria-label": "The text flowing through the model",
  });
  picture.append(...lanes.map((lane) => lane.draw()));
  if (lanes.length > 1) picture.append(drawEncoderOutput(lanes[0], lanes[1]));
  return picture;
}

// The encoder's output is what every cross-attention looks at.
/** @param {Lane} encoder @param {Lane} decoder */
function drawEncoderOutput(encoder, decoder) {
  const start = last(encoder.placed);
  const y = encoder.bottom + LANE_GAP / 2 + 4;
  const wires = decoder.placed
    .filter(({ part, kind }) => kind === "sublayer" && part.section.sublayer === "cross_attention")
    .map(
      ({ x }) =>
        `M${start.x + start.width / 2} ${encoder.bottom - 8} V${y} H${x + 3} V${decoder.isDetailed ? decoder.top - 4 : decoder.y}`,
    );
  return svg("path", { class: "wire", d: wires.join(" ") });
}

class Lane {
  // These are set by layOut.
  /** @type {Placed[]} */
  placed = [];
  detail = BARE;
  y = 0; // of the lane's heading
  top = 0; // of its first row
  height = 0;
  bottom = 0;
  right = 0;

  /**
   * @param {Explorer} explorer @param {Part[]} parts @param {number} lanes
   * @param {CurveChoice} curves
   */
  constructor(explorer, parts, lanes, { head, skipsFirst }) {
    const { scene, position } = explorer;
    this.explorer = explorer;
    this.scene = scene;
    this.parts = parts;
    this.head = head;
    this.skipsFirst = skipsFirst;
    this.stack = parts[0].section.stack;
    this.isBackward = explorer.where.phase === "grad";
    this.isNarrow = explorer.width < 480;
    this.axis = scene.step(last(parts).end).rows;
    this.chosen = this.axis === scene.tokens ? position : null;
    const first = clamp((this.chosen ?? 0) - MOST_ROWS + 8, 0, this.axis.size - MOST_ROWS);
    this.rows = range(Math.min(first + MOST_ROWS, this.axis.size), first);
    this.pitch = clamp(Math.floor(380 / lanes / this.rows.length), 19, lanes > 1 ? 34 : 50);
    this.predicts =
      parts.at(-1) === scene.parts.at(-1) &&
      parts[0].section.layer === null &&
      scene.next.length > 0;
  }

  get isDetailed() {
    return this.detail === FULL;
  }

  /** @param {number} detail */
  columns(detail) {
    const { scene, parts } = this;
    const isDetailed = detail === FULL;
    /** @param {number} width @returns {FlowColumn} */
    const gap = (width, grow = 0) => ({ kind: "gap", width, grow });
    /** @param {string} name @param {string} [label] @returns {FlowColumn} */
    function matrix(name, label) {
      const cells = Math.min(scene.step(name).columns.size, 8);
      return {
        kind: "matrix",
        name,
        label,
        width: isDetailed ? 4 * Math.max(cells, 5) : 12,
        grow: isDetailed ? 0.8 : 0.3,
      };
    }
    /** @type {FlowColumn[]} */
    const columns = [
      { kind: "tokens", width: widthOf(this.rows.map((row) => labelOf(this.axis, row))) },
      gap(isDetailed ? 12 : 6, 0.3),
    ];
    const earlier = scene.parts[scene.parts.indexOf(parts[0]) - 1];
    if (earlier?.section.stack === this.stack)
      columns.push(matrix(earlier.end, "In"), gap(12, 0.2));
    parts.forEach((part, n) => {
      const { layer, sublayer } = part.section;
      const endsLayer = parts[n + 1]?.section.layer !== layer;
      /** @param {string} label @param {string} name @returns {FlowColumn} */
      const pill = (label, name) => ({ kind: "pill", part, label, name, width: 18 });
      if (sublayer === "input")
        columns.push({ ...matrix(part.end, isDetailed ? "Embedding" : "In"), part });
      else if (sublayer === "final_norm") columns.push(pill("Norm", part.end));
      else {
        const isPostNorm = part.norm === part.end;
        /** @param {...FlowColumn} some */
        const inLayer = (...some) =>
          columns.push(...some.map((column) => ({ ...column, part, layer })));
        const least = (part.heads.length ? [12, 24, 62] : [3, 6, 48])[detail];
        const growth = isDetailed ? 1 : 0.3;
        if (isDetailed && part.norm && !isPostNorm) inLayer(pill("Norm", part.norm), gap(4));
        inLayer(
          { kind: "sublayer", part, width: least, grow: part.heads.length ? 3 : growth },
          gap([0, 3, 4][detail]),
        );
        const closing = [part.residual && "Add", isPostNorm && "Norm"].filter(Boolean).join(" & ");
        if (isDetailed && closing) inLayer(pill(closing, part.residual ?? part.end), gap(6, 0.1));
        if (isDetailed || (endsLayer && detail === COMPACT)) inLayer(matrix(part.end));
        if (isDetailed && !endsLayer) inLayer(gap(8, 0.15));
      }
      if (endsLayer && (n + 1 < parts.length || this.predicts))
        columns.push(gap([6, 9, 18][detail], 0.3));
    });
    if (this.predicts && this.isBackward) columns.push({ kind: "losses", width: 60 });
    else if (this.predicts)
      columns.push({
        kind: "predictions",
        width: widthOf(this.rows.map((row) => scene.next[row][0].token)) + (this.isNarrow ? 8 : 56),
      });
    return columns;
  }

  // Returns the y of the lane's foot.
  /** @param {number} detail @param {number} width @param {number} y */
  layOut(detail, width, y) {
    const columns = this.columns(detail);
    const isDetailed = detail === FULL;
    const extra = Math.min(
      90,
      Math.max(0, width - MARGIN - sum(columns, "width")) / sum(columns, "grow"),
    );
    let x = 0;
    this.placed = columns.map((column) => {
      const placed = { ...column, x, width: column.width + extra * (column.grow ?? 0) };
      x += placed.width;
      return placed;
    });
    this.height = Math.max(this.pitch * this.rows.length, isDetailed ? 84 : 40);
    this.pitch = this.height / this.rows.length;
    this.detail = detail;
    this.right = x + MARGIN;
    this.y = y;
    this.top = y + (isDetailed ? HEADER : 34);
    this.bottom = this.top + this.height + 14;
    return this.bottom + (this.rows.length < this.axis.size ? 14 : 0);
  }

  /** @param {number} row */
  middleOf = (row) => this.top + (row - this.rows[0] + 0.5) * this.pitch;

  // The section that a part's box leads to: going backward, that of its gradients.
  /** @param {Part} part */
  addressOf({ section }) {
    return `part-${this.isBackward && this.scene.sections.has(`grad.${section.name}`) ? "grad." : ""}${section.name}`;
  }

  /** @param {string} at @param {string} label @param {string} kind @param {...Child} children */
  linked(at, label, kind, ...children) {
    return svg(
      "a",
      { href: this.explorer.link(at), class: kind, "aria-label": label, "data-at": at },
      svg("title", {}, label),
      children,
    );
  }

  draw() {
    const start = this.placed[0].width;
    const end = this.predicts ? last(this.placed).x : this.right - MARGIN;
    const band = this.chosen !== null && {
      y: this.middleOf(this.chosen) - this.pitch / 2 + 1,
      height: this.pitch - 2,
    };
    /** @param {number} y */
    const arrow = (y) => {
      if (this.isBackward) return `M${start + 6} ${y - 3.5} l-5 3.5 5 3.5`;
      return this.predicts ? `M${end - 7} ${y - 3.5} l5 3.5 -5 3.5` : "";
    };
    /** @param {number} y */
    const stream = (y) => `M${start} ${y} H${end - 2} ${arrow(y)}`;
    const some =
      this.rows.length < this.axis.size &&
      `${this.rows[0] + 1}–${last(this.rows) + 1} of ${this.axis.size}`;
    const stacks = new Set(this.scene.parts.map(({ section }) => section.stack)).size;
    const heading = svg(
      "text",
      { class: "heading", y: this.y + 17 },
      stacks > 1 ? this.stack : "Tokens",
    );
    this.node = svg(
      "g",
      { class: `lane ${this.isDetailed ? "detailed" : ""}` },
      heading,
      this.drawLayers(),
      some && svg("text", { class: "caption", y: this.bottom + 10 }, `tokens ${some}`),
      band &&
        svg("rect", { class: "band", ...band, x: start - 8, width: this.right - start + 8, rx: 6 }),
      svg("path", {
        class: "streams",
        d: this.rows.map((row) => stream(this.middleOf(row))).join(" "),
      }),
      this.placed.map((column) => this.drawColumn(column)),
      svg(
        "g",
        { class: "pinned" },
        svg("rect", {
          class: "cover",
          x: -2,
          y: this.top - 4,
          width: start + 2,
          height: this.height + 8,
        }),
        band &&
          svg("path", {
            class: "band",
            d: `M${start} ${band.y} H6 q-6 0 -6 6 v${band.height - 12} q0 6 6 6 H${start} z`,
          }),
        this.tokens(this.placed[0]),
      ),
    );
    return this.node;
  }

  // The tokens are drawn last, so that they cover what scrolls under them.
  /** @param {Placed} column */
  drawColumn(column) {
    if (column.kind === "matrix") return this.matrix(column);
    if (column.kind === "pill") return this.pill(column);
    if (column.kind === "sublayer") return this.sublayer(column);
    if (column.kind === "losses") return this.losses(column);
    if (column.kind === "predictions") return this.predictions(column);
    return null;
  }

  drawLayers() {
    const layers = Map.groupBy(
      this.placed.filter(({ layer }) => layer !== undefined),
      ({ layer }) => layer,
    );
    return [...layers].map(([layer, columns]) => {
      const margin = [2, 3, 6][this.detail];
      const x = columns[0].x - margin;
      const width = sum(columns, "width") + 2 * margin;
      const frame = svg("rect", {
        x,
        y: this.y + 1,
        width,
        height: this.bottom - this.y - 5,
        rx: this.isDetailed ? 10 : 6,
      });
      const name = svg(
        "text",
        { class: "heading", x: x + width / 2, y: this.y + 17, "text-anchor": "middle" },
        width > 58 ? `Layer ${layer}` : layer,
      );
      return this.linked(
        layerAddress({ stack: this.stack, layer }, this.explorer.where.phase),
        `Open ${this.stack} layer ${layer}`,
        "layer",
        frame,
        name,
      );
    });
  }

  // Pointing at a token shows where it looks, and choosing it makes it the position.
  /** @param {number} row @param {Attributes} attributes @param {...Child} children */
  choosable(row, attributes, ...children) {
    /** @param {number | null} wanted */
    const follow = (wanted) => {
      for (const curves of present(this.node).querySelectorAll("[data-row]")) {
        curves.classList.toggle("followed", Number(curves.getAttribute("data-row")) === wanted);
      }
    };
    const choose = () => (this.chosen === null ? follow(row) : this.explorer.choose(row));
    /** @param {KeyboardEvent} event */
    const onkeydown = (event) => {
      const next = { ArrowUp: row - 1, ArrowDown: row + 1, Enter: row, " ": row }[event.key];
      if (next === undefined || this.chosen === null) return;
      event.preventDefault();
      if (next >= 0 && next < this.axis.size) this.explorer.choose(next, `token ${next}`);
    };
    /** @param {PointerEvent} event */
    const onpointerleave = (event) => {
      if (event.pointerType !== "touch") follow(this.chosen);
    };
    const events = {
      onclick: choose,
      onkeydown,
      onpointerenter: () => follow(row),
      onpointerleave,
    };
    return svg("g", { ...attributes, ...events }, children);
  }

  /** @param {Placed} column */
  tokens({ width }) {
    return this.rows.map((row) => {
      const label = labelOf(this.axis, row);
      const y = this.middleOf(row);
      const button = this.chosen !== null && {
        role: "button",
        tabindex: row === this.chosen ? 0 : -1,
        "aria-pressed": String(row === this.chosen),
        "data-key": `token ${row}`,
      };
      const target = svg("rect", { y: y - this.pitch / 2, width, height: this.pitch, rx: 6 });
      return this.choosable(
        row,
        { class: "word read", ...button },
        target,
        svg("text", { x: width - 8, y: y + 4.5, "text-anchor": "end" }, clipped(label)),
      );
    });
  }

  /** @param {string} at @param {number} x @param {string} text */
  outputHeading = (at, x, text) =>
    this.linked(
      at,
      "Open the prediction and the loss",
      "label",
      svg("text", { class: "heading", x: x + 6, y: this.y + 17 }, text),
    );

  // Going backward, it all starts from the loss at each position.
  /** @param {Placed} column */
  losses({ x }) {
    const losses = this.scene.sketch("loss.by_position");
    /** @param {number} row */
    const isScored = (row) => this.scene.next[row].some(({ right }) => right);
    const rows = this.rows
      .filter(isScored)
      .map((row) =>
        svg(
          "text",
          { x: x + 6, y: this.middleOf(row) + 4.5 },
          figure(present(losses).at(row, 0), 2),
        ),
      );
    return [this.outputHeading("part-grad.output", x, "Loss"), rows];
  }

  /** @param {Placed} column */
  predictions({ x, width }) {
    const heading = this.outputHeading("part-output", x, "Predicts");
    const rows = this.rows.map((row) => {
      const [best] = this.scene.next[row];
      const y = this.middleOf(row);
      const wanted = this.scene.wanted(row);
      const [verdict, sign] = wanted === best ? ["right", "✓"] : ["wrong", "✗"];
      const truth = wanted && wanted !== best ? ` What really follows is ${wanted.token}.` : "";
      return this.choosable(
        row,
        { class: `word predicted ${wanted ? verdict : ""}` },
        svg("title", {}, `${best.token}: ${percent(best.chance)}.${truth}`),
        svg("rect", { x, y: y - this.pitch / 2, width, height: this.pitch, rx: 6 }),
        svg("text", { x: x + 6, y: y + 4.5 }, clipped(best.token)),
        !this.isNarrow &&
          svg(
            "text",
            { class: "axis", x: x + width - 16, y: y + 4.5, "text-anchor": "end" },
            best.chance > 0.995 ? ">99%" : `${Math.round(100 * best.chance)}%`,
          ),
        svg("text", { class: "verdict", x: x + width - 11, y: y + 4.5 }, wanted && sign),
      );
    });
    return [heading, rows];
  }

  // The first columns of a step, of its gradient, or of its change since the edits.
  /** @param {string} name @param {number} x @param {number} width @param {number} most */
  cells(name, x, width, most) {
    const { scene } = this;
    const now = scene.sketch(this.isBackward ? `grad.${name}` : name);
    const before =
      this.explorer.showsChange && scene.sketch(this.isBackward ? `grad.${name}` : name, true);
    if (!now) return [];
    /** @param {number} row @param {number} column */
    const value = (row, column) => now.at(row, column) - (before ? before.at(row, column) : 0);
    const columns = range(Math.min(now.columns, most, Math.max(1, Math.floor(width / 4))));
    const sizes = this.rows
      .flatMap((row) => columns.map((column) => Math.abs(value(row, column))))
      .sort((a, b) => a - b);
    // Full colour is for a size that most are within: a few outliers would fade all the others.
    const full = Math.max(sizes[Math.floor(0.93 * sizes.length)] || last(sizes), 1e-12);
    const step = width / columns.length;
    const height = Math.min(this.pitch - 6, 20);
    return this.rows.map((row) => {
      const y = this.middleOf(row) - height / 2;
      /** @param {number} column */
      const cell = (column) => {
        const look = {
          class: value(row, column) < 0 ? "cool" : "warm",
          opacity: (Math.min(1, Math.abs(value(row, column)) / full) || 0).toFixed(2),
        };
        return svg("rect", {
          x: x + column * step,
          y,
          width: step - (step > 6 ? 1 : 0),
          height,
          ...look,
        });
      };
      return [
        svg("rect", { class: "ground", x, y, width: width - (step > 6 ? 1 : 0), height }),
        columns.map(cell),
      ];
    });
  }

  /** @param {number} x @param {number} width @param {number} rx */
  outline = (x, width, rx) =>
    svg("rect", { class: "outline", x, y: this.top - 4, width, height: this.height + 8, rx });
  /** @param {number} x @param {number} width @param {string} text */
  caption = (x, width, text) =>
    svg(
      "text",
      { class: "caption", x: x + width / 2, y: this.top - 10, "text-anchor": "middle" },
      text,
    );

  /** @param {Placed<"matrix">} column */
  matrix({ name, label, part, x, width }) {
    const step = (this.isBackward && this.scene.steps.get(`grad.${name}`)) || this.scene.step(name);
    // A long label moves left, or it would run into the first layer.
    const overhang = label ? Math.max(0, 3.6 * label.length - width / 2 - 4) : 0;
    const heading =
      label &&
      svg(
        "text",
        {
          class: "heading",
          x: x + width / 2 - overhang,
          y: this.isDetailed ? this.top - 10 : this.y + 17,
          "text-anchor": "middle",
        },
        label,
      );
    const [at, title] =
      label && part
        ? [this.addressOf(part), "Open the embeddings: each token becomes a row of numbers"]
        : [step.name, `Open ${step.name}, ${shapeOf(step)}`];
    return this.linked(
      at,
      title,
      "strip",
      this.outline(x - 2, width + 3, 4),
      this.cells(name, x, width, 16),
      heading,
    );
  }

  /** @param {Placed<"pill">} column */
  pill({ part, label, name, x, width }) {
    const first = present(this.placed.find((column) => column.part === part));
    const bypass =
      label.startsWith("Add") &&
      `M${first.x - 3} ${this.top - 4} v-18 q0 -5 5 -5 H${x + width / 2 - 5} q5 0 5 5 v17 m-3 -4 l3 4 3 -4`;
    const text = svg(
      "text",
      {
        class: "caption",
        transform: `translate(${x + width / 2 + 4} ${this.top + this.height / 2}) rotate(-90)`,
        "text-anchor": "middle",
      },
      label,
    );
    const at = this.isBackward ? this.addressOf(part) : name;
    return [
      bypass && svg("path", { class: "bypass", d: bypass }),
      this.linked(at, `Open ${label}: ${name}`, "pill", this.outline(x, width, 9), text),
    ];
  }

  /** @param {Placed<"sublayer">} column */
  sublayer({ part, x, width }) {
    const title = titleOf(part.section);
    const inset = Math.min(10, width / 5);
    let inside = null;
    if (part.heads.length) inside = this.curves(part, x, width);
    else if (part.hidden && width > 30)
      inside = this.neurons(part.hidden, x + inset, width - 2 * inset);
    const kind = `sublayer ${part.heads.length ? "attends" : ""} ${part.section.sublayer}`;
    const caption =
      this.isDetailed &&
      this.caption(
        x,
        width,
        width < 80
          ? title.replace("Cross-attention", "Cross-attn").replace("Feed-forward", "Feed-fwd")
          : title,
      );
    return this.linked(
      this.addressOf(part),
      `Open ${part.section.title}`,
      kind,
      this.outline(x, width, Math.min(8, width / 2)),
      inside,
      caption,
    );
  }

  // A dot for each of the first hidden units, as large as its activation or its gradient.
  /** @param {string} name @param {number} x @param {number} width */
  neurons(name, x, width) {
    const sketch = this.scene.sketch(this.isBackward ? `grad.${name}` : name);
    if (!sketch) return [];
    /** @param {number} row @param {number} column */
    const size = (row, column) => Math.abs(sketch.at(row, column));
    const columns = range(Math.min(sketch.columns, Math.floor(width / 7)));
    const largest =
      Math.max(...this.rows.flatMap((row) => columns.map((column) => size(row, column)))) || 1;
    /** @param {number} row @param {number} column */
    const radius = (row, column) =>
      (0.7 + 2.7 * Math.sqrt(size(row, column) / largest || 0)).toFixed(1);
    return this.rows.map((row) =>
      columns.map((column) =>
        svg("circle", {
          cx: x + ((column + 0.5) * width) / columns.length,
          cy: this.middleOf(row),
          r: radius(row, column),
        }),
      ),
    );
  }

  // A curve from each token that is looked at to the token that looks.
  /** @param {Part} part @param {number} x @param {number} width */
  curves(part, x, width) {
    const names = this.head === null ? part.heads : part.heads.slice(this.head, this.head + 1);
    const heads = names.map((name) => present(this.scene.sketch(name)));
    const keys = this.scene.step(part.heads[0]).columns;
    const isOwn = keys === this.axis;
    const sources = isOwn ? this.rows : range(Math.min(keys.size, MOST_ROWS));
    /** @param {number} key */
    const from = (key) =>
      isOwn ? this.middleOf(key) : this.top + ((key + 0.5) * this.height) / sources.length;
    const isLabelled = !isOwn && width > 100 && this.height / sources.length > 13;
    const left = x + (isLabelled ? Math.min(widthOf(labelsOf(keys)) * 0.8, width / 2) : 1);
    const right = x + width - 1;
    const middle = (left + right) / 2;
    const thickest = Math.min(9, this.pitch / 3.5);
    const drawn = this.rows.map((row) => {
      /** @param {number} key */
      const mean = (key) =>
        heads.reduce((total, head) => total + head.at(row, key), 0) / heads.length;
      const paths = sources
        .filter((key) => key > 0 || !this.skipsFirst)
        .map((key) => {
          const share = mean(key) / (this.skipsFirst ? Math.max(1 - mean(0), 0.05) : 1);
          const to = this.middleOf(row);
          const least = row === this.chosen ? Math.min(0.03, 0.8 / sources.length) : 0.04;
          const d = `M${left} ${from(key)} C${middle} ${from(key)} ${middle} ${to} ${right} ${to}`;
          return (
            share > least &&
            svg("path", {
              d,
              "stroke-width": (0.4 + thickest * share).toFixed(2),
              "stroke-opacity": Math.min(1, 0.3 + 1.4 * share).toFixed(2),
            })
          );
        });
      const kind = `curves ${row === this.chosen ? "followed" : ""} ${this.chosen === null ? "all" : ""}`;
      return svg(
        "g",
        {
          class: kind,
          "data-row": row,
          style: `--rest: ${Math.min(0.22, (this.isDetailed ? 2 : 1.2) / this.rows.length)}`,
        },
        paths,
      );
    });
    /** @param {number} key */
    const name = (key) =>
      svg(
        "text",
        { class: "source", x: left - 4, y: from(key) + 3.5, "text-anchor": "end" },
        clipped(labelOf(keys, key), Math.floor((left - x - 6) / 6.6)),
      );
    return [drawn, isLabelled && sources.map(name)];
  }
}
