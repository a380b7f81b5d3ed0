"""The walkthrough, and printable exercises, as PDF. pdf.typ sets them in type.

Text goes to Typst as JSON, so no token and no name is ever read as markup.
"""

import json
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from byhand.errors import ByhandError
from byhand.explain.exercise import INSTRUCTIONS, Exercise, constants_of
from byhand.explain.render.abridge import Selection
from byhand.explain.render.document import Grid, document, on_paper, pieces
from byhand.explain.render.headings import title
from byhand.explain.trace.notation import (
    ATOM,
    COMPARED,
    MULTIPLIED,
    RAISED,
    TEXT,
    Notation,
    Rule,
)
from byhand.explain.trace.step import Record, Step

if TYPE_CHECKING:
    from typst import Compiler

NO_TYPST = "A PDF needs typst: pip install typst"
BLANK_WIDTH = 7  # characters
_LOCK = Lock()  # a compiler does one document at a time


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


TYPST = Notation(
    {
        **TEXT.rules,
        "divide": Rule("frac(#, #)", RAISED),
        "matmul": Rule("# dot #", MULTIPLIED, (MULTIPLIED, RAISED)),
        "power": Rule("#^(#)", RAISED, (ATOM,)),
        "power 2": Rule("#^2", RAISED, (ATOM,)),
        "power 0.5": Rule("sqrt(#)", RAISED),
        "sqrt": Rule("sqrt(#)", RAISED),
        "where": Rule('"if"(#, #, #)'),
        "sum": Rule("sum (#)"),
        "transpose": Rule("#^top", RAISED, (ATOM,)),
        "mask": Rule('#", or " class("normal", #) " where masked"', COMPARED),
        "interleave": Rule('# "and" # "in alternate columns"', COMPARED),
        "rows": Rule('"rows of" #', COMPARED),
    },
    brackets="(#)",
    naming=_quoted,
    numeral=lambda digits: _quoted(TEXT.numeral(digits)) if "e" in digits else TEXT.numeral(digits),
)


def has_typst() -> bool:
    return find_spec("typst") is not None


def need_typst() -> None:
    if not has_typst():
        raise ByhandError(NO_TYPST)


def walkthrough(record: Record, selection: Selection) -> bytes:
    blocks = list(on_paper(document(record, selection, TYPST)))
    return _typeset({"title": title(record), "blocks": blocks})


def exercises(sheets: Sequence[Exercise], key: bool = False) -> bytes:
    """Each exercise, or its key, begins on a new page."""
    heading = f"{'Key' if key else 'Exercise'}: {sheets[0].record.model}"
    pages = [_page(exercise, key) for exercise in sheets]
    return _typeset({"title": heading, "instructions": INSTRUCTIONS, "key": key, "sheets": pages})


def _page(exercise: Exercise, key: bool) -> dict[str, object]:
    # What all the steps' names begin with is said once, in the heading.
    columns = zip(*(step.name.split(".")[:-1] for step in exercise.steps), strict=False)
    same = takewhile(lambda words: len(set(words)) == 1, columns)
    shared = ".".join(words[0] for words in same)

    def part(step: Step, is_given: bool) -> dict[str, object]:
        is_blank = not (is_given or key)
        return {
            "name": step.name.removeprefix(f"{shared}."),
            "about": step.about if is_blank else "",
            "equation": "" if is_given else step.equation(TYPST),
            "constants": "" if is_given else constants_of(step),
            "grids": list(pieces(_grid(exercise, step, is_blank), BLANK_WIDTH if is_blank else 1)),
        }

    return {
        "student": exercise.student,
        "facts": exercise.facts + ([f"Steps of {shared}"] if shared else []),
        "givens": [part(step, True) for step in exercise.givens],
        "blanks": [part(step, False) for step in exercise.blanks],
    }


def _grid(exercise: Exercise, step: Step, is_blank: bool) -> Grid:
    header = ["", *(["token"] if step.vocabulary else step.columns.labels)]
    rows = zip(step.rows.labels, exercise.texts_of(step), strict=True)
    return [header, *([label, *([""] * len(row) if is_blank else row)] for label, row in rows)]


def _typeset(data: dict[str, object]) -> bytes:
    need_typst()
    text = json.dumps(data, ensure_ascii=False).encode(errors="replace").decode()
    with _LOCK:
        content = _compiler().compile(format="pdf", sys_inputs={"data": text}, pdf_tags=False)
    assert isinstance(content, bytes)
    return content


@cache
def _compiler() -> "Compiler":
    """It looks for the system's fonts once, which is what takes the time."""
    from typst import Compiler

    return Compiler(Path(__file__).with_name("pdf.typ"))
