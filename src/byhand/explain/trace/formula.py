"""How each cell of a step comes from cells of earlier steps, in five kinds of node.

One formula describes all the cells of a step. Its arrays broadcast against [rows, columns], with
one more axis for the terms of each sum that they lie inside.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeAlias

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.activations import erf

Index: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Number:
    values: Array
    operands: ClassVar[tuple[Formula, ...]] = ()


@dataclass(frozen=True, eq=False)
class Cell:
    step: Any  # a `Step`, which holds formulas in its turn
    rows: Array
    columns: Array
    operands: ClassVar[tuple[Formula, ...]] = ()


@dataclass(frozen=True, eq=False)
class Apply:
    function: str  # its name in NumPy
    operands: tuple[Formula, ...]


@dataclass(frozen=True, eq=False)
class Pick:
    """Different cells have different formulas: masked or not, from this head or that."""

    which: Array
    operands: tuple[Formula, ...]


@dataclass(frozen=True, eq=False)
class Fold:
    """The sum, max or argmax of some terms. A sum may have fewer terms in some cells."""

    function: str
    operands: tuple[Formula]
    counts: Array


Formula: TypeAlias = Number | Cell | Apply | Pick | Fold
Read: TypeAlias = Callable[[Cell], Array]


def recorded(cell: Cell) -> Array:
    values: Array = cell.step.read(cell.rows, cell.columns)
    return values


def evaluate(formula: Formula, read: Read = recorded) -> Any:
    """The value of every cell, with `read` supplying those of earlier steps."""
    match formula:
        case Number(values):
            return values
        case Cell():
            return read(formula)
        case Apply(function, operands):
            known = erf if function == "erf" else getattr(np, function)
            return known(*(evaluate(operand, read) for operand in operands))
        case Pick(which, operands):
            result = np.zeros(())
            for option, operand in enumerate(operands):
                result = np.where(which == option, evaluate(operand, read), result)
            return result
        case Fold(function, (term,), counts):
            length = counts.max()
            if isinstance(term, Apply) and term.function == "multiply" and counts.size == 1:
                left, right = (_stretched(evaluate(x, read), length) for x in term.operands)
                if function == "sum":  # a matrix product, without all its terms in memory at once
                    return np.einsum("...k,...k->...", left, right)
            terms = _stretched(evaluate(term, read), length)
            if counts.size > 1:
                terms = np.where(np.arange(length) < counts[..., None], terms, 0)
            return getattr(np, function)(terms, axis=-1)


def _stretched(terms: Array, length: int) -> Array:
    return np.broadcast_to(terms[..., :length], (*terms.shape[:-1], length))


def nodes_in(formula: Formula) -> Iterator[Formula]:
    yield formula
    for operand in formula.operands:
        yield from nodes_in(operand)


def cells_in(formula: Formula) -> list[Cell]:
    """Empty for a constant."""
    return [node for node in nodes_in(formula) if isinstance(node, Cell)]


def with_operands(formula: Formula, operands: Iterable[Formula]) -> Formula:
    """The same node, on other operands. A number or a cell has none, and stays as it is."""
    if not formula.operands:
        return formula
    return replace(formula, operands=tuple(operands))  # type: ignore[arg-type]


def at(array: Array, index: Index) -> Any:
    """One element of an array that broadcasts or, if the index is one short, a sum's terms."""
    fitted = tuple(i if size > 1 else 0 for i, size in zip(index, array.shape, strict=False))
    return array.item(fitted) if len(index) == array.ndim else array[fitted]


def compact(array: Array) -> Array:
    """The smallest array that broadcasts to the same values."""
    for axis, size in enumerate(array.shape):
        if size > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array
