// The attention maps of one sublayer, one for each head.
import { element, present } from "../dom.js";
import { range } from "../numbers.js";
import { drawHead } from "../pictures.js";
import { cellAddress } from "./places.js";
import { labelsOf } from "./scene.js";

/** @param {Explorer} explorer @param {Part} part */
export function drawHeads({ scene, link }, part) {
  const maps = part.heads.map((name) => present(scene.sketch(name)));
  const drawn = part.heads.map((name, n) => {
    const step = scene.step(name);
    const map = maps[n];
    const rows = labelsOf(step.rows).slice(0, map.rows);
    const columns = labelsOf(step.columns).slice(0, map.columns);
    const title = `head ${step.head}${rows.length < step.rows.size ? `, first ${rows.length} tokens` : ""}`;
    return drawHead(title, rows, columns, map.at, (cell) =>
      link(cell ? cellAddress(name, ...cell) : name),
    );
  });
  return element("div", { class: "heads" }, drawn);
}

// Why the heads of some sublayers look alike, if they do.
/** @param {Scene} scene @param {Part[]} parts */
export function equalHeadsNote(scene, parts) {
  const equal = parts.filter((part) => hasEqualHeads(scene, part));
  if (!equal.length) return null;
  const titles = equal.map(({ section }) => section.title.toLowerCase()).join("; ");
  const which =
    equal.length === parts.length ? "The heads of a sublayer are" : `In ${titles}, the heads are`;
  return element(
    "p",
    { class: "hint equal" },
    `${which} equal here because their query and key weights are copies of each other. Training can move them apart.`,
  );
}

/** @param {Scene} scene @param {Part} part */
function hasEqualHeads(scene, part) {
  const maps = part.heads.map((name) => present(scene.sketch(name)));
  const [first] = maps;
  /** @param {Sketch} map */
  const equalsFirst = (map) =>
    range(first.rows).every((row) =>
      range(first.columns).every((column) => map.at(row, column) === first.at(row, column)),
    );
  return part.copies && maps.every(equalsFirst);
}
