"""The fast engine: BLAS for matrix products, Numba for the rest, in float32.

It replaces the plain engine's ops where that pays, and inherits the others. Importing it loads
the compiled kernels, or compiles them the first time.
"""

from collections.abc import Mapping
from typing import ClassVar

from byhand.arrays import Array, Parameter
from byhand.engines.fast import activations, basic, positions, updates
from byhand.engines.fast.attention import Attend
from byhand.engines.fast.norms import Norm
from byhand.engines.fast.replay import ReplayingTape
from byhand.engines.fast.softmax import Loss
from byhand.engines.plain import Plain
from byhand.engines.tape import Named, Op


class Fast(Plain, ReplayingTape):
    table: ClassVar[Mapping[str, type[Op]]] = {
        **Plain.table,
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
        "layer_norm": Norm,
        "rms_norm": Norm,
        "sinusoids": positions.Sinusoids,
        "rotate": positions.Rotate,
        "attend": Attend,
        "dropout": basic.Dropout,
        "loss": Loss,
    }

    adam = staticmethod(updates.adam)
    nesterov = staticmethod(updates.nesterov)
    descend = staticmethod(updates.descend)
    add_and_measure = staticmethod(updates.add_and_measure)

    def loss(
        self, x: Named, table: Parameter, labels: Array, count: int, smoothing: float
    ) -> Named:
        return self.apply("loss", "loss", x, table, labels=labels, count=count, smoothing=smoothing)
