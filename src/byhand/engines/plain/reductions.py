"""Sums, means and maxima, and the auxiliary losses that are made of them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.ops import Axis
from byhand.engines.plain.basic import Add, summed_into_rows
from byhand.engines.tape import Derivative, Op, StepInfo


class Reduction(Op):
    """It leaves one column, one row or one cell."""

    axis: Axis = 1

    def matrix(self, x: Array, axis: Axis) -> Array:
        self.axis, self.x = axis, np.atleast_2d(x)
        return self.x

    def spread(self, grad: Array) -> tuple[Array, ...]:
        """To each of the cells that a result came from."""
        return (np.broadcast_to(grad, self.x.shape).reshape(self.shapes[0]),)

    per_token = True  # along rows. `CacheCheck` looks at the axis

    def step_info(self, label: str) -> StepInfo:
        over = {0: "each column", 1: "each row", None: "all the cells"}[self.axis]
        info = StepInfo(self.about.format(over))
        return info if self.axis == 1 else replace(info, rows="one")


class Sum(Reduction, kind="sum"):
    def forward(self, x: Array, axis: Axis) -> Array:
        total: Array = self.matrix(x, axis).sum(axis, keepdims=True)
        return total

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return self.spread(grad)

    about = "The sum of {}."
    derivatives = (
        Derivative(Add.derivatives[0].local, "each term gets its sum's gradient, unchanged."),
    )


class Mean(Reduction, kind="mean"):
    def forward(self, x: Array, axis: Axis) -> Array:
        total = self.matrix(x, axis).sum(axis, keepdims=True)
        self.count = self.term("n", x.size // total.size)
        mean: Array = total / self.count
        return mean

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return self.spread(grad / self.count)

    about = "The mean of {}."
    derivatives = (
        Derivative(
            "1 / n: a mean of n numbers rises by that for each unit that one of them rises.",
            "each of them gets its mean's gradient, divided by n.",
        ),
    )


class Max(Reduction, kind="max"):
    def forward(self, x: Array, axis: Axis) -> Array:
        largest: Array = self.matrix(x, axis).max(axis, keepdims=True)
        self.largest = largest
        return largest

    def backward(self, grad: Array) -> tuple[Array, ...]:
        is_largest = (self.x >= self.largest).astype(grad.dtype)
        return self.spread(grad * is_largest / is_largest.sum(self.axis, keepdims=True))

    about = "The largest number of {}."
    derivatives = (
        Derivative(
            "1 for the largest, which was copied, and 0 for the others. Equal ones share the 1.",
            "the incoming gradient goes to the largest alone.",
        ),
    )


class SequenceMean(Op, kind="sequence_mean"):
    def forward(self, x: Array, lengths: Array) -> Array:
        self.lengths, self.owners = lengths, np.arange(len(lengths)).repeat(lengths)
        return self.averaged(x)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (self.averaged(grad),)

    def averaged(self, x: Array) -> Array:
        sums = summed_into_rows(self, x, self.owners, len(self.lengths))
        return (sums / self.term("n", self.lengths[:, None].astype(x.dtype)))[self.owners]

    about = "Each token gets the mean of the rows of its whole sequence."
    derivatives = (
        Derivative(
            "1 / n for each of the n tokens of its sequence, which all got the same mean.",
            "a row gets the mean of its sequence's incoming gradients.",
        ),
    )


class AuxiliaryLoss(Op, kind="auxiliary_loss"):
    def forward(self, x: Array, weight: float, count: int) -> Array:
        self.weight, self.count = self.term("weight", float(weight)), self.term("n", count)
        loss: Array = self.weight * x.sum(0, keepdims=True) / self.count
        return loss

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (np.broadcast_to(grad * self.weight / self.count, self.shapes[0]),)

    steps: ClassVar = {
        "": StepInfo(
            "An auxiliary loss: its weight times its sum, over the number of labels n. "
            "Training lowers it too. Validation leaves it out.",
            rows="one",
        ),
    }
    derivatives = (
        Derivative(
            "weight / n, since each number was multiplied by that.",
            "each gets the incoming gradient times weight / n.",
        ),
    )


class TotalLoss(Op, kind="total_loss"):
    def forward(self, loss: Array, *auxiliary: Array) -> Array:
        return sum(auxiliary, loss)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad,) * len(self.inputs)

    about = "Training lowers the sum of the loss and the auxiliary losses."

    def derivative(self, index: int) -> Derivative:
        return Add.derivatives[0]
