"""A model file as TOML."""

import json
import re
import textwrap
import tomllib
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path

from byhand.errors import ByhandError, suggestion
from byhand.store.model_file.document import LISTS, TABLES, Document, Entry, empty_document

WIDTH = 100
_KEY = r"""(?:[\w.\- \t]|"[^"]*"|'[^']*')+"""

Key = tuple[str, ...]


def read(path: Path) -> Document:
    try:
        text = path.read_text("utf-8-sig")
        content = tomllib.loads(text)
    except UnicodeError as error:
        raise ByhandError(f"{path} is not in UTF-8. Save it again in that encoding.") from error
    except (ValueError, RecursionError) as error:
        raise ByhandError(
            f"{path} is not valid TOML: {error}. Text, fractions and names with a * go in straight "
            'quotes, as in "1/3"; a half is 0.5, not .5; and commas go between numbers and rows.'
        ) from error
    lines, document = _line_numbers(text), empty_document()
    for name, table in content.items():
        place = f"{path}, line {lines.get((name,), 1)}"
        if not isinstance(table, dict):
            raise ByhandError(f"{place}: {name} must stand under a heading, such as [model].")
        if name.lower() not in TABLES:
            raise ByhandError(
                f"{place}: There is no table called [{name}].{suggestion(name, TABLES)} "
                f"The tables are {', '.join(TABLES)}."
            )
        for key, value in _leaves(table):
            line = lines.get((name, *key))
            entry = _entry(value, name.lower(), f"{path}, line {line}" if line else place)
            if document[name.lower()].setdefault(".".join(key), entry) is not entry:
                entry.refuse(f"{'.'.join(key)} is given twice.")
    return document


def _leaves(table: Mapping[str, object], above: Key = ()) -> Iterator[tuple[Key, object]]:
    """To TOML, a name with dots is tables within tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _line_numbers(text: str) -> dict[Key, int]:
    """Where each heading and key first stands, which tomllib does not tell."""
    numbers: dict[Key, int] = {}
    table: Key = ()
    for number, line in enumerate(text.split("\n"), 1):
        if heading := re.match(rf"\s*\[({_KEY})\]\s*(?:#|$)", line[:300]):
            table = _key(heading[1]) or table
            numbers.setdefault(table, number)
        elif pair := re.match(rf"({_KEY})=", line[:300]):
            numbers.setdefault((*table, *_key(pair[1])), number)
    return numbers


def _key(text: str) -> Key:
    """Empty if the text only looks like a key, as inside a long string."""
    try:
        return next(_leaves(tomllib.loads(f"{text} = 0")))[0]
    except tomllib.TOMLDecodeError:
        return ()


def _entry(value: object, table: str, place: str) -> Entry:
    rows: list[list[object]]
    if table == "weights" and isinstance(value, str):  # pasted: a row on each line
        rows = [list(line.split()) for line in value.splitlines() if line.strip()]
    elif not isinstance(value, list):
        rows = [[value]]
    elif table == "weights" and value and not any(isinstance(x, list) for x in value):
        rows = [value]
    else:
        rows = [x if isinstance(x, list) else [x] for x in value]
    if table == "weights":
        return Entry(
            rows, place, lambda row, column: f"{place}, row {row + 1}, column {column + 1}"
        )
    return Entry(rows, place)


def written(document: Document, notes: Mapping[str, str]) -> bytes:
    """`notes` has a comment for each table, and under "" one for the whole file."""
    lines = _comment(notes[""])
    for name, table in document.items():
        if table or name in notes:
            lines += ["", f"[{name}]", *_comment(notes.get(name, ""))]
        for key, entry in table.items():
            lines += _matrix(key, entry) if name == "weights" else _setting(key, entry)
    return "".join(f"{line}\n" for line in lines).encode()


def _setting(key: str, entry: Entry) -> list[str]:
    items = [_value(row[0] if len(row) == 1 else row) for row in entry.rows]
    line = f"{key} = [{', '.join(items)}]" if key in LISTS else f"{key} = {items[0]}"
    beside = f"{line:<26}  # {entry.note}" if entry.note else line
    if len(beside) <= WIDTH:
        return [beside]
    if len(line) > WIDTH and key in LISTS:
        return [*_comment(entry.note), f"{key} = [", *(f"  {item}," for item in items), "]"]
    return [*_comment(entry.note), line]


def _matrix(key: str, entry: Entry) -> list[str]:
    key = key if re.fullmatch(r"\w+", key, re.ASCII) else _value(key)
    cells = [list(map(_value, row)) for row in entry.rows]
    size = max(len(cell) for row in cells for cell in row)
    rows = [f"[{', '.join(cell.rjust(size) for cell in row)}]" for row in cells]
    if len(rows) == 1 and not entry.labels:
        return ["", *_comment(entry.note), f"{key} = {rows[0]}"]
    labels = [f"  # {_label(token)}" for token in entry.labels]
    body = [f"  {row},{label}" for row, label in zip_longest(rows, labels, fillvalue="")]
    return ["", *_comment(entry.note), f"{key} = [", *body, "]"]


def _label(token: str) -> str:
    """In quotes, if it would not show otherwise."""
    return token if token.strip() == token and token.isprintable() else _value(token)


def _value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return _escaped(json.dumps(value, ensure_ascii=False))


def _escaped(text: str) -> str:
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def _comment(text: str) -> list[str]:
    paragraphs = (textwrap.wrap(_escaped(part), WIDTH - 2) for part in text.split("\n"))
    return [f"# {line}" for lines in paragraphs for line in lines]
