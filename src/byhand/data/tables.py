"""Rows of cells from a CSV or TSV file or a spreadsheet, as people and programs save them."""

import csv
import datetime
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from byhand.data import columns
from byhand.data.spreadsheets import Spreadsheet
from byhand.errors import ByhandError, Notify

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
NO_DELIMITER = "\x1f"  # for a file of one column: ASCII's unit separator, which no text holds
FENCE = re.compile(r"```\w*\s*")
SAMPLE = 2000  # lines or records from which the layout is worked out
LONGEST_CELL = 1 << 24  # characters

T = TypeVar("T")
Row = tuple[int, list[str]]  # a line number, and its cells
Record = Mapping[str, object]
# From the first rows: the one at which the table starts, and whether that is a header.
HeaderFinder = Callable[[list[list[str]]], tuple[int, bool]]


@dataclass
class Table:
    """The records of one file, whatever its format."""

    path: Path
    names: list[str]  # without a header, these are 1, 2, …
    sample: list[Record]  # the first records
    records: Iterator[tuple[int, Record]]  # all of them, each with its number
    unit: str = "line"  # what the numbers count
    has_header: bool = True

    @property
    def place(self) -> str:
        """What a message puts before a record's number."""
        return f"{self.path}, {self.unit}"

    @property
    def listing(self) -> str:
        """What a message puts after "it has"."""
        if self.has_header:
            return ", ".join(repr(name[:30]) for name in self.names[:8]) or "none"
        first = ", ".join(repr(str(cell)[:30]) for cell in self.sample[0].values())
        return f"no header, and begins with {first[:200]}"


def sample_of(items: Iterator[T], size_of: Callable[[T], int]) -> list[T]:
    """The first lines or records: fewer if they are long, because each may be a whole book."""
    sample, size = [], 0
    for item in islice(items, SAMPLE):
        sample.append(item)
        if (size := size + size_of(item)) > LONGEST_CELL:
            break
    return sample


def table_of(
    path: Path, rows: Iterator[Row], unit: str, find_header: HeaderFinder, notify: Notify
) -> Table:
    """The body of a table, below any title and header."""
    first = sample_of(rows, lambda row: sum(map(len, row[1])))
    cells = [row for _, row in first]
    width = _usual_width(cells)
    start, has_header = find_header(cells) if first else (0, False)
    if start:
        notify(f"Skipped what is above {unit} {first[start][0]} of {path}, where the table starts.")
    header = (cells[start] + [""] * width)[:width] if has_header else None
    names = _unique(header) if header else [str(number + 1) for number in range(width)]

    def records(rows: Iterable[Row]) -> Iterator[tuple[int, Record]]:
        for number, row in rows:
            # Beside an empty last column, a stray delimiter shifts cells without overfilling them.
            if _filled(row[width:]) or len(row) > width > 2:
                raise ByhandError(
                    f"{path}, {unit} {number}, has {len(row)} columns where the others have "
                    f"{width}. Put quotes around a text that holds the delimiter."
                )
            row = (row + [""] * width)[:width]
            if row != header:  # files that were joined repeat their header
                yield number, dict(zip(names, row, strict=True))

    body = list(records(first[start + has_header :]))
    sample = [record for _, record in body]
    return Table(path, names, sample, chain(body, records(rows)), unit, has_header)


def start_of_data(wanted: Sequence[str], rows: list[list[str]]) -> tuple[int, bool]:
    """A `HeaderFinder` for texts. `wanted` are names or numbers of columns to look for."""
    width = _usual_width(rows)
    by_name = "0" in wanted or not all(map(str.isdecimal, wanted))  # numbers count from 1
    names = {name.casefold() for name in wanted}
    top = next((n for n, row in enumerate(rows) if _filled(row) > 1), 0)  # a title has one cell
    for n, row in enumerate(rows[: top + 5]):
        if by_name and names <= {cell.strip().casefold() for cell in row}:
            return n, True
        # In a list of words, only the first can be a header. Above prose, a title may come first.
        is_alone = _filled(row) == _filled(rows[top]) == 1 and any(map(columns.is_usual_name, row))
        if is_alone and (n == 0 or _share_of_prose(rows[n + 1 :]) > 0.5):
            return n, True
        # In a list of words, a row such as `is, es` only looks like the names of two languages.
        if columns.is_header(row) and (n == top or _share_of_prose(rows[n + 1 :]) > 0.5):
            return n, True
    for n in reversed(range(max(0, top - 1), min(top + 5, len(rows)))):
        # Row numbers begin below a header, such as the `,0` that pandas writes.
        row, below = rows[n], [cells[0] for cells in rows[n + 1 :]]
        may_be_header = len(row) == width and _filled(row[1:]) and not _share_of_prose([row])
        is_numbered = any(columns.WHOLE_NUMBER.fullmatch(cells[0]) for cells in rows[top : n + 1])
        if may_be_header and not is_numbered and columns.are_row_numbers(below):
            return n, True
    if wanted and not by_name:
        return top, False
    rest = rows[top + 1 :]
    if any(map(columns.is_usual_name, rows[top])) and _heads_numbers(rows[top], rest):
        return top, True
    has_value = any(columns.TIME_OR_CODE.fullmatch(x) and x[0].isdecimal() for x in rows[top])
    stands_out = not (has_value or _share_of_prose([rows[top]])) and len(rest) > 4
    return top, stands_out and _share_of_prose(rest) > 0.9


def _heads_numbers(row: list[str], rest: list[list[str]]) -> bool:
    """Whether a row has a word above a column of numbers, as in `name,count`."""
    is_number = columns.WHOLE_NUMBER.fullmatch
    by_column = zip(row, zip(*rest, strict=False), strict=False)
    return any(not is_number(cell) and all(map(is_number, below)) for cell, below in by_column)


def _unique(header: list[str]) -> list[str]:
    names: list[str] = []
    for number, cell in enumerate(header):
        name = cell.strip() or f"unnamed: {number}"
        names.append(f"{name} ({number + 1})" if name in names else name)
    return names


def _share_of_prose(rows: list[list[str]]) -> float:
    return sum(any(map(columns.is_prose, row)) for row in rows) / max(len(rows), 1)


def _usual_width(rows: Iterable[list[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def delimited_rows(
    path: Path, lines: Iterator[str], delimiter: str | None, wanted: Sequence[str]
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    sample = sample_of(lines, len)
    if sample and FENCE.fullmatch(sample[0]):  # it was pasted from Markdown
        lines = ("" if FENCE.fullmatch(line) else line for line in chain(sample, lines))
        sample = sample_of(lines, len)
    if sum(line.count('"\r') for line in sample) > len(sample) / 100:
        # Excel for the Mac ended rows with CR, and kept LF for line breaks inside quotes.
        lines = chain.from_iterable(line.split("\r") for line in chain(sample, lines))
        sample = sample_of(lines, len)
    mark = DELIMITERS[delimiter] if delimiter else _delimiter(path, sample, wanted)
    return _split(path, chain(sample, lines), mark, _uses_quotes(sample, mark))


def _split(path: Path, lines: Iterable[str], mark: str, quoted: bool) -> Iterator[Row]:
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
            if reader.line_num > number and _spans_rows(cells, mark):
                raise csv.Error("a quote is never closed")
            if _filled(cells):
                yield number, [cell.replace("\0", "\r") for cell in cells]
            number = reader.line_num + 1
    except csv.Error as error:
        raise ByhandError(
            f"{path}, line {number}, has a quote out of place ({error}). Inside a quoted "
            'text, write each " twice. A TSV file needs no quotes.'
        ) from error


def _spans_rows(cells: list[str], mark: str) -> bool:
    """Whether a cell of several lines is really rows that lie between two stray quotes."""
    delimits = re.compile(rf"{re.escape(mark)}\S").search  # in prose, a space follows a comma
    inner = (cell.split("\n")[1:-1] for cell in cells)
    return any(lines and all(map(delimits, lines)) for lines in inner)


def _readable_rows(sample: list[str], mark: str) -> list[Row]:
    """Up to the first quote that is out of place."""
    found: list[Row] = []
    with suppress(ByhandError):
        found.extend(_split(Path(), sample, mark, _uses_quotes(sample, mark)))
    return found


def even_width(lines: list[str], mark: str) -> int:
    """The cells in a row, if a delimiter cuts nearly all of these lines alike, or else 0."""
    rows = _readable_rows(lines, mark)
    width = _usual_width(row for _, row in rows)
    even = sum(len(row) == width and _filled(row) > 1 for _, row in rows)
    return width if even > max(2, 0.8 * len(rows)) and rows[-1][0] > len(lines) / 2 else 0


def _delimiter(path: Path, sample: list[str], wanted: Sequence[str]) -> str:
    """The one that cuts the most rows into the same number of cells. A header counts double."""
    agreement, is_headed = {}, False
    for mark in DELIMITERS.values():
        found = [row for _, row in _readable_rows(sample, mark)]
        width = _usual_width(found)
        share = sum(len(row) == width for row in found) / max(len(found), 1)
        has_header = any(map(columns.is_header, found[:5]))
        agreement[mark] = share if width > 1 else 0.0
        if has_header:
            agreement[mark] *= 2
        is_headed = is_headed or has_header
    best, second = sorted(agreement, key=lambda mark: -agreement[mark])[:2]
    # Sentences are full of commas, but seldom hold a tab.
    if agreement["\t"] > 0.8 * agreement[best]:
        return "\t"
    is_spaced = all(line.count(f"{best} ") == line.count(best) for line in sample)
    if agreement["|"] == agreement[best] > 0 and is_spaced:
        return "|"
    top = [line.strip('" ') for line in sample if line.strip()][:5]
    is_asked_for = len(wanted) == 1 and wanted[0].casefold() in map(str.casefold, top)
    heads_one_column = is_asked_for or columns.called(columns.TEXT, top)
    if not agreement[best] or (heads_one_column and not is_headed):
        return "\t" if ".tsv" in map(str.lower, path.suffixes) else NO_DELIMITER
    if agreement[second] == agreement[best]:
        one, other = (name for name, mark in DELIMITERS.items() if mark in (best, second))
        raise columns.UnsuitableError(
            f"Both {one}s and {other}s divide {path} evenly. Say which is meant with "
            f"--delimiter {one} or --delimiter {other}."
        )
    return best


def _uses_quotes(sample: list[str], mark: str) -> bool:
    """Between tabs or pipes, a quote is text, unless a program has plainly quoted the cells."""
    if mark not in "\t|":
        return True
    text = "\n".join(sample)
    opened = rf'(?<![^{mark}\n])"(?:[^"\t]|"")*+'  # a quote that starts a cell, and what follows
    quoted_cell = re.compile(rf'{opened}"(?![^{mark}\n])')  # up to one that ends the cell
    quoted, others = quoted_cell.findall(text), quoted_cell.sub("", text)
    others = re.sub(rf"{opened}\Z", "", others)  # a sample may end in a cell
    needed = any('""' in cell or "\n" in cell or mark in cell for cell in quoted)
    return bool(quoted) and '"' not in others and (needed or not others.replace(mark, "").strip())


def spreadsheet_rows(path: Path, notify: Notify) -> Iterator[Row]:
    """The rows of the visible sheet that has the most."""
    book = Spreadsheet(path)
    sheets = {title: rows for title in book.visible if (rows := book.cells(title))}
    longest = max(sheets, key=lambda title: len(sheets[title]), default="")
    if len(sheets) > 1:
        notify(f"Of the {len(sheets)} sheets in {path}, only the longest is read: {longest}.")
    for number, values in enumerate(sheets.get(longest, []), 1):
        if _filled(cells := list(map(cell_text, values))):
            yield number, cells


def cell_text(value: object) -> str:
    """A value as a spreadsheet would write it in a CSV file."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return "" if value is None else str(value)
