"""A tape that goes through the model's Python code once, and then only repeats its kernel calls.

Between two kernels a thread needs the GIL. The less Python it runs there, the less often the
other threads wait for it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from byhand.arrays import IGNORED, Array, Batch, Parameter, Sequences, Tokens, Weights
from byhand.engines.fast.buffers import Buffers, unwatched
from byhand.engines.tape import Loss, Named, Op, Tape

MOST_PROGRAMS = 64
ROUNDING = 32  # rows

Call = tuple[Callable[..., Any], list[Any]]


@dataclass(frozen=True)
class Program:
    inputs: list[Array]  # the batch that the calls read
    calls: list[Call]
    loss: Array


class ReplayingTape(Tape):
    def __init__(self, weights: Weights) -> None:
        if weights.flat.dtype != np.float32:
            raise TypeError(f"The fast engine needs float32 weights, not {weights.flat.dtype}.")
        super().__init__(weights)
        self.buffers = Buffers()
        self.calls: list[Call] | None = None  # while a program is being noted down
        self.programs: dict[object, Program | None] = {}

    def differentiate(
        self, loss: Loss, batch: Batch, into: Weights, dropout: float, seed: int
    ) -> float:
        """For a replay to be right, `loss` may use the batch only by passing its arrays to ops."""
        batch = _rounded(batch)
        arrays = batch.arrays()
        key = loss, id(into), dropout, *map(len, arrays)
        if program := self.programs.get(key):
            self.seed[0] = seed % 2**32
            for place, array in zip(program.inputs, arrays, strict=True):
                place[:] = array
            for function, arguments in program.calls:
                function(*arguments)
            return float(program.loss.item())
        if key not in self.programs:  # a shape may never come again; note it down if it does
            if len(self.programs) < MOST_PROGRAMS:
                self.programs[key] = None
            return super().differentiate(loss, batch, into, dropout, seed)
        batch, self.calls = copy.deepcopy(batch), []
        try:
            value = super().differentiate(loss, batch, into, dropout, seed)
            if self.calls:
                self.programs[key] = Program(batch.arrays(), self.calls, self.origin.value)
        finally:
            self.calls = None
        return value

    def apply(self, kind: str, name: str, *inputs: Named | Parameter, **settings: Any) -> Named:
        if self.calls is not None and not issubclass(self.table[kind], FastOp):
            self.calls = None  # a plain op computes outside `run`, so it cannot be replayed
        return super().apply(kind, name, *inputs, **settings)

    def constant(self, name: str, array: Array) -> Named:
        self.calls = None  # nor can what the model itself computes
        return super().constant(name, array)

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        function(*arguments)
        if self.calls is not None:
            kept = [unwatched(x) if isinstance(x, np.ndarray) else x for x in arguments]
            self.calls.append((function, kept))

    def matmul(self, left: Array, right: Array, output: Array, add: bool = False) -> Array:
        """output = left @ right, or += if `add`."""
        product = self.buffers.empty(output.shape) if add else output
        self.run(np.matmul, left, right, product)
        if add:
            self.run(np.add, output, product, output)
        return output

    def receive(self, name: str, sender: Op, grad: Array) -> None:
        if name in self.grads:
            earlier, total = self.grads[name], self.buffers.empty(grad.shape)
            self.run(np.add, earlier, grad, total)
            grad = total
        self.grads[name] = grad


def _rounded(batch: Batch) -> Batch:
    """A few idle rows at the end make batches of unequal examples come in only a few shapes.

    The rows belong to no sequence and have no label, so they change no result.
    """

    def filled(array: Array, value: int = 0) -> Array:
        return np.concatenate([array, np.full(-len(array) % ROUNDING, value)])

    def tokens(part: Tokens) -> Tokens:
        sequences = Sequences(filled(part.sequences.lengths))
        sequences.positions = filled(part.sequences.positions)
        return Tokens(filled(part.ids), sequences)

    source = batch.source and tokens(batch.source)
    return Batch(tokens(batch.inputs), filled(batch.labels, IGNORED), source)


class FastOp(Op):
    """An op that does all its arithmetic through `run`, into arrays from `empty`."""

    tape: ReplayingTape

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.tape.run(function, *arguments)

    def empty(self, *shape: int) -> Array:
        return self.tape.buffers.empty(shape)

    def computed(self, function: np.ufunc, left: Array, right: Array | float) -> Array:
        output = self.empty(*left.shape)
        self.run(function, left, right, output)
        return output

    def gradient_for(self, index: int, shape: tuple[int, ...]) -> Array:
        """Room for an input's gradient. A parameter's first one goes straight to its place."""
        name, tape = self.inputs[index], self.tape
        if name in tape.into.arrays and name not in tape.grads:
            return tape.into.arrays[name]
        return tape.buffers.empty(shape)
