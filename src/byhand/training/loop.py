"""The training loop: step, validate, keep the best weights, save."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from byhand.arrays import Weights
from byhand.data.datasets.base import EvaluationSet, Exchange, Metrics
from byhand.engines.engine import LARGE, Engine
from byhand.engines.pool import Engines
from byhand.errors import ByhandError
from byhand.evaluation.evaluator import ModelEvaluator
from byhand.evaluation.loss import total_loss
from byhand.generation.predictor import Predictor
from byhand.model.transformer import Transformer
from byhand.runtime import memory
from byhand.runtime.process_group import ProcessGroup
from byhand.runtime.thread_pool import ThreadPool
from byhand.store import checkpoints
from byhand.store.atomic import Cleared
from byhand.store.record import Reply
from byhand.training.checkpoint import Checkpoints
from byhand.training.clock import Clock
from byhand.training.run import Run
from byhand.training.snapshots import take_snapshot
from byhand.training.trainer import Trainer

SHOWN_REPLIES, REPLY_TOKENS = 2, 40


class Observer:
    """Hears how a run goes. This one shows nothing."""

    def note(self, message: str) -> None:
        pass

    def begin(self, loop: Loop) -> None:
        pass

    def stepped(self, loop: Loop) -> None:
        pass

    def validated(self, loop: Loop) -> None:
        pass

    def end(self, loop: Loop) -> None:
        pass


class Loop:
    def __init__(
        self,
        run: Run,
        engine: type[Engine],
        out: Cleared | None,
        clock: Clock,
        observer: Observer,
        group: ProcessGroup,
        callbacks: Sequence[Observer] = (),
    ) -> None:
        """In a process group, only the main process has an `out` and `callbacks`.

        Callbacks hear of a step or a validation before the observer, in time to set `stop_reason`.
        """
        self.callbacks, self.stop_reason = callbacks, ""
        self.run, self.out, self.clock, self.observer, self.group = run, out, clock, observer, group
        self.record, self.progress = run.record, run.record.progress
        self.history = run.saved.metrics
        self.pool = ThreadPool(self.record.config.replicas)
        model, weights = Transformer(run.saved.config, run.saved.block), run.saved.weights
        if weights.size > LARGE:  # the best weights so far wait in a file
            best = memory.on_disk(weights.flat)
            run.saved.weights = Weights(weights.parameters, flat=best, frozen=weights.frozen)
            run.saved.weights.step = weights.step
        else:
            weights = weights.copy()
        weights.step += self.progress.step - self.progress.best_step  # if the run is resumed
        self.trainer = Trainer(model, weights, self.record.config, engine, self.pool, group)
        self.predictor = Predictor(run.saved, Engines(self.trainer.readers, self.pool))
        self.evaluator = ModelEvaluator.for_training(self.predictor)
        clock.add(self.progress.seconds)
        self.checkpoints = Checkpoints(out, self.trainer, clock)
        if not self.progress.steps_fixed:
            clock.limit, clock.slowdown = float(self.record.options.time or 0), run.slowdown
        self.loss = math.nan  # of the latest batch
        self.signal = 0  # set it to stop the run after this step, as Ctrl-C does
        self.stopped = False
        self.replying_takes = 0.0  # seconds
        if self.progress.step:
            self.checkpoints.restore()

    def train(self) -> None:
        """Train to the end or until a signal comes, and save."""
        with np.errstate(all="ignore"), self.pool, self.deferring_signals():
            self.observer.begin(self)
            try:
                for callback in self.callbacks:
                    callback.begin(self)
                if self.progress.best_loss is None:
                    self.first_replies()
                    self.validate()
                if self.out and not self.progress.step:
                    checkpoints.remove_from(self.out)
                    self.keep_checkpoint()
                self.clock.marks.append((self.progress.step, self.clock.spent()))
                while not (self.progress.finished or self.stopped):
                    self.step()
                if self.progress.finished and self.progress.replies:
                    self.last_replies()
            finally:
                for observer in (*self.callbacks, self.observer):
                    observer.end(self)
            self.save()

    def step(self) -> None:
        progress, config = self.progress, self.record.config
        parts = self.run.batches.take(self.group.size * config.replicas * config.accumulate)
        self.clock.begin_step()
        self.loss = self.trainer.step(parts, progress.step, config.lr_factor(progress.step))
        self.check_finite(self.loss)
        progress.step += 1
        progress.tokens += sum(part.scored for part in parts)
        progress.recent_loss += self.loss
        for callback in self.callbacks:
            callback.stepped(self)
        self.follow_clock()
        progress.finished = progress.step >= self.record.config.steps
        if progress.finished or progress.step % config.eval_every == 0:
            self.validate()
        self.observer.stepped(self)
        self.keep_checkpoint()
        if self.checkpoints.is_due() and not progress.finished:
            try:
                self.save()
            except ByhandError as error:  # there may be room again by the next time
                self.observer.note(f"{error} Training goes on.")

    def keep_checkpoint(self) -> None:
        progress, wanted = self.progress, self.record.options.keep_checkpoints
        if not (self.out and wanted and (progress.finished or checkpoints.is_due(progress.step))):
            return
        try:
            checkpoints.keep(
                self.out, progress.step, self.run.saved, self.trainer.result.in_numpy()
            )
        except (OSError, ByhandError) as error:
            self.observer.note(
                f"Could not keep step {progress.step:,}, but training goes on: {error}"
            )

    def follow_clock(self) -> None:
        """The main process's clock sets the last step, and a signal to any process stops all."""
        record, step = self.record, self.progress.step
        self.clock.end_step(step)
        proposed = 0
        if self.stop_reason:
            proposed = step
        elif self.group.rank == 0 and record.options.time:
            if self.run.dataset.is_solved(self.history):
                proposed = step
            elif not self.progress.steps_fixed:
                proposed = self.clock.final_steps(step, record.config.steps)
        steps, signals = map(int, self.group.totals(proposed, self.signal))
        self.stopped = signals > 0
        if steps:
            self.set_last_step(steps)

    def set_last_step(self, steps: int) -> None:
        """The record's flags then repeat the run as it went."""
        record, step = self.record, self.progress.step
        if self.stop_reason and step < record.config.steps:
            self.observer.note(f"Stopping at step {step:,}: {self.stop_reason}.")
        config = replace(record.config, steps=steps)
        if not self.progress.steps_fixed:
            config = replace(config, decay_from=step, decay_to=steps)
        record.config, self.progress.steps_fixed = config, True
        record.repeat = replace(record.repeat, steps=steps)
        if config.decays:
            decay_to = config.decay_to if config.decay_to != steps else None
            record.repeat = replace(record.repeat, decay_from=config.decay_from, decay_to=decay_to)

    def validate(self) -> None:
        run, progress, began = self.run, self.progress, self.clock.spent()
        self.release_memory()
        losses = {name: self.mean_loss(part) for name, part in run.validation_sets.items()}
        loss = next(iter(losses.values()))
        self.check_finite(loss)
        trained = bool(progress.step or self.record.options.from_model)
        metrics = self.group.on_main(lambda: run.dataset.metrics(self.evaluator, trained))
        if self.is_best(loss, metrics):
            progress.best_step, progress.best_loss = progress.step, loss
            progress.best_scores = metrics
            run.saved.weights.assign(self.trainer.result)
        row = {"step": progress.step, "tokens": progress.tokens, "seconds": self.clock.spent()}
        if self.history:
            row["train_loss"] = progress.recent_loss / (progress.step - self.history[-1]["step"])
            row["lr"] = self.record.config.lr * self.record.config.lr_factor(progress.step - 1)
        self.history.append(row | losses | metrics)
        progress.recent_loss = 0.0
        self.stop_if_asked()
        if self.group.rank == 0:
            take_snapshot(run, self.trainer.result, self.samples)
        validating_takes = self.clock.spent() - began
        if not trained and run.dataset.merit(metrics) < 0:
            validating_takes *= (
                10  # the metric has yet to be measured, and costs more than the loss
            )
        saving_takes = self.checkpoints.final_save_takes
        self.clock.reserve = validating_takes + saving_takes + self.replying_takes
        self.observer.validated(self)
        self.release_memory()

    def stop_if_asked(self) -> None:
        """After a validation. Patience is counted in the history, so it outlasts a resume."""
        progress, patience = self.progress, self.record.options.patience
        for callback in self.callbacks:
            callback.validated(self)
        if patience and sum(row["step"] > progress.best_step for row in self.history) >= patience:
            self.stop_reason = f"no validation since step {progress.best_step:,} has been better"
        if progress.step and self.group.totals(bool(self.stop_reason))[0]:
            self.set_last_step(progress.step)
            progress.finished = True

    def own_columns(self) -> set[str]:
        """The names in the history that are not a callback's."""
        figures = "step", "tokens", "seconds", "train_loss", "lr"
        return {*figures, *self.run.validation_sets, *self.progress.best_scores}

    def exchanges(self) -> list[Exchange]:
        return self.run.dataset.exchanges(self.evaluator, SHOWN_REPLIES, REPLY_TOKENS)

    def first_replies(self) -> None:
        began = self.clock.spent()
        self.progress.replies = [Reply(*found) for found in self.exchanges()]
        self.replying_takes = self.clock.spent() - began

    def last_replies(self) -> None:
        self.trainer.result.assign(self.run.saved.weights)
        for shown, found in zip(self.progress.replies, self.exchanges(), strict=False):
            shown.after = found.reply

    def is_best(self, loss: float, metrics: Metrics) -> bool:
        merit, best = self.run.dataset.merit, self.progress
        if best.best_loss is None:
            return True
        return (merit(metrics), -loss) > (merit(best.best_scores), -best.best_loss)

    def mean_loss(self, part: EvaluationSet) -> float:
        own = part.batches[self.group.rank :: self.group.size]
        (total,) = self.group.totals(total_loss(self.predictor, own))
        return total / part.tokens

    def samples(self, tokens: int) -> list[str]:
        """Some output from the weights as they are. It does not disturb the run."""
        return self.run.dataset.samples(self.evaluator, self.progress.step, tokens)

    def check_finite(self, loss: float) -> None:
        if math.isfinite(loss):
            return
        kept, progress = "", self.progress
        if self.out and progress.best_step:
            progress.finished = True
            self.save()
            kept = (
                f" {self.out} holds the best model before that, from step {progress.best_step:,}."
            )
        elif self.out:
            kept = " No step had improved the model, so nothing new was saved."
        raise ByhandError(
            f"The loss became NaN or infinite at step {progress.step + 1:,}. The likely cause is "
            f"too high a learning rate: try --lr {self.record.config.lr / 10:g} or less.{kept}"
        )

    def release_memory(self) -> None:
        """Steps, validation and saving each need much memory, but not at the same time."""
        if self.run.saved.weights.size > LARGE:
            self.trainer.release_memory()
            memory.set_aside(self.run.saved.weights.flat)
            memory.trim()

    def save(self) -> None:
        self.release_memory()
        self.progress.seconds = max(0.0, self.clock.spent())
        self.checkpoints.save(self.run.described(), self.progress.finished)
        self.release_memory()

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """A signal stops the run between two steps. A second Ctrl-C or SIGTERM acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield  # only the main thread may handle signals
            return
        urgent = [signal.SIGINT, signal.SIGTERM]
        deferred = list(urgent)
        # A terminal that closes may send SIGHUP twice. Under nohup it stays ignored.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
            deferred.append(signal.SIGHUP)

        def restore(numbers: Iterable[signal.Signals]) -> None:
            for number in numbers:
                signal.signal(number, earlier[number] or signal.SIG_DFL)

        def defer(number: int, frame: object) -> None:
            self.signal = number
            restore(urgent)

        earlier = {number: signal.signal(number, defer) for number in deferred}
        try:
            yield
        finally:
            restore(deferred)
