"""The output layer and softmax together, while each row of logits is in the cache."""

from collections.abc import Callable

import numpy as np

from byhand.arrays import IGNORED, Array
from byhand.engines.engine import LARGE
from byhand.engines.fast.basic import sum_into_rows
from byhand.engines.fast.jit import Indices, Matrix, Row, helper, kernel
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


class OutputLayer(FastOp):
    """It makes the logits a few rows at a time, and never holds them all."""

    matrix_input = 1

    def read(self, x: Array, table: Factor, labels: Array) -> None:
        self.x, self.table, self.labels, self.rows = x, table, labels, len(x)
        self.scored: Array | None = None  # the rows that get logits, if not all
        if table.size > LARGE_TABLE:
            scored = np.flatnonzero((labels != IGNORED).reshape(len(x), -1).any(1))
            if 0 < len(scored) < MOSTLY_SCORED * len(x):
                # A prompt's rows need none. Each batch has other such rows, so it has no replay.
                self.x, self.labels, self.scored = x[scored], labels[scored], scored
                self.tape.calls = None

    def for_each_piece(self, visit: Callable[[slice, Array], None], backward: bool) -> list[Array]:
        """Visit the logits of some rows at a time.

        Going `backward`, `visit` replaces them by their gradient, and the result is the gradient of
        x and, unless it is frozen, of the table.
        """
        tape, x, table = self.tape, self.x, self.table
        grads = [self.empty(*x.shape)] if backward else []
        if backward and self.needs_grad(1):
            grads.append(self.gradient_for(1, table.shape))
        fewest_rows = 128 if tape.weights.size > LARGE else 256  # to pay for reading the table
        pieces = min(-(-len(x) * len(table) // PIECE), -(-len(x) // fewest_rows))
        rows = -(-len(x) // pieces // 32) * 32
        for start in range(0, len(x), rows):
            some = slice(start, start + rows)
            logits = tape.matmul(x[some], table.T, self.empty(len(x[some]), len(table)))
            visit(some, logits)
            if backward:
                tape.matmul(logits, table, grads[0][some])
            if len(grads) == 2:
                tape.matmul(logits.T, x[some], grads[1], add=start > 0)
            del logits  # so that the next piece has the same memory
        return [self.with_all_rows(grads[0]), *grads[1:]] if backward else []

    def with_all_rows(self, some: Array) -> Array:
        if self.scored is None:
            return some
        whole = self.empty(self.rows, some.shape[1])
        sum_into_rows(whole, some, self.scored, False)
        return whole


class Loss(OutputLayer):
    """Forward and backward at once."""

    def forward(
        self, x: Array, table: Factor, labels: Array, count: int | None, smoothing: float
    ) -> Array:
        self.read(x, table, labels)
        loss, share = self.empty(1, 1), np.array([1 / (count or 1)], np.float32)
        if count is None:  # through `run`, so that a replay counts its own labels
            self.run(lambda: share.fill(1 / label_count(labels)))

        def visit(some: slice, logits: Array) -> None:
            later = some.start > 0
            self.run(cross_entropy, loss, logits, self.labels[some], share, smoothing, later)

        self.grads = self.for_each_piece(visit, backward=self.tape.learning)
        return loss

    def backward(self, grad: Array) -> tuple[Array, ...]:
        if self.name == self.tape.result.name:  # then the gradient coming in is 1
            return tuple(self.grads)
        return tuple(self.computed(np.multiply, x, grad) for x in self.grads)


class LogProbs(OutputLayer):
    """The gradient coming in is not known yet, so the backward pass makes the logits again."""

    def forward(self, x: Array, table: Factor, labels: Array) -> Array:
        self.read(x, table, np.ascontiguousarray(labels, np.int64))
        output = self.empty(*self.labels.shape)

        def visit(some: slice, logits: Array) -> None:
            self.run(log_probs_at, output[some], logits, self.labels[some].ravel())

        self.for_each_piece(visit, backward=False)
        return self.with_all_rows(output)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        grad = grad if self.scored is None else grad[self.scored]

        def visit(some: slice, logits: Array) -> None:
            self.run(log_probs_gradient, logits, grad[some], self.labels[some].ravel())

        return tuple(self.for_each_piece(visit, backward=True))


@helper
def log_sum_exp(logits: Matrix, row: int) -> float:
    width, peaks, totals = logits.shape[1], spread(-np.inf), spread(0)
    for column in range(0, width, LANES):
        peaks = maximum(peaks, choose(width - column, load(logits, row, column), -np.inf))
    largest = largest_of(peaks)
    for column in range(0, width, LANES):
        totals += choose(width - column, exp(load(logits, row, column) - largest), 0)
    result: float = largest + np.log(sum_of(totals))
    return result


@kernel
def log_probs_at(log_probs: Matrix, logits: Matrix, labels: Indices) -> None:
    rows, count = log_probs.shape
    for row in range(rows):
        normaliser = log_sum_exp(logits, row)
        for place in range(count):
            label = labels[row * count + place]
            if not IGNORED <= label < logits.shape[1]:
                raise IndexError("A label is outside the vocabulary.")
            log_probs[row, place] = logits[row, label] - normaliser
            if label == IGNORED:
                log_probs[row, place] = 0


@kernel
def log_probs_gradient(logits: Matrix, grad: Matrix, labels: Indices) -> None:
    """Replace the logits by their gradient: each label's own, less p × the sum of the row's."""
    rows, count = grad.shape
    for row in range(rows):
        normaliser, total = log_sum_exp(logits, row), np.float32(0)
        for place in range(count):
            if labels[row * count + place] != IGNORED:
                total += grad[row, place]
        for column in range(0, logits.shape[1], LANES):
            store(exp(load(logits, row, column) - normaliser) * -total, logits, row, column)
        for place in range(count):
            label = labels[row * count + place]
            if label != IGNORED:
                logits[row, label] += grad[row, place]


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
