"""`worksheet`: the same exercise for each student, with numbers of their own."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import repeat
from pathlib import Path

from byhand.errors import ByhandError, Notify
from byhand.explain.classroom.roster import file_names
from byhand.explain.drawing import WeightSampler, refuse_if_large, template_record
from byhand.explain.exercise import Exercise
from byhand.explain.render import pdf
from byhand.explain.render.workbook import exercise_workbook
from byhand.explain.request import Setup, record_of
from byhand.explain.trace.formula import Cell
from byhand.explain.trace.step import Record, Step
from byhand.generation.predictor import Predictor
from byhand.options import WorksheetOptions
from byhand.settings import narrowed
from byhand.store.guard import Guard

WHOLE_MODEL = 200  # cells; a calculation with no more is set whole
MOST_BLANKS = 5_000  # cells


@dataclass(frozen=True)
class Worksheets:
    """The files that were written, and what each sheet asks."""

    students: list[str]  # empty names, for a count
    sheets: list[Path]
    keys: list[Path]
    pdfs: list[Path]
    steps: list[str]
    cells: int

    def as_json(self) -> dict[str, object]:
        files = {"sheets": self.sheets, "keys": self.keys, "pdfs": self.pdfs}
        return asdict(self) | {kind: list(map(str, paths)) for kind, paths in files.items()}

    def __repr__(self) -> str:
        named = list(dict.fromkeys(filter(None, [self.students[0], self.students[-1]])))
        sheets = f"{len(self.sheets):,} sheets" if len(self.sheets) > 1 else "1 sheet"
        whose = f" ({' to '.join(named)})" if named else ""
        lines = [
            f"Wrote {sheets}{whose}, with {self.cells:,} cells to work out in {len(self.steps):,} "
            f"steps, from {self.steps[0]} to {self.steps[-1]}.",
            f"To hand out: {self.sheets[0].parent}",
            *(f"To print: {path}" for path in self.pdfs[:1]),
            f"To keep: {self.keys[0].parent}",
        ]
        return "\n".join(lines)


def write_worksheets(
    model: Predictor,
    students: list[str],
    out: Path,
    guard: Guard,
    options: WorksheetOptions,
    notify: Notify,
) -> Worksheets:
    """A student with an empty name gets a numbered sheet, with the name left to fill in."""
    digits = len(str(len(students)))
    labels = [name or f"student-{n:0{digits}}" for n, name in enumerate(students, 1)]
    stems = file_names(labels)
    sheets = [out / "sheets" / f"{stem}.xlsx" for stem in stems]
    keys = [out / "keys" / f"{stem}-key.xlsx" for stem in stems]
    pdfs = [out / "sheets.pdf", out / "keys" / "keys.pdf", *(x.with_suffix(".pdf") for x in sheets)]
    if not pdf.has_typst():
        notify(f"Writing only workbooks. {pdf.NO_TYPST}")
        pdfs = []
    for path in (*sheets, *keys, *pdfs):
        guard.check_file(path)

    drawn = exercises_for(model, labels, options, notify)
    exercises = [
        replace(exercise, student=name, number="" if name else label)
        for exercise, name, label in zip(drawn, students, labels, strict=True)
    ]
    contents = [exercise_workbook(x, key) for key in (False, True) for x in exercises]
    if pdfs:
        contents += [pdf.exercises(exercises), pdf.exercises(exercises, key=True)]
        contents += [pdf.exercises([exercise]) for exercise in exercises]
    for path, content in zip((*sheets, *keys, *pdfs), contents, strict=True):
        guard.write_file(path, content)
    blanks = exercises[0].blanks
    return Worksheets(
        students, sheets, keys, pdfs, [x.name for x in blanks], sum(x.size for x in blanks)
    )


def exercises_for(
    model: Predictor, students: list[str], options: WorksheetOptions, notify: Notify
) -> Iterator[Exercise]:
    """A student's numbers follow from the name and the seed, whoever else is in the class."""
    if options.same and options.seed is not None:
        raise ByhandError("--seed draws new numbers, so it cannot apply with --same.")
    if not options.same:
        refuse_if_large(model, "Use a smaller model, or its own weights with --same.")
    setup = narrowed(Setup, replace(options, seed=None))  # the seed is that of the draws
    record = record_of(model, setup)
    if options.same:
        yield from repeat(_exercise(record, options), len(students))
        return
    if record.search:
        raise ByhandError("Give the --target, so that every student has the same translation.")
    sampler = WeightSampler(model, _exercise(template_record(model, record), options))
    if not sampler.parameters:
        notify("These steps use no weights, so every sheet has the same numbers.")
    for student in students:
        yield sampler.exercise_for([options.seed or 0, zlib.crc32(student.encode())])


def _exercise(record: Record, options: WorksheetOptions) -> Exercise:
    steps = record.select(options.only) if options.only else usual_steps(record)
    if record.setup.backward and all(step.phase == "forward" for step in steps):
        raise ByhandError("--backward cannot apply: --only chooses no gradient and no update.")
    is_updated = any(step.phase == "update" for step in steps)
    if not is_updated and (options.lr or options.optimizer != "sgd"):
        unused = "--lr" if options.lr else "--optimizer"
        raise ByhandError(f"{unused} is for the update. Set some of that, with --only update.")
    exercise = Exercise(record, without_copies(steps), options.decimals)
    if (cells := sum(step.size for step in exercise.blanks)) > MOST_BLANKS:
        raise ByhandError(
            f"Each sheet would have {cells:,} blanks, and the limit is {MOST_BLANKS:,}. "
            "Narrow it with --only, or give a shorter text."
        )
    return exercise


def usual_steps(record: Record) -> list[Step]:
    """All of a tiny calculation, and otherwise the first attention head."""
    steps = [x for x in record.values() if x.source is not None and x.phase in ("forward", "grad")]
    heads = [step for step in steps if step.head == 0]
    if not heads or sum(step.size for step in steps if step.phase == "forward") <= WHOLE_MODEL:
        return steps
    return [step for step in heads if step.scope == heads[0].scope]


def without_copies(steps: Sequence[Step]) -> list[Step]:
    """A head's columns of a given matrix are given too: copying them out teaches nothing.

    Nor does copying the last answer, as joining one head does.
    """
    worked: dict[Step, None] = {}
    for step in steps:
        formula = step.whole_formula
        is_copy = isinstance(formula, Cell) and step.head is not None and formula.step not in worked
        if formula and not is_copy:
            worked[step] = None
    chosen = list(worked)
    if len(chosen) > 1 and chosen[-1].kind == "attend" and chosen[-1].operands == [chosen[-2]]:
        chosen.pop()
    return chosen or list(steps)
