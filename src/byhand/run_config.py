"""How a model is trained, with nothing left to choose. See `TrainOptions` for each field."""

import math
from dataclasses import dataclass

from byhand.engines.engine import LARGE
from byhand.options import (
    DeviceName,
    EngineName,
    OptimizerName,
    Precision,
    Schedule,
    Steps,
    Threads,
)
from byhand.settings import Count, NonNegative, Positive, Seed, Share, Whole


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    steps: Steps
    batch: Count
    batch_tokens: Whole = 0
    seed: Seed = 0
    optimizer: OptimizerName = "muon"
    lr: Positive
    adam_lr: NonNegative = 0.02
    beta1: Share = 0.9
    beta2: Share = 0.99
    weight_decay: NonNegative = 0.0
    dropout: Share = 0.0
    label_smoothing: Share = 0.0
    average: Share = 0.0
    induction: bool = False
    clip: NonNegative = 1.0
    accumulate: Count = 1
    schedule: Schedule = "linear"
    warmup: Whole = 0
    decay_from: Whole = 0
    decay_to: Whole = 0
    final_lr: Share = 0.0
    eval_every: Steps = 100
    window: Whole = 0
    grow_window: bool = False
    eval_size: Whole = 0
    engine: EngineName = "fast"
    device: DeviceName = "cpu"
    compile: bool = False
    precision: Precision = "float32"
    threads: Threads = 1

    @property
    def replicas(self) -> int:
        """Threads that each take a part of the batch. PyTorch shares out its own work."""
        return 1 if self.engine == "torch" else self.threads

    @property
    def decays(self) -> bool:
        """Whether the learning rate falls between two given steps."""
        return self.schedule in ("linear", "cosine")

    def shares_gradient(self, parameters: int) -> bool:
        """Whether all threads add to one gradient, for a model of so many parameters."""
        return parameters > LARGE

    def narrows_moments(self, parameters: int) -> bool:
        """Whether Adam's moments are kept in bfloat16, which would lose a change under 1%."""
        suits = self.optimizer != "muon" and max(self.beta1, self.beta2) <= 0.99
        can = self.engine == "fast" and self.precision == "bfloat16"
        return suits and can and parameters > LARGE

    def clipping(self, norm: float) -> float:
        """The factor that brings a gradient of this norm within the limit."""
        return self.clip / norm if norm > self.clip > 0 else 1.0

    def decayed(self, step: int) -> float:
        """How far a step is from `decay_from` to `decay_to`."""
        return min(1.0, (step - self.decay_from) / max(self.decay_to - self.decay_from, 1))

    def lr_factor(self, step: int) -> float:
        """The schedule: the share of the peak learning rate at a step, counted from 0."""
        rising = min(1.0, (step + 1) / max(self.warmup, 1))
        if self.schedule == "inverse-sqrt":
            return min(rising, math.sqrt(max(self.warmup, 1) / (step + 1)))
        if self.schedule == "constant" or step <= self.decay_from:
            return rising
        done = self.decayed(step)
        falling = 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        return rising * (self.final_lr + (1 - self.final_lr) * falling)
