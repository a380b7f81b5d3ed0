"""Observers that time a comparison's runs."""

from collections.abc import Callable
from itertools import pairwise

from byhand.store.folder import MetricsRow
from byhand.training.clock import SETTLING_STEPS
from byhand.training.loop import Loop, Observer


class Stopwatch(Observer):
    """Adds the time of a step to each row of the history, which a resumed run keeps.

    Compiling and other programs only ever add to it. So the first steps are left out, and of the
    others it takes the lower quartile.
    """

    def __init__(self, notify: Callable[[str], None], check: Callable[[Loop], None]) -> None:
        self.notify, self.check = notify, check
        self.times: list[float] = []
        self.seen = 0  # steps

    def note(self, message: str) -> None:
        self.notify(message)

    def begin(self, loop: Loop) -> None:
        self.check(loop)

    def stepped(self, loop: Loop) -> None:
        self.seen += 1
        if self.seen > SETTLING_STEPS or loop.progress.finished:
            self.times.append(loop.clock.last_step)
        if self.times and loop.history[-1]["step"] == loop.progress.step:
            loop.history[-1]["seconds_a_step"] = sorted(self.times)[len(self.times) // 4]
            self.times = []


def seconds_of_steps(history: list[MetricsRow]) -> float:
    """All the steps, at the mean pace of those that were timed."""
    seconds = steps = 0.0
    for earlier, row in pairwise(history):
        if "seconds_a_step" in row:
            steps += row["step"] - earlier["step"]
            seconds += row["seconds_a_step"] * (row["step"] - earlier["step"])
    return history[-1]["step"] * seconds / steps


class StepsKnown(Exception):  # noqa: N818 (no error)
    """Its argument is the number of steps."""


class Pilot(Stopwatch):
    """Ends a timed run as soon as the clock has fixed its number of steps."""

    def stepped(self, loop: Loop) -> None:
        if loop.progress.steps_fixed:
            raise StepsKnown(loop.record.config.steps)
