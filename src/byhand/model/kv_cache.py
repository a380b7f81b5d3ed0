"""The KV cache: earlier tokens' keys and values never change, so decoding keeps them."""

from collections.abc import Callable

import numpy as np

from byhand.arrays import Array, Sequences, Tokens
from byhand.engines.ops import Ops, Tensor


class KVCache:
    """Tables with a row for each token. Each sequence has a slot of `capacity` rows in them.

    Layers get their tables in the order in which they ask. So a layer that runs twice in a pass
    has other keys and values each time.
    """

    def __init__(self, slots: int, capacity: int) -> None:
        self.slots, self.capacity = slots, capacity
        self.sequences = Sequences([0] * slots, np.arange(slots) * capacity)
        self.ids = np.zeros(slots * capacity, np.int64)
        self.tables: dict[int, Tensor] = {}  # [slots × capacity, kv_heads × head width]
        self.cross: dict[int, tuple[Tensor, Tensor]] = {}  # of the encoder's output

    def extend(self, tokens: Tokens, which: Array | None = None) -> None:
        """Begin a pass that adds these tokens to some of the sequences, or to all."""
        self.turn = 0  # how many tables the layers have asked for in this pass
        before, new = self.sequences, tokens.sequences
        if which is None:
            self.sequences = self.extended = Sequences(before.lengths + new.lengths, before.starts)
        else:
            self.sequences = Sequences(before.lengths.copy(), before.starts)
            self.sequences.lengths[which] += new.lengths
            before, self.extended = before.only(which), self.sequences.only(which)
        positions, starts = before.lengths.copy(), before.starts
        if len(tokens.ids) > len(new):  # a prefill: a sequence has several new tokens
            positions = positions.repeat(new.lengths) + new.positions
            starts = starts.repeat(new.lengths)
        self.positions, self.new_rows = positions, starts + positions
        self.ids[self.new_rows] = tokens.ids

    def append(self, ops: Ops, name: str, new: Tensor) -> Tensor:
        """Store the new tokens' keys or values, and return the whole table."""
        self.turn += 1
        if self.turn not in self.tables:
            self.tables[self.turn] = ops.zeros(name, len(self.ids), new)
        return ops.put(name, self.tables[self.turn], self.new_rows, new)

    def once(self, project: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """The keys and values of the encoder's output, which are the same at every step."""
        self.turn += 1
        if self.turn not in self.cross:
            self.cross[self.turn] = project()
        return self.cross[self.turn]

    def separate(self, ops: Ops) -> None:
        """Where sequences share a slot, copy all but the first into free ones."""
        starts = self.sequences.starts
        is_copy = np.ones(len(starts), bool)
        is_copy[np.unique(starts, return_index=True)[1]] = False
        if not is_copy.any():
            return
        is_free = np.ones(self.slots, bool)
        is_free[starts // self.capacity] = False
        old_rows = self.sequences.only(is_copy).rows
        starts[is_copy] = np.flatnonzero(is_free)[: is_copy.sum()] * self.capacity
        self.copy_from(ops, self, old_rows, self.sequences.only(is_copy).rows)

    def resized(self, ops: Ops, capacity: int) -> "KVCache":
        """A new cache, in which each of the sequences has a slot of this size."""
        new = KVCache(len(self.sequences), capacity)
        new.sequences = Sequences(self.sequences.lengths, new.sequences.starts)
        new.cross = self.cross
        new.tables = {n: ops.zeros(x.name, len(new.ids), x) for n, x in self.tables.items()}
        new.copy_from(ops, self, self.sequences.rows, new.sequences.rows)
        return new

    def copy_from(self, ops: Ops, other: "KVCache", its_rows: Array, own_rows: Array) -> None:
        self.ids[own_rows] = other.ids[its_rows]
        for turn, table in self.tables.items():
            ops.put(table.name, table, own_rows, ops.gather("moved", other.tables[turn], its_rows))
