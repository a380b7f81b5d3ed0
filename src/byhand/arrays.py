"""The array types that every part shares: numbers, packed sequences and a model's weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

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
        return length * bool(even.all())

    @cached_property
    def real(self) -> Array:
        """[sequences, longest]: the padding mask, True at a token and False past the end."""
        return np.arange(self.lengths.max(initial=1)) < self.lengths[:, None]

    @cached_property
    def grid(self) -> Array:
        """[sequences, longest]: the row of each token. Padding points at row 0."""
        rows: Array = (self.starts[:, None] + np.arange(self.real.shape[1])) * self.real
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


@dataclass(frozen=True)
class Batch:
    """What the model reads, and the token that it should predict at each position."""

    inputs: Tokens
    labels: Array
    source: Tokens | None = None  # what a translator's encoder reads

    @cached_property
    def scored(self) -> int:
        return int(np.count_nonzero(self.labels != IGNORED))

    def arrays(self) -> list[Array]:
        """All of the batch that an op may read."""
        found = [self.labels]
        for tokens in filter(None, (self.inputs, self.source)):
            where = tokens.sequences
            found += [tokens.ids, where.starts, where.lengths, where.positions]
        return found


# What a parameter does decides how it starts and how it is updated.
# A "projection" is a matrix whose product is added to the residual stream.
Role = Literal["embedding", "output", "matrix", "projection", "gain", "bias"]


@dataclass(frozen=True)
class Parameter:
    """The declaration of a learned array. Its numbers are in `Weights`."""

    name: str
    shape: tuple[int, ...]
    role: Role

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Weights(Mapping[str, Array]):
    """An array for each parameter, all of them views of one flat array.

    Parameters of the same role and shape lie side by side, so an optimizer can update many in
    one call. Gradients and optimizer state use the same layout.
    """

    def __init__(
        self, parameters: Iterable[Parameter], dtype: DTypeLike = np.float32, flat: Any = None
    ) -> None:
        """All zeros, unless `flat` holds the numbers already."""
        self.parameters = list(parameters)
        self.spans: dict[Parameter, slice] = {}
        self.size = 0
        for parameter in sorted(self.parameters, key=lambda p: (-len(p.shape), p.role, p.shape)):
            self.spans[parameter] = slice(self.size, self.size + parameter.size)
            self.size += parameter.size
        self.flat: Array = aligned_zeros(self.size, dtype) if flat is None else flat
        self.arrays = {p.name: self.flat[self.spans[p]].reshape(p.shape) for p in self.parameters}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.parameters, None, self.flat)  # a deep copy keeps its views

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def zeros(self) -> Weights:
        return Weights(self.parameters, self.flat.dtype)

    def copy(self, dtype: DTypeLike | None = None) -> Weights:
        copy = Weights(self.parameters, dtype or self.flat.dtype)
        copy.flat[:] = self.flat
        return copy

    def in_numpy(self) -> Weights:
        """These weights or, if they are on a GPU, a copy of them."""
        return self

    def assign(self, other: Weights) -> None:
        self.flat[:] = other.in_numpy().flat


CACHE_LINE = 64  # bytes; a vector load that straddles two lines costs double


def aligned_zeros(size: int, dtype: DTypeLike) -> Array:
    spare = np.zeros(size + CACHE_LINE, dtype)
    start = -spare.ctypes.data % CACHE_LINE // spare.itemsize
    return spare[start : start + size]
