"""Choose how to show a run: in a notebook, in a terminal, or as plain lines."""

import sys

from byhand.training.loop import Observer
from byhand.ui.progress import Lines


def observer_for_this_place(wanted: bool, at_least: float = 0.0) -> Observer:
    """A live view slows the run to last `at_least` so many seconds."""
    if not wanted:
        return Observer()
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        from byhand.ui.live import NotebookDisplay

        return NotebookDisplay(at_least)
    if sys.stderr.isatty():
        from byhand.ui.live import TerminalDisplay

        if (display := TerminalDisplay(at_least)).console.is_interactive:
            return display
    return Lines()
