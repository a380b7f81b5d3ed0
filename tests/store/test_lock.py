"""A folder's lock, both as this system treats it and as Windows does."""

import subprocess
import sys
from pathlib import Path

import filelock
import pytest

from byhand import ByhandError
from byhand.store.guard import Guard, was_locked

pytestmark = pytest.mark.smoke

HOLDER = """
import pathlib
from byhand.store.guard import Guard
with Guard([]).model_folder(pathlib.Path("m"), replace=False):
    print("held", flush=True)
    input()
"""


@pytest.fixture(autouse=True, params=["native", "deleted on release"])
def lock_file(request, monkeypatch):
    class DeletingLock(filelock.FileLock):
        def _release(self):
            super()._release()
            Path(self.lock_file).unlink(missing_ok=True)

    if request.param != "native":
        monkeypatch.setattr(filelock, "FileLock", DeletingLock)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def fail_in(folder, replace=False):
    with pytest.raises(ZeroDivisionError), Guard([]).model_folder(Path(folder), replace):
        raise ZeroDivisionError


def test_a_second_run_is_refused_and_a_killed_one_stays_recognised(refused):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline() == "held\n"
        assert "Another run" in refused("train", "dog", "--out", "m", "--overwrite")
        holder.kill()
    assert was_locked(Path("m"))
    fail_in("m", replace=True)  # such as --resume with a mistyped flag
    assert was_locked(Path("m"))


def test_a_finished_run_stays_recognised(cli):
    assert cli("train", "dog", "--out", "m", "--steps", 1).code == 0
    assert was_locked(Path("m"))


def test_a_run_that_fails_before_saving_leaves_no_trace():
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("mine")
    fail_in("mine", replace=True)
    fail_in("mine/runs/a")
    assert names_in("mine") == ["notes.txt"]


def test_a_file_that_differs_from_ours_only_in_case_is_never_replaced():
    Path("m").mkdir()
    Path("m/Config.JSON").write_text("mine")
    with (
        pytest.raises(ByhandError, match="will not be replaced"),
        Guard([]).model_folder(Path("m"), replace=True),
    ):
        pass
    assert names_in("m") == ["Config.JSON"]


def test_a_folder_that_looks_empty_in_the_finder_is_empty():
    Path("m").mkdir()
    Path("m/.DS_Store").touch()
    fail_in("m")
    assert names_in("m") == [".DS_Store"]
