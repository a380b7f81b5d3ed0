// One cell: its arithmetic, the cells that it was made from, and where to go on from it.
import { element, fill } from "../dom.js";
import { figure, range, signed } from "../numbers.js";
import { Working } from "./arithmetic.js";
import { cellAddress } from "./places.js";
import { placeOf } from "./scene.js";
import { cellIn, drawBlock, onCell } from "./table.js";

const EXCERPT = 8; // rows and columns of an operand
const MORE_TERMS = 65;

export class Inspector {
  /** @param {Explorer} explorer @param {Step} step */
  constructor(explorer, step) {
    this.explorer = explorer;
    this.scene = explorer.scene;
    this.step = step;
    this.turn = 0;
    this.node = element("aside", {
      class: "inspector card",
      "aria-label": "The cell's arithmetic",
    });
    this.operands = element("div", { class: "operands" });
  }

  /** @param {Cell} place @param {boolean} isHeld @param {number | null} most */
  async show(place, isHeld, most = null) {
    const { scene, step, explorer } = this;
    const turn = ++this.turn;
    const cell = await scene.cell(step, ...place, most ?? undefined);
    if (turn !== this.turn) return;
    const working = new Working(scene, explorer.link, cell, most);
    const more =
      working.leftOut > 0 &&
      cell.hasAllTerms &&
      !most &&
      element("button", { onclick: () => this.show(place, isHeld, MORE_TERMS) }, "Show more terms");
    const { value, before = value } = cell;
    const isMoved = Math.abs(value - before) > 1e-12;
    this.node.dataset.cell = cellAddress(step.name, ...place);
    fill(
      this.node,
      element("h3", {}, placeOf(step, ...place).replace("row", "Row")),
      !isHeld && element("p", { class: "hint" }, "An example. Choose any cell to hold it here."),
      step.isGiven &&
        element(
          "p",
          { class: "hint" },
          step.kind === "parameter"
            ? "A weight: it is learned, not computed."
            : "This number is given, not computed.",
        ),
      working.node,
      more,
      isMoved &&
        element(
          "p",
          { class: "moved" },
          `Before your edits: ${figure(before)} (${signed(value - before)})`,
        ),
      cell.chain && drawChain(cell.chain),
      explorer.poke.weightEditor(step, place, cell.value),
      element("nav", { class: "onward", "aria-label": "Onward" }, this.onward(place)),
    );
    this.showOperands(working.operands, turn).catch(explorer.complain);
  }

  focus() {
    /** @type {HTMLElement | null} */
    const first = this.node.querySelector("a, input");
    first?.focus();
  }

  // From the loss to its gradients, from a gradient to the update, and back to the value.
  /** @param {Cell} place */
  onward(place) {
    const { scene, explorer } = this;
    const { name, kind } = this.step;
    const subject = name.replace(/^(grad|update|after)\./, "").split(".via.")[0];
    const phase = this.step.section.phase;
    const isWeight = scene.steps.get(subject)?.kind === "parameter";
    // A link to a step that is here or, if `isCertain` that it exists, can be fetched.
    /** @param {string} target @param {string} text */
    const to = (target, text, isCertain = false, at = cellAddress(target, ...place)) =>
      (scene.steps.has(target) || (isCertain && explorer.canReach(target))) &&
      element("a", { href: explorer.link(at) }, text);
    return [
      phase !== "forward" &&
        to(subject, phase === "grad" ? "‹ The number itself" : "‹ Before the update"),
      kind.startsWith("cross_entropy") &&
        phase === "forward" &&
        to(
          "grad.logits",
          "Backward: the first gradient ›",
          true,
          name === "probabilities" ? cellAddress("grad.logits", ...place) : "grad.logits",
        ),
      phase === "forward" &&
        to(
          `grad.${name}`,
          "Its gradient ›",
          !kind.includes(".") && !["ids", "cross_entropy", "sinusoids"].includes(kind),
        ),
      phase === "grad" &&
        isWeight &&
        to(`update.${subject}`, "The update that it leads to ›", true),
      phase === "grad" && !isWeight && to("after.loss", "On to the update ›", true, "part-update"),
      phase === "update" &&
        to("after.loss", "The loss after the update ›", false, "after.loss@1,1"),
    ];
  }

  /** @param {Map<Step, OperandUse>} operands @param {number} turn */
  async showOperands(operands, turn) {
    const drawn = await Promise.all(
      [...operands].slice(0, 4).map(([step, use]) => this.excerpt(step, use)),
    );
    if (turn === this.turn)
      fill(this.operands, drawn.length > 0 && element("h3", {}, "Made from"), drawn);
  }

  // The rows and columns of an operand that were read, and some beside them.
  /** @param {Step} step @param {OperandUse} use */
  async excerpt(step, { colour, cells }) {
    const { scene, explorer } = this;
    const here = cells.filter((cell) => scene.has(step, ...cell));
    const name = element(
      "h4",
      {},
      element(
        "a",
        {
          href: explorer.link(cellAddress(step.name, ...(here[0] ?? cells[0]))),
          style: `color: ${colour}`,
        },
        step.name,
      ),
    );
    if (!here.length)
      return element(
        "div",
        {},
        name,
        element("small", {}, `From ${placeOf(step, ...cells[0])}, which is not on this page.`),
      );
    /** @param {AxisName} axis @param {number[]} read */
    function around(axis, read) {
      const used = [...new Set(read)].slice(0, EXCERPT);
      const all =
        scene.reach(step)?.[axis] ??
        range(Math.min(step[axis].size, used[0] + EXCERPT), Math.max(0, used[0] - EXCERPT));
      const near = all.toSorted((a, b) => Math.abs(a - used[0]) - Math.abs(b - used[0]));
      return [...new Set([...used, ...near])]
        .slice(0, Math.max(used.length, step[axis].size <= EXCERPT ? EXCERPT : 3))
        .sort((a, b) => a - b);
    }
    const rows = around(
      "rows",
      here.map(([row]) => row),
    );
    const columns = around(
      "columns",
      here.map(([, column]) => column),
    );
    const table = drawBlock(scene, step, await scene.block(step, rows, columns));
    table.style.setProperty("--operand", colour);
    for (const cell of here) cellIn(table, ...cell)?.classList.add("lit");
    table.addEventListener(
      "click",
      onCell((cell) => explorer.router.follow(explorer.link(cellAddress(step.name, ...cell)))),
    );
    return element("div", {}, name, table);
  }
}

// For a gradient: what came in, this step's own derivative, and their product.
/** @param {Chain} chain */
export function drawChain([header, ...rows]) {
  /** @param {"th" | "td"} tag @param {string[]} texts */
  const line = (tag, texts) =>
    element(
      "tr",
      {},
      texts.map((text) => element(tag, {}, text)),
    );
  return element(
    "div",
    { class: "scrolling" },
    element(
      "table",
      { class: "chain" },
      element("caption", {}, "By the chain rule"),
      line("th", header),
      rows.map((row) => line("td", row)),
    ),
  );
}
