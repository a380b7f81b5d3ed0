"""What an op with kernels is, and what it may ask of the tape."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from byhand.arrays import Array, Weights
from byhand.engines.engine import LARGE
from byhand.engines.fast.buffers import keep_freed_memory
from byhand.engines.fast.jit import Matrix, Stored, kernel
from byhand.engines.fast.matrix import WeightMatrix, matrix_of
from byhand.engines.fast.scratch import copy_block
from byhand.engines.fast.sharing import SharingTape
from byhand.engines.tape import Op

PART_CELLS = 1 << 14  # the fewest that are worth another core, in work that goes cell by cell

Factor: TypeAlias = Array | WeightMatrix


class KernelTape(SharingTape):
    def __init__(self, weights: Weights) -> None:
        if not self.reads_in_place(weights):
            raise TypeError("The fast engine needs weights in float32, bfloat16 or int8.")
        super().__init__(weights)
        # A large or frozen model's activations take much memory, so they are kept in bfloat16.
        self.keeps_bfloat16 = self.bfloat16 and (bool(weights.frozen) or weights.size > LARGE)
        self.last_kept: tuple[Array, Array] | None = None

    @classmethod
    def reads_in_place(cls, weights: Weights) -> bool:
        return all(parameter.storage != "float64" for parameter in weights.parameters)

    def stored_array(self, name: str) -> Any:
        """An array of float32, or else a `WeightMatrix`. Gains and biases are widened."""
        array = self.arrays[name]
        if array.itemsize == 4:
            return array
        if array.ndim == 2:
            return matrix_of(array)
        return self.widened(array.reshape(1, -1)).reshape(array.shape)

    def forward(self, op: Op, arrays: list[Any], settings: Mapping[str, Any]) -> Array:
        has_kernels = isinstance(op, FastOp)
        for index, x in enumerate(arrays):
            if not isinstance(x, np.ndarray) and index != getattr(op, "matrix_input", None):
                arrays[index] = x.widened(self)
        if has_kernels:
            return op.forward(*arrays, **settings)
        self.calls = None  # a plain op computes outside `run`, so it cannot be replayed
        if self.learning:
            keep_freed_memory()
        return np.ascontiguousarray(op.forward(*arrays, **settings), np.float32)

    def matmul(
        self,
        left: Array,
        right: Factor,
        output: Array,
        add: bool = False,
        bias: Array | None = None,
    ) -> Array:
        """output = left @ right + bias, or += if `add`. Either factor may be a .T"""
        matrix_of(right).multiply(self, left, output, add, bias)
        return output

    def widened(self, x: Array) -> Array:
        return x if x.itemsize == 4 else matrix_of(x).widened(self)

    def kept(self, x: Array) -> Array:
        """What an op holds of an input for the backward pass. `widened` reads it again."""
        if not (self.keeps_bfloat16 and self.learning) or x.ndim != 2 or x.shape[1] % 2:
            return x
        if not self.last_kept or self.last_kept[0] is not x:  # Q, K and V read the same input
            rounded = self.buffers.empty((len(x), x.shape[1] // 2)).view(np.uint16)
            self.run(round_into, rounded, x)
            self.last_kept = x, rounded
        return self.last_kept[1]


@kernel
def round_into(output: Stored, x: Matrix) -> None:
    copy_block(output, x, 0, 0, *x.shape)


class FastOp(Op):
    """An op that does all its arithmetic through `run`, into arrays from `empty`."""

    tape: KernelTape
    # Which input it can take as a `WeightMatrix`, in any format. The others come in float32.
    matrix_input: ClassVar[int | None] = None

    @staticmethod
    def accepts(settings: Mapping[str, Any]) -> bool:
        """If not, the plain op runs in its place."""
        return True

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.tape.run(function, *arguments)

    def empty(self, *shape: int) -> Array:
        return self.tape.buffers.empty(shape)

    def computed(self, function: np.ufunc, left: Array, right: Array | float) -> Array:
        shape = left.shape
        if getattr(right, "shape", shape) != shape:
            shape = np.broadcast(left, right).shape
        output = self.empty(*shape)
        self.run(function, left, right, output)
        return output

    def gradient_for(self, index: int, shape: tuple[int, ...]) -> Array:
        """Room for an input's gradient. A parameter's first one goes straight to its place."""
        name, tape = self.inputs[index], self.tape
        if name not in tape.into or name in tape.claimed:
            return tape.buffers.empty(shape)
        tape.claimed.add(name)
        if (place := tape.into[name]) is None:
            place = tape.into[name] = tape.buffers.empty(shape)
        return place
