"""Dropout. Its random numbers are a hash of the seed, so every engine drops the same cells."""

import zlib
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.engines.tape import Derivative, Op


class Dropout(Op, kind="dropout"):
    def forward(self, x: Array, rate: float, seed: Array) -> Array:
        self.seed, self.salt = seed, np.uint32(zlib.crc32(self.name.encode()))
        self.threshold = np.uint32(rate * 2**32)
        self.boost = 1 / (1 - rate)  # keeps the expected value of each cell
        return self.drop(x)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (self.drop(grad),)

    def drop(self, x: Array) -> Array:
        seed, rows_before = self.seed[:1], self.seed[1:]
        cells = np.arange(x.size, dtype=np.uint32).reshape(x.shape) + rows_before * x.shape[1]
        kept = scramble(cells, scramble(seed, self.salt)) >= self.threshold
        return np.where(kept, x * self.boost, 0)

    per_token = True
    about = "Some cells are zeroed at random, and the rest are scaled up to make up for them."
    derivatives = (
        Derivative(
            "0 for a cell that was dropped, and 1 / (1 − rate) for one that was kept and scaled "
            "up.",
            "the incoming gradient passes through the cells that were kept, scaled alike.",
        ),
    )


def scramble(cell: Any, key: Any) -> Any:
    """A 32-bit hash of a cell's number: the last stage of MurmurHash3."""
    x = np.uint32(np.uint32(cell * np.uint32(0x9E3779B1)) + key)
    x = np.uint32((x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    x = np.uint32((x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(x ^ (x >> np.uint32(16)))
