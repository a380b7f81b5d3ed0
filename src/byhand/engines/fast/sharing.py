"""A tape that shares its kernel calls among the cores, for the forward pass of a large model.

Training needs none of this, since each core has its own part of the batch.
"""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

from byhand.arrays import Array, Weights
from byhand.engines.engine import FITS_IN_CACHE
from byhand.engines.fast.blocked import Packings
from byhand.engines.fast.chain import Chain
from byhand.engines.fast.jit import Kernel
from byhand.engines.fast.replay import Call, ReplayingTape
from byhand.engines.fast.workers import Workers
from byhand.engines.ops import Replayer, Tensor
from byhand.runtime.thread_pool import threads_allowed


class SharingTape(ReplayingTape):
    bfloat16 = False  # whether products may round their factors to it, as in mixed precision

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.large = weights.size > FITS_IN_CACHE
        # Whether the latest product went to the workers. If it went to BLAS, that has threads of
        # its own, and the two would compete.
        self.sharing = False

    @cached_property
    def packings(self) -> Packings:
        return Packings()

    @cached_property
    def workers(self) -> Workers:
        return Workers(threads_allowed() if self.large else 1)

    def share(self, function: Callable[..., Any], most_parts: int, *arguments: Any) -> None:
        """Run function(*arguments, part, parts) for each part, on all the cores if that pays."""
        parts = min(most_parts, self.workers.threads) if self.sharing and not self.learning else 1
        self.run_in_parts(function, parts, *arguments)

    def run_in_parts(self, function: Callable[..., Any], parts: int, *arguments: Any) -> None:
        if parts > 1:
            self.run(*self.workers.call(function, parts, *arguments))
        else:
            self.run(function, *arguments, 0, 1)

    def record(self, calls: list[Call], function: Callable[..., Any], arguments: list[Any]) -> None:
        if self.learning or not (self.large and isinstance(function, Kernel)):
            super().record(calls, function, arguments)
            return
        if not (calls and isinstance(chain := calls[-1][0], Chain)):
            chain = Chain()
            calls.append((chain, []))
        chain.add(function, arguments)

    def replayer(self, keys_vary: bool) -> Replayer:
        replay = super().replayer(keys_vary)

        def with_workers(key: Hashable, arrays: list[Array], run: Callable[[], Tensor]) -> Tensor:
            if self.sharing:
                self.workers.wake()
            return replay(key, arrays, run)

        return with_workers if self.large else replay
