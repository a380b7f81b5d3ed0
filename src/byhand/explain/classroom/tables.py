"""A class's marks as text, as a workbook and as CSV."""

import csv
import io
from typing import Any, TypeAlias

import xlsxwriter
from rich.cells import cell_len, set_cell_size

from byhand.explain.classroom.gradebook import Entry, Gradebook
from byhand.explain.render.workbook import write_text

LISTED = 8  # of the commonest slips, in the terminal
TALLEST = 400  # points, of a workbook's row
Rows: TypeAlias = list[list[str | float]]  # the first is the header


def marks_table(book: Gradebook) -> Rows:
    """A row for each file: the totals, and then the mark of each step."""
    steps = list(dict.fromkeys(x for entry in book.entries for x in _earned(entry)))
    rows: Rows = [["student", "score", "out of", "per cent", "slips", "final answer", "notes"]]
    rows[0] += ["file", *steps]
    for entry in book.entries:
        totals: list[str | float] = [""] * 4
        if marks := entry.marks:
            share = round(100 * marks.score / max(marks.out_of, 1), 1)
            totals = [marks.score, marks.out_of, share, len(marks.slips)]
        earned = _earned(entry)
        rows.append([entry.student, *totals, entry.final_answer, " ".join(entry.notes), entry.file])
        rows[-1] += [round(earned[step], 2) if step in earned else "" for step in steps]
    return rows


def _earned(entry: Entry) -> dict[str, float]:
    return entry.marks.earned if entry.marks else {}


def as_text(book: Gradebook, with_feedback: bool) -> str:
    lines = []
    for entry in book.entries:
        if with_feedback and entry.marks and entry.marks.score < entry.marks.out_of:
            lines += [f"── {entry.student}", entry.feedback, ""]
    rows = [list(map(_as_text, row[:6])) for row in marks_table(book)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for student, *numbers, final_answer in rows:
        aligned = (x.rjust(width) for x, width in zip(numbers, widths[1:], strict=False))
        lines.append("  ".join([set_cell_size(student, widths[0]), *aligned, final_answer]))
    if noted := [entry for entry in book.entries if entry.notes]:
        lines += ["", *(f"{entry.file}: {' '.join(entry.notes)}" for entry in noted)]
    if commonest := book.commonest[:LISTED]:
        lines += ["", "The commonest slips:"]
        lines += [f"{len(x.students):4}  {x.kind}, at {x.step}" for x in commonest]
    return "\n".join(lines)


def as_workbook(book: Gradebook) -> bytes:
    feedback: Rows = [["student", "feedback"]]
    feedback += [[entry.student, entry.feedback] for entry in book.entries]
    slips: Rows = [["students", "slip", "step", "who"]]
    slips += [[len(x.students), x.kind, x.step, "; ".join(x.students)] for x in book.commonest]
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        _add_sheet(workbook, "Marks", marks_table(book), [26, 8, 8, 8, 8, 12, 44, 26])
        _add_sheet(workbook, "Feedback", feedback, [26, 120])
        _add_sheet(workbook, "Commonest slips", slips, [9, 28, 40, 70])
    return content.getvalue()


def _add_sheet(workbook: Any, name: str, rows: Rows, widths: list[int]) -> None:
    """Columns past the `widths` are narrow, with their headings on end."""
    sheet = workbook.add_worksheet(name)
    body = workbook.add_format({"text_wrap": True, "valign": "top", "align": "left"})
    level = workbook.add_format({"bold": True, "bottom": 1})
    upright = workbook.add_format({"bold": True, "bottom": 1, "rotation": 90})
    for column, heading in enumerate(rows[0]):
        is_step = column >= len(widths)
        sheet.set_column(column, column, 5 if is_step else widths[column])
        write_text(sheet, 0, column, str(heading), upright if is_step else level)
    longest = max((len(str(heading)) for heading in rows[0][len(widths) :]), default=0)
    sheet.set_row(0, min(TALLEST, max(18, 6.5 * longest)))
    for number, row in enumerate(rows[1:], 1):
        # Not every spreadsheet program fits a row to its text.
        lines = (
            sum(cell_len(line) // width + 1 for line in str(value).split("\n"))
            for value, width in zip(row, widths, strict=False)
        )
        sheet.set_row(number, min(TALLEST, 15 * max(lines)))
        for column, value in enumerate(row):
            if not isinstance(value, str):
                sheet.write_number(number, column, value, body)
            elif value:
                write_text(sheet, number, column, value, body)
    sheet.freeze_panes(1, 1)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)


def as_csv(book: Gradebook) -> bytes:
    """Excel needs the byte order mark to read names. The seal goes under `checksum`."""
    header, *rows = marks_table(book)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*header, "feedback", "checksum"])
    for row, entry in zip(rows, book.entries, strict=True):
        writer.writerow([*map(_as_text_cell, row), _as_text_cell(entry.feedback), ""])
    return text.getvalue().encode("utf-8-sig", errors="replace")


def _as_text(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _as_text_cell(value: str | float) -> str:
    """A spreadsheet would run a name such as =1+1, unless an apostrophe comes first."""
    text = _as_text(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
