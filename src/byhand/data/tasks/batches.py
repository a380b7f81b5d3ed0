"""A task's examples as token ids and batches. Only the answers are scored."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from byhand.arrays import IGNORED, Array, Batch
from byhand.data.batches import batch_at, in_parts, lengths_of
from byhand.data.streams import Stream
from byhand.data.tasks.examples import Pair
from byhand.data.tasks.rules import Task
from byhand.data.tokenizer import Tokenizer


class Encoded:
    """A GPT reads start, prompt, answer. With an encoder, the prompt goes there instead."""

    def __init__(
        self, task: Task, pairs: Sequence[Pair], tokenizer: Tokenizer, encoder: bool
    ) -> None:
        self.unknown: Counter[str] = Counter()
        prompts = tokenizer.encode_all([task.spell(prompt) for prompt, _ in pairs], self.unknown)
        answers = tokenizer.encode_all([task.spell_answer(x) for _, x in pairs], self.unknown)
        start, end = [tokenizer.start], [tokenizer.end]
        before, between = ([], end + start) if encoder else (start, [])
        rows = [before + a + between + b + end for a, b in zip(prompts, answers, strict=True)]
        self.ids = np.fromiter(chain.from_iterable(rows), np.int32)
        sizes, self.asked = (np.array(list(map(len, lists))) for lists in (rows, prompts))
        stops = sizes.cumsum()
        middles = [stops - sizes + self.asked + 1] * (2 if encoder else 0)
        self.bounds = np.stack([stops - sizes, *middles, stops], axis=1)
        self.lengths = lengths_of(self.bounds)

    def batch(self, which: Array | slice) -> Batch:
        batch = batch_at(self.ids, self.bounds[which])
        if batch.source is None:
            sequences = batch.inputs.sequences
            batch.labels[sequences.positions < self.asked[which].repeat(sequences.lengths)] = (
                IGNORED
            )
        return batch

    def scoring_batches(self) -> list[Batch]:
        return list(map(self.batch, in_parts(len(self.bounds), len(self.ids) // 1024 + 1)))


class TaskStream(Stream):
    def __init__(self, examples: Encoded, size: int, seed: int) -> None:
        self.examples, self.size, self.seed = examples, size, seed
        self.cursor, self.shuffled = [0, 0], -1  # passes finished, and examples taken in this one

    def take(self, parts: int) -> list[Batch]:
        chosen, count = np.empty(0, int), len(self.examples.bounds)
        while len(chosen) < self.size:
            passes, taken = self.cursor
            if self.shuffled != passes:
                self.order = np.random.default_rng([self.seed, passes]).permutation(count)
                self.shuffled = passes
            more = self.order[taken : taken + self.size - len(chosen)]
            chosen, taken = np.concatenate([chosen, more]), taken + len(more)
            self.cursor = [passes + taken // count, taken % count]
        return [self.examples.batch(chosen[part]) for part in in_parts(self.size, parts)]
