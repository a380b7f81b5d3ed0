"""Fit a run into its time.

The learning rate is flat at first, so the early steps do not depend on how many will follow.
They show how fast the machine is. Then the number of steps is fixed, and the run is the same as
one that was given that number from the start.
"""

import time
from dataclasses import replace

from byhand.training.recipe import Recipe

FLAT_SHARE = 0.35  # of the steps come before the rate starts to fall
SETTLING_STEPS = 3  # are slower than the rest: they touch new memory and note down their calls
TO_FINISH = 0.2  # seconds, to save and exit
MARGIN = 0.98


class Clock:
    def __init__(self, limit: float | None, began: float) -> None:
        self.limit, self.began = limit, began
        self.marks: list[tuple[int, float]] = []  # the first steps, and when they ended
        self.measuring = 0.0  # seconds that the last measurement will take

    def spent(self) -> float:
        return time.monotonic() - self.began

    def left(self) -> float:
        return (
            float("inf")
            if self.limit is None
            else self.limit - TO_FINISH - self.measuring - self.spent()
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

    def fixed(self, recipe: Recipe, step: int) -> Recipe | None:
        """The final recipe, once it is time for the rate to fall."""
        steps = self.steps_in_all(step, recipe.steps)
        settled = step > self.marks[0][0] + 2 * SETTLING_STEPS
        if step < steps * (FLAT_SHARE if settled else 1):
            return None
        return replace(recipe, steps=steps, decay_from=step, decay_to=steps)
