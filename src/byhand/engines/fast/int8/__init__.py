"""The fast engine for weights in int8: integer matrix products, and all else in float32.

It runs forward only. Importing it compiles its kernels, the first time.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array, Weights
from byhand.engines import plain
from byhand.engines.engine import DropoutState
from byhand.engines.fast import Fast, basic, softmax
from byhand.engines.fast.int8.kernels import GROUP, product, product_part, round_part, unpack
from byhand.engines.fast.int8.matrix import Int8Matrix, quantised
from byhand.engines.fast.norms import NO_BIAS
from byhand.engines.fast.replay import FastOp
from byhand.engines.ops import label_count
from byhand.engines.tape import Op
from byhand.errors import ByhandError

__all__ = ["FastInt8", "Int8Matrix", "quantised"]

MANY_ROWS = 8  # are rounded by all the cores
PART_ROWS = 64  # if each core can have so many, they share a product by rows and not by columns
PART_BYTES = 1 << 17  # of weights. Claiming a part stalls the stream from memory.
PART_CELLS = 1 << 14
LOSS_ROWS = 64  # of logits at a time


class Int8Op(FastOp):
    """An op that reads one of its inputs in int8. Any other gets the numbers in float32."""

    tape: "FastInt8"
    reads: ClassVar[tuple[int, bool]]  # which input, and whether that is a table


class Gather(Int8Op, basic.Gather):
    reads = 0, True

    def forward(self, table: Any, rows: Array) -> Array:
        if not isinstance(table, Int8Matrix):
            return super().forward(table, rows)
        output = self.empty(len(rows), table.inputs)
        self.run(unpack, output, table.panels, table.columns, rows, table.outputs)
        return output


class Linear(Int8Op, basic.Linear):
    reads = 1, False

    def forward(self, x: Array, weight: Any, bias: Array | None = None) -> Array:
        if not isinstance(weight, Int8Matrix):
            return super().forward(x, weight, bias)
        return self.tape.product(x, weight, NO_BIAS if bias is None else bias.reshape(-1))


class Unembed(Int8Op, basic.Unembed):
    reads = 1, True

    def forward(self, x: Array, table: Any) -> Array:
        if not isinstance(table, Int8Matrix):
            return super().forward(x, table)
        return self.tape.product(x, table, NO_BIAS)


class Loss(Int8Op):
    reads = 1, True

    def forward(
        self, x: Array, table: Int8Matrix, labels: Array, count: int | None, smoothing: float
    ) -> Array:
        loss = self.empty(1, 1)
        share = np.array([1 / (count or label_count(labels))], np.float32)
        for start in range(0, len(x), LOSS_ROWS):
            some = slice(start, start + LOSS_ROWS)
            logits = self.tape.product(x[some], table, NO_BIAS)
            softmax.cross_entropy(loss, logits, labels[some], share, smoothing, start > 0)
            del logits  # so that its memory serves the next piece
        return loss


class FastInt8(Fast):
    kernels: ClassVar[dict[type[Op], type[FastOp]]] = Fast.kernels | {
        plain.basic.Gather: Gather,
        plain.basic.Linear: Linear,
        plain.basic.Unembed: Unembed,
    }

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.team_at_work = self.large

    @classmethod
    def reads_in_place(cls, weights: Weights) -> bool:
        return all(parameter.storage in ("float32", "int8") for parameter in weights.parameters)

    def start(self, dropout: DropoutState | None = None) -> None:
        raise ByhandError("Weights in int8 have no gradients. Load the model without precision.")

    def kernel_for(self, kind: str, settings: Mapping[str, Any]) -> type[FastOp] | None:
        return Loss if kind == "fused_loss" else super().kernel_for(kind, settings)

    def forward(self, op: Op, arrays: list[Any], settings: Mapping[str, Any]) -> Array:
        reads = op.reads if isinstance(op, Int8Op) else None
        for index, x in enumerate(arrays):
            if isinstance(x, Int8Matrix) and reads != (index, x.is_table):
                arrays[index] = np.asarray(x)
        return super().forward(op, arrays, settings)

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        if not self.large:
            super().run(function, *arguments)
        elif shared := self.large_kernels.in_parts(function, arguments):
            self.share(shared[0], len(shared[1]) // PART_CELLS, *shared[1:])
        else:
            super().run(function, *arguments)
            if self.calls and hasattr(function, "overloads"):  # a kernel, and not NumPy's function
                from byhand.engines.fast.chain import link_last

                link_last(self.calls, function)

    @cached_property
    def large_kernels(self) -> Any:
        return import_module("byhand.engines.fast.int8.large")

    def product(self, x: Array, matrix: Int8Matrix, bias: Array) -> Array:
        if x.shape[1] != matrix.inputs or len(bias) not in (0, matrix.outputs):
            raise ValueError(f"{x.shape} and a bias of {len(bias)} do not fit {matrix!r}.")
        team, output = self.team, self.buffers.empty((len(x), matrix.outputs))
        rounded = self.buffers.empty((len(x), matrix.groups * (GROUP // 4 + 1) + 2))
        if self.large and len(x) >= PART_ROWS * team.threads:
            arguments = output, x, matrix.columns, matrix.panels, bias, rounded
            self.run(*team.call(self.large_kernels.rows_part, len(x) // PART_ROWS, *arguments))
            return output
        if self.large and len(x) >= MANY_ROWS:
            self.share(round_part, len(x), rounded, x, matrix.columns)
            x = x[:0]
        each = -(-matrix.nbytes // (PART_BYTES * team.threads))
        parts = min(each * team.threads, matrix.panel_count)
        job = team.job(product_part, parts, reads=matrix.memory)
        self.run(product, team.board, job, output, x, matrix.columns, matrix.panels, bias, rounded)
        return output
