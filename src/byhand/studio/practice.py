"""The answers of Practice: a few steps to work out, marked as they are typed, with hints."""

from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from byhand.api.model import Model
from byhand.errors import ByhandError
from byhand.explain.check.answers import Sheet
from byhand.explain.check.marks import Marks, mark_sheet
from byhand.explain.classroom.worksheets import without_copies
from byhand.explain.drawing import WeightSampler, refuse_if_large, template_record
from byhand.explain.exercise import Exercise, constants_of, needed_for
from byhand.explain.render.headings import legend
from byhand.explain.render.working import Writer
from byhand.explain.request import Setup, record_of
from byhand.explain.sheet_format import SheetInfo
from byhand.explain.trace.formula import cells_in
from byhand.explain.trace.notation import TEXT
from byhand.explain.trace.recompute import Recorded, compute
from byhand.explain.trace.step import Axis, Record, Step
from byhand.settings import Whole
from byhand.studio.examples import default_text
from byhand.studio.state import Studio
from byhand.ui.web.packing import Json

DECIMALS = 2
MOST_TOKENS = 12
MOST_BLANKS = 400  # cells of one topic


@dataclass(frozen=True)
class Problem:
    model: str
    text: Annotated[str, Meta(max_length=200)] | None = None
    target: Annotated[str, Meta(max_length=200)] | None = None
    topic: str | None = None  # the name of its first step
    numbers: Whole = 1  # which tidy weights to draw; 0 for the model's own


@dataclass(frozen=True)
class Working:
    problem: Problem
    answers: dict[str, list[list[str]]]


@dataclass(frozen=True)
class HintRequest:
    working: Working
    step: str
    row: Whole
    column: Whole


@dataclass
class Topic:
    id: str
    group: str
    title: str
    steps: list[Step]


class Assigned(NamedTuple):
    topics: list[Topic]
    topic: Topic
    exercise: Exercise


class ExerciseCache:
    """A model's latest exercises are kept, since each keystroke needs one."""

    def __init__(self, model: Model) -> None:
        refuse_if_large(model, "Choose one such as dog-1layer or tinyllm.")
        self.model = model
        self.record, self.get = lru_cache(8)(self.make_record), lru_cache(16)(self.make)

    def make_record(self, text: str | None, target: str | None, is_drawn: bool) -> Record:
        model = self.model
        found = record_of(model, Setup(default_text(model) if text is None else text, target))
        if any(len(x.rows) > MOST_TOKENS for x in found.values() if x.kind == "ids"):
            raise ByhandError(f"That is a lot to do by hand. Keep to {MOST_TOKENS} tokens.")
        if found.search:  # every draw is to have the same translation
            target = [x for beam in found.search for x in beam if x.chosen][-1].text
        target = found.setup.target or target
        found = record_of(model, Setup(found.setup.text, target, backward="loss" in found))
        return template_record(model, found) if is_drawn else found

    def make(self, problem: Problem) -> Assigned:
        record = self.record(problem.text, problem.target, problem.numbers > 0)
        if not (topics := topics_of(record)):
            raise ByhandError("Every step of that is too large to do by hand. Try less text.")
        usual = next((x for x in topics if x.steps[0].head is not None), topics[0])
        topic = next((x for x in topics if x.id == problem.topic), usual)
        exercise = Exercise(record, topic.steps, DECIMALS)
        if problem.numbers:
            exercise = WeightSampler(self.model, exercise).exercise_for([problem.numbers])
        return Assigned(topics, topic, exercise)


def topics_of(record: Record) -> list[Topic]:
    """Runs of steps that belong together, such as one head's."""
    worked = [x for x in record.select() if x.source is not None and x.phase != "after"]
    topics = []
    for (section, scope, head), run in groupby(worked, lambda x: (x.section, x.scope, x.head)):
        steps = without_copies(list(run))
        names = [step.short_name_of(step) for step in (steps[0], steps[-1])]
        title = " to ".join(dict.fromkeys(names)) if head is None else f"head {head}"
        title = f"{scope}: {title}" if section.phase == "update" else title
        if sum(step.size for step in steps) <= MOST_BLANKS:
            topics.append(Topic(steps[0].name, section.title, title, steps))
    return topics


def _assigned(studio: Studio, problem: Problem) -> Assigned:
    return studio.models.open(problem.model).cache(ExerciseCache).get(problem)


def open_problem(studio: Studio, request: Problem) -> Json:
    """The givens and the empty steps. No answer goes to the page."""
    topics, topic, exercise = _assigned(studio, request)

    def headings(axis: Axis) -> list[Json]:
        return [{"label": label, "isToken": axis.tokens} for label in axis.labels]

    def described(step: Step) -> Json:
        is_given = step in exercise.givens
        return {
            "name": step.name,
            "title": step.short_name_of(step),
            "rows": headings(step.rows),
            "columns": headings(step.columns),
            "isTokens": step.vocabulary is not None,
            "cells": exercise.texts_of(step) if is_given else None,
            "uses": [x.name for x in needed_for(exercise.record, step)],
            "about": step.about,
            "equation": step.equation(),
            "constants": constants_of(step),
        }

    setup = exercise.record.setup
    return {
        "topics": [{"id": x.id, "group": x.group, "title": x.title} for x in topics],
        "topic": topic.id,
        "text": None if exercise.record.config.given_qkv else setup.text,
        "target": setup.target,
        "legend": legend(exercise.record),
        "givens": list(map(described, exercise.givens)),
        "blanks": list(map(described, exercise.blanks)),
    }


def mark(studio: Studio, request: Working) -> Json:
    exercise = _assigned(studio, request.problem).exercise
    marks, steps = _marked(exercise, request), {}
    for found in marks.steps:
        cells = np.full(found.given.shape, "unsure" if found.no_credit else "right")
        cells[np.isnan(found.given)] = ""
        cells[found.wrong] = "wrong"
        steps[found.name] = {"cells": cells.tolist(), "remark": found.cause or found.no_credit}
    unreadable = {step.name: list(cells) for step, cells in marks.unreadable}
    return {"steps": steps, "unreadable": unreadable, "earned": marks.earned}


def hint(studio: Studio, request: HintRequest) -> Json:
    """Three hints for a cell, each giving more away. They go on from the user's own numbers."""
    exercise = _assigned(studio, request.working.problem).exercise
    step = next((x for x in exercise.blanks if x.name == request.step), None)
    cell = request.row, request.column
    if step is None or not (cell[0] < step.shape[0] and cell[1] < step.shape[1]):
        raise ByhandError("This exercise has no such cell.")
    written = {found.step: found.given for found in _marked(exercise, request.working).steps}
    values = Recorded({x: exercise.values[x] for x in exercise.givens})
    for blank in exercise.blanks:
        values[blank] = compute(blank, values)
        if blank in written and blank is not step:
            values[blank] = np.where(np.isnan(written[blank]), values[blank], written[blank])
    formula = step.formula_at(np.array([[request.row]]), np.array([[request.column]]))
    writer, value = Writer(TEXT), values[step][cell]
    writer.read = cache(lambda x: values[x.step][x.rows, x.columns])
    used = [
        (x.step.name, int(row), int(column))
        for x in cells_in(formula)
        for row, column in np.broadcast(x.rows, x.columns)
    ]
    return {
        "place": step.place(*cell),
        "used": used,
        "sentences": step.chain_rule.labelled() if step.chain_rule else [],
        "arithmetic": writer.write(formula, (0, 0)).text,
        "answer": step.token(value) if step.vocabulary else writer.figure(value).text,
    }


def _marked(exercise: Exercise, working: Working) -> Marks:
    answers = {step.name: working.answers.get(step.name) for step in exercise.blanks}
    givens = [step.name for step in exercise.givens]
    return mark_sheet(exercise.record, Sheet(answers, SheetInfo(givens=givens, decimals=DECIMALS)))
