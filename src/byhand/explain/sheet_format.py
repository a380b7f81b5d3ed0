"""What a saved sheet holds, so that `check` can make the same record again.

Sheets that earlier releases wrote are still marked, so no name and no number here may change.
"""

import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

import msgspec
import numpy as np

from byhand.arrays import Array, Parameter, Weights
from byhand.explain.trace.formula import compact
from byhand.explain.trace.step import Record
from byhand.generation.predictor import Predictor
from byhand.options import Decimals
from byhand.settings import Positive, Seed, given, parse

# The names of a workbook's ranges, by which `check` finds its way after it has been filled in.
SETUP, STUDENT, STEP, ANSWER = "setup", "student", "step.", "answer."

FORMAT = 3
BOUND = 0.9  # of a drawn weight's size, unless it is scaled


@dataclass(frozen=True)
class Draw:
    """A worksheet's weights, which have one decimal."""

    seed: Seed
    bounds: dict[str, Positive] = field(default_factory=dict)  # by name, for those that are scaled

    def of(self, parameter: Parameter) -> Array:
        """None is 0, which would save work. Norms keep gain 1 and bias 0, unless they must grow."""
        name, bound = parameter.name, self.bounds.get(parameter.name)
        if "norm." in name:
            value = round(bound or 1, 1) if parameter.role == "gain" else 0
            return np.full(parameter.shape, value, float)
        random = np.random.default_rng([self.seed, zlib.crc32(name.encode())])
        drawn = random.random(parameter.shape) * 2 - 1
        return np.copysign(np.ceil(np.abs(drawn) * (bound or BOUND) * 10) / 10, drawn)

    def applied_to(self, model: Predictor) -> Predictor:
        weights = Weights(model.transformer.parameters(), np.float64)
        for parameter in weights.parameters:
            weights[parameter.name][...] = self.of(parameter)
        return Predictor(replace(model.saved, weights=weights), model.engines, model.name)


@dataclass(frozen=True)
class SheetInfo:
    """A workbook has it on its About sheet, and a file of answers under `setup`."""

    arguments: dict[str, Any] = field(default_factory=dict)  # of `explain`, with `replace`
    lesson: Mapping[str, Any] | None = None  # or else a topic, and its options
    weights: str | None = None  # their fingerprint
    blanks: list[str] | None = None  # format 1 lists neither these
    givens: list[str] | None = None  # nor these
    decimals: Decimals | None = None  # to which the givens were rounded
    student: str | None = None  # that it was made for
    draw: Draw | None = None
    format: int | None = None  # a workbook's, from format 3 on

    @classmethod
    def of(cls, record: Record) -> Self:
        if record.lesson:
            return cls(lesson=record.lesson.request)
        arguments = asdict(record.settled_setup)
        if replaced := [step for step in record.values() if step.is_replaced]:
            arguments["replace"] = {step.name: compact(step.value).tolist() for step in replaced}
        return cls(arguments)

    def as_json(self) -> dict[str, object]:
        """The arguments stand beside the other fields, in one object."""
        own = msgspec.to_builtins(given(self))
        return {**own.pop("arguments"), **own}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        names = {spec.name for spec in fields(cls)} - {"arguments"}
        own = {name: value for name, value in saved.items() if name in names}
        arguments = {name: value for name, value in saved.items() if name not in names}
        return replace(parse(cls, own), arguments=arguments)
