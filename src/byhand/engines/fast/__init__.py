"""The fast engine: BLAS for large matrix products, Numba for the rest, in float32.

It replaces the plain engine's ops where that pays, and inherits the others. Importing it loads
the compiled kernels, or compiles them the first time.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from byhand.arrays import Array, Parameter
from byhand.engines.fast import activations, basic, positions, updates
from byhand.engines.fast.attention import Attend
from byhand.engines.fast.buffers import Buffers
from byhand.engines.fast.norms import Norm
from byhand.engines.fast.products import Products
from byhand.engines.fast.softmax import Loss, likeliest
from byhand.engines.plain import Plain
from byhand.engines.tape import Named, Op

REUSED_TABLE = 1 << 21  # numbers


class Fast(Plain, Products):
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

    @cached_property
    def tables(self) -> Buffers:
        """For the cache, apart from the buffers that a replay writes in."""
        return Buffers()

    def zeros(self, name: str, rows: int, like: Named) -> Named:
        """These kernels never read a row of the cache before it is written."""
        shape = rows, like.value.shape[1]
        if self.large or rows * shape[1] > REUSED_TABLE:  # unused ones would add up
            return super().zeros(name, rows, like)
        return self.constant(name, self.tables.empty(shape))

    def likeliest(self, logits: Named, count: int) -> tuple[Array, Array]:
        shape = len(logits.value), count
        tokens, chances = np.empty(shape, np.int64), np.empty(shape, np.float32)
        likeliest(tokens.ravel(), chances, logits.value)
        return tokens, chances

    def loss(
        self, x: Named, table: Parameter, labels: Array, count: int, smoothing: float
    ) -> Named:
        return self.apply("loss", "loss", x, table, labels=labels, count=count, smoothing=smoothing)
