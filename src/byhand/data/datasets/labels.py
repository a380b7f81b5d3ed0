"""Texts with one of a few labels each. The model reads a text, and predicts a label's token."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from byhand.arrays import Array
from byhand.data.batches import BOUNDARY, bounds_in, run_of
from byhand.data.corpus import BETWEEN, END, pairs_in
from byhand.data.datasets.base import EvaluationSet, Evaluator, Heuristics, Metrics
from byhand.data.datasets.results import Results
from byhand.data.datasets.text import LinesDataset
from byhand.data.kinds import ClassifierKind
from byhand.data.labels import with_labels
from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError
from byhand.options import TrainOptions

# One label teaches little, so a new model would soon know its texts by heart. In each epoch, some
# of their tokens are therefore left out, and some are split in two, as in BPE dropout.
LEFT_OUT, SPLIT = 0.1, 0.1


class LabelsDataset(LinesDataset):
    kind = "labels"
    separate = may_be_copied = False  # a text has no end token after its label
    reading_speed = 4
    if_too_long = "texts lose their beginnings"
    heuristics = Heuristics(
        shapes=[(1, 64), (1, 128), (2, 128), (2, 192), (3, 192), (4, 256)],
        vocabulary_for_text=2.5,
        vocabulary_for_work=2048,
        decay_per_epoch=0.25,
        dropout=[(3, 0.0), (12, 0.1), (50, 0.2)],
        min_steps=200,
        max_epochs=100,
        validation_cost=60,
    )

    def defaults(self, options: TrainOptions) -> TrainOptions:
        if options.encoder_layers or options.batch_tokens:
            raise ByhandError(
                "The targets are a few labels, so --encoder-layers and --batch-tokens do not "
                "apply. To train a translator on them, add --no-labels."
            )
        usual = super().defaults(options)
        return usual if options.from_model else replace(usual, label_smoothing=0.1, average=0.2)

    def sample(self, size: int) -> list[str]:
        return [f" {text}{END}" for text, _ in pairs_in(super().sample(size))]

    def finished(self, tokenizer: Tokenizer) -> Tokenizer:
        names = {label for text in self.split.all_text() for _, label in pairs_in([text])}
        return with_labels(tokenizer, sorted(names))

    @classmethod
    def tokenize(cls, texts: Sequence[str], tokenizer: Tokenizer, unknown: Counter[str]) -> Array:
        pairs = [pair for pair in pairs_in(texts) if pair[1] in tokenizer.labels]
        return run_of(ClassifierKind(tokenizer).examples(pairs, unknown))

    @classmethod
    def bounds(cls, ids: Array, context: int) -> Array:
        starts, stops = bounds_in(ids, has_sources=False).T
        return np.stack([np.maximum(starts, stops - context - 1), stops], axis=1)

    def sequences(self, context: int, visit: int, random: Generator) -> tuple[Array, Array]:
        """For a new model, the texts are changed at random on each visit."""
        ids = self.shards[visit % len(self.shards)]
        if not self.tokenizer.pretrained:
            for _ in range(3):  # the halves may be split again
                halves = self.halves[np.where(self.is_text(ids), ~ids, self.tokenizer.end)]
                split = (halves[:, 0] >= 0) & (random.random(len(ids)) < SPLIT)
                pieces = np.where(split[:, None], ~halves, ids[:, None])
                ids = pieces[np.stack([np.ones_like(split), split], axis=1)]
            ids = ids[~self.is_text(ids) | (random.random(len(ids)) >= LEFT_OUT)]
        return ids, self.bounds(ids, context)

    @cached_property
    def halves(self) -> Array:
        """[tokens, 2]: those that each was merged from, or −1."""
        ids, model = self.tokenizer.ids, json.loads(self.tokenizer.vocabulary.to_json())["model"]
        halves = np.full((len(ids), 2), -1, np.int32)
        for left, right in model.get("merges", ()):
            halves[ids[left + right]] = ids[left], ids[right]
        return halves

    def is_text(self, ids: Array) -> Array:
        found: Array = (ids < 0) & (ids != BOUNDARY) & (ids != ~self.tokenizer.end)
        return found

    @classmethod
    def evaluation_set(
        cls, texts: Sequence[str], tokenizer: Tokenizer, context: int
    ) -> EvaluationSet:
        found = super().evaluation_set(texts, tokenizer, context)
        found.rows = pairs_in(texts)
        found.characters = sum(len(label) + 1 for _, label in found.rows)
        return found

    def metrics(self, model: Evaluator, trained: bool) -> Metrics:
        return {"accuracy": model.metrics(self.validated)["accuracy"]}

    def merit(self, metrics: Metrics) -> float:
        """A classifier's loss rises as it grows too sure, while its accuracy still improves."""
        return metrics.get("accuracy", 0.0)

    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        texts = [text for text, _ in self.validated[:: -(-len(self.validated) // 2)]]
        return [f"{a[:150]}\n→ {b}" for a, b in zip(texts, model.answers(texts), strict=True)]

    def shown(self, text: str) -> str:
        return text.replace(BETWEEN, " → ")

    @classmethod
    def score(cls, model: Evaluator, texts: Iterable[str]) -> Results:
        return model.metrics(pairs_in(texts))
