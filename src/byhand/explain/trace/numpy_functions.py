"""The NumPy functions that `explain` can follow, each written with the primitives of traced.py."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from byhand.engines.plain.activations import erf
from byhand.explain.trace.traced import (
    Constant,
    Cumulative,
    Elementwise,
    Masked,
    Product,
    Rearranged,
    Reduced,
    Traced,
    Transposed,
    as_index,
    traced,
    untraceable,
)

# The terminal, the pages and spreadsheets all have these.
COMPARISONS = "greater greater_equal less less_equal equal not_equal"
ELEMENTWISE = "add subtract divide negative power sqrt exp log log2 log10 maximum minimum absolute"
ELEMENTWISE += f" sign floor ceil sin cos tan arctan sinh cosh tanh log1p expm1 {COMPARISONS}"
MOVES = "reshape ravel squeeze expand_dims swapaxes moveaxis broadcast_to atleast_1d atleast_2d"
MOVES += " repeat tile roll flip diagonal take take_along_axis"
CHOICES = "argsort argpartition argmin nonzero flatnonzero searchsorted any all isfinite isnan"


def elementwise(function: Any, *operands: Any) -> Traced:
    return Elementwise(function, operands)


def multiply(*factors: Any) -> Traced:
    """A factor of exactly 1 is not worth writing."""
    others = [x for x in map(traced, factors) if not (isinstance(x, Constant) and x.is_one())]
    return others[0] if len(others) == 1 else Elementwise(np.multiply, factors)


def where(condition: Any, yes: Any, no: Any) -> Traced:
    kind = Elementwise if isinstance(condition, Traced) else Masked
    return kind(np.where, (condition, yes, no))


def is_true_or_false(x: Traced) -> bool:
    return isinstance(x, Elementwise) and x.operation in COMPARISONS.split()


def astype(x: Traced, dtype: Any) -> Traced:
    if is_true_or_false(x):
        return x if np.dtype(dtype) == np.bool_ else where(x, 1.0, 0.0)
    if np.dtype(dtype).kind != "f":
        raise untraceable(f"a change of type to {np.dtype(dtype)}")
    return x


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def reduced(function: str, x: Traced, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = astype(x, float)
    axes = sorted(normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim))
    if function == "argmax" and len(axes) > 1:
        return Reduced(function, x.reshape(-1), 0, False)
    for each in reversed(axes):
        x = Reduced(function, x, each, keepdims)
    return x


def mean(x: Traced, axis: Any = None, *, keepdims: bool = False, ddof: int = 0) -> Any:
    total = reduced("sum", x, axis, keepdims=keepdims)
    return total / (x.size // total.size - ddof)


def variance(x: Traced, axis: Any = None, **options: Any) -> Any:
    return mean((x - mean(x, axis, keepdims=True)) ** 2, axis, **options)


def norm(x: Traced, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and not (ord == 2 and (isinstance(axis, int) or x.ndim == 1)):
        raise untraceable("a norm other than the Euclidean")
    return np.sqrt(reduced("sum", x**2, axis, keepdims=keepdims))


def cumsum(x: Traced, axis: int | None = None) -> Any:
    if x.ndim == 1 or axis is None:
        return Cumulative(x.reshape(-1))
    earlier = Constant(np.tri(x.shape[axis]), "lower triangle")
    return matmul(earlier, x.swapaxes(axis, -2)).swapaxes(axis, -2)


def matmul(left: Any, right: Any) -> Any:
    left, right = traced(left), traced(right)
    if right.ndim == 1:
        return matmul(left, right[:, None])[..., 0]
    return Product(left[None], right)[..., 0, :] if left.ndim == 1 else Product(left, right)


def dot(left: Any, right: Any) -> Any:
    if np.ndim(right) > 2:
        raise untraceable("np.dot with more than two axes on the right")
    return matmul(left, right) if np.ndim(left) and np.ndim(right) else left * right


def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    """Each operand gets an axis for every letter. Then they are multiplied, and summed."""
    left, arrow, kept = subscripts.replace(" ", "").partition("->")
    inputs, dots = left.split(","), "αβγδεζ"  # letters for the axes that ... stands for
    counts = [np.ndim(x) - len(y.replace("...", "")) for x, y in zip(operands, inputs, strict=True)]
    inputs = [x.replace("...", dots[:n][::-1]) for x, n in zip(inputs, counts, strict=True)]
    if not arrow:
        kept = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    kept = kept.replace("...", dots[: max(counts)][::-1])
    letters = list(dict.fromkeys(kept + "".join(inputs)))

    def aligned(x: Traced, own: str) -> Traced:
        places = zip(own, x.shape, strict=True)
        shapes = [[n if a == letter else 1 for a in letters] for letter, n in places]
        return x[tuple(np.arange(math.prod(shape)).reshape(shape) for shape in shapes)]

    product = reduce(multiply, map(aligned, map(traced, operands), inputs))
    return reduced("sum", product, tuple(range(len(kept), len(letters))))


def moved(function: Any, x: Any, *arguments: Any, **options: Any) -> Traced:
    arguments = tuple(map(as_index, arguments))
    options = {name: as_index(value) for name, value in options.items()}
    result = Rearranged(lambda x: function(x, *arguments, **options), [x])
    is_same = function in (np.reshape, np.broadcast_to, np.atleast_2d) and result.shape == x.shape
    return x if is_same else result


def transpose(x: Traced, axes: Any = None) -> Traced:
    return Transposed(x) if x.ndim == 2 and axes is None else moved(np.transpose, x, axes)


def joined(function: Any, parts: Any, *axis: int, **options: int) -> Traced:
    is_last = function is np.stack and (*axis, *options.values()) == (np.ndim(parts[0]),)
    how = "interleave" if is_last and len(parts) == 2 else "join"
    return Rearranged(lambda *x: function(x, *axis, **options), parts, how)


def split(function: Any, x: Traced, places: Any, axis: int = 0) -> list[Traced]:
    return [x.take(part, axis) for part in function(np.arange(x.shape[axis]), places)]


def pad(x: Traced, widths: Any, mode: str = "constant", constant_values: float = 0) -> Any:
    if mode != "constant":
        raise untraceable(f"np.pad with mode {mode}")
    inside = np.pad(np.ones(x.shape, bool), widths)

    def move(cells: Any, filler: Any) -> Any:
        return np.where(inside, np.pad(cells, widths), filler)

    return Rearranged(move, [x, constant_values], "pad")


def triangle(function: Any, x: Traced, k: int = 0) -> Traced:
    return where(function(np.ones(x.shape[-2:], bool), k), x, 0)


def chosen(function: Any, *arguments: Any, **options: Any) -> Any:
    return function(*map(as_index, arguments), **options)


def like(function: Any, x: Traced, *arguments: Any, **options: Any) -> Any:
    return function(np.empty(x.shape), *arguments, **options)


def each(implementation: Callable[..., Any], names: str) -> dict[Any, Callable[..., Any]]:
    return {getattr(np, x): partial(implementation, getattr(np, x)) for x in names.split()}


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **each(elementwise, ELEMENTWISE),
    **each(moved, MOVES),
    **each(chosen, CHOICES),
    **each(joined, "concatenate stack hstack vstack"),
    **each(split, "split array_split"),
    **each(triangle, "tril triu"),
    **each(like, "zeros_like ones_like full_like shape ndim size"),
    erf: partial(elementwise, erf),
    np.multiply: multiply,
    np.square: lambda x: x**2,
    np.reciprocal: lambda x: 1 / x,
    np.exp2: lambda x: 2**x,
    np.fabs: np.absolute,
    np.logaddexp: lambda a, b: np.maximum(a, b) + np.log1p(np.exp(-abs(a - b))),
    **dict.fromkeys([np.logical_and, np.bitwise_and], lambda a, b: where(a, b, 0) > 0),
    **dict.fromkeys([np.logical_or, np.bitwise_or], lambda a, b: where(a, 1, b) > 0),
    **dict.fromkeys([np.logical_not, np.invert], lambda a: where(a, 0, 1) > 0),
    np.where: where,
    np.clip: clip,
    np.astype: astype,
    np.copy: lambda x: x,
    np.sum: partial(reduced, "sum"),
    np.max: partial(reduced, "max"),
    np.min: lambda x, *axis, **options: -reduced("max", -x, *axis, **options),
    np.argmax: partial(reduced, "argmax"),
    np.mean: mean,
    np.var: variance,
    np.std: lambda *arguments, **options: np.sqrt(variance(*arguments, **options)),
    np.linalg.norm: norm,
    np.cumsum: cumsum,
    np.matmul: matmul,
    np.dot: dot,
    np.outer: lambda a, b: np.reshape(a, (-1, 1)) * np.reshape(b, (1, -1)),
    np.vecdot: lambda a, b: (a * b).sum(-1),
    np.einsum: einsum,
    np.transpose: transpose,
    np.sort: lambda x, axis=-1: np.take_along_axis(x, np.argsort(x, axis), axis),
    np.pad: pad,
}
