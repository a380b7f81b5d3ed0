"""Kernels are compiled at their first use. The user is told, and no time budget counts it."""

from collections.abc import Callable

seconds = 0.0  # that this process has spent compiling
notify: Callable[[str], None] | None = None  # of the latest caller to load the fast engine
_announced = False


def announce(message: str) -> None:
    """Once in a process."""
    global _announced
    if notify and not _announced:
        _announced = True
        notify(message)
