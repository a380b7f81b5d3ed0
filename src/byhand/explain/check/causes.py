"""Find why a step is wrong, by trying out the mistakes that people make.

No rule here is about a layer. Each changes a number's digits, or a node of a formula. A cause is
named only if it gives the person's numbers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.softmax import MASKED, is_masked
from byhand.explain.trace.formula import (
    Apply,
    Cell,
    Fold,
    Formula,
    Number,
    Pick,
    cells_in,
    with_operands,
)
from byhand.explain.trace.notation import figure
from byhand.explain.trace.recompute import Values, largest, recomputed
from byhand.explain.trace.step import Step

IN_WORDS = {"maximum": "ReLU", "sqrt": "square root", "negative": "minus sign", "power": "square"}
TRANSPOSED = "Transposed: the rows are written as columns."
MOST_RECOMPUTED = 20_000  # steps recomputed in the search for one slip's cause
LEEWAY = 1.5  # a mistaken method is rounded too, and by another amount than the right one


@dataclass(frozen=True)
class Evidence:
    chain: list[Step]  # the steps since the person's last answers, ending with the wrong one
    given: Array
    expected: Array
    wrong: Array
    unit: Array  # of each given number's last digit
    allowed: Array  # how far rounding could move each cell

    @property
    def step(self) -> Step:
        return self.chain[-1]

    def misfit(self, candidate: Array) -> float:
        """How far the answer is from a mistake's result. Up to 1, that could be rounding."""
        growth = max(1, largest(candidate) / (largest(self.expected) or np.inf))
        allowed = LEEWAY * self.allowed * growth + 0.01 * np.abs(candidate) * ~is_masked(candidate)
        distances = (np.abs(self.given - candidate) / allowed)[~np.isnan(self.given)]
        # Where rounding allows much, a mistake must still explain most of what is wrong.
        if not (distances.max() <= 1 and self.error(candidate) <= self.error(self.expected) / 3):
            return np.inf
        return float(np.sqrt(np.square(distances).mean()))

    def error(self, values: Array) -> float:
        """How far the wrong cells are from some values."""
        return float(np.linalg.norm(np.abs(self.given - values)[self.wrong].clip(0, 1e6)))


@dataclass(frozen=True)
class Mistake:
    """A mistake in method: the formulas that the person seems to have used instead."""

    cause: str
    step: Step  # in which it was made
    formulas: dict[Step, Formula]
    is_repeated: bool = False  # in the steps of the same kind too
    spans_steps: bool = False  # it is one mistake, though it shows in several written steps

    def described(self, marked: Step) -> str:
        if self.is_repeated:
            return f"{self.cause}, in {self.step.name} and the steps like it."
        return f"{self.cause}." if self.step is marked else f"{self.cause}, in {self.step.name}."


def of_copying(evidence: Evidence) -> str | None:
    """Copying errors, which leave the right number recognisable."""
    step, wrong = evidence.step, evidence.wrong
    if step.vocabulary:
        if step.source is None:
            return "Wrong token."
        return f"Wrong token: it is not the largest of your {step.operands[0].name}."
    is_square = step.shape == step.shape[::-1]
    if is_square and wrong.sum() > 1 and evidence.misfit(evidence.expected.T) <= 1:
        return TRANSPOSED
    parts = evidence.given, evidence.expected, evidence.unit, evidence.allowed
    cells = list(zip(*(part[wrong] for part in parts), strict=True))
    if all(_is_near(-given, right, allowed) for given, right, _, allowed in cells):
        return "Wrong sign."
    if len(cells) <= 3 and all(_swapped(*cell) for cell in cells):
        return "Swapped digits: two that stand side by side have changed places."
    return None


def of_method(
    evidence: Evidence, base: Values, earlier: list[Step], later: list[Step]
) -> Mistake | None:
    """The mistake, in any formula of the chain, that best gives the person's numbers.

    `earlier` are the steps that the person could have used, and `later` the next ones to do.
    """
    chain = evidence.chain
    if evidence.wrong.sum() < 2 and (evidence.wrong.size > 1 or len(chain) > 3):
        return None  # with one wrong number, some far-fetched mistake would fit by chance
    tries = max(100, MOST_RECOMPUTED // max(len(chain), evidence.step.size // 100))
    for mistakes in _methods(chain, later), _operands(chain, earlier):
        found = [
            (evidence.misfit(recomputed(chain, base, {}, x.formulas)[evidence.step]), x)
            for x in islice(mistakes, tries)
        ]
        best = min((misfit for misfit, _ in found), default=np.inf)
        if best <= 1:  # of those that fit about as well, the first is the commonest
            return next(x for misfit, x in found if misfit <= 1.2 * best + 1e-6)
    return None


def of_values(evidence: Evidence) -> str:
    """What can still be said when no method explains the numbers."""
    wrong = evidence.wrong
    given, right, allowed = evidence.given[wrong], evidence.expected[wrong], evidence.allowed[wrong]
    for power in (10, 0.1, 100, 0.01):
        if _is_near(given / power, right, allowed + evidence.unit[wrong] / power):
            return "Misplaced decimal point."
    factor = float(given @ right / (right @ right or 1))
    if wrong.sum() > 2 and factor and evidence.misfit(factor * evidence.expected) <= 1:
        return f"Wrong scale: the numbers are {figure(factor)} times what they should be."
    if evidence.step.source is None:
        return "Miscopied: these numbers are given."
    if wrong.sum() > 2:
        return "Unknown method: no usual mistake gives these numbers."
    if not all(isinstance(step.whole_formula, Cell) for step in evidence.chain[:-1]):
        return "A slip in the arithmetic, here or in a step that is not shown."
    return "A slip in the arithmetic."


def _is_near(given: Array, right: Array, allowed: Array) -> bool:
    """Within rounding, and near enough to be recognised as the same number."""
    return bool((np.abs(given - right) <= np.minimum(allowed, np.abs(right) / 4)).all())


def _swapped(given: float, expected: float, unit: float, allowed: float) -> bool:
    if is_masked(given) or abs(given) > 1e9 * unit:
        return False
    decimals = max(0, -round(np.log10(unit)))
    digits = str(round(abs(given) / unit)).zfill(decimals + 1)  # 0.047 is 0047
    swaps = (
        digits[:n] + digits[n + 1] + digits[n] + digits[n + 2 :] for n in range(len(digits) - 1)
    )
    near = min(allowed, 3 * unit)
    return any(abs(np.copysign(int(swap) * unit, given) - expected) <= near for swap in swaps)


def _methods(chain: list[Step], later: Sequence[Step]) -> Iterator[Mistake]:
    """The usual mistakes in any step of a chain, the nearest step first."""
    nearest = [(step, step.whole_formula) for step in chain[::-1] if step.whole_formula]
    for step in [*later, *chain[::-1]]:
        yield from (x for x in _down_the_columns(step) if not x.formulas.keys().isdisjoint(chain))
    for step, formula in nearest:
        alike = {x: its for x, its in nearest if x.kind == step.kind and x.kind != "gradient"}
        for number, (cause, changed) in enumerate(_changes(formula)):
            yield Mistake(cause, step, {step: changed})
            if len(alike) > 1 and step is next(iter(alike)):  # it may show in every head and layer
                changes = {x: list(_changes(its)) for x, its in alike.items()}
                same = {x: found[number][1] for x, found in changes.items() if number < len(found)}
                yield Mistake(cause, step, same, is_repeated=True)
    for step, formula in nearest:
        for operand in step.operands:
            if operand.shape == operand.shape[::-1] and operand.size > 1:
                cause = f"Transpose: {operand.name} is used the wrong way round"
                if step.kind == "linear" and operand.kind == "parameter":
                    cause += ", as in W·x for x·W"
                turned = _reading(formula, operand, operand, turned=True)
                yield Mistake(cause, step, {step: turned})


def _operands(chain: list[Step], earlier: list[Step]) -> Iterator[Mistake]:
    """Any other step of the right shape, used in place of an operand."""
    for number, step in reversed(list(enumerate(chain))):
        unknown = set(chain[number:])
        for operand in step.operands:
            same = [x for x in earlier[::-1] if x.shape == operand.shape and x not in unknown]
            # The nearest first, but a head's copy of some columns comes after their source.
            same.sort(key=lambda x: isinstance(x.whole_formula, Cell) and x.head is not None)
            for other in same:
                if step.whole_formula and other is not operand and not other.vocabulary:
                    cause = f"Wrong operand: {other.name} is used in place of {operand.name}"
                    changed = _reading(step.whole_formula, operand, other)
                    yield Mistake(cause, step, {step: changed})


Change = Iterator[tuple[str, Formula]]


def _changes(formula: Formula) -> Change:
    """The formula with a usual mistake at one node, for each node in turn."""
    yield from _misremembered(formula)
    operands = formula.operands
    for n, operand in enumerate(operands):
        for cause, changed in _changes(operand):
            yield cause, with_operands(formula, (*operands[:n], changed, *operands[n + 1 :]))


def _misremembered(node: Formula) -> Change:
    match node:
        case Pick(_, (kept, Number(values))) if (values == MASKED).all():
            yield "Missing mask: later tokens are not hidden", kept
        case Apply("divide", (Fold("sum", (term,), counts) as total, Number(count))):
            if (counts == count).all():
                squares = isinstance(term, Apply) and term.function == "power"
                cause = "Sample variance" if squares else "Wrong mean"
                changed = Apply("divide", (total, Number(count - 1)))
                yield f"{cause}: the sum is divided by n − 1 and not n", changed
            yield "Missing division: the sum is not divided by the count", total
        case Apply("multiply" | "divide", (kept, factor)) if not cells_in(factor):
            yield "Missing scale: the constant factor is left out", kept
        case Apply("multiply", (factor, kept)) if not cells_in(factor):
            yield "Missing scale: the constant factor is left out", kept
        case Apply("add" | "subtract" | "multiply" | "divide" as function, (left, right)):
            for kept, lost in ((left, right), (right, left)):
                if isinstance(lost, Cell):
                    yield f"Missing operand: {lost.step.name} is left out", kept
            if opposite := {"add": "subtract", "subtract": "add"}.get(function):
                changed = Apply(opposite, (left, right))
                yield f"Wrong sign: it should {function}, not {opposite}", changed
        case Apply("exp", (exponent,)):
            ten = Number(np.array(10.0))
            yield "Wrong base: 10ˣ is used for eˣ", Apply("power", (ten, exponent))
            yield "Missing exp", exponent
        case Apply("log", _):
            yield "Wrong logarithm: base 10 and not e", replace(node, function="log10")
        case Pick(which, (Apply("sin", (first,)), Apply("cos", (second,)))):
            sine = Apply("sin", (Apply("radians", (first,)),))
            cosine = Apply("cos", (Apply("radians", (second,)),))
            yield "Degrees: the angles are in radians", Pick(which, (sine, cosine))
        case Apply("power", (kept, _)) if not cells_in(kept):
            yield "Wrong scale: the constant, or its square root, is not the right one", kept
        case Fold("sum", (Apply("multiply", (Cell() as left, Cell() as right)),), counts):
            yield from _wrong_products(left, right, counts)
        case Apply("where", (_, kept, _)):
            yield "Missing condition: every cell is let through", kept
        case Apply(function, (kept, *rest)) if not any(map(cells_in, rest)):
            yield f"Missing {IN_WORDS.get(function, function)}", kept


def _wrong_products(left: Cell, right: Cell, counts: Array) -> Change:
    """Mistakes in Σₖ left[i, k] × right[k, j]. Index arrays are [i, j, k]."""
    a, b = left.step, right.step
    rows, columns = (np.broadcast_shapes(x.rows.shape, x.columns.shape) for x in (left, right))
    if a.shape != b.shape or a.shape != (rows[0], columns[1]) or min(rows[1], columns[0]) > 1:
        return
    i, j = np.indices(a.shape, sparse=True)
    cause = f"Cell-by-cell product: {a.name} and {b.name} need a matrix product"
    yield cause, Apply("multiply", (Cell(a, i, j), Cell(b, i, j)))
    if a.shape == a.shape[::-1] and left.rows.shape[0] > 1 and right.columns.shape[1] > 1:
        swapped = Cell(b, left.rows, left.columns), Cell(a, right.rows, right.columns)
        cause = f"Wrong order: W·X is used for X·W, where W is {b.name}"
        yield cause, Fold("sum", (Apply("multiply", swapped),), counts)


def _down_the_columns(step: Step) -> Iterator[Mistake]:
    """For a step that divides each row by its sum: the same, by each column's."""
    match step.whole_formula:
        case Apply("divide", (Cell() as part, Cell(total))):
            match total.whole_formula:
                case Fold("sum", (Cell(summed),), _) if summed is part.step:
                    height, width = step.shape
                    column = Cell(summed, np.arange(height)[None, None], part.columns[..., None])
                    by_column = Fold("sum", (column,), np.full((1, 1), height))
                    formulas: dict[Step, Formula] = {step: Apply("divide", (part, by_column))}
                    if height == width:  # only then is there a place to write the sums
                        formulas[total] = _reading(total.whole_formula, summed, summed, turned=True)
                    cause = "Softmax down the columns: it is each row that must add up to 1"
                    yield Mistake(cause, step, formulas, spans_steps=True)


def _reading(formula: Formula, old: Step, new: Step, turned: bool = False) -> Formula:
    """The formula, reading another step in place of one of its operands."""
    if isinstance(formula, Cell) and formula.step is old:
        rows, columns = formula.rows, formula.columns
        return Cell(new, columns, rows) if turned else Cell(new, rows, columns)
    return with_operands(formula, (_reading(x, old, new, turned) for x in formula.operands))
