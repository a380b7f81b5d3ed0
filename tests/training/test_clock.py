"""Timed runs, on a simulated computer that sleeps, is busy, or has a coarse clock."""

import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

import byhand
from byhand.runtime import compiling
from byhand.training import clock
from byhand.training.loop import Observer
from byhand.training.trainer import Trainer

FLAGS = "--layers 1 --width 16 --context 8 --batch 2 --engine plain --eval-every 50 --json"


@pytest.fixture
def timed(book, cli, monkeypatch):
    """Train for 10 s. A step computes for 0.05 s, and `waits` says how long it waits besides."""

    def train(
        out, waits=lambda step: 0, compiles=lambda step: 0, computes=0.05, tick=1e-9, time="10s"
    ):
        now, real_step = SimpleNamespace(wall=byhand.IMPORTED_AT, cpu=0.0), Trainer.step

        def step(trainer, parts, number, factor):
            busy = computes + compiles(number)
            now.wall, now.cpu = now.wall + busy + waits(number), now.cpu + busy
            compiling.seconds += compiles(number)
            return real_step(trainer, parts, number, factor)

        def wall():
            return now.wall - (now.wall - byhand.IMPORTED_AT) % tick

        def cpu():
            return now.cpu - now.cpu % tick

        clocks = SimpleNamespace(monotonic=wall, process_time=cpu, thread_time=cpu)
        with monkeypatch.context() as patch:
            patch.setattr(clock, "time", clocks)
            patch.setattr(Trainer, "step", step)
            done = cli("train", book, "--out", out, "--time", time, *FLAGS.split())
        rows = list(map(json.loads, Path(out, "metrics.jsonl").read_text().splitlines()))
        assert rows[-1]["lr"] < rows[1]["lr"] / 40  # the schedule has run to its end
        return json.loads(done.out)

    return train


def test_a_timed_run_keeps_its_budget_and_its_flags_repeat_it(timed, cli):
    result = timed("timed")
    assert 9.4 < result["seconds"] <= 10
    assert cli(*shlex.split(result["command"])[1:], "--out", "again").code == 0
    assert len({Path(x, "model.safetensors").read_bytes() for x in ("timed", "again")}) == 1


@pytest.mark.parametrize("at", [0, 5, 30, 150])
@pytest.mark.parametrize("seconds", [3, 3600])
def test_a_suspended_run_takes_the_steps_that_it_would_have_taken(timed, at, seconds):
    result = timed("m", lambda step: seconds if step == at else 0)
    assert result["finished"] and 188 <= result["steps"] <= 200
    assert result["seconds"] <= 10


@pytest.mark.parametrize("busy", [range(15, 70), range(35), range(100, 999)])
def test_a_run_on_a_busy_computer_still_gets_its_working_time(timed, busy):
    assert 155 <= timed("m", lambda step: 0.1 if step in busy else 0)["steps"] <= 200


@pytest.mark.parametrize("at", [0, 30, 150])
def test_a_kernel_that_is_compiled_in_any_step_changes_neither_the_steps_nor_the_time(timed, at):
    result = timed("m", compiles=lambda step: 7 if step == at else 0)
    assert 188 <= result["steps"] <= 200 and 9.4 < result["seconds"] <= 10


def test_waiting_for_a_gpu_is_working(timed):
    assert 185 <= timed("m", lambda step: 0.049, computes=0.001)["steps"] <= 200


def test_steps_that_are_quicker_than_the_clock_ticks(timed):
    result = timed("m", computes=0.001, tick=0.0156, time="0.5s")
    assert 200 < result["steps"] < 500


def test_a_resumed_run_counts_its_earlier_time_though_the_clock_has_not_ticked(
    book, tmp_path, monkeypatch
):
    class Stop(Observer):
        def stepped(self, loop):
            loop.signal = 2

    tiny = {"layers": 1, "width": 16, "context": 8, "steps": 3, "engine": "plain"}
    with pytest.raises(byhand.Interrupted) as stopped:
        byhand.train(book, out=tmp_path / "run", progress=Stop(), **tiny)
    earlier = stopped.value.model.info()["training"]["progress"]["seconds"]
    still = SimpleNamespace(monotonic=lambda: 0.0, process_time=lambda: 0.0)
    still.thread_time, start = still.process_time, clock.Clock.__init__
    monkeypatch.setattr(clock, "time", still)
    monkeypatch.setattr(clock.Clock, "__init__", lambda self, began: start(self, 0.0))
    resumed = byhand.train(out=tmp_path / "run", resume=True, progress=False)
    assert resumed.saved.metrics[-1]["seconds"] == earlier > 0


@pytest.mark.parametrize("share_of_a_core", [1, 0.25])
def test_compiling_costs_nothing_and_earns_nothing(monkeypatch, share_of_a_core):
    now = SimpleNamespace(wall=0.0, cpu=0.0)
    clocks = SimpleNamespace(monotonic=lambda: now.wall, process_time=lambda: now.cpu)
    monkeypatch.setattr(clock, "time", clocks)
    timer = clock.Clock(0.0)
    now.wall, now.cpu = 42, 42 * share_of_a_core
    monkeypatch.setattr(compiling, "seconds", compiling.seconds + 40)
    assert timer.spent() == pytest.approx(2 * share_of_a_core)
