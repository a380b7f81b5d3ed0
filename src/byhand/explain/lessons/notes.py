"""Where a lesson writes its steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.data.kinds import Prompt
from byhand.engines.ops import Scope
from byhand.explain.lessons.options import ExampleOptions
from byhand.explain.request import base_name, record_of
from byhand.explain.trace.passes import vocabulary_axis
from byhand.explain.trace.recorder import Recorder
from byhand.explain.trace.setup import Setup
from byhand.explain.trace.step import Axis, Lesson, Record, Section, Step
from byhand.explain.trace.traced import Constant, Stored, Traced
from byhand.explain.trace.weights import hold
from byhand.generation.predictor import Predictor


class Notes:
    def __init__(self, model: Predictor, others: Sequence[Predictor] = ()) -> None:
        self.model, self.others = model, others
        self.vocabulary = vocabulary_axis(model.tokenizer)
        self.recorder = Recorder({}, {})  # a lesson that runs the model puts its own here
        self.section = Section("forward", Scope())

    def begin(self, name: str, heading: str) -> None:
        """Start a section. Its name begins the names of its steps."""
        self.section = Section("forward", Scope(sublayer=name), heading)

    def write(
        self,
        label: str,
        value: Any,
        about: str,
        rows: Axis | None = None,
        columns: Axis | None = None,
        vocabulary: Axis | None = None,
        whole: bool = False,
    ) -> Any:
        """Keep a step, and return its array to compute on. A plain array makes a given step."""
        value = value if isinstance(value, Traced) else np.asarray(value, float)
        kind = "ids" if vocabulary else "lesson"
        name = f"{self.section.name}.{label}"
        self.recorder.phase, self.recorder.scope = "forward", self.section.scope
        step = self.recorder.describe(name, value.shape, about, kind, rows, columns)
        return self.recorder.keep(
            replace(step, section=self.section, vocabulary=vocabulary, is_whole=whole), value
        )

    def latest(self) -> Step:
        return next(reversed(self.recorder.steps.values()))

    def example(self, options: ExampleOptions) -> Record:
        """The forward pass that `explain` gives for the same text."""
        self.model.require("predict")
        return record_of(self.model, Setup(options.text, options.target))

    def record(self, lesson: Lesson) -> Record:
        model, name = self.model, base_name(self.model.name)
        self.recorder.enter([])
        weights = dict(self.recorder.held) or hold(model.saved.weights)
        lesson = lesson._replace(title=f"{name}: {lesson.title}")
        return Record(name, model.config, Setup(), weights, [], self.recorder.steps, lesson=lesson)


def array_of(step: Step) -> Any:
    """A step's matrix, to compute on."""
    return Stored([step], step.value)


def constant(name: str, value: float | Array) -> Any:
    """A number that formulas call by its name."""
    return Constant(value, name)


def tokens(labels: Sequence[str]) -> Axis:
    return Axis(list(labels), tokens=True)


def words(*labels: str) -> Axis:
    """An axis with labels of our own."""
    return Axis(labels)


def quoted(text: Prompt | None, target: str | None) -> list[str]:
    return [f"Text: {text!r}", *([] if target is None else [f"Target: {target!r}"])]
