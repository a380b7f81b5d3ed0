"""Replace several files in a folder so that a reader sees all the old ones or all the new.

The new files are written to `.writing`, and one rename makes that `.written`. From then on they
count: readers look there first, while the writer moves them into place. A crash at any moment
leaves one whole version, and the next writer finishes the move.
"""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NewType, TypeVar

WRITING, WRITTEN = ".writing", ".written"
MOVE_SECONDS = 5  # the longest wait for a file that is in use

T = TypeVar("T")
Content = bytes | Callable[[Path], None]  # or a function that writes it
Files = dict[str, Content]
Cleared = NewType("Cleared", Path)  # a folder that the guard (guard.py) lets a command write in


def write_all(folder: Cleared, files: Mapping[str, Content], owned: Iterable[str]) -> None:
    """Write the files, and remove the owned ones that are not among them."""
    folder.mkdir(parents=True, exist_ok=True)
    settle(folder)
    staging = folder / WRITING
    try:
        staging.mkdir()
        for name, content in files.items():
            write_synced(staging / name, content)
        move(staging, folder / WRITTEN)
    finally:
        settle(folder)
    for name in set(owned) - set(files):
        (folder / name).unlink(missing_ok=True)


def write_synced(path: Path, content: Content) -> None:
    if callable(content):
        content(path)
    else:
        path.write_bytes(content)
    with path.open("ab") as file:
        os.fsync(file.fileno())


def move(source: Path, target: Path) -> None:
    """Windows refuses while a reader or a virus scanner has either open, so there it waits."""
    deadline = time.monotonic() + MOVE_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if sys.platform != "win32" or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def settle(folder: Cleared) -> None:
    """Drop a write that did not finish, and move a finished one into place."""
    shutil.rmtree(folder / WRITING, ignore_errors=True)
    if (folder / WRITTEN).exists():
        for file in list((folder / WRITTEN).iterdir()):
            move(file, folder / file.name)
        (folder / WRITTEN).rmdir()


def read(folder: Path, name: str, reader: Callable[[Path], T]) -> T:
    try:
        return reader(folder / WRITTEN / name)
    except FileNotFoundError:
        return reader(folder / name)
