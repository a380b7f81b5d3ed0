"""Read a file or a pipe as clean text: decompressed, with LF line ends and composed accents."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

from byhand.errors import ByhandError

CHUNK = 1 << 20  # characters read at a time
HEAD = 8192  # bytes from which a file in a folder is judged
STDIN = Path("standard input")
UTF8 = "utf-8-sig"  # UTF-8, with or without a byte order mark
READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)

JSON_LINES = (".jsonl", ".ndjson")
JSON_FORMATS = (".json", *JSON_LINES)
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
BINARY_FORMATS = (".parquet", *SPREADSHEETS)
RECORD_FORMATS = (".csv", ".tsv", *JSON_FORMATS, *BINARY_FORMATS)

# For each extension: the bytes that such a file begins with, and what opens it.
COMPRESSIONS = {
    ".gz": (rb"\x1f\x8b", gzip.open),
    ".bz2": (rb"BZh\d1AY&SY", bz2.open),
    ".xz": (rb"\xfd7zXZ\0", lzma.open),
}
# Formats that are not text: the bytes that they begin with, what they are, and the way out.
SAVE, UNPACK = "Save it as plain text first.", "Unpack it, and name what it holds."
FOREIGN = [
    (rb"%PDF-", "a PDF", "Extract its text first, for example with pdftotext."),
    (rb"\{\\rtf", "an RTF document", SAVE),
    (rb"\xd0\xcf\x11\xe0", "a Microsoft Office document", SAVE),
    (rb"PK\x03\x04", "a zip archive", UNPACK),
    (rb".{257}ustar[\0 ]", "a tar archive", UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", "an archive", UNPACK),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "Unpack it, or use gzip, bzip2 or xz."),
    (rb"PAR1\x15", "Parquet", "Give it as an uncompressed file whose name ends in .parquet."),
    (rb"SQLite format 3\0", "a database", "Export its table as CSV or JSONL."),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image", "Only text can be read."),
]
ZIPPED = {  # these begin as any zip archive does
    ".docx": "a Word document",
    ".odt": "an OpenDocument text",
    ".pptx": "a presentation",
    ".epub": "an EPUB book",
}

NumberedPairs = Iterator[tuple[int, tuple[str, str]]]  # a line's number, its source and its target


def format_of(path: Path) -> str:
    """The extension that says what a file holds: `.txt` for `BOOK.TXT.gz`."""
    name = Path(path.name.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSIONS else name.suffix


def is_stream(data: str) -> bool:
    """Whether a name is that of standard input or a pipe, which can be read only once."""
    path = Path(data).expanduser()
    return data == "-" or (path.exists() and not path.is_file() and not path.is_dir())


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """A file's bytes, decompressed. Its first bytes are only peeked at, so a pipe loses none."""
    with ExitStack() as stack:
        raw: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
        file = io.BufferedReader(raw)
        stack.callback(file.detach)  # or it would close standard input
        for suffix, (magic, decompressed) in COMPRESSIONS.items():
            if path.suffix.lower() == suffix or re.match(magic, file.peek()):
                raw = stack.enter_context(decompressed(file))  # type: ignore[operator]
                file = io.BufferedReader(raw)
                break
        yield file


def head_of(path: Path) -> bytes:
    try:
        with open_bytes(path) as file:
            return file.read(HEAD)
    except READ_ERRORS:
        return b""


def foreign_format(path: Path, head: bytes) -> tuple[str, str] | None:
    """What a file is and what to do about it, if its first bytes show that it is not text."""
    if head.startswith(b"PK\x03\x04") and format_of(path) in ZIPPED:
        return ZIPPED[format_of(path)], SAVE
    found = ((what, advice) for magic, what, advice in FOREIGN if re.match(magic, head, re.DOTALL))
    return next(found, None)


def codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError as error:
        raise ByhandError(f"--encoding {encoding} is not a text encoding.") from error
    return UTF8 if codecs.lookup(encoding).name == "utf-8" else encoding


@contextmanager
def _open_text(path: Path, encoding: str, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
    with open_bytes(path) as file:
        if foreign := foreign_format(path, file.peek()):
            raise ByhandError(f"{path} is {foreign[0]}, not text. {foreign[1]}")
        text = io.TextIOWrapper(file, encoding, errors, newline="")
        try:
            yield text
        finally:
            text.detach()


def read_chunks(path: Path, encoding: str = UTF8) -> Iterator[str]:
    """A file's text, in chunks that end with a line where they can. The last one always does."""
    encoding = codec_name(encoding)
    try:
        with _open_text(path, encoding) as file:
            line_end, chunk = "", "\n"
            while raw := file.read(CHUNK) + file.readline(CHUNK):
                if "\0" in raw:
                    raise ByhandError(
                        f"{path} is not text: it holds zero bytes. "
                        "If it is UTF-16, add --encoding utf-16."
                    )
                if not line_end and "\n" in raw:
                    line_end = "\r\n"
                elif not line_end and "\r" in raw:  # a lone CR ends lines only where no LF does
                    line_end = "\r"
                chunk = unicodedata.normalize("NFC", raw.replace(line_end or "\r\n", "\n"))
                yield chunk
            if not chunk.endswith("\n"):
                yield "\n"
    except UnicodeError as error:
        name = "UTF-8" if encoding == UTF8 else encoding
        raise ByhandError(
            f"{path}{_first_bad_line(path, encoding)} is not {name} text. If it is text in another "
            "encoding, name that with --encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from error
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise ByhandError(f"{path} cannot be read: {cause}.") from error


def _first_bad_line(path: Path, encoding: str) -> str:
    if path == STDIN or not path.is_file():  # opening a pipe again would wait for ever
        return ""
    try:
        with _open_text(path, encoding, errors="replace") as file:
            return next((f", line {n}," for n, line in enumerate(file, 1) if "\ufffd" in line), "")
    except (UnicodeError, *READ_ERRORS):
        return ""


def lines_in(chunks: Iterable[str]) -> Iterator[str]:
    """Only a line end ends a line: not U+2028, a form feed or the like."""
    unfinished: list[str] = []
    for chunk in chunks:
        *lines, rest = chunk.split("\n")
        if lines:
            lines[0], unfinished = "".join(unfinished) + lines[0], []
        unfinished.append(rest)
        yield from lines


def read_lines(path: Path, encoding: str = UTF8) -> Iterator[str]:
    return lines_in(read_chunks(path, encoding))


def read_aligned(source: Path, target: Path, encoding: str) -> NumberedPairs:
    sides = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    counts, unmatched = [0, 0], False
    for number, (left, right) in enumerate(sides, 1):
        counts = [counts[0] + (left is not None), counts[1] + (right is not None)]
        if left is not None and right is not None:
            yield number, (left.strip(), right.strip())
        else:  # blank lines at the end of one file shift nothing
            unmatched = unmatched or bool((left or right or "").strip())
    if unmatched:
        raise ByhandError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}. Each line of one "
            "must be the translation of the same line of the other."
        )
