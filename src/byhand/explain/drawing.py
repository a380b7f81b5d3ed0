"""Draw tidy weights for worksheets, so that every student has an equally easy calculation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from byhand.engines.plain.softmax import is_masked
from byhand.errors import ByhandError
from byhand.explain.exercise import Exercise, decimals_for
from byhand.explain.request import record_of
from byhand.explain.sheet_format import BOUND, Draw
from byhand.explain.trace.formula import Apply, Cell
from byhand.explain.trace.recompute import Recorded, largest, leading_to, recomputed
from byhand.explain.trace.step import Record, Step
from byhand.generation.predictor import Predictor

MOST_PARAMETERS = 20_000
EXPONENTS = 1.5, 2.5  # the range of each softmax's largest score in size, so eˣ is from 0.08 to 12
LEAST_TOP = 1.0  # and some score is at least this, so not every eˣ is below 1
LARGEST = 100.0  # of any other number
SMALLEST = 0.05  # of a step's largest number, so that 2 decimals show it
SMALLEST_DIVISOR = 0.2
EFFORT = 0.04  # how far a sheet's count of digits may be from the typical one
TRIALS = 9  # draws that tell what is typical
ATTEMPTS, ADJUSTMENTS = 30, 12


def refuse_if_large(model: Predictor, way_out: str) -> None:
    if (size := model.saved.weights.size) > MOST_PARAMETERS:
        raise ByhandError(
            f"{model.name} has {size:,} parameters, and a model for paper has at most "
            f"{MOST_PARAMETERS:,}. {way_out}"
        )


def template_record(model: Predictor, record: Record) -> Record:
    """The record again with small weights, so that no softmax has steps against overflow."""
    record.complete()  # which settles the learning rate
    small = Draw(0, {p.name: 0.1 for p in record.weights if p.role != "gain"})
    return record_of(small.applied_to(model), record.setup, asked=())


class Difficulty(NamedTuple):
    faults: int  # steps whose numbers are awkward
    digits: int  # in all the givens and answers: what there is to key in and write down


class WeightSampler:
    """Tries out draws on one exercise's formulas, which is far quicker than tracing each."""

    def __init__(self, model: Predictor, exercise: Exercise) -> None:
        """`exercise` is on a `template_record`."""
        self.model, self.exercise, record = model, exercise, exercise.record
        needed = leading_to(exercise.steps, lambda _: False)
        self.steps = [step for step in record.values() if step in needed]
        self.parameters = {
            record[p.name]: p for p in record.weights if record.get(p.name) in needed
        }
        self.scores = {  # of each softmax, with the weights that scale them
            scores: self.nearest_weights(scores)
            for step in self.steps
            if step.phase == "forward" and (scores := _exponents(step))
        }
        before_softmax = leading_to(list(self.scores), lambda _: False)
        self.early = [step for step in self.steps if step in before_softmax]
        self.late = [step for step in self.steps if step not in before_softmax]
        trials = [self.difficulty(self.adjusted(Draw(seed))[1]) for seed in range(TRIALS)]
        self.typical = Difficulty(*np.median(trials, 0).astype(int).tolist())

    def exercise_for(self, seed: Sequence[int]) -> Exercise:
        draw, setup = self.draw(seed), self.exercise.record.setup
        record = record_of(draw.applied_to(self.model), setup, asked=())
        blanks = [record[step.name] for step in self.exercise.blanks]
        return Exercise(record, blanks, self.exercise.decimals, draw=draw)

    def draw(self, seed: Sequence[int]) -> Draw:
        """The first draw that is as easy as a typical one or, failing that, the nearest to it."""
        tried = []
        for number in np.random.default_rng(seed).integers(2**31, size=ATTEMPTS).tolist():
            draw, values = self.adjusted(Draw(number))
            faults, digits = self.difficulty(values)
            excess = (  # what is wrong with it, the gravest first
                self.out_of_range(values) is not None,
                sum(values[x].max() < LEAST_TOP for x in self.scores if x in self.exercise.steps),
                max(faults - self.typical.faults, 0),
                max(abs(digits / self.typical.digits - 1) - EFFORT, 0),
            )
            if not any(excess):
                return draw
            tried.append((excess, draw))
        return min(tried, key=lambda found: found[0])[1]

    @np.errstate(all="ignore")
    def adjusted(self, draw: Draw) -> tuple[Draw, Recorded]:
        """The draw with the weights before each softmax scaled, until its scores are in range."""
        values = Recorded({x: draw.of(p).reshape(x.shape) for x, p in self.parameters.items()})
        values.update(recomputed(self.early, values, values, {}))
        for _ in range(ADJUSTMENTS):
            if not (scores := self.out_of_range(values)) or not (weights := self.scores[scores]):
                break
            ratio = np.mean(EXPONENTS) / (largest(values[scores]) or 1e-3)
            factor = np.clip(ratio ** (1 / max(len(weights), 2)), 0.3, 3)
            bounds = {x.name: draw.bounds.get(x.name, BOUND) * factor for x in weights}
            bounds = {name: round(float(np.clip(x, 0.11, 5)), 2) for name, x in bounds.items()}
            draw = Draw(draw.seed, draw.bounds | bounds)
            changed = {x: draw.of(self.parameters[x]).reshape(x.shape) for x in weights}
            values.update(recomputed(self.early, values, changed, {}))
        values.update(recomputed(self.late, values, values, {}))
        return draw, values

    def out_of_range(self, values: Recorded) -> Step | None:
        """The first softmax whose scores are out of range. Off the sheet, the range is wider."""
        for scores in self.scores:
            low, high = EXPONENTS if scores in self.exercise.steps else (0, 2 * EXPONENTS[1])
            if not low <= largest(values[scores]) <= high:
                return scores
        return None

    def difficulty(self, values: Recorded) -> Difficulty:
        faults = digits = 0
        for step in self.exercise.steps:
            value = values[step][~is_masked(values[step])]
            if step.vocabulary:
                continue
            faults += not SMALLEST <= largest(value) <= LARGEST
            match step.whole_formula:
                case Apply("divide", (_, Cell(divisor))):
                    faults += np.abs(values[divisor]).min() < SMALLEST_DIVISOR
            whole = np.abs(value * 10 ** decimals_for(value, self.exercise.decimals)).round()
            digits += int(np.ceil(np.log10(whole + 1)).sum())
        return Difficulty(int(faults), digits)

    def nearest_weights(self, scores: Step) -> list[Step]:
        """The last matrices or gains that the scores come through, such as those of Q and K."""
        found, waiting, seen = [], [scores], set()
        while waiting:
            operands = [x for x in waiting.pop().operands if x not in seen]
            seen.update(operands)
            weights = [x for x in operands if x in self.parameters]
            if scaling := [x for x in weights if self.parameters[x].role != "bias"]:
                found += scaling
            else:
                waiting += operands
        return found


def _exponents(step: Step) -> Step | None:
    """The scores, if the step is a softmax's numerators."""
    match step.whole_formula:
        case Apply("exp", (Cell(),)):
            return step.operands[0]
    return None
