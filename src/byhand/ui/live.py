"""The live view of a run: progress, speed, the falling loss and a sample."""

import time
from statistics import fmean
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from byhand.training.loop import Loop
from byhand.ui.chart import Curve, chart
from byhand.ui.progress import LOSSES, Display, Status, scores, speed
from byhand.ui.text import printable

COLOURS = {"train_loss": "cyan", "answer_loss": "green"}  # the loss that chooses is magenta
SAMPLE_LINES = 4


class LiveDisplay(Display):
    frame_every, sample_every = 0.2, 2.0

    def __init__(self, console: Console, at_least: float) -> None:
        self.console, self.at_least = console, at_least
        self.text = ""

    def begin(self, loop: Loop) -> None:
        super().begin(loop)
        self.curve = _points(loop, "train_loss")
        self.recent: list[float] = []  # the losses since the curve's last point
        self.last_sample -= self.sample_every / 2

    def stepped(self, loop: Loop) -> None:
        self.recent.append(loop.loss)
        if len(self.recent) > loop.progress.step / 100:  # a point is the mean of 1% of the steps
            self.curve.append((loop.progress.step, fmean(self.recent)))
            self.recent = []
        if self.at_least:
            time.sleep(self.at_least / loop.record.config.steps)
        self.text = self.sample(loop) or self.text
        super().stepped(loop)

    def frame(self, loop: Loop, status: Status) -> Group:
        width = min(self.console.width, 100)
        height = max(4, min(10, self.console.height - SAMPLE_LINES - 9))
        bar = ProgressBar(status.steps, status.step, width=max(5, min(30, width - 66)))
        count = f"step {status.step:,} of {'' if status.fixed else 'about '}{status.steps:,}"
        header = Table.grid(padding=(0, 2))
        header.add_row(bar, Text(f"{count}  {speed(loop, status)}"))

        if "seen_accuracy" in loop.history[-1]:  # accuracy tells more than loss
            seen = Curve("seen", "cyan", _points(loop, "seen_accuracy", 100))
            unseen = Curve("unseen", "magenta", _points(loop, "unseen_accuracy", 100))
            picture = chart([seen, unseen], status.steps, width, height, per_cent=True)
            validation = loop.history[-1]["held_back_loss"]
            picture.append(f"loss {loop.loss:.3f}, validation {validation:.3f}", "dim")
        else:
            curves = [Curve(LOSSES["train_loss"], COLOURS["train_loss"], self.curve)]
            for name in loop.run.validation_sets:
                curves.append(
                    Curve(LOSSES[name], COLOURS.get(name, "magenta"), _points(loop, name))
                )
            picture = chart(curves, status.steps, width, height).append(scores(loop), "bold")

        lines = [line for line in printable(self.text).expandtabs(4).split("\n") if line.strip()]
        if lines:  # always as many, so that the frame keeps its height
            lines = (lines + [""] * SAMPLE_LINES)[:SAMPLE_LINES]
        sample = [Text(f"  {line}", "italic", no_wrap=True, overflow="ellipsis") for line in lines]
        return Group(header, picture, Text(), *sample)


def _points(loop: Loop, name: str, scale: float = 1) -> list[tuple[int, float]]:
    return [(int(row["step"]), scale * row[name]) for row in loop.history if name in row]


class TerminalDisplay(LiveDisplay):
    def __init__(self, at_least: float) -> None:
        super().__init__(Console(stderr=True), at_least)
        self.live = Live(console=self.console, auto_refresh=False, redirect_stdout=False)

    def show(self, loop: Loop, status: Status) -> None:
        self.live.start()
        self.live.update(self.frame(loop, status), refresh=True)

    def end(self, loop: Loop) -> None:
        self.live.stop()


class NotebookDisplay(LiveDisplay):
    frame_every = 0.5

    def __init__(self, at_least: float) -> None:
        super().__init__(Console(width=100, height=40), at_least)
        self.handle: Any = None

    def note(self, message: str) -> None:
        print(printable(message))  # a notebook shows stderr as an error

    def show(self, loop: Loop, status: Status) -> None:
        from IPython.display import display
        from rich.padding import Padding

        page = Padding(self.frame(loop, status))  # unlike a Group, it can draw itself as HTML
        if self.handle:
            self.handle.update(page)
        else:
            self.handle = display(page, display_id=True)
