"""The order in which training sees its data. It depends only on the seed and a cursor."""

import tempfile
import weakref
from collections.abc import Callable
from typing import Protocol

import numpy as np

from byhand.arrays import Array, Batch
from byhand.data.batches import batch_at, in_parts, lengths_of
from byhand.data.split import Split

SHARD = 1 << 20  # bytes of text that are tokenised and shuffled together


class Stream(Protocol):
    cursor: list[int]  # save it, and set it again, to go on from the same place

    def take(self, parts: int) -> list[Batch]:
        """The next batch, cut into at most so many parts."""


class FullBatch:
    """The same batch at every step, for a corpus of a few examples."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.cursor = batch, [0]

    def take(self, parts: int) -> list[Batch]:
        return [self.batch]


class ShuffledStream:
    """Examples that are all in memory, in a new order in each epoch."""

    def __init__(self, batch: Callable[[Array], Batch], count: int, size: int, seed: int) -> None:
        """`batch` makes a batch of the examples with some indices."""
        self.batch, self.count, self.size, self.seed = batch, count, size, seed
        self.cursor = [0, 0]  # epochs finished, and examples taken in this one
        self.shuffled = -1  # the epoch that `order` is for

    def take(self, parts: int) -> list[Batch]:
        chosen = np.empty(0, int)
        while len(chosen) < self.size:
            epoch, taken = self.cursor
            if self.shuffled != epoch:
                self.order = np.random.default_rng([self.seed, epoch]).permutation(self.count)
                self.shuffled = epoch
            more = self.order[taken : taken + self.size - len(chosen)]
            chosen, taken = np.concatenate([chosen, more]), taken + len(more)
            self.cursor = [epoch + taken // self.count, taken % self.count]
        return [self.batch(chosen[part]) for part in in_parts(self.size, parts)]


class Shards:
    """Training text as shards of token ids, each a random choice of the corpus's pieces.

    A shard is tokenised when it is first needed, so a short run on a large corpus pays only for
    what it reads. Its ids go to a temporary file, and are mapped into memory while in use.
    """

    def __init__(
        self, split: Split, tokenize: Callable[[list[str]], Array], size: int, seed: int
    ) -> None:
        self.split, self.tokenize = split, tokenize
        order = np.random.default_rng(seed).permutation(split.training)
        self.pieces = np.array_split(order, max(1, round(split.size / size)))
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the shards)
        weakref.finalize(self, self.file.close)
        self.places: dict[int, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, shard: int) -> Array:
        if shard not in self.places:
            ids = self.tokenize([self.split.training_text(x) for x in sorted(self.pieces[shard])])
            if len(ids) < 2:
                return ids
            self.places[shard] = self.file.seek(0, 2), len(ids)
            self.file.write(ids.tobytes())
            self.file.flush()
        offset, length = self.places[shard]
        return np.asarray(np.memmap(self.file, np.int32, "r", offset, length))


class ShardStream:
    """Sequences from one shard after another, shuffled anew on each visit.

    `sequences` gives the ids of a visit, and the bounds of its sequences. `size` is the sequences
    in a batch or, with `count_tokens`, its tokens.
    """

    def __init__(
        self,
        sequences: Callable[[int, np.random.Generator], tuple[Array, Array]],
        size: int,
        seed: int,
        count_tokens: bool,
    ) -> None:
        self.sequences, self.size, self.seed = sequences, size, seed
        self.count_tokens = count_tokens
        self.cursor = [0, 0]  # visits to a shard finished, and sequences taken in this one
        self.loaded = -1  # the visit that `ids` and `bounds` are for

    def take(self, parts: int) -> list[Batch]:
        segments: list[tuple[Array, Array]] = []  # a batch may span several visits
        room = self.size
        while room > 0:
            visit, taken = self.cursor
            if self.loaded != visit:
                self.load(visit)
            stop = min(int(self.totals.searchsorted(self.totals[taken] + room)), len(self.bounds))
            segments.append((self.ids, self.bounds[taken:stop]))
            room -= self.totals[stop] - self.totals[taken]
            self.cursor = [visit, stop] if stop < len(self.bounds) else [visit + 1, 0]
        ids, bounds = segments[0] if len(segments) == 1 else _joined(segments)
        # Parts of equal work, so that no core waits for another.
        work = lengths_of(bounds).sum(1).cumsum()
        cuts = work.searchsorted(work[-1] * np.arange(1, parts) / parts, "right")
        return [batch_at(ids, part) for part in np.split(bounds, cuts) if len(part)]

    def load(self, visit: int) -> None:
        random = np.random.default_rng([self.seed, visit])
        self.ids, bounds = self.sequences(visit, random)
        self.loaded, self.bounds = visit, random.permutation(bounds)
        sizes = np.ones(len(self.bounds), int)
        if self.count_tokens:
            sizes = lengths_of(self.bounds).sum(1)
        self.totals = np.concatenate([[0], sizes.cumsum()])


def _joined(segments: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    offsets = np.cumsum([0, *(len(ids) for ids, _ in segments)])
    bounds = [part + offset for (_, part), offset in zip(segments, offsets, strict=False)]
    return np.concatenate([ids for ids, _ in segments]), np.concatenate(bounds)
