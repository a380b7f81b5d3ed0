"""Sentence pairs from a CSV or TSV file, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from pathlib import Path

from byhand.data.columns import Columns, names_columns
from byhand.data.files import read_lines
from byhand.data.pairs import Row
from byhand.errors import ByhandError

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";"}
SAMPLE = 2000  # lines from which the layout is worked out

Cells = tuple[int, list[str]]  # a line number, and that row


def rows(path: Path, encoding: str, columns: Columns, delimiter: str | None) -> Iterator[Row]:
    lines = read_lines(path, encoding)
    sample = list(islice(lines, SAMPLE))
    if not "".join(sample).strip():
        return
    mark = DELIMITERS[delimiter] if delimiter else _delimiter(path, sample)
    table = _cells(path, chain(sample, lines), mark, _uses_quotes(sample, mark))
    first = list(islice(table, SAMPLE))
    width = _usual_width(cells for _, cells in first)

    body = list(dropwhile(lambda row: _filled(row[1]) < 2, first))  # a title has only one cell
    header_at = _header_among([cells for _, cells in body], columns)
    if not (body := body[header_at:]):
        return
    if len(body) < len(first):
        columns.notify(
            f"Skipped the lines of {path} above line {body[0][0]}, where the table starts."
        )
    names = (body[0][1] + [""] * width)[:width]
    rest = [cells for _, cells in body[1:]] or [names]
    contents = [[cells[n] for cells in rest if n < len(cells)] for n in range(width)]
    chosen = columns.choose(path, names, contents, named=header_at is not None)
    top = [names[n] for n in chosen]
    if header_at is None:
        _doubt_header(path, body[0][0], top, rest, columns)

    for number, cells in chain(body[header_at is not None :], table):
        # Beside an empty last column, a stray delimiter shifts the cells without overfilling them.
        if _filled(cells[width:]) or len(cells) > width > 2:
            raise ByhandError(
                f"{path}, line {number}, has {len(cells)} columns where the others have {width}. "
                "Put quotes around a sentence that holds the delimiter, or use two aligned files."
            )
        source, target = (cells[n] if n < len(cells) else "" for n in chosen)
        if header_at is None or [source, target] != top:  # joined files repeat their header
            yield number, source, target


def _header_among(table: list[list[str]], columns: Columns) -> int | None:
    """The header is the first row, or lies below a title that happens to hold the delimiter."""
    place = next((n for n, cells in enumerate(table[:5]) if columns.is_header(cells)), None)
    later = table[(place or 0) + 1 :]
    # In a list of words, a row such as `is, es` only looks like the names of two languages.
    return None if place and sum(map(_is_prose, later)) <= len(later) / 2 else place


def _cells(path: Path, lines: Iterable[str], mark: str, quoted: bool) -> Iterator[Cells]:
    """The rows that are not empty."""
    if not quoted:
        numbered = enumerate((line.split(mark) for line in lines), 1)
        yield from (row for row in numbered if _filled(row[1]))
        return
    # The csv module would end a row at a lone CR. No text holds a zero, so that can stand in.
    whole = (line.replace("\r", "\0") + "\n" for line in lines)
    reader, number = csv.reader(whole, delimiter=mark, strict=True, skipinitialspace=True), 1
    try:
        for cells in reader:
            if reader.line_num > number and _is_swallowed(cells, mark):
                raise csv.Error("a quote is never closed")
            if _filled(cells):
                yield number, [cell.replace("\0", "\r") for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise ByhandError(
            f"{path}, line {number}, has a quote out of place ({error}). Inside a quoted "
            'sentence, write each " twice. A TSV file needs no quotes.'
        ) from error


def _is_swallowed(cells: list[str], mark: str) -> bool:
    """Whether a cell of several lines is really rows that lie between two stray quotes."""
    inner = (cell.split("\n")[1:-1] for cell in cells)
    return any(lines and all(mark in line for line in lines) for lines in inner)


def _delimiter(path: Path, sample: list[str]) -> str:
    """The one that cuts the most rows into the same number of cells."""
    agreement = {}
    for mark in DELIMITERS.values():
        found: list[list[str]] = []
        with suppress(ByhandError):
            found.extend(x for _, x in _cells(path, sample, mark, _uses_quotes(sample, mark)))
        width = _usual_width(found)
        share = sum(len(cells) == width for cells in found) / max(len(found), 1)
        agreement[mark] = share * (width > 1) * (1 + any(map(names_columns, found[:5])))
    best, second = sorted(agreement, key=lambda mark: -agreement[mark])[:2]
    # Sentences are full of commas, but seldom hold a tab.
    if agreement["\t"] > 0.8 * agreement[best]:
        return "\t"
    if not agreement[best]:
        list(_cells(path, sample, ",", quoted=True))  # a stray quote may be the cause
        raise ByhandError(
            f"{path} does not have two columns, divided by tabs, commas or semicolons. "
            "For a translator, give the other side with --target. For plain text, add --lines."
        )
    if agreement[second] == agreement[best]:
        raise ByhandError(
            f"Both commas and semicolons divide {path} evenly. Say which is meant with "
            "--delimiter comma or --delimiter semicolon, and if need be --columns."
        )
    return best


def _uses_quotes(sample: list[str], mark: str) -> bool:
    """In a TSV a quote is part of the sentence, unless a program has plainly quoted its cells."""
    if mark != "\t":
        return True
    text = "\n".join(sample)
    quoted_cell = re.compile(r'(?<![^\t\n])"(?:[^"\t]|"")*+"(?![^\t\n])')
    quoted, others = quoted_cell.findall(text), quoted_cell.sub("", text)
    needed = any('""' in cell or "\n" in cell for cell in quoted)
    return bool(quoted) and '"' not in others and (needed or not others.strip())


def _usual_width(table: Iterable[list[str]]) -> int:
    counts = Counter(map(len, table))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_prose(cells: list[str]) -> bool:
    return any(len(cell.split()) > 2 or re.search(r"[.?!。]$", cell) for cell in cells)


def _doubt_header(
    path: Path, line: int, top: list[str], rest: list[list[str]], columns: Columns
) -> None:
    """A first row with no known names in it is never trained on without a word."""
    row, names = f"Line {line} of {path}, {top[0][:40]!r} and {top[1][:40]!r},", ",".join(top)
    if not columns.asked and not _is_prose(top) and sum(map(_is_prose, rest)) > 0.9 * len(rest) > 4:
        raise ByhandError(
            f"{row} looks like a header. If it is one, add --columns {names!r}. If it is a pair, "
            "give the columns by number, such as --columns 1,2."
        )
    columns.notify(f"{row} is taken as a pair. If it is a header, give its names to --columns.")
