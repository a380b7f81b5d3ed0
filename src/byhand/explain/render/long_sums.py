"""Shorten each long sum of a formula to its largest terms, and one that stands for the others."""

from dataclasses import dataclass

import numpy as np

from byhand.arrays import Array
from byhand.explain.trace.formula import (
    Apply,
    Cell,
    Fold,
    Formula,
    Number,
    Pick,
    Read,
    compact,
    evaluate,
    recorded,
    with_operands,
)


@dataclass(frozen=True, eq=False)
class Result(Number):
    """Numbers that were worked out, and are no constants of the formula."""


@dataclass(frozen=True, eq=False)
class Rest(Result):
    """What some terms come to."""

    counts: Array
    function: str


def shortened(formula: Formula, most: int, read: Read = recorded) -> Formula:
    """An equal formula in which no sum has more than so many terms."""
    if isinstance(formula, Fold) and formula.counts.max() > most:
        formula = _largest_terms(formula, most, read)
    return with_operands(formula, (shortened(x, most, read) for x in formula.operands))


def _largest_terms(fold: Fold, most: int, read: Read) -> Fold | Rest:
    (term,), counts = fold.operands, fold.counts[..., None]
    if fold.function == "argmax":  # the others cannot stand as one term
        return Rest(evaluate(fold, read), fold.counts, "argmax")
    is_sum = fold.function == "sum"  # or else a maximum
    is_term = np.arange(counts.max()) < counts
    values = np.where(is_term, evaluate(term, read), 0)  # [rows, columns, terms]
    sizes = np.where(is_term, np.abs(values) if is_sum else values, -np.inf)
    top = np.argpartition(-sizes, most - 1)[..., :most]
    largest_first = np.lexsort((top, -np.take_along_axis(sizes, top, -1)))
    top = np.take_along_axis(top, largest_first, -1)
    # The last place stands for all the terms but the first most − 1.
    np.put_along_axis(values, top[..., :-1], 0 if is_sum else -np.inf, -1)
    others = getattr(np, fold.function)(values, axis=-1, keepdims=True)
    rest = Rest(others, counts - (most - 1), fold.function)
    is_rest = compact((np.arange(most) == most - 1) & (counts > most))
    terms = Pick(is_rest.astype(int), (_taken(term, top), rest))
    return Fold(fold.function, (terms,), np.minimum(fold.counts, most))


def _taken(formula: Formula, terms: Array) -> Formula:
    """The formula of some of a sum's terms, which may be different ones in each cell."""
    axis = terms.ndim - 1

    def take(array: Array) -> Array:
        if array.ndim <= axis or array.shape[axis] == 1:
            return array
        index = terms.reshape(terms.shape + (1,) * (array.ndim - terms.ndim))
        return np.take_along_axis(array, index, axis)

    match formula:
        case Number(values):
            return Number(take(values))
        case Cell(step, rows, columns):
            return Cell(step, take(rows), take(columns))
        case Apply(function, operands):
            return Apply(function, tuple(_taken(x, terms) for x in operands))
        case Pick(which, operands):
            return Pick(take(which), tuple(_taken(x, terms) for x in operands))
        case Fold(function, (term,), counts):
            return Fold(function, (_taken(term, terms),), take(counts))
