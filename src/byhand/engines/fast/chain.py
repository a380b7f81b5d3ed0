"""Replay kernel calls from machine code, with no Python between them.

A large model's weights push Python's objects out of the cache for every token. Fetching them
again, for each of some hundred calls, would take a fifth of the time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Indices, Kernel, adapter, kernel
from byhand.engines.fast.threads import MOST_WORDS, call_part, in_words

FUNCTION, CALLER, SIZE, HEADER = range(4)  # a call is these three words, and then its arguments


class Chain:
    def __init__(self) -> None:
        self.calls: list[tuple[Any, Sequence[Any]]] = []  # they keep the arrays alive
        self.pieces: list[Array] = []

    def add(self, function: Kernel, arguments: Sequence[Any]) -> None:
        version, words = function.version_for(arguments), np.empty(HEADER + MOST_WORDS, np.int64)
        pack = adapter(_pack, version, len(arguments)).version_for(())
        pack.unchecked(words, words[HEADER:], tuple(arguments))
        words[FUNCTION] = version.address
        self.pieces.append(words[: HEADER + words[SIZE]])
        self.calls.append((function, arguments))

    def __call__(self) -> None:
        if len(self.pieces) > 1:
            self.pieces = [np.concatenate(self.pieces)]
        if (done := run_calls(self.pieces[0])) < len(self.calls):
            for function, arguments in self.calls[done:]:  # from Python, the error is raised
                function(*arguments)


def _pack(header: Indices, words: Indices, arguments: tuple[Any, ...]) -> None:
    header[CALLER], header[SIZE] = in_words(words, arguments)


@kernel
def run_calls(words: Indices) -> int:
    """Returns how many came before the first that failed."""
    start, done = 0, 0
    while start < len(words):
        arguments = words.ctypes.data + 8 * (start + HEADER)
        if call_part(words[start + CALLER], words[start + FUNCTION], arguments, 0, 0):
            break
        start, done = start + HEADER + words[start + SIZE], done + 1
    return done
