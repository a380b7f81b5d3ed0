"""An exercise: the steps to work out, the numbers that are given for them, and the key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.softmax import is_masked
from byhand.errors import ByhandError
from byhand.explain.sheet_format import Draw
from byhand.explain.trace.recompute import Recorded, compute, largest
from byhand.explain.trace.step import Record, Step
from byhand.explain.trace.traced import Constant, Rearranged

MOST_CELLS = 150_000
MOST_DECIMALS = 30  # that a spreadsheet can show
INSTRUCTIONS = (
    "Work from the numbers as they are shown. Keep at least 2 decimals, and at least 2 significant "
    "figures of a small number. Each step is one mark, and a slip costs only the step it is in."
)


@dataclass(eq=False)
class Exercise:
    record: Record
    chosen: Sequence[Step]
    decimals: int  # of the numbers that are given
    student: str = ""
    number: str = ""  # of a sheet that has no name yet, so that its key can be found
    draw: Draw | None = None  # how a worksheet's weights were drawn

    def __post_init__(self) -> None:
        self.steps = with_operands(self.record, self.chosen)
        self.blanks = [step for step in self.chosen if step.source is not None]
        if not self.blanks:
            raise ByhandError(
                "These steps are all given, so the exercise has no blanks. Widen --only."
            )
        blanks = set(self.blanks)
        self.givens = [step for step in self.steps if step not in blanks]

    @property
    def facts(self) -> list[str]:
        """What the heading says of the example. It gives no answer away."""
        if lesson := self.record.lesson:
            return [line for line in lesson.introduction if line not in lesson.answers]
        setup = self.record.setup
        facts = [f"Sheet: {self.number}"] if self.number else []
        if setup.text and not self.record.config.given_qkv:
            facts.append(f"Text: {setup.text!r}")
        if setup.target:
            facts.append(f"Target: {setup.target!r}")
        return facts

    @cached_property
    def values(self) -> Recorded:
        """The givens as they are shown, with no hidden digits, and the key that follows."""
        values = self._worked_out(keep_small=False)
        for step in self.blanks:
            # Rounding may ruin an answer, such as the logarithm of a probability shown as 0.
            error = np.abs(values[step] - step.value).max()
            if not step.vocabulary and not error <= max(largest(step.value), 1):
                return self._worked_out(keep_small=True)
        return values

    def _worked_out(self, keep_small: bool) -> Recorded:
        values = Recorded()
        for step in self.givens:
            smallest = np.abs(step.value[step.value != 0]).min(initial=1, keepdims=True)
            decimals = decimals_for(smallest if keep_small else step.value, self.decimals)
            values[step] = np.where(is_masked(step.value), step.value, step.value.round(decimals))
        with np.errstate(all="ignore"):
            for step in self.blanks:
                values[step] = compute(step, values)
        return values

    def decimals_of(self, step: Step) -> int:
        """A given has just the decimals that it needs, and the key has at least 4."""
        value = self.values[step]
        finite = value[~is_masked(value)]
        most = decimals_for(value, max(self.decimals, 4)) if step in self.blanks else MOST_DECIMALS
        enough = (n for n in range(most) if np.allclose(finite.round(n), finite, 1e-14, 0))
        return next(enough, most)

    def texts_of(self, step: Step) -> list[list[str]]:
        """A given, or a step of the key, as it is shown."""
        decimals = self.decimals_of(step)

        def text(value: float) -> str:
            if step.vocabulary:
                return step.token(value) or "none"
            return "-∞" if is_masked(value) else f"{round(value, decimals) + 0.0:.{decimals}f}"

        return [list(map(text, row)) for row in self.values[step].tolist()]


def with_operands(record: Record, chosen: Sequence[Step]) -> list[Step]:
    """The chosen steps and all that they use, in the order of the calculation."""
    needed = {*chosen, *(operand for step in chosen for operand in needed_for(record, step))}
    if (cells := sum(step.size for step in needed)) > MOST_CELLS:
        raise ByhandError(
            f"That would be at least {cells:,} cells, and the limit is {MOST_CELLS:,}. "
            "Narrow it with --only, such as --only decoder.0.attention.head0, or a shorter text."
        )
    return [step for step in record.values() if step in needed]


def needed_for(record: Record, step: Step) -> list[Step]:
    """Its operands, and the labels if its equation speaks of them."""
    if "labels" in record and any("label" in term.name for term in _named_terms(step)):
        return [*step.operands, record["labels"]]
    return step.operands


def decimals_for(values: Array, decimals: int) -> int:
    """So many decimals, or more where the largest number would have too few digits left."""
    if not (size := largest(values)):
        return decimals
    figures, first_digit = min(decimals, 3), math.floor(math.log10(size))
    return min(MOST_DECIMALS, max(decimals, figures - 1 - first_digit))


def constants_of(step: Step) -> str:
    """The values of the symbols in a step's equation, such as `learning_rate = 0.1`."""
    stated = {}
    for term in _named_terms(step):
        is_vector = term.size == max(term.shape, default=1)
        if isinstance(term, Constant) and is_vector and "one_hot" not in term.name:
            stated[term.name] = ", ".join(f"{x:.6g}" for x in term.value.ravel())
    return "; ".join(f"{name} = {value}" for name, value in stated.items())


def _named_terms(step: Step) -> list[Constant | Rearranged]:
    """The parts of its equation that an op has named with `term`, and that are not steps."""
    nodes = () if step.source is None else step.source.nodes()
    return [node for node in nodes if isinstance(node, Constant | Rearranged) and node.name]
