"""Logs for TensorBoard, in RUN/tensorboard."""

import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from byhand.errors import ByhandError
from byhand.store.folder import MetricsRow
from byhand.training.loop import Loop, Observer

FOLDER, SUFFIX = "tensorboard", ".byhand"
LOG_EVERY = 10  # steps, over which the batches' losses are averaged
TAGS = {
    "held_back_loss": "validation/loss",
    "train_loss": "train/loss",
    "lr": "train/learning_rate",
    "tokens": "train/tokens",
    "seconds": "train/seconds",
}


def need_tensorboardx() -> None:
    if not find_spec("tensorboardX"):
        raise ByhandError("--tensorboard needs tensorboardX. Install it: pip install tensorboardX")


class TensorBoard(Observer):
    """It writes only for a run that asks, but clears the logs of any run that is overwritten."""

    writer: Any = None

    def begin(self, loop: Loop) -> None:
        assert loop.out
        folder, step = loop.out.absolute() / FOLDER, loop.progress.step
        earlier = list(folder.glob(f"events.out.tfevents.*{SUFFIX}"))
        if not step:
            for file in earlier:
                file.unlink()
        if not loop.record.options.tensorboard:
            return
        # SummaryWriter's own thread would die on a full disk, and then hold up training for ever.
        began = time.monotonic()
        from tensorboardX.event_file_writer import EventsWriter

        loop.clock.spent(skipping=time.monotonic() - began)  # it may import PyTorch
        folder.mkdir(exist_ok=True)
        self.writer = EventsWriter(str(folder / "events"), f".{step:012}{SUFFIX}")
        self.losses: list[float] = []
        if step and earlier:  # TensorBoard drops what a killed run logged after its checkpoint
            self.write(loop, step=step + 1, session_log={"status": "START"})
        else:
            for row in loop.history:
                self.write_row(loop, row)

    def stepped(self, loop: Loop) -> None:
        if self.writer:
            self.losses.append(loop.loss)
            if loop.progress.step % LOG_EVERY == 0:
                mean, self.losses = sum(self.losses) / len(self.losses), []
                self.write_scalars(loop, loop.progress.step, {"train/batch_loss": mean})

    def validated(self, loop: Loop) -> None:
        if self.writer:
            self.write_row(loop, loop.history[-1])

    def write_row(self, loop: Loop, row: MetricsRow) -> None:
        scalars = {TAGS.get(x, f"validation/{x}"): row[x] for x in row if x != "step"}
        if per_character := loop.record.data.tokens_per_character:
            scalars["validation/loss_per_char"] = row["held_back_loss"] * per_character
        self.write_scalars(loop, int(row["step"]), scalars)

    def write_scalars(self, loop: Loop, step: int, scalars: Mapping[str, float]) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self.write(loop, step=step, summary={"value": values})

    def write(self, loop: Loop, **event: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        try:
            if self.writer:
                self.writer.write_event(Event(wall_time=time.time(), **event))
                self.writer.flush()
        except OSError as error:
            loop.observer.note(f"TensorBoard's log ends here, but training goes on: {error}")
            self.end(loop)

    def end(self, loop: Loop) -> None:
        if self.writer:
            with suppress(OSError):
                self.writer.close()
            self.writer = None
