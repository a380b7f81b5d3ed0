"""The fast engine: BLAS for large matrix products, Numba for the rest.

It replaces the plain engine's ops where that pays, and inherits the others. Activations are in
float32. Weights may also be in bfloat16 or int8: see matrix.py.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array, Parameter
from byhand.engines import plain
from byhand.engines.fast import activations, basic, positions, routing, updates
from byhand.engines.fast.attention import Attend
from byhand.engines.fast.buffers import Buffers
from byhand.engines.fast.hooked_attention import hooked_attend
from byhand.engines.fast.lora import Lora
from byhand.engines.fast.norms import Norm
from byhand.engines.fast.op import FastOp, KernelTape
from byhand.engines.fast.softmax import LogProbs, Loss, top_k
from byhand.engines.fast.tile import TILE_ROWS
from byhand.engines.ops import Tensor
from byhand.engines.plain import Plain
from byhand.engines.tape import Op

REUSED_TABLE = 1 << 21  # numbers
SHORT_LIST = 64  # tokens; the kernel's insertion sort is quadratic


class Fast(Plain, KernelTape):
    kernels: ClassVar[dict[str, type[FastOp]]] = {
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
        "gelu_exact": activations.ExactGelu,
        "silu": activations.Silu,
        "layer_norm": Norm,
        "rms_norm": Norm,
        "sinusoids": positions.Sinusoids,
        "rotate": positions.Rotate,
        "attend": Attend,
        "dropout": basic.Dropout,
        "scatter": basic.Scatter,
        "shift": routing.Shift,
        "combine": routing.Combine,
        # These have no plain op of their own: each does the work of several.
        "fused_loss": Loss,
        "fused_log_probs": LogProbs,
        "fused_lora": Lora,
    }

    adam = staticmethod(updates.adam)
    nesterov = staticmethod(updates.nesterov)
    descend = staticmethod(updates.descend)
    add_and_measure = staticmethod(updates.add_and_measure)

    def orthogonalise(self, matrices: Array) -> Array:
        if self.bfloat16:
            return updates.orthogonalise_in_bfloat16(matrices, self.buffers, self.packings)
        return plain.updates.orthogonalise(matrices)

    @cached_property
    def tables(self) -> Buffers:
        """For the KV cache, apart from the buffers that a replay writes in."""
        return Buffers()

    def zeros(self, name: str, rows: int, like: Tensor) -> Tensor:
        """These kernels never read a row of the KV cache before it is written."""
        shape = rows, like.value.shape[1]
        if self.large or rows * shape[1] > REUSED_TABLE:
            self.tables.keep_only(rows * shape[1])  # unused ones would add up
        self.calls = None  # a replay would not make the table again
        return Tensor(name, self.tables.empty(shape))

    def top_k(self, logits: Tensor, k: int) -> tuple[Array, Array]:
        if k > SHORT_LIST:
            return super().top_k(logits, k)
        shape = len(logits.value), k
        tokens, log_probs = np.empty(shape, np.int64), np.empty(shape, np.float32)
        top_k(tokens.ravel(), log_probs, logits.value)
        return tokens, log_probs

    def new_op(self, kind: str, name: str, inputs: list[str], settings: Mapping[str, Any]) -> Op:
        """The op's kernel, if it has one that is known to do the same. Else the plain op."""
        kernel = self.kernels.get(kind)
        if kernel is None or (settings and not kernel.accepts(settings)):
            return super().new_op(kind, name, inputs, settings)
        if self.hooks:
            plain_op = super().new_op(kind, name, inputs, settings)
            if wanted := plain_op.hooked_inside(self.hooks, settings.get("heads", 0)):
                if kernel is not Attend or self.learning:
                    return plain_op
                return hooked_attend(self, plain_op, self.hooks, wanted, settings["mask"])
        op = kernel(self, name, inputs)
        op.kind = kind
        return op

    def lora(
        self, name: str, x: Tensor, weight: Parameter, bias: Parameter | None, *adapter: Parameter
    ) -> Tensor:
        is_watched = self.hooks or self.observer
        if is_watched or weight.name not in self.weights.frozen or len(x.value) < TILE_ROWS:
            return super().lora(name, x, weight, bias, *adapter)
        return self.apply("fused_lora", name, x, weight, *adapter, *filter(None, [bias]))

    def loss(
        self, x: Tensor, table: Parameter, labels: Array, count: int | None, smoothing: float
    ) -> Tensor:
        if self.hooks:
            return super().loss(x, table, labels, count, smoothing)
        settings = {"labels": labels, "count": count, "smoothing": smoothing}
        return self.apply("fused_loss", "loss", x, table, **settings)

    def log_probs(self, x: Tensor, table: Parameter, ids: Array) -> Tensor:
        if self.hooks:
            return super().log_probs(x, table, ids)
        return self.apply("fused_log_probs", "log_probs", x, table, labels=ids)
