"""A tape that goes through the model's Python code once, and then only repeats its kernel calls.

Between two kernels a thread needs the GIL. The less Python it runs there, the less often the
other threads wait for it. Only byhand's own layers are replayed: see own_code.py.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from byhand.arrays import IGNORED, Array, Batch, Sequences, Tokens, Weights
from byhand.engines.engine import LARGE, DropoutState, Loss, Receiver
from byhand.engines.fast.buffers import Buffers, weak_view
from byhand.engines.fast.jit import Kernel
from byhand.engines.ops import Replayer, Tensor
from byhand.engines.tape import Op, Tape

TRAINING_PROGRAMS = 64
ROUNDING = 32  # rows
MOSTLY_SCORED = 0.8  # of the rows; with fewer, a large model makes logits for those alone

Call = tuple[Callable[..., Any], list[Any]]


@dataclass(frozen=True)
class Program:
    inputs: list[Array]  # what the calls read
    calls: list[Call]
    result: Tensor


class Programs:
    """Records the calls for each key, and replays them when the key comes again."""

    def __init__(self, limit: int, keys_vary: bool) -> None:
        """If keys vary, one is recorded only at its second use, since many have no other."""
        self.limit, self.keys_vary = limit, keys_vary
        self.known: dict[Hashable, Program | None] = {}

    def run(
        self, tape: ReplayingTape, key: Hashable, arrays: list[Array], compute: Callable[[], Tensor]
    ) -> Tensor:
        if program := self.known.get(key):
            for recorded, array in zip(program.inputs, arrays, strict=True):
                recorded[:] = array
            for function, arguments in program.calls:
                function(*arguments)
            return program.result
        if key not in self.known:
            if len(self.known) == self.limit:
                del self.known[next(iter(self.known))]
            self.known[key] = None
            if self.keys_vary:
                return compute()
        tape.calls = []
        try:
            result = compute()
            if tape.calls:
                self.known[key] = Program(arrays, tape.calls, result)
        finally:
            tape.calls = None
        return result


class ReplayingTape(Tape):
    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.buffers = Buffers()
        self.claimed: set[str] = set()  # the parameters whose place in `into` an op has written
        self.calls: list[Call] | None = None  # while a program is being recorded
        self.named_arrays: Iterable[Array] = ()  # of the batch, which a replay brings up to date
        self.programs = Programs(TRAINING_PROGRAMS, keys_vary=True)

    def replayer(self, keys_vary: bool) -> Replayer:
        return partial(Programs(1, keys_vary).run, self)

    def differentiate(
        self,
        loss: Loss,
        batch: Batch,
        into: Weights | Receiver,
        dropout: DropoutState,
        replay: bool = False,
    ) -> float:
        def compute() -> Tensor:
            self.claimed = set()
            Tape.differentiate(self, loss, batch, into, dropout)
            return self.result

        # Each batch has other rows to leave out of the loss, so a replay could not serve again.
        skips_rows = self.weights.size > LARGE and batch.scored < MOSTLY_SCORED * len(batch.labels)
        if skips_rows or not replay:
            return float(compute().value.item())
        batch = _rounded(batch, ROUNDING)
        arrays, self.named_arrays = batch.arrays(), batch.named.values()
        self.set_dropout(dropout)
        # A program keeps the gradient's memory alive, so no other can have the same address.
        place = into.flat.ctypes.data if isinstance(into, Weights) else into
        key = loss, place, dropout.rate, *batch.named, *[array.shape for array in arrays]
        return float(self.programs.run(self, key, arrays, compute).value.item())

    def release_memory(self) -> None:
        self.buffers.set_aside()

    def from_numpy(self, name: str, array: Array) -> Array:
        value = super().from_numpy(name, array)
        if not any(value is known for known in self.named_arrays):
            self.calls = None  # a replay would not make this array again
        return value

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        function(*arguments)
        if self.calls is not None:
            self.record(self.calls, function, list(map(_recorded, arguments)))

    def record(self, calls: list[Call], function: Callable[..., Any], arguments: list[Any]) -> None:
        if isinstance(function, Kernel):
            function = function.version_for(arguments).unchecked
        calls.append((function, arguments))

    def receive(self, name: str, sender: Op, grad: Array) -> None:
        grad = np.ascontiguousarray(grad, np.float32)  # as kernels need it; a plain op's may not be
        if name in self.grads:
            earlier, total = self.grads[name], self.buffers.empty(grad.shape)
            self.run(np.add, earlier, grad, total)
            grad = total
        self.grads[name] = grad


def _recorded(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_recorded, argument))
    return weak_view(argument) if isinstance(argument, np.ndarray) else argument


def _rounded(batch: Batch, rows: int) -> Batch:
    """A few idle rows at the end make batches of unequal examples come in only a few shapes.

    The rows belong to no sequence and have no label, so they change no result of byhand's layers.
    """

    def filled(array: Array, value: int = 0) -> Array:
        shape = len(array) + -len(array) % rows, *array.shape[1:]
        longer = np.empty(shape, np.int64 if array.dtype.kind in "iu" else np.float32)
        longer[: len(array)], longer[len(array) :] = array, value
        return longer

    def tokens(part: Tokens) -> Tokens:
        sequences = Sequences(filled(part.sequences.lengths))
        sequences.positions = filled(part.sequences.positions)
        return Tokens(filled(part.ids), sequences)

    source = batch.source and tokens(batch.source)
    named = {name: filled(array) for name, array in batch.named.items()}
    return Batch(tokens(batch.inputs), filled(batch.labels, IGNORED), source, named)
