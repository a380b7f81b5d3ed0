"""What training minimises: a loss over the tokens' log probabilities and the batch's named arrays.

An objective sees one part of a batch at a time, and gives that part's summed loss. The trainer
divides the sum of all the parts by the sum of their counts, so the cut changes no result. A part is
made of whole examples: sequences that are compared, such as a pair of replies, are one example.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from byhand.arrays import Array, Batch, Parameter
from byhand.engines.ops import Ops, Tensor
from byhand.errors import ByhandError
from byhand.model.transformer import Transformer
from byhand.own_code import OwnCode


@dataclass(frozen=True)
class Prediction:
    """The model's distribution over each next token. The logits are made as they are needed."""

    ops: Ops
    states: Tensor  # [tokens, width]
    table: Parameter  # [vocabulary, width]

    def log_probs(self, ids: Array) -> Tensor:
        """[tokens, k]: ln p of each token's k ids, or of its one label. 0 for an ignored one."""
        return self.ops.log_probs(self.states, self.table, ids.reshape(len(ids), -1))

    def cross_entropy(self, labels: Array, smoothing: float = 0.0) -> Tensor:
        """−Σ `log_probs`. Its gradient is known in advance, so the logits are made only once."""
        return self.ops.loss(self.states, self.table, labels, 1, smoothing)


class Objective(ABC):
    # A promise that `loss` does the same ops for every batch of one shape, that only ops read the
    # batch's arrays, and that padding adds nothing: rows with no label, whose named arrays are 0.
    # A subclass does not inherit it.
    replayable: ClassVar[bool] = False

    @abstractmethod
    def loss(self, ops: Ops, prediction: Prediction, batch: Batch) -> Tensor:
        """[1, 1]: the sum, and not the mean."""

    def count(self, batch: Batch) -> float:
        """How many things the loss is a sum over."""
        return batch.scored


@dataclass(frozen=True)
class CrossEntropy(Objective):
    """−ln p(label). Smoothing spreads that share of each label evenly over the vocabulary."""

    smoothing: float = 0.0
    replayable = True

    def loss(self, ops: Ops, prediction: Prediction, batch: Batch) -> Tensor:
        return prediction.cross_entropy(batch.labels, self.smoothing)


class TrainingLoss:
    """What an engine differentiates: the objective, plus any auxiliary losses of the blocks."""

    def __init__(self, model: Transformer, objective: Objective) -> None:
        self.model, self.objective = model, objective
        promised = vars(type(objective)).get("replayable", False)
        self.allows_replay: bool = promised and OwnCode(model).allows_replay
        # The whole batch's labels ÷ its count, by which auxiliary losses stay means over labels.
        self.labels_per_count = 1.0

    def __call__(self, ops: Ops, batch: Batch) -> Tensor:
        prediction = Prediction(ops, self.model.states(ops, batch), self.model.output)
        loss = self.objective.loss(ops, prediction, batch)
        if loss.shape != (1, 1):
            name = type(self.objective).__name__
            raise ByhandError(f"{name}.loss is {loss.shape}. Add it up with ops.sum(…, axis=None).")
        return ops.with_auxiliary(loss, batch.labels, self.labels_per_count)
