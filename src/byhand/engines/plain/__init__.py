"""The plain engine: NumPy, with each backward pass written under its forward pass.

It is the text to read, and the reference that the fast engine is tested against. Each op has its
`forward`, then its `backward`, and last the sentences that `explain` says of them. Importing a
module of ops enters them in `Plain.table`.
"""

from byhand.arrays import Array
from byhand.engines.ops import Tensor
from byhand.engines.plain import (
    activations,
    arithmetic,
    attention,
    basic,
    dropout,
    norms,
    positions,
    rearranging,
    reductions,
    routing,
    softmax,
    updates,
)
from byhand.engines.tape import Tape

__all__ = [
    "Plain",
    "activations",
    "arithmetic",
    "attention",
    "basic",
    "dropout",
    "norms",
    "positions",
    "rearranging",
    "reductions",
    "routing",
    "softmax",
]


class Plain(Tape):
    adam = staticmethod(updates.adam)
    nesterov = staticmethod(updates.nesterov)
    orthogonalise = staticmethod(updates.orthogonalise)
    descend = staticmethod(updates.descend)
    add_and_measure = staticmethod(updates.add_and_measure)

    def top_k(self, logits: Tensor, k: int) -> tuple[Array, Array]:
        return softmax.top_k(logits.value, k)
