"""How a model is trained: with the data and the architecture, all that decides the result."""

import math
from dataclasses import dataclass
from typing import Literal

from byhand.schema import POSITIVE, check, setting

# These settings say how to do the arithmetic, and not what it is, so a resumed run may change them.
MACHINERY = {"engine", "device", "compile", "precision", "threads", "accumulate"}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    steps: int = setting("Train for this many updates, instead of for a time.", least=1)
    batch: int = setting("Sequences in one update.", least=1)
    batch_tokens: int = setting("For a translator: tokens of both sides in one update.", 0)
    seed: int = setting("Decides the first weights, the data order and dropout.", 0, below=2**63)
    optimizer: Literal["muon", "adamw", "adam"] = setting("The update rule.", "muon")
    lr: float = setting("The learning rate at its peak.", least=POSITIVE)
    adam_lr: float = setting("Under Muon, Adam's rate for embeddings, gains and biases.", 0.02)
    beta1: float = setting("Momentum.", 0.9, below=1)
    beta2: float = setting("Adam's memory of the gradient's size.", 0.99, below=1)
    weight_decay: float = setting("Shrinks the matrices by rate × this at each step.", 0.0)
    dropout: float = setting("The share of numbers to drop.", 0.0, below=1)
    label_smoothing: float = setting("The share of a label spread over all tokens.", 0.0, below=1)
    average: float = setting(
        "Keep the weights' average over this last share of the run.", 0.0, below=1
    )
    clip: float = setting("The largest norm of the gradient; 0 for no limit.", 1.0)
    accumulate: int = setting("Compute each batch in this many turns, to save memory.", 1, least=1)
    schedule: Literal["linear", "cosine", "inverse-sqrt", "constant"] = setting(
        "How the rate falls.", "linear"
    )
    warmup: int = setting("Steps over which the rate rises at the start.", 0)
    decay_from: int = setting("The step at which the rate starts to fall.", 0)
    decay_to: int = setting("The step at which the rate would reach 0.", 0)
    eval_every: int = setting("Steps between measurements of the held-back loss.", 100, least=1)
    window: int = setting(
        "Tokens in a training sequence, if fewer than the context.", 0, below=2**31
    )
    eval_size: int = setting("Characters of held-back text to measure on, if not all.", 0)
    engine: Literal["plain", "fast", "torch"] = setting(
        "NumPy alone, with compiled kernels, or PyTorch.", "fast"
    )
    device: Literal["cpu", "cuda", "mps"] = setting("A GPU needs byhand[torch].", "cpu")
    compile: bool = setting("Use torch.compile, for running text.", False)
    precision: Literal["float32", "bfloat16"] = setting(
        "Of the factors in training's matrix products.", "float32"
    )
    threads: int = setting("Cores to use.", 1, least=1, below=1025)

    def __post_init__(self) -> None:
        check(self)

    @property
    def workers(self) -> int:
        """Threads that each take a part of the batch. PyTorch shares out its own work."""
        return 1 if self.engine == "torch" else self.threads

    def clipping(self, norm: float) -> float:
        """The factor that brings a gradient of this norm within the limit."""
        return self.clip / norm if norm > self.clip > 0 else 1.0

    def rate_factor(self, step: int) -> float:
        """The share of the full learning rate at a step, counted from 0."""
        rising = min(1.0, (step + 1) / max(self.warmup, 1))
        if self.schedule == "inverse-sqrt":
            return min(rising, math.sqrt(max(self.warmup, 1) / (step + 1)))
        if self.schedule == "constant" or step <= self.decay_from:
            return rising
        done = min(1.0, (step - self.decay_from) / max(self.decay_to - self.decay_from, 1))
        return rising * (
            1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        )
