"""Products with a matrix that is stored in bfloat16, and LoRA's layer as one op built on them.

The matrix is read where it lies. A panel of it at a time is put in the order that the instruction
wants, while the next is on its way from memory, so there is never a second copy. Neighbouring terms
are paired, which makes any matrix in bfloat16 a left factor as it stands. Import this only where
the processor has AVX-512 BF16.
"""

from typing import Annotated, Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

from byhand.arrays import Array
from byhand.engines.fast.jit import Matrix, Row, helper, kernel
from byhand.engines.fast.replay import FastOp, ReplayingTape
from byhand.engines.fast.simd import (
    LANES,
    address_of,
    instruction,
    load,
    pair_up,
    prefetch,
    spread,
    store,
    transpose_square,
)
from byhand.engines.fast.tile import TILE_COLUMNS, TILE_ROWS
from byhand.engines.fast.tile import double_tile_of_pairs as tile

HalfRow = Annotated[Array, numba.uint16[::1]]
Halves = Annotated[Array, numba.uint16[:, ::1]]  # a matrix in bfloat16

DEPTH = 768  # terms in one pass, so that a panel stays in the first cache
LINE = 32  # bfloat16 numbers in a cache line
NOTHING = np.empty((0, 2), np.uint16)


def halves(tape: ReplayingTape, rows: int, columns: int) -> Array:
    """Room for a matrix in bfloat16. A tile may read past the last row, and a pair is whole."""
    whole = tape.buffers.empty((rows + -rows % TILE_ROWS, (columns + 1) // 2))
    return whole.view(np.uint16)[:rows]


def rounded(tape: ReplayingTape, x: Array) -> Array:
    output = halves(tape, *x.shape)
    tape.run(round_into, output, x)
    return output


def matmul(
    tape: ReplayingTape,
    left: Array,
    right: Array,
    output: Array,
    add: bool = False,
    also: tuple[Array, Array] = (NOTHING, NOTHING),
) -> Array:
    """output = left @ right, plus the product of `also`. Both right factors may be a .T"""
    flipped = not right.flags.c_contiguous
    stored, other = (x.T if flipped and x.size else x for x in (right, also[1]))
    room = tape.buffers.empty((TILE_ROWS + DEPTH // 2 + also[0].shape[1] // 2, TILE_COLUMNS))
    tape.run(multiply, output, left, stored, also[0], other, flipped, add, room)
    return output


class Lora(FastOp):
    """x W + bias + (x A) B, with W frozen. Each factor is rounded once, and no sum is stored."""

    def forward(self, x: Array, weight: Array, a: Array, b: Array, *bias: Array) -> Array:
        tape = self.tape
        self.x, self.weight, self.a, self.b = tape.kept(x), weight, a, b
        self.down = matmul(tape, self.x, rounded(tape, a), self.empty(len(x), len(b)))
        change = rounded(tape, self.down), rounded(tape, b)
        output = matmul(tape, self.x, self.stored(), self.empty(len(x), b.shape[1]), also=change)
        if bias:
            self.run(np.add, output, bias[0], output)
        return output

    def stored(self) -> Array:
        return self.weight if self.weight.dtype == np.uint16 else rounded(self.tape, self.weight)

    def backward(self, grad: Array) -> tuple[Array | None, ...]:
        tape, grad_x, grad = self.tape, None, rounded(self.tape, grad)
        grad_down = matmul(tape, grad, rounded(tape, self.b).T, self.empty(*self.down.shape))
        grad_b = matmul(tape, self.flipped(self.down), grad, self.gradient_for(3, self.b.shape))
        grad_a = self.gradient_for(2, self.a.shape)
        sideways = matmul(tape, self.flipped(grad_down), self.x, self.empty(*grad_a.shape[::-1]))
        self.run(transpose, grad_a, sideways)
        if self.needs_grad(0):
            change = rounded(tape, grad_down), rounded(tape, self.a).T
            grad_x = matmul(tape, grad, self.stored().T, self.empty(*self.x.shape), also=change)
        return grad_x, None, grad_a, grad_b

    def flipped(self, x: Array) -> Array:
        transposed = self.empty(*x.shape[::-1])
        self.run(transpose, transposed, x)
        return rounded(self.tape, transposed)


@instruction(types.none)
def interleave(builder: Any, panel: Any, k: Any, x: Any, row: Any, column: Any) -> None:
    """panel[k, c] = the pair (x[row, column + c], x[row + 1, column + c]), for a whole tile."""

    def line(array: Any, *index: Any) -> Any:
        kind = ir.VectorType(ir.IntType(16), LINE).as_pointer()
        return builder.bitcast(address_of(builder, array, index)[0], kind)

    rows = [builder.load(line(x, builder.add(row, row.type(n)), column), align=2) for n in (0, 1)]
    for c in range(0, TILE_COLUMNS, LANES):
        order = [c + n // 2 + n % 2 * LINE for n in range(LINE)]
        pairs = builder.shuffle_vector(*rows, ir.VectorType(ir.IntType(32), LINE)(order))
        builder.store(pairs, line(panel, k, k.type(c)), align=4)


@helper
def narrowed(x: Any) -> Any:
    """bfloat16 is the upper half of a float32."""
    return np.uint16(np.uint32(np.float32(x).view(np.uint32) + np.uint32(0x8000)) >> np.uint32(16))


@helper
def widened(x: Any) -> Any:
    return np.uint32(np.uint32(x) << np.uint32(16)).view(np.float32)


@kernel
def narrow_adam(
    weights: Row,
    mean: HalfRow,
    square: HalfRow,
    gradient: Row,
    lr: float,
    mean_share: float,
    square_share: float,
    epsilon: float,
    shrink: float,
    clip: float,
) -> None:
    """`fused_adam`, for moments that are stored in bfloat16."""
    for cell in range(len(weights)):
        clipped, old_mean, old_square = (
            gradient[cell] * clip,
            widened(mean[cell]),
            widened(square[cell]),
        )
        new_mean = old_mean + mean_share * (clipped - old_mean)
        new_square = old_square + square_share * (clipped * clipped - old_square)
        mean[cell], square[cell] = narrowed(new_mean), narrowed(new_square)
        weights[cell] = weights[cell] * shrink - lr * new_mean / (np.sqrt(new_square) + epsilon)


@kernel
def round_into(output: Halves, x: Matrix) -> None:
    width = x.shape[1]
    for row in range(len(x)):
        for column in range(width):
            output[row, column] = narrowed(x[row, column])
        if width % 2:
            output[row, width] = 0


@helper
def transpose_part(
    output: Matrix, row: int, column: int, x: Matrix, top: int, left: int, rows: int, columns: int
) -> None:
    """Transpose a square of LANES or, where x has fewer rows or columns left, what there is."""
    if min(rows, columns) >= LANES:
        transpose_square(output, row, column, x, top, left)
        return
    for i in range(min(rows, LANES)):
        for j in range(min(columns, LANES)):
            output[row + j, column + i] = x[top + i, left + j]


@kernel
def transpose(output: Matrix, x: Matrix) -> None:
    rows, columns = x.shape
    for top in range(0, rows, LANES):
        for left in range(0, columns, LANES):
            transpose_part(output, left, top, x, top, left, rows - top, columns - left)


@helper
def pack(panel: Matrix, x: Halves, flipped: bool, column: int, start: int, pairs: int) -> None:
    """panel[k, c] holds terms start + 2k and start + 2k + 1 of the right factor's column + c."""
    if flipped:
        paired = x.view(np.float32)
        for c in range(0, TILE_COLUMNS, LANES):
            for k in range(0, pairs, LANES):
                top = column + c
                transpose_part(panel, k, c, paired, top, start // 2 + k, len(x) - top, pairs - k)
        return
    for k in range(pairs):
        row = start + 2 * k
        if row + 1 < len(x) and column + TILE_COLUMNS <= x.shape[1]:
            interleave(panel, k, x, row, column)
            continue
        for c in range(0, TILE_COLUMNS, LANES):
            second = load(x, row + 1, column + c) if row + 1 < len(x) else spread(0)
            store(pair_up(load(x, row, column + c), second), panel, k, c)


@kernel
def multiply(
    output: Matrix,
    left: Halves,
    right: Halves,
    other_left: Halves,
    other_right: Halves,
    flipped: bool,
    add: bool,
    room: Matrix,
) -> None:
    """output = left @ right + other_left @ other_right, or +=. The second sum is a short one."""
    (rows, columns), inner = output.shape, left.shape[1]
    edge, panel, other = room[:TILE_ROWS], room[TILE_ROWS:], other_left.view(np.float32)
    tiles, depth = -(-rows // TILE_ROWS), -(-inner // -(-inner // DEPTH) // LINE) * LINE
    for start in range(0, inner, depth):
        pairs, adds = min(depth, inner - start) // 2, add or start > 0
        extra = other.shape[1] if start == 0 and len(other_left) else 0
        some, share = left.view(np.float32)[:, start // 2 :], -(-2 * pairs // tiles)
        for column in range(0, columns, TILE_COLUMNS):
            pack(panel, right, flipped, column, start, pairs)
            pack(panel[pairs:], other_right, flipped, column, 0, extra)
            next_start, next_column = start, column + TILE_COLUMNS
            if next_column >= columns:
                next_start, next_column = start + depth, 0
            for row in range(0, rows, TILE_ROWS):
                first = row // TILE_ROWS * share  # each tile asks for its share of the next panel
                for line in range(first, first + share if rows > LINE else first):
                    if flipped:
                        term = next_start + line // TILE_COLUMNS * LINE
                        prefetch(right, next_column + line % TILE_COLUMNS, term)
                    else:
                        prefetch(right, next_start + line, next_column)
                if row + TILE_ROWS <= rows and column + TILE_COLUMNS <= columns:
                    tile(output, row, column, some, row, panel, 0, pairs, adds, other, extra)
                    continue
                # The tile hangs over the edge of the output, so it is computed elsewhere.
                tile(edge, 0, 0, some, row, panel, 0, pairs, False, other, extra)
                for i in range(min(TILE_ROWS, rows - row)):
                    for c in range(0, min(TILE_COLUMNS, columns - column), LANES):
                        earlier = load(output, row + i, column + c) if adds else spread(0)
                        store(earlier + load(edge, i, c), output, row + i, column + c)
