"""One pass over both prompts, which finds the places to patch and keeps their clean values."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from byhand.arrays import Array, Tokens
from byhand.engines.hooks import Hooks
from byhand.engines.ops import Operand, Ops, Tensor
from byhand.errors import ByhandError
from byhand.explain.patching.prompts import Prompts
from byhand.model.layers import AttentionContext
from byhand.model.transformer import Transformer
from byhand.own_code import has_stock_blocks

Over: TypeAlias = Literal["heads", "layers", "positions"]


@dataclass(frozen=True)
class Site:
    """One cell of the table: the part of a step that takes its value from the clean prompt."""

    row: str  # such as decoder.3.attention
    column: str | int  # a head, a sublayer or a position
    step: str
    layer: int
    head: tuple[int, int] = (0, 1)  # which, of how many equal shares of the columns
    position: int | None = None  # or else all of them


def last_states(model: Transformer, ops: Ops, prompts: Prompts, rows: list[list[int]]) -> Tensor:
    """[prompts, width]: the final state of the last token that the decoder reads."""
    source, tokens = None, Tokens.pack(rows)
    if prompts.translation:
        source, tokens = tokens, Tokens.pack([prompts.translation] * len(rows))
    x, sequences = model.decoder(ops, tokens, model.encode(ops, source)), tokens.sequences
    return ops.gather("last", x, sequences.starts + sequences.lengths - 1)


def logit_differences(model: Transformer, ops: Ops, prompts: Prompts, x: Tensor) -> Array:
    """[prompts]: logit(right) − logit(wrong). The rest of the vocabulary is not computed."""
    answers = ops.gather("answers", model.output, np.array([prompts.right, prompts.wrong]))
    logits = ops.array(ops.unembed("logits", x, answers)).astype(np.float64)  # [prompts, 2]
    differences: Array = logits[:, 0] - logits[:, 1]
    return differences


class Baseline:
    """It watches the ops, and so finds the sites of any block. The clean rows come first."""

    def __init__(self, model: Transformer, ops: Ops, prompts: Prompts, over: Over) -> None:
        self.ops, self.over, self.length = ops, over, len(prompts.clean)
        self.rows = {2 * len(ids) for ids in (prompts.clean, prompts.translation) if ids}
        self.sites: list[Site] = []
        self.clean: dict[str, Array] = {}  # by step
        self.awaited: set[str] = set()  # steps that have yet to be an op's input
        # A stock GPT's passes can go on from any layer and position of the corrupted one's.
        self.resumable = not model.encoder and has_stock_blocks(model.decoder)
        self.inputs: list[Tensor] = []  # of each block, in NumPy
        self.contexts: list[AttentionContext] = []
        self.keys_and_values: list[list[Array]] = []  # of each block, in the corrupted pass
        ops.observer = self.see
        try:
            with ops.hooked(Hooks()):  # so that each step has the name that a hook will find
                both = [prompts.clean, prompts.corrupted]
                x = last_states(self.watched(model), ops, prompts, both)
        finally:
            ops.observer = None
        self.differences = logit_differences(model, ops, prompts, x)
        del self.ops  # other threads read it, each with an engine of its own

    def watched(self, model: Transformer) -> Transformer:
        """The model, with the blocks that read the prompt called through `enter`."""
        model, name = copy.copy(model), "encoder" if model.encoder else "decoder"
        stack = copy.copy(getattr(model, name))
        stack.blocks = [partial(self.enter, *pair) for pair in enumerate(stack.blocks)]
        setattr(model, name, stack)
        return model

    def enter(
        self, layer: int, block: Any, ops: Ops, x: Tensor, context: AttentionContext, *rest: Any
    ) -> Any:
        if self.over == "positions":
            self.clean[x.name] = self.half(x, 0)
            row = f"{ops.scope.stack}.{layer}"  # blocks that share weights have one name
            self.sites += [Site(row, n, x.name, layer, position=n) for n in range(self.length)]
        if self.resumable:
            rope = context.rope and Tensor(context.rope.name, self.half(context.rope, 1))
            self.inputs.append(Tensor(x.name, self.half(x, 1)))
            self.contexts.append(replace(context, rope=rope))
        return block(ops, x, context, *rest)

    def see(
        self, kind: str, name: str, inputs: Sequence[Operand], settings: Mapping[str, Any]
    ) -> None:
        scope = self.ops.scope
        if self.resumable and kind == "attend":
            self.keys_and_values.append([self.half(cast(Tensor, x), 1) for x in inputs[1:3]])
        if self.over == "heads" and kind == "attend":
            row, heads = name.removesuffix(".heads"), settings["heads"]
            self.sites += [Site(row, n, name, scope.layer or 0, (n, heads)) for n in range(heads)]
            self.awaited.add(name)
        if self.over == "layers" and kind == "residual":
            row, step = f"{scope.stack}.{scope.layer}", inputs[1].name
            self.sites.append(Site(row, str(scope).removeprefix(f"{row}."), step, scope.layer or 0))
            self.awaited.add(step)
        for x in inputs:
            if isinstance(x, Tensor) and x.name in self.awaited:
                self.clean[x.name] = self.half(x, 0)
                self.awaited.remove(x.name)

    def half(self, x: Tensor, which: int) -> Array:
        if x.shape[0] not in self.rows:
            raise ByhandError(f"{x.name} cannot be patched: it has no row for each token.")
        rows: Array = np.split(self.ops.array(x), 2)[which].copy()
        return rows
