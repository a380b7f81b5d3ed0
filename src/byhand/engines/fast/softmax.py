"""The loss and its gradient together, while each row of logits is in the cache."""

import numpy as np

from byhand.arrays import IGNORED, Array
from byhand.engines.engine import LARGE
from byhand.engines.fast.basic import sum_into_rows
from byhand.engines.fast.jit import Indices, Matrix, Row, kernel
from byhand.engines.fast.op import Factor, FastOp
from byhand.engines.fast.replay import MOSTLY_SCORED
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
from byhand.engines.ops import label_count

PIECE = 1 << 20  # logits held at a time
LARGE_TABLE = 1 << 22  # numbers


class Loss(FastOp):
    """The output layer and the loss, forward and backward, a few rows at a time."""

    matrix_input = 1

    def forward(
        self, x: Array, table: Factor, labels: Array, count: int | None, smoothing: float
    ) -> Array:
        tape, loss, self.shape, self.scored = self.tape, self.empty(1, 1), x.shape, None
        scored = np.count_nonzero(labels != IGNORED)
        if table.size > LARGE_TABLE and 0 < scored < MOSTLY_SCORED * len(x):
            # A prompt's rows need no logits. Each batch has other such rows, so it has no replay.
            self.scored, tape.calls = np.flatnonzero(labels != IGNORED), None
            x, labels = x[self.scored], labels[self.scored]
        self.grads = []  # of x and, unless it is frozen, of the table
        if tape.learning:
            self.grads.append(self.empty(*x.shape))
        if tape.learning and self.needs_grad(1):
            self.grads.append(self.gradient_for(1, table.shape))
        share = np.array([1 / (count or 1)], np.float32)
        if count is None:  # through `run`, so that a replay counts its own labels
            self.run(lambda: share.fill(1 / label_count(labels)))
        fewest_rows = 128 if tape.weights.size > LARGE else 256  # to pay for reading the table
        pieces = min(-(-len(x) * len(table) // PIECE), -(-len(x) // fewest_rows))
        rows = -(-len(x) // pieces // 32) * 32
        for start in range(0, len(x), rows):
            some, later = slice(start, start + rows), start > 0
            logits = tape.matmul(x[some], table.T, self.empty(len(x[some]), len(table)))
            self.run(cross_entropy, loss, logits, labels[some], share, smoothing, later)
            if tape.learning:
                tape.matmul(logits, table, self.grads[0][some])
            if len(self.grads) == 2:
                tape.matmul(logits.T, x[some], self.grads[1], add=later)
            del logits  # so that the next piece has the same memory
        return loss

    def backward(self, grad: Array) -> tuple[Array, ...]:
        if self.scored is not None:
            some, self.grads[0] = self.grads[0], self.empty(*self.shape)
            sum_into_rows(self.grads[0], some, self.scored, False)
        if self.name == self.tape.result.name:  # then the gradient coming in is 1
            return tuple(self.grads)
        return tuple(self.computed(np.multiply, x, grad) for x in self.grads)


@kernel
def cross_entropy(
    result: Matrix, logits: Matrix, labels: Indices, shares: Row, smoothing: float, add: bool
) -> None:
    """The loss. The logits are replaced by their gradient."""
    (rows, width), share = logits.shape, shares[0]
    loss, evenly = 0.0, smoothing / np.float32(width)
    for row in range(rows):
        label = labels[row]
        if not IGNORED <= label < width:
            raise IndexError("A label is outside the vocabulary.")
        peaks, sums, totals = spread(-np.inf), spread(0), spread(0)
        for column in range(0, width, LANES):
            scores = load(logits, row, column)
            peaks, sums = maximum(peaks, choose(width - column, scores, -np.inf)), sums + scores
        largest = largest_of(peaks)
        wanted = (1 - np.float64(smoothing)) * logits[row, label] + evenly * sum_of(sums)
        for column in range(0, width, LANES):
            numerators = choose(width - column, exp(load(logits, row, column) - largest), 0)
            store(numerators, logits, row, column)
            totals += numerators
        total, weight = sum_of(totals), np.float32(0) if label == IGNORED else share
        factor = weight / total
        for column in range(0, width, LANES):
            store(load(logits, row, column) * factor - evenly * weight, logits, row, column)
        if label != IGNORED:
            logits[row, label] -= (np.float32(1) - smoothing) * share
            loss += np.log(np.float64(total)) + largest - wanted
    result[0, 0] = loss * share + (result[0, 0] if add else 0)


@kernel
def top_k(tokens: Indices, log_probs: Matrix, logits: Matrix) -> None:
    """Keep a sorted list for each row. Most vectors have nothing that is good enough for it."""
    (rows, width), count = logits.shape, log_probs.shape[1]
    for row in range(rows):
        for place in range(count):
            tokens[row * count + place], log_probs[row, place] = place, -np.inf
        for column in range(0, width, LANES):
            if largest_of(load(logits, row, column)) <= log_probs[row, count - 1]:
                continue
            for token in range(column, min(column + LANES, width)):
                place = count
                while place and logits[row, token] > log_probs[row, place - 1]:
                    place -= 1
                for later in range(count - 1, place, -1):
                    log_probs[row, later] = log_probs[row, later - 1]
                    tokens[row * count + later] = tokens[row * count + later - 1]
                if place < count:
                    tokens[row * count + place], log_probs[row, place] = token, logits[row, token]
        largest, totals = log_probs[row, 0], spread(0)
        for column in range(0, width, LANES):
            totals += choose(width - column, exp(load(logits, row, column) - largest), 0)
        for place in range(count):
            log_probs[row, place] = log_probs[row, place] - largest - np.log(sum_of(totals))
