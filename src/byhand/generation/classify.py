"""Give each text the most probable of a model's labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from byhand.arrays import Array, Tokens
from byhand.data.batches import in_parts
from byhand.engines.engine import Engine
from byhand.errors import Notify
from byhand.generation.predictor import Predictor

BATCH_TOKENS = 1024


@dataclass(frozen=True)
class Classification:
    label: str
    probability: float
    probabilities: dict[str, float]  # of every label, the most probable first


def classify(model: Predictor, texts: Sequence[str], notify: Notify) -> list[Classification]:
    names, found = list(model.kind.labels), []
    for row in np.exp(log_probabilities(model, ids_to_classify(model, texts, notify))):
        ranked = {names[n]: float(row[n]) for n in np.argsort(-row, kind="stable")}
        found.append(Classification(*next(iter(ranked.items())), ranked))
    return found


def ids_to_classify(model: Predictor, texts: Sequence[str], notify: Notify) -> list[list[int]]:
    """As in training, a text that is longer than the context loses its beginning."""
    model.require("classify")
    context, unknown = model.config.context, Counter[str]()
    rows = [start.ids for start in model.kind.starts(texts, unknown)]
    if unknown:
        notify(model.tokenizer.report(unknown))
    if longer := sum(len(ids) > context for ids in rows):
        notify(
            f"Only the last {context:,} tokens were read of each longer text: {longer:,} in all."
        )
    return [ids[-context:] for ids in rows]


def log_probabilities(model: Predictor, rows: Sequence[list[int]]) -> Array:
    """[texts, labels]: a softmax over the labels' tokens alone, so no other can be the answer."""
    tokens, size = list(model.kind.labels.values()), sum(map(len, rows))

    def label_logits(ops: Engine, part: slice) -> Array:
        logits = model.transformer.next_logits(ops, Tokens.pack(rows[part]))
        return ops.array(logits)[:, tokens].astype(np.float64)

    parts = model.engines.map(label_logits, in_parts(len(rows), size // BATCH_TOKENS + 1), size)
    logits = np.concatenate([np.empty((0, len(tokens))), *parts])
    normalised: Array = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return normalised
