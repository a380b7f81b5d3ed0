"""An array that remembers how it was computed.

The plain engine is ordinary NumPy. Given these in place of arrays, the same code yields its own
formulas. Four primitives cover it: elementwise, matrix product, reduce and rearrange. Each knows
the formula of any of its cells, and how to write itself for whole matrices. It holds no values:
`compute` derives them from the steps that it refers to.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from types import EllipsisType
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from byhand.arrays import Array
from byhand.errors import ByhandError, users_line
from byhand.explain.trace.formula import Apply, Cell, Fold, Formula, Number, Pick, compact, evaluate
from byhand.explain.trace.notation import Notation, Written
from byhand.explain.trace.weights import row_blocks
from byhand.runtime.thread_pool import limit_blas


class Matrix(Protocol):
    """What a formula needs of the `Step` that it refers to."""

    is_control_flow: bool

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def value(self) -> Array: ...

    def block(self, rows: slice) -> Array: ...


Indices: TypeAlias = tuple[Array, ...]  # for each axis; they broadcast against each other
Names: TypeAlias = Callable[[Any], str]  # what to call a step
Rows: TypeAlias = slice | EllipsisType


class Traced(NDArrayOperatorsMixin):
    dtype = np.dtype(np.float64)
    operation: str  # the name of its rule in a `Notation`
    on_demand = False  # it is a step that stores no values, so it should be read in blocks
    functions: ClassVar[Mapping[Any, Callable[..., Any]]]  # see numpy_functions.py

    def __init__(self, shape: tuple[int, ...], *parts: Traced) -> None:
        self.shape, self.ndim, self.parts = shape, len(shape), parts

    def compute(self, rows: Rows = ...) -> Array:
        """The values of self[rows]."""
        raise NotImplementedError

    def formula(self, index: Indices) -> Formula:
        """The formula of the cells self[index]."""
        raise NotImplementedError

    def write(self, notation: Notation, names: Names) -> Written:
        """The formula for the whole array."""
        return notation.apply(self.operation, [x.write(notation, names) for x in self.parts])

    def nodes(self) -> Iterator[Traced]:
        yield self
        for part in self.parts:
            yield from part.nodes()

    def leaves(self) -> list[Stored]:
        """The steps that it is computed from."""
        return [node for node in self.nodes() if isinstance(node, Stored)]

    def broadcast_formula(self, index: Indices) -> Formula:
        zero, own = np.zeros((1,) * index[0].ndim, int), index[len(index) - self.ndim :]
        fitted = tuple(i if size > 1 else zero for i, size in zip(own, self.shape, strict=True))
        return self.formula(fitted or (zero,))

    def concrete(self) -> Array:
        """The bare numbers, for code that goes on to choose indices or a branch by them."""
        for leaf in self.leaves():
            for step in leaf.steps:
                step.is_control_flow = True
        return self.compute()

    # What follows is NumPy's interface.

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        # x += y gives x a new value, as x + y would.
        if options.get("out", (None,))[0] is inputs[0]:
            del options["out"]
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.__array_function__(function, (), inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function not in self.functions:
            raise untraceable(function.__name__)
        try:
            return self.functions[function](*arguments, **options)
        except TypeError as error:
            raise untraceable(f"{function.__name__} with these arguments") from error

    def __getattr__(self, name: str) -> Any:
        """x.mean(…) is np.mean(x, …), and so on."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        function: Any = getattr(np, {"flatten": "ravel"}.get(name, name), None)
        if name == "sort" or function not in self.functions:  # x.sort() works in place
            raise untraceable(f"an array's {name}")
        return partial(function, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("byhand."):
            raise untraceable("numbers that are copied into an ordinary array, as by np.asarray")
        return np.asarray(self.compute(), dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        raise untraceable("a change in place, where np.where or np.concatenate would do")

    def __float__(self) -> float:
        raise untraceable("a cell that is turned into a Python number")

    def __bool__(self) -> bool:
        return bool(self.concrete())

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[row] for row in range(len(self)))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def all(self) -> bool:
        return bool(self.compute().all())

    def __getitem__(self, index: Any) -> Traced:
        index = tuple(map(as_index, index)) if isinstance(index, tuple) else as_index(index)
        how = ""
        if isinstance(index, np.ndarray) and index.ndim == 1:
            how = "rows" if self.ndim > 1 else "chosen"
        return Rearranged(lambda x: x[index], [self], how)

    def reshape(self, *shape: Any) -> Traced:
        moved = Rearranged(lambda x: x.reshape(*shape), [self])
        return self if moved.shape == self.shape else moved

    def transpose(self, *axes: Any) -> Any:
        if len(axes) == 1:  # x.transpose((1, 0)) is x.transpose(1, 0)
            return self.functions[np.transpose](self, axes[0])
        return self.functions[np.transpose](self, axes or None)

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        return self.functions[np.astype](self, dtype)  # type: ignore[no-any-return]

    @property
    def mT(self) -> Traced:  # noqa: N802
        return Transposed(self)

    T = property(transpose)


def as_index(x: Any) -> Any:
    return x.concrete() if isinstance(x, Traced) else x


def untraceable(what: str) -> ByhandError:
    return ByhandError(
        f"{users_line()}: explain cannot follow {what}. Write the op with arithmetic, np.where, "
        "sums, products and indexing, as docs/laboratory.md lists them. It trains as it is."
    )


def traced(x: Any) -> Traced:
    return x if isinstance(x, Traced) else Constant(x)


class Constant(Traced):
    """Numbers that do not depend on the weights."""

    def __init__(self, value: Any, name: str = "") -> None:
        self.value, self.name = np.asarray(value), name
        super().__init__(self.value.shape)

    def compute(self, rows: Rows = ...) -> Array:
        return self.value[rows]

    @cached_property
    def is_one_hot(self) -> bool:
        return bool(((self.value == 0) | (self.value == 1)).all())

    def is_one(self) -> bool:
        return not self.name and self.value.size == 1 and self.value.item() == 1

    def formula(self, index: Indices) -> Formula:
        return Number(compact(np.atleast_1d(self.value)[index]).astype(float))

    def write(self, notation: Notation, names: Names) -> Written:
        if not self.name and self.value.size == 1:
            return notation.constant(self.value.item())
        return notation.name(self.name or "constant")


class Stored(Traced):
    """The cells of some steps, one after another: of one step, or of the same step in each head."""

    def __init__(self, steps: Sequence[Matrix], value: Array | None) -> None:
        """Without a value, it is a large parameter, or that parameter's gradient or update."""
        super().__init__(steps[0].shape if value is None else value.shape)
        self.steps, self.value, self.on_demand = steps, value, value is None

    def compute(self, rows: Rows = ...) -> Array:
        if self.value is not None:
            return self.value[rows]
        return self.steps[0].value if rows is ... else self.steps[0].block(rows)

    def formula(self, index: Indices) -> Formula:
        if self.ndim == 4 and len(self) > 1:  # each head's step has one sequence under another
            index = index[0], index[1], index[0] * self.shape[2] + index[2], index[3]
        if self.ndim == 3:  # [tokens, heads, width] is stored as one row for each token
            index = index[0], index[1] * self.shape[2] + index[2]
        rows, columns = index[-2:] if self.ndim > 1 else (compact(index[0] * 0), index[0])
        heads = index[1] if self.ndim == 4 else np.zeros(1, int)
        return pick(heads, lambda head: Cell(self.steps[head], rows, columns))

    def write(self, notation: Notation, names: Names) -> Written:
        return notation.name(names(self.steps[0]))


class Elementwise(Traced):
    def __init__(self, function: Any, operands: Sequence[Any]) -> None:
        self.function, self.operation = function, function.__name__
        parts = [traced(x) for x in operands]
        super().__init__(np.broadcast_shapes(*(x.shape for x in parts)), *parts)

    def compute(self, rows: Rows = ...) -> Array:
        values = []
        for x in self.parts:
            is_broadcast = x.ndim < self.ndim or x.shape[:1] != self.shape[:1]
            values.append(x.compute(... if is_broadcast else rows))
        return np.asarray(self.function(*values))

    def formula(self, index: Indices) -> Formula:
        return Apply(self.operation, tuple(x.broadcast_formula(index) for x in self.parts))


class Masked(Elementwise):
    """np.where, with a condition that does not depend on the weights."""

    def formula(self, index: Indices) -> Formula:
        condition, *choices = (x.broadcast_formula(index) for x in self.parts)
        assert isinstance(condition, Number)
        return pick(1 - condition.values.astype(int), choices.__getitem__)

    def write(self, notation: Notation, names: Names) -> Written:
        return notation.apply("mask", [x.write(notation, names) for x in self.parts[1:]])


class Product(Traced):
    operation = "matmul"

    def __init__(self, left: Traced, right: Traced) -> None:
        outer = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        super().__init__((*outer, *left.shape[-2:-1], *right.shape[1:][-1:]), left, right)
        self.left, self.right = left, right

    def compute(self, rows: Rows = ...) -> Array:
        left, right = self.left, self.right
        if not left.ndim == right.ndim == 2:
            return np.asarray(left.compute() @ right.compute())[rows]
        x = left.compute(rows)
        weight = right.source if isinstance(right, Transposed) else right
        if not weight.on_demand:
            return np.asarray(x @ right.compute())
        # With few tokens, each block's product is done before BLAS could wake its threads.
        with limit_blas(1) if len(x) < 256 else nullcontext():
            if weight is not right:  # x Wᵀ, by rows of W
                return np.hstack([x @ weight.compute(part).T for part in row_blocks(*weight.shape)])
            total = np.zeros((len(x), weight.shape[1]))  # x W = Σ x[:, part] W[part]
            for part in row_blocks(len(weight), weight.shape[1], at_least=total.size):
                total += x[:, part] @ weight.compute(part)
            return total

    def formula(self, index: Indices) -> Formula:
        *outer, row, column = (i[..., None] for i in index)
        terms, count = _terms(index, self.left.shape[-1])
        if isinstance(self.left, Constant) and self.left.is_one_hot and self.ndim == 2:
            # Ones and zeros only choose which rows to add, so the other terms are left out.
            chosen = self.left.value[index[0]] == 1
            terms = np.argsort(~chosen, stable=True)[..., : max(1, chosen.sum(-1).max())]
            counts = chosen.sum(-1)
            if not counts.any():
                return Number(counts * 0.0)
            return Fold("sum", (self.right.formula((terms, column)),), counts)
        left = self.left.broadcast_formula((*outer, row, terms))
        right = self.right.broadcast_formula((*outer, terms, column))
        return Fold("sum", (Apply("multiply", (left, right)),), count)


class Reduced(Traced):
    def __init__(self, operation: str, operand: Traced, axis: int, keepdims: bool) -> None:
        self.operation, self.operand, self.axis = operation, operand, axis % operand.ndim
        before, after = operand.shape[: self.axis], operand.shape[self.axis + 1 :]
        super().__init__((*before, 1, *after) if keepdims else (*before, *after), operand)

    def compute(self, rows: Rows = ...) -> Array:
        reduced = getattr(self.operand.compute(), self.operation)(self.axis)
        return np.reshape(reduced, self.shape)[rows]

    def formula(self, index: Indices) -> Formula:
        terms, count = _terms(index, self.operand.shape[self.axis])
        inner = [i[..., None] for i in index[: self.ndim]]
        if self.ndim == self.operand.ndim:  # keepdims
            del inner[self.axis]
        inner.insert(self.axis, terms)
        return Fold(self.operation, (self.operand.formula(tuple(inner)),), count)


class Cumulative(Traced):
    """The running totals of a vector."""

    operation = "running total"

    def __init__(self, operand: Traced) -> None:
        super().__init__(operand.shape, operand)
        self.operand = operand

    def compute(self, rows: Rows = ...) -> Array:
        return self.operand.compute().cumsum()[rows]

    def formula(self, index: Indices) -> Formula:
        terms, _ = _terms(index, index[0].max() + 1)
        return Fold("sum", (self.operand.formula((terms,)),), index[0] + 1)


class Transposed(Traced):
    operation = "transpose"

    def __init__(self, source: Traced) -> None:
        super().__init__((*source.shape[:-2], *source.shape[-2:][::-1]), source)
        self.source = source

    def compute(self, rows: Rows = ...) -> Array:
        return np.matrix_transpose(self.source.compute())[rows]

    def formula(self, index: Indices) -> Formula:
        return self.source.formula((*index[:-2], index[-1], index[-2]))


class Rearranged(Traced):
    """Cells that are moved, copied or chosen, with no arithmetic.

    To learn where each cell came from, the same NumPy call is made on the cells' indices.
    """

    def __init__(
        self, move: Callable[..., Array], sources: Sequence[Any], how: str = "", name: str = ""
    ) -> None:
        self.move, self.how, self.name = move, how, name
        self.parts = tuple(map(traced, sources))
        super().__init__(self.moved([False] * len(sources)).shape, *self.parts)

    def moved(self, marks: Sequence[Any]) -> Array:
        """The same move, on a mark for each source. Broadcasting keeps those from taking memory."""
        return np.asarray(self.move(*map(np.broadcast_to, marks, (x.shape for x in self.parts))))

    def compute(self, rows: Rows = ...) -> Array:
        if self.how == "rows" and self.parts[0].on_demand:  # read only those rows of the table
            formula = self.formula(np.indices(self.shape, sparse=True))
            return np.broadcast_to(evaluate(formula), self.shape)[rows]
        return np.asarray(self.move(*(x.compute() for x in self.parts)))[rows]

    def formula(self, index: Indices) -> Formula:
        count = len(self.parts)
        which = compact(np.atleast_1d(self.moved(range(count)))[index])

        def from_source(source: int) -> Formula:
            x, own = self.parts[source], []
            for axis in np.indices(x.shape, sparse=True):
                marks = [axis if n == source else 0 for n in range(count)]
                found = np.atleast_1d(self.moved(marks))[index]
                # A cell from another source is never picked here, so any of this one's will do.
                picked = np.broadcast_to(which == source, found.shape)
                own.append(compact(np.where(picked, found, found[picked][0])))
            return x.formula(tuple(own) or (which * 0,))

        return pick(which, from_source)

    def write(self, notation: Notation, names: Names) -> Written:
        if self.name:
            return notation.name(self.name)
        written = [x.write(notation, names) for x in self.parts]
        if self.how == "join":
            written = [Written(notation.listed(written))]
        return notation.apply(self.how, written) if self.how else written[0]


def pick(which: Array, option: Callable[[int], Formula]) -> Formula:
    """The formula option(n) for the cells where `which` is n."""
    which = compact(which)
    used = np.flatnonzero(np.bincount(which.ravel()))
    options = tuple(option(int(n)) for n in used)
    return options[0] if len(used) == 1 else Pick(used.searchsorted(which), options)


def _terms(index: Indices, length: int) -> tuple[Array, Array]:
    """The index of a sum's terms, along a new last axis, and their count."""
    ones = (1,) * index[0].ndim
    return np.arange(length).reshape(*ones, length), np.full(ones, length)
