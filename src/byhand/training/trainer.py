"""One step of training, with the batch shared among the cores, and among a group's processes."""

import math
from collections.abc import Sequence
from functools import partial

from byhand.arrays import Batch, Weights, sum_of_squares
from byhand.engines.engine import DropoutState, Engine
from byhand.model import induction
from byhand.model.transformer import Transformer
from byhand.run_config import RunConfig
from byhand.runtime.process_group import ProcessGroup
from byhand.runtime.thread_pool import ThreadPool
from byhand.training.gradient_sum import GradientSum
from byhand.training.objective import CrossEntropy, Objective, TrainingLoss
from byhand.training.optimizer import Optimizer


class Trainer:
    def __init__(
        self,
        model: Transformer,
        weights: Weights,
        config: RunConfig,
        engine: type[Engine],
        pool: ThreadPool,
        group: ProcessGroup | None = None,
        objective: Objective | None = None,
    ) -> None:
        self.model, self.config, self.pool = model, config, pool
        self.group = group or ProcessGroup()
        self.weights = weights = engine.adopt(weights)
        # Weight decay would wear the circuit away before the model has learned to rely on it.
        prior = engine.adopt(induction.as_prior(model)) if config.induction else None
        self.optimizer = Optimizer(weights, config, engine, prior)
        self.engines = [engine(weights) for _ in range(pool.count)]
        self.sum = GradientSum(weights, pool, config.shares_gradient(weights.size))
        self.loss = TrainingLoss(model, objective or CrossEntropy(config.label_smoothing))
        # What is measured and kept is a running average of the weights, or else the weights.
        self.result = weights.copy() if config.average else weights
        self.readers = (
            [engine(self.result) for _ in self.engines] if config.average else self.engines
        )

    def step(self, parts: Sequence[Batch], step: int, lr_factor: float) -> float:
        """Learn from a batch that is cut into parts. Returns its mean loss before the update.

        If the loss or the gradient is not finite, it returns NaN and leaves the weights alone.
        """
        count, group = sum(map(self.loss.objective.count, parts)) or 1, self.group
        self.loss.labels_per_count = max(1, sum(part.scored for part in parts)) / count
        local = self.with_dropout(parts, step)[group.rank :: group.size]
        local.sort(key=lambda part: len(part[0].labels))  # so that none waits for a longer one
        self.sum.begin()
        loss = sum(self.pool.run(partial(self.backpropagate, parts=local)))
        squares = self.sum.finish(len(local), self.engines[0])
        if group.size > 1:
            group.all_reduce(gradient := self.sum.total.flat)
            (loss,), squares = group.totals(loss), sum_of_squares(gradient)
        loss, norm = loss / count, math.sqrt(squares) / count
        if not math.isfinite(loss + norm):
            return math.nan
        clip = self.config.clipping(norm)
        update = partial(self.update, step=step, lr_factor=lr_factor, scale=clip / count)
        self.pool.run(update, self.optimizer.cost)
        self.weights.step = self.result.step = self.weights.step + 1
        return loss

    def with_dropout(self, parts: Sequence[Batch], step: int) -> list[tuple[Batch, DropoutState]]:
        """Each part knows its first row in the batch, so dropout is the same however it is cut."""
        seed, rows, source_rows, found = hash((self.config.seed, step)), 0, 0, []
        for part in parts:
            found.append((part, DropoutState(self.config.dropout, seed, (rows, source_rows))))
            rows += len(part.labels)
            source_rows += len(part.source.ids) if part.source else 0
        return found

    def update(self, thread: int, step: int, lr_factor: float, scale: float) -> None:
        engine = self.engines[thread]
        self.optimizer.update(engine, thread, self.sum.total, step, lr_factor, scale)
        if self.config.average:
            # average += newest · (latest − average). The share falls, so the span grows.
            newest = 1 / (1 + self.config.average * step)
            for shard in self.optimizer.shards[thread]:
                average, latest = self.result.flat[shard.span], self.weights.flat[shard.span]
                engine.descend(average, latest, -newest, 1 - newest)

    def backpropagate(self, thread: int, parts: Sequence[tuple[Batch, DropoutState]]) -> float:
        """The summed loss of one thread's parts. Their gradients go to the sum."""
        engine, total = self.engines[thread], 0.0
        for number in range(thread, len(parts), self.pool.count):
            (part, dropout), into = parts[number], self.sum.destination(number)
            total += engine.differentiate(self.loss, part, into, dropout, self.loss.allows_replay)
        return total

    def release_memory(self) -> None:
        """Give back the memory of the gradient and the activations, until the next step."""
        self.sum.release_memory()
        for engine in {*self.engines, *self.readers}:
            engine.release_memory()
