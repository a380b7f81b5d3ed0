"""What training needs of an engine, besides the ops: gradients, and the optimizers' arithmetic."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from byhand.arrays import Array, Batch, Weights
from byhand.engines.ops import Ops, Tensor

Loss = Callable[[Ops, Batch], Tensor]
Receiver = Callable[[str, Array | float], None]  # takes a parameter's name and its gradient

FITS_IN_CACHE = 1 << 22  # weights. A larger model is read from memory again for every token.
LARGE = 20_000_000  # weights. From here on, memory limits training as much as time does.


class DropoutState(NamedTuple):
    """Decides which cells dropout drops.

    A part of a batch says how many rows of the decoder and of the encoder come before its own. So
    the same cells are dropped, however the batch is shared among cores or machines.
    """

    rate: float = 0.0
    seed: int = 0
    rows_before: tuple[int, int] = (0, 0)


class Engine(Ops):
    """Runs ops on one set of weights. An engine belongs to one thread."""

    # The optimizers' arithmetic: see plain/updates.py.
    adam: ClassVar[Callable[..., None]]
    nesterov: ClassVar[Callable[..., None]]
    orthogonalise: ClassVar[Callable[..., Any]]
    descend: ClassVar[Callable[..., None]]
    add_and_measure: ClassVar[Callable[..., float]]  # if it can run in several threads

    # Muon takes matrices together while they have no more numbers than a core's own cache holds.
    muon_batch: ClassVar[int] = 1 << 16

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.weights, self.arrays = weights, weights.arrays

    def reads(self, weights: Weights) -> bool:
        """Whether it computes with the memory that these weights now have."""
        return self.arrays is weights.arrays

    @classmethod
    def reads_in_place(cls, weights: Weights) -> bool:
        """Whether it can use the weights as they are stored, without a copy."""
        return True

    @classmethod
    def adopt(cls, weights: Weights) -> Weights:
        """The weights, in the memory that this engine computes in."""
        return weights

    def release_memory(self) -> None:
        """Give back any memory that is kept from one pass for the next."""

    @abstractmethod
    def differentiate(
        self,
        loss: Loss,
        batch: Batch,
        into: Weights | Receiver,
        dropout: DropoutState,
        replay: bool = False,
    ) -> float:
        """A forward and a backward pass. Returns the loss, and writes its gradient `into`.

        A receiver is handed each trainable parameter's gradient, and may read it until it returns.
        `replay` promises that the loss does the same ops for every batch of one shape.
        """
