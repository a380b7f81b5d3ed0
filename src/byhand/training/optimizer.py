"""Adam, AdamW and Muon: which rule updates which parameters, and the state that they keep."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from byhand.arrays import Parameter, Weights
from byhand.engines.engine import Engine
from byhand.engines.plain.updates import AdamStep
from byhand.training.recipe import Recipe

EPSILON = 1e-8


@dataclass(frozen=True)
class Share:
    """A stretch of the flat array that one call updates."""

    span: slice
    decays: bool  # gains and biases have no weight decay
    matrix: tuple[int, ...] | None = None  # under Muon, the shape of each matrix in it

    @property
    def cost(self) -> int:
        return int(self.span.stop - self.span.start) * (min(self.matrix) if self.matrix else 1)


class Optimizer:
    def __init__(self, weights: Weights, recipe: Recipe, engine: type[Engine]) -> None:
        self.weights, self.recipe = weights, recipe
        self.mean = weights.zeros()  # of the gradient; Muon's velocity
        self.square = weights.zeros()  # the mean of the gradient's square
        self.shares: list[list[Share]] = [[] for _ in range(recipe.workers)]
        for share in sorted(self.divide(engine.most_at_once), key=lambda share: -share.cost):
            min(self.shares, key=lambda shares: sum(s.cost for s in shares)).append(share)
        self.cost = sum(share.cost for shares in self.shares for share in shares)

    def divide(self, at_once: int) -> Iterator[Share]:
        def rule(parameter: Parameter) -> tuple[bool, tuple[int, ...] | None]:
            muon = self.recipe.optimizer == "muon" and parameter.role in ("matrix", "projection")
            return len(parameter.shape) > 1, parameter.shape if muon else None

        spans = self.weights.spans
        for (decays, matrix), alike in groupby(spans, rule):
            parameters = list(alike)
            start, stop = spans[parameters[0]].start, spans[parameters[-1]].stop
            unit = parameters[0].size if matrix else 1
            units = math.ceil((stop - start) / unit / self.recipe.workers)
            length = unit * (min(units, max(1, at_once // unit)) if matrix else units)
            for first in range(start, stop, length):
                yield Share(slice(first, min(first + length, stop)), decays, matrix)

    def update(
        self, engine: Engine, worker: int, gradient: Weights, step: int, factor: float, clip: float
    ) -> None:
        """Do one worker's part of an update. It uses up the gradient, which it scales by `clip`."""
        recipe = self.recipe
        for share in self.shares[worker]:
            arrays = self.weights, self.mean, self.square, gradient
            weights, mean, square, grad = (array.flat[share.span] for array in arrays)
            helping_muon = recipe.optimizer == "muon" and not share.matrix
            rate = factor * (recipe.adam_lr if helping_muon else recipe.lr)
            decay = recipe.weight_decay if share.decays else 0.0
            if share.matrix:
                inputs, outputs = share.matrix
                engine.nesterov(mean, grad, recipe.beta1, clip)
                direction = engine.orthogonalise(grad.reshape(-1, inputs, outputs)).ravel()
                widening = math.sqrt(max(1, outputs / inputs))  # each output moves equally far
                engine.descend(weights, direction, rate * widening, 1 - rate * decay)
                continue
            settings = AdamStep(
                rate, recipe.beta1, recipe.beta2, EPSILON, step + 1, 1 - rate * decay, clip
            )
            if recipe.optimizer == "adam" and decay:  # Adam's decay is part of the gradient
                grad, settings = grad * clip + decay * weights, settings._replace(shrink=1, clip=1)
            engine.adam(weights, mean, square, grad, settings)
