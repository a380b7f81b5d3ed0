"""Fit a run into its time.

The learning rate is flat at first, so the early steps do not depend on how many will follow.
They show how fast the machine is. Then the number of steps is fixed, and the run is the same as
one that was given that number from the start.
"""

import time

FLAT_SHARE = 0.35  # of the steps come before the rate starts to fall
SETTLING_STEPS = 3  # are slower than the rest: they touch new memory and note down their calls
TO_FINISH = 0.2  # seconds, to exit
MARGIN = 0.98


class Clock:
    def __init__(self, limit: float | None, began: float, saving: float = 0.0) -> None:
        self.limit, self.began, self.saving = limit, began, saving
        self.marks: list[tuple[int, float]] = []  # the first steps, and when they ended
        self.measuring = 0.0  # seconds that the last measurement will take

    def spent(self) -> float:
        return time.monotonic() - self.began

    def left(self) -> float:
        return (
            float("inf")
            if self.limit is None
            else self.limit - TO_FINISH - self.saving - self.measuring - self.spent()
        )

    def tick(self, step: int) -> None:
        if len(self.marks) <= SETTLING_STEPS:
            self.marks.append((step, self.spent()))

    def pace(self, step: int) -> float:
        """Seconds a step, with measuring and saving included."""
        earlier, then = next((mark for mark in self.marks[::-1] if mark[0] < step), (step - 1, 0))
        return (self.spent() - then) / (step - earlier)

    def steps_in_all(self, step: int, most: int) -> int:
        return int(min(most, step + max(0, MARGIN * self.left() / self.pace(step))))

    def final_steps(self, step: int, most: int) -> int:
        """The steps that the run will have, once it is time for the rate to fall. Until then, 0."""
        steps = self.steps_in_all(step, most)
        settled = step > self.marks[0][0] + 2 * SETTLING_STEPS
        return 0 if step < steps * (FLAT_SHARE if settled else 1) else steps
