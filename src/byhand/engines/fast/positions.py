"""Sinusoids from a table, and RoPE's rotation in one pass."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Matrix, kernel
from byhand.engines.fast.matrix import Float32Matrix
from byhand.engines.fast.op import FastOp
from byhand.engines.fast.simd import LANES, load, store
from byhand.engines.ops import PositionFrequencies, position_limit
from byhand.engines.plain import positions as plain


class Sinusoids(FastOp, plain.Sinusoids):
    tables: ClassVar[dict[tuple[int, PositionFrequencies], Float32Matrix]] = {}

    def forward(self, positions: Array, frequencies: PositionFrequencies) -> Array:
        # A replay may hold longer sequences than this pass does: up to all the rows of the batch.
        length = position_limit(max(len(positions), int(positions.max(initial=0))))
        if (length, frequencies) not in self.tables:
            table = super().forward(np.arange(length), frequencies)
            self.tables[length, frequencies] = Float32Matrix(np.ascontiguousarray(table))
        rows = np.ascontiguousarray(positions, np.int64)
        return self.tables[length, frequencies].take_rows(self.tape, rows)


class Rotate(FastOp):
    @staticmethod
    def accepts(settings: Mapping[str, Any]) -> bool:
        """If only a part of each head is turned, the head must be a whole number of halves."""
        return not settings or settings["head_width"] % (settings["turned"] // 2) == 0

    def forward(self, x: Array, rope: Array, head_width: int = 0, turned: int = 0) -> Array:
        self.rope = rope.reshape(-1, rope.shape[1] // 2)
        self.rows = 2 * head_width // turned if turned else 2  # for each head, in the kernel
        return self.turned(x, 1.0)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (self.turned(grad, -1.0),)

    def turned(self, x: Array, direction: float) -> Array:
        output, half = self.empty(*x.shape), self.rope.shape[1]
        if self.rows > 2:
            self.run(np.copyto, output, x)
        halves = output.reshape(-1, half), x.reshape(-1, half)
        self.run(turn, *halves, self.rope, direction, self.rows)
        return output


@kernel
def turn(output: Matrix, x: Matrix, rope: Matrix, direction: float, rows: int) -> None:
    """Each row is half as wide as RoPE. A token has two in `rope`: its sines and its cosines.

    Each head has so many `rows` in x, and the first two are turned.
    """
    tokens = len(rope) // 2
    each = len(x) // max(tokens, 1)
    for token in range(tokens):
        for column in range(0, x.shape[1], LANES):
            sin = load(rope, 2 * token, column) * direction
            cos = load(rope, 2 * token + 1, column)
            for row in range(token * each, (token + 1) * each, rows):
                first, second = load(x, row, column), load(x, row + 1, column)
                store(first * cos - second * sin, output, row, column)
                store(second * cos + first * sin, output, row + 1, column)
