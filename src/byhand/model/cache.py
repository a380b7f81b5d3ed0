"""The key-value cache: earlier tokens' keys and values never change, so decoding keeps them."""

import numpy as np

from byhand.arrays import Array, Sequences
from byhand.ops import Ops, Tensor


class Cache:
    def __init__(self, sequences: int) -> None:
        self.count, self.capacity = sequences, 16  # each sequence has room for so many rows
        self.seen = Sequences([0] * sequences, np.arange(sequences) * self.capacity)
        self.growing: dict[str, Array] = {}  # self-attention: [sequences × capacity, width]
        self.fixed: dict[str, tuple[Tensor, Tensor]] = {}  # cross-attention: computed once

    def advance(self, new: Sequences) -> tuple[Array, Sequences]:
        """Make room for new tokens. Returns their positions, and where all tokens now lie."""
        lengths = self.seen.lengths + new.lengths
        while lengths.max() > self.capacity:
            self.double()
        positions = self.seen.lengths.repeat(new.lengths) + new.positions
        self.new_rows = self.seen.starts.repeat(new.lengths) + positions
        self.seen = Sequences(lengths, self.seen.starts)
        return positions, self.seen

    def double(self) -> None:
        """Give each sequence that is left twice the room."""
        old, self.count = self.seen.starts[:, None] + np.arange(self.capacity), len(self.seen)
        for name, rows in self.growing.items():
            doubled = np.zeros((self.count, 2 * self.capacity, rows.shape[1]), rows.dtype)
            doubled[:, : self.capacity] = rows[old]
            self.growing[name] = doubled.reshape(-1, rows.shape[1])
        self.capacity *= 2
        self.seen = Sequences(self.seen.lengths, np.arange(self.count) * self.capacity)

    def add(self, ops: Ops, name: str, new: Tensor) -> Tensor:
        """Store the new tokens' rows, and return those of all tokens."""
        rows = ops.array(new)
        if name not in self.growing:
            shape = (self.count * self.capacity, rows.shape[1])
            self.growing[name] = np.zeros(shape, rows.dtype)
        self.growing[name][self.new_rows] = rows
        return ops.constant(name, self.growing[name])

    def keep(self, sequences: Array) -> None:
        """Go on with these sequences only, in this order. One may be kept several times.

        Rows stay where they are. Only a further copy of a sequence moves, into a free place.
        """
        if (missing := len(sequences) - self.count) > 0:
            self.count += missing
            for name, rows in self.growing.items():
                self.growing[name] = np.pad(rows, ((0, missing * self.capacity), (0, 0)))
        starts, lengths = self.seen.starts[sequences], self.seen.lengths[sequences]
        copies = np.ones(len(starts), bool)
        copies[np.unique(starts, return_index=True)[1]] = False
        if copies.any():
            free = np.setdiff1d(np.arange(self.count) * self.capacity, starts)[: copies.sum()]
            used = np.arange(lengths.max())
            for rows in self.growing.values():
                rows[free[:, None] + used] = rows[starts[copies, None] + used]
            starts[copies] = free
        self.seen = Sequences(lengths, starts)
