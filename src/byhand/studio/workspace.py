"""The one folder that the studio writes in. The browser gives names, and never paths."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from byhand.errors import ByhandError

NAME = re.compile(r"\w(?:[\w .+-]{0,78}\w)?")
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?", re.IGNORECASE)


class Workspace:
    """Models are in `runs`, and what was uploaded in `data`. Nothing is made until it is needed."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, shelf: str, name: str) -> Path:
        """The place of `name` in one of the workspace's folders. It need not exist."""
        if not is_name(name):
            raise ByhandError(
                f"{name[:80]!r} cannot be a name. Use up to 80 letters, digits, spaces, dots and "
                "hyphens, and begin and end with a letter or a digit."
            )
        path = self.root / shelf / name
        inside = list(path.rglob("*")) if path.is_dir() and not path.is_symlink() else []
        home = self.root.resolve()
        for entry in (path, *inside):
            if entry.resolve() != home / entry.relative_to(self.root):
                raise ByhandError(f"{name} is or holds a link, which the studio does not follow.")
        return path

    def names(self, shelf: str) -> list[str]:
        """What a folder holds, the newest first."""
        found = []
        for entry in (self.root / shelf).glob("*"):
            try:
                found.append((self.path(shelf, entry.name).stat().st_mtime, entry.name))
            except (ByhandError, OSError):  # a link, or a run that has just failed
                continue
        return [name for _, name in sorted(found, reverse=True)]

    def unused(self, shelf: str, wish: str, suffix: str = "") -> str:
        """A valid name like `wish` that nothing in the folder has: book, book-2, book-3, …"""
        stem = name_like(wish)
        names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
        taken = {entry.name.casefold() for entry in (self.root / shelf).glob("*")}
        return next(name for name in names if name.casefold() not in taken)

    @contextmanager
    def incoming(self, name: str) -> Iterator[Path]:
        """A place for an upload, with a safe form of its name. Unless moved, it is deleted."""
        self.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".upload-", dir=self.root) as folder:
            yield Path(folder, name_like(name))


def is_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and not WINDOWS_DEVICE.fullmatch(name)


def name_like(wish: str) -> str:
    """The end is kept, because a file's suffix tells how to read it."""
    name = re.sub(r"[^\w.+-]+", "-", wish)[-60:].strip(".+-") or "untitled"
    return name if is_name(name) else f"my-{name}"
