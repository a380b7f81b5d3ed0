"""The numbers behind the pages' pictures: predictions, attention and embeddings."""

import base64
from collections.abc import Callable, Sequence

import numpy as np

from byhand.arrays import IGNORED, Array
from byhand.engines.ops import Scope
from byhand.explain.trace.step import Section
from byhand.explain.trace.weights import WeightView
from byhand.generation.sampling import largest
from byhand.store.snapshots import AttentionLayer, Bar, EmbeddingMap, Point, Prediction

Label = Callable[[int], str]


def most_probable(probabilities: Array, most: int) -> list[int]:
    return list(map(int, largest(probabilities, min(most, len(probabilities)))))


def next_tokens(
    probabilities: Array, tokens: Sequence[str], labels: Array, label: Label, most: int = 8
) -> list[Prediction]:
    """At each position: the most probable tokens, and the right one."""
    found = []
    for token, row, right in zip(tokens, probabilities, map(int, labels.ravel()), strict=True):
        ids = dict.fromkeys([*most_probable(row, most), right])
        bars = [
            Bar(id=id, token=label(id), chance=float(f"{row[id]:.7g}"), right=id == right)
            for id in ids
            if id != IGNORED
        ]
        found.append(Prediction(token=token, bars=bars))
    return found


def attention_layer(
    scope: Scope,
    rows: Sequence[str],
    columns: Sequence[str],
    heads: Sequence[Array],
    side: int = 1000,
) -> AttentionLayer:
    shades = [
        (head[:side, :side] * 255).clip(0, 255).round().astype(np.uint8).tobytes() for head in heads
    ]
    title = Section("forward", scope).title
    return {
        "section": str(scope),
        "title": title if max(heads[0].shape) <= side else f"{title} (first {side} tokens)",
        "rows": rows[:side],
        "columns": columns[:side],
        "heads": [base64.b64encode(head).decode() for head in shades],
    }


def embedding_map(
    table: Array | WeightView, read: list[int], label: Label, most: int = 300
) -> EmbeddingMap:
    """Tokens on the two directions in which their embeddings differ most: principal components."""
    others = np.linspace(0, table.shape[0] - 1, most).round().astype(int).tolist()
    ids = list(dict.fromkeys([*read, *others]))
    rows = table[np.array(ids), :].astype(float)
    rows = np.pad(rows - rows.mean(0), (0, 1))  # so that there are always two directions
    left, spreads, _ = np.linalg.svd(rows, full_matrices=False)
    points, variances = (left * spreads)[:-1, :2], spreads**2
    tokens = [
        Point(id=id, token=label(id), x=x, y=y, read=id in read)
        for id, (x, y) in zip(ids, points.round(4).tolist(), strict=True)
    ]
    return {"tokens": tokens, "kept": float(variances[:2].sum() / (variances.sum() or 1))}
