"""Lessons: the topics of a course that lie around the forward pass, each as a record of steps.

A topic is a module with a function `work_out`, and a dataclass in `options`. It runs the code that
generation or training runs, on arrays that remember their formulas, and adds the sentences.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import import_module
from typing import TYPE_CHECKING, Any

from byhand.errors import ByhandError, suggestion
from byhand.explain.lessons.options import TOPICS
from byhand.settings import parse

if TYPE_CHECKING:
    from byhand.explain.trace.step import Record
    from byhand.generation.predictor import Predictor


def record_of_lesson(
    model: Predictor, request: Mapping[str, Any], others: Sequence[Predictor] = ()
) -> Record:
    """`request` has the "topic" and its options. `others` are the models that `against` names."""
    from byhand.explain.lessons.notes import Notes  # the command line reads `options` without NumPy

    values = dict(request)
    topic = str(values.pop("topic", ""))
    if topic not in TOPICS:
        raise ByhandError(
            f"There is no lesson called {topic}.{suggestion(topic, TOPICS)} "
            f"The topics are {', '.join(TOPICS)}."
        )
    options, notes = parse(TOPICS[topic], values), Notes(model, others)
    module = import_module(f"{__name__}.{topic.replace('-', '_')}")
    lesson = module.work_out(notes, options)
    return notes.record(lesson._replace(request={"topic": topic, **asdict(options)}))
