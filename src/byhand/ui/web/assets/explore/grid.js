// A step's matrix, a page of rows and columns at a time, with ways to reach any cell of it.
import { element, fill, last, present } from "../dom.js";
import { clamp, count, range } from "../numbers.js";
import { cellIn, cellOf, drawBlock, onCell } from "./table.js";

const PAGE = { rows: 64, columns: 32 };
/** @type {AxisName[]} */
const AXES = ["rows", "columns"];
/** @type {Record<string, [rows: number, columns: number]>} */
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-16, 0],
  PageDown: [16, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

// A cell with another row, if `n` is 0, or another column.
/** @param {Cell} cell @param {number} n @param {number} index @returns {Cell} */
const withIndex = ([row, column], n, index) => (n === 0 ? [index, column] : [row, index]);

export class Grid {
  /** @type {Cell} */
  current = [0, 0];
  turn = 0;

  // `hold(cell)` is called when one is clicked or reached by key, and `point(cell)` when one is
  // pointed at.
  /**
   * @param {Explorer} explorer @param {Step} step @param {(cell: Cell) => unknown} hold
   * @param {(cell: Cell) => unknown} point
   */
  constructor(explorer, step, hold, point) {
    this.explorer = explorer;
    this.scene = explorer.scene;
    this.step = step;
    this.hold = hold;
    const reach = this.scene.reach(step);
    this.indices = AXES.map((axis) => reach?.[axis] ?? range(step[axis].size));
    this.table = element("div", {
      onclick: onCell(hold),
      onpointermove: (event) => event.pointerType === "mouse" && onCell(point)(event),
      onkeydown: (event) => this.onKey(event),
    });
    this.pagers = element("div", { class: "controls pagers" });
    this.node = element("div", { class: "grid" }, this.pagers, this.table);
  }

  // Show the page that holds a cell. Gives false if a later call has taken over.
  /** @param {Cell} cell */
  async turnTo(cell) {
    const turn = ++this.turn;
    if (cellIn(this.table, ...cell)) return true;
    const firsts = AXES.map(
      (axis, n) => PAGE[axis] * Math.floor(this.indices[n].indexOf(cell[n]) / PAGE[axis]),
    );
    const [rows, columns] = AXES.map((axis, n) =>
      this.indices[n].slice(firsts[n], firsts[n] + PAGE[axis]),
    );
    const block = await this.scene.block(this.step, rows, columns);
    if (turn !== this.turn) return false;
    this.block = block;
    fill(
      this.table,
      drawBlock(this.scene, this.step, block, this.explorer.showsChange && Boolean(block.before)),
    );
    fill(
      this.pagers,
      AXES.map(
        (axis, n) =>
          this.indices[n].length > PAGE[axis] && this.pager(axis, n, firsts[n], block[axis]),
      ),
    );
    return true;
  }

  // Outline the cell that is worked out. It is the table's one stop for the Tab key.
  /** @param {Cell} cell @param {boolean} isHeld */
  mark(cell, isHeld) {
    this.current = cell;
    for (const old of this.table.querySelectorAll(".current")) {
      old.classList.remove("current", "held");
      old.setAttribute("tabindex", "-1");
    }
    const node = present(cellIn(this.table, ...cell));
    node.classList.add("current", ...(isHeld ? ["held"] : []));
    node.tabIndex = 0;
    return node;
  }

  // Scroll the table, and not the page, to the marked cell.
  reveal() {
    const node = this.table.querySelector(".current");
    if (!node) return;
    const frame = present(this.table.firstElementChild);
    const outer = frame.getBoundingClientRect();
    const inner = node.getBoundingClientRect();
    const corner = present(frame.querySelector("thead td")).getBoundingClientRect();
    /** @param {number} start @param {number} end @param {number} low @param {number} high */
    function distance(start, end, low, high) {
      // Far away: bring it to the middle.
      if (start > high + 8 || end < low - 8) return (start + end - low - high) / 2;
      if (start < low) return start - low - 4;
      return end > high ? end - high + 4 : 0;
    }
    frame.scrollBy(
      distance(inner.left, inner.right, corner.right, outer.left + frame.clientWidth),
      distance(inner.top, inner.bottom, corner.bottom, outer.top + frame.clientHeight),
    );
  }

  /** @param {Cell} cell @param {number} n @param {number} by */
  moved(cell, n, by) {
    const indices = this.indices[n];
    return withIndex(cell, n, indices[clamp(indices.indexOf(cell[n]) + by, 0, indices.length - 1)]);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    const move = MOVES[event.key];
    const cell = cellOf(event);
    if (!move || !cell || event.altKey) return;
    event.preventDefault();
    this.hold(this.moved(this.moved(cell, 0, move[0]), 1, move[1]));
  }

  /** @param {AxisName} axis @param {number} n @param {number} first @param {number[]} shown */
  pager(axis, n, first, shown) {
    const word = axis === "rows" ? "row" : "column";
    const whole = this.step[axis];
    /** @param {number} by @param {string} sign @param {boolean} isEnd */
    const turn = (by, sign, isEnd) =>
      element(
        "button",
        {
          type: "button",
          class: "quiet",
          "aria-label": `${by < 0 ? "Earlier" : "Later"} ${axis}`,
          disabled: isEnd && "",
          onclick: () => this.hold(this.moved(this.current, n, by)),
        },
        sign,
      );
    const input = element("input", {
      size: 13,
      "aria-label": `Go to a ${word}`,
      placeholder: whole.tokens ? "number or token" : `go to ${word}`,
      autocapitalize: "off",
      enterkeyhint: "go",
    });
    const refusal = element("small", { role: "alert" });
    /** @param {Event} event */
    const onsubmit = async (event) => {
      event.preventDefault();
      const wanted = input.value;
      let index = null;
      if (/^\d+$/.test(wanted)) index = Number(wanted) - 1;
      else if (whole.tokens) index = await this.scene.find(this.step, axis, wanted);
      if (index !== null && this.indices[n].includes(index))
        this.hold(withIndex(this.current, n, index));
      else refusal.textContent = `There is no ${word} “${wanted}” here.`;
    };
    const extent = `${axis} ${count(shown[0] + 1)}–${count(last(shown) + 1)} of ${count(whole.size)}`;
    return element(
      "form",
      { onsubmit },
      turn(-PAGE[axis], "‹", first === 0),
      element("small", {}, extent),
      turn(PAGE[axis], "›", first + PAGE[axis] >= this.indices[n].length),
      input,
      refusal,
    );
  }
}
