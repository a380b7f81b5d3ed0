"""The torch engine: the same ops on PyTorch and its autograd, for GPUs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch

from byhand.arrays import Array, Batch, Sequences, Tokens, Weights
from byhand.engines.engine import DropoutState, Engine, Loss, Receiver
from byhand.engines.pytorch import updates
from byhand.engines.pytorch.ops import TorchOps, to_numpy, unwrap
from byhand.runtime import compiling


class TorchWeights(Weights):
    """Weights whose flat array is a tensor, on any device."""

    flat: Any
    frozen: dict[str, Any]

    def zeros(self) -> Weights:
        trainable = [parameter for parameter in self.parameters if parameter.trainable]
        return TorchWeights(trainable, flat=torch.zeros_like(self.flat))

    def copy(self, dtype: Any = None) -> Weights:
        return TorchWeights(
            self.parameters, flat=self.flat.clone(), frozen=self.frozen, step=self.step
        )

    def in_numpy(self) -> Weights:
        frozen = {name: to_numpy(x) for name, x in self.frozen.items()}
        return Weights(self.parameters, flat=to_numpy(self.flat), frozen=frozen, step=self.step)

    def assign(self, other: Weights) -> None:
        self.flat.copy_(torch.as_tensor(other.flat))
        self.step = other.step


class Torch(TorchOps, Engine):
    """`load_engine` makes a subclass with these settings."""

    device: ClassVar[torch.device] = torch.device("cpu")
    bfloat16: ClassVar[bool] = False  # for training's products; evaluation stays float32
    compiles = False
    notify: Callable[[str], None]

    adam = staticmethod(updates.adam)
    nesterov = staticmethod(updates.nesterov)
    descend = staticmethod(updates.descend)
    muon_batch = 1 << 26  # a GPU would rather have few calls

    def __init__(self, weights: Weights) -> None:
        Engine.__init__(self, self.adopt(weights))
        tensors: dict[str, Any] = self.arrays
        flat = torch.as_tensor(self.weights.flat)
        TorchOps.__init__(self, tensors, flat)
        # The same memory again, for the passes that autograd is to follow.
        leaves = {x.name: tensors[x.name].detach().requires_grad_() for x in self.weights.spans}
        self.learner = TorchOps(tensors | leaves, flat)
        self.learner.training, self.learner.weights = True, self.weights
        self.compiled: dict[object, Callable[..., torch.Tensor]] = {}

    @classmethod
    def reads_in_place(cls, weights: Weights) -> bool:
        return cls.device.type == "cpu" and weights.flat.dtype.name != "bfloat16"

    @classmethod
    def adopt(cls, weights: Weights) -> Weights:
        if isinstance(weights, TorchWeights):
            return weights

        def tensor(array: Array) -> torch.Tensor:
            if array.dtype.name == "bfloat16":  # PyTorch does not know NumPy's
                return tensor(array.view("int16")).view(torch.bfloat16)
            return torch.as_tensor(array, device=cls.device)

        frozen = {name: tensor(array) for name, array in weights.frozen.items()}
        return TorchWeights(
            weights.parameters, flat=tensor(weights.flat), frozen=frozen, step=weights.step
        )

    @classmethod
    def mixed_precision(cls) -> Any:
        return torch.autocast(cls.device.type, torch.bfloat16, enabled=cls.bfloat16)

    @classmethod
    def orthogonalise(cls, matrices: torch.Tensor) -> torch.Tensor:
        with cls.mixed_precision():
            return updates.orthogonalise(matrices)

    def differentiate(
        self,
        loss: Loss,
        batch: Batch,
        into: Weights | Receiver,
        dropout: DropoutState,
        replay: bool = False,
    ) -> float:
        self.learner.begin_pass()
        self.learner.dropout_rate, self.learner.auxiliary = dropout.rate, ()
        self.learner.seeds = [dropout.seed % 2**32, *dropout.rows_before]
        sequences = batch.inputs.sequences
        # Compiled code is for one shape, so it serves only windows of running text.
        compiles = self.compiles and sequences.even_length and not (batch.source or batch.named)
        if compiles and not replay:
            self.compiles = compiles = False
            self.notify("torch.compile is off: the model has code of yours, which runs every step.")
        if not compiles:
            return self.backpropagate(lambda: unwrap(loss(self.learner, batch)), into)
        key = loss, len(sequences), sequences.even_length
        if key in self.compiled:
            return self.backpropagate(lambda: self.compiled[key](batch), into)
        began, self.compiled[key] = time.monotonic(), self.compile(loss, sequences)
        try:
            return self.backpropagate(lambda: self.compiled[key](batch), into)
        except RuntimeError as error:  # no compiler, say, or too old a GPU
            self.compiles, cause = False, str(error).strip().split("\n")[0]
            self.notify(f"torch.compile failed ({cause}). Training goes on without it.")
            return self.differentiate(loss, batch, into, dropout)
        finally:
            compiling.seconds += time.monotonic() - began

    def backpropagate(self, forward: Callable[[], torch.Tensor], into: Weights | Receiver) -> float:
        with torch.enable_grad(), self.mixed_precision():
            result = forward()
        names = [x.name for x in self.weights.spans]  # in the flat array's order
        leaves = [self.learner.parameters[name] for name in names]
        grads: Sequence[Any] = torch.autograd.grad(result, leaves, materialize_grads=True)
        if isinstance(into, Weights):
            torch.cat([grad.flatten() for grad in grads], out=torch.as_tensor(into.flat))
        else:
            for name, grad in zip(names, grads, strict=True):
                into(name, grad)
        return float(result.item())

    def compile(self, loss: Loss, sequences: Sequences) -> Callable[[Batch], torch.Tensor]:
        """The compiler must see only tensors change, and no NumPy at all."""
        ops, layout = self.learner, Sequences(sequences.lengths)
        tensor: Callable[[Any], Any] = partial(torch.as_tensor, device=self.device)
        vars(layout).update(
            positions=tensor(sequences.positions), even_length=sequences.even_length
        )
        compiled = torch.compile(
            lambda ids, labels: unwrap(loss(ops, Batch(Tokens(ids, layout), labels))), dynamic=False
        )

        def run(batch: Batch) -> torch.Tensor:
            ops.seeds = tensor(ops.seeds)
            result: torch.Tensor = compiled(tensor(batch.inputs.ids), tensor(batch.labels))
            return result

        return run
