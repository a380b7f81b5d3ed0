"""Choose which rows and columns to show, when all of them would be too many."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.softmax import is_masked
from byhand.explain.trace.step import Axis, Step

SIDES = (10**9, 256, 128, 64, 48, 32, 24, 16, 12, 8, 6, 4)
MOST_CELLS = 20_000_000  # in output that is not abridged


def some(axis: Axis, count: int) -> Array:
    """The first rows or columns. Of a text, also the last, which is the one that predicts."""
    if axis.priority:  # of a vocabulary, those that matter at the end of the text and at its start
        wanted = [*reversed(axis.priority[-3:]), *axis.priority]
    else:
        wanted = [len(axis) - 1] if axis.tokens else []
    chosen = list(dict.fromkeys([*wanted, *range(min(count, len(axis)))]))
    return np.sort(chosen[:count])


@dataclass(frozen=True)
class Shown:
    step: Step
    rows: Array
    columns: Array

    @cached_property
    def values(self) -> Array:
        return self.step.window(self.rows, self.columns)

    @property
    def example(self) -> tuple[int, int]:
        """A cell worth working out. The first row and column, and a 0, often teach nothing."""
        rows = np.roll(self.rows, -1)
        columns = np.roll(self.columns, -min(2, len(self.columns) - 1))
        values = self.step.window(rows, columns)
        row, column = divmod(int(((values != 0) & ~is_masked(values)).argmax()), len(columns))
        return int(rows[row]), int(columns[column])

    @property
    def size(self) -> str:
        """Such as `64 × 128, showing 8 × 8`."""
        shapes = dict.fromkeys([self.step.shape, (len(self.rows), len(self.columns))])
        return ", showing ".join(f"{rows:,} × {columns:,}" for rows, columns in shapes)


@dataclass(frozen=True)
class Selection:
    shown: list[Shown]
    side: int  # the most rows, or columns, of one matrix
    decimals: int

    @classmethod
    def within(cls, steps: Sequence[Step], cells: float, decimals: int) -> "Selection":
        """With the largest side at which the steps have no more than so many cells in all."""
        shapes = np.array([step.shape for step in steps])
        side = next((n for n in SIDES if shapes.clip(0, n).prod(1).sum() <= cells), SIDES[-1])
        shown = [Shown(step, some(step.rows, side), some(step.columns, side)) for step in steps]
        return cls(shown, side, decimals)

    def notice(self) -> str:
        cut = [shown.step for shown in self.shown if max(shown.step.shape) > self.side]
        if not cut:
            return ""
        example = next((step for step in cut if step.head is not None), cut[0])
        fits = sum(shown.step.size for shown in self.shown) <= MOST_CELLS
        full = "--full shows every cell" if fits else "byhand studio reaches every cell"
        return (
            f"Abridged: {len(cut):,} of the {len(self.shown):,} matrices show only {self.side} "
            f"rows or columns. Fewer steps get more room, as with --only {example.name}, and "
            f"{full}."
        )
