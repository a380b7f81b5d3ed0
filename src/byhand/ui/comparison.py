"""The runs of a comparison, their means and spread, and the tables that show them."""

import html
import math
import statistics
from dataclasses import asdict, dataclass, field
from typing import Literal, TypeAlias, get_args

from byhand.options import TrainOptions
from byhand.store.folder import Json, MetricsRow
from byhand.ui.progress import SCORES
from byhand.ui.reports import columns
from byhand.ui.text import duration, printable, wrapped

Budget: TypeAlias = Literal["steps", "time"]

UNEQUAL = 0.1  # of the time


@dataclass
class Variant:
    folder: str  # with which its runs' folders begin
    asked: dict[str, object]  # by which a resumed comparison knows that it has not changed
    options: TrainOptions = field(default_factory=TrainOptions)  # that repeat it exactly
    resolved: dict[str, object] = field(default_factory=dict)  # architecture and hyperparameters
    parameters: int = 0
    unknown: int = 0  # words or characters of the validation set that its vocabulary lacks
    steps_in_equal_time: int = 0  # once that is known
    error: str = ""


@dataclass
class Trial:
    """One run. Its loss and scores are those of its best checkpoint."""

    variant: str
    budget: Budget
    seed: int
    steps: int = 0
    seconds: float = 0.0  # of steps alone
    loss: float = 0.0
    scores: dict[str, float] = field(default_factory=dict)
    history: list[MetricsRow] = field(default_factory=list)
    folder: str = ""
    error: str = ""


@dataclass(frozen=True)
class Summary:
    """A variant's means over the seeds whose runs finished."""

    seeds: int
    steps: float
    seconds: float
    loss: float
    spread: float | None  # the standard deviation
    change: float | None  # from the first variant's loss, seed by seed
    margin: float | None  # of that change: half of its 95% confidence interval
    scores: dict[str, float]

    @property
    def is_significant(self) -> bool:
        return self.margin is not None and abs(self.change or 0) > self.margin


@dataclass(repr=False)
class Comparison:
    """What `compare` found. It prints as two tables, and displays so in a notebook."""

    variants: dict[str, Variant] = field(default_factory=dict)
    runs: list[Trial] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)
    steps: int = 0
    unit: str = "character"  # or "token", for data that has no characters to count
    validated: bool = True

    @property
    def equal_steps(self) -> dict[str, Summary]:
        return self.summaries("steps")

    @property
    def equal_time(self) -> dict[str, Summary]:
        return self.summaries("time")

    def finished(self, budget: Budget) -> dict[str, dict[int, Trial]]:
        """By variant and seed. A variant with no such run is left out."""
        runs = [x for x in self.runs if x.budget == budget and x.seed in self.seeds and not x.error]
        found = {name: {x.seed: x for x in runs if x.variant == name} for name in self.variants}
        return {name: own for name, own in found.items() if own}

    def summaries(self, budget: Budget) -> dict[str, Summary]:
        found, mean = self.finished(budget), statistics.fmean
        first = next(iter(found.values()), {})

        def summary(own: dict[int, Trial]) -> Summary:
            runs, losses = list(own.values()), [x.loss for x in own.values()]
            changes = [own[n].loss - first[n].loss for n in own if n in first and own is not first]
            return Summary(
                seeds=len(runs),
                steps=mean(x.steps for x in runs),
                seconds=mean(x.seconds for x in runs),
                loss=mean(losses),
                spread=statistics.stdev(losses) if len(runs) > 1 else None,
                change=mean(changes) if changes else None,
                margin=margin_of(changes) if len(changes) > 1 else None,
                scores={x: mean(run.scores.get(x, 0) for run in runs) for x in runs[0].scores},
            )

        return {name: summary(own) for name, own in found.items()}

    @property
    def failures(self) -> list[str]:
        seeds: dict[tuple[str, str], list[str]] = {}
        for run in (run for run in self.runs if run.error):
            seeds.setdefault((run.variant, run.error), []).append(str(run.seed))
        return [
            *(f"{name}: {x.error}" for name, x in self.variants.items() if x.error),
            *(f"{name}, seed {' and '.join(x)}: {error}" for (name, error), x in seeds.items()),
        ]

    @property
    def mistimed(self) -> list[str]:
        """The variants whose time did not come out equal to the first one's."""
        times = {name: x.seconds for name, x in self.equal_time.items()}
        first = next(iter(times.values()), 0)
        return [name for name, x in times.items() if abs(x - first) > UNEQUAL * first]

    def as_json(self) -> Json:
        return {
            "equal_steps": {name: asdict(x) for name, x in self.equal_steps.items()},
            "equal_time": {name: asdict(x) for name, x in self.equal_time.items()},
            "failures": self.failures,
            "mistimed": self.mistimed,
            **asdict(self, dict_factory=without_none),
        }

    def tables(self) -> dict[str, list[list[str]]]:
        """By their titles."""
        return {f"At equal {x}": self.table(x) for x in get_args(Budget) if self.finished(x)}

    def table(self, budget: Budget) -> list[list[str]]:
        found = self.summaries(budget)
        scores = [x for x in SCORES if x != "chrf" and all(x in y.scores for y in found.values())]
        rows = [["", "parameters", "steps", "time", "loss", "change"]]
        rows[0] += [SCORES[x].split()[0] for x in scores]
        for name, x in found.items():
            is_fair = budget == "steps" or name not in self.mistimed
            seeds = "" if x.seeds == len(self.seeds) else f" ({x.seeds} of {len(self.seeds)})"
            row = [
                printable(name) + seeds,
                f"{self.variants[name].parameters:,}",
                f"{round(x.steps):,}",
                f"{x.seconds:.3g} s" if x.seconds < 10 else duration(x.seconds),
                _with_error(x.loss, x.spread),
                _with_error(x.change, x.margin, "+")
                + ("*" if x.is_significant and is_fair else " "),
            ]
            rows.append(row + [SCORES[y].format(x.scores[y]).split()[1] for y in scores])
        return rows

    def notes(self) -> list[str]:
        data = "validation set" if self.validated else "training data, for want of a validation set"
        notes = [f"Loss is in nats a {self.unit} on the {data}."]
        if len(self.seeds) > 1:
            notes[0] += (
                f" It is the mean of {len(self.seeds)} seeds ± their standard deviation. A change "
                "from the first row has its 95% interval, and * if that leaves out 0."
            )
        else:
            notes[0] += " With one seed, a small change may be chance."
        planned = {name: x for name, x in self.variants.items() if x.resolved}
        first = next(iter(planned.values()), Variant("", {}))
        for name, variant in list(planned.items())[1:]:
            own = variant.resolved
            found = [
                f"{x} {_plain(first.resolved[x])} → {_plain(own[x])}"
                for x in own
                if x in first.resolved and own[x] != first.resolved[x]  # an older byhand had fewer
            ]
            notes.append(f"{name}: {', '.join(found) or 'the same settings'}.")
            if variant.unknown != first.unknown:
                notes[-1] += (
                    f" Its vocabulary lacks {variant.unknown:,} pieces of the text, and the first's"
                    f" {first.unknown:,}, so their losses cannot be compared."
                )
            elif self.unit == "token" and own["vocabulary"] != first.resolved["vocabulary"]:
                notes[-1] += " Its tokens differ, so its loss cannot be compared."
        if self.mistimed:
            notes.append(
                f"The time did not come out equal for {', '.join(self.mistimed)}. Either runs "
                "stopped early, or the computer's speed changed: then repeat this when it is idle."
            )
        return notes + [f"Failed: {failure}" for failure in self.failures]

    def __repr__(self) -> str:
        tables = [f"{title}\n{columns(rows, 1)}" for title, rows in self.tables().items()]
        return "\n\n".join([*tables, wrapped(printable("\n".join(self.notes())))])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(x)}</{tag}>" for x in cells) + "</tr>"

        tables = []
        for title, (head, *rows) in self.tables().items():
            body = line("th", head) + "".join(line("td", row) for row in rows)
            tables.append(f"<h4>{title}</h4><table>{body}</table>")
        return "".join(tables) + f"<p>{'<br>'.join(map(html.escape, self.notes()))}</p>"


def without_none(fields: list[tuple[str, object]]) -> Json:
    """For `asdict`: options that were not given are left out."""
    return {name: value for name, value in fields if value is not None}


def margin_of(sample: list[float]) -> float:
    """Half the 95% confidence interval of the mean: t · s / √n."""
    freedom = len(sample) - 1
    series = 1.96, 2.372, 2.822, 2.556, 1.59  # Student's t, in powers of 1 / freedom
    t = {1: 12.706, 2: 4.303}.get(freedom) or sum(x / freedom**n for n, x in enumerate(series))
    return t * statistics.stdev(sample) / math.sqrt(len(sample))


def _with_error(value: float | None, error: float | None, sign: str = "") -> str:
    if value is None:
        return ""
    return f"{value:{sign}.4f}".replace("-", "−") + ("" if error is None else f" ± {error:.4f}")


def _plain(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
