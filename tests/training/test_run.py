import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from cases import story

import byhand
from byhand.data import streams
from byhand.training import checkpoint
from byhand.training.loop import Observer


class Interrupter(Observer):
    def __init__(self, step):
        self.step = step

    def stepped(self, run):
        if run.progress.step == self.step:
            signal.raise_signal(signal.SIGINT)


def weights_in(folder):
    return Path(folder, "model.safetensors").read_bytes()


def losses_in(folder):
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [{name: x for name, x in row.items() if name != "seconds"} for row in rows]


def test_training_learns_the_grammar(trained):
    model = byhand.load(trained)
    lines = model.generate("Zoë", temperature=0.3, max_tokens=400, seed=0).split("\n")[1:-1]
    assert len(lines) > 3
    assert np.mean([line + "\n" in story(20_000) for line in lines]) > 0.7
    # Each sentence is one of 6 · 6 · 6 · 5, so no model can do better than this.
    floor = np.log(1080) / (len(story(1000)) / 1000)
    assert floor * 0.97 < model.evaluate()["loss_per_char"] < floor * 1.2


def test_the_same_seed_repeats_and_another_does_not(book, small):
    for out, seed in [("a", 1), ("b", 1), ("c", 2)]:
        byhand.train(book, out=out, seed=seed, threads=2, dropout=0.1, engine="fast", **small)
    assert weights_in("a") == weights_in("b") != weights_in("c")


def test_the_engines_train_the_same_model(book, small):
    plain, fast = (byhand.train(book, engine=e, dropout=0.1, **small) for e in ("plain", "fast"))
    assert fast.evaluate()["loss"] == pytest.approx(plain.evaluate()["loss"], abs=2e-3)


@pytest.mark.parametrize(
    "more",
    [
        {"engine": "fast", "threads": 2, "width": 64},
        {"engine": "plain", "optimizer": "adamw", "schedule": "cosine", "accumulate": 2},
        {"engine": "fast", "lines": True, "tokenizer": "char"},
    ],
)
def test_resuming_twice_gives_the_run_that_never_stopped(book, small, more, monkeypatch):
    monkeypatch.setattr(streams, "SHARD", 2000)  # so that the run crosses shards
    settings = {**small, "steps": 60, "dropout": 0.1, "eval_every": 20, **more}
    byhand.train(book, out="whole", **settings)
    with pytest.raises(byhand.Interrupted, match="byhand train --resume --out cut"):
        byhand.train(book, out="cut", **{**settings, "progress": Interrupter(13)})
    with pytest.raises(byhand.Interrupted):
        byhand.train(out="cut", resume=True, progress=Interrupter(40))
    byhand.train(book, out="cut", resume=True, **settings)
    assert weights_in("cut") == weights_in("whole")
    assert losses_in("cut") == losses_in("whole")
    assert not Path("cut/resume.safetensors").exists()


def test_a_built_in_resumes_too():
    byhand.train("dog", out="whole", progress=False)
    with pytest.raises(byhand.Interrupted):
        byhand.train("dog", out="cut", progress=Interrupter(33))
    byhand.train(out="cut", resume=True, progress=False)
    assert weights_in("cut") == weights_in("whole")


def test_resume_refuses_changed_data_and_settings_but_follows_moved_data(book, small, refused, cli):
    Path("a.txt").write_bytes(book.read_bytes())
    with pytest.raises(byhand.Interrupted):
        byhand.train("a.txt", out="m", **{**small, "progress": Interrupter(5)})
    assert "--width 32" in refused("train", "--resume", "--out", "m", "--width", 64)
    Path("a.txt").rename("b.txt")
    assert "does not exist" in refused("train", "--resume", "--out", "m")
    Path("a.txt").write_bytes(book.read_bytes().replace(b"oar", b"ear", 1))
    assert "has changed" in refused("train", "--resume", "--out", "m")
    assert "has changed" in refused("eval", "m")
    assert cli("train", "b.txt", "--resume", "--out", "m").code == 0
    assert "already finished" in cli("train", "--resume", "--out", "m").err
    assert "no checkpoint" in refused("train", "b.txt", "--resume", "--out", "elsewhere")


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_a_signal_loses_nothing_and_a_second_run_is_refused(book, name, cli, refused):
    flags = [
        "--layers",
        "1",
        "--width",
        "32",
        "--steps",
        "400",
        "--engine",
        "plain",
        "--batch",
        "2",
    ]
    # It saves after every step, so a kill most likely lands inside a save.
    script = (
        "from byhand.training.loop import Loop; step = Loop.step\n"
        "Loop.step = lambda run: (step(run), run.progress.finished or run.save())\n"
        "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)\n"  # even under nohup
        "from byhand.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "train", str(book), "--out", "cut", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not Path("cut/config.json").exists() and process.poll() is None:
            time.sleep(0.01)
        assert "Another run" in refused("train", book, "--out", "cut", "--overwrite")
        for _ in range(10):
            assert byhand.load("cut").generate("Zoë", max_tokens=3, seed=0)
        process.send_signal(getattr(signal, name))
        message = process.stderr.read()
    if name != "SIGKILL":
        assert process.returncode == 128 + getattr(signal, name)
        assert message.endswith("  byhand train --resume --out cut\n")
    assert "Resuming" in cli("train", "--resume", "--out", "cut").err
    cli("train", book, "--out", "whole", *flags)
    assert weights_in("cut") == weights_in("whole")


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("nohup", [False, True])
def test_a_second_hang_up_waits_for_the_save_and_nohup_holds(book, small, nohup):
    class Terminal(Observer):
        def stepped(self, run):
            for _ in range(2):
                assert signal.getsignal(signal.SIGHUP) != signal.SIG_DFL
                signal.raise_signal(signal.SIGHUP)

    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            byhand.train(book, out="m", **small | {"steps": 3, "progress": Terminal()})
    finally:
        signal.signal(signal.SIGHUP, earlier)
    progress = json.loads(Path("m/config.json").read_text())["training"]["progress"]
    assert progress["step"] == (3 if nohup else 2)


def test_a_small_eval_size_still_gives_a_validation_set(book):
    plan = byhand.dry_run(book, eval_size=400, steps=1, tokenizer="char", progress=False)
    assert 200 < plan["validation_tokens"] < 800


def test_checkpoints_come_by_the_clock_and_a_full_disk_spares_the_last(book, small, monkeypatch):
    class Disk(Observer):
        def stepped(self, run):
            run.checkpoints.next_save = 0
            if run.progress.step == 11:
                monkeypatch.setattr(os, "fsync", full)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert checkpoint.SAVE_EVERY <= 30
    sync = os.fsync
    with pytest.raises(byhand.ByhandError, match="No space left"):
        byhand.train(book, out="m", **{**small, "progress": Disk()})
    assert byhand.load("m").info()["training"]["progress"]["step"] == 10
    monkeypatch.setattr(os, "fsync", sync)
    byhand.train(out="m", resume=True, progress=False)
    byhand.train(book, out="whole", **small)
    assert weights_in("m") == weights_in("whole")


@pytest.mark.parametrize("engine", ["plain", "fast"])
def test_too_high_a_rate_stops_the_run_and_is_named(book, engine, refused):
    flags = ["--lr", "1e30", "--steps", 50, "--engine", engine, "--threads", 2]
    assert "learning rate" in refused("train", book, "--out", "m", *flags)


def test_a_late_nan_keeps_the_last_good_model(book, small):
    class Spoiler(Observer):
        def stepped(self, run):
            if run.progress.step == 25:
                run.trainer.weights.flat[:] = np.nan

    with pytest.raises(byhand.ByhandError, match="from step 20"):
        byhand.train(book, out="m", eval_every=10, **{**small, "progress": Spoiler()})
    assert byhand.load("m").evaluate()["loss"] == pytest.approx(
        losses_in("m")[-1]["held_back_loss"]
    )


def test_an_overfitted_run_keeps_its_best_model_and_says_so(cli):
    letters = np.random.default_rng(0).choice(list("abcdefgh \n"), 7000)
    Path("noise.txt").write_text("".join(letters))
    flags = ["--steps", 600, "--dropout", 0, "--weight-decay", 0, "--tokenizer", "char"]
    out = cli("train", "noise.txt", "--out", "m", *flags, "--no-induction").out
    losses = [row["held_back_loss"] for row in losses_in("m")]
    assert losses[-1] > min(losses) + 0.3
    assert byhand.load("m").evaluate()["loss"] == pytest.approx(min(losses), abs=1e-5)
    assert "best on the validation set" in out
    assert "overfitted" in out


def test_from_goes_on_with_a_saved_model(trained, refused):
    Path("new.txt").write_text(story(300, seed=5).replace("lantern", "xylophone"), "utf-8")
    before = weights_in(trained)
    model = byhand.train("new.txt", from_model=trained, steps=60, progress=False)
    base = byhand.load(trained)
    assert model.saved.metrics[0]["held_back_loss"] < np.log(len(base.tokenizer)) / 2
    assert model.evaluate("new.txt")["loss"] < base.evaluate("new.txt")["loss"] - 0.2
    assert (model.config, weights_in(trained)) == (base.config, before)
    assert "--width 32" in refused(
        "train", "new.txt", "--out", "m", "--from", trained, "--width", 8
    )


def test_from_adds_new_characters_and_keeps_the_old_ids(book, small):
    base = byhand.train(book, out="base", tokenizer="char", **small)
    Path("new.txt").write_text("Zoë has 7 cats.\n" * 99, "utf-8")
    model = byhand.train("new.txt", from_model="base", steps=80, progress=False)
    assert model.encode("Zoë sells") == base.encode("Zoë sells")
    assert model.generate("Zoë has", temperature=0, max_tokens=7) == " 7 cats"


def test_a_stopped_run_goes_on_with_another_engine_and_other_cores(book, small):
    settings = {**small, "dropout": 0.1, "precision": "float32"}
    whole = byhand.train(book, **settings, engine="plain")
    with pytest.raises(byhand.Interrupted):
        byhand.train(
            book, out="m", engine="fast", threads=2, **settings | {"progress": Interrupter(9)}
        )
    with pytest.raises(byhand.Interrupted):
        byhand.train(out="m", resume=True, engine="torch", progress=Interrupter(20))
    moved = byhand.train(out="m", resume=True, engine="plain", threads=3, progress=False)
    np.testing.assert_allclose(moved.weights.flat, whole.weights.flat, atol=1e-3)


@pytest.mark.parametrize(("limit", "named"), [(100, "TMPDIR"), (200_000, "Could not save")])
def test_a_write_that_the_system_refuses_spares_the_model(trained, book, limit, named):
    resource = pytest.importorskip("resource")
    shutil.copytree(trained, "m")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "byhand",
            "train",
            book,
            "--out",
            "m",
            "--overwrite",
            "--steps=1",
            "--width=128",
            "--engine=plain",
        ],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and named in done.stderr and "too large" in done.stderr
    assert weights_in("m") == weights_in(trained)
