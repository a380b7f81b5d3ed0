"""Data as a list of examples: a model file's own few, or those of a small corpus."""

import hashlib
import json
from dataclasses import replace

import numpy as np

from byhand.arrays import IGNORED, Array, Batch
from byhand.data.batches import in_parts
from byhand.data.corpus import counted
from byhand.data.datasets.base import Dataset, EvaluationSet, Evaluator, Rows, with_answers
from byhand.data.datasets.results import Results
from byhand.data.examples import Examples
from byhand.data.kinds import EncoderKind, Kind
from byhand.data.streams import FullBatch, ShuffledStream, Stream
from byhand.errors import ByhandError, Notify

SCORED_AT_ONCE = 256  # examples


class ExamplesDataset(Dataset):
    def __init__(
        self, kind: Kind, examples: Examples, validation: Rows = (), seed: int = 0
    ) -> None:
        self.model_kind, self.examples, self.rows = kind, examples, examples.rows
        self.validation, self.seed = validation, seed
        self.kind = "pairs" if len(self.rows[0]) == 2 else "lines"
        self.tokenizer, self.has_validation = kind.tokenizer, bool(validation)
        self.translates = kind.searches and not kind.refusal("translate")
        self.digest = hashlib.sha256(json.dumps(examples.rows).encode()).hexdigest()
        self.whole = self.batch(self.rows)
        self.size, self.labels = 0, self.whole.scored

    def batch(self, rows: Rows) -> Batch:
        return _batch(self.model_kind, rows)

    def batches(self, context: int, batch_size: int, batch_tokens: int) -> Stream:
        def some(indices: Array) -> Batch:
            return self.batch([self.rows[index] for index in indices])

        if batch_size >= len(self.rows):
            return FullBatch(self.whole)
        return ShuffledStream(some, len(self.rows), batch_size, self.seed)

    def validation_sets(self, context: int, characters: int) -> dict[str, EvaluationSet]:
        rows = self.validation or self.rows
        size = sum(len(row[-1]) + 1 for row in rows)
        parts = in_parts(len(rows), 1 + len(rows) // SCORED_AT_ONCE)
        batches = [self.batch(rows[part]) for part in parts]
        sets = {
            "held_back_loss" if self.validation else "corpus_loss": EvaluationSet(batches, size)
        }
        if self.examples.answer_after is not None:
            asked = self.whole.inputs.ids == self.tokenizer.ids[self.examples.answer_after]
            answers = replace(self.whole, labels=np.where(asked, self.whole.labels, IGNORED))
            if answers.scored:
                sets["answer_loss"] = EvaluationSet([answers], size)
        return sets

    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        if self.translates:
            return with_answers(model, [source for source, _ in (self.validation or self.rows)[:4]])
        if self.kind == "pairs" or self.tokenizer.start < 0:
            return []
        return [model.generate(4 * seed + n, tokens // 2) for n in range(4)]

    def preview(self) -> list[str]:
        return [" → ".join(row) for row in self.rows[:10]]

    def evaluate(self, model: Evaluator) -> Results:
        if model.context != model.kind.context:
            raise ByhandError("--window does not apply to this kind of model.")
        whole, *answers = self.validation_sets(model.context, 0).values()
        results = model.loss([whole])
        if answers:
            results["answer_loss"] = model.loss(answers)["loss"]
        if not self.translates:
            return results
        return results | model.metrics(self.validation or self.rows)


def _batch(kind: Kind, rows: Rows) -> Batch:
    texts, *targets = zip(*rows, strict=True)
    return kind.batch(texts, targets[0] if targets else None)


def learns_from_listed_pairs(kind: Kind) -> bool:
    """A translator with two vocabularies, or an encoder alone: `PairsDataset` serves neither."""
    return kind.prompt_tokenizer is not kind.tokenizer or isinstance(kind, EncoderKind)


def readable(kind: Kind, rows: Rows, notify: Notify) -> list[list[str]]:
    """Those of the examples that fit the model. It says how many do not, and why the first."""
    kept, reason = [], ""
    for row in rows:
        try:
            _batch(kind, [row])
            kept.append(list(row))
        except ByhandError as error:
            reason = reason or f"The first is {row[0]!r:.60}: {error}"
    if rows and not kept:
        raise ByhandError(f"The model can read none of the examples. {reason}")
    if reason:
        notify(f"Left out {counted(len(rows) - len(kept), 'example')}. {reason}")
    return kept
