"""The key-value cache: earlier tokens' keys and values never change, so decoding keeps them."""

import numpy as np

from byhand.arrays import Array, Sequences
from byhand.ops import Ops, Tensor


class Cache:
    def __init__(self, sequences: int, capacity: int) -> None:
        self.capacity = capacity
        self.places = np.arange(sequences) * capacity  # the first row for each sequence
        self.seen = Sequences([0] * sequences, self.places)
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
            shape = (len(self.places) * self.capacity, rows.shape[1])
            self.growing[name] = np.zeros(shape, rows.dtype)
        self.growing[name][self.new_rows] = rows
        return ops.constant(name, self.growing[name])

    def keep(self, sequences: Array) -> None:
        """Go on with these sequences only, in this order. One may be kept several times.

        Rows stay where they are. Only a further copy of a sequence moves, into a free place.
        """
        starts, lengths = self.seen.starts[sequences], self.seen.lengths[sequences]
        copies = np.ones(len(starts), bool)
        copies[np.unique(starts, return_index=True)[1]] = False
        if copies.any():
            free = np.setdiff1d(self.places, starts)[: copies.sum()]
            used = np.arange(lengths.max())
            for rows in self.growing.values():
                rows[free[:, None] + used] = rows[starts[copies, None] + used]
            starts[copies] = free
        self.seen = Sequences(lengths, starts)
