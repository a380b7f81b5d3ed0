"""The walkthrough as a workbook of live formulas, or as an exercise with blanks."""

import io
import json
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import xlsxwriter
from xlsxwriter.utility import xl_range, xl_range_abs

from byhand.arrays import Array
from byhand.engines.plain.softmax import is_masked
from byhand.errors import ByhandError
from byhand.explain.exercise import (
    INSTRUCTIONS,
    Exercise,
    constants_of,
    decimals_for,
    with_operands,
)
from byhand.explain.render.headings import introduction, legend, title
from byhand.explain.render.working import Writer
from byhand.explain.sheet_format import ANSWER, FORMAT, SETUP, STEP, STUDENT, SheetInfo
from byhand.explain.trace.formula import Apply, Cell, Fold, Index, at
from byhand.explain.trace.notation import SPREADSHEET, Written
from byhand.explain.trace.step import Record, Section, Step
from byhand.explain.trace.weights import fingerprint

WIDEST, LONGEST_FORMULA, LONGEST_TEXT = 16_000, 8192, 32_000  # Excel's limits
LONGEST_SUM = 16  # terms that are written out one by one
TEXT_COLUMNS, TEXT_WIDTH = 9, 110  # that a paragraph spans, and its characters on a line
PURPLE, GREY, BLUE = "#5b3fd4", "#636877", "#0a3fa8"
FIELD = {"bg_color": "#fff6cc", "border": 1, "border_color": "#d9c77a"}
LOOKS: dict[str, dict[str, object]] = {
    "title": {"bold": True, "font_size": 14, "font_color": PURPLE},
    "name": {"bold": True},
    "equation": {"italic": True, "font_color": PURPLE, "text_wrap": True, "valign": "top"},
    "text": {"text_wrap": True, "valign": "top"},
    "label": {"font_color": GREY, "align": "right"},
    "token": {"indent": 1},
    "setup": {"font_color": GREY},
    "field": {**FIELD, "num_format": "@"},
    "live": {"align": "right"},
    "given": {"align": "right", "font_color": BLUE},
    "blank": {"align": "right", **FIELD},
}

Mode = Literal["live", "given", "blank"]


class Place(NamedTuple):
    sheet: str
    row: int  # of the first number
    column: int


def workbook(record: Record, chosen: Sequence[Step], decimals: int) -> bytes:
    """The chosen steps are formulas. What they need from other steps is given."""
    steps, live = with_operands(record, chosen), {x for x in chosen if x.source is not None}
    by_phase = {"forward": "Forward", "grad": "Backward", "update": "Update", "after": "After"}
    sheets = {x: "Weights" if x.kind == "parameter" else by_phase[x.phase] for x in steps}
    names = [name for name in ("Weights", *by_phase.values()) if name in sheets.values()]
    book = Book(["About", *names], steps, decimals)
    book.line("About", title(record), "title")
    how = "Blue numbers are given. The rest are formulas: change a weight, and they follow."
    for line in ["", *introduction(record, results=False), "", how, legend(record), ""]:
        book.line("About", line)
    for step in steps:
        shown = decimals_for(step.value, decimals)
        book.add(step, sheets[step], step.value, "live" if step in live else "given", shown)
    for name in ("loss", "after.loss"):
        if (loss := record.get(name)) and loss in book.places:
            address = References(book.places, "About").address(loss, 0, 0, 0, 0)
            look, row = book.look("live", decimals), book.line("About", name, "name")
            book.sheets["About"].write_formula(row, 1, f"={address}", look, loss.value.item())
    return book.finished(_info(record, steps, live))


def exercise_workbook(exercise: Exercise, key: bool = False) -> bytes:
    """An exercise on one sheet. Its key has formulas in place of the blanks."""
    name, record = "Key" if key else "Exercise", exercise.record
    book = Book([name, "About"], exercise.steps, max(exercise.decimals, 4))
    book.line(name, f"{name}: {record.model}", "title")
    row = book.line(name, "Name", "label")
    book.sheets[name].merge_range(row, 1, row, 4, "", book.look("field"))
    book.text(name, row, 1, exercise.student, "field")
    book.define(STUDENT, name, row, 1, row, 1)
    how = "Blue numbers are given." if key else "Blue numbers are given. Fill in the yellow cells."
    for line in ["", *exercise.facts, f"{how} {INSTRUCTIONS}", legend(record), ""]:
        book.line(name, line)
    for step in exercise.steps:
        values = exercise.values[step]
        if step in exercise.givens:
            book.add(step, name, values, "given", exercise.decimals_of(step))
        elif key:
            book.add(step, name, values, "live", exercise.decimals_of(step))
        else:  # a blank has a number format too, or Excel would read 1/3 as a date
            book.add(step, name, values, "blank", decimals_for(values, book.decimals))
    book.line("About", "Leave this sheet as it is: it tells byhand check what the exercise was.")
    info = _info(record, exercise.steps, exercise.blanks)
    return book.finished(
        replace(
            info, decimals=exercise.decimals, student=exercise.student or None, draw=exercise.draw
        )
    )


def _info(record: Record, steps: Sequence[Step], blanks: Collection[Step]) -> SheetInfo:
    return replace(
        SheetInfo.of(record),
        format=FORMAT,
        weights=fingerprint(record.weights),
        blanks=[step.name for step in steps if step in blanks],
        givens=[step.name for step in steps if step not in blanks],
    )


class Book:
    """A workbook whose sheets are filled from the top down."""

    def __init__(self, names: Iterable[str], steps: Sequence[Step], decimals: int) -> None:
        if (widest := max(steps, key=lambda step: len(step.columns))).shape[1] > WIDEST:
            raise ByhandError(f"{widest.name} is too wide for a sheet. Leave it out with --only.")
        self.content, self.decimals = io.BytesIO(), decimals
        self.book = xlsxwriter.Workbook(self.content, {"in_memory": True})
        self.sheets = {name: self.book.add_worksheet(name) for name in names}
        self.free = dict.fromkeys(self.sheets, 0)  # each sheet's first empty row
        self.sections: dict[str, Section] = {}
        self.places: dict[Step, Place] = {}
        self.looks: dict[tuple[str, str], Any] = {}
        self.columns = max(TEXT_COLUMNS, widest.shape[1] + 1)
        for sheet in self.sheets.values():
            sheet.hide_gridlines(2)
            sheet.set_column(0, 0, 14)
            sheet.set_column(1, self.columns, decimals + 7)
            sheet.fit_to_pages(1, 0)

    def add(self, step: Step, name: str, values: Array, mode: Mode, decimals: int) -> None:
        if self.sections.get(name) != step.section:
            self.line(name, step.section.title, "title")
            self.sections[name] = step.section
        self.line(name, step.name, "name")
        self.line(name, step.about)
        if mode != "given":
            for label, sentence in step.chain_rule.labelled() if step.chain_rule else ():
                self.line(name, f"{label}: {sentence}")
            parts = filter(None, [step.equation(), constants_of(step)])
            self.line(name, ",   where ".join(parts), "equation")
        top, left = self.free[name] + 1, 1
        self.places[step], self.free[name] = Place(name, top, left), top + len(step.rows) + 1
        for column, label in enumerate(step.columns.labels):
            self.text(name, top - 1, left + column, label, "label")
        for row, label in enumerate(step.rows.labels):
            self.text(name, top + row, 0, label, "label")
            if step.vocabulary and mode == "given":
                self.text(name, top + row, left + 1, step.token(values[row, 0]), "token")

        sheet, writer = self.sheets[name], References(self.places, name)
        usual = self.look(mode, 0 if step.vocabulary else decimals)
        if decimals > self.decimals + 2:
            sheet.set_column(left, self.columns, decimals + 5)
        for (row, column), value in np.ndenumerate(values):
            look = self.look(mode, '"−∞";"−∞"') if is_masked(value) and mode != "blank" else usual
            if mode == "live" and step.whole_formula:
                formula = "=" + writer.write(step.whole_formula, (row, column)).text
                if len(formula) > LONGEST_FORMULA:
                    raise ByhandError(
                        f"{step.name} is too long a formula. Leave it out with --only."
                    )
                sheet.write_formula(top + row, left + column, formula, look, float(value))
            else:
                given = None if mode == "blank" else float(value) + 0.0
                sheet.write(top + row, left + column, given, look)
        bottom, right = top + len(step.rows) - 1, left + len(step.columns) - 1
        prefix = ANSWER if mode == "blank" else STEP
        self.define(prefix + step.name, name, top, left, bottom, right)

    def finished(self, info: SheetInfo) -> bytes:
        text = json.dumps(info.as_json(), separators=(",", ":"))
        top = self.free["About"] + 1
        self.text("About", top, 0, "For byhand check:", "label")
        for part, start in enumerate(range(0, len(text), LONGEST_TEXT)):
            self.text("About", top + part, 1, text[start : start + LONGEST_TEXT], "setup")
            self.text("About", top + part, 2, " ")  # so that it does not spill over the page
        self.define(SETUP, "About", top, 1, top + part, 1)
        self.book.close()
        return self.content.getvalue()

    def line(self, sheet: str, text: str, look: str = "text") -> int:
        """Write on the next row, and return that. A paragraph is wrapped."""
        row = self.free[sheet]
        self.free[sheet] += 1
        if text and LOOKS[look].get("text_wrap"):
            self.sheets[sheet].merge_range(row, 0, row, TEXT_COLUMNS - 1, "", self.look(look))
            self.sheets[sheet].set_row(row, 15 * min(25, math.ceil(len(text) / TEXT_WIDTH)))
        self.text(sheet, row, 0, text, look)
        return row

    def text(self, sheet: str, row: int, column: int, text: str, look: str = "text") -> None:
        if text:
            write_text(self.sheets[sheet], row, column, text, self.look(look))

    def look(self, name: str, form: int | str = "") -> Any:
        """A cell format. `form` is a number format, or a count of decimals."""
        form = form if isinstance(form, str) else ("0." + "0" * form).rstrip(".")
        if (name, form) not in self.looks:
            self.looks[name, form] = self.book.add_format({"num_format": form} | LOOKS[name])
        return self.looks[name, form]

    def define(self, name: str, sheet: str, *corners: int) -> None:
        self.book.define_name(name, f"={sheet}!{xl_range_abs(*corners)}")


def write_text(sheet: Any, row: int, column: int, text: str, look: Any = None) -> None:
    """Always a string, so that a token or a name such as =1+1 is never a formula."""
    text = f"{text} " if text.endswith("</r>") else text  # XlsxWriter's own markup is <r>…</r>
    sheet.write_string(row, column, text[:LONGEST_TEXT], look)


class References(Writer):
    """Writes a cell's formula with the operands' addresses in it."""

    def __init__(self, places: dict[Step, Place], sheet: str) -> None:
        super().__init__(SPREADSHEET)
        self.places, self.sheet = places, sheet

    def constant(self, value: float) -> Written:
        return self.notation.number(repr(value).removesuffix(".0"))

    def cell(self, cell: Cell, index: Index) -> Written:
        row, column = at(cell.rows, index), at(cell.columns, index)
        return Written(self.address(cell.step, row, column, row, column))

    def address(self, step: Step, top: int, left: int, bottom: int, right: int) -> str:
        sheet, row, column = self.places[step]
        cells: str = xl_range(row + top, column + left, row + bottom, column + right)
        return cells if sheet == self.sheet else f"{sheet}!{cells}"

    def fold(self, fold: Fold, index: Index) -> Written:
        (term,), count = fold.operands, at(fold.counts, index)
        if whole := self.range_of(term, index, count):
            if fold.function == "argmax":
                return Written(f"(MATCH(MAX({whole[0]}),{whole[0]},0)-1)")
            return Written(f"{fold.function.upper()}({whole[0]})")
        if count > LONGEST_SUM and isinstance(term, Apply) and term.function == "multiply":
            left, right = (self.range_of(x, index, count) for x in term.operands)
            if left and right and left[1] == right[1]:
                return Written(f"SUMPRODUCT({left[0]},{right[0]})")
            if left and right:  # MMULT needs the row first
                across, down = (left, right) if left[1] else (right, left)
                return Written(f"SUMPRODUCT(MMULT({across[0]},{down[0]}))")
        return super().fold(fold, index)

    def range_of(self, term: object, index: Index, count: int) -> tuple[str, bool] | None:
        """If the terms are one range of a row or column: its address, and whether it is a row."""
        if not isinstance(term, Cell) or not count:
            return None
        rows, columns = at(term.rows, index)[:count], at(term.columns, index)[:count]
        top, bottom, left, right = map(int, (rows[0], rows[-1], columns[0], columns[-1]))
        moving, fixed = (columns, rows) if top == bottom else (rows, columns)
        if len(moving) != count or (np.diff(moving) != 1).any() or (fixed != fixed[0]).any():
            return None
        return self.address(term.step, top, left, bottom, right), top == bottom
