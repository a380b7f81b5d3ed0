"""Read a person's answers: from JSON, TOML or a workbook that has been filled in."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from byhand.arrays import IGNORED, Array
from byhand.engines.plain.softmax import MASKED, is_masked
from byhand.errors import ByhandError
from byhand.explain.check.numerals import LARGEST, count_digits, is_short_fraction, read_number
from byhand.explain.check.spreadsheet import NamedRanges, refuse_if_huge
from byhand.explain.sheet_format import ANSWER, SETUP, STEP, STUDENT, SheetInfo
from byhand.explain.trace.passes import visible
from byhand.explain.trace.step import Step

WORKBOOKS = (".xlsx", ".ods")
FORMATS = (".json", ".toml", *WORKBOOKS)


@dataclass
class Sheet:
    """What an answers file says, before it is compared with any model."""

    answers: Mapping[str, Any]  # by the step's name, as they were written
    info: SheetInfo
    student: str = ""  # from a workbook's name field
    is_workbook: bool = False
    is_key: bool = False


@dataclass(frozen=True)
class Answer:
    values: Array  # NaN where a cell was left empty
    decimals: Array
    figures: Array  # significant ones
    transposed: bool  # it came with its rows as columns, and has been turned
    unreadable: dict[tuple[int, int], str]  # these count as empty

    @cached_property
    def filled(self) -> Array:
        return ~np.isnan(self.values)


def read_sheet(path: Path) -> Sheet:
    kind = path.suffix.lower()
    if path.is_dir():
        raise ByhandError("It is a folder. Mark the sheets in it with check_class.")
    if kind not in FORMATS:
        raise ByhandError("Answers go in a .json, .toml, .xlsx or .ods file.")
    try:
        refuse_if_huge(path.stat().st_size)
        if kind in WORKBOOKS:
            return _read_workbook(NamedRanges(path))
        text = path.read_text("utf-8-sig")
        if kind == ".toml":
            return sheet_of(tomllib.loads(text))
        return sheet_of(json.loads(text, object_pairs_hook=_without_repeats))
    except OSError as error:
        raise ByhandError(f"It cannot be read: {error.strerror or error}.") from error
    except (ByhandError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a damaged workbook can fail, or panic, in several parsers
        name = f"an {kind} workbook" if kind in WORKBOOKS else f"{kind[1:].upper()} in UTF-8"
        raise ByhandError(f"It is not {name}: {error}.") from error


def sheet_of(document: object) -> Sheet:
    """From a mapping of step names to matrices, or from what `explain` writes as JSON."""
    if not isinstance(document, Mapping) or not isinstance(document.get("setup", {}), Mapping):
        raise ByhandError('Answers map step names to matrices, such as {"loss": 2.41}.')
    info = SheetInfo.from_json(dict(document.get("setup", {})))
    if "steps" not in document:
        answers = {name: x for name, x in document.items() if name != "setup"}
        return Sheet(_without_repeats(list(_flattened(answers))), info)
    try:
        steps = [(str(step["name"]), step["value"]) for step in document["steps"]]
        return Sheet(_without_repeats(steps), info)
    except (TypeError, KeyError) as error:
        raise ByhandError('Each of the "steps" needs a "name" and a "value".') from error


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted name with dots as tables within tables."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ByhandError(f"{name} is given twice.")
        found[name] = value
    return found


def _read_workbook(book: NamedRanges) -> Sheet:
    if not (saved := book.cells(SETUP)):
        raise ByhandError("It is not a workbook from byhand, or its About sheet has been deleted.")
    info = SheetInfo.from_json(dict(json.loads("".join(row[0] for row in saved))))
    prefix = ANSWER if book.after(ANSWER) else STEP
    answers = {name: book.cells(prefix + name) for name in info.blanks or book.after(prefix)}
    # Where a sheet does not list its steps, as in format 1, its named ranges do.
    givens = book.after(STEP) if info.givens is None else info.givens
    info = replace(info, givens=[name for name in givens if name not in answers])
    student = (book.cells(STUDENT) or [[""]])[0][0]
    typed = f"{student:.15g}" if isinstance(student, float) else str(student).strip()
    return Sheet(answers, info, typed, is_workbook=True, is_key=prefix == STEP)


def is_filled(written: Any) -> bool:
    written = _unboxed(written)
    if isinstance(written, list | tuple):
        return any(map(is_filled, written))
    return written is not None and str(written).strip() != ""


def _unboxed(written: Any) -> Any:
    """NumPy's arrays and numbers, as Python's lists and numbers."""
    return written.tolist() if isinstance(written, np.ndarray | np.generic) else written


def answer_for(step: Step, written: Any) -> Answer:
    """One row or one column may be a flat list, and one cell a bare number."""
    written = _unboxed(written)
    rows = list(map(_unboxed, written)) if isinstance(written, list | tuple) else [written]
    if not any(isinstance(row, list | tuple) for row in rows):
        rows = [[cell] for cell in rows] if len(step.columns) == 1 else [rows]
    lengths = {len(row) if isinstance(row, list | tuple) else 0 for row in rows}
    shape, wanted = (len(rows), min(lengths, default=0)), step.shape
    if len(lengths) > 1 or shape not in (wanted, wanted[::-1]):
        found = "rows of unequal length" if len(lengths) > 1 else f"{shape[0]} × {shape[1]}"
        raise ByhandError(
            f"{step.name} has {wanted[0]} rows of {wanted[1]}, and the answer has {found}. "
            'Write "" for a cell that you leave out.'
        )
    if shape != wanted:
        rows = list(zip(*rows, strict=True))
    values, fractions, unreadable = np.full(wanted, np.nan), np.zeros(wanted, bool), {}
    for r, row in enumerate(rows):
        is_plain = set(map(type, row)) == {float} and not step.vocabulary
        if is_plain and (np.abs(row) <= LARGEST).all():
            values[r] = row  # as a program writes them, and perhaps by the million
            continue
        for c, (cell, right) in enumerate(zip(row, step.value[r].tolist(), strict=True)):
            if (value := _value(step, _unboxed(cell), right)) is None:
                unreadable[r, c] = str(cell)[:40]
            else:
                values[r, c], fractions[r, c] = value, is_short_fraction(cell)
    values[is_masked(step.value) & (values <= -100)] = MASKED  # any of these does for −∞
    decimals, figures = count_digits(values, fractions)
    return Answer(values, decimals, figures, shape != wanted and min(shape) > 1, unreadable)


def without_insertions(step: Step, rows: list[list[Any]]) -> list[list[Any]]:
    """A workbook's block, less the empty rows and columns that have been inserted into it."""
    if len(rows) > len(step.rows):
        rows = list(filter(is_filled, rows))
    if len(rows[0]) > len(step.columns):
        columns = filter(is_filled, zip(*rows, strict=True))
        rows = [list(row) for row in zip(*columns, strict=True)]
    return rows


def _value(step: Step, cell: Any, right: float) -> float | None:
    """NaN for an empty cell, and None for one that cannot be read."""
    if step.vocabulary and isinstance(cell, str) and cell:
        forms = cell, visible(cell), cell.strip()
        for token in filter(step.vocabulary.labels.__contains__, forms):
            return step.vocabulary.labels.index(token)
        cell = IGNORED if cell == "none" else cell
    if cell is None or (isinstance(cell, str) and not cell.strip()):
        return np.nan
    value = read_number(cell, right)
    # A spreadsheet turns a token such as 4 into a number, so it may be that and not an id.
    is_token = step.vocabulary and value is not None and step.token(right) == f"{value:g}"
    return right if is_token else value
