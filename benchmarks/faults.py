"""Faults that take too long for the tests: many kills, a full disk, and a gigabyte of text."""

import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from timing import byhand, new_path, python, report

import byhand as api
from byhand.store.guard import was_locked

KILLS = 200
# The command line, but saving after every third step, so that many kills land inside a save.
OFTEN_SAVING = """
from byhand.cli import main
from byhand.training.loop import Loop
step = Loop.step
Loop.step = lambda run: (step(run), run.progress.step % 3 or run.progress.finished or run.save())
main()
"""


def weights_in(folder):
    return api.load(folder).weights.flat.tobytes()


def progress_of(folder):
    return api.load(folder).info()["training"]["progress"]


def kills(data):
    settings = [
        "train",
        data / "tinyshakespeare.txt",
        "--steps=400",
        "--layers=2",
        "--width=64",
        "--dropout=0.1",
    ]
    byhand(*settings, "--out", whole := new_path())
    times, out, step, killed, in_saves, runs = random.Random(0), new_path(), 0, 0, 0, 0
    unfinished = set()
    while killed < KILLS or step:
        command = [*map(str, [sys.executable, "-c", OFTEN_SAVING, *settings, "--out", out])]
        if was_locked(out):
            command.append("--resume")
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                errors = process.communicate(
                    timeout=times.uniform(0.3, 1.6) if killed < KILLS else None
                )[1]
                assert process.returncode == 0, errors
            except subprocess.TimeoutExpired:
                process.kill()
                killed += 1
        # One that the last kill left, and that no save has cleared since, is not counted again.
        last_unfinished, unfinished = unfinished, {x.stat().st_ctime_ns for x in out.glob(".writ*")}
        in_saves += bool(unfinished - last_unfinished)
        if step or any(out.glob("config.json")) or any(out.glob(".written")):
            progress = progress_of(out)
            assert progress["step"] >= step, "a checkpoint was lost"
            step = progress["step"]
            if progress["finished"]:
                assert weights_in(out) == weights_in(whole), "resuming changed the model"
                out, step, runs = new_path(), 0, runs + 1
    assert in_saves, "no kill landed inside a save, so this showed nothing"
    found = f"{in_saves} left a save half done; all {runs} runs ended bit for bit the same"
    report(f"{killed} kills at random moments", "", found)


def full_disk(data):
    """SMALL_DISK is a folder on a file system of a few megabytes, which this fills."""
    disk = Path(os.environ.get("SMALL_DISK", "/"))
    if shutil.disk_usage(disk).total > 100e6:
        return report("A full disk", "", "not run: set SMALL_DISK to a file system under 100 MB")
    settings = [
        "train",
        data / "tinyshakespeare.txt",
        "--steps=900",
        "--layers=2",
        "--width=64",
        "--out",
    ]
    out, filler = disk / "byhand-model", disk / "byhand-filler"
    byhand(*settings, whole := new_path())
    command = [*map(str, [sys.executable, "-m", "byhand", *settings, out])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("step"))
        time.sleep(0.5)
        process.terminate()
        process.communicate()
    try:
        step = progress_of(out)["step"]
        filler.write_bytes(bytes(shutil.disk_usage(disk).free - 100_000))
        refused = subprocess.run([*command, "--resume"], capture_output=True, text=True)
        assert refused.returncode == 2 and "No space left" in refused.stderr, refused.stderr
        assert progress_of(out)["step"] == step
        filler.unlink()
        byhand(*settings, out, "--resume")
        assert weights_in(out) == weights_in(whole)
    finally:
        filler.unlink(missing_ok=True)
        shutil.rmtree(out)
    return report(
        "A full disk", "", "a clear error, the checkpoint whole, and the resumed run exact"
    )


def gigabyte(data, cap=1_000_000_000):
    """One whole epoch, so that all of the text is tokenised. The cap is on all writable memory."""
    lines, corpus = (data / "tinyshakespeare.txt").read_text().splitlines(True), new_path(".txt")
    with corpus.open("w") as file:
        while file.tell() < 1e9:
            random.shuffle(lines)
            file.writelines(lines)
    shape = ["--layers=1", "--width=16", "--context=32", "--batch=256", "--vocabulary=512"]
    capped = f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({cap}, {cap}))"
    script = f"{capped}; from byhand.cli import main; main()"
    run = python(
        "-c", script, "train", corpus, "--out", new_path(), "--steps=66000", *shape, "--json"
    )
    corpus.unlink()
    assert run.json["passes"] >= 1, "some of the text was never read"
    found = f"{run.json['passes']:.2f} epochs in {run.seconds:.0f} s, {run.megabytes:.0f} MB"
    report("1 GB of text, with memory capped at 1 GB", "", found, "", "1 GB")
