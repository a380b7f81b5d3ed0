"""The operations that a model is made of. An engine supplies their arithmetic.

Every op takes a name, and matrices with a row for each token. The name identifies the result on
the tape, for hooks and in `explain`. One that comes again in the same pass gets _2, _3 and so on.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from byhand.arrays import IGNORED, Array, Parameter, Sequences, Tokens, Weights
from byhand.engines.hooks import Hooks
from byhand.errors import ByhandError, users_line


class Tensor:
    """An op's result: a matrix, usually [tokens, width], and the name that the tape knows it by."""

    __slots__ = ("name", "origin", "shape", "value")

    def __init__(self, name: str, value: Array, origin: object = None) -> None:
        self.name, self.origin = name, origin  # the pass that it belongs to, if only to one
        self.value = value  # on the torch engine, a torch.Tensor; `Ops.array` gives NumPy on all
        self.shape: tuple[int, ...] = tuple(value.shape)


Operand: TypeAlias = Tensor | Parameter
Term: TypeAlias = Operand | Array | float  # an array or a number has no gradient
Axis: TypeAlias = Literal[0, 1] | None  # down each column, along each row, or over all the cells
Bias: TypeAlias = Array | Operand | Callable[[Array, Array], Array]  # see `AttentionMask`
Routes: TypeAlias = Mapping[int, Array]  # for each expert that was chosen, its tokens' rows


class Cache(Protocol):
    """What layers and ops need of a `KVCache`."""

    extended: Sequences  # the rows of the sequences that this pass adds tokens to
    positions: Array  # of those tokens
    new_rows: Array

    def append(self, ops: Ops, name: str, new: Tensor) -> Tensor: ...

    def once(self, project: Callable[[], tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]: ...


class Scope(NamedTuple):
    """Where in the model an op runs."""

    stack: str = ""  # "encoder" or "decoder"; empty for the logits and the loss
    layer: int | None = None  # the block's index; None outside the blocks
    sublayer: str = "output"  # such as "input", "attention" or "final_norm"; empty in a bare block
    run: int = 1  # a block may run a sublayer several times

    def __str__(self) -> str:
        parts = self.stack, "" if self.layer is None else str(self.layer), self.sublayer
        name = ".".join(filter(None, parts))
        return name if self.run == 1 else f"{name}_{self.run}"


# Called with a key, some arrays and a function. See `Ops.replayer`.
Replayer: TypeAlias = Callable[[Hashable, list[Array], Callable[[], Tensor]], Tensor]

# Called with an op's kind, name, inputs and settings, before the op runs.
Observer: TypeAlias = Callable[[str, str, Sequence[Operand], Mapping[str, Any]], None]


def position_limit(position: int) -> int:
    """A round number above a position. A replay is right for all positions below it."""
    return max(256, 1 << position.bit_length())


def _mistake(name: str, problem: str) -> ByhandError:
    return ByhandError(f"{users_line()}: {name} {problem}.")


FROM_ANOTHER_PASS = (
    "from another pass, or from another thread's. To hand a result on to a later layer, keep it on "
    "the ops, as in ops.skip = x"
)


def unknown_parameter(name: str) -> ByhandError:
    return _mistake(name, "has no weights. Store it on its layer, or in a list or dict there")


def _row_numbers(name: str, rows: Any) -> Array:
    found = np.asarray(rows)
    if found.ndim != 1 or (found.size and found.dtype.kind not in "iu"):
        raise _mistake(name, "takes a list of row numbers. For a mask, use np.flatnonzero")
    if found.min(initial=0) < 0:
        raise _mistake(name, f"has row {found.min()}, below 0")
    return np.ascontiguousarray(found, np.int64)


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    sizes = zip(shape[::-1], to[::-1], strict=False)
    return len(shape) <= len(to) and all(size in (1, wanted) for size, wanted in sizes)


def label_count(labels: Array) -> Any:
    """How many labels the loss is the mean over. At least 1."""
    count = (labels != IGNORED).sum()
    return count + (count == 0)  # `max` would wait for a GPU


@dataclass(frozen=True)
class PositionFrequencies:
    """Sines and cosines of position / base^(2i / width), for RoPE or a positional encoding."""

    width: int
    base: float
    interleaved: bool  # in pairs, or else all the sines first
    scaling: tuple[float, ...] = ()  # RoPE scaling: a factor on each frequency
    amplitude: float = 1.0


def visible_keys(position: Any, keys: Any, rule: Sequence[int] | Array) -> tuple[Any, Any]:
    """The query at a position attends to range(first, stop) of its sequence's keys.

    This is the mask rule of every engine: NumPy runs it on arrays, and the kernels on numbers.
    """
    causal, window = rule[0], rule[1]
    first = np.maximum(position + 1 - window, 0) if window else 0
    stop = np.minimum(position + 1, keys) if causal else keys
    return first, stop


@dataclass(frozen=True, eq=False)
class AttentionMask:
    """The attention spec: which keys each query attends to, and how their scores are adjusted.

    A subclass may define any `mask`. The fast engine then uses the plain attention, and decoding
    does without the KV cache.
    """

    queries: Sequences
    keys: Sequences
    causal: bool
    window: int = 0  # a query sees back so many positions, its own included; 0 for no limit
    scale: float | None = None  # the factor on the scores, if not 1 / √d
    # What is added to the scaled scores. Either a table, [heads or 1, distances], fixed or learned,
    # whose last column serves all further distances. Or a function of the two `positions`.
    bias: Bias | None = None

    def __post_init__(self) -> None:
        if self.window < 0 or (self.scale is not None and not self.scale > 0):
            raise ByhandError(f"{users_line()}: a window or a scale must be above 0.")

    @property
    def rule(self) -> tuple[int, ...]:
        """The settings of `visible_keys`."""
        return self.causal, self.window

    @property
    def is_simple(self) -> bool:
        """Causal or not, and nothing more depends on positions."""
        return not any(self.rule[1:]) and self.bias is None

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        """Of the queries, [sequences, 1, queries, 1], and of the keys, [keys]."""
        # With a KV cache there are more keys than queries. The queries are the latest tokens.
        earlier = self.keys.lengths - self.queries.lengths
        queries = earlier[:, None] + np.arange(self.queries.real.shape[1])
        return queries[:, None, :, None], np.arange(self.keys.real.shape[1])

    def bias_cells(self, shape: Sequence[int]) -> tuple[Array, Array]:
        """For each score, [sequences, heads, queries, keys], its row and column in a bias table."""
        queries, keys = self.positions
        return np.arange(shape[0])[:, None, None], np.minimum(abs(queries - keys), shape[1] - 1)

    def computed_bias(self, heads: int, dtype: Any) -> Array:
        """[sequences or 1, heads, queries, keys], from a bias that is a function."""
        assert callable(self.bias)
        queries, keys = self.positions
        queries = queries[:1] if (queries == queries[0]).all() else queries
        bias = np.asarray(self.bias(queries, keys), dtype)
        shape = len(self.queries), heads, queries.shape[2], len(keys)
        if not _broadcasts(bias.shape, shape):
            raise ByhandError(
                f"The attention's bias is {bias.shape}, and must broadcast to {shape}: "
                "[sequences, heads, queries, keys]."
            )
        return np.broadcast_to(bias, (len(bias) if bias.ndim == 4 else 1, *shape[1:]))

    @cached_property
    def mask(self) -> Array:
        """[sequences, 1, queries, keys]: True where attention is allowed."""
        queries, keys = self.positions
        lengths = self.keys.lengths.reshape(-1, 1, 1, 1)
        first, stop = visible_keys(queries, lengths, self.rule)
        allowed: Array = (first <= keys) & (keys < stop)
        return allowed

    def allowed(self) -> Array:
        """`mask`, and never a key that is padding, whatever a subclass says."""
        mask = np.asarray(self.mask)
        if mask.dtype != bool and not ((mask == 0) | (mask == 1)).all():
            raise ByhandError(
                f"{type(self).__name__}.mask must be a property that gives an array of True where "
                "attention is allowed, and False elsewhere. To add numbers to the scores, use bias."
            )
        allowed: Array = np.logical_and(mask, self.keys.real[:, None, None, :])
        return allowed


class Ops(ABC):
    """What a layer calls. Each method checks its arguments, and `apply` runs the engine's op."""

    scope = Scope()
    hooks: Hooks | None = None
    observer: Observer | None = None
    weights = Weights([])
    training = False  # whether a backward pass will follow
    auxiliary: tuple[tuple[str, Tensor, float], ...] = ()  # the arguments of each `add_loss`

    # The tokens that the encoder or the decoder is now reading.
    ids: Array
    positions: Array
    sequences: Sequences
    cache: Cache | None = None

    def __init__(self) -> None:
        self.begin_pass(named=False)

    def begin_pass(self, named: bool = True) -> None:
        """Only gradients, hooks and `explain` need each name to be one of a kind."""
        self.named, self.origin = named, object()
        self.names: set[str] = set()
        self.sublayers: set[str] = set()
        self.renamed = "", ""  # while a sublayer runs again: its name, and its name this time

    @property
    def training_step(self) -> int:
        """How many updates the weights have had. It stays with them when they are saved."""
        return self.weights.step

    @contextmanager
    def reading(self, stack: str, tokens: Tokens, cache: Cache | None = None) -> Iterator[None]:
        """The encoder or the decoder reads these tokens, after any that are in the cache."""
        self.ids, self.sequences, self.cache = tokens.ids, tokens.sequences, cache
        self.positions = cache.positions if cache else tokens.sequences.positions
        self.scope, self.renamed = Scope(stack, None, "input"), ("", "")
        try:
            yield
        finally:
            self.scope, self.cache = Scope(), None  # or an idle engine would keep the cache alive

    def move_to(self, scope: Scope, stream: Tensor) -> None:
        """The embedding or a block has ended, and hands this residual stream on."""
        self.scope = scope

    @contextmanager
    def inside(self, sublayer: str) -> Iterator[None]:
        """The ops of a sublayer. If it has run before, they are named for where it runs now."""
        outer, renamed = self.scope, self.renamed
        own_name = sublayer.removeprefix(f"{outer.stack}.{outer.layer}.")
        self.scope = Scope(outer.stack, outer.layer, own_name)
        if self.named and sublayer in self.sublayers:
            self.scope = Scope(outer.stack, outer.layer, sublayer.rpartition(".")[2])
            while str(self.scope) in self.sublayers:
                self.scope = self.scope._replace(run=self.scope.run + 1)
            self.renamed = sublayer, str(self.scope)
        if self.named:
            self.sublayers.update([sublayer, str(self.scope)])
        yield
        self.scope, self.renamed = outer, renamed

    @contextmanager
    def hooked(self, hooks: Hooks) -> Iterator[None]:
        """Let the hooks read and replace the steps of one forward pass."""
        self.hooks, self.named, self.names, self.sublayers = hooks, True, set(), set()
        self.hooked_parameters: dict[str, Array] = {}  # each is visited once, however often used
        try:
            yield
        finally:
            self.hooks, self.named, self.hooked_parameters = None, False, {}

    def unique(self, name: str) -> str:
        """What an op is called in this pass."""
        if not self.named:
            return name
        usual, now = self.renamed
        if now and f"{name}.".startswith(f"{usual}."):
            name = now + name.removeprefix(usual)
        if name in self.weights.arrays:
            raise ByhandError(f"{users_line()}: an op and a parameter are both called {name}.")
        found, number = name, 1
        while found in self.names:
            number += 1
            found = f"{name}_{number}"
        self.names.add(found)
        return found

    def apply(self, kind: str, name: str, *inputs: Operand, **settings: Any) -> Tensor:
        """Run one op. Gradients flow back to its inputs, and not to its settings."""
        for x in inputs:
            if type(x) is Tensor and x.origin is not self.origin and x.origin is not None:
                raise _mistake(name, f"reads {x.name} {FROM_ANOTHER_PASS}")
        if self.named:
            name = self.unique(name)
        if self.observer:
            self.observer(kind, name, inputs, settings)
        return Tensor(name, self.compute(kind, name, inputs, settings), self.origin)

    @abstractmethod
    def compute(
        self, kind: str, name: str, inputs: Sequence[Operand], settings: dict[str, Any]
    ) -> Array:
        """The engine's arithmetic for one op."""

    def constant(self, name: str, array: Array) -> Tensor:
        """Bring an array into the engine. It has no gradient."""
        name = self.unique(name)
        return Tensor(name, self.from_numpy(name, array), self.origin)

    @abstractmethod
    def from_numpy(self, name: str, array: Array) -> Array:
        """The value of a constant."""

    @abstractmethod
    def array(self, x: Tensor) -> Array:
        """Take a result out of the engine."""

    def gather(self, name: str, table: Operand, rows: Array) -> Tensor:
        """table[rows]: look up embeddings, or pick out some tokens."""
        if isinstance(rows, (np.ndarray, list, range)):  # not a tensor of PyTorch's
            rows = _row_numbers(name, rows)
        return self.apply("gather", name, table, rows=rows)

    def scatter(self, name: str, x: Operand, rows: Array, length: int) -> Tensor:
        """The reverse of `gather`: so many rows of zeros, with x[i] added to row rows[i]."""
        rows = _row_numbers(name, rows)
        if len(rows) != x.shape[0] or rows.max(initial=0) >= length:
            raise _mistake(name, f"needs a row number below {length} for each of {x.shape[0]} rows")
        return self.apply("scatter", name, x, rows=rows, length=length)

    def shift(self, name: str, x: Tensor, by: int = 1) -> Tensor:
        """Each token gets the row of the one so many places before it, or zeros if none is."""
        positions = self.positions
        if by < 1 or x.shape[0] != len(positions):
            raise _mistake(name, "needs a row for each token, and shifts by 1 or more")
        if self.cache:  # the earlier rows are kept, as keys and values are
            x = self.cache.append(self, f"{name}.earlier", x)
        own = self.cache.new_rows if self.cache else np.arange(len(positions))
        return self.apply("shift", name, x, rows=np.where(positions < by, -1, own - by))

    def columns(self, name: str, x: Operand, start: int, stop: int) -> Tensor:
        """x[:, start:stop]"""
        if len(x.shape) != 2 or not 0 <= start < stop <= x.shape[1]:
            raise _mistake(name, f"cannot take columns {start}:{stop} of {x.shape}")
        return self.apply("columns", name, x, start=start, stop=stop)

    def concat(self, name: str, parts: Sequence[Operand], axis: int = 1) -> Tensor:
        """Matrices side by side or, with axis 0, one under another."""
        shapes = [x.shape for x in parts]
        matrices = axis in (0, 1) and {len(shape) for shape in shapes} == {2}
        if not matrices or len({shape[1 - axis] for shape in shapes}) > 1:
            raise _mistake(name, f"cannot join {shapes} along axis {axis}")
        return self.apply("concat", name, *parts, axis=axis)

    def route(self, name: str, scores: Tensor, k: int) -> tuple[Tensor, Routes]:
        """Send each token to the experts with its k highest scores, which are [tokens, experts].

        Returns the gates, which are the scores with the others set to 0, and the routes.
        """
        if not 1 <= k <= scores.shape[1]:
            raise _mistake(name, f"cannot choose {k} of {scores.shape[1]} experts")
        experts = (-self.array(scores)).argsort(1, "stable")[:, :k].ravel()
        rows, routes, first = experts.argsort(kind="stable") // k, {}, 0  # expert after expert
        for expert, count in enumerate(np.bincount(experts).tolist()):
            if count:
                routes[expert], first = rows[first : first + count], first + count
        return self.apply("route", name, scores, routes=routes), routes

    def combine(
        self, name: str, gates: Tensor, routes: Routes, outputs: Sequence[Tensor]
    ) -> Tensor:
        """Σ gate × output over each token's experts. There is an output for each route."""
        shapes = [x.shape for x in outputs]
        wanted = [(len(rows), *shapes[0][1:]) for rows in routes.values()] if shapes else None
        last = max(int(rows[-1]) for rows in routes.values())
        if shapes != wanted or last >= gates.shape[0] or max(routes) >= gates.shape[1]:
            raise _mistake(name, "needs the gates, and for each route an output with its rows")
        return self.apply("combine", name, gates, *outputs, routes=routes)

    def linear(self, name: str, x: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
        """x @ weight + bias"""
        if len(x.shape) != 2 or x.shape[1:] != weight.shape[:-1]:
            raise _mistake(name, f"cannot multiply {x.shape} by a matrix of {weight.shape}")
        if bias is None:
            return self.apply("linear", name, x, weight)
        return self.apply("linear", name, x, weight, bias)

    def lora(
        self, name: str, x: Tensor, weight: Parameter, bias: Parameter | None, *adapter: Parameter
    ) -> Tensor:
        """x @ weight + bias + (x @ A) @ B"""
        a, b = adapter
        frozen = self.linear(f"{name}.frozen", x, weight, bias)
        change = self.linear(f"{name}.lora_up", self.linear(f"{name}.lora_down", x, a), b)
        return self.add(name, frozen, change)

    def unembed(self, name: str, x: Operand, table: Operand) -> Tensor:
        """x @ tableᵀ: a score for each token of the vocabulary."""
        if len(x.shape) != 2 or x.shape[1:] != table.shape[1:]:
            raise _mistake(name, f"cannot compare the rows of {x.shape} and {table.shape}")
        return self.apply("unembed", name, x, table)

    def add(self, name: str, left: Term, right: Term) -> Tensor:
        return self.cell_by_cell("add", name, left, right)

    def residual(self, name: str, stream: Tensor, change: Tensor) -> Tensor:
        """Add a sublayer's result to the residual stream."""
        if self.observer:
            self.observer("residual", name, [stream, change], {})
        return self.add(name, stream, change)

    def subtract(self, name: str, left: Term, right: Term) -> Tensor:
        return self.cell_by_cell("subtract", name, left, right)

    def multiply(self, name: str, left: Term, right: Term) -> Tensor:
        return self.cell_by_cell("multiply", name, left, right)

    def divide(self, name: str, left: Term, right: Term) -> Tensor:
        return self.cell_by_cell("divide", name, left, right)

    def cell_by_cell(self, kind: str, name: str, left: Term, right: Term) -> Tensor:
        """The two broadcast, as in NumPy: a row, a column or a number stands for a matrix."""
        if not isinstance(left, (Tensor, Parameter)):
            left = self.constant(f"{name}.left", np.atleast_2d(left))
        if not isinstance(right, (Tensor, Parameter)):
            right = self.constant(f"{name}.right", np.atleast_2d(right))
        if left.shape != right.shape:
            sizes = zip(left.shape[::-1], right.shape[::-1], strict=False)
            if any(a != b and 1 not in (a, b) for a, b in sizes):
                raise _mistake(name, f"cannot {kind} {left.shape} and {right.shape}")
        return self.apply(kind, name, left, right)

    def detach(self, name: str, x: Operand) -> Tensor:
        """x, with no gradient passed back to it."""
        return self.apply("detach", name, x)

    def sum(self, name: str, x: Operand, axis: Axis = 1) -> Tensor:
        return self.reduce("sum", name, x, axis)

    def mean(self, name: str, x: Operand, axis: Axis = 1) -> Tensor:
        return self.reduce("mean", name, x, axis)

    def max(self, name: str, x: Operand, axis: Axis = 1) -> Tensor:
        return self.reduce("max", name, x, axis)

    def reduce(self, kind: str, name: str, x: Operand, axis: Axis) -> Tensor:
        """The result is a matrix of one column, one row or one cell. A vector counts as a row."""
        if axis not in (0, 1, -1, None):
            raise _mistake(name, f"takes axis 0, 1 or None, and not {axis}")
        return self.apply(kind, name, x, axis=axis and 1)  # −1 becomes 1

    def sequence_mean(self, name: str, x: Operand) -> Tensor:
        """Each token gets the mean of its sequence's rows, the later ones included."""
        if len(x.shape) != 2 or x.shape[0] != len(self.positions):
            raise _mistake(name, "needs a row for each token")
        return self.apply("sequence_mean", name, x, lengths=self.sequences.lengths)

    def softmax(self, name: str, x: Operand) -> Tensor:
        """eˣ / Σ eˣ, along each row."""
        return self.apply("softmax", name, x)

    def scale(self, name: str, x: Operand, factor: float) -> Tensor:
        return self.apply("scale", name, x, factor=factor)

    def activate(self, name: str, x: Operand, function: str) -> Tensor:
        """Apply relu, gelu, silu, sigmoid, tanh, exp, log, sqrt or the like to every number."""
        return self.apply(function, name, x)

    def layer_norm(
        self, name: str, x: Operand, gain: Operand, bias: Operand, epsilon: float
    ) -> Tensor:
        """(x − mean) / √(variance + ε) · gain + bias, along each row."""
        return self.apply("layer_norm", name, x, gain, bias, epsilon=epsilon)

    def rms_norm(self, name: str, x: Operand, gain: Operand, epsilon: float) -> Tensor:
        """x / √(mean(x²) + ε) · gain. A gain as wide as one head treats each head separately."""
        return self.apply("rms_norm", name, x, gain, epsilon=epsilon)

    def sinusoids(self, name: str, positions: Array, frequencies: PositionFrequencies) -> Tensor:
        """[positions, width]: the sine and the cosine of each position times each frequency."""
        return self.apply("sinusoids", name, positions=positions, frequencies=frequencies)

    def rotate(self, name: str, x: Operand, rope: Operand, head_width: int = 0) -> Tensor:
        """RoPE: rotate columns i and i + half of each head by an angle. rope = [sin, cos].

        If the heads are wider than `rope`, their further columns stay as they are.
        """
        if head_width <= rope.shape[1]:
            return self.apply("rotate", name, x, rope)
        return self.apply("rotate", name, x, rope, head_width=head_width, turned=rope.shape[1])

    def attend(
        self,
        name: str,
        queries: Operand,
        keys: Operand,
        values: Operand,
        heads: int,
        mask: AttentionMask,
    ) -> Tensor:
        """softmax(Q Kᵀ / √d + mask) V for each head, side by side.

        If there are fewer heads of keys and values, each serves a group of query heads.
        """
        settings: dict[str, Any] = {"heads": heads, "mask": mask}
        if values.shape[1] != keys.shape[1]:
            settings["value_width"] = values.shape[1] * queries.shape[1] // (keys.shape[1] * heads)
        if mask.bias is None or callable(mask.bias):
            return self.apply("attend", name, queries, keys, values, **settings)
        shape: tuple[int, ...] = getattr(mask.bias, "shape", ())
        if len(shape) != 2 or shape[0] not in (1, heads) or not shape[1]:
            raise ByhandError(
                f"{users_line()}: a bias is a function, or a table with {heads} rows (one for "
                f"each head) or 1, and a column for each distance. This is {mask.bias!r:.60}."
            )
        learned = [] if isinstance(mask.bias, np.ndarray) else [mask.bias]
        return self.apply("attend", name, queries, keys, values, *learned, **settings)

    @abstractmethod
    def dropout(self, name: str, x: Tensor) -> Tensor:
        """While training, zero some numbers at random and scale up the rest. Otherwise, x."""

    def loss(
        self, x: Tensor, table: Parameter, labels: Array, count: int | None, smoothing: float
    ) -> Tensor:
        """Σ −ln softmax(x @ tableᵀ)[label] / count, as a 1 × 1 matrix, without ignored labels.

        With no count, it is the mean. Smoothing spreads that share of each label evenly over the
        vocabulary. An engine may do all this in pieces, so that it never holds all the logits.
        """
        count = label_count(labels) if count is None else count
        settings = {"labels": labels, "count": count, "smoothing": smoothing}
        return self.apply("cross_entropy", "loss", self.unembed("logits", x, table), **settings)

    def log_probs(self, x: Tensor, table: Parameter, ids: Array) -> Tensor:
        """ln softmax(x @ tableᵀ) at each row's ids, which are [tokens, k]. 0 for an ignored id.

        Like `loss`, an engine may do this in pieces.
        """
        return self.apply("log_probs", "log_probs", self.unembed("logits", x, table), labels=ids)

    def add_loss(self, name: str, x: Tensor, weight: float = 1.0) -> None:
        """In training, add an auxiliary loss: a column with a number for each token, or one cell.

        A column is summed and divided by the number of labels, as the main loss is. One cell
        counts once for each label. So neither depends on how the batch is shared out.
        """
        if x.shape not in ((1, 1), (len(self.positions), 1)):
            raise _mistake(name, f"is {x.shape}, and a loss is [tokens, 1] or [1, 1]. Use ops.sum")
        if self.training:
            self.auxiliary += ((name, x, weight),)

    def with_auxiliary(self, loss: Tensor, labels: Array, count: float | None) -> Tensor:
        """The result of `loss`, plus all that `add_loss` has been given since the last time."""
        if not self.auxiliary:
            return loss
        scored, terms = int((labels != IGNORED).sum()), []
        for name, x, weight in self.auxiliary:
            settings = {"weight": weight * (scored if x.shape[0] == 1 else 1)}
            settings["count"] = count or max(scored, 1)
            terms.append(self.apply("auxiliary_loss", name, x, **settings))
        self.auxiliary = ()
        return self.apply("total_loss", "total_loss", loss, *terms)

    # Decoding needs a few more. No gradient flows through them.

    @abstractmethod
    def top_k(self, logits: Tensor, k: int) -> tuple[Array, Array]:
        """Each row's k most probable tokens, the best first, and their log probabilities."""

    @abstractmethod
    def zeros(self, name: str, rows: int, like: Tensor) -> Tensor:
        """A new table, as wide as another matrix. It outlasts the pass."""

    def put(self, name: str, table: Operand, rows: Array, x: Operand) -> Tensor:
        """table[rows] = x, in place. It is no step of the model, so hooks do not see it."""
        hooks, self.hooks = self.hooks, None
        output = Tensor(name, self.compute("put", name, [table, x], {"rows": rows}))
        self.hooks = hooks
        return output

    def replayer(self, keys_vary: bool) -> Replayer:
        """A way to call a function that an engine may speed up, by replaying its kernel calls.

        While the key stays the same, the function must do the same ops, apart from the numbers
        in the arrays that come with it. See own_code.py.
        """
        return lambda key, arrays, compute: compute()
