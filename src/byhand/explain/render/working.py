"""Write out the arithmetic of one cell."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from byhand.engines.plain.softmax import is_masked
from byhand.explain.render.long_sums import Rest, Result, shortened
from byhand.explain.trace.formula import (
    Apply,
    Cell,
    Fold,
    Formula,
    Index,
    Number,
    Pick,
    Read,
    at,
    cells_in,
    evaluate,
    recorded,
    with_operands,
)
from byhand.explain.trace.notation import TEXT, Notation, Written, figure
from byhand.explain.trace.step import Step

CONSTANT_DIGITS = 6
MOST_DIGITS = 17  # with these, a float64 is exact
NOISE = 1e-14  # a result this much smaller than its operands is 0, but for float64's rounding


class Writer:
    """Writes a cell's formula with the operands' values in it."""

    def __init__(self, notation: Notation, decimals: int = 4) -> None:
        self.notation, self.decimals = notation, decimals
        self.read = cache(recorded)  # all the terms of a sum at once
        self.left_out = 0  # terms of the last long sum that was written

    def write(self, formula: Formula, index: Index) -> Written:
        match formula:
            case Rest(_, counts, "argmax"):
                return self.notation.name(f"the place of the largest of {at(counts, index):,}")
            case Rest(values, counts):
                self.left_out = at(counts, index)
                return self.figure(at(values, index))
            case Result(values):
                return self.figure(at(values, index))
            case Number(values):
                return self.constant(at(values, index))
            case Cell():
                return self.cell(formula, index)
            case Pick(which, operands):
                return self.write(operands[at(which, index)], index)
            case Apply(function, operands):
                return self.notation.apply(function, [self.write(x, index) for x in operands])
            case Fold():
                return self.fold(formula, index)

    def constant(self, value: float) -> Written:
        if self.decimals > CONSTANT_DIGITS:
            return self.figure(value)
        return self.notation.constant(value)

    def cell(self, cell: Cell, index: Index) -> Written:
        return self.figure(at(self.read(cell), index))

    def figure(self, value: float) -> Written:
        return self.notation.number(figure(value, self.decimals))

    def fold(self, fold: Fold, index: Index) -> Written:
        terms = [self.write(fold.operands[0], (*index, k)) for k in range(at(fold.counts, index))]
        if fold.function == "sum":
            return self.notation.total(terms)
        return self.notation.apply(fold.function, terms)


class Working(NamedTuple):
    lines: list[str]  # equal to one another; the last is the value
    note: str


def work_out(
    step: Step, row: int, column: int, notation: Notation = TEXT, decimals: int = 4, most: int = 16
) -> Working | None:
    """None for a step that is given."""
    whole = step.formula(np.array([row]), np.array([column]))
    if whole is None:
        return None
    read = cache(recorded)
    formula, value = shortened(whole, most, read), step.window([row], [column]).item()
    stages = [formula, _terms_worked_out(formula, read)]
    digits, value = _digits_needed(stages, value, decimals, read)
    writer = Writer(notation, digits)
    lines = [writer.write(stage, (0, 0)).text for stage in stages]
    lines.append(Writer(notation, decimals).figure(value).text)
    note = ""
    if writer.left_out:
        note = f"The largest terms come first, and the last stands for {writer.left_out:,} more."
    if isinstance(formula, Cell):
        place = formula.step.place(formula.rows.item(), formula.columns.item())
        note = f"Copied from {formula.step.name}, {place}."
    distinct = [line for n, line in enumerate(lines) if line not in lines[n + 1 :]]
    return Working(distinct, note)


def _terms_worked_out(formula: Formula, read: Read) -> Formula:
    """With each term of a sum as one number, which gives the second line of the arithmetic."""
    if isinstance(formula, Fold):
        return replace(formula, operands=(Result(evaluate(formula.operands[0], read)),))
    return with_operands(formula, (_terms_worked_out(x, read) for x in formula.operands))


def _digits_needed(
    stages: list[Formula], value: float, decimals: int, read: Read
) -> tuple[int, float]:
    """The operands' digits with which each line is true, and the value to end on.

    Four are too few for −ln(0.99995664) = 4.336e−5, or wherever nearly equal numbers cancel.
    """
    tolerance = min(0.5 * 10.0 ** (2 - decimals), 0.05) * abs(value)
    for digits in range(decimals, MOST_DIGITS):
        with np.errstate(all="ignore"):
            results = [evaluate(_as_printed(stage, digits, read)).item() for stage in stages]
        if not any(abs(result - value) > tolerance for result in results):
            return digits, value
        if digits == decimals and abs(value) <= NOISE * _largest_operand(stages[0], read):
            return digits, 0.0
    return max(MOST_DIGITS, decimals), value


def _largest_operand(formula: Formula, read: Read) -> float:
    return max((float(np.abs(read(cell)).max()) for cell in cells_in(formula)), default=0)


def _as_printed(formula: Formula, digits: int, read: Read) -> Formula:
    """The formula with each number as `Writer` prints it."""
    if formula.operands:
        return with_operands(formula, (_as_printed(x, digits, read) for x in formula.operands))

    def printed(x: float) -> float:
        if is_masked(x):
            return x
        if type(formula) is Number and digits <= CONSTANT_DIGITS:
            return float(f"{x:.{CONSTANT_DIGITS}g}")
        return float(figure(x, digits))

    values = evaluate(formula, read)
    return Number(np.reshape([printed(x) for x in values.ravel().tolist()], values.shape))
