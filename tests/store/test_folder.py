import errno
import json
import os
import shutil
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.numpy
import tokenizers
from numpy.testing import assert_array_equal

import byhand
from byhand.store import atomic


def test_a_saved_model_is_the_same_model_in_standard_formats(book, small):
    model = byhand.train(book, out="m", **small)
    ids = model.encode("Zoë finds")
    assert_array_equal(byhand.load("m", "plain").weights.flat, model.weights.flat)
    assert byhand.load("m").generate("Zoë", seed=1) == model.generate("Zoë", seed=1)
    assert tokenizers.Tokenizer.from_file("m/tokenizer.json").encode("Zoë finds").ids == ids
    stored = safetensors.numpy.load_file("m/model.safetensors")
    assert_array_equal(stored["embedding.weight"], model.weights["embedding.weight"])
    model.save("copy")
    assert byhand.load("copy").info()["training"]["recipe"] == model.info()["training"]["recipe"]


def test_only_the_snapshots_hold_any_of_the_users_text(trained, book):
    saved = b"".join(
        file.read_bytes() for file in trained.iterdir() if file.name != "snapshots.jsonl"
    )
    assert not any(line in saved for line in book.read_bytes().splitlines())


def test_a_crash_at_any_call_leaves_the_old_files_or_the_new(monkeypatch):
    class Crash(BaseException):
        pass

    def dying(function):
        def call(*arguments, **options):
            if next(calls) >= last:
                raise Crash
            return function(*arguments, **options)

        return call

    seen = []
    for last in range(14):
        folder, calls = Path(str(last)), count()
        folder.mkdir()
        atomic.write_all(folder, dict.fromkeys("abc", b"old"), "abc")
        with monkeypatch.context() as patch, pytest.raises(Crash):
            for name in ("mkdir", "fsync", "rename", "replace", "rmdir", "unlink"):
                patch.setattr(os, name, dying(getattr(os, name)))
            atomic.write_all(folder, dict.fromkeys("abc", b"new"), "abc")
            raise Crash
        seen.append({atomic.read(folder, name, Path.read_bytes) for name in "abc"})
        atomic.write_all(folder, {"a": b"next"}, "abc")
        assert os.listdir(folder) == ["a"]  # noqa: PTH208
    switch = seen.index({b"new"})  # the number of calls before it depends on the system
    assert 5 <= switch <= 7
    assert seen == [{b"old"}] * switch + [{b"new"}] * (len(seen) - switch)


def test_a_save_waits_for_a_reader_on_windows(monkeypatch):
    replace = os.replace

    def replace_as_windows_does(source, target):
        if Path(target).name == "a" and not reader.closed:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    atomic.write_all(Path(), {"a": b"old"}, "a")
    if sys.platform != "win32":
        monkeypatch.setattr(os, "replace", replace_as_windows_does)
        monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"))
    with Path("a").open() as reader:
        clock = SimpleNamespace(monotonic=count().__next__, sleep=lambda seconds: None)
        monkeypatch.setattr(atomic, "time", clock)
        with pytest.raises(PermissionError):  # a reader that stays does not hang the run
            atomic.write_all(Path(), {"a": b"new"}, "a")
        assert atomic.read(Path(), "a", Path.read_bytes) == b"new"
        clock.sleep = lambda seconds: reader.close()
        atomic.write_all(Path(), {"a": b"newer"}, "a")
    assert Path("a").read_bytes() == b"newer"


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_cut_off_or_missing_file_is_refused(trained, refused, name):
    shutil.copytree(trained, "m")
    Path("m", name).write_bytes(Path("m", name).read_bytes()[:-40])
    assert f"{name} is damaged" in refused("generate", "m")
    Path("m", name).unlink()
    assert f"has no {name}" in refused("info", "m")


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        (None, {"format_version": 4}, "Upgrade byhand"),
        (None, {"format_version": None}, "did not write it"),
        (None, {"quantization": 4}, "quantization"),
        ("architecture", {"attention_sinks": 8}, "attention_sinks"),
        ("architecture", {"activation": "swish"}, "swish"),
        ("architecture", {"layers": 2}, "decoder.1"),
        ("architecture", {"layers": 10**9}, "too small"),
        ("architecture", {"width": 64}, "should be"),
        ("architecture", {"vocabulary": 9}, "tokens"),
        ("tokens", {"end": "<stop>"}, "end token"),
        ("training", {"progress": 3}, "damaged"),
    ],
)
def test_a_foreign_or_altered_folder_is_refused(trained, refused, part, change, words):
    shutil.copytree(trained, "m")
    description = json.loads(Path("m/config.json").read_text())
    (description[part] if part else description).update(change)
    Path("m/config.json").write_text(json.dumps(description))
    assert words in refused("info", "m")


def test_what_is_no_model_is_refused(book, refused):
    assert "Did you mean tinyllm?" in refused("info", "tinylm")
    assert "is a file" in refused("info", book)
    assert "no config.json" in refused("info", book.parent)


def test_a_used_folder_is_refused_and_overwriting_spares_the_users_files(book, cli, refused):
    Path("m").mkdir()
    Path("m/notes.txt").write_text("mine")
    message = refused("train", "dog", "--out", "m")
    assert "--resume" in message
    assert "--overwrite" in message
    assert [file.name for file in Path("m").iterdir()] == ["notes.txt"]
    assert cli("train", "dog", "--out", "m", "--overwrite", "--steps", 1).code == 0
    assert "already holds a model" in refused("train", "dog", "--out", "m")
    refused("train", "absent.txt", "--out", "m", "--overwrite")
    assert byhand.load("m").translates
    assert cli("train", book, "--out", "m", "--overwrite", "--steps", 1).code == 0
    assert Path("m/notes.txt").read_text() == "mine"
    assert not Path("m/source_tokenizer.json").exists()


def test_another_programs_files_are_never_replaced(refused):
    Path("m").mkdir()
    Path("m/config.json").write_text('{"model_type": "llama"}')
    assert "will not be replaced" in refused("train", "dog", "--out", "m", "--overwrite")
    assert "Cannot write" in refused("train", "dog", "--out", "m/config.json", "--overwrite")
    assert Path("m/config.json").read_text() == '{"model_type": "llama"}'
