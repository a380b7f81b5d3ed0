"""The plain engine: NumPy, with each backward pass written under its forward pass.

It is the text to read, and the reference that the fast engine is tested against.
"""

from collections.abc import Mapping
from typing import ClassVar

from byhand.arrays import Array
from byhand.engines.plain import activations, basic, norms, positions, updates
from byhand.engines.plain.attention import Attend
from byhand.engines.plain.dropout import Dropout
from byhand.engines.plain.softmax import CrossEntropy, likeliest
from byhand.engines.tape import Named, Op, Tape


class Plain(Tape):
    table: ClassVar[Mapping[str, type[Op]]] = {
        "gather": basic.Gather,
        "put": basic.Put,
        "linear": basic.Linear,
        "unembed": basic.Unembed,
        "add": basic.Add,
        "multiply": basic.Multiply,
        "scale": basic.Scale,
        "relu": activations.Relu,
        "relu2": activations.SquaredRelu,
        "gelu": activations.Gelu,
        "silu": activations.Silu,
        "layer_norm": norms.LayerNorm,
        "rms_norm": norms.RmsNorm,
        "sinusoids": positions.Sinusoids,
        "rotate": positions.Rotate,
        "attend": Attend,
        "dropout": Dropout,
        "cross_entropy": CrossEntropy,
    }

    adam = staticmethod(updates.adam)
    nesterov = staticmethod(updates.nesterov)
    orthogonalise = staticmethod(updates.orthogonalise)
    descend = staticmethod(updates.descend)
    add_and_measure = staticmethod(updates.add_and_measure)

    def likeliest(self, logits: Named, count: int) -> tuple[Array, Array]:
        return likeliest(logits.value, count)
