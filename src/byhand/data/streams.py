"""The order in which training sees its data. It depends only on the seed and a cursor."""

import tempfile
import weakref
from collections import Counter
from typing import Protocol

import numpy as np

from byhand.arrays import Array, Batch
from byhand.data.batches import batch_of, in_parts, tokenize, window_bounds
from byhand.data.corpus import Split
from byhand.data.tokenizer import UNKNOWN, Tokenizer
from byhand.errors import ByhandError

SHARD = 1 << 20  # bytes of text that are tokenised and shuffled together


class Stream(Protocol):
    cursor: list[int]  # save it, and set it again, to go on from the same place

    def take(self, sequences: int, parts: int) -> list[Batch]:
        """The next batch, cut into at most so many parts."""


class SameBatch:
    """Full-batch training, for a corpus of a few examples."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.cursor = batch, [0]

    def take(self, sequences: int, parts: int) -> list[Batch]:
        return [self.batch]


class Shards:
    """Training text as shards of token ids, each a random choice of the corpus's pieces.

    A shard is tokenised when it is first needed, so a short run on a large corpus pays only for
    what it reads. Its ids go to a temporary file, and are mapped into memory while in use.
    """

    def __init__(self, split: Split, tokenizer: Tokenizer, seed: int) -> None:
        self.split, self.tokenizer = split, tokenizer
        order = np.random.default_rng(seed).permutation(split.training)
        self.pieces = np.array_split(order, max(1, round(split.size / SHARD)))
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the shards)
        weakref.finalize(self, self.file.close)
        self.places: dict[int, tuple[int, int]] = {}

    def __len__(self) -> int:
        return len(self.pieces)

    def __getitem__(self, shard: int) -> Array:
        if shard not in self.places:
            texts = [self.split.training_text(index) for index in sorted(self.pieces[shard])]
            unknown: Counter[str] = Counter()
            ids = tokenize(texts, self.tokenizer, unknown)
            if unknown and UNKNOWN not in self.tokenizer.ids:
                raise ByhandError(
                    f"{self.tokenizer.describe(unknown)} Add them, or {UNKNOWN}, to the "
                    "vocabulary, or take them out of the training text."
                )
            if len(ids) < 2:
                return ids
            self.places[shard] = self.file.seek(0, 2), len(ids)
            self.file.write(ids.tobytes())
            self.file.flush()
        offset, length = self.places[shard]
        return np.asarray(np.memmap(self.file, np.int32, "r", offset, length))


class TextStream:
    """Windows from one shard after another, shuffled anew on each visit."""

    def __init__(self, shards: Shards, context: int, seed: int) -> None:
        self.shards, self.context, self.seed = shards, context, seed
        self.cursor = [0, 0]  # visits finished, and windows taken in this one
        self.loaded = -1

    def take(self, sequences: int, parts: int) -> list[Batch]:
        windows: list[Array] = []
        while len(windows) < sequences:
            visit, taken = self.cursor
            if self.loaded != visit:
                self.load(visit)
            bounds = self.bounds[taken : taken + sequences - len(windows)].tolist()
            windows += [self.ids[start:stop] for start, stop in bounds]
            self.cursor = [visit, taken + len(bounds)] if bounds else [visit + 1, 0]
        return [batch_of(windows[part]) for part in in_parts(sequences, parts)]

    def load(self, visit: int) -> None:
        random = np.random.default_rng([self.seed, visit])
        self.loaded, self.ids = visit, self.shards[visit % len(self.shards)]
        last = len(self.ids) - self.context - 1
        if self.shards.tokenizer.lines or last < 0:
            bounds = window_bounds(self.ids, self.shards.tokenizer, self.context)
        else:
            # Windows of running text begin somewhere else each time, and all have the full length.
            starts = np.arange(-random.integers(self.context), last + self.context, self.context)
            bounds = starts.clip(0, last)[:, None] + [0, self.context + 1]
        self.bounds = random.permutation(bounds)
