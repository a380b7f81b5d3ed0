"""The designs that a model starts from, and the rules of thumb that size it.

The figures come from runs on source code, plays, word lists and image captions, each scored on
text held back from it. The loss changes slowly around them. Work is counted in units of
2 × 10¹² operations: about five seconds on two cores.
"""

from dataclasses import dataclass
from typing import Any

UNIT = 2e12

FINE_TUNING_RATE = 7e-5  # for AdamW, at width 768
FINE_TUNING_WINDOW = 256  # tokens

# The default translator is one that transformers and CTranslate2 both have a class for.
TRANSLATOR = {
    "norm": "layer",
    "norm_epsilon": 1e-5,
    "positions": "sinusoidal",
    "scale_embedding": True,
    "activation": "relu",
    "label_smoothing": 0.1,
    "average": 0.05,
}
# Vaswani et al., "Attention Is All You Need". Its warm-up and rate are fitted to the run.
PAPER = TRANSLATOR | {
    "norm_place": "post",
    "final_norm": False,
    "feed_forward_bias": True,
    "optimizer": "adam",
    "beta2": 0.98,
    "schedule": "inverse-sqrt",
    "dropout": 0.1,
    "weight_decay": 0.0,
    "clip": 0.0,
}


def design(preset: str | None, pairs: bool) -> dict[str, Any]:
    """A language model's design is the defaults of `Config` and `Recipe`."""
    return PAPER if preset else TRANSLATOR if pairs else {}


@dataclass(frozen=True, kw_only=True)
class Rules:
    shapes: list[tuple[int, int]]  # layers and width
    widening: int  # of the feed-forward layers
    matrices: int  # a layer's parameters, as a multiple of width²
    capacity: float  # the text fills at most this × tokens^0.55 parameters
    vocabulary_for_text: float  # × √bytes
    vocabulary_for_work: float  # × work^0.2
    batch_growth: float  # a step has 1,024 × work^this tokens
    muon_rate: float  # at width 96
    forgetting: float  # rate × weight decay, summed over one pass
    dropout: dict[int, float]  # by the number of passes
    fewest_steps: int
    most_passes: int  # later ones only memorise
    measuring_cost: float  # tokens trained on between measurements, for each token measured


FOR_TEXT = Rules(
    shapes=[
        *[(1, 32), (1, 64), (2, 64), (2, 96), (3, 96), (3, 128), (4, 128), (4, 160), (4, 192)],
        *[(5, 224), (6, 256), (6, 320), (6, 384), (8, 448), (8, 512), (10, 640), (12, 768)],
    ],
    widening=3,
    matrices=4 + 2 * 3,
    capacity=800,
    vocabulary_for_text=1.2,
    vocabulary_for_work=1536,
    batch_growth=0.15,
    muon_rate=0.02,
    forgetting=1.2,
    dropout={12: 0.0, 50: 0.1},
    fewest_steps=100,
    most_passes=50,
    measuring_cost=10,
)

# A translator gains more from depth than from width, and from having whole words as tokens.
FOR_PAIRS = Rules(
    shapes=[
        *[(1, 64), (2, 64), (3, 64), (3, 96), (4, 96), (4, 128), (5, 160), (6, 192)],
        *[(6, 256), (6, 384), (6, 512)],
    ],
    widening=2,
    matrices=3 * 4 + 2 * 2 * 2,  # in both stacks together
    capacity=1200,
    vocabulary_for_text=5,
    vocabulary_for_work=4096,
    batch_growth=0.2,
    muon_rate=0.012,
    forgetting=0.25,
    dropout={3: 0.0, 12: 0.08, 50: 0.17, 150: 0.25},
    fewest_steps=600,
    most_passes=200,
    measuring_cost=60,
)
