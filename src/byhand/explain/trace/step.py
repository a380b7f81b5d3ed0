"""One named matrix of the calculation, and the whole calculation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias, cast, get_args

import numpy as np

from byhand.arrays import Array, Batch, Parameter
from byhand.engines.ops import Scope
from byhand.engines.tape import Derivative
from byhand.errors import ByhandError, suggestion
from byhand.explain.trace.formula import Formula, cells_in, evaluate
from byhand.explain.trace.notation import TEXT, Notation
from byhand.explain.trace.setup import Setup
from byhand.explain.trace.traced import Traced
from byhand.explain.trace.weights import WeightView, row_blocks
from byhand.model.config import Config

Phase: TypeAlias = Literal["forward", "grad", "update", "after"]  # "after" the update


def phase_of(name: str) -> Phase:
    """A step's name begins with its phase, unless that is the forward pass."""
    first = name.partition(".")[0]
    return cast(Phase, first) if first in get_args(Phase) else "forward"


class Labels(Sequence[str]):
    """Labels that are made when they are read: a vocabulary has too many to make up front."""

    def __init__(self, label: Callable[[int], str], size: int) -> None:
        self.label, self.indices = label, range(size)

    def __getitem__(self, index: Any) -> Any:
        found = self.indices[index]
        return self.label(found) if isinstance(found, int) else list(map(self.label, found))

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True, eq=False)
class Axis:
    """What the rows, or the columns, of a matrix stand for."""

    labels: Sequence[str]
    tokens: bool = False  # the labels are users' text, and not numbers
    priority: list[int] = field(default_factory=list)  # if only some can be shown, these come first
    is_numbered: bool = False

    @staticmethod
    @lru_cache(64)  # so that a page lists each size once
    def numbered(size: int) -> Axis:
        return Axis(Labels(lambda index: str(index + 1), size), is_numbered=True)

    def __len__(self) -> int:
        return len(self.labels)


class Section(NamedTuple):
    """A part of the model, in one phase of the calculation."""

    phase: Phase
    scope: Scope
    heading: str = ""  # in a lesson, whose parts are not those of the model

    @property
    def name(self) -> str:
        """Such as `grad.decoder.0.attention`."""
        if self.phase == "update":
            return self.phase
        return str(self.scope) if self.phase == "forward" else f"{self.phase}.{self.scope}"

    @property
    def title(self) -> str:
        if self.heading:
            return self.heading
        if self.phase == "update":
            return "The update"
        stack, layer, sublayer = self.scope.stack, self.scope.layer, self.scope.sublayer
        if layer is not None:
            title = f"{stack} layer {layer}, {sublayer}".replace("_", "-").removesuffix(", ")
        elif stack:
            title = f"{stack} {sublayer}".replace("_", " ")
        else:
            title = "prediction and loss"
        if self.scope.run > 1:
            title += f", run {self.scope.run}"
        heading = {"grad": "Backward", "after": "After the update"}.get(self.phase)
        return f"{heading}: {title}" if heading else title.capitalize()


class ChainRule(NamedTuple):
    """How a gradient comes about, in three sentences. `chain.chain_of` has one cell's numbers."""

    incoming: str
    local: str
    product: str

    def labelled(self) -> list[tuple[str, str]]:
        return list(zip(("What came in", "Own derivative", "Their product"), self, strict=True))


@dataclass(eq=False, repr=False)
class Step:
    name: str
    path: tuple[str, ...]  # the words of its name, without the phase, the head and `via`
    kind: str  # of the op that made it and its label there, such as "attend.scaled"
    about: str  # what it does, and why
    rows: Axis
    columns: Axis
    scope: Scope  # for a gradient or an update, that of its subject
    section: Section  # where the walkthrough lists it
    head: int | None = None
    via: tuple[str, ...] = ()  # for one part of a gradient, the path of the op that it came through
    vocabulary: Axis | None = None  # if its values are token ids
    source: Traced | None = None  # None for what is given: tokens and weights
    held: Array | WeightView | None = None  # None if it is derived from `source` on demand
    is_replaced: bool = False  # by `replace=` or --zero
    is_layer_output: bool = False  # the residual stream, as the embedding or a block hands it on
    is_whole: bool = False  # it holds counts, which need no decimals
    is_detail: bool = False  # shown only if it is asked for by name
    is_control_flow: bool = False  # its numbers chose indices or a branch, which no formula shows
    subject: Step | None = None  # for a gradient or an update, the step that it belongs to
    derivative: Derivative | None = None  # for a gradient

    @property
    def phase(self) -> Phase:
        return self.section.phase

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    @property
    def value(self) -> Array:
        """The whole matrix, not to be changed. For a large parameter, `window` costs far less."""
        return self.held if isinstance(self.held, np.ndarray) else self.copy()

    def copy(self) -> Array:
        value = np.empty(self.shape)
        for rows in row_blocks(*self.shape):
            value[rows] = self.block(rows)
        return value

    def block(self, rows: slice) -> Array:
        if self.held is not None:
            return self.held[rows]
        assert self.source is not None
        return self.source.compute(rows)

    def read(self, rows: Array, columns: Array) -> Array:
        """value[rows, columns], for index arrays with as many axes as each other."""
        if self.held is not None:
            return self.held[rows, columns]
        assert self.source is not None
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        return np.broadcast_to(evaluate(self.source.formula((rows, columns))), shape)

    def window(self, rows: Iterable[int], columns: Iterable[int]) -> Array:
        """The cells where some rows and columns cross."""
        return self.read(*np.ix_(np.fromiter(rows, int), np.fromiter(columns, int)))

    def formula(self, rows: Array | None = None, columns: Array | None = None) -> Formula | None:
        """The formula of the cells where some rows and columns cross. By default, of all."""
        if self.source is None:
            return None
        rows = np.arange(len(self.rows)) if rows is None else rows
        columns = np.arange(len(self.columns)) if columns is None else columns
        return self.formula_at(rows[:, None], columns[None, :])

    def formula_at(self, rows: Array, columns: Array) -> Formula:
        """The formula of value[rows, columns], for a step that is not given."""
        assert self.source is not None
        shape, zero = self.source.shape, np.zeros((1,) * rows.ndim, int)
        if len(shape) == 4:  # [sequences, heads, rows of a sequence, columns]
            sequences, rows = np.divmod(rows, shape[2]) if shape[0] > 1 else (zero, rows)
            return self.source.formula((sequences, zero + (self.head or 0), rows, columns))
        if len(shape) == 3:  # [rows, heads, columns of a head]
            return self.source.formula((rows, *np.divmod(columns, shape[2])))
        return self.source.formula((rows, columns)[-len(shape) :])

    @cached_property
    def whole_formula(self) -> Formula | None:
        return self.formula()

    @cached_property
    def operands(self) -> list[Step]:
        formula = self.whole_formula
        return list(dict.fromkeys(cell.step for cell in cells_in(formula))) if formula else []

    @cached_property
    def incoming(self) -> list[Step]:
        """For a gradient: the later gradients that it comes from. Of several heads, only one."""
        found: list[Step] = []
        for stored in () if self.source is None else self.source.leaves():
            step = cast(Step, stored.steps[(self.head or 0) % len(stored.steps)])
            if step.phase == "grad":
                found += [step] if step.derivative else step.incoming
        return list(dict.fromkeys(found))

    @property
    def chain_rule(self) -> ChainRule | None:
        if self.derivative is None:
            return None
        names = " and ".join(map(self.short_name_of, self.incoming))
        if not self.incoming:
            incoming = "1. The way back starts at the loss, which rises by 1 when it rises by 1."
        elif self.incoming[0].via or not (user := self.incoming[0].subject):
            incoming = f"{names}: a part from each later step that used it."
        else:
            incoming = f"{names}, which is already known. Its forward step was {user.equation()}."
        local, product = self.derivative
        return ChainRule(incoming, local, f"By the chain rule, {product}")

    def place(self, row: int, column: int) -> str:
        """Such as `row 2 (dog), column 3`. For people, rows and columns count from 1."""
        return ", ".join(
            f"{word} {index + 1}" + (f" ({axis.labels[index]})" if axis.tokens else "")
            for word, axis, index in (("row", self.rows, row), ("column", self.columns, column))
        )

    def token(self, id: float) -> str:
        """What one of its values stands for, if they are token ids."""
        return self.vocabulary.labels[int(id)] if self.vocabulary and id >= 0 else ""

    def equation(self, notation: Notation = TEXT) -> str:
        """Such as `scores = queries @ keysᵀ`. Empty for a step that is given."""
        if self.source is None:
            return ""
        right = self.source.write(notation, self.short_name_of).text
        return f"{notation.name(self.short_name_of(self)).text} = {right}"

    def short_name_of(self, other: Step) -> str:
        """What to call another step in this one's equation: its name, less what both share."""
        own, theirs = self.path, other.path
        shared = 0
        while shared < min(len(own), len(theirs)) - 1 and own[shared] == theirs[shared]:
            shared += 1
        name = ".".join(theirs[max(shared, len(theirs) - 2) :])
        if other.via:
            name += f"(via {'.'.join(other.via[-2:])})"
        if {own[0], theirs[0]} == {"encoder", "decoder"} and len(theirs) > 2:
            name = f"{theirs[0]}'s {name}"
        if other.derivative:
            name = f"∇{name}"
        if other.head is not None and self.head is None:
            return f"each head's {name}"
        if other.head is None and self.head is not None:
            return f"this head's columns of {name}"
        return f"new {name}" if other.kind == "update" else name


class Candidate(NamedTuple):
    """A translation that beam search is considering."""

    tokens: list[str]
    log_probability: float
    ended: bool
    chosen: bool  # the final translation begins with it
    text: str


class Lesson(NamedTuple):
    """The heading of a record that works through a topic, and not through one pass."""

    title: str
    introduction: list[str]
    answers: Sequence[str] = ()  # lines of the introduction that an exercise leaves out
    request: Mapping[str, object] = {}  # the topic and its options, as JSON's types


@dataclass(repr=False)
class Record(Mapping[str, Step]):
    """All the steps for one input, in the order in which they were computed."""

    model: str
    config: Config
    setup: Setup  # the arguments that would make it again
    weights: dict[Parameter, Array | WeightView]
    search: list[list[Candidate]]  # the beam, after each token
    steps: dict[str, Step] = field(default_factory=dict)  # those recorded so far
    pending: Callable[[], tuple[float, dict[str, Step]]] | None = None  # see `complete`
    batch: Batch | None = None  # the tokens and labels of the pass
    lesson: Lesson | None = None
    asking: int = -1  # the row that predicts the target's first token, or else the last
    own_target: bool = False  # the labels are the model's own output
    lock: ClassVar = Lock()

    def complete(self) -> dict[str, Step]:
        """All the steps. The update, and the pass after it, are recorded when first needed."""
        with self.lock:
            if self.pending:
                learning_rate, later = self.pending()
                self.setup = replace(self.setup, lr=learning_rate)
                self.steps, self.pending = self.steps | later, None
        return self.steps

    @property
    def settled_setup(self) -> Setup:
        """The setup, with the learning rate that the update chose."""
        self.complete()
        return self.setup

    def __getitem__(self, name: str) -> Step:
        return self.steps[name] if name in self.steps else self.complete()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.complete())

    def __len__(self) -> int:
        return len(self.complete())

    def step(self, name: str) -> Step:
        """The step that a user has named."""
        if name not in self:
            raise ByhandError(
                f"{self.model} has no step called {name:.80}.{suggestion(name, self)} "
                "byhand explain --list shows the names."
            )
        return self[name]

    def attention(self) -> list[Step]:
        """Each head's attention weights, in the forward pass."""
        steps = self.steps.values()
        return [x for x in steps if x.kind == "attend.weights" and x.phase == "forward"]

    def alignment(self) -> Array | None:
        """[predicted tokens, source tokens]: cross-attention, averaged over heads and layers."""
        maps = [x.value for x in self.attention() if x.scope.sublayer == "cross_attention"]
        return np.mean(maps, axis=0) if maps else None

    def select(self, patterns: Iterable[str] = (), among: list[Step] | None = None) -> list[Step]:
        """The steps that have any pattern among the dotted parts of their names."""
        names = list(self) if among is None else [step.name for step in among]
        chosen: set[str] = set()
        for pattern in patterns:
            forms = [pattern, f"{pattern}.*", f"*.{pattern}", f"*.{pattern}.*"]
            found = [name for name in names if any(fnmatchcase(name, form) for form in forms)]
            if not found:
                parts = {part for name in names for part in name.split(".")}
                raise ByhandError(
                    f"No step matches {pattern}.{suggestion(pattern, [*names, *parts])} "
                    "--list shows the names."
                )
            firsts = [name for name in found if not _is_repeat(self[name])]
            wants_repeats = pattern.startswith("after") or not firsts
            chosen.update(found if wants_repeats else firsts)
        if not chosen:
            return [step for step in self.values() if not (step.is_detail or _is_repeat(step))]
        return [step for step in self.values() if step.name in chosen]


def _is_repeat(step: Step) -> bool:
    """The pass after the update is the first one again, so only its results are shown unasked."""
    results = ("ids", "cross_entropy", "cross_entropy.by_position")
    return step.phase == "after" and step.kind not in results
