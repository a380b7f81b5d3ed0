"""Is `check` fair? Mark simulated honest sheets, and sheets with one planted slip.

    python benchmarks/marking.py [--count 1000] [--tuning]

A false alarm is any slip reported on an honest sheet.

A planted slip is *beyond rounding* if it moves a number on the sheet, other than by way of another
number on the sheet, by more than both:
- 5 units of that number's last digit, or of the last digit that the sheet shows if that is larger;
- 3 times as far as any of 8 honest students with the same digits strays in that row.
It is *found* if `check` reports a slip at a step that it moves in this direct way.

The marker's constants were set with --tuning. Without that flag the models' seeds, the students'
seeds and half of the students' habits (UNTUNED) are others. The students before FIRST showed that
the marker must allow for rounded subtotals, so they are no longer a test.
"""

import argparse
import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import count, product

import numpy as np
from students import Habits, Student

import byhand
from byhand.explain.check.answers import Sheet
from byhand.explain.check.marks import mark_sheet
from byhand.explain.exercise import Exercise, decimals_for
from byhand.explain.sheet_format import SheetInfo

FIRST = 2000
DIGITS = [(2, False), (2, False), (3, False), (4, False), (3, True), (4, True), (None, False)]
UNTUNED = [
    {"digits": 5, "significant": False},
    {"digits": 5, "significant": True},
    {"cut": "even"},
    {"terms": "running"},
    {"carries": "guard"},
    {"tires": True},
]
MODELS = ["dog-1layer", "dog-1layer", "dog", "tinyllm", "wide"]
FORWARD = ["0.attention", "head0", "head1", "feed_forward", "norm", "decoder.0", "positions input"]
FORWARD += ["probabilities* prediction loss", "logits probabilities* loss", "*"]
BACKWARD = ["grad.*head0", "grad.*feed_forward", "grad.*.0.attention", "grad.*norm", "grad"]
BACKWARD += ["probabilities* loss grad.logits", "update.*output", "grad.*hidden update.*hidden"]
WORKING = ["full", "full", "half", "few", "final"]
MISCOPIES = ["Wrong sign", "Swapped digits", "Misplaced decimal point", "A digit", "A term"]


@dataclass
class Problem:
    """What a student is told."""

    config: object
    weights: dict
    source: np.ndarray | None
    ids: np.ndarray
    labels: np.ndarray
    optimizer: str
    lr: float | None
    givens: dict
    blanks: set


@cache
def model_named(name):
    """A model, its text and its target."""
    if name != "wide":
        return byhand.load(name), None, None
    design = {"width": 6, "heads": 2, "kv_heads": 2, "layers": 1, "feed_forward": 6, "context": 8}
    design |= {"positions": "sinusoidal", "norm": "layer", "activation": "relu", "qk_norm": False}
    return (
        byhand.create(["a cat sat down"], "word", scale_embedding=True, **design),
        "a cat",
        " sat",
    )


@lru_cache(2)
def trace_of(name, seed, optimizer):
    model, text, target = model_named(name)
    update = {"backward": True, "optimizer": optimizer} if optimizer else {}
    return model.explain(text, target, seed=seed, **update)


def case(number, tuning):
    """An exercise, a student's habits, and the steps that the student writes down."""
    number = number if tuning else number + 10**6
    pick, group = random.Random(number).choice, random.Random(f"model {number // 5}")
    optimizer = group.choice([None, None, None, "sgd", "sgd", "adam"])
    trace = trace_of(group.choice(MODELS), number // 5, optimizer)
    record, steps = (
        trace.record,
        trace.only(*pick(BACKWARD if optimizer else FORWARD).split()).steps,
    )
    if any(name.endswith("shifted") for name in record):  # the textbook has no such steps
        return None
    ids = {x: record[x].value.ravel().astype(int) for x in record if x.endswith("tokens")}
    weights = {p.name: value for p, value in record.weights.items()}
    told = (
        ids.get("encoder.tokens"),
        ids["decoder.tokens"],
        record["labels"].value.ravel().astype(int),
    )
    problem = Problem(
        record.config, weights, *told, optimizer, record.settled_setup.lr, {}, {*record}
    )
    known = Student(problem, Habits()).written
    steps = [x for x in steps if x.name in known and x.source is not None]
    exercise = Exercise(record, steps, pick([2, 4, 4]))
    shown = {x.name: exercise.values[x] for x in exercise.givens}
    givens = {name: np.where(x < -1e20, -np.inf, x) for name, x in shown.items()}
    problem = replace(problem, givens=givens, blanks={x.name for x in steps})

    habits = Habits(
        *pick(DIGITS),
        cut=pick(["round", "round", "truncate"]),
        terms=pick(["exact", "each"]),
        carries=pick(["written", "written", "calculator"]),
        rounds_givens=pick([False, True]),
        root=pick(["exact", "exact", "3", "3", "4", "1/2", "1/3"]),
        e=pick([np.e, np.e, np.e, 2.72, 2.718]),
        keeps_small=pick([False, True]),
        notation=pick(["number", "number", "comma", "fraction"]),
    )
    if not tuning and pick([False, True]):
        habits = replace(habits, **pick(UNTUNED))
    working = pick(WORKING)
    used = {operand for step in steps for operand in step.operands}
    share = {"full": 10, "half": 5, "few": 2, "final": 0}[working]
    names = [x.name for x in steps if x not in used or pick(range(10)) < share]
    if not is_plausible(Student(problem, habits), Student(problem, Habits()), names):
        habits = replace(habits, keeps_small=True)
    return exercise, problem, habits, names, "full" if working == "full" else "partial"


def is_plausible(student, exact, names):
    """Whoever divides by a rounded 0, or has only zeros to hand in, goes back for more digits."""
    for name, right in exact.written.items():
        shown = np.isfinite(right)
        if not (np.abs(student.written[name][shown]) <= 3 * np.abs(right[shown]).max() + 1).all():
            return False
    return any(student.written[name].any() for name in names)


def marked(exercise, student, names):
    answers = dict.fromkeys(student.problem.blanks) | student.sheet(names)
    info = SheetInfo(givens=list(student.problem.givens), decimals=exercise.decimals)
    return mark_sheet(exercise.record, Sheet(answers, info))


def is_unchanged(student, names):
    """A sheet on which no weight has moved at the student's digits shows no work, by the rules."""
    given = student.problem.givens
    pairs = [(student.written[x], given.get(x.removeprefix("update."))) for x in names]
    return all(not x.any() or (old is not None and np.allclose(x, old)) for x, old in pairs)


def honest(number, tuning):
    """The working, the habits and the marks of one honest sheet."""
    if not (found := case(number, tuning)):
        return None
    exercise, problem, habits, names, working = found
    student = Student(problem, habits)
    if is_unchanged(student, names):
        return None
    return working, habits, marked(exercise, student, names)


def miscopied(kind, pick, is_carried):
    """A function that spoils one number of a step."""
    place, digit, amount = pick(range(10**6)), pick(range(3)), pick([-3, -2, -1, 1, 2, 3])

    def spoil(written, _):
        written = written.copy()
        cells = np.argwhere(np.isfinite(written) & (written != 0))
        if not len(cells):
            return written, is_carried
        cell = tuple(cells[place % len(cells)])
        x = written[cell]
        mantissa, power = f"{abs(x):.8e}".split("e")
        digits, at = list(mantissa.replace(".", "")), digit % 2
        if kind == "Swapped digits":
            digits[at : at + 2] = digits[at + 1], digits[at]
        if kind == "A digit":
            digits[digit] = str((int(digits[digit]) + amount) % 10)
        changed = np.copysign(float(f"0.{''.join(digits)}e{int(power) + 1}"), x)
        other = written[tuple(cells[place // 7 % len(cells)])]
        written[cell] = {
            "Wrong sign": -x,
            "Misplaced decimal point": x * (10 if amount > 0 else 0.1),
            "A term": x + float(f"{other * amount / 4:.2g}"),
        }.get(kind, changed)
        return written, is_carried

    return spoil


def planted(number, tuning):
    """For one slip: the working, its kind, whether it is beyond rounding, and what was found."""
    if not (found := case(number + 500_000, tuning)):
        return None
    exercise, problem, habits, names, working = found
    pick = random.Random(f"slip {number} {tuning}").choice
    sound, miscopy = Student(problem, habits), None
    if sound.chances and pick([False, True]):
        kind = pick(sorted({kind for kind, _ in sound.chances}))
        slip = pick([chance for chance in sound.chances if chance[0] == kind])
    else:
        slip = kind, name = pick(MISCOPIES), pick(sorted(problem.blanks - {"prediction"}))
        miscopy = miscopied(kind, pick, name not in names or pick([False, True]))
    student = Student(problem, habits, slip, miscopy)
    if not all((np.abs(x[x != -np.inf]) < 1e30).all() for x in student.written.values()):
        return None  # the calculator shows an error, so the student notices

    # With each written step put right, only what the slip moves directly still differs.
    forced = {name: sound.carried[name] for name in names}
    direct = Student(problem, habits, slip, miscopy, forced).written
    others = [
        Student(problem, replace(habits, cut=cut, terms=terms, **rough), forced=forced).written
        for cut, terms, rough in product(
            ["round", "truncate"],
            ["exact", "each"],
            [
                {"root": "exact", "e": np.e, "rounds_givens": False, "carries": "calculator"},
                {"root": "1/2", "e": 2.72, "rounds_givens": True, "carries": "written"},
            ],
        )
    ]
    moved, is_beyond = set(), False
    for name in set(names) - {"prediction"}:
        with np.errstate(all="ignore"):
            move = np.nan_to_num(np.abs(direct[name] - sound.written[name]))
            strays = np.nan_to_num(
                np.abs([x[name] - sound.written[name] for x in others]), posinf=1e9
            )
        shown = 10.0 ** -decimals_for(sound.written[name], 4)
        unit = np.fmax(sound.units[name], shown)
        is_beyond |= ((move > 5 * unit) & (move > 3 * strays.max((0, 2))[:, None])).any()
        if (move > 1e-12).any():
            moved.add(name)
    slips = marked(exercise, student, names).slips if moved else []
    hits = [x for x in slips if x.name in moved]
    return (working, slip, habits, bool(is_beyond), hits, slips) if moved else None


def sample(trial, tuning, first=0):
    """Each number, with what its trial gives. Trials that do not apply are left out."""
    return ((n, found) for n in count(first) if (found := trial(n, tuning)))


def measure(sheets, tuning=False, first=0, show=lambda *_: None):
    """Counts, for so many honest sheets and as many slips beyond rounding."""
    tally = Counter()
    for number, (working, habits, marks) in sample(honest, tuning, first):
        tally["honest", working] += 1
        tally["numbers"] += sum(mark.step.size for mark in marks.steps)
        if habits.keeps_small or habits.significant or habits.digits is None:
            tally["steps", working] += len(marks.steps)
            tally["full marks", working] += sum(mark.earned == 1 for mark in marks.steps)
        if marks.slips or marks.unreadable:
            tally["false alarms", working] += 1
            show("false alarm", number, working, habits, marks)
        if tally["honest", "full"] + tally["honest", "partial"] >= sheets:
            break
    for number, (working, slip, habits, is_beyond, hits, slips) in sample(planted, tuning, first):
        size = "beyond" if is_beyond else "within"
        tally[size, working] += 1
        tally[f"{size} found", working] += bool(hits)
        if is_beyond and not hits:
            show("missed", number, working, slip, habits)
        if is_beyond and hits:
            tally["only there", working] += len(hits) == len(slips)
            is_vague = hits[0].kind.startswith(("A slip", "Unknown"))
            if slip[0] not in ("A digit", "A term") and slip[1] == hits[0].name:
                tally["nameable", working] += 1
                tally["named", working] += hits[0].kind == slip[0]
                if hits[0].kind != slip[0]:
                    show("vague" if is_vague else "renamed", number, slip, hits[0].cause)
        if tally["beyond", "full"] + tally["beyond", "partial"] >= sheets:
            break
    return tally


def table(tally):
    rows = {
        "false alarms on honest sheets": ("false alarms", "honest"),
        "honest steps that earn their mark, if small numbers keep 2 figures": (
            "full marks",
            "steps",
        ),
        "slips beyond rounding that are found": ("beyond found", "beyond"),
        "of those, with no later step marked wrong": ("only there", "beyond found"),
        "of those with a name, in a written step, named so": ("named", "nameable"),
        "smaller slips that are found": ("within found", "within"),
    }
    lines = ["| | full working | partial working | all |", "| --- | --- | --- | --- |"]
    for title, keys in rows.items():
        counts = [[tally[key, working] for key in keys] for working in ("full", "partial")]
        counts.append(np.sum(counts, 0).tolist())
        cells = [f"{part:,} of {whole:,} ({part / max(whole, 1):.1%})" for part, whole in counts]
        lines.append(f"| {title} | {' | '.join(cells)} |")
    return "\n".join([*lines, "", f"The honest sheets hold {tally['numbers']:,} numbers."])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=FIRST, help="the first student's number")
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--cases", action="store_true", help="print each case that goes wrong")
    arguments = parser.parse_args()
    show = {"show": print} if arguments.cases else {}
    print(table(measure(arguments.count, arguments.tuning, arguments.first, **show)))
