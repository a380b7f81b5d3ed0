"""The loss and its gradient together, while each row of logits is in the cache."""

import numpy as np

from byhand.arrays import IGNORED, Array
from byhand.engines.fast.jit import Indices, Matrix, kernel
from byhand.engines.fast.replay import FastOp
from byhand.engines.fast.simd import (
    LANES,
    choose,
    exp,
    largest_of,
    load,
    maximum,
    spread,
    store,
    sum_of,
)


class CrossEntropy(FastOp):
    def forward(self, logits: Array, labels: Array, count: int) -> Array:
        loss, self.grad_logits = self.empty(1, 1), self.empty(*logits.shape)
        self.run(cross_entropy, loss, self.grad_logits, logits, labels, 1 / count)
        return loss

    def backward(self, grad: Array) -> tuple[Array, ...]:
        if self.name != self.tape.loss.name:  # else the gradient coming in is 1
            self.run(np.multiply, self.grad_logits, grad, self.grad_logits)
        return (self.grad_logits,)


@kernel
def cross_entropy(
    mean: Matrix, grad: Matrix, logits: Matrix, labels: Indices, share: float
) -> None:
    rows, width = logits.shape
    loss = 0.0
    for row in range(rows):
        peaks, totals = spread(-np.inf), spread(0)
        for column in range(0, width, LANES):
            peaks = maximum(peaks, choose(width - column, load(logits, row, column), -np.inf))
        largest = largest_of(peaks)
        for column in range(0, width, LANES):
            numerators = choose(width - column, exp(load(logits, row, column) - largest), 0)
            store(numerators, grad, row, column)
            totals += numerators
        total, label = sum_of(totals), labels[row]
        if not IGNORED <= label < width:
            raise IndexError("A label is outside the vocabulary.")
        factor = np.float32(0) if label == IGNORED else share / total
        for column in range(0, width, LANES):
            store(load(grad, row, column) * factor, grad, row, column)
        if label != IGNORED:
            grad[row, label] -= share
            loss += np.log(total) + np.float64(largest - logits[row, label])
    mean[0, 0] = loss * share
