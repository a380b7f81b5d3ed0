"""One cell of a gradient, taken apart: Σ incoming gradient × the step's own derivative.

A backward pass is linear in the gradient that comes in. So if that is 1 in one cell and 0 in all
the others, the running code gives the own derivative for that cell. No derivative is written here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from byhand.arrays import Array
from byhand.explain.trace.formula import Cell, Formula, cells_in, evaluate, recorded
from byhand.explain.trace.notation import TEXT, figure
from byhand.explain.trace.step import Step

Place: TypeAlias = tuple[Step, int, int]  # with a row and a column


class Term(NamedTuple):
    step: Step | None  # the incoming gradient; None at the loss, where the way back starts
    row: int
    column: int
    incoming: float
    local: float

    @property
    def product(self) -> float:
        return self.incoming * self.local


@dataclass(frozen=True)
class Chain:
    terms: list[Term]
    more: int  # terms that are not listed
    total: float  # the cell's value
    among_heads: bool = False  # the step belongs to no head, so its terms may be from any

    @property
    def rest(self) -> float:
        return self.total - sum(term.product for term in self.terms) if self.more else 0.0

    def grid(self, decimals: int = 4) -> list[list[str]]:
        """A header row, a row for each term, and the total. Each begins with its label."""

        def texts(*values: float) -> list[str]:
            return [TEXT.numeral(figure(value, decimals)) for value in values]

        rows = [
            [_label(x, self.among_heads), *texts(x.incoming, x.local, x.product)]
            for x in self.terms
        ]
        if self.more:
            rows.append([f"{self.more:,} more", "", "", *texts(self.rest)])
        header = ["from", "came in", "× derivative", "= product"]
        return [header, *rows, ["total", "", "", *texts(self.total)]]

    def as_json(self) -> dict[str, object]:
        """Rows and columns count from 1."""
        terms = [
            x._asdict() | {"step": x.step and x.step.name, "row": x.row + 1, "column": x.column + 1}
            for x in self.terms
        ]
        return {"terms": terms, "more": self.more, "rest": self.rest, "total": self.total}


def chain_of(step: Step, row: int, column: int, most: int = 8) -> Chain | None:
    """None if the step is no gradient. Of more than `most` terms, it lists the largest incoming."""
    if step.derivative is None:
        return None
    total = step.window([row], [column]).item()
    if not step.incoming:
        return Chain([Term(None, 0, 0, 1.0, total)], 0, total)
    formula = step.formula_at(np.array([[row]]), np.array([[column]]))
    places, count = _largest_incoming(formula, most)
    if not places:
        return Chain([], 0, total)
    derivatives = np.ravel(evaluate(formula, partial(_with_one_at, places)))
    terms = [
        Term(source, r, c, source.window([r], [c]).item(), float(local))
        for (source, r, c), local in zip(places, derivatives, strict=True)
    ]
    return Chain(terms, count - len(terms), total, step.head is None)


def _with_one_at(places: list[Place], cell: Cell) -> Array:
    """Along a new first axis: what the cells are if only one of the places has a 1 coming in."""
    if cell.step.phase != "grad":
        return recorded(cell)
    if cell.step.derivative:
        marks = [(cell.rows == r) & (cell.columns == c) & (cell.step is x) for x, r, c in places]
        return np.array(marks, float)
    on_the_way = cell.step.formula_at(cell.rows, cell.columns)  # such as a row's mean
    found: Array = evaluate(on_the_way, partial(_with_one_at, places))
    return found


def _largest_incoming(formula: Formula, most: int) -> tuple[list[Place], int]:
    """Some of the incoming cells, and the number of all. One outside any sum is always there."""
    sizes: dict[Place, float] = {}
    seen: dict[Step, Array] = {}
    for cell in _incoming(formula):
        width = len(cell.step.columns)
        flat = np.ravel(cell.rows * width + cell.columns)
        seen[cell.step] = np.union1d(seen.get(cell.step, flat[:0]), flat)
        size = np.abs(np.ravel(recorded(cell)))
        if size.size == 1:
            size[0] = np.inf
        for place in np.argsort(-size, stable=True)[:most]:
            sizes.setdefault((cell.step, *divmod(int(flat[place]), width)), size[place])
    count, order = sum(map(len, seen.values())), list(seen)
    listed = most if count <= most else most // 2
    largest = sorted(sizes, key=lambda place: -sizes[place])[:listed]
    return sorted(largest, key=lambda place: (order.index(place[0]), place[1:])), count


def _incoming(formula: Formula) -> Iterator[Cell]:
    for cell in cells_in(formula):
        if cell.step.derivative:
            yield cell
        elif cell.step.phase == "grad":
            yield from _incoming(cell.step.formula_at(cell.rows, cell.columns))


def _label(term: Term, among_heads: bool) -> str:
    if term.step is None:
        return "the loss"
    if term.step.via:
        return f"via {'.'.join(term.step.via[-2:])}"
    head = f"head {term.step.head}, " if among_heads and term.step.head is not None else ""
    return f"{head}row {term.row + 1}, column {term.column + 1}"
