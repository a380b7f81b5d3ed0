"""The pieces of a training loop of your own: a new model, batches, gradients and an optimizer."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from byhand.api.blocks import BlockOrFile, checked_block
from byhand.api.model import Model
from byhand.arrays import Array, sum_of_squares
from byhand.data import vocabulary
from byhand.data.tokenizer import Framing, Tokenizer, Vocabulary, clean
from byhand.engines.loading import load_engine
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.transformer import Block
from byhand.options import TrainOptions
from byhand.run_config import RunConfig
from byhand.settings import parse
from byhand.training import optimizer as rules
from byhand.training.starting import small_model
from byhand.ui.text import note


def create(
    texts: Iterable[str],
    tokenizer: str = "char",
    seed: int = 0,
    block: BlockOrFile = Block,
    **architecture: Any,
) -> Model:
    """An untrained model of examples, with a vocabulary made from the texts."""
    cleaned: Sequence[str] = [
        clean(text) for text in ([texts] if isinstance(texts, str) else texts)
    ]
    if not any(cleaned):
        raise ByhandError("Give some text to make the vocabulary from.")
    options = parse(TrainOptions, {**architecture, "seed": seed})
    if unknown := architecture.keys() - {spec.name for spec in fields(Config)}:
        raise ByhandError(f"An architecture has no setting called {min(unknown)}.")
    size = options.vocabulary or 1024
    makers: dict[str, Callable[[], Vocabulary]] = {
        "char": lambda: vocabulary.characters(cleaned),
        "word": lambda: vocabulary.common_words(cleaned, size),
        "bpe": lambda: vocabulary.byte_pairs(cleaned, size),
    }
    if tokenizer not in makers:
        raise ByhandError(f"tokenizer must be {' or '.join(makers)}, not {tokenizer!r}.")
    tokens, own = Tokenizer(makers[tokenizer](), Framing(lines=True)), checked_block(block)
    return Model(small_model(options, tokens, own, width=64, heads=4, context=64), "new")


class Optimizer:
    """Updates a model's weights in place: by "adamw", "adam" or "muon".

    It takes the settings of `train` that concern the update: adam_lr, beta1, beta2, weight_decay
    and clip.
    """

    def __init__(
        self, model: Model, rule: str = "adamw", lr: float = 0.003, **settings: Any
    ) -> None:
        if unknown := settings.keys() - {"adam_lr", "beta1", "beta2", "weight_decay", "clip"}:
            raise ByhandError(f"An optimizer has no setting called {min(unknown)}.")
        self.config = parse(
            RunConfig, {"steps": 1, "batch": 1, "optimizer": rule, "lr": lr, **settings}
        )
        self.weights, self.steps = model.saved.weights, 0
        self.weights.widen()
        large = self.weights.flat.dtype == np.float32 and self.weights.size > 10_000
        engine = load_engine("fast" if large and model.engine in (None, "fast") else "plain", note)
        self.engine = engine(self.weights)
        self.state = rules.Optimizer(self.weights, self.config, engine)

    def step(self, gradients: Mapping[str, Array], lr: float | None = None) -> None:
        """One update, at another learning rate if one is given. The gradients are not changed."""
        copy = self.weights.zeros()
        for name, array in copy.items():
            if name not in gradients or np.shape(gradients[name]) != array.shape:
                raise ByhandError(f"The gradients need an array of {array.shape} for {name}.")
            array[...] = gradients[name]
        norm = math.sqrt(sum_of_squares(copy.flat))
        if not math.isfinite(norm):
            raise ByhandError("The gradient is not finite. The learning rate may be too high.")
        lr_factor, clip = 1.0 if lr is None else lr / self.config.lr, self.config.clipping(norm)
        self.state.update(self.engine, 0, copy, self.steps, lr_factor, clip)
        self.steps += 1
        self.weights.step += 1
