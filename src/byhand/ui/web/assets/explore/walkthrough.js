// Every step of the model, a layer, a sublayer or a head, with one cell of each worked out.
// It prints well.
import { element, present } from "../dom.js";
import { count } from "../numbers.js";
import { Working } from "./arithmetic.js";
import { drawChain } from "./inspector.js";
import { cellAddress } from "./places.js";
import { placeOf, shapeOf } from "./scene.js";
import { describe } from "./step.js";
import { cellIn, drawBlock, exampleCell, onCell } from "./table.js";

// The most rows and columns; a step's own view has the others.
const [SIDE_FETCHED, SIDE_EMBEDDED] = [17, 64];
const MOST_FETCHED = 600; // steps

/** @param {Explorer} explorer */
function stepsWanted({ scene, where, router }) {
  const all = scene.walk();
  if (where.step) return [where.step];
  if (where.level === "part")
    return all.filter(
      ({ section, head }) =>
        section === where.section && (router.place.head ?? String(head)) === String(head),
    );
  const inPhase = all.filter(({ section }) => section.phase === where.phase);
  if (where.level === "layer")
    return inPhase.filter(
      ({ section }) => section.stack === where.stack && section.layer === where.layer,
    );
  return scene.data.walkthrough?.map((name) => scene.step(name)) ?? inPhase;
}

/** @param {Explorer} explorer */
export async function walkthroughView(explorer) {
  const { scene, link, router } = explorer;
  const steps = stepsWanted(explorer).filter((step) => scene.has(step));
  const isFetched = steps.length > 0 && !scene.reach(steps[0]);
  if (isFetched && steps.length > MOST_FETCHED)
    return element(
      "p",
      { class: "notice" },
      `That is ${count(steps.length)} steps. Open a layer, and ask for its walkthrough.`,
    );
  if (!steps.length)
    return element("p", { class: "notice" }, "None of these steps is on this page.");
  const summaries = await scene.summaries(steps, isFetched ? SIDE_FETCHED : SIDE_EMBEDDED);

  /** @param {Step} step @param {number} n */
  async function article(step, n) {
    const summary = present(summaries[n]);
    const { block, example: given } = summary;
    const matrix = drawBlock(scene, step, block);
    const example = given && cellIn(matrix, ...given) ? given : exampleCell(scene, block);
    matrix.addEventListener(
      "click",
      onCell((cell) => router.follow(link(cellAddress(step.name, ...cell)))),
    );
    const cell = !step.isGiven && (await scene.cell(step, ...example));
    if (cell) cellIn(matrix, ...example)?.classList.add("current");
    const isCut = block.rows.length < step.rows.size || block.columns.length < step.columns.size;
    const size =
      shapeOf(step) + (isCut ? `, showing ${block.rows.length} × ${block.columns.length}` : "");
    return [
      step.section !== steps[n - 1]?.section && element("h2", {}, step.section.title),
      element(
        "article",
        { class: "card" },
        element(
          "h3",
          {},
          element("a", { href: link(step.name) }, step.name),
          " ",
          element("small", {}, size),
        ),
        describe(step, summary),
        element(
          "div",
          { class: "worked" },
          matrix,
          cell &&
            element(
              "div",
              {},
              element("small", {}, placeOf(step, ...example)),
              new Working(scene, link, cell).node,
              cell.chain && drawChain(cell.chain),
            ),
        ),
      ),
    ];
  }
  const print = router.hasHistory && element("button", { onclick: () => window.print() }, "Print");
  return element(
    "div",
    { class: "walkthrough" },
    element(
      "p",
      { class: "controls" },
      element("span", { class: "hint" }, scene.data.words.legend),
      print,
    ),
    await Promise.all(steps.map(article)),
  );
}
