"""Sentence pairs from two aligned files or from JSONL."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from byhand.data.columns import Columns
from byhand.data.files import read_lines, read_records, text_of
from byhand.errors import ByhandError

Row = tuple[int, str, str]  # a line number, the source and the target


def aligned(source: Path, target: Path, encoding: str) -> Iterator[Row]:
    sides = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    counts, unmatched = [0, 0], False
    for number, (left, right) in enumerate(sides, 1):
        counts = [counts[0] + (left is not None), counts[1] + (right is not None)]
        if left is not None and right is not None:
            yield number, left, right
        else:  # blank lines at the end of one file shift nothing
            unmatched = unmatched or bool((left or right or "").strip())
    if unmatched:
        raise ByhandError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}. Each line of one "
            "must be the translation of the same line of the other."
        )


def from_records(path: Path, encoding: str, columns: Columns) -> Iterator[Row]:
    keys: list[str] = []
    for number, record in read_records(path, encoding):
        if not keys:
            # A side may be blank in this record, so only the names tell which are the pair.
            names = [key for key, value in record.items() if isinstance(value, str | None)]
            contents = [[name] for name in names]
            keys = [names[n] for n in columns.choose(path, names, contents, named=True)]
        where = f"{path}, line {number},"
        source, target = (
            "" if record.get(key, 0) is None else text_of(record, key, where) for key in keys
        )
        yield number, source, target
