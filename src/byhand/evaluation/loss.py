"""The cross-entropy loss of a model on text that it does not learn from."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from byhand.arrays import Batch
from byhand.data.datasets.base import EvaluationSet
from byhand.data.datasets.results import Results
from byhand.engines.ops import Ops
from byhand.errors import ByhandError, Notify
from byhand.generation.predictor import Predictor
from byhand.model.transformer import Transformer


def total_loss(model: Predictor, batches: Sequence[Batch]) -> float:
    """The sum of −ln p over every scored token. As in training, p is over the whole vocabulary."""

    def loss(ops: Ops, batch: Batch) -> float:
        total = Transformer.loss(model.transformer, ops, batch, mean=False)
        return float(ops.array(total).item())

    return sum(model.engines.map(loss, batches, sum(len(batch.labels) for batch in batches)))


def mean_loss(model: Predictor, parts: Iterable[EvaluationSet], notify: Notify) -> Results:
    loss, tokens, characters, unknown = 0.0, 0, 0, Counter[str]()
    for part in parts:
        loss += total_loss(model, part.batches)
        tokens, characters = tokens + part.tokens, characters + part.characters
        unknown += part.unknown
    if not tokens and model.kind.searches:
        return {}  # every pair is longer than the context
    if not tokens:
        raise ByhandError(f"Nothing in the text can be scored. {model.tokenizer.describe(unknown)}")
    if unknown and not model.kind.searches:  # translating reports them itself
        notify(model.tokenizer.report(unknown))
    return {
        "loss": loss / tokens,
        "loss_per_char": loss / characters,
        "perplexity": math.exp(min(loss / tokens, 700)),
        "tokens": tokens,
        "characters": characters,
        "unknown": unknown.total(),
    }
