"""The process in which a run trains, so that it neither slows nor endangers the server.

Its argument is the keywords of `byhand.train`, as JSON. It writes each `Update` as a line of JSON.
When its input is closed, it stops and saves. So it does that even if the studio is killed, and on
Windows, where one process cannot send another a Ctrl-C.
"""

import _thread
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from byhand.api.train import train
from byhand.errors import ByhandError
from byhand.training.loop import Loop
from byhand.ui.progress import Display, Status
from byhand.ui.web.report import RunReport


@dataclass
class Update:
    note: str | None = None
    status: Status | None = None
    sample: str | None = None
    report: RunReport | None = None
    error: str | None = None


class Reporter(Display):
    frame_every, sample_every = 0.25, 1.0

    def __init__(self, name: str, output: int) -> None:
        self.name, self.output = name, output
        self.stopping = False
        self.next_report = 0.0
        self.reported = 0  # validations

    def send(self, update: Update) -> None:
        line = msgspec.json.encode(update) + b"\n"
        with suppress(OSError):  # the studio has gone, and the run must still be saved
            while line:
                line = line[os.write(self.output, line) :]

    def note(self, message: str) -> None:
        self.send(Update(note=message.encode(errors="backslashreplace").decode()))

    def stepped(self, loop: Loop) -> None:
        if self.stopping:
            loop.signal = signal.SIGINT
        super().stepped(loop)

    def show(self, loop: Loop, status: Status) -> None:
        self.send(Update(status=status, sample=self.sample(loop), report=self.report(loop)))

    def report(self, loop: Loop) -> RunReport | None:
        """If there has been a validation since the last one."""
        began = time.monotonic()
        if len(loop.history) == self.reported or began < self.next_report:
            return None
        report, self.reported = RunReport.of(self.name, loop.run.described()), len(loop.history)
        self.next_report = began + 100 * (time.monotonic() - began)  # at most 1% of the time
        return report


def main() -> None:
    keywords = json.loads(sys.argv[1])
    # The pipes are taken off the standard streams. A library may print, and on Windows a thread
    # that waits on standard input blocks the loading of libraries.
    stop_pipe, reporter = os.dup(0), Reporter(keywords["out"], os.dup(1))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def stop_when_told() -> None:
        os.read(stop_pipe, 1)
        reporter.stopping = True
        _thread.interrupt_main()  # which also ends the reading of the data

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        threading.Thread(target=stop_when_told, daemon=True).start()
        try:
            train(**keywords, progress=reporter)
        except ByhandError as error:
            reporter.send(Update(error=str(error)))
        except MemoryError:
            reporter.send(Update(error="Out of memory. Use a smaller model, or a shorter context."))
        signal.signal(signal.SIGINT, signal.SIG_IGN)


if __name__ == "__main__":
    main()
