"""The names of a class, from a list or from a table as a school's system exports it."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from byhand.data.files import lines_in
from byhand.data.records import Reader
from byhand.data.tables import Table, cell_text, table_of
from byhand.errors import ByhandError

MOST_STUDENTS = 1000
LONGEST_NAME, LONGEST_FILE_NAME = 200, 150  # characters; bytes

# The usual headings of columns, without their spaces and punctuation.
WHOLE = re.compile(
    r"(full|display|students?|pupils?|learners?)?names?|students?|pupils?|learners?|participants?"
    r"|nom(complet)?|nombre(completo)?|nome|naam|namn|schüler(in)?|élève|alumno|estudiante"
    r"|фио|姓名|氏名|名前|이름|성명|الاسم|שם|नाम"
)
FIRST = re.compile(r"(student)?(first|given|fore)(names?)?|vorname|prénom|voornaam|имя|名")
LAST = re.compile(
    r"(student)?((last|family)(name)?|surname)|nachname|familienname|nomdefamille|apellidos?"
    r"|cognome|achternaam|фамилия|姓"
)
IDENTIFIERS = [  # what a student with a blank name goes by, the most telling first
    re.compile(x) for x in ("identifier", ".*(user|login).*", ".*mail.*", "(student)?(id|number)")
]
FAMILY_FIRST = re.compile(r"[\u3005\u3040-\u9fff\uac00-\ud7af]+")  # Chinese, Japanese and Korean
NOT_A_NAME = re.compile(r"[\W\d_]*|\S+@\S+|[A-Za-z]{0,3}\d{3,}")  # numbers, emails and ids
NOT_A_STUDENT = re.compile(r"\W*|points possible|student, test|test student|total")  # in exports
RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # on Windows


def read_roster(reader: Reader, path: Path) -> list[str]:
    """The columns that the reader is asked for make up a name."""
    if not path.exists():
        raise ByhandError(f"--students takes a count or a roster, and there is no file {path}.")
    find_header = partial(_start_of_class, path, reader.asked)
    table = reader.open(path, "lines", find_header)
    if not isinstance(table, Table):  # a name on each line, which may well hold a comma
        rows = ((n, line.split("\t")) for n, line in enumerate(lines_in(table), 1) if line.strip())
        table = table_of(path, rows, "line", find_header, reader.notify)
    chosen = reader.asked_in(table) if reader.asked else _name_columns(table)
    reader.refuse_unused_options(path)
    names = list(_names_in(reader, table, chosen))
    try:
        return checked_names(names)
    except ByhandError as error:
        raise ByhandError(f"{path}: {error}") from error


def _start_of_class(path: Path, asked: Sequence[str], rows: list[list[str]]) -> tuple[int, bool]:
    """The row at which a roster starts, and whether that is a header."""
    wanted = {name.casefold() for name in asked if not name.isdecimal()}
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]

    def is_header(row: list[str]) -> bool:
        return wanted <= {x.strip().casefold() for x in row} if wanted else bool(_headed(row))

    headers = [n for n, row in enumerate(rows[:12]) if is_header(row)]
    if not headers:
        is_table = sum(count > 1 for count in filled) > len(rows) / 2
        return next(n for n, count in enumerate(filled) if count > 1 or not is_table), False
    top = max(headers, key=filled.__getitem__)  # a title such as "Students" has fewer cells
    for row in rows[top:]:
        if "".join(row[len(rows[top]) :]).strip():
            raise ByhandError(
                f"{path}: The row of {row[0]} has more cells than the header. "
                "Put quotes around a name that holds the delimiter."
            )
    return top, True


def _called(kind: re.Pattern[str], headings: Sequence[str]) -> list[str]:
    return [x for x in headings if kind.fullmatch(re.sub(r"[\s_.:*'’()-]", "", x).casefold())]


def _headed(headings: Sequence[str]) -> list[str]:
    """The headings of the columns that make up a name, in order."""
    whole, first, last = (_called(kind, headings)[:1] for kind in (WHOLE, FIRST, LAST))
    if first and last:
        return first + last
    # Beside a column of first names, "Name" or "Nom" is the family name; and the reverse.
    return first + whole + last


def _name_columns(table: Table) -> list[str]:
    if headed := _headed(table.names):
        return headed
    cells = {name: [cell_text(x.get(name)).strip() for x in table.sample] for name in table.names}
    filled = [name for name in cells if any(cells[name])]
    if len(filled) < 2:
        return filled
    named = [name for name in filled if not all(map(NOT_A_NAME.fullmatch, cells[name]))]
    if len(named) != 1:
        raise ByhandError(
            f"It is not clear which columns of {table.path} hold the names: it has "
            f"{table.listing}. Head them Name, or First name and Last name, or choose them with "
            "--columns. In a .txt file, each line is one name."
        )
    return named


def _names_in(reader: Reader, table: Table, chosen: list[str]) -> Iterator[str]:
    identifiers = [name for kind in IDENTIFIERS for name in _called(kind, table.names)]
    for number, record in islice(table.records, 2 * MOST_STUDENTS):
        cells = {name: " ".join(cell_text(record.get(name)).split()) for name in table.names}
        parts = [cells[name] for name in chosen if cells[name]]
        if not reader.asked and FAMILY_FIRST.fullmatch("".join(parts)):
            parts.reverse()
        name = " ".join(parts)
        if not name and (name := next((cells[x] for x in identifiers if cells[x]), "")):
            reader.notify(f"{table.place} {number}, has no name, so its sheet is for {name[:60]}.")
        if NOT_A_STUDENT.fullmatch(name.casefold()):
            row = ", ".join(filter(None, cells.values()))
            reader.notify(f"Left out a row with no student's name: {row[:60]}")
        else:
            yield name


def checked_names(names: Iterable[str]) -> list[str]:
    """Each on one line, and a repeated one numbered."""
    found: list[str] = []
    for name in names:
        visible = (c if unicodedata.category(c) not in ("Cc", "Cs") else " " for c in str(name))
        name = unicodedata.normalize("NFC", " ".join("".join(visible).split()))
        if not 0 < len(name) <= LONGEST_NAME:
            raise ByhandError(f"A name has from 1 to {LONGEST_NAME} characters: {name[:40]!r}.")
        if len(found) == MOST_STUDENTS:
            raise ByhandError(f"The limit is {MOST_STUDENTS:,} students. Split the class.")
        found.append(name)
    if not found:
        raise ByhandError("There are no names in it.")
    return _numbered(found)


def file_names(names: Iterable[str]) -> list[str]:
    """Stems that any system accepts, that stay in their folder, and that differ even in case."""
    stems = []
    for name in names:
        stem = re.sub(r'[<>:"/\\|?*\x00-\x1f\u202a-\u202e\u2066-\u2069]|^[.~-]|\.$', "_", name)
        stem = stem.encode(errors="replace")[:LONGEST_FILE_NAME].decode(errors="ignore")
        stems.append(f"_{stem}" if RESERVED.fullmatch(stem) else stem)
    return [os.fsdecode(stem.encode()) for stem in _numbered(stems)]  # even in an ASCII locale


def _numbered(texts: list[str]) -> list[str]:
    taken: dict[str, str] = {}
    for text in texts:
        own, number = text, 1
        while own.casefold() in taken:
            number += 1
            own = f"{text} ({number})"
        taken[own.casefold()] = own
    return list(taken.values())
