"""How far honest rounding can move a number.

A Monte Carlo simulation: each sample is a person who does the same working honestly, at the same
precision but with other habits. The range of their results is the tolerance.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.softmax import is_masked
from byhand.explain.check.precision import Precision
from byhand.explain.trace.formula import (
    Apply,
    Cell,
    Fold,
    Formula,
    Number,
    cells_in,
    evaluate,
    nodes_in,
    with_operands,
)
from byhand.explain.trace.recompute import Values, compute, largest, shaped
from byhand.explain.trace.step import Step

BY_HAND = 5000  # cells of a step, or terms of its sums; nobody rounds more of them one by one
SAMPLES, FEW_SAMPLES = 64, 12  # the second is for matrices too large for paper
CARELESS = 1.3  # in steps that are not shown, some samples make errors this much larger
MIRRORED = 0.7  # of the samples' furthest error is also allowed in the other direction
FINE = 0.01  # a last digit that is worth no more than this
MINOR, NEGLIGIBLE = 1e-3, 1e-5  # shares of a step's largest number


class Simulation:
    """People who do the same working honestly. Values are [people, rows, columns].

    Each may round or truncate, round a sum's terms and subtotals or only its result, round the
    givens or not, and go on from what was written or from the calculator's digits. The first rounds
    nothing. Some keep to their habits, and the others are erratic: they choose afresh at each step.
    """

    def __init__(self, steps: Collection[Step], precisions: Mapping[Step, Precision]) -> None:
        self.precisions = precisions
        self.is_full = max(step.size for step in steps) <= BY_HAND
        self.size = SAMPLES if self.is_full else FEW_SAMPLES
        self.random = np.random.default_rng(0)
        # Whoever must divide by a number, or take its logarithm, does not round it to 0.
        formulas = filter(None, (step.whole_formula for step in steps))
        self.never_zero = {x.step for formula in formulas for x in _cells_never_zero(formula)}
        # For each habit, the chance that a person follows it at a step.
        consistent = list(product((0, 1), repeat=4))
        if not self.is_full:
            consistent = consistent[::4]
        erratic = self.random.uniform((-1, 0, -0.5, -0.7), 2, (self.size - len(consistent), 4))
        self.truncates, self.terms, self.givens, self.forgets = np.vstack([consistent, erratic]).T
        self.is_erratic = np.arange(self.size) >= len(consistent)
        self.subtotals = (self.terms >= 1) & (np.arange(self.size) % 3 == 1)

    def who(self, chances: Array, axes: int = 2) -> Array:
        """True for the people who follow a habit this time. It broadcasts over so many axes."""
        return (self.random.random(self.size) < chances).reshape(-1, *[1] * axes)

    def rounded(
        self, step: Step, x: Array, chances: Array, axes: int = 2, unseen: bool = False
    ) -> Array:
        """x, as each person rounds it with these chances. An `unseen` step is not on the sheet."""
        unit, erratic = self.precisions[step].unit(x), self.who(self.is_erratic, axes)
        # An erratic person's numbers differ a little from the others', and so round the other way.
        shape = np.broadcast_shapes(erratic.shape, x.shape)
        jitter = erratic * self.random.uniform(-0.3, 0.3, shape)
        threshold = np.where(self.who(self.truncates, axes), np.maximum(jitter, 0), 0.5 + jitter)
        rounded = np.copysign(np.floor(np.abs(x) / unit + threshold + 1e-9) * unit, x)
        is_kept = is_masked(x) | ~self.who(chances, axes)
        if step in self.never_zero:
            if axes == 2:  # not a term of a sum
                is_kept = is_kept | (rounded == 0)
        elif unseen:
            careless = x + CARELESS * (rounded - x)
            rounded = np.where(erratic & (rounded != 0), careless, rounded)
        return np.where(is_kept, x, rounded)

    def given(self, step: Step, shown: Array) -> Array:
        if step.vocabulary or step.size > BY_HAND:
            return shown
        return self.rounded(step, shown, self.givens)

    def worked(
        self, step: Step, values: Values, formula: Formula | None = None, unseen: bool = False
    ) -> Array:
        """Each person's result, before it is itself rounded."""
        precision = self.precisions[step]

        def value_of(node: Formula, axes: int, is_result: bool = False) -> Array:
            if isinstance(node, Cell):
                return values[node.step][..., node.rows, node.columns]
            if not cells_in(node):
                return np.asarray(evaluate(node))
            inner = axes + isinstance(node, Fold)
            operands = tuple(Number(value_of(x, inner)) for x in node.operands)
            found: Array = evaluate(with_operands(node, operands))
            if isinstance(node, Fold) and node.function == "sum" and not precision.is_fixed:
                found = found + self.drift(operands[0].values, node.counts, precision, axes)
            if is_result or not isinstance(node, Apply | Fold) or found.dtype != float:
                return found
            rounded = self.rounded(step, found, self.terms, axes, unseen)
            is_never_zero = all(cell.step in self.never_zero for cell in cells_in(node))
            return np.where(is_never_zero & (rounded == 0), found, rounded)

        formula = formula or step.whole_formula
        if formula is None or step.size * _longest_sum(formula) > BY_HAND:
            found = compute(step, values, formula)
        else:
            found = shaped(step, value_of(formula, 2, is_result=True))
            if step in self.never_zero:
                found = np.where(found == 0, compute(step, values, formula), found)
        return np.broadcast_to(found, (self.size, *step.shape))

    def drift(self, terms: Array, counts: Array, precision: Precision, axes: int) -> Array:
        """What rounding each subtotal adds to a sum. A large one has fewer decimals than a term."""
        terms = np.where(np.arange(counts.max()) < counts[..., None], terms, 0)
        total = terms[..., 0]
        threshold = np.where(self.truncates >= 0.5, 1e-9, 0.5).reshape(-1, *[1] * axes)
        for k in range(1, terms.shape[-1]):
            total = total + terms[..., k]
            if k < terms.shape[-1] - 1:
                unit = precision.unit(total)
                total = np.copysign(np.floor(np.abs(total) / unit + threshold) * unit, total)
        return np.where(self.subtotals.reshape(threshold.shape), total - terms.sum(-1), 0)

    def unwritten(self, step: Step, values: Values, formula: Formula | None = None) -> Array:
        """What each person goes on with, from a step that is not on the sheet."""
        return self.carried(step, self.worked(step, values, formula, unseen=True))

    def carried(self, step: Step, worked: Array) -> Array:
        """Some round a result that they do not write down, and some keep all its digits."""
        if step.vocabulary:
            return worked
        return self.rounded(step, worked, self.forgets + self.is_erratic / 2, unseen=True)

    def written(self, step: Step, worked: Array, given: Array, unit: Array, wrong: Array) -> Array:
        """What each goes on with from a written number: that, or digits that round to it."""
        # The person's further digits may be those of no sample, so some samples guess them.
        shares = np.where(self.who(self.truncates), 0, -0.5) + self.random.random(worked.shape)
        guesses = self.who(self.is_erratic / 4)
        shares[-2], shares[-1] = -0.5, 1  # the two extremes
        guesses[-2:] = True
        remembers = guesses | ~self.who(self.forgets)
        is_exact = (np.abs(worked - given) < 1e-6 * unit).all(0)
        guesses = wrong | ~np.isfinite(worked) | (guesses & ~is_exact)
        beyond = np.where(guesses, shares * np.copysign(unit, given), worked - given)
        kept: Array = given + remembers * beyond.clip(-unit, unit)
        if step in self.never_zero:
            kept = np.where(given == 0, worked, kept)
        if np.isnan(given).any():
            kept = np.where(np.isnan(given), self.carried(step, worked), kept)
        return kept


def _cells_never_zero(formula: Formula) -> Iterator[Cell]:
    for node in nodes_in(formula):
        match node:
            case Apply("log" | "sqrt", (operand,)) | Apply("divide", (_, operand)):
                yield from cells_in(operand)


@dataclass(frozen=True)
class Tolerance:
    """For each cell, how far below and above its expected value an answer is still right."""

    below: Array
    above: Array

    @classmethod
    def of_digits(
        cls, expected: Array, unit: Array, own_unit: Array, is_certain: Array | bool = True
    ) -> Self:
        """The result alone is cut: to the step's last digit, or to the number's own."""

        def cut(last: Array) -> Array:
            """The most that cutting to a last digit takes away. An exact number loses nothing."""
            is_exact = np.abs(expected / last - np.round(expected / last)) < 1e-10
            return np.where(is_exact & is_certain, last / 2, last)

        # Truncating goes toward zero. A fine last digit may also be one too large.
        toward_zero = np.maximum(cut(unit), cut(own_unit)) + _negligible(expected)
        away = np.maximum(cut(np.minimum(unit, FINE)), own_unit / 2) + _negligible(expected)
        is_positive = expected > 0
        below = np.where(is_positive, toward_zero, away)
        return cls(below, np.where(is_positive, away, toward_zero))

    @classmethod
    def of_samples(cls, expected: Array, unit: Array, results: Array, deviations: float) -> Self:
        """The range of the results, and so many standard deviations more."""
        # Whoever got an absurd result would have gone back for more digits.
        middle = np.nan_to_num(np.sort(results, 0)[len(results) // 2], posinf=0)
        size, errors = largest(middle), np.abs(results - middle)
        usual = np.nan_to_num(np.sort(errors, 0)[len(results) * 9 // 10], posinf=0)
        is_sane = errors <= np.maximum(size / 2, 10 * np.maximum(unit, usual))
        is_sane[0] = np.isfinite(errors[0])
        results = np.where(is_sane, results, middle)
        spread = deviations * (results - middle).std(0)
        # Any last digit is allowed if it is small beside the step's other numbers.
        minor = np.minimum(9 * unit, MINOR * size)
        digits = cls.of_digits(middle, unit, unit, is_certain=spread < 1e-6 * unit)
        centre = np.fmin(np.fmax(expected, results.min(0)), results.max(0))
        down, up = centre - results.min(0), results.max(0) - centre
        below = np.maximum(down, MIRRORED * up) + spread + np.maximum(digits.below, minor)
        above = np.maximum(up, MIRRORED * down) + spread + np.maximum(digits.above, minor)
        return cls(below + expected - centre, above + centre - expected)

    @property
    def width(self) -> Array:
        """The larger of the two."""
        return np.maximum(self.below, self.above)

    def misses(self, given: Array, expected: Array) -> Array:
        """The cells that are filled in, and not right."""
        off = given - expected
        missed: Array = ~((-self.below <= off) & (off <= self.above)) & ~np.isnan(given)
        return missed


def with_rough_constants(formula: Formula, axes: int = 2) -> Formula:
    """The formula in several versions, with √2 as 1.41, 1/√2 as 0.71, e as 2.72 and so on.

    If it has no such constant, it is returned as it is.
    """

    def versions(values: Array) -> Number:
        # 3 values of e, by 9 of any other constant
        return Number(np.broadcast_to(values, (3, 9)).reshape(-1, *[1] * axes))

    if not cells_in(formula):
        return formula
    inner = axes + isinstance(formula, Fold)
    operands = tuple(with_rough_constants(x, inner) for x in formula.operands)
    match formula:
        case Apply("exp", _):
            logarithms = versions(np.log([[np.e], [2.72], [2.718]]))
            return Apply("exp", (Apply("multiply", (*operands, logarithms)),))
        case Apply("multiply" | "divide" as function, _):
            left, right = operands
            if roundings := _roundings(right):
                return Apply(function, (left, versions(np.array(roundings))))
            if function == "multiply" and (roundings := _roundings(left)):
                return Apply(function, (right, versions(np.array(roundings))))
    if operands == formula.operands:
        return formula
    return with_operands(formula, operands)


def _roundings(formula: Formula) -> list[float]:
    """A constant such as √2, and then the 8 ways to round it. Empty for anything else."""
    if cells_in(formula) or np.size(evaluate(formula)) != 1:
        return []
    c = np.asarray(evaluate(formula)).item()
    if not (0.01 < c < 100 and abs(c - round(c, 6)) > 1e-9):
        return []
    direct = [float(f"{c:.{figures}g}") for figures in (2, 3, 4, 5)]
    inverse = [1 / float(f"{1 / c:.{figures}g}") for figures in (2, 3, 4)]
    return [c, *direct, np.trunc(c * 100) / 100, *inverse]


def _negligible(values: Array) -> Array:
    """An error that float32 might make."""
    sizes = np.where(np.isfinite(values) & ~is_masked(values), np.abs(values), 0)
    return NEGLIGIBLE * np.maximum(sizes, min(sizes.max(), 100)) + 1e-14


def _longest_sum(formula: Formula) -> int:
    inner = max(map(_longest_sum, formula.operands), default=1)
    return inner * int(formula.counts.max()) if isinstance(formula, Fold) else inner
