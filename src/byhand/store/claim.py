"""Take a folder to write a model in, without harming what is there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from byhand.errors import ByhandError
from byhand.store import atomic
from byhand.store.folder import FILES, holds_model

LOCK = ".lock"


@contextmanager
def claim(folder: Path, replace: bool) -> Iterator[None]:
    """Hold the folder against other runs. Without `replace`, it must be empty or new."""
    lock = filelock.FileLock(folder / LOCK)
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        if not (folder / LOCK).exists():
            _check(folder, replace)  # first, so that a refusal leaves no lock file behind
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise ByhandError(
            f"Another run is writing to {folder}. Wait for it, or choose another --out."
        ) from error
    except OSError as error:
        raise ByhandError(f"Cannot write to {folder}: {error.strerror}.") from error
    try:
        _check(folder, replace)
        yield
    finally:
        lock.release()
        if created and [path.name for path in folder.iterdir()] in ([], [LOCK]):
            (folder / LOCK).unlink(missing_ok=True)  # the run failed before it saved anything
            for path in created:
                if not any(path.iterdir()):
                    path.rmdir()


def _check(folder: Path, replace: bool) -> None:
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    present -= {LOCK, atomic.WRITING}
    if (clashing := present & set(FILES)) and not holds_model(folder):
        raise ByhandError(
            f"{folder / min(clashing)} is not part of a byhand model, so it will not be replaced. "
            "Move it, or choose another --out."
        )
    if present and not replace:
        raise ByhandError(
            f"{folder} already holds {'a model' if holds_model(folder) else 'files'}. Add --resume "
            "to go on with a stopped run or --overwrite to replace its model, or choose another "
            "--out."
        )
