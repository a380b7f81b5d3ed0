"""Read a person's precision from the digits that they write."""

from collections.abc import Mapping
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np

from byhand.arrays import Array
from byhand.explain.check.answers import Answer
from byhand.explain.exercise import decimals_for
from byhand.explain.trace.recompute import Values, largest
from byhand.explain.trace.step import Step

ALL_DIGITS = 15
PLENTY = 8  # numbers, from which a habit coarser than 2 decimals or 3 figures is believed
AS_ZERO = 1e-3  # this share of a step's largest number may be written as 0


class Precision(NamedTuple):
    decimals: int
    figures: int = ALL_DIGITS  # significant ones, at most
    least: int = 0  # significant figures that a small number keeps, beyond the decimals

    @property
    def is_fixed(self) -> bool:
        """Whether every number has the same decimals."""
        return self.figures >= ALL_DIGITS and not self.least

    def unit(self, x: Array) -> Array:
        """The size of the last digit that is kept of each number."""
        if self.is_fixed:
            return np.full((), 10.0**-self.decimals)
        first = np.floor(np.log10(np.where(x == 0, 10.0**-self.decimals, np.abs(x))))
        last = np.maximum(first - self.figures + 1, -self.decimals)
        unit: Array = 10.0 ** (np.minimum(last, first - self.least + 1) if self.least else last)
        return unit


class Digits(NamedTuple):
    """What the numbers of one step show."""

    decimals: int  # the most, leaving out small numbers, which may have been given more
    figures: int  # the most
    leaning: int  # above 0, more numbers have those figures than have those decimals
    sizes: Array

    @classmethod
    def of(cls, answer: Answer) -> "Digits":
        counted = answer.figures > 0
        sizes = np.abs(answer.values[counted])
        decimals, figures = answer.decimals[counted], answer.figures[counted]
        magnitude = 10 ** np.floor(np.log10(sizes.max()))
        most = decimals[sizes >= min(0.1, 0.999 * magnitude)].max()
        leaning = (figures == figures.max()).sum() - (decimals == most).sum()
        if figures.max() <= 2 and (decimals > most).any():  # which fixed decimals never give
            leaning = max(leaning, 1)
        return cls(int(most), int(figures.max()), int(leaning), sizes)


def precisions(answers: Mapping[Step, Answer], key: Values, shown: int) -> dict[Step, Precision]:
    """The precision of the working behind each answer. It is never finer than what is `shown`."""
    rounded = {
        step: Digits.of(x)
        for step, x in answers.items()
        if not step.vocabulary and _is_rounded(x, key[step])
    }
    if not rounded:
        return {step: Precision(decimals_for(step.value, shown)) for step in answers}
    sheet = rounded.values()
    sizes = np.concatenate([x.sizes for x in sheet])
    usual = Digits(
        median_low(x.decimals for x in sheet),
        median_low(x.figures for x in sheet),
        sum(x.leaning for x in sheet),
        sizes,
    )
    of_large = median_low([x.decimals for x in sheet if x.sizes.max() >= 0.1] or [2])
    has_one_decimal = len(sizes) >= PLENTY and max(x.decimals for x in sheet) <= 1
    has_two_figures = (sizes >= 1).sum() >= PLENTY / 2 and max(x.figures for x in sheet) <= 2
    # A weight that is copied out with all its digits says nothing of how results are rounded.
    results = {step: answers[step] for step in rounded if step.source is not None}
    kept = _kept_of_small(results, usual.decimals)

    def precision(step: Step) -> Precision:
        own, least = rounded.get(step, usual), kept
        if usual.leaning < 0 and own.leaning <= 0:  # fixed decimals
            decimals, figures = min(own.decimals, usual.decimals), ALL_DIGITS
        elif (figures := min(own.figures, usual.figures)) > 2 or has_two_figures:  # fixed figures
            decimals, figures = own.decimals, max(figures, 2)
        else:  # numbers below 1 with 2 figures come from working with decimals
            decimals, figures = min(own.decimals, of_large), 3 if of_large <= 2 else ALL_DIGITS
            least = 2 if own.sizes.max() < 0.1 and own.leaning > 0 else kept
        answer = answers[step]
        is_short = (answer.figures < least) & (answer.decimals > decimals)
        if is_short.sum() >= max(2, 0.4 * answer.filled.sum()):  # this step shows otherwise
            least = 0
        decimals = min(decimals, decimals_for(step.value, shown))
        return Precision(max(decimals, 1 if has_one_decimal else 2), figures, min(least, 3))

    return {step: precision(step) for step in answers}


def _is_rounded(answer: Answer, right: Array) -> bool:
    """A result that comes out exact, such as 0.3 × 2, says nothing of the person's habits."""
    if not (counted := answer.figures > 0).any():
        return False
    units = right[counted] * 10.0 ** min(Digits.of(answer).decimals, 99)
    return bool((np.abs(units - units.round()) > 0.002).mean() > 0.25)


def _kept_of_small(answers: Mapping[Step, Answer], decimals: int) -> int:
    """The figures that the person keeps of numbers which the decimals would cut to one digit."""
    longer, count = [], 0
    for step, answer in answers.items():
        is_small = (np.abs(answer.values) < 10.0 ** (1 - decimals)) & (step.value != 0)
        longer += answer.figures[is_small & (answer.decimals > decimals)].tolist()
        count += int(is_small.sum())
    return int(median_high(longer)) if len(longer) >= max(2, 0.7 * count) else 0


def last_digits(answer: Answer, working: Precision | None = None) -> Array:
    """The size of each written number's last digit.

    A number with fewer digits than the `working` has only lost its trailing zeros.
    """
    counted = answer.figures > 0
    if not counted.any():
        return np.full(counted.shape, 0.01)
    values = np.where(counted, answer.values, 0)
    most = int(answer.decimals[counted].max()), int(answer.figures.max())
    finest = Precision(max(most[0], 1), max(most[1], 2))
    own = np.where(counted, 10.0 ** -answer.decimals.clip(-99), AS_ZERO * largest(values))
    coarsest = (working or Precision(2, 3)).unit(values)
    return np.maximum(finest.unit(values), np.minimum(own, coarsest))
