"""The order in which training sees its data. It depends only on the seed and a cursor."""

import tempfile
import weakref
from collections import Counter

import numpy as np

from byhand.arrays import Array, Batch
from byhand.data.batches import batch_at, lengths_of, pair_bounds, tokenize, window_bounds
from byhand.data.split import Split
from byhand.data.tokenizer import UNKNOWN, Tokenizer
from byhand.errors import ByhandError

SHARD = 1 << 20  # bytes of text that are tokenised and shuffled together


class Stream:
    cursor: list[int]  # save it, and set it again, to go on from the same place

    def take(self, parts: int) -> list[Batch]:
        """The next batch, cut into at most so many parts."""
        raise NotImplementedError

    def left_out(self) -> int:
        """The pairs, among those read so far, that are too long to train on."""
        return 0


class SameBatch(Stream):
    """Full-batch training, for a corpus of a few examples."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.cursor = batch, [0]

    def take(self, parts: int) -> list[Batch]:
        return [self.batch]


class Shards:
    """Training text as shards of token ids, each a random choice of the corpus's pieces.

    A shard is tokenised when it is first needed, so a short run on a large corpus pays only for
    what it reads. Its ids go to a temporary file, and are mapped into memory while in use.
    """

    def __init__(self, split: Split, tokenizer: Tokenizer, seed: int) -> None:
        self.split, self.tokenizer = split, tokenizer
        order = np.random.default_rng(seed).permutation(split.training)
        self.pairs = split.corpus.kind == "pairs"
        size = SHARD * (4 if self.pairs else 1)  # a translator reads text faster
        self.pieces = np.array_split(order, max(1, round(split.size / size)))
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the shards)
        weakref.finalize(self, self.file.close)
        self.places: dict[int, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, shard: int) -> Array:
        if shard not in self.places:
            texts = [self.split.training_text(index) for index in sorted(self.pieces[shard])]
            unknown: Counter[str] = Counter()
            ids = tokenize(texts, self.tokenizer, unknown, self.pairs)
            if unknown and UNKNOWN not in self.tokenizer.ids:
                raise ByhandError(
                    f"{self.tokenizer.describe(unknown)} Take them out of the text, or "
                    f"start a new model, with them or {UNKNOWN} in its vocab.txt."
                )
            if len(ids) < 2:
                return ids
            self.places[shard] = self.file.seek(0, 2), len(ids)
            self.file.write(ids.tobytes())
            self.file.flush()
        offset, length = self.places[shard]
        return np.asarray(np.memmap(self.file, np.int32, "r", offset, length))


class ShardStream(Stream):
    """Windows or pairs from one shard after another, shuffled anew on each visit.

    `size` is the sequences in a batch or, for pairs, the tokens of both sides.
    """

    def __init__(self, shards: Shards, context: int, size: int, seed: int) -> None:
        self.shards, self.context, self.size, self.seed = shards, context, size, seed
        self.cursor = [0, 0]  # visits finished, and sequences taken in this one
        self.loaded = -1
        self.too_long: dict[int, int] = {}

    def take(self, parts: int) -> list[Batch]:
        stretches: list[tuple[Array, Array]] = []  # a batch may span several visits
        room = self.size
        while room > 0:
            visit, taken = self.cursor
            if self.loaded != visit:
                self.load(visit)
            stop = min(int(self.totals.searchsorted(self.totals[taken] + room)), len(self.bounds))
            stretches.append((self.ids, self.bounds[taken:stop]))
            room -= self.totals[stop] - self.totals[taken]
            self.cursor = [visit, stop] if stop < len(self.bounds) else [visit + 1, 0]
        ids, bounds = stretches[0] if len(stretches) == 1 else _joined(stretches)
        # Parts of equal work, so that no core waits for another.
        work = lengths_of(bounds).sum(1).cumsum()
        cuts = work.searchsorted(work[-1] * np.arange(1, parts) / parts, "right")
        return [batch_at(ids, part) for part in np.split(bounds, cuts) if len(part)]

    def load(self, visit: int) -> None:
        random, shard = np.random.default_rng([self.seed, visit]), visit % len(self.shards)
        self.loaded, self.ids, tokenizer = visit, self.shards[shard], self.shards.tokenizer
        last = len(self.ids) - self.context - 1
        if self.shards.pairs:
            bounds = pair_bounds(self.ids, tokenizer)
            fitting = lengths_of(bounds).max(1, initial=0) <= self.context
            bounds, self.too_long[shard] = bounds[fitting], int((~fitting).sum())
        elif tokenizer.lines or last < 0:
            bounds = window_bounds(self.ids, tokenizer, self.context)
        else:
            # Windows of running text begin somewhere else each time, and all have the full length.
            starts = np.arange(-random.integers(self.context), last + self.context, self.context)
            bounds = starts.clip(0, last)[:, None] + [0, self.context + 1]
        self.bounds = random.permutation(bounds)
        sizes = lengths_of(self.bounds).sum(1) if self.shards.pairs else np.ones(len(bounds), int)
        self.totals = np.concatenate([[0], sizes.cumsum()])

    def left_out(self) -> int:
        return sum(self.too_long.values())


def _joined(stretches: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    offsets = np.cumsum([0, *(len(ids) for ids, _ in stretches)])
    bounds = [part + offset for (_, part), offset in zip(stretches, offsets, strict=False)]
    return np.concatenate([ids for ids, _ in stretches]), np.concatenate(bounds)
