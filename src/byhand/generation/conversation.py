"""Keep a chat's KV cache from one turn to the next."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile

from byhand.arrays import Weights
from byhand.generation.decoder import Decoder


class ChatCache:
    """The decoder of a model's latest turn, for a prompt that begins with the same tokens.

    It serves only the same kind of engine and the same weights, and no model with the user's code.
    """

    def __init__(self, weights: Weights) -> None:
        self.weights, self.lock = weights, threading.Lock()
        self.latest: dict[tuple[str, int], Decoder] = {}  # by the engine's kind and the checksum

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.weights,)

    @contextmanager
    def resumed(self, decoder: Decoder, prompt: list[int]) -> Iterator[list[int]]:
        """Gives a new decoder what is known of a prompt, and yields the rest. Then keeps it."""
        if not decoder.own_code.allows_replay or len(prompt) > decoder.model.config.context:
            yield prompt
            return
        key, known = (type(decoder.ops).__name__, self.weights.checksum()), 0
        with self.lock:
            earlier, self.latest = self.latest.get(key), {}
        if earlier:
            # At least two tokens are left, since a lone one would go through another kernel.
            pairs = zip(earlier.ids(0), prompt[:-2], strict=False)
            known = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
            decoder.take_over(earlier)
            decoder.truncate([known])
        del earlier  # with its replay's memory
        try:
            yield prompt[known:]
        except GeneratorExit:  # a reply that was not read to its end
            self.keep(key, decoder, prompt)
            raise
        self.keep(key, decoder, prompt)

    def keep(self, key: tuple[str, int], decoder: Decoder, prompt: list[int]) -> None:
        if decoder.ids(0)[: len(prompt)] != prompt:  # the reply overflowed the context
            return
        if self.weights.is_int8:
            # Rounding would magnify the last bits by which a reply's keys differ from a prefill's.
            # The next reply would then depend on whether the cache had been kept.
            decoder.truncate([len(prompt)])
        self.latest = {key: decoder}
