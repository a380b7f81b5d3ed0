"""The loss of a model on text that it does not learn from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from byhand.arrays import Batch
from byhand.data.batches import scoring_batches, tokenize
from byhand.data.streams import SHARD
from byhand.data.tokenizer import UNKNOWN, Tokenizer
from byhand.engines.plain import Plain
from byhand.engines.workers import Workers
from byhand.model.transformer import Transformer


@dataclass
class Exam:
    """Batches to score, and what is known of the text that they were made from."""

    batches: list[Batch]
    characters: int = 0
    unknown: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, texts: Sequence[str], tokenizer: Tokenizer, context: int) -> "Exam":
        exam = cls([], sum(map(len, texts)))
        exam.batches += scoring_batches(
            tokenize(texts, tokenizer, exam.unknown), tokenizer, context
        )
        if UNKNOWN not in tokenizer.ids:  # what is left out is not predicted either
            exam.characters -= sum(len(piece) * count for piece, count in exam.unknown.items())
        return exam

    @property
    def tokens(self) -> int:
        return sum(batch.scored for batch in self.batches)


def exams(texts: Iterable[str], tokenizer: Tokenizer, context: int) -> Iterator[Exam]:
    """Text of any length, a shard at a time."""
    shard: list[str] = []
    size = 0
    for text in texts:
        shard.append(text)
        size += len(text)
        if size > SHARD:
            yield Exam.of(shard, tokenizer, context)
            shard, size = [], 0
    if size:
        yield Exam.of(shard, tokenizer, context)


def total_loss(model: Transformer, engines: Sequence[Plain], workers: Workers, exam: Exam) -> float:
    """The sum of −ln p over every scored token."""

    def share(worker: int) -> float:
        ops, batches = engines[worker], exam.batches[worker :: workers.count]
        return sum(float(ops.array(model.loss(ops, batch, 1)).item()) for batch in batches)

    return sum(workers.run(share))
