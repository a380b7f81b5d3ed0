"""Code of the user's that watches a run, and may log figures or stop it."""

import math
import signal
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from byhand.api.model import Model
from byhand.errors import ByhandError
from byhand.store.folder import MetricsRow
from byhand.training.loop import Loop, Observer


class RunState:
    """What a callback is given."""

    def __init__(self, loop: Loop, logged: dict[str, float]) -> None:
        self._loop, self._logged = loop, logged

    @property
    def step(self) -> int:
        """The updates so far, counted from the run's start even if it was resumed."""
        return self._loop.progress.step

    @property
    def loss(self) -> float:
        """Of the latest training batch."""
        return self._loop.loss

    @property
    def history(self) -> list[MetricsRow]:
        """A row for each validation, as in metrics.jsonl."""
        return [dict(row) for row in self._loop.history]

    @property
    def metrics(self) -> MetricsRow:
        """The latest of those rows."""
        return dict(self._loop.history[-1])

    @property
    def model(self) -> Model:
        """A copy of the model as it is now, to generate with, look into or save."""
        loop = self._loop
        weights = loop.trainer.result.in_numpy().copy()
        saved = replace(loop.run.saved, weights=weights, training=None, metrics=[], snapshots=[])
        return Model(saved, f"step {self.step}")

    def log(self, **figures: float) -> None:
        """Add figures to this validation's row or, after a step, to the next one's."""
        for name, figure in figures.items():
            if name in self._loop.own_columns():
                raise ByhandError(f"The run logs {name} itself. Choose another name.")
            if not math.isfinite(figure):
                raise ByhandError(f"A logged figure must be finite, and {name} is {figure}.")
            self._logged[name] = float(figure)

    def stop(self) -> None:
        """End the run at this step, and keep its best model."""
        self._loop.stop_reason = "a callback asked for that"


class Callback:
    """Override either method. A plain function stands for `on_validation`."""

    def on_step(self, state: RunState) -> None:
        pass

    def on_validation(self, state: RunState) -> None:
        pass


Watcher: TypeAlias = Callback | Callable[[RunState], object]
Callbacks: TypeAlias = Iterable[Watcher]


def as_callbacks(callbacks: Callbacks) -> list[Watcher]:
    """From any number of callbacks and functions, or from one alone."""
    found = list(callbacks) if isinstance(callbacks, Iterable) else [callbacks]
    for given in found:
        if isinstance(given, type) or not (isinstance(given, Callback) or callable(given)):
            raise ByhandError(
                f"A callback is a function, or an instance of Callback, not {given!r:.60}."
            )
    return found


class CallbackRunner(Observer):
    """After an error in a callback, the run stops and saves as for Ctrl-C, so nothing is lost."""

    def __init__(self, callbacks: Callbacks) -> None:
        self.callbacks = as_callbacks(callbacks)
        self.logged: dict[str, float] = {}  # figures that are not yet in a row of the history
        self.error: Exception | None = None

    def stepped(self, loop: Loop) -> None:
        for callback in self.callbacks:
            if isinstance(callback, Callback):
                self.call(callback.on_step, loop)

    def validated(self, loop: Loop) -> None:
        self.write_logged(loop)
        for callback in self.callbacks:
            self.call(callback.on_validation if isinstance(callback, Callback) else callback, loop)
            self.write_logged(loop)  # the next callback sees it

    def write_logged(self, loop: Loop) -> None:
        loop.history[-1].update(self.logged)
        self.logged.clear()

    def call(self, method: Callable[[RunState], object], loop: Loop) -> None:
        if self.error:
            return
        try:
            method(RunState(loop, self.logged))
        except Exception as error:
            self.error, loop.signal = error, signal.SIGINT
