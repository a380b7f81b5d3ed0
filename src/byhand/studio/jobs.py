"""The run that is in progress. It belongs to the studio, and not to any page."""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import msgspec

from byhand.errors import ByhandError
from byhand.studio.worker import Pace, Update
from byhand.ui.text import note
from byhand.ui.web.report import RunReport

MOST_POINTS = 600  # of the curve of batch losses

State = Literal["starting", "training", "stopping", "stopped", "finished", "failed"]


class Job:
    """A worker process, and what it has reported so far."""

    def __init__(self, name: str, keywords: Mapping[str, object]) -> None:
        self.name = name
        self.notes: list[str] = []
        self.curve: list[Pace] = []
        self.pace: Pace | None = None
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
        if pace := update.pace:
            self.pace, curve = pace, self.curve
            if not curve or pace.seconds - curve[-1].seconds > pace.seconds / MOST_POINTS:
                self.curve = [*(curve[::2] if len(curve) > 2 * MOST_POINTS else curve), pace]
            if update.sample:
                self.sample = pace.step, update.sample

    @property
    def is_running(self) -> bool:
        return self.listener.is_alive()

    @property
    def state(self) -> State:
        return "stopping" if self.stopping else "training" if self.pace else "starting"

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

    def start(self, name: str, keywords: Mapping[str, object]) -> None:
        with self.lock:
            if job := self.running:
                raise ByhandError(f"{job.name} is still training. Stop it, or wait for it.")
            self.latest = Job(name, keywords)

    def close(self) -> None:
        if job := self.running:
            job.stop()
            note(f"Saving {job.name}. Its page in the studio can resume it.")
            job.listener.join()
