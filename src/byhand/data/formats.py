"""Tell whether a text file holds records. Its name says so, or else its first lines do."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

from byhand.data import columns, tables
from byhand.data.files import RECORD_FORMATS, format_of, head_of
from byhand.options import FileOptions

START = 50_000  # characters from which a file is judged
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')
QUOTED = re.compile(r'"(?:[^"]|"")*+"')

# What a file may be. The likelier records are, the less its first lines must do to show them.
Expect = Literal[
    "text",  # it was found in a folder, so no option speaks of it
    "lines",  # each line may be an input, so a table needs a header
    "anything",
    "records",
]


def identify(
    form: str, chunks: Iterator[str], expect: Expect, options: FileOptions, wanted: Sequence[str]
) -> tuple[str, Iterator[str]]:
    """The format of a file with this extension, which is empty for text, and its chunks again."""
    if form in RECORD_FORMATS:
        return form, chunks
    first = next(chunks, "")
    chunks, start = chain([first], chunks), first[:START]
    if expect == "text":
        return _format_shown_by(start), chunks
    is_asked = bool(options.field or options.columns)
    is_likely = is_asked or expect == "records" or not form  # a pipe has no extension
    if shown := _format_shown_by(start, is_likely, expect == "lines" and not is_asked):
        return shown, chunks
    names = [name for name in wanted if not name.isdecimal()]
    top = _top_cells(start)
    may_be_header = is_likely and (is_asked or expect != "lines" or len(top) > 1)
    is_table = (
        options.columns
        or options.delimiter
        or (expect == "records" and has_tabs(start))
        or (may_be_header and columns.find(names, top))
    )
    return ".csv" if is_table else "", chunks


def holds_records(path: Path, encoding: str) -> bool:
    """For a file in a folder."""
    if format_of(path) in RECORD_FORMATS:
        return True
    return bool(_format_shown_by(head_of(path).decode(encoding, "ignore")))


def has_tabs(start: str) -> bool:
    """Whether every whole line at the start of a text has a tab inside it."""
    lines = _whole_lines(start)
    return bool(lines) and all("\t" in line.strip() for line in lines)


def _format_shown_by(start: str, is_likely: bool = False, needs_header: bool = False) -> str:
    lines = _whole_lines(start)
    if JSON_START.match(start):
        are_objects = all(x.strip()[0] + x.strip()[-1] == "{}" for x in lines[:20])
        if is_likely or are_objects or start.lstrip().startswith("["):
            return ".json"
    if start.lstrip().startswith("|"):  # a table in Markdown
        return ""
    top = _top_cells(start)
    has_header = any(map(columns.is_usual_name, top)) and not any(map(columns.is_prose, top))
    if is_likely and has_header and columns.is_header(top):
        return ".csv"
    if not has_header and (needs_header or not is_likely):
        return ""
    # In prose, a space follows a comma or a semicolon, and a quotation is seldom a whole line.
    bare = QUOTED.sub('""', "\n".join(lines))
    for mark in tables.DELIMITERS.values():
        is_tight = mark == "\t" or f"{mark} " not in bare or columns.is_header(top)
        if is_tight and tables.even_width(lines, mark) > 1:
            return ".csv"
    cells = bare.split("\n")[1:-1]
    is_quoted = '""' in cells and all(x == '""' or not set(x) & set('",') for x in cells)
    return ".csv" if has_header and len(top) == 1 and is_quoted else ""


def _top_cells(start: str) -> list[str]:
    line = start.lstrip().partition("\n")[0]
    return [cell.strip('" ') for cell in re.split(f"[{''.join(tables.DELIMITERS.values())}]", line)]


def _whole_lines(start: str) -> list[str]:
    return [line for line in start.split("\n")[:-1] if line.strip()]
