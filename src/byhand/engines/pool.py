"""Engines to run one model with: one at a time, or one for each core."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TypeVar

import numpy as np

from byhand.arrays import Weights
from byhand.engines.engine import Engine
from byhand.engines.loading import load_engine, quickest_engine
from byhand.runtime.hardware import core_quota, cores
from byhand.runtime.thread_pool import ThreadPool, limit_blas, stop_if_cancelled

Item = TypeVar("Item")
Result = TypeVar("Result")


class Engines:
    """An engine for each thread of a pool that is open already, as in training."""

    def __init__(self, engines: Sequence[Engine], pool: ThreadPool) -> None:
        self.engines, self.pool, self.threads = engines, pool, pool.count

    @contextmanager
    def lend(self, tokens: float = 0, passes: int = 1) -> Iterator[Engine]:
        """An engine for a job of so many tokens, read in so many forward passes."""
        yield self.engines[0]

    def map(
        self,
        job: Callable[[Engine, Item], Result],
        items: Sequence[Item],
        tokens: int = 0,
        passes: int = 1,
    ) -> list[Result]:
        """job(engine, item) for each item, in order. Each thread takes the next that is left."""
        waiting, results = enumerate(items), {}

        def work(thread: int) -> None:
            for index, item in waiting:
                stop_if_cancelled()
                results[index] = job(self.engines[thread], item)

        self.pool.run(work)
        return [results[index] for index in range(len(items))]


class EnginePool(Engines):
    """Lends each caller an engine of its own, so any number of threads may use one model.

    Without a `name`, each job gets the quickest kind.
    """

    def __init__(
        self,
        weights: Weights,
        layers: int,
        notify: Callable[[str], None],
        name: str | None = None,
        device: str = "cpu",
    ) -> None:
        self.weights, self.layers, self.notify = weights, layers, notify
        self.name, self.device = "fast" if weights.is_int8 else name, device
        self.threads = 1 if name == "torch" else cores()  # PyTorch has its own threads
        self.kinds: dict[str, type[Engine]] = {}  # loading makes classes, which only `gc` frees
        self.idle: list[Engine] = []  # fast engines, with memory that has been touched already
        self.copy: Weights | None = None  # for an engine that cannot read them in place: a GPU's
        self.checksum = 0  # of the weights when they were copied

    @contextmanager
    def lend(self, tokens: float = 0, passes: int = 1) -> Iterator[Engine]:
        name = self.name or self.quickest(tokens, passes)
        if (kind := self.kinds.get(name)) is None:
            kind = self.kinds[name] = load_engine(name, self.notify, device=self.device)
        with self.weights.lock:
            weights = self.weights_for(kind)
            self.idle = [x for x in self.idle if name != "fast" or x.reads(weights)]
            engine = self.idle.pop() if name == "fast" and self.idle else kind(weights)
        engine.begin_pass(named=False)  # so that it refuses any result of its last job
        # BLAS heeds the process's affinity by itself, but not a container's quota.
        with limit_blas(cores()) if core_quota() < math.inf else nullcontext():
            try:
                yield engine
            except GeneratorExit:  # a stream that was not read to its end leaves the engine sound
                self.take_back(name, engine)
                raise
        self.take_back(name, engine)

    def take_back(self, name: str, engine: Engine) -> None:
        if name == "fast":
            with self.weights.lock:
                self.idle.append(engine)

    def map(
        self,
        job: Callable[[Engine, Item], Result],
        items: Sequence[Item],
        tokens: int = 0,
        passes: int = 1,
    ) -> list[Result]:
        with ExitStack() as lent:
            if len(items) < self.threads or self.threads == 1:  # BLAS shares out the work
                engine = lent.enter_context(self.lend(tokens, passes))
                return [job(engine, item) for item in items]
            engines = [lent.enter_context(self.lend(tokens, passes)) for _ in range(self.threads)]
            return Engines(engines, lent.enter_context(ThreadPool(self.threads))).map(job, items)

    def weights_for(self, kind: type[Engine]) -> Weights:
        """The weights themselves, or a float32 copy that is made again only when they change."""
        if kind.reads_in_place(self.weights):
            return self.weights
        checksum = self.weights.checksum()  # users may write into the arrays at any time
        if self.copy is None or checksum != self.checksum:
            self.copy = None  # free the old one first
            float32 = self.weights.flat.dtype == np.float32
            self.copy = kind.adopt(self.weights if float32 else self.weights.copy(np.float32))
            self.checksum = checksum
        return self.copy

    def quickest(self, tokens: float, passes: int) -> str:
        if any(parameter.storage == "bfloat16" for parameter in self.weights.parameters):
            return "fast"  # the others would first have to widen it
        if self.weights.size < 10_000:
            return "plain"
        on_plain = tokens * self.weights.size / 20e9 + passes * self.layers * 100e-6  # seconds
        return quickest_engine(on_plain)
