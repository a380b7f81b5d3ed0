"""What `explain` returns: every step's numbers, and the forms that they can be shown in."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from byhand.arrays import Array
from byhand.errors import ByhandError, suggestion
from byhand.explain.exercise import Exercise
from byhand.explain.render import latex, markdown, pdf, terminal
from byhand.explain.render.abridge import MOST_CELLS, Selection
from byhand.explain.render.data import as_json
from byhand.explain.render.document import document
from byhand.explain.render.lens import Lens
from byhand.explain.render.working import work_out
from byhand.explain.trace.notation import TEXT
from byhand.explain.trace.step import Record, Step
from byhand.store.guard import Guard, free_file
from byhand.ui.web import page
from byhand.ui.web.templates import framed

FORMS = (".html", ".md", ".tex", ".pdf", ".xlsx", ".json")
EXERCISE_FORMS = (".xlsx", ".pdf")
DECIMALS = 4
LESSON_CELLS, LESSON_SIDE = 3_000, 32
PRINTED = 15_000  # cells in LaTeX or a PDF


class Trace(Mapping[str, Array]):
    """`trace[name]` is a step's matrix. The names come in the order of the calculation."""

    def __init__(
        self, record: Record, inputs: Sequence[Path] = (), only: list[Step] | None = None
    ) -> None:
        """`inputs` are the files that it was made from."""
        self.record, self.inputs, self.chosen = record, inputs, only

    @cached_property
    def steps(self) -> list[Step]:
        return self.record.select() if self.chosen is None else self.chosen

    def step(self, name: str) -> Step:
        """A step's labels, description and formulas, and any window of its matrix."""
        if name not in self.record:
            raise KeyError(f"There is no step called {name}.{suggestion(name, self.record)}")
        return self.record[name]

    def __getitem__(self, name: str) -> Array:
        return self.step(name).copy()

    def __contains__(self, name: object) -> bool:
        return name in self.record

    def __iter__(self) -> Iterator[str]:
        return (step.name for step in self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __repr__(self) -> str:
        return f"<byhand.Trace of {self.record.model}: {len(self):,} steps>"

    def __str__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return framed(self.render(".html"))

    def only(self, *patterns: str) -> "Trace":
        """The steps with a pattern in their names, such as `decoder.0`, `head1` or `*.norm`."""
        if not patterns:
            return self
        return Trace(self.record, self.inputs, self.record.select(patterns, self.chosen))

    def lens(self) -> Lens:
        """What the model would predict if it stopped after each layer."""
        if self.chosen is not None:
            raise ByhandError("The lens reads every layer. Call lens() without only().")
        return Lens(self.record)

    def arithmetic(
        self, name: str, row: int, column: int, decimals: int = DECIMALS, terms: int = 4096
    ) -> str:
        """How trace[name][row, column] was computed. A sum is abridged to so many `terms`."""
        if terms < 1:
            raise ByhandError(f"terms must be at least 1, not {terms}.")
        step = self.step(name)
        rows, columns = step.shape
        if not (-rows <= row < rows and -columns <= column < columns):
            raise ByhandError(f"{name} is {rows} × {columns}, so it has no cell [{row}, {column}].")
        place = row % rows, column % columns
        working = work_out(step, *place, decimals=check_decimals(decimals), most=terms)
        return " = ".join(working.lines) if working else str(step.window([row], [column]).item())

    def text(
        self, width: int = 80, colour: bool = False, full: bool = False, decimals: int = DECIMALS
    ) -> str:
        selection = self._to_read(terminal.CELLS, full, decimals)
        blocks = document(self.record, selection, TEXT, terminal.TERMS)
        return terminal.Screen(width, colour).text(blocks)

    def _to_read(self, cells: int, full: bool, decimals: int) -> Selection:
        """A lesson is read from end to end, so it is cut shorter, unless steps are chosen."""
        if self.record.lesson and self.chosen is None:
            corners = sum(math.prod(min(LESSON_SIDE, n) for n in x.shape) for x in self.steps)
            cells = min(cells, LESSON_CELLS, corners)
        return _selection(self.steps, cells, full, decimals)

    def render(self, form: str, full: bool = False, decimals: int = DECIMALS) -> bytes:
        """The contents of a file: `form` is an ending, such as html, pdf or .xlsx."""
        suffix = "." + form.lower().removeprefix(".")
        if suffix == ".html":
            return page.page(self.record, _selection(self.steps, page.CELLS, full, decimals))
        if suffix == ".md":
            return markdown.markdown(self.record, self._to_read(markdown.CELLS, full, decimals))
        if suffix == ".tex":
            return latex.latex(self.record, self._to_read(PRINTED, full, decimals))
        if suffix == ".pdf":
            return pdf.walkthrough(self.record, self._to_read(PRINTED, full, decimals))
        if suffix == ".json":
            parameters = [step for step in self.steps if step.kind == "parameter"]
            fits = sum(step.size for step in parameters) <= MOST_CELLS
            left_out = [] if fits or full or parameters == self.steps else parameters
            steps = [step for step in self.steps if step not in left_out]
            return as_json(self.record, _selection(steps, 0, True, decimals), left_out)
        if suffix == ".xlsx":
            from byhand.explain.render.workbook import workbook

            # The loss after the update is live only if the whole pass that leads to it is there.
            is_all = self.steps == self.record.select() and not self.record.lesson
            steps = list(self.record.values()) if is_all else self.steps
            return workbook(self.record, steps, check_decimals(decimals))
        raise ByhandError(f"The form must be {' or '.join(FORMS)}, not {form!r}.")

    def save(
        self,
        out: str | os.PathLike[str],
        exercise: bool = False,
        full: bool = False,
        decimals: int = DECIMALS,
    ) -> list[Path]:
        """Write a file in the format of its ending. An exercise comes with its answer key."""
        path = check_path(out, exercise)
        form = path.suffix.lower()
        if exercise:
            sheet = Exercise(self.record, self.steps, check_decimals(decimals))
            files = {
                path: exercise_file(form, sheet),
                key_of(path): exercise_file(form, sheet, key=True),
            }
        else:
            files = {path: self.render(form, full, decimals)}
        for file, content in files.items():
            Guard(self.inputs).write_file(file, content)
        return list(files)


def exercise_file(form: str, exercise: Exercise, key: bool = False) -> bytes:
    if form == ".pdf":
        return pdf.exercises([exercise], key)
    from byhand.explain.render.workbook import exercise_workbook

    return exercise_workbook(exercise, key)


def _selection(steps: Sequence[Step], cells: int, full: bool, decimals: int) -> Selection:
    if full and (size := sum(step.size for step in steps)) > MOST_CELLS:
        raise ByhandError(
            f"That is {size:,} numbers, and the limit is {MOST_CELLS:,}. Narrow it with --only."
        )
    return Selection.within(steps, math.inf if full else cells, check_decimals(decimals))


def check_decimals(decimals: int) -> int:
    if decimals not in range(2, 18):
        raise ByhandError(f"--decimals must be from 2 to 17, not {decimals!r}.")
    return int(decimals)


def check_path(out: str | os.PathLike[str], exercise: bool) -> Path:
    """The path, if its format is known and writing it loses no one's work."""
    if exercise:
        path = free_file(out, EXERCISE_FORMS, " for an exercise")
        free_file(key_of(path), EXERCISE_FORMS)
    else:
        path = free_file(out, FORMS)
    if path.suffix.lower() == ".pdf":
        pdf.need_typst()
    return path


def key_of(exercise: Path) -> Path:
    return exercise.with_stem(f"{exercise.stem}-key")
