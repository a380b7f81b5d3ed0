"""A matrix of weights in int8, at a byte each.

    W[k, n] ≈ mean[k] + spread[k] · q[k, n] · scale[n],   with q a whole number from −127 to 127

Each input k has the mean and the standard deviation of its weights taken out, and each output n
has its own scale. In a trained model, an input that is always large tends to have small weights,
or nearly equal ones. So x · spread has far milder outliers than x, and it is what gets rounded:

    x[k] · spread[k] ≈ p[k] · step[group of k],   with p from −127 to 127
    (x W)[n] ≈ x · mean + scale[n] · Σ over the groups of step · (p · q[:, n])
"""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from byhand.arrays import Array, Parameter, Source, Weights, aligned_zeros, pieces_of
from byhand.engines.fast.int8 import kernels
from byhand.engines.fast.int8.kernels import GROUP, PANEL
from byhand.engines.fast.matrix import Float32Matrix, WeightMatrix
from byhand.engines.fast.sharing import SharingTape
from byhand.errors import ByhandError

MANY_ROWS = 8  # are rounded by all the cores
PART_ROWS = 64  # if each core can have so many, they share a product by rows and not by columns
PART_BYTES = 1 << 17  # of weights. Claiming a part stalls the stream from memory.
NO_BIAS = np.empty(0, np.float32)


class Int8Matrix(WeightMatrix):
    """`np.asarray` gives the numbers that it stands for."""

    dtype, ndim, itemsize = np.dtype(np.int8), 2, 1

    def __init__(self, parameter: Parameter, memory: Array | None = None) -> None:
        """Without `memory`, of `words` float32, it is only a layout."""
        self.shape = parameter.shape
        self.is_table = parameter.role in ("embedding", "output")  # [outputs, inputs]
        self.outputs, self.inputs = self.shape if self.is_table else self.shape[::-1]
        self.groups, self.panel_count = -(-self.inputs // GROUP), -(-self.outputs // PANEL)
        padded = self.groups * GROUP
        self.words = 2 * padded + self.panel_count * (padded // 4 + 1) * PANEL
        self.nbytes = 4 * self.words
        if memory is not None:
            self.memory = memory
            self.columns = memory[: 2 * padded].reshape(2, padded)  # the means, and the spreads
            self.panels = memory[2 * padded :].reshape(-1, PANEL)

    def fill(self, parameter: Parameter, source: Source) -> None:
        """A table is read twice, in pieces, so that it is never all in memory."""
        slices = pieces_of(parameter)
        if not self.is_table:  # the kernels take a row for each output
            slices, source = [slice(0, None)], source(slice(None)).T.copy().__getitem__
        # From the first output's weights, so that a large mean does not swamp the variance.
        origin = np.array(source(slice(1))[0], np.float32)
        moments = np.zeros((2, self.inputs), np.float32)
        for some in slices:
            kernels.add_moments(moments, _for_kernels(source(some)), origin)
        if not np.isfinite(moments).all():
            raise ByhandError("Some of its weights are not finite numbers.")
        mean, squares = moments / self.outputs
        variance = np.maximum(squares - mean**2, 1e-4 * squares + 1e-30)  # never 0 by rounding
        self.columns[:, : self.inputs] = origin + mean, np.sqrt(variance)
        for some in slices:
            kernels.pack(self.panels, some.start, _for_kernels(source(some)), self.columns)

    @property
    def T(self) -> Int8Matrix:  # noqa: N802
        flipped = copy.copy(self)
        flipped.shape, flipped.is_table = self.shape[::-1], not self.is_table
        return flipped

    def multiply(
        self, tape: SharingTape, x: Array, output: Array, add: bool, bias: Array | None
    ) -> None:
        """The integer product goes from the inputs to the outputs. Any other is in float32."""
        if self.is_table or add:
            Float32Matrix(self.widened(tape)).multiply(tape, x, output, add, bias)
            return
        bias = NO_BIAS if bias is None else bias.reshape(-1)
        if x.shape[1] != self.inputs or len(bias) not in (0, self.outputs):
            raise ValueError(f"{x.shape} and a bias of {len(bias)} do not fit {self!r}.")
        workers, tape.sharing = tape.workers, tape.large
        rounded = tape.buffers.empty((len(x), self.groups * (GROUP // 4 + 1) + 2))
        rest = self.columns, self.panels, bias, rounded
        if tape.large and len(x) >= PART_ROWS * workers.threads:
            tape.run_in_parts(kernels.rows_part, len(x) // PART_ROWS, output, x, *rest)
            return
        if tape.large and len(x) >= MANY_ROWS:
            tape.share(kernels.round_part, len(x), rounded, x, self.columns)
            x = x[:0]  # no rows are left to round
        each = -(-self.nbytes // (PART_BYTES * workers.threads))
        parts = min(each * workers.threads, self.panel_count)
        job = workers.job(kernels.product_part, parts, reads=self.memory)
        tape.run(kernels.product, workers.state, job, output, x, *rest)

    def take_rows(self, tape: SharingTape, rows: Array) -> Array:
        if not self.is_table:
            return Float32Matrix(self.widened(tape)).take_rows(tape, rows)
        output = tape.buffers.empty((len(rows), self.inputs))
        tape.run(kernels.unpack, output, self.panels, self.columns, rows, self.outputs)
        return output

    def widened(self, tape: SharingTape) -> Array:
        """It never changes, so a replay may keep these numbers."""
        return self.astype(np.float32)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Array:
        rows = np.empty((self.outputs, self.inputs), np.float32)
        kernels.unpack(rows, self.panels, self.columns, np.arange(self.outputs), self.outputs)
        return np.ascontiguousarray(rows if self.is_table else rows.T, dtype)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self.astype(dtype or np.float32)

    def __repr__(self) -> str:
        return f"<int8 matrix, {self.shape[0]} × {self.shape[1]}: np.asarray gives its numbers>"


def _for_kernels(array: Array) -> Array:
    if array.dtype.name == "bfloat16":
        return np.ascontiguousarray(array).view(np.uint16)
    return np.ascontiguousarray(array, np.float32)


def quantised(sources: dict[Parameter, Source]) -> Weights:
    """Frozen weights, with the matrices in one block of memory, which then gets huge pages."""
    sizes = {x: Int8Matrix(x).words for x in sources if x.in_products}
    block, start = aligned_zeros(sum(sizes.values()), np.float32), 0
    arrays: dict[str, Any] = {}
    for parameter, source in sources.items():
        if parameter in sizes:
            arrays[parameter.name] = Int8Matrix(parameter, block[start : start + sizes[parameter]])
            arrays[parameter.name].fill(parameter, source)
            start += sizes[parameter]
        else:
            arrays[parameter.name] = np.array(source(slice(None)), np.float32, order="C")
            if not np.isfinite(arrays[parameter.name]).all():
                raise ByhandError("Some of its weights are not finite numbers.")
    return Weights([replace(x, trainable=False) for x in sources], frozen=arrays)
