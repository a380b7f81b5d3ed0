"""The fast engine: BLAS for matrix products, Numba for the rest, in float32.

It replaces the plain engine's ops where that pays, and inherits the others. Importing it loads
the compiled kernels, or compiles them the first time.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np

from byhand.arrays import Array, Parameter, Weights
from byhand.engines.fast import activations, basic, positions, shallow, updates
from byhand.engines.fast.attention import Attend
from byhand.engines.fast.buffers import Buffers
from byhand.engines.fast.norms import Norm
from byhand.engines.fast.one_row import WORTH_SHARING, Crew, row_times
from byhand.engines.fast.replay import ReplayingTape
from byhand.engines.fast.softmax import Loss, likeliest
from byhand.engines.fast.tile import TILE_COLUMNS
from byhand.engines.plain import Plain
from byhand.engines.tape import Named, Op
from byhand.engines.workers import threads_allowed

FITS_IN_CACHE = 1 << 22  # weights
REUSED_TABLE = 1 << 21  # numbers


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

    def __init__(self, weights: Weights) -> None:
        """Weights may also be stored in bfloat16, if they are not to learn. Sums are the same."""
        if weights.flat.dtype.name not in ("float32", "bfloat16"):
            raise TypeError(f"The fast engine needs float32 weights, not {weights.flat.dtype}.")
        super().__init__(weights)
        self.large = weights.size > FITS_IN_CACHE
        self.tables = Buffers()  # apart from those that a replay writes in
        self.dtype, self.arrays = np.dtype(np.float32), weights.arrays
        if weights.flat.dtype != np.float32:
            self.arrays = {
                name: x.view(np.uint16) if x.ndim > 1 else x.astype(np.float32)
                for name, x in weights.items()
            }

    def parameter(self, parameter: Parameter) -> Array:
        return self.arrays[parameter.name]

    @cached_property
    def crew(self) -> Crew:
        return Crew(threads_allowed())

    def matmul(self, left: Array, right: Array, output: Array, add: bool = False) -> Array:
        flipped = not right.flags.c_contiguous
        stored = right.T if flipped else right
        if len(left) == 1 and not self.learning:
            arguments = output[0], left[0], stored, flipped
            if stored.size < WORTH_SHARING or not self.large:
                self.run(row_times, *arguments)
            else:
                sums = self.buffers.empty((self.crew.size, stored.shape[1]))
                self.run(self.crew.multiply, *arguments, sums)
            return output
        stored, product = self.widened(stored), self.buffers.empty(output.shape) if add else output
        if shallow.suits(left, output):
            panel = self.buffers.empty((shallow.DEEPEST, TILE_COLUMNS))
            self.run(shallow.shallow_product, product, left, stored, flipped, panel)
        else:
            self.run(np.matmul, left, stored.T if flipped else stored, product)
        if add:
            self.run(np.add, output, product, output)
        return output

    def widened(self, matrix: Array) -> Array:
        if matrix.dtype == np.float32:
            return matrix
        wide = self.buffers.empty(matrix.shape)
        self.run(basic.take_rows, wide, matrix, np.arange(len(matrix)))
        return wide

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
