"""The run that is in progress. It belongs to the studio, and not to any page."""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from byhand.errors import ByhandError
from byhand.model.transformer import Block
from byhand.options import TrainOptions
from byhand.settings import given
from byhand.store.folder import block_argument
from byhand.studio.worker import Update
from byhand.ui.progress import Status
from byhand.ui.text import note
from byhand.ui.web.report import RunReport

MOST_POINTS = 600  # of the curve of batch losses

State = Literal["starting", "training", "stopping", "stopped", "finished", "failed"]


class Job:
    """A worker process, and what it has reported so far."""

    def __init__(self, name: str, keywords: Mapping[str, object]) -> None:
        self.name = name
        self.notes: list[str] = []
        self.curve: list[Status] = []
        self.status: Status | None = None
        self.sample: tuple[int, str] | None = None  # a step, and what the model wrote then
        self.report: RunReport | None = None
        self.error: str | None = None
        self.stopping = False
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "byhand.studio.worker", json.dumps(keywords)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # A Ctrl-C in the terminal is for the studio, which then stops the run in good order.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self.listener = threading.Thread(target=self.listen, daemon=True)
        self.listener.start()

    def listen(self) -> None:
        assert self.process.stdout
        with self.process:
            for line in self.process.stdout:
                with suppress(msgspec.DecodeError):  # a line that a crash cut off, or with a NaN
                    self.hear(msgspec.json.decode(line, type=Update))
        if self.process.returncode and not (self.error or self.stopping):
            self.error = (
                f"Training ended abruptly, with exit code {self.process.returncode}. The computer "
                "may have run out of memory. The terminal has any details."
            )

    def hear(self, update: Update) -> None:
        self.report, self.error = update.report or self.report, update.error
        if update.note:
            self.notes.append(update.note)
        if status := update.status:
            self.status = status
            self.extend_curve(status)
            if update.sample:
                self.sample = status.step, update.sample

    def extend_curve(self, point: Status) -> None:
        """The points grow further apart as the run goes on, so their number is bounded."""
        curve = self.curve
        if curve and point.seconds - curve[-1].seconds <= point.seconds / MOST_POINTS:
            return
        if len(curve) > 2 * MOST_POINTS:
            curve = curve[::2]
        self.curve = [*curve, point]  # a new list, because an answer may be reading the old one

    @property
    def is_running(self) -> bool:
        return self.listener.is_alive()

    @property
    def state(self) -> State:
        if self.stopping:
            return "stopping"
        return "training" if self.status else "starting"

    def stop(self) -> None:
        assert self.process.stdin
        self.stopping = True
        self.process.stdin.close()


class Jobs:
    """One run at a time, because a run takes every core."""

    def __init__(self) -> None:
        self.latest: Job | None = None
        self.lock = threading.Lock()

    @property
    def running(self) -> Job | None:
        return self.latest if self.latest and self.latest.is_running else None

    def start(self, out: Path, options: TrainOptions, block: type[Block], resume: bool) -> None:
        keywords = {"out": str(out), "block": block_argument(block), "resume": resume}
        with self.lock:
            if job := self.running:
                raise ByhandError(f"{job.name} is still training. Stop it, or wait for it.")
            self.latest = Job(out.name, given(options) | keywords)

    def close(self) -> None:
        if job := self.running:
            job.stop()
            note(f"Saving {job.name}. Its page in the studio can resume it.")
            job.listener.join()
