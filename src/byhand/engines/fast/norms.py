"""LayerNorm and RMSNorm, a row at a time. RMSNorm is the case with no mean and no bias."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Matrix, Row, kernel
from byhand.engines.fast.op import FastOp
from byhand.engines.fast.simd import LANES, choose, load, spread, store, sum_of

NO_BIAS = np.empty(0, np.float32)


class Norm(FastOp):
    def forward(self, x: Array, gain: Array, bias: Array = NO_BIAS, *, epsilon: float) -> Array:
        self.x, self.gain, self.bias = x.reshape(-1, len(gain)), gain, bias
        self.statistics, output = self.empty(len(self.x), 2), self.empty(*x.shape)
        rows = output.reshape(self.x.shape)
        self.run(normalise, rows, self.statistics, self.x, gain, bias, epsilon)
        return output

    def backward(self, grad: Array) -> tuple[Array, ...]:
        grad_x, grad_gain = self.empty(*grad.shape), self.gradient_for(1, self.gain.shape)
        grad_bias = self.gradient_for(2, self.bias.shape) if len(self.bias) else NO_BIAS
        grads = grad_x.reshape(self.x.shape), grad_gain, grad_bias, grad.reshape(self.x.shape)
        self.run(normalise_backward, *grads, self.x, self.statistics, self.gain)
        return grad_x, grad_gain, grad_bias


@kernel
def normalise(
    output: Matrix, statistics: Matrix, x: Matrix, gain: Row, bias: Row, epsilon: float
) -> None:
    rows, width = x.shape
    share, centred = np.float32(1 / width), len(bias) > 0
    # Two loops, so that no row waits for the square root of the row before.
    for row in range(rows):
        total, squares = spread(0), spread(0)
        if centred:
            for column in range(0, width, LANES):
                total += load(x, row, column)
        mean = sum_of(total) * share if centred else np.float32(0)
        for column in range(0, width, LANES):
            offset = choose(width - column, load(x, row, column) - mean, 0)
            squares += offset * offset
        statistics[row, 0] = mean
        statistics[row, 1] = np.float32(1) / np.sqrt(sum_of(squares) * share + epsilon)
    for row in range(rows):
        mean, inverse = statistics[row, 0], statistics[row, 1]
        for column in range(0, width, LANES):
            scaled = (load(x, row, column) - mean) * inverse * load(gain, column)
            store(scaled + load(bias, column) if centred else scaled, output, row, column)


@kernel
def normalise_backward(
    grad_x: Matrix,
    grad_gain: Row,
    grad_bias: Row,
    grad: Matrix,
    x: Matrix,
    statistics: Matrix,
    gain: Row,
) -> None:
    rows, width = x.shape
    share, centred = np.float32(1 / width), len(grad_bias) > 0
    grad_gain[:] = 0
    grad_bias[:] = 0
    for row in range(rows):
        mean, inverse = statistics[row, 0], statistics[row, 1]
        totals, products = spread(0), spread(0)
        for column in range(0, width, LANES):
            normalised, incoming = (load(x, row, column) - mean) * inverse, load(grad, row, column)
            totals += incoming * load(gain, column)
            products += incoming * load(gain, column) * normalised
            store(load(grad_gain, column) + incoming * normalised, grad_gain, column)
            if centred:
                store(load(grad_bias, column) + incoming, grad_bias, column)
        via_mean = sum_of(totals) * share if centred else np.float32(0)
        via_size = sum_of(products) * share
        for column in range(0, width, LANES):
            normalised = (load(x, row, column) - mean) * inverse
            direct = load(grad, row, column) * load(gain, column)
            store((direct - via_mean - normalised * via_size) * inverse, grad_x, row, column)
