"""The record of a run, in its folder's config.json. With the weights, it resumes the run."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from byhand.data.conventions import USUAL, Conventions
from byhand.options import PATH_OPTIONS, TrainOptions
from byhand.run_config import RunConfig
from byhand.settings import NonNegative, Whole, given, parse
from byhand.store.base import is_hub_id


@dataclass
class Reply:
    """To a validation prompt, from the model that the run began with and from the one it kept."""

    prompt: str
    wanted: str
    before: str
    after: str = ""


@dataclass
class Progress:
    step: Whole = 0
    tokens: Whole = 0
    seconds: NonNegative = 0.0
    cursor: list[Whole] = field(default_factory=list)  # in the data
    recent_loss: float = 0.0  # the sum of the training losses since the last validation
    best_step: Whole = 0
    best_loss: float | None = None
    best_scores: dict[str, float] = field(default_factory=dict)  # BLEU and chrF, or accuracies
    steps_fixed: bool = True  # in a timed run, False until the clock has set the number of steps
    finished: bool = False
    replies: list[Reply] = field(default_factory=list)


@dataclass
class DataSummary:
    digest: str
    size: Whole  # bytes, or the examples of a task
    tokens: Whole  # that are scored in an epoch; an estimate for a large corpus
    held_back_tokens: Whole = 0  # in the validation set
    held_back_characters: Whole = 0
    columns: list[str] = field(default_factory=list)  # that were read from a table
    left_out: Whole = 0  # pairs that are longer than the context
    conventions: Conventions = USUAL

    @property
    def tokens_per_character(self) -> float | None:
        """In the validation set. It turns a loss a token into one that any vocabulary can share."""
        characters = self.held_back_characters
        return self.held_back_tokens / characters if characters else None


@dataclass
class RunRecord:
    options: TrainOptions  # what the user asked, with whole paths
    config: RunConfig  # what was resolved
    repeat: TrainOptions  # the flags that repeat the run, with paths as they were typed
    data: DataSummary
    progress: Progress = field(default_factory=Progress)

    @property
    def epochs(self) -> float:
        return self.progress.tokens / max(self.data.tokens, 1)

    @property
    def is_validated(self) -> bool:
        return self.data.held_back_tokens > 0 and self.progress.best_loss is not None

    @property
    def is_short_of_time(self) -> bool:
        return self.options.time is not None and self.progress.step < 10

    @property
    def loss_per_character(self) -> float | None:
        """Of the best model, on the validation set."""
        loss, data = self.progress.best_loss, self.data
        if loss is None or not data.held_back_tokens:
            return None
        return loss * data.held_back_tokens / max(data.held_back_characters, 1)

    def to_json(self) -> dict[str, Any]:
        return {
            "job": given(self.options),
            "recipe": asdict(self.config),
            "data": asdict(self.data),
            "progress": asdict(self.progress),
            "choices": given(self.repeat),
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "RunRecord":
        return cls(
            parse(TrainOptions, record["job"]),
            parse(RunConfig, record["recipe"]),
            parse(TrainOptions, record["choices"]),
            parse(DataSummary, record["data"]),
            parse(Progress, record["progress"]),
        )

    def without_paths(self) -> "RunRecord":
        """For a copy or a page that may be passed on: files keep only their own names."""

        def name_of(path: str) -> str:
            if path == self.repeat.from_model and is_hub_id(path):
                return path
            if path.rstrip("/\\") == str(Path.home()):
                return "~"
            return PureWindowsPath(path).name or "."  # that class knows both kinds of slash

        repeat = self.repeat.with_paths(name_of, PATH_OPTIONS)
        options = replace(self.options.with_paths(name_of, PATH_OPTIONS), data=repeat.data)
        progress = replace(self.progress, replies=[])  # they quote the data
        return replace(self, options=options, repeat=repeat, progress=progress)
