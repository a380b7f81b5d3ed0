"""A model file as a spreadsheet: a sheet for each table, with keys down its first column.

A value lies to the right of its key, and goes on in the rows below. A matrix lies under its name,
with a label to the left of each row. A cell that begins with "# " is a comment.
"""

import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from xlsxwriter import Workbook
from xlsxwriter.utility import xl_rowcol_to_cell

from byhand.data.spreadsheets import Spreadsheet, as_key
from byhand.data.tables import cell_text
from byhand.errors import ByhandError, suggestion
from byhand.store.model_file.document import (
    MISPLACED,
    TABLES,
    Document,
    Entry,
    Table,
    empty_document,
    number,
)
from byhand.store.model_file.weights import symbol_of

MOST_CELLS = 5_000_000  # in a sheet, the empty ones between included
MOST_COLUMNS = 16_000  # a spreadsheet program has 16,384
VALUE_WIDTHS = {"weights": 9, "model": 14}  # of the columns, in characters


def read(path: Path) -> Document:
    """Sheets with other names are the user's own, such as rough working."""
    document, book = empty_document(), Spreadsheet(path)
    absent = set(TABLES) - set(map(as_key, book.titles))
    for title in book.titles:
        if (name := as_key(title)) in TABLES:
            grid = [[_cell(value) for value in row] for row in book.cells(title, MOST_CELLS)]
            document[name] |= _table(grid, f"{path}, sheet {title}", name == "weights")
        elif near := suggestion(name, absent, cutoff=0.8):
            raise ByhandError(f"{path}: A model has no sheet called {title}.{near}")
    return document


def _cell(value: object) -> object:
    """Text that has spaces at its ends, or looks like a comment, is written in double quotes."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if len(text) > 2 and text[0] == text[-1] == '"':
        with suppress(ValueError):
            return json.loads(text)
    return "" if re.match(r"#\s", text) else text


def _table(grid: list[list[object]], sheet: str, matrices: bool) -> Table:
    keys = _key_column(grid, matrices)
    blocks: list[tuple[int, list[int]]] = []  # the row of a key, and those of its value
    for index, row in enumerate(grid):
        key, filled = cell_text(row[keys]), any(x != "" for x in row[keys + 1 :])
        if matrices and blocks and key and _is_label(grid, index, keys, blocks[-1][1]):
            if not filled and index == blocks[-1][0] + 1 and number(key) is not None:
                _entry(grid, sheet, index, [], keys).refuse(MISPLACED)
            key = ""
        if key:
            blocks.append((index, []))
        if filled and blocks:
            blocks[-1][1].append(index)
        elif filled and any(number(x) is not None for x in row):
            raise ByhandError(f"{sheet}, row {index + 1}: These cells have no name before them.")
    table: Table = {}
    for index, lines in blocks:
        key = cell_text(grid[index][keys])
        entry = _entry(grid, sheet, index, lines, keys)
        if lines and table.setdefault(key if matrices else as_key(key), entry) is not entry:
            entry.refuse(f"{key} is given twice.")
    return table


def _is_label(grid: list[list[object]], index: int, keys: int, lines: list[int]) -> bool:
    """Whether a row goes on with the matrix that has these `lines` so far, or begins another."""
    key = cell_text(grid[index][keys])
    is_name = symbol_of(key) or re.search(r"[a-z*]\.[a-z]{4}", key)
    is_apart = all(x == "" for x in grid[index - 1])
    if any(x != "" for x in grid[index][keys + 1 :]):  # a name may have its numbers beside it
        return not (is_name and is_apart and lines)
    return not (is_name or is_apart)


def _key_column(grid: list[list[object]], matrices: bool) -> int:
    """The first that is used below any titles. Those are alone in a row, as a matrix's name is."""
    filled = ([column for column, cell in enumerate(row) if cell != ""] for row in grid)
    used = [columns for columns in filled if columns]
    alone = next((index for index, columns in enumerate(used) if len(columns) > 1), 0)
    titles = max(0, alone - 1) if matrices else alone
    return min((columns[0] for columns in used[titles:]), default=0)


def _entry(grid: list[list[object]], sheet: str, index: int, lines: list[int], keys: int) -> Entry:
    def place(row: int, column: int) -> str:
        return f"{sheet}, cell {xl_rowcol_to_cell(lines[row], keys + 1 + column)}"

    rows = [grid[line][keys + 1 :] for line in lines]
    for row in rows:
        while row[-1] == "":
            row.pop()
    labels = [cell_text(grid[line][keys]) for line in lines]
    return Entry(rows, f"{sheet}, cell {xl_rowcol_to_cell(index, keys)}", place, labels=labels)


def written(document: Document, notes: Mapping[str, str]) -> bytes:
    """`notes` has a comment for each table, and under "" one for the whole file."""
    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        for name, table in document.items():
            if table or name in notes:
                above = f"{notes['']}\n" if name == "model" else ""
                _write_sheet(book, name, table, above + notes.get(name, ""))
    return content.getvalue()


def _write_sheet(book: Workbook, name: str, table: Table, heading: str) -> None:
    sheet, matrices = book.add_worksheet(name), name == "weights"
    bold, grey = book.add_format({"bold": True}), book.add_format({"font_color": "#666666"})
    beside = book.add_format({"align": "right"})
    # In a cell formatted as text, 1/3 does not become a date, nor = a formula.
    as_text = {"num_format": "@", "align": "right" if matrices else "left"}
    typed, value = book.add_format(as_text), book.add_format(as_text | {"bg_color": "#FFF8DC"})
    sheet.set_column(0, 0, 44 if matrices else 20)
    sheet.set_column(1, 64, VALUE_WIDTHS.get(name, 30), typed)
    lines = [line for line in heading.split("\n") if line]
    height = len(lines) + sum(len(entry.rows) + 2 for entry in table.values())
    width = max((len(row) for entry in table.values() for row in entry.rows), default=0)
    if width > MOST_COLUMNS or (height + 1) * (width + 2) > MOST_CELLS:
        raise ByhandError("The model's matrices are too wide for a sheet. Write a .toml file.")
    for index, line in enumerate(lines):
        sheet.write_string(index, 0, f"# {line}", grey)
    index = len(lines) + 1
    for key, entry in table.items():
        sheet.write_string(index, 0, key, bold)
        if matrices:  # the note is beside the name, and the numbers are below it
            first, note_column = index + 1, 1
        else:
            first, note_column = index, 1 + max(map(len, entry.rows), default=0)
        if entry.note:
            sheet.write_string(index, note_column, f"# {entry.note}", grey)
        for offset, label in enumerate(entry.labels):
            sheet.write_string(first + offset, 0, _text(label), beside)
        for row, column in entry.cells():
            cell = entry.rows[row][column]
            if isinstance(cell, str | bool):
                sheet.write_string(first + row, 1 + column, _text(cell), value)
            else:
                sheet.write_number(first + row, 1 + column, cell, value)
        index = first + len(entry.rows) + (1 if matrices else 0)


def _text(value: str | bool) -> str:
    if isinstance(value, bool):
        return json.dumps(value)
    is_plain = value.isprintable() and _cell(value) == value and "_x" not in value
    return value if is_plain else json.dumps(value).replace("_x", r"\u005fx")
