"""Find the files in a folder that are the user's own text."""

import mimetypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from byhand import seal
from byhand.data import files
from byhand.data.files import format_of, head_of
from byhand.data.spreadsheets import Spreadsheet
from byhand.errors import ByhandError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

DATA_SET_NOTES = {"readme", "license", "licence"}
PACKAGES = {"node_modules", "bower_components", "site-packages", "__pycache__"}
MODEL_FILE = re.compile(
    r"(generation_|tokenizer_)?config\.json|(source_)?tokenizer\.json|(metrics|snapshots)\.jsonl"
    r"|.*\.safetensors"
)
SECRET_NAME = re.compile(
    r"id_(rsa|dsa|ecdsa|ed25519)(_sk)?(\.pub)?|authorized_keys|known_hosts|credentials"
    r"|(client_)?(secrets?|credentials|tokens?)([._-].*)?\.(json|ya?ml|toml|ini|cfg|conf)"
    r"|(passwords?|credentials|api[_-]?keys?)\.(txt|csv)|.*\.(pem|key|ppk|env|tfstate|tfvars)"
)
SECRET_TEXT = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY|\b(AKIA[0-9A-Z]{16}|(gh[pousr]|hf)_[A-Za-z0-9]{34,})\b"
)
UNSEALED = re.compile(r"# .*, number by number\n\n- Text: ")  # a trace from before the seal
MODEL_TABLE = re.compile(r"(?im)^\s*\[ *(model|weights) *\]")

Ignores = list[tuple[Path, "GitIgnoreSpec"]]  # each .gitignore above a file, outermost first


def files_in(folder: Path, encoding: str) -> tuple[list[Path], dict[str, str]]:
    """The files to read, and the reason for leaving out each other file or folder."""
    reasons = dict(walk(folder, encoding))
    kept = [path for path, reason in reasons.items() if not reason]
    plain = [path for path in kept if format_of(path) not in files.RECORD_FORMATS]
    if len(plain) < len(kept) and all(path.stem.lower() in DATA_SET_NOTES for path in plain):
        reasons |= dict.fromkeys(plain, "describes the records beside it")
        kept = [path for path in kept if path not in plain]
    return kept, {str(path): reason for path, reason in reasons.items() if reason}


def walk(folder: Path, encoding: str = "utf-8") -> Iterator[tuple[Path, str | None]]:
    """Each file below a folder in a fixed order, with the reason to leave it out if there is one.

    A folder that is left out is given once, in place of its files.
    """
    visited = {folder.resolve(), *folder.resolve().parents}  # so that links cannot loop
    waiting: list[tuple[Path, Ignores]] = [(folder, _gitignores_above(folder))]
    while waiting:
        parent, ignores = waiting.pop()
        ignores = [*ignores, *_gitignore(parent)]
        is_model = _holds_run(parent) or _holds_other_model(parent)
        below = []
        for path in sorted(parent.iterdir(), key=lambda path: path.name):
            if path.name.startswith("."):
                yield path, "hidden"
            elif _is_ignored(path, ignores):
                yield path, "ignored by .gitignore"
            elif is_model and MODEL_FILE.fullmatch(path.name):
                yield path, "part of a model"
            elif not path.is_dir():
                yield path, _reason_to_skip_file(path, files.codec_name(encoding))
            elif reason := _reason_to_skip_folder(path):
                yield path, reason
            elif path.resolve() in visited or (path.is_symlink() and _lies_in(path, folder)):
                yield path, "a link to a folder that is read already"
            else:
                visited.add(path.resolve())
                below.append((path, ignores))
        waiting += reversed(below)


def _lies_in(link: Path, folder: Path) -> bool:
    return link.resolve().is_relative_to(folder.resolve())


def _gitignore(folder: Path) -> Ignores:
    if not (file := folder / ".gitignore").is_file():
        return []
    from pathspec import GitIgnoreSpec

    rules = GitIgnoreSpec([])
    for line in file.read_text("utf-8-sig", errors="surrogateescape").splitlines():
        try:
            rules += GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):  # git passes over a malformed pattern too
            continue
    return [(_absolute(folder), rules)]


def _gitignores_above(folder: Path) -> Ignores:
    """Those of the repository that a folder lies in, unless they ignore all of that folder."""
    upwards = [_absolute(folder), *_absolute(folder).parents]
    root = next((n for n, path in enumerate(upwards) if (path / ".git").exists()), 0)
    ignores = [rules for parent in upwards[root:0:-1] for rules in _gitignore(parent)]
    return [] if _is_ignored(folder / "any.name", ignores) else ignores


def _absolute(path: Path) -> Path:
    """Without `..`, and with links as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _is_ignored(path: Path, ignores: Ignores) -> bool:
    """As in git, the nearest .gitignore that has a rule for the path decides."""
    for folder, rules in reversed(ignores):
        name = _absolute(path).relative_to(folder).as_posix() + ("/" if path.is_dir() else "")
        if (ignored := rules.check_file(name).include) is not None:
            return ignored
    return False


def holds_model(path: Path) -> bool:
    """Whether a file is a model, such as `byhand new` writes. It has no seal: people edit it."""
    if path.suffix.lower() == ".toml":
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return bool(MODEL_TABLE.search(file.read(1 << 20)))
    return path.suffix.lower() in files.SPREADSHEETS and Spreadsheet(path).holds_model


def _holds_run(folder: Path) -> bool:
    """A run's folder may hold the user's text too, so its files are left out one by one."""
    for config in (folder / "config.json", folder / ".written" / "config.json"):
        if config.is_file() and re.match(rb'\{\s*"format_version"', head_of(config)):
            return True
    return False


def _holds_other_model(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))


def _reason_to_skip_folder(folder: Path) -> str | None:
    try:
        names = {path.name for path in folder.iterdir()}
    except OSError:
        return "cannot be read"
    if folder.name in PACKAGES:
        return "installed packages or their caches"
    if names & {"pyvenv.cfg", "conda-meta"} or (folder / "bin" / "activate").is_file():
        return "a virtual environment"
    if _holds_other_model(folder) and not _holds_run(folder):
        return "a model"
    return None


def _reason_to_skip_file(path: Path, encoding: str) -> str | None:
    if not path.is_file():
        return "not a regular file"
    if not path.stat().st_size:
        return "empty"
    head = head_of(path)
    text = head.decode(encoding, errors="ignore") if head else ""
    if SECRET_NAME.fullmatch(path.name.lower()) or SECRET_TEXT.search(text):
        return "may hold a secret"
    if seal.is_generated(path) or UNSEALED.match(text):
        return "written by byhand"
    with suppress(ByhandError, OSError):
        if holds_model(path):
            return "a model"
    if format_of(path) in (".txt", *files.JSON_LINES, *files.BINARY_FORMATS):
        return None  # if it cannot be read, the user should hear why
    if foreign := files.foreign_format(path, head):
        return foreign[0]
    if (mimetypes.guess_type(path.name)[0] or "").startswith("image/"):
        return "an image"
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))  # it is refused until that is named
    return "not text" if "\0" in text and not is_utf16 else None
