"""What training and evaluation need of any kind of data."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Protocol, TypeAlias

import numpy as np

from byhand.arrays import Array, Batch
from byhand.data.chat import Messages
from byhand.data.datasets.results import Results
from byhand.data.kinds import Kind
from byhand.data.streams import Stream
from byhand.data.tasks.rules import Task
from byhand.data.tokenizer import Tokenizer
from byhand.errors import Notify
from byhand.options import TrainOptions

Metrics: TypeAlias = dict[str, float]
Rows: TypeAlias = Sequence[Sequence[str]]  # each is a text and, if it has one, its target


@dataclass
class EvaluationSet:
    """Batches to score, and what is known of the text that they were made from."""

    batches: list[Batch]
    characters: int = 0
    unknown: Counter[str] = field(default_factory=Counter)  # what the vocabulary lacks
    rows: Rows = ()  # the examples, if the model is to answer them too

    @property
    def tokens(self) -> int:
        return sum(batch.scored for batch in self.batches)


class Exchange(NamedTuple):
    prompt: str
    wanted: str  # the reply in the data
    reply: str  # the model's


class Evaluator(Protocol):
    """A model, as a dataset sees it. `byhand.evaluation` has the implementation."""

    kind: Kind
    context: int

    def loss(self, parts: Iterable[EvaluationSet]) -> Results: ...
    def generate(self, seed: int, max_tokens: int) -> str: ...
    def reply(self, messages: Messages, max_tokens: int) -> str: ...
    def answers(self, prompts: Sequence[str]) -> list[str]: ...
    def metrics(self, pairs: Rows, by_facet: bool = True) -> Results: ...


@dataclass(frozen=True, kw_only=True)
class Heuristics:
    """The rules of thumb by which `training.autoconfig` sizes a run on one kind of data.

    They come from runs on source code, plays, word lists and image captions, each scored on a
    validation set. The loss changes slowly around them. The defaults are for language models.
    """

    shapes: Sequence[tuple[int, int]] = (  # layers and width
        *[(1, 32), (1, 64), (2, 64), (2, 96), (3, 96), (3, 128), (4, 128), (4, 160), (4, 192)],
        *[(5, 224), (6, 256), (6, 320), (6, 384), (8, 448), (8, 512), (10, 640), (12, 768)],
    )
    encoder: bool = False  # as deep as the decoder
    feed_forward_ratio: int = 3
    layer_size: int = 4 + 2 * 3  # a layer's parameters ÷ width², in both stacks together
    capacity: float = 800  # the data supports at most this × tokens^0.55 parameters
    vocabulary_for_text: float = 1.2  # × √bytes
    vocabulary_for_work: float = 1536  # × work^vocabulary_growth
    vocabulary_growth: float = 0.2
    batch_growth: float = 0.15  # a step has 1,024 × work^this tokens
    muon_lr: float = 0.02  # at width 96
    decay_per_epoch: float = 1.2  # learning rate × weight decay, summed over an epoch
    dropout: Sequence[tuple[int, float]] = ((12, 0.0), (50, 0.1))  # by the number of epochs
    min_steps: int = 100
    max_epochs: int = 50  # later ones only memorise
    validation_cost: float = 10  # tokens trained on between validations ÷ tokens validated on
    min_eval_every: int = 10
    tuning_window: int = 256  # the most tokens in a sequence, for a pretrained model


class Dataset(ABC):
    """One kind of data: its batches, validation set, metrics and samples."""

    kind: str

    tokenizer: Tokenizer
    digest: str  # by which a resumed run knows that the data has not changed
    size: int  # bytes, or a task's examples
    labels: int  # the tokens that are scored in an epoch; an estimate for a large corpus
    task: Task | None = None  # how its prompts and answers are spelt
    copies = False  # whether it pays to start with an induction circuit
    has_validation = True  # if not, the training data is scored
    files: Sequence[str] = ()
    skipped: Mapping[str, str] = {}  # paths, and why
    columns: Sequence[str] = ()
    left_out = 0  # examples, among those read so far, that are too long to train on

    @abstractmethod
    def batches(self, context: int, batch_size: int, batch_tokens: int) -> Stream: ...

    @abstractmethod
    def validation_sets(self, context: int, characters: int) -> dict[str, EvaluationSet]:
        """By the name of their loss. The first chooses the checkpoint. 0 characters means all."""

    def metrics(self, model: Evaluator, trained: bool) -> Metrics:
        """What is measured besides the loss."""
        return {}

    def merit(self, metrics: Metrics) -> float:
        """The checkpoint with the highest is kept. Among equals, the lower loss wins."""
        return 0.0

    def is_solved(self, history: Sequence[Metrics]) -> bool:
        """Whether there is nothing left to learn, so that a timed run may end early."""
        return False

    @abstractmethod
    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        """Some of the model's output, to watch it learn."""

    def exchanges(self, model: Evaluator, count: int, tokens: int) -> list[Exchange]:
        """The model's replies to some validation prompts, to compare before and after a run."""
        return []

    @abstractmethod
    def preview(self) -> list[str]:
        """The first examples, as the model will read them."""

    @abstractmethod
    def evaluate(self, model: Evaluator) -> Results:
        """`eval`, on the part that was not trained on."""


class SizedDataset(Dataset):
    """Data for which a tokenizer is made and a model is sized. Call `encode` before the rest."""

    heuristics: ClassVar[Heuristics] = Heuristics()
    even_batches: ClassVar[bool] = False  # all have one shape, so torch.compile can serve them

    tokens: int  # that the decoder reads in an epoch
    lengths: Array  # [examples, 1], or [examples, 2] with the source's first
    validation_characters = 0
    tokens_per_character = 1.0
    tokens_per_label = 1.0  # that both stacks read

    @abstractmethod
    def defaults(self, options: TrainOptions) -> TrainOptions:
        """The usual settings for this data. It refuses options that do not apply to it."""

    def choose_vocabulary(self, options: TrainOptions, work: float) -> int | None:
        """The most tokens that a new tokenizer may have, if it is of a kind that has a limit."""
        return None

    @abstractmethod
    def new_tokenizer(self, options: TrainOptions) -> Tokenizer: ...

    def adapt_tokenizer(self, tokenizer: Tokenizer, notify: Notify) -> Tokenizer:
        """The tokenizer of a model that is to be fine-tuned on this data."""
        return tokenizer

    @abstractmethod
    def encode(self, tokenizer: Tokenizer, seed: int) -> None:
        """Tokenise the data, or enough of it to size a run."""

    @abstractmethod
    def choose_context(self, asked: int | None, work: float, notify: Notify) -> int: ...

    def check_context(self, context: int, notify: Notify) -> None:
        """Say what becomes of examples that are longer than the context."""

    def sequence_length(self, context: int) -> float:
        """The tokens that the decoder reads in an average training sequence."""
        return float(np.minimum(self.lengths[:, -1], context).mean())


def with_answers(model: Evaluator, prompts: Sequence[str]) -> list[str]:
    """As samples: each prompt, with the model's answer under it."""
    return [f"{a}\n→ {b}" for a, b in zip(prompts, model.answers(prompts), strict=True)]


def rounded(value: float, multiple: int) -> int:
    return max(1, round(value / multiple)) * multiple
