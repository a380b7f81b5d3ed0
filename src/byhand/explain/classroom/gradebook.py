"""`check` on many sheets: each student's marks and feedback, and the class's commonest slips."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from byhand.errors import ByhandError, Notify
from byhand.explain.check.answers import Sheet, read_sheet
from byhand.explain.check.marks import Marks, mark_sheet, record_for
from byhand.generation.predictor import Predictor
from byhand.seal import is_generated

MOST_FILES = 5000
CLUTTER = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")  # what other programs leave about


@dataclass
class Entry:
    """One file that was handed in."""

    student: str
    path: Path
    file: str  # its path within the folder that was named
    marks: Marks | None = None  # None if it could not be marked
    notes: list[str] = field(default_factory=list)  # for the teacher

    @property
    def feedback(self) -> str:
        return str(self.marks) if self.marks else " ".join(self.notes)

    @property
    def final_answer(self) -> str:
        """How the last step went, for a teacher who asks for no working."""
        if not self.marks or not self.marks.asked:
            return "not marked"
        last = self.marks.asked[-1]
        if self.marks.earned[last] < 1:
            return "wrong" if last in (x.name for x in self.marks.slips) else "incomplete"
        return "follows" if self.marks.slips else "right"


class CommonSlip(NamedTuple):
    kind: str  # such as `Missing scale`
    step: str
    students: list[str]


@dataclass
class Gradebook:
    entries: list[Entry]
    inputs: list[Path]  # the model, and the files that were handed in

    @property
    def commonest(self) -> list[CommonSlip]:
        """Each kind of slip at each step, the most frequent first."""
        students = defaultdict(list)
        for entry in self.entries:
            for slip in entry.marks.slips if entry.marks else ():
                students[slip.kind, slip.name].append(entry.student)
        found = [CommonSlip(kind, step, names) for (kind, step), names in students.items()]
        return sorted(found, key=lambda slip: -len(slip.students))

    @property
    def has_faults(self) -> bool:
        return any(not x.marks or x.marks.slips or x.marks.unreadable for x in self.entries)

    def as_json(self) -> dict[str, object]:
        def student(entry: Entry) -> dict[str, object]:
            about = {"student": entry.student, "file": entry.file, "notes": entry.notes}
            marks = entry.marks.as_json() if entry.marks else {"score": None}
            return about | marks | {"final_answer": entry.final_answer, "feedback": entry.feedback}

        commonest = [slip._asdict() for slip in self.commonest]
        return {"students": list(map(student, self.entries)), "commonest": commonest}


def check_class(
    model: Predictor, paths: Iterable[Path], given: Mapping[str, Any], notify: Notify
) -> Gradebook:
    """A file that cannot be marked gets an entry that says why."""
    entries: list[Entry] = []
    sheets: list[tuple[Entry, Sheet]] = []
    keys: list[tuple[Entry, Sheet]] = []
    for path, name in _files(paths):
        entry = Entry(_readable(path.stem, True), path, _readable(name, True))
        try:
            sheet = read_sheet(path)
        except ByhandError as error:
            if not (os.access(path, os.R_OK) and is_generated(path)):  # such as last time's marks
                entry.notes.append(f"Not marked. {error}")
                entries.append(entry)
            continue
        (keys if sheet.is_key else sheets).append((entry, sheet))
    if sheets:
        # A key as byhand wrote it is the teacher's; among the students' sheets it is worth a word.
        for entry, sheet in keys:
            if "keys" not in Path(entry.file).parts:
                entry.student = sheet.student or entry.student
                entry.notes.append("Not marked. It is a key, with the answers already in it.")
                entries.append(entry)
        if keys:
            notify(f"Keys are not marked. There are {len(keys):,} here.")
    for entry, sheet in sheets or keys:
        _mark(model, entry, sheet, given)
        entries.append(entry)
    if not entries:
        raise ByhandError("There are no sheets to mark there.")
    _compare(sheets)
    entries.sort(key=lambda entry: (entry.student.casefold(), entry.file))
    return Gradebook(entries, [*model.saved.inputs, *(entry.path.absolute() for entry in entries)])


def _files(paths: Iterable[Path]) -> Iterator[tuple[Path, str]]:
    """Each file once, with what to call it."""
    found: dict[str, tuple[Path, str]] = {}
    for path in paths:
        if not path.is_dir():
            found.setdefault(os.path.realpath(path), (path, path.name))
        for folder, inner, names in os.walk(path):
            inner[:] = sorted(name for name in inner if not name.startswith(CLUTTER))
            for file in (Path(folder, x) for x in sorted(names) if not x.startswith(CLUTTER)):
                if file.is_file():
                    name = file.relative_to(path).as_posix()
                    found.setdefault(os.path.realpath(file), (file, name))
            if len(found) > MOST_FILES:
                raise ByhandError(f"{path} has over {MOST_FILES:,} files. Name the sheets' folder.")
    return iter(found.values())


def _readable(name: str, is_path: bool = False) -> str:
    return name.encode(errors="surrogateescape" if is_path else "replace").decode(errors="replace")


def _mark(model: Predictor, entry: Entry, sheet: Sheet, given: Mapping[str, Any]) -> None:
    made_for = sheet.info.student or ""
    entry.student = _readable(" ".join((sheet.student or made_for or entry.student).split()))
    if made_for and made_for.casefold() != entry.student.casefold():
        entry.notes.append(f"This sheet was made for {_readable(made_for)}.")
    try:
        entry.marks = mark_sheet(record_for(model, sheet, given), sheet)
    except Exception as error:  # whatever a student has done to the file, the others are marked
        cause = error if isinstance(error, ByhandError) else f"It is damaged: {error!r:.200}"
        entry.notes.append(f"Not marked. {cause}")
        return
    if not entry.marks.steps:
        entry.notes.append(
            "Nothing is filled in. Formulas count once a spreadsheet has saved them."
        )


def _compare(sheets: list[tuple[Entry, Sheet]]) -> None:
    """Note a sheet that has someone else's numbers, or other steps than most."""
    marked = [(entry, sheet) for entry, sheet in sheets if entry.marks and sheet.is_workbook]
    asked = Counter(frozenset(sheet.answers) for _, sheet in marked)
    by_numbers = defaultdict(list)
    for entry, sheet in marked:
        if asked[frozenset(sheet.answers)] < max(asked.values()):
            entry.notes.append("It has other steps than most of the sheets.")
        if sheet.info.draw:
            by_numbers[str(sheet.info.draw)].append(entry)
    for entries in by_numbers.values():
        for entry in entries:
            if others := [x.file for x in entries if x is not entry]:
                more = f" and {len(others) - 1:,} more" if len(others) > 1 else ""
                entry.notes.append(f"It has the same numbers as {others[0]}{more}.")
