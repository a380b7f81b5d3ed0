"""Tables from the formats whose records name their own fields: JSON and Parquet."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from byhand.data import columns
from byhand.data.files import JSON_LINES, format_of
from byhand.data.tables import Record, Table, sample_of
from byhand.errors import ByhandError

LARGEST_JSON = 100_000_000  # characters in a JSON array, which is loaded whole


def json_table(path: Path, lines: Iterator[str]) -> Table:
    """One record a line, or an array of records. What the file holds decides, not its name."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    first = list(islice(numbered, 2))
    numbered_lines = chain(first, numbered)
    if len(first) > 1 and _is_json_lines(path, [line.strip() for _, line in first]):
        return _table(path, ((n, _parse(path, line, [n])) for n, line in numbered_lines), "line")

    numbers, kept, size = [], [], 0
    for number, line in numbered_lines:
        numbers.append(number)
        kept.append(line)
        if (size := size + len(line)) > LARGEST_JSON:
            raise ByhandError(
                f"{path} is over {LARGEST_JSON // 10**6} MB, the limit for a JSON array. JSONL, "
                f"with one record a line, has none: jq -c '.[]' {path.name} > records.jsonl"
            )
    document = _parse(path, "\n".join(kept), numbers) if kept else []
    found = _records_in(path, document)
    if found and found[0] is document:
        return _table(path, [(numbers[0], document)], "line")
    return _table(path, enumerate(found, 1), "record")


def _is_json_lines(path: Path, top: list[str]) -> bool:
    """Judged by the first two lines that are not blank."""
    if top[0][0] + top[0][-1] in ("{}", "[]"):
        return True
    return format_of(path) in JSON_LINES and not top[0].startswith("[")


def _parse(path: Path, text: str, line_numbers: list[int]) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = line_numbers[getattr(error, "lineno", 1) - 1]
        # A folder's .json files are often settings, some of them with comments.
        kind = ByhandError if format_of(path) in JSON_LINES else columns.UnsuitableError
        raise kind(
            f"{path}, line {line}, is not JSON ({getattr(error, 'msg', 'too large')}). "
            "Records are one object a line, or one array of objects."
        ) from error


def _records_in(path: Path, document: object) -> list[object]:
    if isinstance(document, list):
        return document
    if isinstance(document, dict) and (rows := _rows_of_frame(document)):
        return rows
    if format_of(path) in JSON_LINES:
        return [document]
    if isinstance(document, dict):
        if "text" in document or columns.called(columns.CONVERSATION, document):
            return [document]
        arrays = [x for x in document.values() if isinstance(x, list) and x]
        if len(arrays) == 1 and isinstance(arrays[0][0], dict):  # such as {"data": […]}
            return arrays[0]
        if columns.is_header(list(document)) and not arrays:
            return [document]
    raise columns.UnsuitableError(
        f'{path} is JSON, but not an array of records such as [{{"text": "…"}}, …].'
    )


def _rows_of_frame(document: dict[str, Any]) -> list[object]:
    """The records of a table that was saved by columns, or in another of pandas' layouts."""
    values = list(document.values())
    match document:  # orient="split"
        case {"columns": [*names], "data": [*rows]} if all(isinstance(x, list) for x in rows):
            return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if values and all(isinstance(x, dict) and x for x in values):
        if all(key.isdecimal() for x in values for key in x):  # orient="columns"
            return [{name: x.get(row) for name, x in document.items()} for row in values[0]]
        return values if all(map(str.isdecimal, document)) else []  # orient="index"
    is_even = all(isinstance(x, list) and len(x) == len(values[0]) for x in values)
    if is_even and any(x and isinstance(x[0], str) for x in values):
        # A list of strings in a file of settings has no such name.
        is_named = any(map(columns.is_usual_name, document)) or len(values[0]) > 100
        if is_named:
            return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return []


def parquet_table(path: Path) -> Table:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError as error:
        raise ByhandError(f"Reading {path} needs pyarrow: pip install pyarrow") from error

    def rows() -> Iterator[object]:
        try:
            with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
                for batch in file.iter_batches(batch_size=100):
                    yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError, UnicodeError) as error:
            raise ByhandError(f"{path} cannot be read as Parquet: {error}") from error

    return _table(path, enumerate(rows(), 1), "row")


def _table(path: Path, values: Iterable[tuple[int, object]], unit: str) -> Table:
    records = ((number, _record(x, f"{path}, {unit} {number},")) for number, x in values)
    first = sample_of(records, lambda numbered: len(str(numbered[1])))
    names = list(dict.fromkeys(name for _, record in first for name in record))
    sample = [record for _, record in first]
    return Table(path, names, sample, chain(first, records), unit)


def _record(value: object, place: str) -> Record:
    if isinstance(value, dict):
        inner = value.get("translation")  # as the Hugging Face Hub keeps pairs
        if isinstance(inner, dict):
            return {key: x for key, x in value.items() if key != "translation"} | inner
        return value
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list) and value and all(isinstance(x, dict) for x in value):
        return {"messages": value}
    if isinstance(value, list) and len(value) == 2 and all(isinstance(x, str) for x in value):
        return {"source": value[0], "target": value[1]}
    raise columns.UnsuitableError(f'{place} is not an object such as {{"text": "…"}}.')
