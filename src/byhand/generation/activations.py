"""One forward pass with hooks: the logits, or any named steps, of a text or of a batch."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, TypeAlias

import numpy as np

from byhand.arrays import IGNORED, Array, Tokens
from byhand.data.kinds import Prompt
from byhand.engines.hooks import EvenBatch, Hooks, Replacement
from byhand.engines.ops import Ops, Tensor
from byhand.errors import ByhandError
from byhand.generation.classifier import Classifier
from byhand.generation.predictor import Predictor
from byhand.model.transformer import Stack, Transformer
from byhand.own_code import has_stock_blocks
from byhand.runtime import memory

Text: TypeAlias = Prompt | Iterable[int]  # a text, a conversation, or token ids
Texts: TypeAlias = Text | Iterable[Text]


def logits(
    model: Predictor, text: Texts, source: Texts | None, replace: Mapping[str, Replacement] | None
) -> Array:
    """[tokens, vocabulary], or for a batch, [sequences, tokens, vocabulary]."""
    model.require("predict")
    run = Pass(model, text, source, (), replace)
    size = 8 * len(run.tokens.ids) * model.config.vocabulary
    memory.require(size, "This batch's logits", "Give fewer texts at a time.")
    with model.engines.lend(len(run.tokens.ids)) as ops:
        with ops.hooked(run.hooks) if replace else nullcontext():
            found = ops.array(ops.unembed("logits", run.states(ops), model.transformer.output))
        run.hooks.check_used(run.hooks.replace, "replace")
        return run.hooks.shaped("logits", found, per_head=False).copy()


def activations(
    model: Predictor,
    text: Texts,
    patterns: Sequence[str],
    source: Texts | None,
    replace: Mapping[str, Replacement] | None,
) -> dict[str, Array]:
    """The steps whose names match a pattern. The pass ends where none can match any more."""
    if not patterns:
        raise ByhandError('Name the steps to read, such as "*.head*.weights".')
    run = Pass(model, text, source, patterns, replace)
    hooks, transformer = run.hooks, model.transformer
    with model.engines.lend(len(run.tokens.ids)) as ops, ops.hooked(hooks):
        x = run.states(ops, _as_far_as_needed(transformer.decoder, [*patterns, *hooks.replace]))
        if model.config.output_layer and (
            hooks.wants("logits")
            or (not model.config.tied and hooks.wants(transformer.output.name))
            or not hooks.used.issuperset([*patterns, *hooks.replace])
        ):
            x = ops.unembed("logits", x, transformer.output)
        hooks.check_used(hooks.replace, "replace")
        if model.config.output_layer and not hooks.used.issuperset(patterns):
            _loss(transformer, ops, x, run.tokens)
    hooks.check_used(patterns, "read")
    return hooks.values


class Pass:
    """What a pass reads, and its hooks."""

    def __init__(
        self,
        model: Predictor,
        text: Texts,
        source: Texts | None,
        read: Sequence[str],
        replace: Mapping[str, Replacement] | None,
    ) -> None:
        if (model.config.encoder_layers > 0) != (source is not None):
            raise ByhandError("Give the source sentence for a translator, and only for one.")
        self.transformer, self.source = model.transformer, None
        texts, is_batch = _listed(text)
        self.tokens = _even(model, [ids_of(model, x) for x in texts])
        if source is not None:
            sources, several = _listed(source)
            if several and not (is_batch and len(sources) == len(texts)):
                raise ByhandError("Give one source, or a list with one for each text of a batch.")
            rows = [ids_of(model, x, is_source=True) for x in sources]
            self.source = _even(model, rows if several else rows * len(texts))
        sizes = {len(x.ids) for x in (self.tokens, self.source) if x}
        batch = EvenBatch(len(texts), sizes, model.saved.weights.arrays) if is_batch else None
        self.hooks = Hooks(read, replace, batch)

    def states(self, ops: Ops, decoder: Callable[..., Tensor] | None = None) -> Tensor:
        """[tokens, width]"""
        encoded = self.transformer.encode(ops, self.source)
        x: Tensor = (decoder or self.transformer.decoder)(ops, self.tokens, encoded)
        return x


def ids_of(model: Predictor, text: Any, is_source: bool = False) -> list[int]:
    kind, given = model.kind, text if isinstance(text, str) else list(text)
    if isinstance(given, str) or (given and isinstance(given[0], Mapping)):
        return kind.start(given).prompt if is_source else kind.read(given)
    return (kind.prompt_tokenizer if is_source else model.tokenizer).checked(given)


def _listed(given: Any) -> tuple[list[Text], bool]:
    """The texts, and whether they came as a batch."""
    if isinstance(given, str):
        return [given], False
    items = given.tolist() if hasattr(given, "tolist") else list(given)
    is_batch = bool(items) and all(isinstance(x, str | list | tuple | np.ndarray) for x in items)
    return (items, True) if is_batch else ([items], False)


def _even(model: Predictor, rows: list[list[int]]) -> Tokens:
    if len(lengths := sorted(set(map(len, rows)))) > 1:
        raise ByhandError(
            f"The texts of a batch must be equally long, and these have from {lengths[0]:,} to "
            f"{lengths[-1]:,} tokens. Group them by length, or give one at a time."
        )
    first = model.kind.packed(rows[0])  # refuses what is longer than the context
    return first if len(rows) == 1 else Tokens.pack(rows)


def _as_far_as_needed(stack: Stack, patterns: list[str]) -> Stack:
    """If every pattern names its layer, the stack without the later ones."""
    layers = [re.match(rf"{re.escape(stack.name)}\.(\d+)\.", x) for x in patterns]
    if not (all(layers) and has_stock_blocks(stack)):
        return stack
    shorter = copy.copy(stack)
    shorter.blocks = stack.blocks[: 1 + max(int(found[1]) for found in layers if found)]
    return shorter


def _loss(model: Transformer, ops: Ops, logits: Tensor, tokens: Tokens) -> None:
    """For the probabilities and the loss. Each token's label is the one after it."""
    labels = np.roll(tokens.ids, -1)
    labels[tokens.sequences.starts - 1] = IGNORED
    count = max(len(labels) - len(tokens.sequences), 1)
    if isinstance(model, Classifier):  # no token of a text is a label, so it has no loss
        model.cross_entropy(ops, logits, np.full_like(labels, IGNORED), count)
    else:
        ops.apply("cross_entropy", "loss", logits, labels=labels, count=count, smoothing=0)
