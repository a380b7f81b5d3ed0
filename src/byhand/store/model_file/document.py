"""What both forms of a model file hold: tables of entries, each of which knows its place."""

import datetime
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from typing import NoReturn, TypeAlias

import numpy as np

from byhand.arrays import Array
from byhand.data.tables import cell_text
from byhand.data.tokenizer import clean
from byhand.errors import ByhandError, suggestion
from byhand.settings import T, parse

TABLES = ("model", "vocabulary", "source_vocabulary", "example", "training", "task", "weights")
LISTS = ("tokens", "examples", "tokenizer")  # keys whose value is a list, however short
LARGEST_WEIGHT = 1e9
MISPLACED = "A matrix's numbers begin one column to the right of its name. Move them there."
TRUTH = {"true": True, "yes": True, "false": False, "no": False}

_NUMBER = r"(√?)((?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?)"


@dataclass
class Entry:
    """The value of one key, as rows of cells. A single value is one row of one cell."""

    rows: list[list[object]]
    place: str = ""  # such as "model.toml, line 7"
    cell_place: Callable[[int, int], str] | None = None  # the same for a row and a column
    note: str = ""  # a comment to write beside it
    labels: list[str] = field(default_factory=list)  # of a matrix's rows

    def refuse(self, message: str, *cell: int) -> NoReturn:
        place = self.cell_place(*cell) if cell and self.cell_place else self.place
        raise ByhandError(f"{place}: {message}")

    @contextmanager
    def blamed(self, *cell: int) -> Iterator[None]:
        try:
            yield
        except ByhandError as error:
            self.refuse(str(error), *cell)

    def single(self) -> object:
        if len(cells := self.cells()) != 1:
            message = f"This takes one value, and has {len(cells)}. A comment begins with '# '."
            self.refuse(message, *(cells[-1] if cells else ()))
        return self.rows[0][0]

    def setting(self) -> object:
        """A switch, a number or a word. A spreadsheet may hold any of them as text."""
        value = self.single()
        if isinstance(value, str):
            value = value.strip().lower()
            if value in TRUTH:
                return TRUTH[value]
            if (found := number(value)) is not None:
                value = found
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def text(self, *cell: int) -> str:
        value = self.rows[cell[0]][cell[1]] if cell else self.single()
        if not isinstance(value, str | int | float):
            self.refuse(f"{value} is not text. {_advice(value, 'Put it in quotes.')}", *cell)
        return clean(cell_text(value))

    def cells(self) -> list[tuple[int, int]]:
        return [(r, c) for r, row in enumerate(self.rows) for c in range(len(row))]

    def matrix(self, name: str) -> Array:
        matrix = np.empty((len(self.rows), len(self.rows[0])))
        for r, row in enumerate(self.rows):
            if len(row) != matrix.shape[1]:
                self.refuse(
                    f"Row {r + 1} of {name} has {len(row)} numbers, and row 1 has "
                    f"{matrix.shape[1]}. Fill every cell, and write 0 for a zero.",
                    r,
                    min(len(row), matrix.shape[1]),
                )
            for c, value in enumerate(row):
                found = number(value)
                if found is None or not abs(found) <= LARGEST_WEIGHT:
                    what = "an empty cell" if value == "" else f"{str(value)[:40]!r}"
                    forms = "Write a number such as 0, 0.47, 0,47 or 1/3, up to a billion."
                    self.refuse(f"{name} has {what}. {_advice(value, forms)}", r, c)
                matrix[r, c] = found
        return matrix


Table: TypeAlias = dict[str, Entry]
Document: TypeAlias = dict[str, Table]  # it has each of TABLES


def empty_document() -> Document:
    return {name: {} for name in TABLES}


def number(value: object) -> float | None:
    """A number as people write one: 0.47, 0,47, −2, 1e-3, 1/3 or 1/√2. Otherwise None."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    with suppress(OverflowError, ZeroDivisionError):
        if not isinstance(value, str):
            return float(value)
        text = re.sub("[−–]", "-", value).strip().removeprefix("=")
        if found := re.fullmatch(rf"([+-]?) ?{_NUMBER}(?: ?/ ?{_NUMBER})?", text):
            sign, top_root, top, bottom_root, bottom = found.groups()
            return (-1 if sign == "-" else 1) * _term(top_root, top) / _term(bottom_root, bottom)
    return None


def _term(root: str | None, digits: str | None) -> float:
    value = float((digits or "1").replace(",", "."))
    return math.sqrt(value) if root else value


def _advice(value: object, otherwise: str) -> str:
    if isinstance(value, datetime.date | datetime.time):
        return "It was taken for a date or a time. In a spreadsheet, type ' before it."
    return otherwise


def table_from(values: Mapping[str, object]) -> Table:
    """A cell for each value that is not None."""
    return {key: Entry([[value]]) for key, value in values.items() if value is not None}


def check_keys(table: Table, known: Collection[str]) -> None:
    for key, entry in table.items():
        if key not in known:
            advice = suggestion(key, known) or f" Here there can be: {', '.join(known)}."
            entry.refuse(f"There is no setting called {key}.{advice}")


def parsed(
    kind: type[T],
    table: Table,
    besides: Collection[str] = (),
    defaults: Mapping[str, object] | None = None,
    name: str = "",
) -> T:
    """A dataclass from a table's settings. The keys `besides` are for the caller to read."""
    check_keys(table, [*besides, *(spec.name for spec in fields(kind))])
    values = {key: entry.setting() for key, entry in table.items() if key not in besides}
    try:
        return parse(kind, {**(defaults or {}), **values})
    except ByhandError as error:
        # The message speaks of flags, and a file has keys. It names the faulty one first.
        message = re.sub(r"--no-([a-z-]+)", r"--\1 = false", str(error))
        message = re.sub(r"--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), message)
        for word in [*re.findall(r"\w+", message), *table]:
            if word in table:
                table[word].refuse(message)
        raise ByhandError(f"{name}: {message}") from error
