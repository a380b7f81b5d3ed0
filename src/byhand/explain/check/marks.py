"""`check`: mark a person's own working."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from byhand.errors import ByhandError
from byhand.explain.check import format_2
from byhand.explain.check.answers import (
    Answer,
    Sheet,
    answer_for,
    is_filled,
    read_sheet,
    sheet_of,
    without_insertions,
)
from byhand.explain.check.marking import Mark, Marker
from byhand.explain.exercise import Exercise
from byhand.explain.lessons import record_of_lesson
from byhand.explain.request import Setup, record_of
from byhand.explain.trace.notation import figure
from byhand.explain.trace.recompute import Recorded
from byhand.explain.trace.step import Record, Step, phase_of
from byhand.explain.trace.weights import fingerprint
from byhand.generation.predictor import Predictor
from byhand.settings import parse

LISTED = 4  # wrong cells of one step
DECIMALS = 4  # that `explain` shows, unless a sheet says otherwise


class Unreadable(NamedTuple):
    step: Step
    cells: dict[tuple[int, int], str]  # empty if the whole block has lost its shape

    def as_json(self) -> dict[str, object]:
        cells = [{"row": r + 1, "column": c + 1, "text": x} for (r, c), x in self.cells.items()]
        return {"name": self.step.name, "cells": cells}


@dataclass(frozen=True)
class Marks:
    asked: list[str]  # the steps that the sheet has blanks for, or that the answers name
    steps: list[Mark]  # of those that have an answer
    unreadable: list[Unreadable]

    @property
    def slips(self) -> list[Mark]:
        return [mark for mark in self.steps if mark.cause]

    @property
    def checked(self) -> list[str]:
        return [mark.name for mark in self.steps]

    @property
    def unanswered(self) -> list[str]:
        """The steps that are left empty, in whole or in part."""
        complete = {mark.name for mark in self.steps if not np.isnan(mark.given).any()}
        return [name for name in self.asked if name not in complete]

    @property
    def earned(self) -> dict[str, float]:
        """From 0 to 1, for each step that was asked."""
        return dict.fromkeys(self.asked, 0.0) | {mark.name: mark.earned for mark in self.steps}

    @property
    def score(self) -> float:
        """Rounded down, so that only a faultless sheet has full marks."""
        return int(100 * sum(self.earned.values()) + 1e-9) / 100

    @property
    def out_of(self) -> int:
        return len(self.asked)

    def as_json(self) -> dict[str, object]:
        return {
            "slips": [slip.as_json() for slip in self.slips],
            "checked": self.checked,
            "unanswered": self.unanswered,
            "unreadable": [x.as_json() for x in self.unreadable],
            "earned": self.earned,
            "score": self.score,
            "out_of": self.out_of,
        }

    def __repr__(self) -> str:
        lines = [line for slip in self.slips for line in _described(slip)]
        lines += [line for unreadable in self.unreadable for line in _queried(*unreadable)]
        for mark in self.steps:
            if mark.no_credit and not mark.cause:
                lines += [f"○ {mark.name}", f"  {mark.no_credit}", ""]
        right = sum(share == 1 for share in self.earned.values())
        lines.append(f"Steps right: {right:,} of {self.out_of:,}.")
        if self.score != right:
            lines.append(f"With the right cells of the others, the score is {self.score:g}.")
        if self.slips:
            lines.append("Each was judged from your own earlier values, so a slip counts once.")
        if empty := self.unanswered:
            which = f"{len(empty):,} steps, from {empty[0]} on" if len(empty) > 1 else empty[0]
            lines.append(f"Cells without a number earn nothing: they are in {which}.")
        return "\n".join(lines)


def _described(slip: Mark) -> list[str]:
    step, places = slip.step, np.argwhere(slip.wrong).tolist()
    lines = [f"✗ {step.name}", f"  {slip.cause}"]
    for row, column in places[:LISTED]:
        values = slip.given[row, column], slip.expected[row, column]
        if (
            slip.no_credit == slip.cause
        ):  # it may follow from earlier zeros, and still not be the answer
            values = values[0], step.value[row, column]
        known = step.vocabulary and all(0 <= x < len(step.vocabulary) for x in values)
        given, expected = (step.token(x) if known else figure(x) for x in values)
        lines.append(f"    {step.place(row, column)}: you have {given}, not {expected}")
    if len(places) > LISTED:
        lines.append(f"    and {len(places) - LISTED:,} more cells")
    return [*lines, ""]


def _queried(step: Step, cells: dict[tuple[int, int], str]) -> list[str]:
    lines = [f"    {step.place(*place)}: {text!r}" for place, text in cells.items()]
    wanted = "a token of the vocabulary" if step.vocabulary else "a number such as -0.25 or 1/3"
    why = f"This is not {wanted}." if cells else "Its cells have been deleted or moved apart."
    return [f"? {step.name}", f"  Unreadable. {why}", *lines[:LISTED], ""]


def check(
    model: Predictor, answers: str | os.PathLike[str] | Mapping[str, Any], given: dict[str, Any]
) -> Marks:
    """Mark one sheet. `given` has arguments of `explain`, which overrule those of the sheet."""
    source = "The answers" if isinstance(answers, Mapping) else answers
    try:
        sheet = (
            sheet_of(answers)
            if isinstance(answers, Mapping)
            else read_sheet(Path(answers).expanduser())
        )
        marks = mark_sheet(record_for(model, sheet, given), sheet)
        if not marks.steps and marks.unreadable:
            raise ByhandError(" ".join(map(str.strip, _queried(*marks.unreadable[0]))).strip("? "))
        if not marks.steps:
            raise ByhandError(
                "No answer has been filled in. Formulas count once a spreadsheet has saved them."
            )
    except ByhandError as error:
        raise ByhandError(f"{source}: {error}") from error
    return marks


def record_for(model: Predictor, sheet: Sheet, given: Mapping[str, Any]) -> Record:
    """The calculation that a sheet is about."""
    given, info = {name: value for name, value in given.items() if value is not None}, sheet.info
    if info.draw:
        model = info.draw.applied_to(model)
    if sheet.is_workbook and info.format is None:
        model, info = format_2.migrated(model, info)
    if info.lesson is None:
        record = _explained(model, sheet, given)
    elif given:
        raise ByhandError(f"A lesson's sheet has its own settings, so {min(given)} cannot apply.")
    else:
        record = record_of_lesson(model, info.lesson)
    if info.weights and info.weights != fingerprint(record.weights):
        raise ByhandError(f"It was made from other weights than those of {model.name}.")
    return record


def _explained(model: Predictor, sheet: Sheet, given: Mapping[str, Any]) -> Record:
    phases = set(map(phase_of, sheet.answers))
    if phases <= {"forward", "grad"} and (unused := given.keys() & {"optimizer", "lr"}):
        raise ByhandError(f"--{min(unused)} is for the update, and no answer is about that.")
    arguments = {**sheet.info.arguments, "backward": bool(phases - {"forward"}), **given}
    replacements = arguments.pop("replace", None)
    if not isinstance(replacements or {}, Mapping):
        raise ByhandError("replace must map the names of steps to their values.")
    try:
        return record_of(model, parse(Setup, arguments), replacements, given)
    except ByhandError as error:
        if given or not sheet.info.weights:
            raise
        raise ByhandError(f"Was it made for another model than {model.name}? {error}") from error


def mark_sheet(record: Record, sheet: Sheet) -> Marks:
    named = set(map(record.step, sheet.answers))
    asked = [step for step in record.values() if step in named]
    answers: dict[Step, Answer] = {}
    unreadable = []
    for step in asked:
        written = sheet.answers[step.name]
        if sheet.is_workbook and is_filled(written):
            written = without_insertions(step, written)
            written = written if np.shape(written) == step.shape else None
        if sheet.is_workbook and written is None:
            unreadable.append(Unreadable(step, {}))
        elif is_filled(written):
            answer = answer_for(step, written)
            if answer.unreadable:
                unreadable.append(Unreadable(step, answer.unreadable))
            if answer.filled.any():
                answers[step] = answer
    # An exercise shows its givens rounded. Any other sheet shows them as they are.
    decimals = sheet.info.decimals
    values = Exercise(record, asked, decimals).values if decimals else Recorded()
    givens = [record[name] for name in sheet.info.givens or () if name in record]
    shown = {step: values[step] for step in givens}
    marks = Marker(record, answers, shown, decimals or DECIMALS).marks() if answers else []
    return Marks([step.name for step in asked], marks, unreadable)
