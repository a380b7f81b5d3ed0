"""The key-value cache: earlier tokens' keys and values never change, so decoding keeps them."""

import numpy as np

from byhand.arrays import Array, Sequences
from byhand.ops import Ops, Tensor


class Cache:
    def __init__(self, sequences: int, capacity: int) -> None:
        self.capacity = capacity
        self.seen = Sequences([0] * sequences, starts=np.arange(sequences) * capacity)
        self.growing: dict[str, Array] = {}  # self-attention: [sequences × capacity, width]
        self.fixed: dict[str, tuple[Tensor, Tensor]] = {}  # cross-attention: computed once

    def advance(self, new: Sequences) -> tuple[Array, Sequences]:
        """Make room for new tokens. Returns their positions, and where all tokens now lie."""
        positions = self.seen.lengths.repeat(new.lengths) + new.positions
        self.new_rows = self.seen.starts.repeat(new.lengths) + positions
        self.seen = Sequences(self.seen.lengths + new.lengths, self.seen.starts)
        if self.seen.lengths.max() > self.capacity:
            raise IndexError(f"The cache holds {self.capacity} tokens, not {self.seen.lengths}.")
        return positions, self.seen

    def add(self, ops: Ops, name: str, new: Tensor) -> Tensor:
        """Store the new tokens' rows, and return those of all tokens."""
        rows = ops.array(new)
        if name not in self.growing:
            shape = (len(self.seen) * self.capacity, rows.shape[1])
            self.growing[name] = np.zeros(shape, rows.dtype)
        self.growing[name][self.new_rows] = rows
        return ops.constant(name, self.growing[name])
