"""May this be overwritten? Every output is cleared here before it is written.

Two rules: an output never is, or holds, an input of the same command, and only byhand's own
files are replaced. The writers of folders take a `Cleared` path, which only this file makes.
"""

import hashlib
import json
import os
import secrets
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from byhand.errors import ByhandError
from byhand.seal import is_sealed, seal
from byhand.store import atomic, migration
from byhand.store import folder as store
from byhand.store.atomic import WRITING, Cleared, Content, Files, move, write_synced

LOCK = ".lock"
CHECKSUMS = "byhand_checksums.json"  # of the other files in an exported folder
FILE_BROWSER_FILES = {".DS_Store", "desktop.ini", "Thumbs.db"}  # found in folders that look empty

Identity = tuple[int, int] | str  # a device and an inode, or else a full path


class Guard:
    def __init__(self, inputs: Iterable[Path]) -> None:
        """`inputs` are the files and folders that a command reads. An adapter brings its base."""
        roles = dict.fromkeys(inputs, "an input of this command")
        for path in list(roles):
            if base := store.base_of(path):
                roles[base] = f"the base of the adapter in {path}"
        # For each place that is an input or holds one, how a refusal describes it.
        self.protected: dict[Identity, str] = {}
        for path, role in roles.items():
            # The files of an input may be links, as in Hugging Face's cache.
            for read in (path, *filter(os.path.isfile, _links_in(path, "*"))):
                self.protected[_identity(read)] = f"is {role}"
                for folder in _real(read).parents:
                    self.protected.setdefault(_identity(folder), f"holds {read}, {role}")

    def check_file(self, path: Path, form: str | None = None, replace: bool = True) -> None:
        """Refuse a path that holds anyone's work. `form` is the format's usual ending."""
        self._spare_inputs(path)
        real = _real(path)
        with _writing(path):
            try:
                found = real.stat()
            except FileNotFoundError:
                return
            if not stat.S_ISREG(found.st_mode):
                raise ByhandError(f"{path} exists, and is not a file. Choose another name.")
            if found.st_size:
                _check_earlier_output(path, is_sealed(real, form or path.suffix.lower()), replace)

    def write_file(self, path: Path, content: Content, form: str | None = None) -> None:
        """Write a file with a checksum, by which it will be known as byhand's own."""

        def sealed(file: Path) -> None:
            write_synced(file, content)
            seal(file, form or path.suffix.lower())

        _write_whole(path, sealed, lambda: self.check_file(path, form))

    def write_new_file(self, path: Path, content: Content) -> None:
        """Write a file that is the user's from then on, such as a model file to edit."""

        def check() -> None:
            self._spare_inputs(path)
            if os.path.lexists(path) or os.path.lexists(_real(path)):
                raise ByhandError(f"{path} exists, and will not be replaced. Choose another name.")

        _write_whole(path, content, check)

    def write_export(self, folder: Path, files: Files, replace: bool) -> None:
        """Into a new or empty folder, or an unchanged export. Files added to that are kept."""
        self._spare_inputs(folder)
        real = _real(folder)

        def write_checksums(path: Path) -> None:
            path.write_bytes(store.json_bytes(_checksums(path.parent, files)))

        with _writing(folder):
            earlier: dict[str, str] = {}
            if real.exists() and (not real.is_dir() or any(real.iterdir())):
                earlier = _checksums(real, migration.unchanged_export(real))
                with suppress(OSError, ValueError, TypeError):
                    earlier = dict(json.loads(atomic.read(real, CHECKSUMS, Path.read_bytes)))
                is_unchanged = bool(earlier) and earlier == _checksums(real, {*earlier, *files})
                _check_earlier_output(folder, is_unchanged, replace)
            atomic.write_all(Cleared(real), {**files, CHECKSUMS: write_checksums}, earlier)

    @contextmanager
    def model_folder(
        self, folder: Path, replace: bool = False, resume: bool = False
    ) -> Iterator[Cleared]:
        """Lock a folder against other runs. It must be new or empty, unless a flag says otherwise.

        To `resume` is to add to the run that is there, so that folder may hold inputs.
        """
        import filelock

        if not resume:
            self._spare_inputs(folder)
        lock = filelock.FileLock(folder / LOCK)
        with _writing(folder):
            created = [path for path in (folder, *folder.parents) if not path.exists()]
            locked_before = was_locked(folder)
            if not locked_before:  # checked first, so that a refusal leaves no lock file behind
                _check_model_folder(folder, replace or resume)
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout as error:
                raise ByhandError(
                    f"Another run is writing to {folder}. Wait for it, or choose another --out."
                ) from error
        try:
            _check_model_folder(folder, replace or resume)
            yield Cleared(folder)
        finally:
            lock.release()
            with suppress(OSError):  # a folder is not empty, or the next run has taken the lock
                if locked_before or store.holds_model(folder):
                    (folder / LOCK).touch()  # on Windows, filelock has just deleted it
                else:  # the run failed before it saved anything, and leaves no trace
                    (folder / LOCK).unlink(missing_ok=True)
                    for path in created:
                        path.rmdir()

    def _spare_inputs(self, out: Path) -> None:
        # A run writes two folders deep, and either may be a link to another place.
        for place in (out, *filter(os.path.isdir, _links_in(_real(out), "*", "*/*"))):
            if reason := self.protected.get(_identity(place)):
                output = "it" if place == out else out
                raise ByhandError(
                    f"{place} {reason}, so {output} cannot be the output, even with --overwrite. "
                    "Choose another name."
                )


def free_file(out: str | os.PathLike[str], endings: Collection[str], purpose: str = "") -> Path:
    """Refuse an --out before any long work: one of an unknown format, or with anyone's work."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in endings:
        wanted = " or ".join(endings) + purpose
        raise ByhandError(f"--out must end in {wanted}, and {path.name} does not.")
    Guard(inputs=[]).check_file(path)
    return path


def was_locked(folder: Path) -> bool:
    """Whether a run has started in this folder, even one that was killed before its first save."""
    return (folder / LOCK).exists()


def _real(path: Path) -> Path:
    """Where a path leads, once any missing folders are made: new/../old is old."""
    return Path(os.path.realpath(path))


def _links_in(folder: Path, *patterns: str) -> list[Path]:
    with suppress(OSError):
        return [x for pattern in patterns for x in folder.glob(pattern) if x.is_symlink()]
    return []


def _identity(path: Path) -> Identity:
    """The same however a place is named: through a link, from another folder or in another case."""
    with suppress(OSError):
        found = _real(path).stat()
        if found.st_ino:  # some network drives give none
            return found.st_dev, found.st_ino
    return os.path.realpath(path)


def _checksums(folder: Path, names: Collection[str]) -> dict[str, str]:
    """Of those of the files that are in the folder, or are on their way there."""
    found = {}
    for path in sorted(folder.glob("*")) + sorted(folder.glob(f"{atomic.WRITTEN}/*")):
        if path.name in names:
            with path.open("rb") as file:
                found[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def _check_earlier_output(path: Path, is_unchanged: bool, replace: bool) -> None:
    if not is_unchanged:
        raise ByhandError(
            f"{path} holds work that would be lost: byhand did not write it as this kind of "
            "output, or it has changed since. Choose another name, or delete it."
        )
    if not replace:
        raise ByhandError(f"{path} exists. Add --overwrite to replace it, or choose another name.")


def _check_model_folder(folder: Path, replace: bool) -> None:
    present = {path.name for path in folder.iterdir()} if folder.exists() else set()
    present -= {LOCK, WRITING, *FILE_BROWSER_FILES}
    holds_model = store.holds_model(folder)
    # On Windows and macOS, writing config.json would replace Config.json.
    clashing = [name for name in present if name.lower() in store.FILES]
    if clashing and not holds_model:
        raise ByhandError(
            f"{folder / min(clashing)} is not part of a byhand model, so it will not be replaced. "
            "Move it, or choose another --out."
        )
    if present and not replace:
        raise ByhandError(
            f"{folder} already holds {'a model' if holds_model else 'files'}. Add --resume "
            "to go on with a stopped run or --overwrite to replace its model, or choose another "
            "--out."
        )


def _write_whole(path: Path, content: Content, check: Callable[[], None]) -> None:
    """Write a file whole, or not at all."""
    check()
    target = _real(path)  # a link stays a link
    unfinished = target.with_name(f".{secrets.token_hex(8)}{WRITING}")
    try:
        with _writing(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            write_synced(unfinished, content)
            try:
                os.link(unfinished, target)  # unlike a rename, this fails if the name is taken
            except OSError:
                check()  # someone may have saved a file there while ours was being written
                move(unfinished, target)
    finally:
        with suppress(OSError):
            unfinished.unlink()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ByhandError(f"Cannot write {path}: {error.strerror}.") from error
