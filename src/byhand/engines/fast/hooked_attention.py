"""Attention's kernel with hooks on the two steps most often asked for: weights and outputs.

Any other step inside attention needs the plain op.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.attention import Attend
from byhand.engines.hooks import Hooks
from byhand.engines.ops import AttentionMask
from byhand.engines.tape import InnerStep, Op, Tape


def hooked_attend(
    tape: Tape, plain: Op, hooks: Hooks, wanted: Mapping[str, InnerStep], mask: AttentionMask
) -> Op:
    """The kernel, if it can show the wanted steps, and else the plain op."""
    for name, step in wanted.items():
        only_reads_weights = step.label == "weights" and not hooks.replaces(name, True)
        if not (only_reads_weights or step.label == "output"):
            return plain
    if not (mask.queries.even_length and mask.keys.even_length):
        return plain
    op = HookedAttend(tape, plain.name, plain.inputs)
    op.kind, op.hooks, op.wanted = plain.kind, hooks, wanted
    return op


class HookedAttend(Attend):
    hooks: Hooks
    wanted: Mapping[str, InnerStep]

    def forward(self, *inputs: Any, heads: int, mask: AttentionMask) -> Array:
        shape = len(mask.queries), mask.queries.even_length  # sequences, tokens
        read = self.heads_for("weights")
        weights = np.zeros((len(read), *shape, mask.keys.even_length), np.float32)
        self.shown, self.places = weights.reshape(-1, weights.shape[-1]), np.full(heads, -1)
        self.places[list(read.values())] = range(len(read))
        output = super().forward(*inputs, heads=heads, mask=mask)
        for name, matrix in zip(read, weights, strict=True):
            self.hooks.visit(name, matrix, per_head=True, spare=True)
        by_head = output.reshape(*shape, heads, -1)
        for name, head in self.heads_for("output").items():
            by_head[:, :, head] = self.hooks.visit(name, by_head[:, :, head], per_head=True)
        return output

    def heads_for(self, label: str) -> dict[str, int]:
        return {name: step.head for name, step in self.wanted.items() if step.label == label}
