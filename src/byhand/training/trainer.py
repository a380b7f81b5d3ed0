"""One step of training, with the batch and the update shared among the cores."""

import math
from collections.abc import Sequence

from byhand.arrays import Batch, Weights
from byhand.engines.plain import Plain
from byhand.engines.workers import Workers
from byhand.model.transformer import Transformer
from byhand.training.optimizer import Optimizer
from byhand.training.recipe import Recipe


class Trainer:
    def __init__(
        self,
        model: Transformer,
        weights: Weights,
        recipe: Recipe,
        engine: type[Plain],
        workers: Workers,
    ) -> None:
        self.model, self.weights, self.recipe, self.workers = model, weights, recipe, workers
        self.optimizer = Optimizer(weights, recipe)
        self.engines = [engine(weights) for _ in range(workers.count)]
        self.gradients = [weights.zeros() for _ in self.engines]
        self.spares = [weights.zeros() for _ in self.engines if recipe.accumulate > 1]

    def step(self, parts: Sequence[Batch], step: int, rate_factor: float) -> float:
        """Learn from a batch that is cut into parts. Returns its loss before the update.

        If the loss or the gradient is not finite, it returns NaN and leaves the weights alone.
        """
        count = max(1, sum(part.scored for part in parts))
        loss = sum(self.workers.run(lambda worker: self.backpropagate(worker, parts, step, count)))
        norm = math.sqrt(sum(self.workers.run(self.add_up)))
        if not math.isfinite(loss + norm):
            return math.nan
        clip = self.recipe.clip / norm if norm > self.recipe.clip > 0 else 1.0
        self.workers.run(
            lambda worker: self.optimizer.update(
                self.engines[worker], worker, self.gradients[0], step, rate_factor, clip
            )
        )
        return loss

    def backpropagate(self, worker: int, parts: Sequence[Batch], step: int, count: int) -> float:
        """The loss of one worker's parts. Their gradient is left in that worker's array."""
        engine, gradient, total = self.engines[worker], self.gradients[worker], 0.0
        if worker >= len(parts):
            gradient.flat.fill(0)
        for index in range(worker, len(parts), self.workers.count):
            into = gradient if index == worker else self.spares[worker]
            dropout = self.recipe.dropout, hash((self.recipe.seed, step, index))
            total += engine.differentiate(self.model.loss, parts[index], count, into, *dropout)
            if into is not gradient:
                gradient.flat += into.flat
        return total

    def add_up(self, worker: int) -> float:
        """Sum a stretch of all workers' gradients into the first. Returns its sum of squares."""
        size, count = self.weights.flat.size, self.workers.count
        span = slice(size * worker // count, size * (worker + 1) // count)
        total, *others = (gradient.flat[span] for gradient in self.gradients)
        squares = [self.engines[worker].add_and_measure(total, other) for other in others]
        return squares[-1] if squares else float(total @ total)
