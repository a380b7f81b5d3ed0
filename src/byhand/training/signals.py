"""Stop a run between two steps, and never inside one."""

import signal
import threading


class DeferredSignals:
    """While it is open, the first Ctrl-C or SIGTERM is only noted. A second acts at once."""

    received = 0

    def __enter__(self) -> None:
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        self.earlier = {number: signal.signal(number, self.note) for number in numbers}

    def note(self, number: int, frame: object) -> None:
        self.received = number
        self.__exit__()

    def __exit__(self, *exception: object) -> None:
        for number, handler in self.earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
