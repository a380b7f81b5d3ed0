"""A thread for each core. NumPy and the kernels release the GIL, so the threads run together."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


class Workers:
    """Runs a job once for each worker. The calling thread is worker 0.

    While it is open, BLAS keeps to one thread: for matrices this small, a share of the batch for
    each core is faster than a share of each product.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.jobs: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(1, count)]
        self.results: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(1, count)]

    def __enter__(self) -> Workers:
        self.stack = ExitStack()
        self.stack.enter_context(threadpool_limits(1, "blas"))
        for worker, jobs in enumerate(self.jobs, 1):
            context = contextvars.copy_context()  # NumPy keeps its error settings there
            threading.Thread(target=context.run, args=(self.serve, worker), daemon=True).start()
            self.stack.callback(jobs.put, None)
        return self

    def __exit__(self, *exception: object) -> None:
        self.stack.close()

    def run(self, job: Callable[[int], Result]) -> list[Result]:
        """[job(0), job(1), …], computed at the same time."""
        for jobs in self.jobs:
            jobs.put(job)
        outcomes = [_attempt(job, 0), *(results.get() for results in self.results)]
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def serve(self, worker: int) -> None:
        for job in iter(self.jobs[worker - 1].get, None):
            self.results[worker - 1].put(_attempt(job, worker))


def _attempt(job: Callable[[int], Any], worker: int) -> Any:
    try:
        return job(worker)
    except Exception as error:
        return error
