"""Steps and formulas as JSON's types, for a saved page to carry or the studio to send."""

import base64
import math
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import NamedTuple, NotRequired, TypeAlias, TypedDict

import numpy as np

from byhand.arrays import Array
from byhand.explain.render.long_sums import Rest, Result, shortened
from byhand.explain.trace.formula import (
    Apply,
    Cell,
    Fold,
    Formula,
    Number,
    Pick,
    cells_in,
    nodes_in,
    recorded,
)
from byhand.explain.trace.step import Axis, Record, Section, Step

Json: TypeAlias = dict[str, object]  # written in one place, and read only by the page

FEW_LABELS = 2048  # an axis this short sends all its labels at once, and a longer one as needed
TERMS = 9  # of a long sum: its eight largest, and the rest as one
MOST_TERMS_AT_ONCE = 1 << 22  # held in memory while the largest are found


class Packed(TypedDict):
    """An array. Whole numbers are a list, and others are bytes, which are short and exact."""

    shape: tuple[int, ...]
    values: NotRequired[list[int]]
    type: NotRequired[str]  # such as f8
    bytes: NotRequired[str]  # in base64


class StepEntry(NamedTuple):
    """A step in the catalogue. Its numbers, apart from the head, are indices of the other lists."""

    name: str
    kind: str
    section: int
    head: int | None
    about: int
    is_given: bool
    is_whole: bool
    rows: int
    columns: int
    vocabulary: int | None


def packed(array: Array, kind: str = "<f8") -> Packed:
    if array.dtype.kind in "ib":
        return {"shape": array.shape, "values": array.astype(int).ravel().tolist()}
    with np.errstate(over="ignore"):
        data = array.astype(kind).tobytes()
    return {"shape": array.shape, "type": kind[1:], "bytes": base64.b64encode(data).decode()}


class Packer:
    """It gathers the labels that what it has packed will need."""

    def __init__(self, record: Record, whole: Collection[Step] = ()) -> None:
        """Formulas need not carry the values of operands that the page has `whole`."""
        self.record, self.whole = record, whole
        self.axes: dict[Axis, int] = {}  # each one's index in the catalogue
        for step in record.steps.values():
            for axis in (step.rows, step.columns, step.vocabulary):
                if axis is not None:
                    self.axes.setdefault(axis, len(self.axes))
        self.needed: defaultdict[Axis, set[int]] = defaultdict(set)

    def catalogue(self, steps: Collection[Step]) -> Json:
        """What there is to look at, with no numbers."""
        sections = {step.section.name: step.section for step in steps}
        section_numbers = {name: number for number, name in enumerate(sections)}
        abouts: dict[str, int] = {}
        entries = [
            StepEntry(
                name=step.name,
                kind=step.kind,
                section=section_numbers[step.section.name],
                head=step.head,
                about=abouts.setdefault(step.about, len(abouts)),
                is_given=step.source is None,
                is_whole=step.is_whole,
                rows=self.axes[step.rows],
                columns=self.axes[step.columns],
                vocabulary=None if step.vocabulary is None else self.axes[step.vocabulary],
            )
            for step in steps
        ]
        return {
            "steps": entries,
            "sections": list(map(_section, sections.values())),
            "abouts": list(abouts),
            "axes": list(map(_axis, self.axes)),
        }

    def labels(self) -> dict[int, dict[int, str]]:
        """By the number of the axis, and then by index."""
        return {
            self.axes[axis]: {n: axis.labels[n] for n in sorted(indices) if n >= 0}
            for axis, indices in self.needed.items()
        }

    def need(self, axis: Axis | None, indices: Array) -> None:
        if axis is not None and len(axis) > FEW_LABELS and not axis.is_numbered:
            self.needed[axis].update(indices.astype(int).ravel().tolist())

    def block(self, step: Step, rows: Array, columns: Array) -> Json:
        """The cells where some rows and columns cross."""
        values = step.window(rows, columns)
        self.need(step.rows, rows)
        self.need(step.columns, columns)
        self.need(step.vocabulary, values)
        return {"rows": rows.tolist(), "columns": columns.tolist(), "values": packed(values * 1.0)}

    def derivation(self, step: Step) -> Json:
        """How a step as a whole comes from others."""
        return {
            "equation": step.equation(),
            "operands": [operand.name for operand in step.operands],
            "chainRule": step.chain_rule and step.chain_rule.labelled(),
        }

    def formulas(self, step: Step, rows: Array, columns: Array, most: int = TERMS) -> list[Json]:
        """The formula of a block, in pieces, each with the first of the block's columns in it."""
        formula = step.formula(rows, columns)
        if formula is None:
            return []
        cells = [cell for cell in cells_in(formula) if cell.step not in self.whole]
        carried = sum(np.broadcast(cell.rows, cell.columns).size for cell in cells)
        if carried <= len(rows) * len(columns) * 4 * most:  # shortening would save little
            return [{"first": 0, "formula": self.formula(formula)}]
        sums = [node for node in nodes_in(formula) if isinstance(node, Fold)]
        terms = max((int(node.counts.max()) for node in sums), default=1)
        width = math.ceil(MOST_TERMS_AT_ONCE / (len(rows) * terms))
        pieces: list[Json] = []
        for first in range(0, len(columns), width):
            piece = step.formula(rows, columns[first : first + width])
            assert piece is not None
            short = shortened(piece, most, cache(recorded))
            pieces.append({"first": first, "formula": self.formula(short)})
        return pieces

    def formula(self, formula: Formula) -> Json:
        match formula:
            case Rest(values, counts, function):
                return {"number": packed(values * 1.0), "rest": function, "counts": packed(counts)}
            case Number(values):
                return {"number": packed(values * 1.0), "constant": not isinstance(formula, Result)}
            case Cell(step, rows, columns):
                self.need(step.rows, rows)
                self.need(step.columns, columns)
                cell: Json = {"step": step.name, "rows": packed(rows), "columns": packed(columns)}
                if step not in self.whole:
                    cell["values"] = packed(recorded(formula) * 1.0)
                return cell
            case Apply(function, operands):
                return {"apply": function, "operands": list(map(self.formula, operands))}
            case Pick(which, operands):
                return {"which": packed(which), "operands": list(map(self.formula, operands))}
            case Fold(function, (term,), counts):
                return {"fold": function, "term": self.formula(term), "counts": packed(counts)}


def _section(section: Section) -> Json:
    named: Json = {"name": section.name, "title": section.title, "phase": section.phase}
    if section.phase == "update":
        return named
    return named | section.scope._asdict()


def _axis(axis: Axis) -> Json:
    labels = None if axis.is_numbered or len(axis) > FEW_LABELS else list(axis.labels)
    return {"size": len(axis), "tokens": axis.tokens, "labels": labels}
