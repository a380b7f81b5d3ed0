"""Ops that move tokens' rows about. They depend on the batch, so they are never replayed."""

from byhand.arrays import Array
from byhand.engines.fast.jit import Indices, Matrix, kernel
from byhand.engines.fast.op import FastOp
from byhand.engines.fast.simd import LANES, load, spread, store, sum_of
from byhand.engines.ops import Routes
from byhand.engines.plain.rearranging import reversed_rows


class Shift(FastOp):
    def forward(self, x: Array, rows: Array) -> Array:
        self.rows = rows
        return self.rows_or_zeros(x, rows)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (self.rows_or_zeros(grad, reversed_rows(self.rows)),)

    def rows_or_zeros(self, x: Array, rows: Array) -> Array:
        output = self.empty(len(rows), x.shape[1])
        self.run(take_rows_or_zeros, output, x, rows)
        return output


@kernel
def take_rows_or_zeros(output: Matrix, x: Matrix, rows: Indices) -> None:
    for index, row in enumerate(rows):
        for column in range(0, x.shape[1], LANES):
            store(load(x, row, column) if row >= 0 else spread(0), output, index, column)


class Combine(FastOp):
    """Its kernels take one expert at a time."""

    def forward(self, gates: Array, *outputs: Array, routes: Routes) -> Array:
        self.gates, self.outputs, self.routes = gates, outputs, routes
        total = self.empty(len(gates), outputs[0].shape[1])
        self.run(total.fill, 0)
        for (expert, rows), output in zip(routes.items(), outputs, strict=True):
            self.run(add_gated, total, output, gates, rows, expert)
        return total

    def backward(self, grad: Array) -> tuple[Array, ...]:
        grad_gates, *grads = (self.empty(*shape) for shape in self.shapes)
        self.run(grad_gates.fill, 0)
        for index, (expert, rows) in enumerate(self.routes.items()):
            inputs = self.outputs[index], self.gates, rows, expert
            self.run(add_gated_backward, grad_gates, grads[index], grad, *inputs)
        return grad_gates, *grads


@kernel
def add_gated(total: Matrix, output: Matrix, gates: Matrix, rows: Indices, expert: int) -> None:
    for index, row in enumerate(rows):
        for column in range(0, total.shape[1], LANES):
            gated = load(output, index, column) * gates[row, expert]
            store(load(total, row, column) + gated, total, row, column)


@kernel
def add_gated_backward(
    grad_gates: Matrix,
    grad_output: Matrix,
    grad: Matrix,
    output: Matrix,
    gates: Matrix,
    rows: Indices,
    expert: int,
) -> None:
    for index, row in enumerate(rows):
        products = spread(0)
        for column in range(0, grad.shape[1], LANES):
            incoming = load(grad, row, column)
            products += incoming * load(output, index, column)
            store(incoming * gates[row, expert], grad_output, index, column)
        grad_gates[row, expert] = sum_of(products)
