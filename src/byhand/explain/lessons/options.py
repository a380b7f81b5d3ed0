"""The options of each lesson: its flags, and the keyword arguments of `Model.lesson`.

Each docstring is that topic's help.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from byhand.options import LearningRate
from byhand.settings import Count, NonNegative, Share, Whole, option
from byhand.store.generation import MinP, Penalty, TopP

Few = Annotated[int, Meta(ge=1, le=100)]


@dataclass(frozen=True)
class TextOptions:
    text: str | None = None


@dataclass(frozen=True)
class ExampleOptions(TextOptions):
    target: str | None = option("The right translation, or the right continuation.")


@dataclass(frozen=True)
class BpeOptions(TextOptions):
    """How byte-pair merges cut a text, and are learned."""

    learn: Few | None = option("Learn so many merges from the text, and do not use the model's.")


@dataclass(frozen=True)
class SamplingOptions(TextOptions):
    """Temperature, top-k and top-p, down to the draw."""

    temperature: NonNegative | None = option("0 is greedy. Default: as for generate.")
    top_k: Count | None = option("Keep the k most probable tokens.")
    top_p: TopP | None = option("Keep the fewest tokens whose probabilities add up to this.")
    min_p: MinP | None = option("Leave out tokens less probable than this share of the best.")
    repetition_penalty: Penalty | None = option("Above 1, tokens already in the text lose favour.")
    seed: Whole = option("Draw what generate draws with this seed. Default: 0.", 0)
    max_tokens: Few = option("Tokens to draw. Default: 1.", 1)


@dataclass(frozen=True)
class KvCacheOptions(ExampleOptions):
    """One decoding step, and what the KV cache saves."""


@dataclass(frozen=True)
class BatchOptions:
    """Several texts at once: padding and ignored labels."""

    text: list[str] | None = None
    target: list[str] | None = option("One for each text. Only the targets are scored.")


@dataclass(frozen=True)
class UpdateOptions(ExampleOptions):
    parameter: str | None = option("The one to update. Default: the first attention matrix.")
    lr: LearningRate | None = option("Default: 0.01, or for Adam in a model wider than 64, 0.001.")
    beta1: Share = option("The share of the past that momentum keeps. Default: 0.9.", 0.9)


@dataclass(frozen=True)
class AdamOptions(UpdateOptions):
    """Several updates by Adam, with bias correction."""

    beta2: Share = option("The same, for the squared gradient. Default: 0.999.", 0.999)
    steps: Few = option("Updates to make. Default: 3.", 3)


@dataclass(frozen=True)
class MuonOptions(UpdateOptions):
    """Updates by Muon: momentum, then orthogonalisation."""

    steps: Few = option("Updates to make. Default: 2.", 2)


@dataclass(frozen=True)
class NearestOptions(TextOptions):
    """Tokens near a word, or near "dog - bark + meow"."""

    count: Few = option("Tokens to list. Default: 8.", 8)


@dataclass(frozen=True)
class CheckpointsOptions(ExampleOptions):
    """One step, across checkpoints or several models."""

    step: str | None = option("Its name in explain. Default: the last layer's attention weights.")
    against: list[str] | None = option(
        "Another MODEL. Can repeat. Default: what train --keep-checkpoints kept."
    )


TOPICS: dict[str, type[Any]] = {
    "bpe": BpeOptions,
    "nearest": NearestOptions,
    "sampling": SamplingOptions,
    "kv-cache": KvCacheOptions,
    "batch": BatchOptions,
    "adam": AdamOptions,
    "muon": MuonOptions,
    "checkpoints": CheckpointsOptions,
}
