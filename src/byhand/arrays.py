"""The array types that every part shares: numbers, packed sequences and a model's weights."""

from __future__ import annotations

import math
import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from byhand.errors import ByhandError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

IGNORED = -1  # the label of a position that is left out of the loss


class Sequences:
    """Where each sequence lies among the rows of a matrix.

    A batch is one matrix with a row for each token, one sequence after another. Only attention
    needs to know where they begin and end, so no other op ever works on padding.
    """

    def __init__(self, lengths: ArrayLike, starts: Array | None = None) -> None:
        self.lengths: Array = np.asarray(lengths, np.int64)
        self.starts: Array = self.lengths.cumsum() - self.lengths if starts is None else starts

    def __len__(self) -> int:
        return len(self.lengths)

    def only(self, which: Array) -> Sequences:
        """Some of the sequences, still among the same rows."""
        return Sequences(self.lengths[which], self.starts[which])

    @cached_property
    def even_length(self) -> int:
        """The length of every sequence, if all are alike and back to back. Otherwise 0."""
        length = int(self.lengths[0])
        even = (self.lengths == length) & (self.starts == length * np.arange(len(self)))
        return length if even.all() else 0

    @cached_property
    def real(self) -> Array:
        """[sequences, longest]: the padding mask, True at a token and False past the end."""
        return np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]

    @cached_property
    def grid(self) -> Array:
        """[sequences, longest]: the row of each token. Padding points at the first token."""
        rows = self.starts[:, None] + np.arange(self.real.shape[1])
        return np.where(self.real, rows, self.starts[0])  # row 0 of a KV cache may hold anything

    @property
    def rows(self) -> Array:
        """[tokens]: the row of each token."""
        rows: Array = self.grid[self.real]
        return rows

    @cached_property
    def positions(self) -> Array:
        """[tokens]: each token's place in its own sequence."""
        return np.ascontiguousarray(self.real.nonzero()[1])


@dataclass(frozen=True)
class Tokens:
    """Token ids, packed: sequence after sequence, with no padding."""

    ids: Array
    sequences: Sequences

    @classmethod
    def pack(cls, sequences: Iterable[ArrayLike]) -> Tokens:
        arrays = [np.asarray(ids, np.int64) for ids in sequences]
        return cls(np.concatenate(arrays), Sequences([len(ids) for ids in arrays]))

    def unpacked(self) -> list[list[int]]:
        return [ids.tolist() for ids in np.split(self.ids, self.sequences.starts[1:])]


@dataclass(frozen=True)
class Batch:
    """What the model reads, and the token that it should predict at each position."""

    inputs: Tokens
    labels: Array
    source: Tokens | None = None  # what a translator's encoder reads
    # For an objective: weights, say, or another model's log probabilities. Each is [tokens, k].
    named: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, array in self.named.items():
            if array.ndim != 2 or len(array) != len(self.labels):
                raise ByhandError(
                    f"The batch's {name} is {array.shape}. It must be a matrix with a row for each "
                    f"of the {len(self.labels)} tokens."
                )

    @cached_property
    def scored(self) -> int:
        return int(np.count_nonzero(self.labels != IGNORED))

    def arrays(self) -> list[Array]:
        """All of the batch that an op may read."""
        found = [self.labels, *self.named.values()]
        for tokens in filter(None, (self.inputs, self.source)):
            sequences = tokens.sequences
            found += [tokens.ids, sequences.starts, sequences.lengths, sequences.positions]
        return found


# What a parameter does decides how it starts and how it is updated.
# A "projection" is a matrix whose product is added to the residual stream. What is "given" is
# the input of an exercise, and is never learned.
Role = Literal["embedding", "output", "matrix", "projection", "gain", "bias", "given"]


Storage = Literal["float64", "float32", "bfloat16", "int8"]


@dataclass(frozen=True)
class Parameter:
    """The declaration of a learned array. Its numbers are in `Weights`."""

    name: str
    shape: tuple[int, ...]
    role: Role
    trainable: bool = field(default=True, compare=False)
    storage: Storage = field(default="float32", compare=False)  # in `Weights`, how it is held
    initial: Any = field(default=None, compare=False)  # numbers to start from, if not its role's

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def in_products(self) -> bool:
        """Whether it is a matrix that products read, and not a gain, a bias or positions."""
        is_matrix = self.role in ("matrix", "projection", "embedding", "output")
        return is_matrix and len(self.shape) == 2 and not self.name.endswith("positions.weight")


# Gives some rows of a parameter, from a file or from memory.
Source: TypeAlias = Callable[[slice], Array]

PIECE = 1 << 20  # numbers


def pieces_of(parameter: Parameter) -> list[slice]:
    """Rows to read at a time. Only a table is large enough to need several pieces."""
    rows = parameter.shape[0]
    if parameter.role in ("embedding", "output"):
        rows = max(PIECE * rows // parameter.size, 1)
    return [slice(first, first + rows) for first in range(0, parameter.shape[0], rows)]


class Weights(Mapping[str, Array]):
    """An array for each parameter.

    The trainable ones are views of one flat array. Those of the same role and shape lie side by
    side, so an optimizer can update many in one call. Gradients and optimizer state have the same
    layout. Each frozen one has an array of its own, in its own format, which copies share.
    """

    def __init__(
        self,
        parameters: Iterable[Parameter],
        dtype: DTypeLike = np.float32,
        flat: Any = None,
        frozen: Mapping[str, Any] | None = None,
        step: int = 0,
    ) -> None:
        """All zeros, unless `flat` and `frozen` hold the numbers already."""
        self.parameters, self.step = list(parameters), step  # the updates that they have had
        self.size = sum(parameter.size for parameter in self.parameters)  # frozen ones included
        self.lock = threading.RLock()  # held while the storage changes, or an engine binds to it
        self.spans: dict[Parameter, slice] = {}
        start = 0
        for parameter in sorted(self.parameters, key=lambda p: (-len(p.shape), p.role, p.shape)):
            if parameter.trainable:
                self.spans[parameter] = slice(start, start + parameter.size)
                start += parameter.size
        if frozen is None:
            frozen = {p.name: np.zeros(p.shape, dtype) for p in self.parameters if not p.trainable}
        self.frozen: dict[str, Array] = dict(frozen)
        self._store(aligned_zeros(start, dtype) if flat is None else flat)

    def _store(self, flat: Array) -> None:
        arrays = {
            p.name: flat[self.spans[p]].reshape(p.shape) if p.trainable else self.frozen[p.name]
            for p in self.parameters
        }
        self.parameters = [_stored_as(p, _storage(arrays[p.name].dtype)) for p in self.parameters]
        self.arrays, self.flat = arrays, flat

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy keeps its views."""
        return type(self), (self.parameters, None, self.flat, self.frozen, self.step)

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        """Write into the parameter's own memory, which engines and optimizers go on reading."""
        array = self.arrays[name]
        if not isinstance(array, np.ndarray):
            raise ByhandError(f'{name} cannot be changed. Load the model without precision="int8".')
        if np.shape(values) not in (array.shape, ()):
            raise ByhandError(f"{name} is {array.shape}, and its new value is {np.shape(values)}.")
        array[...] = values

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def trainable(self) -> Weights:
        """The same memory, without the frozen parameters."""
        return type(self)([p for p in self.parameters if p.trainable], flat=self.flat)

    @property
    def is_int8(self) -> bool:
        """Then each matrix is frozen, and is an `Int8Matrix`, which only the fast engine reads."""
        return any(parameter.storage == "int8" for parameter in self.parameters)

    def zeros(self) -> Weights:
        """Room for a gradient, or for optimizer state: the trainable parameters only."""
        return Weights([p for p in self.parameters if p.trainable], self.flat.dtype)

    def copy(self, dtype: DTypeLike | None = None) -> Weights:
        """With a `dtype`, the frozen parameters are converted too."""
        frozen = {name: x.astype(dtype or x.dtype, copy=False) for name, x in self.frozen.items()}
        copy = Weights(self.parameters, dtype or self.flat.dtype, frozen=frozen, step=self.step)
        copy.flat[:] = self.flat
        return copy

    def freeze(self, names: Collection[str]) -> Weights:
        """New weights in which these parameters are frozen: they keep their format and memory."""
        frozen = self.frozen | {name: self[name] for name in names}
        parameters = [replace(p, trainable=p.name not in frozen) for p in self.parameters]
        new = Weights(
            parameters, np.result_type(self.flat.dtype, np.float32), None, frozen, self.step
        )
        for parameter in new.spans:
            new[parameter.name][...] = self[parameter.name]
        return new

    def widen(self) -> None:
        """Hold trainable parameters in float32 from now on. bfloat16 would round updates away."""
        with self.lock:
            if self.flat.dtype.name == "bfloat16":
                old = [self.arrays[parameter.name] for parameter in self.spans]
                wide = aligned_zeros(len(self.flat), np.float32)
                wide[:] = self.flat
                self._store(wide)
                for array in old:
                    array.flags.writeable = False  # a write to one would be lost

    def checksum(self) -> int:
        """Tells whether the numbers have changed, at the speed of reading memory."""
        total = 0
        for array in (self.flat, *self.frozen.values()):
            if array.itemsize == 1:  # an int8 matrix, which cannot be changed
                continue
            data, row = array.reshape(-1).view(np.uint8), 8 * 4093  # prime: out of step with shapes
            whole = len(data) - len(data) % row
            words = data[:whole].view(np.uint64).reshape(-1, row // 8)
            for part in (words.sum(0), words.sum(1), data[whole:]):
                total = zlib.crc32(part.data, total)
        return total

    def in_numpy(self) -> Weights:
        """These weights or, if they are on a GPU, a copy of them."""
        return self

    def assign(self, other: Weights) -> None:
        """Take the other's trainable parameters."""
        self.flat[:], self.step = other.trainable().in_numpy().flat, other.step


# Makes weights, in some format, from the parameters' numbers.
Keep: TypeAlias = Callable[[dict[Parameter, Source]], Weights]


def bfloat16() -> DTypeLike:
    import ml_dtypes  # importing it also teaches NumPy the type

    kind: DTypeLike = np.dtype(ml_dtypes.bfloat16)
    return kind


@cache
def _storage(dtype: object) -> Any:
    return str(dtype).removeprefix("torch.")


def _stored_as(parameter: Parameter, storage: Storage) -> Parameter:
    return parameter if parameter.storage == storage else replace(parameter, storage=storage)


DOT_LENGTH = 1 << 30  # BLAS, on a GPU too, counts the terms of a dot product in 32 bits


def sum_of_squares(flat: Array) -> float:
    pieces = (flat[start : start + DOT_LENGTH] for start in range(0, len(flat), DOT_LENGTH))
    return sum(float(piece @ piece) for piece in pieces)


CACHE_LINE = 64  # bytes; a vector load that straddles two lines costs double


def aligned_zeros(size: int, dtype: DTypeLike) -> Array:
    spare = np.zeros(size + CACHE_LINE, dtype)
    start = -spare.ctypes.data % CACHE_LINE // spare.itemsize
    return spare[start : start + size]
