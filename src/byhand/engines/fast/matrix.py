"""A weight's format. Ops multiply by a matrix, look up its rows or widen it through one type.

Here are float32 and bfloat16, with the choice of code for each product. `int8/` has the third.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast import blocked, one_row
from byhand.engines.fast.jit import Indices, Matrix, Stored, kernel
from byhand.engines.fast.sharing import SharingTape
from byhand.engines.fast.simd import FEATURES, LANES, load, store
from byhand.engines.fast.tile import TILE_COLUMNS, TILE_ROWS

WORTH_SHARING = 1 << 16  # numbers in a matrix
SHARED_ROWS = 64  # with more, BLAS earns back its copy of a large matrix
PART_COLUMNS = 1024  # so that the sums of a part stay in a core's own cache
WIDEST = 512  # longer rows lie too far apart in memory, and BLAS's copies pay
WIDENED = 1 << 21  # numbers of a table at a time
TUNED = LANES == 16 or {"+avx2", "+fma"} <= set(FEATURES.split(","))


class WeightMatrix(ABC):
    """The right factor of a product. Its methods work through the tape, so they are replayed."""

    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    @abstractmethod
    def T(self) -> WeightMatrix:  # noqa: N802
        """The transpose, in the same memory."""

    @abstractmethod
    def multiply(
        self, tape: SharingTape, x: Array, output: Array, add: bool, bias: Array | None
    ) -> None:
        """output = x @ self + bias, or += if `add`."""

    @abstractmethod
    def take_rows(self, tape: SharingTape, rows: Array) -> Array:
        """self[rows], in float32."""

    @abstractmethod
    def widened(self, tape: SharingTape) -> Array:
        """All of it, in float32."""


def matrix_of(x: Any) -> WeightMatrix:
    if isinstance(x, np.ndarray):
        return Float32Matrix(x) if x.itemsize == 4 else Bfloat16Matrix(x.view(np.uint16))
    matrix: WeightMatrix = x
    return matrix


class Float32Matrix(WeightMatrix):
    few_rows: ClassVar[int] = 5  # so many go one by one, since BLAS would first copy the matrix
    shared_depth: ClassVar[int] = 32  # terms in a pass: a panel of 4 kB comes from memory at once

    def __init__(self, array: Array) -> None:
        self.array, self.shape = array, array.shape
        self.stored, self.flipped = _as_stored(array)

    @property
    def T(self) -> WeightMatrix:  # noqa: N802
        return type(self)(self.array.T)

    def take_rows(self, tape: SharingTape, rows: Array) -> Array:
        output = tape.buffers.empty((len(rows), self.shape[1]))
        tape.run(take_rows, output, self.array, rows)
        return output

    def widened(self, tape: SharingTape) -> Array:
        return self.array

    def multiply(
        self, tape: SharingTape, x: Array, output: Array, add: bool, bias: Array | None
    ) -> None:
        forward_only = not (tape.learning or add)
        is_large = forward_only and tape.large and self.stored.size >= WORTH_SHARING
        if tape.bfloat16 and x.size and self.suits_bfloat16(tape, x):
            self.multiply_blocked(tape, x, output, add, tape.packings.in_pairs(x.shape[1]))
        elif is_large and 0 < len(x) <= SHARED_ROWS:
            self.multiply_shared(tape, x, output)
        elif forward_only and len(x) <= self.few_rows:
            tape.run(one_row.rows_times, output, x, self.stored, self.flipped)
        else:
            if is_large:
                tape.sharing = False
            self.multiply_many(tape, x, output, add)
        if bias is not None:
            tape.run(np.add, output, bias, output)

    def suits_bfloat16(self, tape: SharingTape, x: Array) -> bool:
        """Evaluation and decoding keep float32."""
        return tape.learning

    def multiply_blocked(
        self, tape: SharingTape, x: Array, output: Array, add: bool, packing: blocked.Packing
    ) -> None:
        left, flip_left = _as_stored(x)
        factors = left, self.stored, flip_left, self.flipped
        tape.run(blocked.multiply, output, *factors, add, tape.large, *packing, 0, self.shape[1])

    def multiply_shared(self, tape: SharingTape, x: Array, output: Array) -> None:
        """A few rows by a matrix that no cache holds. Its speed is that of reading the matrix."""
        workers, tape.sharing = tape.workers, True
        if len(x) == 1:
            sums = tape.buffers.empty((workers.threads, self.stored.shape[1]))
            arguments = output[0], x[0], self.stored, self.flipped, sums
            job = workers.job(one_row.row_part, workers.threads, *arguments, reads=self.stored)
            tape.run(one_row.shared_row, workers.state, job, *arguments)
            return
        parts = min(workers.threads, -(-self.shape[1] // TILE_COLUMNS))
        parts = max(parts, self.shape[1] // PART_COLUMNS)
        factors = x, self.stored, self.flipped
        tape.run_in_parts(blocked.multiply_part, parts, output, *factors, self.shared_depth)

    def multiply_many(self, tape: SharingTape, x: Array, output: Array, add: bool) -> None:
        if _beats_blas(x, output, tape.learning):
            self.multiply_blocked(tape, x, output, add, tape.packings.in_float32)
            return
        product = tape.buffers.empty(output.shape) if add else output
        tape.run(np.matmul, x, self.array, product)
        if add:
            tape.run(np.add, output, product, output)


class Bfloat16Matrix(Float32Matrix):
    """Its array is of uint16. The same kernels read it, and widen each number as they do."""

    few_rows = 32  # BLAS would need it widened first
    shared_depth = 64

    def widened(self, tape: SharingTape) -> Array:
        wide = tape.buffers.empty(self.stored.shape)
        tape.run(take_rows, wide, self.stored, np.arange(len(wide)))
        return wide.T if self.flipped else wide

    def suits_bfloat16(self, tape: SharingTape, x: Array) -> bool:
        """Up to half a tile's rows go quicker one by one."""
        return tape.learning or len(x) > TILE_ROWS // 2

    def multiply_many(self, tape: SharingTape, x: Array, output: Array, add: bool) -> None:
        """A large table is widened a piece at a time."""
        count = max(WIDENED // self.stored.shape[1], 1)
        for first in range(0, len(self.stored), count):
            some = slice(first, first + count)
            piece = Bfloat16Matrix(self.stored[some]).widened(tape)
            if self.flipped:  # it has some of the outputs
                Float32Matrix(piece.T).multiply_many(tape, x, output[:, some], add)
            else:  # it has some of the terms
                Float32Matrix(piece).multiply_many(tape, x[:, some], output, add or first > 0)
            del piece  # so that the next has the same memory


def _as_stored(x: Array) -> tuple[Array, bool]:
    """An array whose rows are contiguous, as kernels need, and whether x is its transpose."""
    return (x, False) if x.flags.c_contiguous else (x.T, True)


def _beats_blas(left: Array, output: Array, learning: bool) -> bool:
    """Where the blocked product is known to. BLAS has one thread in training, and else all."""
    (rows, columns), inner = output.shape, left.shape[1]
    if not (TUNED and output.flags.c_contiguous):
        return False
    if rows < TILE_ROWS or columns < TILE_COLUMNS or inner == 0:
        return False
    one_pass = inner <= blocked.DEPTH
    if not learning:
        return LANES == 16 and inner % LANES == 0 and one_pass and left.flags.c_contiguous
    small: bool = rows <= WIDEST and columns <= WIDEST
    if left.flags.c_contiguous:
        return bool(one_pass or (small and inner <= WIDEST))
    return small and left.flags.f_contiguous


@kernel
def take_rows(output: Matrix, table: Stored, rows: Indices) -> None:
    for index in range(len(rows)):
        if not 0 <= rows[index] < len(table):
            raise IndexError("A token id or position is outside its table.")
        for column in range(0, table.shape[1], LANES):
            store(load(table, rows[index], column), output, index, column)
