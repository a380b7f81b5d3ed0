"""Matrix products in bfloat16, for processors that do them twice as fast. BLAS has none.

Inputs and outputs are float32, and so are the sums. Only the factors are rounded, to about three
digits, as in mixed-precision training on a GPU. Import this only where the processor has AVX-512
BF16.

The instruction works on pairs of terms. Term k is paired with term k + half, which makes packing
a matter of combining the two halves of a matrix.
"""

import time
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Any, cast

import numpy as np

from byhand.arrays import Array, Parameter, Weights
from byhand.engines.engine import LARGE
from byhand.engines.fast import Fast
from byhand.engines.fast.jit import Matrix, helper, kernel
from byhand.engines.fast.replay import FastOp
from byhand.engines.fast.simd import LANES, choose, load, pair_up, spread, store, transpose_square
from byhand.engines.fast.tile import TILE_COLUMNS, TILE_ROWS, tile_of_pairs
from byhand.engines.ops import Tensor
from byhand.engines.plain.updates import NEWTON_SCHULZ, ROUNDS

A, B, C = map(np.float32, NEWTON_SCHULZ)
DEPTH = 192  # pairs in one pass, so that a panel of the right matrix stays in the first cache
HEIGHT = 256  # rows in one pass, so that those of the left matrix stay in the second
FEW_ROWS = 4  # so many go quicker one by one than as a tile


class FastBfloat16(Fast):
    """Evaluation and decoding keep float32, unless the matrix itself is stored in bfloat16."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.frozen: ModuleType | None = None  # its kernels are compiled only for those who tune
        self.last_kept: tuple[Array, Array] | None = None
        if weights.frozen or weights.size > LARGE:
            began, self.frozen = time.monotonic(), import_module("byhand.engines.fast.frozen")
            self.compiling += time.monotonic() - began

    def lora(
        self, name: str, x: Tensor, weight: Parameter, bias: Parameter | None, *adapter: Parameter
    ) -> Tensor:
        paired = all(size % 2 == 0 for size in weight.shape) and len(x.value) > FEW_ROWS
        is_frozen = weight.name in self.weights.frozen
        if self.hooks or self.observer or not (paired and is_frozen):
            return super().lora(name, x, weight, bias, *adapter)
        return self.apply("fused_lora", name, x, weight, *adapter, *filter(None, [bias]))

    def kernel_for(self, kind: str, settings: Mapping[str, Any]) -> type[FastOp] | None:
        if self.frozen and kind == "fused_lora":
            return cast(type[FastOp], self.frozen.Lora)
        return super().kernel_for(kind, settings)

    def kept(self, x: Array) -> Array:
        """A large or frozen model's activations take much memory, so they are kept in bfloat16."""
        if not self.frozen or x.ndim != 2 or x.shape[1] % 2:
            return x
        if not self.last_kept or self.last_kept[0] is not x:  # Q, K and V read the same input
            self.last_kept = x, self.frozen.rounded(self, x)
        return self.last_kept[1]

    def matmul(self, left: Array, right: Array, output: Array, add: bool = False) -> Array:
        stored = right if right.flags.c_contiguous else right.T
        in_pairs = right.dtype == np.uint16 and stored.shape[1] % 2 == 0
        if self.frozen and in_pairs and (self.learning or len(left) > FEW_ROWS):
            return cast(
                Array, self.frozen.matmul(self, self.frozen.rounded(self, left), right, output, add)
            )
        if not self.learning:
            return super().matmul(left, right, output, add)
        right = self.widened(right) if right.flags.c_contiguous else self.widened(right.T).T
        flipped = [not x.flags.c_contiguous for x in (left, right)]
        factors = [x.T if flip else x for x, flip in zip((left, right), flipped, strict=True)]
        self.run(multiply, output, *factors, *flipped, add, self.room_for(right.shape[1]))
        return output

    def orthogonalise(self, matrices: Array) -> Array:
        rows, columns = matrices.shape[1:]
        side = min(rows, columns)
        gram, factor = self.buffers.empty((2, side, side))
        spare, room = self.buffers.empty((rows, columns)), self.room_for(max(rows, columns))
        for matrix in matrices:
            newton_schulz(matrix, spare, gram, factor, room)
        return matrices

    def room_for(self, columns: int) -> Array:
        """Space to pack both factors of a product that has so many columns."""
        panels = (columns + HEIGHT) // TILE_COLUMNS + 1
        return self.buffers.empty((panels * DEPTH + TILE_ROWS, TILE_COLUMNS))


@helper
def pack_rows(packed: Matrix, x: Matrix, top: int, rows: int, start: int, terms: int) -> None:
    """packed[row, k] pairs two numbers of one row of x."""
    half = (terms + 1) // 2
    for row in range(rows):
        for k in range(0, half, LANES):
            second = spread(0)
            if half + k < terms:
                second = choose(terms - half - k, load(x, top + row, start + half + k), 0)
            store(pair_up(load(x, top + row, start + k), second), packed, row, k)


@helper
def pack_columns(
    panels: Matrix, x: Matrix, left: int, columns: int, start: int, terms: int
) -> None:
    """A panel for each TILE_COLUMNS columns of x. Its row k pairs two rows of x."""
    half = (terms + 1) // 2
    for k in range(half):
        for column in range(0, columns, LANES):
            first = load(x, start + k, left + column)
            second = load(x, start + half + k, left + column) if half + k < terms else spread(0)
            row = column // TILE_COLUMNS * half + k
            store(pair_up(first, second), panels, row, column % TILE_COLUMNS)


@helper
def panel_product(
    output: Matrix,
    row: int,
    rows: int,
    column: int,
    left: Matrix,
    right: Matrix,
    add: bool,
    edge: Matrix,
) -> None:
    for r in range(0, rows, TILE_ROWS):
        if r + TILE_ROWS <= rows and column + TILE_COLUMNS <= output.shape[1]:
            tile_of_pairs(output, row + r, column, left, r, right, 0, len(right), add)
            continue
        # The tile hangs over the edge of the output, so it is computed elsewhere.
        tile_of_pairs(edge, 0, 0, left, r, right, 0, len(right), False)
        for i in range(min(TILE_ROWS, rows - r)):
            for c in range(0, min(TILE_COLUMNS, output.shape[1] - column), LANES):
                earlier = load(output, row + r + i, column + c) if add else spread(0)
                store(earlier + load(edge, i, c), output, row + r + i, column + c)


@kernel
def multiply(
    output: Matrix,
    left: Matrix,
    right: Matrix,
    flip_left: bool,
    flip_right: bool,
    add: bool,
    room: Matrix,
) -> None:
    """output = left @ right, or += if `add`, with either factor transposed first."""
    rows, columns = output.shape
    inner = len(left) if flip_left else left.shape[1]
    edge, room = room[:TILE_ROWS], room[TILE_ROWS:]
    left_room, right_room = (
        room[: HEIGHT // TILE_COLUMNS * DEPTH],
        room[HEIGHT // TILE_COLUMNS * DEPTH :],
    )
    for start in range(0, inner, 2 * DEPTH):
        terms = min(2 * DEPTH, inner - start)
        half = (terms + 1) // 2
        stride = half + -half % LANES
        by_row = left_room[: HEIGHT // TILE_COLUMNS * stride].reshape(HEIGHT, stride)
        if flip_right:
            for column in range(0, columns, TILE_COLUMNS):
                pack_rows(by_row, right, column, min(TILE_COLUMNS, columns - column), start, terms)
                first = column // TILE_COLUMNS * half
                for k in range(0, half, LANES):  # a spill past `half` is overwritten, or unused
                    for c in range(0, TILE_COLUMNS, LANES):
                        transpose_square(right_room, first + k, c, by_row, c, k)
        else:
            pack_columns(right_room, right, 0, columns, start, terms)
        for top in range(0, rows, HEIGHT):
            height = min(HEIGHT, rows - top)
            if flip_left:
                pack_columns(left_room, left, top, height, start, terms)
            else:
                pack_rows(by_row, left, top, height, start, terms)
            for column in range(0, columns, TILE_COLUMNS):
                first = column // TILE_COLUMNS * half
                panel = right_room[first : first + half]
                if not flip_left:
                    panel_product(
                        output, top, height, column, by_row, panel, add or start > 0, edge
                    )
                    continue
                for row in range(0, height, TILE_COLUMNS):
                    first = row // TILE_COLUMNS * half
                    some, count = left_room[first : first + half].T, min(TILE_COLUMNS, height - row)
                    panel_product(
                        output, top + row, count, column, some, panel, add or start > 0, edge
                    )


@kernel
def newton_schulz(x: Matrix, spare: Matrix, gram: Matrix, factor: Matrix, room: Matrix) -> None:
    """The plain engine's `orthogonalise`, in place, for one matrix."""
    wide = x.shape[0] < x.shape[1]
    grams, factors = gram.reshape(-1), factor.reshape(-1)
    for done in range(ROUNDS):
        source, result = (spare, x) if done % 2 else (x, spare)
        multiply(gram, source, source, not wide, wide, False, room)
        size = 1.0
        if done == 0:
            squares = 0.0
            for value in grams:
                squares += np.float64(value) ** 2
            size = np.sqrt(squares) + 1e-30
            for cell in range(len(grams)):
                grams[cell] *= np.float32(1 / size)
        multiply(factor, gram, gram, False, False, False, room)
        shrink = np.float32(1 / np.sqrt(size))
        a, b, c = A * shrink, B * shrink, C * shrink
        for cell in range(len(grams)):
            factors[cell] = b * grams[cell] + c * factors[cell]
        for cell in range(len(factor)):
            factor[cell, cell] += a
        multiply(
            result,
            factor if wide else source,
            source if wide else factor,
            False,
            False,
            False,
            room,
        )
    if ROUNDS % 2:
        cells, results = x.reshape(-1), spare.reshape(-1)
        for cell in range(len(cells)):
            cells[cell] = results[cell]
