"""The model that training starts from: random weights, or those of a model that exists."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from byhand.arrays import Weights
from byhand.data.corpus import pairs_in
from byhand.data.datasets.text import TextDataset
from byhand.data.tokenizer import PAD, Tokenizer
from byhand.data.vocabulary import grown
from byhand.errors import ByhandError, Notify
from byhand.model import lora
from byhand.model.config import Config
from byhand.model.init import initial_weights
from byhand.model.size import count_parameters
from byhand.model.transformer import Block, Transformer
from byhand.options import TrainOptions
from byhand.runtime import memory
from byhand.settings import narrowed, refuse_given
from byhand.store.base import Base, digest
from byhand.store.folder import SavedModel
from byhand.store.model_file.reading import ModelFile
from byhand.store.model_file.vocabularies import Rules, listed


def new_model(
    config: Config,
    tokenizer: Tokenizer,
    block: type[Block],
    seed: int,
    base: SavedModel | None = None,
) -> SavedModel:
    """With a `base`, it starts from that model's weights."""
    weights = _weights(Transformer(config, block), seed, base)
    model = SavedModel(config, weights, tokenizer, block=block)
    if base:
        model.generation = base.generation
    if base and base.examples:  # it keeps the example that `explain` shows, and learns from others
        model.examples = replace(base.examples, rows=[], answer_after=None)
    return model


def _weights(model: Transformer, seed: int, base: SavedModel | None) -> Weights:
    if base is None:
        return initial_weights(model, seed)
    if model.config.lora_rank and base.base:
        return base.weights.copy()  # its adapter goes on learning
    if model.config.lora_rank:
        weights = lora.on_base(model.parameters(), base.weights)
        lora.initialise(weights, seed)
    elif (base := base.merged()).config == model.config:
        return base.weights.copy(np.float32)
    else:
        weights = initial_weights(model, seed)
        for name, array in base.weights.items():
            weights[name][: len(array)] = array  # new tokens keep their initial rows
    weights.step = base.weights.step
    return weights


def small_model(
    options: TrainOptions,
    tokenizer: Tokenizer,
    block: type[Block],
    *,
    width: int,
    heads: int,
    context: int,
) -> SavedModel:
    """Two layers of these sizes, unless the options say otherwise. No data decides them."""
    width, heads = options.width or width, options.heads or heads
    usual = TrainOptions(
        layers=2, width=width, heads=heads, kv_heads=heads, feed_forward=3 * width, context=context
    )
    config = narrowed(Config, usual, options, TrainOptions(vocabulary=len(tokenizer)))
    memory.require(32 * count_parameters(config), "The model", "Lower --width or --layers.")
    return new_model(config, tokenizer, block, options.seed or 0)


def new_encoder(options: TrainOptions, block: type[Block]) -> SavedModel:
    """An encoder alone, for --no-causal. Its vocabulary is yet to grow from the data."""
    refuse_given(options, ["vocabulary", "encoder_layers"], "with --no-causal")
    if options.tokenizer not in (None, "word", "char"):
        raise ByhandError(
            "An encoder's target has a token for each that it reads, so --no-causal takes "
            "--tokenizer word or char."
        )
    split = Rules(split="characters" if options.tokenizer == "char" else "spaces")
    tokenizer = listed([PAD], split, None, None)
    return small_model(options, tokenizer, block, width=32, heads=2, context=128)


def from_file(
    file: ModelFile, options: TrainOptions, block: type[Block], notify: Notify
) -> SavedModel:
    """A built-in or a model file, with any changes that the options make to its design."""
    config = narrowed(Config, file.config, TrainOptions(kv_heads=options.heads), options)
    model = file.saved(config, options.seed, block, notify)
    model.weights = model.weights.copy(np.float32)
    return model


def with_tokens_of(
    pairs: TextDataset, base: SavedModel, block: type[Block], seed: int, notify: Notify
) -> SavedModel:
    """The model, with a token and its weights for all that is new in the pairs."""
    rows = pairs_in(pairs.split.all_text())
    sources, targets = [source for source, _ in rows], [target for _, target in rows]
    source = base.source_tokenizer and grown(base.source_tokenizer, sources, notify)
    tokenizer = grown(base.tokenizer, targets if source else sources + targets, notify)
    config = replace(base.config, vocabulary=len(tokenizer), source_vocabulary=len(source or ()))
    return replace(new_model(config, tokenizer, block, seed, base), source_tokenizer=source)


def as_base(model: SavedModel, name: str) -> Base:
    """How an adapter finds this model again."""
    path = Path(name).expanduser()
    is_path = path.exists() and not model.builtin
    return Base(str(path.resolve()) if is_path else name, digest(model.weights))
