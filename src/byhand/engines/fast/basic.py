"""Look-ups, matrix products, sums and dropout, written into reused buffers."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Indices, Matrix, Row, Seeds, Unsigned, helper, kernel
from byhand.engines.fast.matrix import SHARED_ROWS, matrix_of
from byhand.engines.fast.op import PART_CELLS, Factor, FastOp
from byhand.engines.fast.simd import LANES, load, store
from byhand.engines.plain import basic, dropout


class Gather(FastOp):
    matrix_input = 0

    def forward(self, table: Factor, rows: Array) -> Array:
        self.rows, self.shape = rows, table.shape
        if len(rows) > SHARED_ROWS:  # a long prompt begins, and workers would be in BLAS's way
            self.tape.sharing = False
        return matrix_of(table).take_rows(self.tape, rows)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        name, tape = self.inputs[0], self.tape
        if name in tape.grads and tape.grads[name] is tape.into.get(name):
            # A tied table is large, and has a gradient in its place already. Add to that.
            self.run(sum_into_rows, tape.grads[name], grad, self.rows, True)
            return ()
        grad_table = self.gradient_for(0, self.shape)
        self.run(sum_into_rows, grad_table, grad, self.rows, False)
        return (grad_table,)


class Scatter(FastOp):
    def forward(self, x: Array, rows: Array, length: int) -> Array:
        self.rows, output = rows, self.empty(length, x.shape[1])
        self.run(sum_into_rows, output, x, rows, False)
        return output

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (matrix_of(grad).take_rows(self.tape, self.rows),)


class Put(FastOp):
    def forward(self, table: Array, x: Array, rows: Array) -> Array:
        self.run(put_rows, table, x, rows)
        return table


@kernel
def put_rows(table: Matrix, x: Matrix, rows: Indices) -> None:
    for index in range(len(rows)):
        for column in range(0, table.shape[1], LANES):
            store(load(x, index, column), table, rows[index], column)


@kernel
def sum_into_rows(table: Matrix, parts: Matrix, rows: Indices, add: bool) -> None:
    if not add:
        table.reshape(-1)[:] = 0
    for index in range(len(rows)):
        row = rows[index]
        for column in range(0, table.shape[1], LANES):
            store(load(table, row, column) + load(parts, index, column), table, row, column)


class Linear(FastOp):
    matrix_input = 1

    def forward(self, x: Array, weight: Factor, bias: Array | None = None) -> Array:
        self.x = self.tape.kept(x)
        self.weight, self.biased = weight, bias is not None
        return self.tape.matmul(x, weight, self.empty(len(x), weight.shape[1]), bias=bias)

    def backward(self, grad: Array) -> tuple[Array | None, ...]:
        grad_x = grad_weight = grad_bias = None
        if self.needs_grad(1):
            x = self.tape.widened(self.x)
            grad_weight = self.tape.matmul(x.T, grad, self.gradient_for(1, self.weight.shape))
        if self.needs_grad(0):
            grad_x = self.tape.matmul(grad, self.weight.T, self.empty(*self.x.shape))
        if self.biased and self.needs_grad(2):
            grad_bias = self.gradient_for(2, grad.shape[1:])
            self.run(sum_into_rows, grad_bias[None], grad, np.zeros(len(grad), np.int64), False)
        return grad_x, grad_weight, grad_bias


class Unembed(FastOp):
    """For decoding. Training never needs all the logits, and goes through `Loss`."""

    matrix_input = 1

    def forward(self, x: Array, table: Factor) -> Array:
        self.x, self.table = x, table
        return self.tape.matmul(x, table.T, self.empty(len(x), len(table)))

    def backward(self, grad: Array) -> tuple[Array | None, ...]:
        grad_x = self.tape.matmul(grad, self.table, self.empty(*self.x.shape))
        if not self.needs_grad(1):
            return grad_x, None
        return grad_x, self.tape.matmul(grad.T, self.x, self.gradient_for(1, self.table.shape))


class CellByCell(FastOp):
    def combined(self, function: np.ufunc, left: Array, right: Array) -> Array:
        """A large model's workers can share a kernel, and not NumPy's function."""
        shares = self.tape.sharing and left.shape == right.shape
        if not (shares and left.flags.carray and right.flags.carray):
            return self.computed(function, left, right)
        output = self.empty(*left.shape)
        cells = output.ravel(), left.ravel(), right.ravel()
        self.tape.share(combine, output.size // PART_CELLS, *cells, function is np.add)
        return output


@kernel
def combine(output: Row, left: Row, right: Row, adds: bool, part: int, parts: int) -> None:
    some = slice(len(left) * part // parts, len(left) * (part + 1) // parts)
    output, left, right = output[some], left[some], right[some]
    for cell in range(len(output)):
        output[cell] = left[cell] + right[cell] if adds else left[cell] * right[cell]


class Add(CellByCell, basic.Add):
    def forward(self, left: Array, right: Array) -> Array:
        return self.combined(np.add, left, right)


class Multiply(CellByCell, basic.Multiply):
    def forward(self, left: Array, right: Array) -> Array:
        self.left, self.right = self.tape.kept(left), self.tape.kept(right)
        return self.combined(np.multiply, left, right)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        others = map(self.tape.widened, (self.right, self.left))
        return self.summed(*(self.computed(np.multiply, grad, other) for other in others))


class Scale(FastOp):
    def forward(self, x: Array, factor: float) -> Array:
        self.factor = factor
        return self.computed(np.multiply, x, factor)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (self.computed(np.multiply, grad, self.factor),)


class Dropout(FastOp, dropout.Dropout):
    def drop(self, x: Array) -> Array:
        output, settings = self.empty(*x.shape), (self.salt, self.threshold, self.boost)
        self.run(drop_cells, output, x, self.seed, *settings)
        return output


scramble = helper(dropout.scramble)


@kernel
def drop_cells(
    output: Matrix, x: Matrix, seed: Seeds, salt: Unsigned, threshold: Unsigned, boost: float
) -> None:
    key, first = scramble(seed[0], salt), seed[1] * x.shape[1]
    outputs, cells = output.reshape(-1), x.reshape(-1)
    for cell in range(len(cells)):
        kept = scramble(np.uint32(first + cell), key) >= threshold
        outputs[cell] = cells[cell] * (boost if kept else np.float32(0))
