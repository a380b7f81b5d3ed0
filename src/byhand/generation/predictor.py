"""A model with its tokenizer, its kind and its engines."""

import math
from collections.abc import Mapping, Sequence

from byhand.arrays import Batch, Tokens, Weights
from byhand.data.kinds import Prompt, Use
from byhand.engines.engine import DropoutState
from byhand.engines.ops import Ops, Tensor
from byhand.engines.pool import Engines
from byhand.errors import ByhandError
from byhand.generation.classifier import Classifier
from byhand.generation.conversation import ChatCache
from byhand.model.transformer import Transformer
from byhand.store.folder import SavedModel


class Predictor:
    """Generation, evaluation and explaining all start from one, in training as after it."""

    transformer: Transformer

    def __init__(self, saved: SavedModel, engines: Engines, name: str = "The model") -> None:
        self.saved, self.engines, self.name = saved, engines, name
        self.config, self.tokenizer, self.kind = saved.config, saved.tokenizer, saved.kind
        if self.kind.labels:
            self.transformer = Classifier(saved.config, saved.block, self.kind.labels.values())
        else:
            self.transformer = Transformer(saved.config, saved.block)
        self.chat_cache: ChatCache | None = None

    def require_exact(self, purpose: str) -> None:
        if self.saved.weights.is_int8:
            raise ByhandError(
                f"{purpose} needs the exact weights, and those of {self.name} have been rounded to "
                'int8. Load it without precision="int8".'
            )

    def require(self, use: Use) -> None:
        """Refuse what this kind of model cannot do."""
        if not self.config.output_layer:
            raise ByhandError(
                f"{self.name} has no output layer, so it predicts no token and has no loss. "
                "Use explain to see what it computes, or start from: byhand new gpt"
            )
        if reason := self.kind.refusal(use):
            raise ByhandError(f"{self.name} {reason}")

    def encode(self, text: str) -> list[int]:
        """The ids that the model reads for a text. Examples begin with the start token."""
        return self.kind.encode(text)

    def source(self, sentence: str) -> Tokens:
        """A sentence, as a translator's encoder reads it."""
        return self.kind.packed(self.kind.start(sentence).prompt)

    def batch(self, texts: Sequence[Prompt], targets: Sequence[str] | None = None) -> Batch:
        """Texts or conversations to score or learn from.

        With targets, only those are scored. Of a conversation without one, the replies are.
        """
        is_list = bool(texts) and not isinstance(texts, str) and not isinstance(texts[0], Mapping)
        if not is_list or (targets is not None and len(targets) != len(texts)):
            raise ByhandError(
                "A batch takes a list of texts or conversations and, if any targets, one for each."
            )
        self.require("predict")
        return self.kind.batch(texts, targets)

    def loss(self, batch: Batch) -> float:
        """The mean of −ln p over the batch's labels."""
        with self.engines.lend(math.inf) as ops:  # it is called in loops, and always on one engine
            return float(ops.array(self.transformer.loss(ops, batch)).item())

    def gradients(self, batch: Batch, dropout: float = 0.0, seed: int = 0) -> tuple[float, Weights]:
        """The loss, and its gradient with respect to each trainable parameter."""
        if not 0 <= dropout < 1:
            raise ByhandError(f"dropout must be at least 0 and below 1, not {dropout}.")
        self.require_exact("gradients")
        self.saved.weights.widen()  # an update will follow

        def loss(ops: Ops, batch: Batch) -> Tensor:  # a replay would keep the gradients alive
            return self.transformer.loss(ops, batch)

        with self.engines.lend(math.inf) as engine:
            gradients = engine.weights.zeros()
            mean = engine.differentiate(loss, batch, gradients, DropoutState(dropout, seed))
        return mean, gradients.in_numpy()
