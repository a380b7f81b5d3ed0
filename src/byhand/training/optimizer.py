"""Adam, AdamW and Muon: which rule updates which parameters, and the state that they keep."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from byhand.arrays import Parameter, Weights, bfloat16
from byhand.engines.engine import Engine
from byhand.engines.plain.updates import EPSILON, AdamStep, widening
from byhand.run_config import RunConfig


@dataclass(frozen=True)
class Shard:
    """A slice of the flat array that one call updates."""

    span: slice
    decays: bool  # gains and biases have no weight decay
    matrix: tuple[int, ...] | None = None  # under Muon, the shape of each matrix in it

    @property
    def cost(self) -> int:
        return int(self.span.stop - self.span.start) * (min(self.matrix) if self.matrix else 1)


class Optimizer:
    def __init__(
        self,
        weights: Weights,
        config: RunConfig,
        engine: type[Engine],
        prior: Weights | None = None,
    ) -> None:
        """Weight decay pulls toward the `prior`, or else toward 0."""
        self.weights, self.config, self.prior = weights, config, prior
        narrow = config.narrows_moments(weights.size)
        zeros = partial(Weights, weights.spans, bfloat16()) if narrow else weights.zeros
        self.mean = zeros()  # of the gradient; Muon's velocity
        self.square = zeros()  # the mean of the gradient's square
        self.shards: list[list[Shard]] = [[] for _ in range(config.replicas)]
        for shard in sorted(self.divide(engine.muon_batch), key=lambda shard: -shard.cost):
            min(self.shards, key=lambda shards: sum(s.cost for s in shards)).append(shard)
        self.cost = sum(shard.cost for shards in self.shards for shard in shards)

    def divide(self, muon_batch: int) -> Iterator[Shard]:
        def rule(parameter: Parameter) -> tuple[bool, tuple[int, ...] | None]:
            muon = self.config.optimizer == "muon" and parameter.role in ("matrix", "projection")
            return len(parameter.shape) > 1, parameter.shape if muon else None

        spans = self.weights.spans
        for (decays, matrix), alike in groupby(spans, rule):
            parameters = list(alike)
            start, stop = spans[parameters[0]].start, spans[parameters[-1]].stop
            unit = parameters[0].size if matrix else 1
            units = math.ceil((stop - start) / unit / self.config.replicas)
            length = unit * (min(units, max(1, muon_batch // unit)) if matrix else units)
            for first in range(start, stop, length):
                yield Shard(slice(first, min(first + length, stop)), decays, matrix)

    def update(
        self,
        engine: Engine,
        thread: int,
        gradient: Weights,
        step: int,
        lr_factor: float,
        clip: float,
    ) -> None:
        """Do one thread's shards of an update. It scales the gradient by `clip`, in place."""
        config = self.config
        for shard in self.shards[thread]:
            arrays = self.weights, self.mean, self.square, gradient
            weights, mean, square, grad = (array.flat[shard.span] for array in arrays)
            beside_muon = config.optimizer == "muon" and not shard.matrix
            lr = lr_factor * (config.adam_lr if beside_muon else config.lr)
            decay = config.weight_decay if shard.decays else 0.0
            prior = self.prior.flat[shard.span] if self.prior and decay else None
            if shard.matrix:
                inputs, outputs = shard.matrix
                engine.nesterov(mean, grad, config.beta1, clip)
                direction = engine.orthogonalise(grad.reshape(-1, inputs, outputs)).ravel()
                engine.descend(weights, direction, lr * widening(inputs, outputs), 1 - lr * decay)
            else:
                settings = AdamStep(
                    lr, config.beta1, config.beta2, EPSILON, step + 1, 1 - lr * decay, clip
                )
                if config.optimizer == "adam" and decay:  # Adam's decay is part of the gradient
                    grad = grad * clip + decay * (weights if prior is None else weights - prior)
                    settings, prior = settings._replace(shrink=1, clip=1), None
                engine.adam(weights, mean, square, grad, settings)
            if prior is not None:  # w − lr · decay · (w − prior)
                engine.descend(weights, prior, -lr * decay, 1)
