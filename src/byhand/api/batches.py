"""Make a batch from a user's own strings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from byhand.arrays import IGNORED, Batch
from byhand.data.batches import batch_of
from byhand.errors import ByhandError

if TYPE_CHECKING:
    from byhand.api.model import Model


def of_texts(model: Model, texts: Sequence[str], targets: Sequence[str] | None) -> Batch:
    tokenizer, task = model.tokenizer, model.bundle.task
    if (
        isinstance(texts, str)
        or not texts
        or len(texts if targets is None else targets) != len(texts)
    ):
        raise ByhandError("A batch takes a list of texts and, if any targets, one for each.")
    if targets is None and (task or model.translates):
        raise ByhandError("A translator, or a model of a task, needs targets.")
    read = model.prompt if task else model.source if model.translates else None
    given = [read(text).ids.tolist() if read else model.encode(text) for text in texts]
    wanted = [
        tokenizer.encode(task.spell_answer(x) if task else x) for x in targets or [""] * len(texts)
    ]
    starts = [[tokenizer.start] if model.translates else ids or [tokenizer.start] for ids in given]
    windows = [
        np.array(a + b + [tokenizer.end] * tokenizer.lines)
        for a, b in zip(starts, wanted, strict=True)
    ]
    for window in windows:
        model.packed(window[:-1].tolist())  # refuses one that is longer than the context
    batch = batch_of(windows, list(map(np.array, given)) if model.translates else None)
    if targets is not None:
        sequences = batch.inputs.sequences
        unscored = np.repeat([len(ids) - 1 for ids in starts], sequences.lengths)
        batch.labels[sequences.positions < unscored] = IGNORED
    return batch
