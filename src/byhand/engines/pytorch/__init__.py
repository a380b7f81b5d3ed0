"""The torch engine: the same ops on PyTorch and its autograd, for GPUs."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from byhand.arrays import Batch, Sequences, Tokens, Weights
from byhand.engines.engine import Engine, Loss, Noise
from byhand.engines.pytorch import updates
from byhand.engines.pytorch.ops import TorchOps
from byhand.errors import ByhandError


class TorchWeights(Weights):
    """Weights whose flat array is a tensor, on any device."""

    flat: Any

    def zeros(self) -> Weights:
        return TorchWeights(self.parameters, flat=torch.zeros_like(self.flat))

    def copy(self, dtype: Any = None) -> Weights:
        return TorchWeights(self.parameters, flat=self.flat.clone())

    def in_numpy(self) -> Weights:
        return Weights(self.parameters, flat=self.flat.numpy(force=True))

    def assign(self, other: Weights) -> None:
        self.flat.copy_(torch.as_tensor(other.flat))


class Torch(TorchOps, Engine):
    """`load_engine` makes a subclass with these three settings."""

    device: ClassVar[torch.device] = torch.device("cpu")
    bfloat16: ClassVar[bool] = False  # for training's products; evaluation stays float32
    compiles: ClassVar[bool] = False

    adam = staticmethod(updates.adam)
    nesterov = staticmethod(updates.nesterov)
    descend = staticmethod(updates.descend)
    add_and_measure = staticmethod(updates.add_and_measure)
    most_at_once = 1 << 26  # a GPU would rather have few calls

    def __init__(self, weights: Weights) -> None:
        self.weights = self.adopt(weights)
        arrays: dict[str, Any] = self.weights.arrays
        TorchOps.__init__(self, arrays)
        # The same memory again, for the passes that autograd is to follow.
        self.learner = TorchOps({name: x.detach().requires_grad_() for name, x in arrays.items()})
        self.compiled: dict[object, Callable[..., torch.Tensor]] = {}

    @classmethod
    def adopt(cls, weights: Weights) -> Weights:
        flat = torch.as_tensor(weights.flat, device=cls.device)
        return weights if flat is weights.flat else TorchWeights(weights.parameters, flat=flat)  # type: ignore[comparison-overlap]

    @classmethod
    def mixed_precision(cls) -> Any:
        return torch.autocast(cls.device.type, torch.bfloat16, enabled=cls.bfloat16)

    @classmethod
    def orthogonalise(cls, matrices: torch.Tensor) -> torch.Tensor:
        with cls.mixed_precision():
            return updates.orthogonalise(matrices)

    def differentiate(self, loss: Loss, batch: Batch, into: Weights, noise: Noise) -> float:
        ops, began, known = self.learner, time.monotonic(), len(self.compiled)
        ops.dropout_rate, ops.seeds = noise.rate, [noise.seed % 2**32, *noise.rows_before]
        leaves = [ops.parameters[parameter.name] for parameter in into.spans]  # in the flat order
        # Compiled code is for one shape, so it serves only windows of running text.
        same_shape = batch.inputs.sequences.even_length and not batch.source
        try:
            with torch.enable_grad(), self.mixed_precision():
                result = (
                    self.run_compiled(loss, batch)
                    if self.compiles and same_shape
                    else loss(ops, batch)
                )
            grads = torch.autograd.grad(result, leaves, materialize_grads=True)
            torch.cat([grad.flatten() for grad in grads], out=torch.as_tensor(into.flat))
        except torch.OutOfMemoryError as error:
            raise ByhandError(
                "The GPU ran out of memory. Lower --batch or --context, or raise --accumulate."
            ) from error
        if len(self.compiled) > known:
            self.compiling += time.monotonic() - began
        return float(result.item())

    def run_compiled(self, loss: Loss, batch: Batch) -> torch.Tensor:
        ops, sequences = self.learner, batch.inputs.sequences

        def tensor(numbers: Any) -> Any:
            return torch.as_tensor(numbers, device=self.device)

        key = loss, len(sequences), sequences.even_length
        if key not in self.compiled:
            layout = Sequences(sequences.lengths)
            layout.positions, layout.even_length = tensor(layout.positions), layout.even_length
            self.compiled[key] = torch.compile(
                lambda ids, labels: loss(ops, Batch(Tokens(ids, layout), labels)), dynamic=False
            )
        ops.seeds = tensor(ops.seeds)  # as plain numbers, they would be compiled in
        return self.compiled[key](tensor(batch.inputs.ids), tensor(batch.labels))
