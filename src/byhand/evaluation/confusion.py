"""A classifier's accuracy, its confusion matrix, and each label's precision and recall."""

from collections.abc import Sequence

import numpy as np

from byhand.arrays import Array
from byhand.data.datasets.results import Results


def confusion(labels: Sequence[str], log_probs: Array, right: Sequence[str]) -> Results:
    """`log_probs` is [texts, labels]. A right label that the model lacks gets a row too."""
    names = list(dict.fromkeys([*labels, *right]))
    numbers = {name: number for number, name in enumerate(names)}
    wanted = np.array([numbers[name] for name in right])
    matrix = np.zeros((len(names), len(names)), int)  # [right label, answer]
    np.add.at(matrix, (wanted, log_probs.argmax(1)), 1)
    hits, examples, answers = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    f1 = 2 * hits / np.maximum(examples + answers, 1)
    results: Results = {
        "accuracy": float(hits.sum() / len(right)),
        "macro_f1": float(f1[examples + answers > 0].mean()),
        "examples": len(right),
        "labels": names,
        "unknown_labels": names[len(labels) :],
        "confusion": matrix.tolist(),
        "precision": (hits / np.maximum(answers, 1)).tolist(),
        "recall": (hits / np.maximum(examples, 1)).tolist(),
    }
    if (known := wanted < len(labels)).any():
        results["loss"] = float(-log_probs[known, wanted[known]].mean())
    return results
