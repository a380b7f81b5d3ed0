"""A model as an `nn.Module`, for use in PyTorch programs."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from byhand.arrays import Sequences, Tokens, Weights
from byhand.engines.pytorch.ops import TorchOps, unwrap
from byhand.errors import ByhandError
from byhand.model.transformer import Transformer
from byhand.own_code import OwnCode

Ids = Tensor | Sequence[int] | Sequence[Tensor | Sequence[int]]


class Part(nn.Module):
    """Holds the parameters whose names begin alike."""


class TorchTransformer(nn.Module):
    """Its parameters are a copy of the model's, under the same names."""

    def __init__(self, transformer: Transformer, weights: Weights) -> None:
        if not transformer.config.output_layer:
            raise ByhandError("The model has no output layer, so it gives no logits.")
        super().__init__()
        self.transformer, self.names = transformer, list(weights)
        self.has_own_code = not OwnCode(transformer).allows_replay
        self.training_step = weights.step  # what a block of the user's reads as ops.training_step
        self.auxiliary_loss: Tensor | float = 0.0  # from such a block, in the last forward pass
        weights.widen()  # so that they can take the trained copy back without rounding it
        for name, array in weights.items():
            *path, last = name.split(".")
            owner: nn.Module = self
            for part in path:
                if not hasattr(owner, part):
                    owner.add_module(part, Part())
                owner = owner.get_submodule(part)
            tensor = torch.from_numpy(array.astype("float32"))
            owner.register_parameter(last, nn.Parameter(tensor, name not in weights.frozen))

    def forward(self, ids: Ids, source: Ids | None = None) -> Tensor:
        """[sequences, tokens] → [sequences, tokens, vocabulary], or the same for one sequence.

        Sequences of unequal length come as a list. Their logits are then padded with zeros.
        """
        if (source is None) != (self.transformer.encoder is None):
            raise ByhandError("Give the source's ids for a translator, and only for one.")
        ops = TorchOps(
            {name: attrgetter(name)(self) for name in self.names}, next(self.parameters())
        )
        ops.training, ops.weights = self.training, Weights([], step=self.training_step)
        tokens, single = self.packed(ids)
        encoded = self.transformer.encode(ops, None if source is None else self.packed(source)[0])
        logits = unwrap(self.transformer.logits(ops, tokens, encoded))
        self.auxiliary_loss = sum(weight * unwrap(x).mean() for _, x, weight in ops.auxiliary)
        if single:
            return logits
        rows = logits.split(tokens.sequences.lengths.tolist())  # type: ignore[no-untyped-call]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)

    def packed(self, ids: Ids) -> tuple[Tokens, bool]:
        """The tokens, and whether they came as one sequence alone."""
        single = torch.as_tensor(ids[0]).ndim == 0
        rows = [torch.as_tensor(row) for row in ([ids] if single else ids)]
        if (longest := max(map(len, rows))) > (context := self.transformer.config.context):
            raise ByhandError(f"The model reads 1 to {context} tokens at once, not {longest:,}.")
        joined: Any = torch.cat(rows)
        if self.has_own_code:  # which reads `ops.ids` in NumPy
            joined = joined.numpy(force=True)
        return Tokens(joined, Sequences([len(row) for row in rows])), single
