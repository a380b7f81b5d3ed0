"""Save a run now and then, with all that it needs to go on, and bring that back."""

from byhand.arrays import Array, Weights
from byhand.errors import ByhandError
from byhand.store import folder as store
from byhand.store.atomic import WRITTEN, Cleared
from byhand.training.clock import Clock
from byhand.training.trainer import Trainer

SAVE_EVERY = 10.0  # seconds, or longer if saving would take more than a twentieth of the time
WRITING_SPEED = 100e6  # numbers a second, roughly


class Checkpoints:
    def __init__(self, out: Cleared | None, trainer: Trainer, clock: Clock) -> None:
        self.clock = clock
        self.out, self.group, optimizer = out, trainer.group, trainer.optimizer
        self.state = {
            "weights": trainer.weights.trainable(),
            "mean": optimizer.mean,
            "square": optimizer.square,
        }
        if trainer.config.average:
            self.state["average"] = trainer.result.trainable()
        self.final_save_takes = len(trainer.weights.flat) / WRITING_SPEED  # without that state
        self.wait_after((1 + len(self.state)) * self.final_save_takes)

    def wait_after(self, duration: float) -> None:
        self.next_save = self.clock.spent() + max(SAVE_EVERY, 20 * duration)

    def is_due(self) -> bool:
        return self.clock.spent() > self.next_save

    def save(self, saved: store.SavedModel, finished: bool) -> None:
        began = self.clock.spent()
        try:
            if self.out:
                store.save(self.out, saved, None if finished else _by_name(self.state))
        except OSError as error:
            raise ByhandError(
                f"Could not save to {self.out}: {error.strerror}. Any earlier checkpoint there is "
                "whole, and --resume goes on from it."
            ) from error
        finally:
            self.wait_after(self.clock.spent() - began)

    def restore(self) -> None:
        self.group.on_main(self.read)
        for weights in self.state.values():
            self.group.broadcast(weights.flat)

    def read(self) -> None:
        out = self.out
        assert out is not None
        if not (out / store.RESUME).exists() and not (out / WRITTEN).exists():
            raise ByhandError(f"{out} is a copy of a model, and not a run. Use --from {out}.")
        copies = {kind: weights.in_numpy() for kind, weights in self.state.items()}
        store.load_resume(out, _by_name(copies))
        for kind, weights in self.state.items():
            weights.assign(copies[kind])


def _by_name(state: dict[str, Weights]) -> dict[str, Array]:
    return {f"{kind}/{name}": x for kind in state for name, x in state[kind].in_numpy().items()}
