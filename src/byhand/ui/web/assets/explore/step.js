// The two inner levels: one step's matrix, and one of its cells.
import { element, present } from "../dom.js";
import { figure } from "../numbers.js";
import { Grid } from "./grid.js";
import { Inspector } from "./inspector.js";
import { headsOf, stepsOfHead } from "./part.js";
import { cellAddress } from "./places.js";
import { breakable, placeOf, shapeOf, shortName } from "./scene.js";
import { exampleCell } from "./table.js";

// What a step does, in words and as an equation.
/** @param {Step} step @param {Derivation} derivation */
export function describe(step, { equation, chainRule }) {
  return [
    element("p", {}, step.about),
    chainRule &&
      element(
        "dl",
        { class: "chain-rule" },
        chainRule.map(([label, sentence]) => [
          element("dt", {}, label),
          element("dd", {}, sentence),
        ]),
      ),
    equation && element("p", { class: "equation" }, equation),
  ];
}

// The step before or after one, in the order of the calculation.
/** @param {Scene} scene @param {Step} step @param {number} offset */
export function neighbourOf(scene, step, offset) {
  const steps = scene.walk();
  return steps.includes(step) ? steps[steps.indexOf(step) + offset] : undefined;
}

/** @param {Explorer} explorer */
export async function stepView(explorer) {
  const { scene, link } = explorer;
  const { cell } = explorer.where;
  const step = present(explorer.where.step);
  /** @param {number} offset @param {string} text @param {string} key */
  const neighbour = (offset, text, key) => {
    const other = neighbourOf(scene, step, offset);
    return (
      other &&
      element(
        "a",
        {
          class: "button quiet",
          href: link(other.name),
          title: `${other.name} (${key})`,
          "data-key": key,
        },
        text,
      )
    );
  };
  const header = element(
    "header",
    {},
    element(
      "h2",
      {},
      element("code", {}, breakable(step.name)),
      " ",
      element("small", {}, shapeOf(step)),
    ),
    neighbour(-1, "‹ Before", "p"),
    neighbour(1, "Next ›", "n"),
  );
  /** @param {Child} content @param {...Child} beside */
  const frame = (content, ...beside) =>
    element(
      "div",
      { class: "step" },
      drawSiblings(explorer, step),
      header,
      element("div", { class: "card subject" }, content),
      beside,
    );
  if (!scene.has(step))
    return frame([
      element("p", {}, step.about),
      notHere(`${step.name} is not on this page.`, step),
    ]);

  const summary = present((await scene.summaries([step], 12))[0]);
  const refusal = cell && !scene.has(step, ...cell) && refuse(step, cell);
  if (refusal)
    return frame([
      describe(step, summary),
      refusal,
      element("a", { href: link(step.name) }, "Show the cells that are here"),
    ]);

  const inspector = new Inspector(explorer, step);
  const grid = new Grid(explorer, step, (place) => hold(place).catch(explorer.complain), point);
  let held = cell;

  /** @param {Cell} place */
  async function hold(place) {
    held = place;
    explorer.note({ at: cellAddress(step.name, ...place) });
    if (!(await grid.turnTo(place))) return;
    grid.mark(place, true).focus({ preventScroll: true });
    grid.reveal();
    await inspector.show(place, true);
    showResult();
  }

  // On a narrow screen the arithmetic lies below the matrix.
  // Show as much as leaves the cell in view.
  function showResult() {
    const chosen = grid.table.querySelector(".held")?.getBoundingClientRect();
    const result = inspector.node.querySelector(".result")?.getBoundingClientRect();
    if (!chosen || !result) return;
    if (result.bottom > innerHeight && result.left < chosen.right)
      scrollBy(0, Math.min(result.bottom + 16 - innerHeight, chosen.top - 100));
  }

  // A held cell stays, wherever the pointer goes.
  /** @param {Cell} place */
  function point(place) {
    if (held || String(place) === String(grid.current)) return;
    grid.mark(place, false);
    inspector.show(place, false).catch(explorer.complain);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const isInGrid = event.composedPath().includes(grid.table);
    if (event.key === "Enter" && isInGrid) {
      event.preventDefault();
      hold(grid.current).then(() => inspector.focus(), explorer.complain);
    } else if (
      event.key === "Escape" &&
      !isInGrid &&
      event.composedPath().includes(inspector.node)
    ) {
      event.stopPropagation();
      grid.mark(grid.current, Boolean(held)).focus();
    } else if (event.key === "Escape" && held) {
      event.stopPropagation();
      held = undefined;
      explorer.note({ at: step.name });
      grid.mark(grid.current, false);
    }
  }

  const first =
    cell ??
    summary.example ??
    exampleCell(scene, summary.block, step.rows === scene.tokens ? explorer.position : 1);
  await Promise.all([grid.turnTo(first), inspector.show(first, Boolean(cell))]);
  grid.mark(first, Boolean(cell)).dataset.key = "cell";
  explorer.whenShown(() => grid.reveal());
  explorer.whenShown(() => requestAnimationFrame(showResult));

  const reach = scene.reach(step);
  const isCut =
    reach && reach.rows.length * reach.columns.length < step.rows.size * step.columns.size;
  const change = describeChange(scene, step, present(grid.block));
  const view = frame(
    [
      describe(step, summary),
      change &&
        element(
          "p",
          { class: "controls" },
          explorer.changeSwitch(),
          element("span", { class: "moved" }, change),
        ),
      grid.node,
      isCut &&
        element(
          "p",
          { class: "hint" },
          `This page has ${reach.rows.length} × ${reach.columns.length} of its cells.`,
        ),
    ],
    inspector.node,
    inspector.operands,
  );
  view.addEventListener("keydown", onkeydown);
  return view;
}

/** @param {Scene} scene @param {Step} step @param {Block} block */
function describeChange(scene, step, { values, before }) {
  if (!before) return null;
  const most = scene.changes?.[step.name]; // not known for a large matrix after an optimizer step
  if (most) return `Your edits moved this by up to ${figure(most)}.`;
  const isMoved = values.some((value, n) => Math.abs(value - before[n]) > 1e-12);
  return isMoved ? "Your edits moved this." : "Your edits did not move this.";
}

/** @param {string} message @param {Step} step */
const notHere = (message, step) =>
  element(
    "p",
    { class: "notice", role: "alert" },
    `${message} Save a page with `,
    element("code", {}, `--only ${step.name}`),
    ", or open the model in ",
    element("code", {}, "byhand studio"),
    ".",
  );

/** @param {Step} step @param {Cell} cell */
function refuse(step, [row, column]) {
  const isInside = row >= 0 && row < step.rows.size && column >= 0 && column < step.columns.size;
  if (isInside)
    return notHere(`The cell in ${placeOf(step, row, column)} is not on this page.`, step);
  return element(
    "p",
    { class: "notice", role: "alert" },
    `This matrix is ${shapeOf(step)}, so it has no row ${row + 1}, column ${column + 1}.`,
  );
}

/** @param {Explorer} explorer @param {Step} step */
function drawSiblings({ scene, link }, step) {
  /** @param {Step} other @param {number} n @param {Step[]} steps */
  const item = (other, n, steps) => {
    const kind = [
      other.kind === "parameter" ? "weights" : "",
      other.head === null ? "" : "in-head",
      scene.changes?.[other.name] ? "changed" : "",
    ].join(" ");
    const beginsHead = other.head !== null && (steps[n - 1]?.head ?? null) === null;
    return [
      beginsHead && element("small", {}, `head ${other.head}`),
      element(
        "a",
        { href: link(other.name), class: kind, "aria-current": other === step && "step" },
        breakable(shortName(other)),
      ),
    ];
  };
  const steps = stepsOfHead(step.section, step.head ?? headsOf(step.section)[0]).filter((other) =>
    scene.has(other),
  );
  return element(
    "nav",
    { class: "siblings", "aria-label": "Steps in this part", "data-scroll": step.section.name },
    steps.map(item),
  );
}
