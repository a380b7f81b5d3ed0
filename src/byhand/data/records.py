"""The one reader of a user's records, for training data, `--file` and rosters alike."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from byhand.data import columns, fields, formats, objects, tables
from byhand.data.columns import UnsuitableError
from byhand.data.files import JSON_FORMATS, SPREADSHEETS, format_of, lines_in, read_chunks
from byhand.data.tables import HeaderFinder, Record, Table
from byhand.errors import ByhandError, Notify
from byhand.options import FileOptions

APPLIES_TO = {
    "encoding": "text files",
    "field": "records and tables",
    "columns": "records and tables",
    "delimiter": "CSV and TSV files",
}

T = TypeVar("T")
Convert = Callable[[Record, list[str]], T]  # takes a record, and the names of its columns to read


class Reader:
    """Opens files of any format, and takes the same columns from each. It reads lazily.

    `used` are the columns of an earlier reading, which hold again where a table has them. If the
    user had named them they are `exact`, and a prompt takes no other column with it.
    """

    has_target = True  # whether the last of several columns is a target or a reply

    def __init__(
        self, options: FileOptions, notify: Notify, used: Sequence[str] = (), exact: bool = False
    ) -> None:
        self.options, self.notify = options, notify
        self.encoding = options.encoding or "utf-8"
        self.flag = "columns" if options.columns else "field"
        self.asked = [options.field] if options.field else []
        if options.columns:
            self.asked = [name.strip() for name in options.columns.split(",")]
        self.used, self.exact = list(used), exact or bool(self.asked)
        self.chosen: list[str] = []  # the first table's columns
        self.applied: set[str] = set()  # the options that some file has had use for

    def open(
        self,
        path: Path,
        expect: formats.Expect = "anything",
        find_header: HeaderFinder | None = None,
    ) -> Table | Iterator[str]:
        """A file's records or, if it has none, its text in chunks."""
        wanted, form = self.asked or self.used, format_of(path)
        find_header = find_header or partial(tables.start_of_data, wanted)
        if form == ".parquet":
            return objects.parquet_table(path)
        if form in SPREADSHEETS:
            rows = tables.spreadsheet_rows(path, self.notify)
            return tables.table_of(path, rows, "row", find_header, self.notify)
        self.applied.add("encoding")
        chunks = read_chunks(path, self.encoding)
        form, chunks = formats.identify(form, chunks, expect, self.options, wanted)
        if not form:
            return chunks
        if form in JSON_FORMATS:
            return objects.json_table(path, lines_in(chunks))
        self.applied.add("delimiter")
        rows = tables.delimited_rows(path, lines_in(chunks), self.options.delimiter, wanted)
        return tables.table_of(path, rows, "line", find_header, self.notify)

    def refuse_unused_options(self, files: object) -> None:
        for name, use in APPLIES_TO.items():
            if getattr(self.options, name) and name not in self.applied:
                raise ByhandError(
                    f"--{name} is for {use}, and does not apply to {files}. Leave it out."
                )

    def asked_in(self, table: Table) -> list[str]:
        """The columns that --field or --columns names, as the table spells them."""
        if not (names := columns.find(self.asked, table.names)):
            raise UnsuitableError(
                f"--{self.flag} {','.join(self.asked)} does not fit {table.path}: "
                f"it has {table.listing}."
            )
        self.applied.add(self.flag)
        return names

    def used_in(self, table: Table) -> list[str]:
        """The columns that were used before. What goes with a prompt may be absent."""
        if "".join(self.used).isdecimal() and columns.is_header(table.names):
            return []  # the numbers stood in for a missing header
        needed = columns.without_context(self.used, self.has_target)
        return columns.find(self.used, table.names) or columns.find(needed, table.names)

    def read(self, table: Table, names: list[str], convert: Convert[T]) -> Iterator[tuple[int, T]]:
        """What `convert` makes of these columns of each record, with the record's number."""
        names = self._with_context(names, table.names)
        if not table.has_header:
            first = " and ".join(repr(str(table.sample[0][name])[:40]) for name in names)
            self.notify(
                f"The first row of {table.path}, {first}, is taken as data. If it is a header, "
                f"give its names to --{'columns' if names[1:] else 'field'}."
            )
        if not self.chosen:
            if table.has_header or self.asked or self.used == names:
                self.chosen = self.used = names
            self._note_unread(table, table.names, names)
        return self._converted(table, names, convert)

    def _converted(
        self, table: Table, names: list[str], convert: Convert[T]
    ) -> Iterator[tuple[int, T]]:
        known = set(table.names)
        for number, record in table.records:
            if not known.issuperset(record):  # in JSON, any record may bring a new key
                new = [name for name in record if name not in known]
                known.update(new)
                names = self._with_context(names, new)
                self._note_unread(table, new, names)
            try:
                value = convert(record, names)
            except ByhandError as error:
                raise ByhandError(f"{table.place} {number}, {error}") from error
            yield number, value

    def _with_context(self, names: list[str], others: Sequence[str]) -> list[str]:
        if self.exact or (more := columns.with_context(names, others, self.has_target)) == names:
            return names
        self.chosen = columns.with_context(self.chosen, more, self.has_target)
        return more

    def _note_unread(self, table: Table, found: Sequence[str], names: list[str]) -> None:
        read = [*names, *fields.read_beside(table, names, found)]
        if others := [name for name in found if name not in read]:
            shown = ", ".join(name[:30] for name in others[:8]) + (", …" if others[8:] else "")
            self.notify(f"Columns of {table.path} that are not read: {shown}.")
