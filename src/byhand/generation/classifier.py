"""A classifier's transformer. Its probabilities are a softmax over the labels' tokens alone."""

from collections.abc import Iterable

import numpy as np

from byhand.arrays import IGNORED, Array, Batch
from byhand.engines.ops import Ops, Tensor
from byhand.engines.plain.softmax import MASKED
from byhand.model.config import Config
from byhand.model.transformer import Block, Transformer


class Classifier(Transformer):
    def __init__(self, config: Config, block: type[Block], label_ids: Iterable[int]) -> None:
        super().__init__(config, block)
        self.mask = np.full((1, config.vocabulary), MASKED, np.float32)
        self.mask[0, list(label_ids)] = 0

    def loss(self, ops: Ops, batch: Batch, mean: bool = True, smoothing: float = 0.0) -> Tensor:
        rows = np.flatnonzero(batch.labels != IGNORED)  # one for each text
        x = ops.gather("scored", self.decoder(ops, batch.inputs), rows)  # [texts, width]
        logits = ops.unembed("logits", x, self.output)
        loss = self.cross_entropy(ops, logits, batch.labels[rows], len(rows) if mean else 1)
        return ops.with_auxiliary(loss, batch.labels, None if mean else 1)

    def cross_entropy(self, ops: Ops, logits: Tensor, labels: Array, count: int) -> Tensor:
        masked = ops.add("label_logits", logits, ops.constant("label_mask", self.mask))
        return ops.apply("cross_entropy", "loss", masked, labels=labels, count=count, smoothing=0)
