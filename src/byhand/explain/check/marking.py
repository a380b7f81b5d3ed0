"""Follow-through marking: each step is judged from the person's own earlier values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.softmax import is_masked
from byhand.explain.check import causes
from byhand.explain.check.answers import Answer
from byhand.explain.check.precision import last_digits, precisions
from byhand.explain.check.rounding import BY_HAND, Simulation, Tolerance, with_rough_constants
from byhand.explain.trace.recompute import (
    Formulas,
    Recorded,
    Values,
    compute,
    largest,
    leading_to,
    recomputed,
)
from byhand.explain.trace.step import Record, Step

# Standard deviations beyond the simulation's furthest result that are still right.
DEVIATIONS = 1.3  # where a step's other cells are plainly right
DEVIATIONS_WITH_GAPS = 2.0  # where steps are left out
DEVIATIONS_IF_SCATTERED = 2.6  # where several cells are off
VAGUE = "Too few digits: rounding has left nothing of the answer. Keep 2 significant figures."
ZEROS = "Zeros: they earn nothing. Give at least 2 significant figures of a small number."


@dataclass(frozen=True)
class Mark:
    """The verdict on one step."""

    step: Step
    wrong: Array  # True at each wrong cell
    given: Array  # NaN where a cell is blank or unreadable
    expected: Array
    cause: str = ""  # of the slip, if there is one
    no_credit: str = ""  # why it earns nothing, if it shows no work

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def kind(self) -> str:
        """The first words of the cause, such as `Wrong sign`."""
        return re.split("[:,.]", self.cause)[0]

    @property
    def earned(self) -> float:
        """A step's one mark is shared among its cells. If most are wrong, the rest are luck."""
        wrong, filled = int(self.wrong.sum()), int((~np.isnan(self.given)).sum())
        return 0.0 if self.no_credit or 2 * wrong > filled else (filled - wrong) / self.step.size

    def as_json(self) -> dict[str, object]:
        cells = []
        for r, c in np.argwhere(self.wrong).tolist():
            given, expected = self.given[r, c], self.expected[r, c]
            expected = expected if np.isfinite(expected) else None
            cells.append({"row": r + 1, "column": c + 1, "given": given, "expected": expected})
        return {"name": self.name, "cells": cells, "cause": self.cause}


@dataclass(frozen=True)
class Hypothesis:
    """One account of what the person really worked with, where it is not what they wrote."""

    values: Values = field(default_factory=dict)
    formulas: Formulas = field(default_factory=dict)


class Marker:
    def __init__(
        self, record: Record, answers: Mapping[Step, Answer], shown: Values, decimals: int
    ) -> None:
        """`shown` has an exercise's givens, as the person saw them, to so many `decimals`."""
        self.order = {step: place for place, step in enumerate(record.values())}
        self.answers, self.shown = answers, shown
        # What the person has: the givens, their answers, and the steps in between worked out.
        self.own = Recorded(shown)
        needed = leading_to(list(answers), self.is_given)
        with np.errstate(all="ignore"):
            self.key = recomputed(sorted(needed, key=self.order.__getitem__), Recorded(), shown, {})
        self.precisions = precisions(answers, self.key, max(decimals, 4))
        self.units: dict[Step, Array] = {}  # of each written number's last digit
        self.corrected: dict[Step, Array] = {}  # for each slip, what should have been written
        self.mistakes: list[causes.Mistake] = []  # the mistakes of method found so far
        self.simulation = Simulation(needed, self.precisions)
        self.simulated: dict[Step, Array] = {}  # what each sample goes on with

    def marks(self) -> list[Mark]:
        with np.errstate(all="ignore"):
            marks = [self.mark(step) for step in sorted(self.answers, key=self.order.__getitem__)]
        if any(mark.no_credit in ("", VAGUE) for mark in marks):
            return marks
        # With no work anywhere on the sheet, its zeros and copies are not rounded results.
        for n, mark in enumerate(marks):
            if not mark.cause:
                marks[n] = replace(mark, cause=mark.no_credit, wrong=~np.isnan(mark.given))
        return marks

    def mark(self, step: Step) -> Mark:
        answer, chain = self.answers[step], self.chain(step)
        given, precision = answer.values, self.precisions[step]
        for earlier in chain:
            for operand in earlier.operands:
                self.precisions.setdefault(operand, precision)
            if earlier not in self.own and earlier is not step:
                self.own[earlier] = compute(earlier, self.own)
        expected = compute(step, self.own)
        if step.vocabulary:
            unit = own_unit = np.full(step.shape, 0.5)
        else:
            unit, own_unit = last_digits(answer, precision), last_digits(answer)
        self.units[step], key = unit, self.key[step]
        # Most answers follow from the written numbers, or are the key's to the last digit.
        tolerance = Tolerance.of_digits(expected, unit, own_unit)
        if (wrong := tolerance.misses(given, expected)).any():
            wrong &= Tolerance.of_digits(key, unit, own_unit).misses(given, key)
        base: Values = self.own
        if wrong.any():
            base, expected, tolerance, wrong = self.reconsidered(chain, expected, wrong)
        self.own[step] = np.where(answer.filled, given, expected)

        no_credit = self.why_no_credit(step, tolerance)
        mark = Mark(step, wrong, given, expected, no_credit=no_credit)
        if not no_credit and self.is_vague(step, expected, answer.filled & ~wrong):
            mark = replace(mark, no_credit=VAGUE)
        if not wrong.any() and not answer.transposed:
            return mark
        self.corrected[step] = np.where(wrong, expected, self.own[step])
        if answer.transposed:
            return replace(mark, wrong=answer.filled, cause=causes.TRANSPOSED)
        evidence = causes.Evidence(chain, given, expected, wrong, unit, tolerance.width)
        return replace(mark, cause=no_credit or self.cause(evidence, base))

    def reconsidered(
        self, chain: list[Step], expected: Array, wrong: Array
    ) -> tuple[Values, Array, Tolerance, Array]:
        """A cell is right if honest rounding gives it, on any fair account of the earlier work.

        Returns the best hypothesis's values, result and tolerance, and the cells still wrong.
        """
        step = chain[-1]
        deviations = DEVIATIONS if wrong.sum() <= 1 else DEVIATIONS_IF_SCATTERED
        if len(chain) > 1:
            deviations = DEVIATIONS_WITH_GAPS
        given = self.answers[step].values
        unit = np.fmax(self.units[step], self.precisions[step].unit(given) / 2)
        worked = self.simulation.worked(step, self.simulated_values(step))
        # The written numbers may have been cut too short to go on from, such as a divisor of 0.
        is_absurd = ~(np.abs(expected - worked[0]) <= largest(worked[0]))
        if not step.vocabulary:
            expected = np.where(is_absurd & np.isfinite(worked[0]), worked[0], expected)
        tolerance = Tolerance.of_samples(expected, unit, worked, deviations)
        wrong = wrong & tolerance.misses(given, expected)
        if step.vocabulary:
            tolerance = Tolerance(unit, unit)
            wrong = tolerance.misses(given, self.key[step]) & self.beaten(step, worked)
        base: Values = self.own
        if wrong.any():
            # The best hypothesis, with the best way to round the constants. The first of each
            # changes nothing.
            hypotheses = list(self.hypotheses(chain))
            bases = [recomputed(chain[:-1], self.own, x.values, x.formulas) for x in hypotheses]
            results = [
                compute(step, values, hypothesis.formulas.get(step))
                for hypothesis, values in zip(hypotheses, bases, strict=True)
            ]
            shifts = self.by_rough_constants(chain, self.own, results[0])
            results[0] = expected
            candidates = (np.array(results)[:, None] + shifts).reshape(-1, *step.shape)
            best, constants = divmod(_nearest(given, candidates, tolerance), len(shifts))
            wrong = wrong & tolerance.misses(given, results[best] + shifts[constants])
            if best:
                hypothesis, base, expected = hypotheses[best], bases[best], results[best]
                values = recomputed(
                    chain[:-1],
                    self.simulated,
                    hypothesis.values,
                    hypothesis.formulas,
                    self.simulation.unwritten,
                )
                worked = self.simulation.worked(step, values, hypothesis.formulas.get(step))
                if not step.vocabulary:
                    tolerance = Tolerance.of_samples(expected, unit, worked, deviations)
                wrong &= tolerance.misses(given, expected)
            if constants:
                shift = self.by_rough_constants(chain, base, compute(step, base))[constants]
                worked, expected = worked + shift, expected + shift
                wrong &= tolerance.misses(given, expected)
        self.simulated[step] = self.written(step, worked, wrong)
        return base, expected, tolerance, wrong

    def beaten(self, step: Step, chosen: Array) -> Array:
        """Whether each token that was given is not the most probable, however one rounds."""
        given = self.answers[step].values
        is_known = (given >= 0) & (given < len(step.vocabulary or ())) & (given == given.round())
        is_beaten: Array = (chosen != given).all(0) & ~np.isnan(given)
        if step.operands:
            (scores,) = step.operands
            own, ids = self.own[scores], np.where(is_known, given, 0).astype(int)
            tolerance = Tolerance(np.zeros(()), np.zeros(()))
            if scores not in self.answers and not self.is_given(scores):
                unit = self.precisions[scores].unit(own)
                tolerance = Tolerance.of_samples(
                    own, unit, self.simulated[scores], DEVIATIONS_WITH_GAPS
                )
            at_most = np.take_along_axis(own + tolerance.above, ids, 1)
            is_beaten &= ~is_known | (at_most < (own - tolerance.below).max(1, keepdims=True))
        return is_beaten

    def by_rough_constants(self, chain: list[Step], base: Values, expected: Array) -> Array:
        """What each way to round constants such as √2 adds to the result. The first adds 0."""
        exact = {step: step.whole_formula for step in chain if step.whole_formula}
        rough = {step: with_rough_constants(formula) for step, formula in exact.items()}
        changed = {step: formula for step, formula in rough.items() if formula is not exact[step]}
        if not changed or chain[-1].vocabulary or not self.simulation.is_full:
            return np.zeros((1, *expected.shape))
        versions = recomputed(chain, base, {}, changed)[chain[-1]]
        shifts: Array = np.nan_to_num(versions - expected)
        return shifts

    def hypotheses(self, chain: list[Step]) -> Iterator[Hypothesis]:
        """First, the working as it is written."""
        # An earlier slip may have been carried on, or only miscopied from right working.
        used = dict.fromkeys(operand for step in chain for operand in step.operands)
        slipped = [step for step in self.corrected if step in used]
        some = [group for size in range(3) for group in combinations(slipped[-6:], size)]
        for miscopied in dict.fromkeys([*some, tuple(slipped)]):
            yield Hypothesis({step: self.corrected[step] for step in miscopied})
        for mistake in self.mistakes:
            steps = chain if mistake.spans_steps else chain[:-1]
            if formulas := {x: mistake.formulas[x] for x in steps if x in mistake.formulas}:
                yield Hypothesis(formulas=formulas)
        # The givens, or the steps just before this one, may have been seen with fewer decimals.
        givens = [step for step in used if self.is_given(step)]
        yield Hypothesis(
            {x: x.value for x in givens if x in self.shown}
        )  # or with all their digits
        for seen in [givens] if self.shown else [givens, chain[-1].operands]:
            seen = [x for x in seen if x not in self.answers and x.size <= BY_HAND]
            for decimals in (2, 3, 4):
                rounded = {step: self.own[step].round(decimals) for step in seen}
                if rounded := {x: new for x, new in rounded.items() if (new != self.own[x]).any()}:
                    yield Hypothesis(rounded)

    def is_vague(self, step: Step, expected: Array, passed: Array) -> bool:
        """Whether cells passed only because rounding allows so much that a guess would pass."""
        given = self.answers[step].values
        passed = passed & ~is_masked(given)
        if step.vocabulary or not passed.any() or largest(self.key[step]) < 1e-12:
            return False
        return all(
            np.abs(given - right)[passed].sum() > np.abs(right[passed]).sum() / 3 + 1e-13
            for right in (expected, self.key[step])
        )

    def why_no_credit(self, step: Step, tolerance: Tolerance) -> str:
        """Why an answer shows no work, if it shows none."""
        filled = self.answers[step].filled
        given, right = self.answers[step].values[filled], self.key[step][filled]
        if step.vocabulary or np.allclose(given, right, 1e-9, 1e-13):
            return ""
        if not given.any():
            return ZEROS
        if len(given) < 2:
            return ""
        for other in dict.fromkeys([*self.shown, *step.operands]):
            if other.shape == step.shape and self.is_given(other):
                copied = self.own[other][filled]
                is_copy = (np.abs(given - copied) <= 0.501 * self.units[step][filled]).all()
                is_meant = np.allclose(copied, right, 1e-3, 0) and step.phase != "update"
                if is_copy and not is_meant and np.allclose(given, copied, 0.1, 0.005):
                    return f"Copied: these are the given numbers of {other.name}, unchanged."
        is_flat = len(given) > 3 and (given == given[0]).all()
        if is_flat and tolerance.misses(self.answers[step].values, self.key[step]).any():
            return "One number throughout: that earns nothing."
        return ""

    def cause(self, evidence: causes.Evidence, base: Values) -> str:
        if cause := causes.of_copying(evidence):
            return cause
        # An exercise shows only some steps, so no other can have been used by mistake.
        steps, place = list(self.order), self.order[evidence.step]
        earlier = steps[:place]
        if self.shown:
            worked = [x for x in earlier if x in self.own and x not in self.shown]
            earlier = [x for x in steps if x in self.shown] + worked
        if mistake := causes.of_method(evidence, base, earlier, steps[place + 1 : place + 2]):
            self.mistakes.append(mistake)
            return mistake.described(evidence.step)
        return causes.of_values(evidence)

    def is_given(self, step: Step) -> bool:
        return step in self.shown or step.source is None

    def chain(self, step: Step) -> list[Step]:
        """The steps between the person's earlier answers and this one, in order, ending with it."""
        found = leading_to([step], lambda x: x in self.answers or self.is_given(x))
        return sorted(found, key=self.order.__getitem__)

    # The simulation, which is done only when an answer is not plainly right.

    def simulated_values(self, step: Step) -> Values:
        missing = leading_to([step], lambda x: x in self.simulated or x in self.shown) - {step}
        for each in sorted({*missing, step}, key=self.order.__getitem__):
            for operand in each.operands:
                if operand not in self.simulated:
                    self.simulated[operand] = self.simulation.given(operand, self.own[operand])
            if each in self.answers and each is not step:
                # It was plainly right, so no rounding of its terms shows in it.
                worked = np.broadcast_to(
                    compute(each, self.simulated), (self.simulation.size, *each.shape)
                )
                self.simulated[each] = self.written(each, worked, np.zeros(each.shape, bool))
            elif each is not step and not self.is_given(each):
                self.simulated[each] = self.simulation.unwritten(each, self.simulated)
        return self.simulated

    def written(self, step: Step, worked: Array, wrong: Array) -> Array:
        given = self.answers[step].values
        return self.simulation.written(step, worked, given, self.units[step], wrong)


def _nearest(given: Array, candidates: Array, tolerance: Tolerance) -> int:
    """The candidate that misses the fewest cells, if that is fewer than the first misses."""
    misses = tolerance.misses(given, candidates).sum((1, 2))
    distances = np.nansum(np.abs(given - np.nan_to_num(candidates)), (1, 2))
    best = int(np.lexsort((distances, misses))[0])
    return best if misses[best] < misses[0] or distances[best] < distances[0] / 4 else 0
