"""Fit a run into its budget of working time.

The learning rate is flat at first, so the early steps do not depend on how many will follow.
They show how fast the computer is. Then the number of steps is fixed, and the run is the same as
one that was given that number from the start. It always finishes that schedule.

Time in which the process is suspended, or waits for cores that other programs hold, is not
working time. The clock tells it by the processor time that the process was given. Nor is
compiling, in whichever step a kernel is first needed.
"""

import math
import time
from dataclasses import dataclass

from byhand.runtime import compiling

FLAT_SHARE = 0.35  # of the steps come before the learning rate starts to fall
SETTLING_STEPS = 3  # are slower than the rest: they touch new memory and record their calls
TO_EXIT = 0.2  # seconds
MARGIN = 0.98
PAUSE = 0.5  # seconds without running, beyond what the last step took
INTERVAL = 0.25  # seconds of steps over which the share of a core is measured
CROWDED = 0.8  # × the best such share; below it, other programs are in the way


@dataclass
class Interval:
    """Some successive steps."""

    seconds: float = 0.0
    cpu: float = 0.0  # the processor time that this thread got


class Clock:
    def __init__(self, began: float) -> None:
        """`began` is a reading of `time.monotonic`."""
        self.limit = math.inf
        self.reserve = 0.0  # seconds that the last validation and save will take
        self.slowdown = 1.0  # of the steps that follow the flat part
        self.marks: list[tuple[int, float]] = []  # the first steps, and when they ended
        self.wall, self.cpu = began, max(0.0, time.process_time() - (time.monotonic() - began))
        self.running = self.crowded_out = self.last_step = 0.0
        self.compiled = compiling.seconds  # at the last reading
        self.intervals: list[Interval] = []
        self.current, self.best_share = Interval(), 1.0

    def spent(self, skipping: float = 0.0) -> float:
        """Seconds of working time so far, `skipping` so many of those since the last reading."""
        wall, cpu = time.monotonic(), time.process_time()
        passed, computed = wall - self.wall, cpu - self.cpu
        paused = passed - computed > PAUSE + 3 * self.last_step  # a GPU's step is a wait too
        counted = computed if paused else passed
        skipping += compiling.seconds - self.compiled
        if skipping:  # on a busy computer, only a part of them has been counted
            counted *= 1 - skipping / max(skipping, passed)
        self.running += counted
        self.wall, self.cpu, self.compiled = wall, cpu, compiling.seconds
        return self.running - self.crowded_out

    def add(self, seconds: float) -> None:
        """Count the working time of a run before it was resumed."""
        self.running += seconds

    def begin_step(self) -> None:
        self.spent()
        self.step_began = self.wall, self.running, time.thread_time(), self.compiled

    def end_step(self, step: int) -> None:
        now, (wall, running, thread, compiled) = self.spent(), self.step_began
        self.last_step = self.wall - wall
        if len(self.marks) <= SETTLING_STEPS:
            self.marks.append((step, now))
            return
        if self.compiled > compiled:  # its processor time would say nothing of the other programs
            return
        self.current.seconds += self.running - running
        self.current.cpu += time.thread_time() - thread
        if self.current.seconds >= max(INTERVAL, now / 200):
            self.intervals.append(self.current)
            self.current = Interval()
            self.best_share = max(x.cpu / x.seconds for x in self.intervals)
            if least := CROWDED * self.best_share:
                self.crowded_out = sum(max(0, x.seconds - x.cpu / least) for x in self.intervals)

    def pace(self, step: int) -> float:
        """Seconds a step, with validating and saving included. A coarse clock may read 0."""
        earlier, then = next((mark for mark in self.marks[::-1] if mark[0] < step), (step - 1, 0))
        return max(self.spent() - then, 1e-6) / (step - earlier)

    def likely_steps(self, step: int, most: int) -> int:
        left = self.limit - TO_EXIT - self.reserve - self.spent()
        return int(min(most, step + max(0, MARGIN * left / self.pace(step) / self.slowdown)))

    def final_steps(self, step: int, most: int) -> int:
        """The steps that the run will have, once it is time for the learning rate to fall, or 0."""
        steps = self.likely_steps(step, most)
        if step <= self.marks[0][0] + 2 * SETTLING_STEPS:
            flat = 1.0  # the speed is not known yet
        elif self.best_share < 0.6:
            flat = 2 * FLAT_SHARE  # the cores have been crowded all along: wait for the true speed
        else:
            flat = FLAT_SHARE
        return steps if step >= flat * steps else 0
