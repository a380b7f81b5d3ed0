"""Find users' files, and read them as clean text: LF line ends and composed accents."""

import codecs
import gzip
import io
import json
import mimetypes
import os
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from byhand.errors import ByhandError

CHUNK = 1 << 20  # characters read at a time
STDIN = Path("standard input")
UTF8 = "utf-8-sig"  # UTF-8, with or without a byte order mark


def find_files(paths: Iterable[Path], notify: Callable[[str], None]) -> list[tuple[Path, bool]]:
    """The files to read, in a fixed order, and whether the user named each one directly."""
    found: list[tuple[Path, bool]] = []
    for path in paths:
        if not path.exists():
            raise ByhandError(f"{path} does not exist.")
        if not path.is_dir():
            found.append((path, True))
            continue
        text: list[Path] = []
        other: list[Path] = []
        for file in _walk(path):
            (text if _looks_like_text(file) else other).append(file)
        if not text:
            raise ByhandError(f"The folder {path} holds no text files.")
        if other:
            notify(f"Left out {len(other):,} files that are not text, such as {other[0]}.")
        found += [(file, False) for file in text]
    return found


def _walk(folder: Path) -> Iterator[Path]:
    """Every file below a folder, apart from hidden ones and saved models."""
    for parent, folders, names in os.walk(folder):
        if "model.safetensors" in names and "config.json" in names:
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        yield from (file for file in files if file.is_file() and file.stat().st_size)


def _looks_like_text(path: Path) -> bool:
    if format_of(path) in (".txt", ".jsonl"):
        return True  # if it cannot be read, the user should hear why
    if (mimetypes.guess_type(path.name)[0] or "").startswith(("image/", "application/pdf")):
        return False
    try:
        with _open(path, "latin-1") as file:
            return "\0" not in file.read(8192)
    except (OSError, EOFError, zlib.error):
        return True


def format_of(path: Path) -> str:
    """The extension that says what a file holds: `.txt` for `BOOK.TXT.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _open(path: Path, encoding: str, errors: str = "strict") -> IO[str]:
    if path == STDIN:
        return io.TextIOWrapper(sys.stdin.buffer, encoding, errors, newline="")
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding, errors=errors, newline="")
    return path.open(encoding=encoding, errors=errors, newline="")


def read_chunks(path: Path, encoding: str = UTF8) -> Iterator[str]:
    """A file's text, in pieces that end with a line where they can. The last one always does."""
    try:
        encoding = UTF8 if codecs.lookup(encoding).name == "utf-8" else encoding
        with _open(path, encoding) as file:
            line_end, chunk = "", "\n"
            while raw := file.read(CHUNK) + file.readline(CHUNK):
                if "\0" in raw:
                    raise ByhandError(
                        f"{path} is not text: it holds zero bytes. "
                        "If it is UTF-16, add --encoding utf-16."
                    )
                # A lone CR ends lines only in a file that has no LF.
                line_end = line_end or ("\r\n" if "\n" in raw else "\r" if "\r" in raw else "")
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
    except LookupError as error:
        raise ByhandError(f"--encoding {encoding} is not a text encoding.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise ByhandError(
            f"{path} cannot be read: {getattr(error, 'strerror', 0) or error}."
        ) from error


def _first_bad_line(path: Path, encoding: str) -> str:
    try:
        with _open(path, encoding, errors="replace") as file:
            return next((f", line {n}," for n, line in enumerate(file, 1) if "\ufffd" in line), "")
    except (ValueError, OSError, EOFError, zlib.error):  # such as a pipe, which is read only once
        return ""


def read_lines(path: Path, encoding: str = UTF8) -> Iterator[str]:
    """A file's lines. Only a line end ends one: not U+2028, a form feed or the like."""
    unfinished: list[str] = []
    for chunk in read_chunks(path, encoding):
        *lines, rest = chunk.split("\n")
        if lines:
            lines[0], unfinished = "".join(unfinished) + lines[0], []
        unfinished.append(rest)
        yield from lines


def read_records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Each record of a JSONL file, with its line number."""
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number},"
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ByhandError(
                f"{where} is not JSON. A JSONL file has one object a line."
            ) from error
        if not isinstance(record, dict):
            raise ByhandError(f'{where} is not an object such as {{"text": "..."}}.')
        inner = record.get("translation")  # as the Hugging Face Hub keeps pairs
        yield number, {**record, **inner} if isinstance(inner, dict) else record


def text_fields(record: dict[str, object]) -> list[str]:
    return [key for key, value in record.items() if isinstance(value, str)]


def text_of(record: dict[str, object], field: str, where: str) -> str:
    text = record.get(field)
    if not isinstance(text, str):
        raise ByhandError(
            f'{where} has no text under "{field}". Its text fields: '
            f"{', '.join(text_fields(record)) or 'none'}. "
            "Choose with --field, or for pairs with --columns."
        )
    if "\0" in text or text.encode(errors="ignore").decode() != text:
        raise ByhandError(f"{where} is not text: it holds a zero byte or half a surrogate pair.")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))
