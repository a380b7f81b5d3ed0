"""Worksheets for a class, and its marks."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from byhand.data.records import Reader
from byhand.errors import ByhandError
from byhand.explain.classroom import tables
from byhand.explain.classroom.gradebook import Gradebook, check_class
from byhand.explain.classroom.roster import MOST_STUDENTS, checked_names, file_names, read_roster
from byhand.explain.classroom.worksheets import Worksheets, write_worksheets
from byhand.explain.render.markdown import escaped
from byhand.generation.predictor import Predictor
from byhand.options import FileOptions, WorksheetOptions
from byhand.settings import narrowed, parse, refuse_given
from byhand.store.guard import Guard, free_file
from byhand.ui.text import note

FORMS = {".xlsx": tables.as_workbook, ".csv": tables.as_csv}
ROSTER_OPTIONS = ("columns", "encoding", "delimiter")


def worksheet(
    model: Predictor,
    students: int | str | os.PathLike[str] | Iterable[str],
    out: str | os.PathLike[str],
    flags: Mapping[str, Any],
) -> Worksheets:
    given = {name: value for name, value in flags.items() if value is not None}
    if isinstance(given.get("only"), str):
        given["only"] = [given["only"]]
    options = parse(WorksheetOptions, given)
    inputs = model.saved.inputs
    if isinstance(students, str | os.PathLike):
        path = Path(students).expanduser()
        roster = narrowed(FileOptions, replace(options, target=None))
        names = read_roster(Reader(roster, note), path)
        inputs.append(path)
    else:
        refuse_given(options, ROSTER_OPTIONS, "without a roster file")
        if isinstance(students, int) and not 1 <= students <= MOST_STUDENTS:
            raise ByhandError(f"--students must be from 1 to {MOST_STUDENTS:,}, not {students:,}.")
        names = [""] * students if isinstance(students, int) else checked_names(students)
    folder = Path(out).expanduser()
    return write_worksheets(model, names, folder, Guard(inputs), options, note)


class ClassMarks(Gradebook):
    """Each student's marks and feedback, and the commonest slips."""

    def __repr__(self) -> str:
        return tables.as_text(self, with_feedback=False)

    def text(self) -> str:
        """The feedback for each student who lost marks, and then the table."""
        return tables.as_text(self, with_feedback=True)

    def save(self, out: str | os.PathLike[str]) -> Path:
        """Write the marks and the feedback as .xlsx or .csv."""
        path = free_file(out, FORMS)
        Guard(self.inputs).write_file(path, FORMS[path.suffix.lower()](self))
        return path

    def save_feedback(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write a Markdown file for each student, with only their own feedback."""
        stems = file_names(entry.student for entry in self.entries)
        paths = [Path(folder).expanduser() / f"{stem}.md" for stem in stems]
        guard = Guard(self.inputs)
        for path in paths:
            guard.check_file(path)
        for path, entry in zip(paths, self.entries, strict=True):
            indented = "\n".join(f"    {line}".rstrip() for line in entry.feedback.splitlines())
            text = f"# {escaped(entry.student)}\n\n{indented}\n\n"
            guard.write_file(path, text.encode(errors="replace"))
        return paths


def class_marks(
    model: Predictor, paths: Iterable[str | os.PathLike[str]], given: Mapping[str, Any]
) -> ClassMarks:
    found = check_class(model, [Path(path).expanduser() for path in paths], given, note)
    return ClassMarks(found.entries, found.inputs)
