"""Ops that move cells and do no arithmetic. Each one's backward pass moves the gradient back."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.basic import summed_into_rows
from byhand.engines.tape import Derivative, Op


class Columns(Op, kind="columns"):
    def forward(self, x: Array, start: int, stop: int) -> Array:
        self.left_out = start, x.shape[1] - stop
        source = self.inputs[0].rpartition(".")[2]
        return self.term(f"columns {start + 1} to {stop} of {source}", x[:, start:stop])

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (np.pad(grad, ((0, 0), self.left_out)),)

    per_token = True
    about = "Some neighbouring columns are taken."
    derivatives = (
        Derivative(
            "1 for the place that this cell was copied to, and 0 for every other.",
            "the incoming gradient goes back, unchanged, to where its cell came from. A cell that "
            "was not copied gets 0.",
        ),
    )


class Concat(Op, kind="concat"):
    def forward(self, *parts: Array, axis: int) -> Array:
        self.axis, self.ends = axis, np.cumsum([x.shape[axis] for x in parts])
        return np.concatenate(parts, axis)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return tuple(np.split(grad, self.ends[:-1], self.axis))

    per_token = True  # side by side. `CacheCheck` looks at the axis
    about = "Matrices are joined into one."

    def derivative(self, index: int) -> Derivative:
        return Columns.derivatives[0]


class Scatter(Op, kind="scatter"):
    def forward(self, x: Array, rows: Array, length: int) -> Array:
        self.rows = rows
        return summed_into_rows(self, x, rows, length)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad[self.rows],)

    about = "Each row is sent to a row of a larger matrix of zeros. Rows that meet there add up."
    derivatives = (
        Derivative(
            "1 for the row that this one was added to, and 0 for every other.",
            "each row gets the incoming gradient of the row that it was sent to.",
        ),
    )


class Shift(Op, kind="shift"):
    def forward(self, x: Array, rows: Array) -> Array:
        self.rows = rows
        return rows_or_zeros(x, rows)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (rows_or_zeros(grad, reversed_rows(self.rows)),)

    about = "Each token gets the row of an earlier token, or zeros if its sequence has none."
    derivatives = Columns.derivatives


def rows_or_zeros(x: Array, rows: Array) -> Array:
    """x[rows], with zeros for row −1."""
    return np.where(rows[:, None] >= 0, x[rows], 0)


def reversed_rows(rows: Array) -> Array:
    """For each row, the place that took it, or −1."""
    takers = np.full(len(rows), -1)
    takers[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return takers
