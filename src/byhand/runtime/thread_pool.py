"""A thread for each core. NumPy and the kernels release the GIL, so the threads run together."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from byhand.runtime.hardware import cores

Result = TypeVar("Result")

WORTH_WAKING = 200_000  # numbers; fewer are done before another thread is awake

# BLAS has one thread count for the whole process, so calls that overlap must share one record.
_lock = threading.RLock()
_limits: list[int] = []  # of the calls in progress
_original: dict[Any, int] = {}  # each library's thread count before the first of them


@cache  # finding them takes milliseconds
def blas_libraries() -> list[Any]:
    try:
        from threadpoolctl import ThreadpoolController
    except ImportError:  # as in a browser, which has no threads
        return []
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _blas_threads() -> dict[Any, int]:
    libraries = blas_libraries()
    return dict(_original) if _limits else {library: library.num_threads for library in libraries}


@contextmanager
def limit_blas(threads: int) -> Iterator[None]:
    """The lowest limit in progress applies. The last to end restores the process's own setting."""

    def apply() -> None:
        for library, original in _original.items():
            library.set_num_threads(min([original, *_limits]))
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()  # or threadpoolctl would ignore other threads

    with _lock:
        _original.update(_blas_threads())
        _limits.append(threads)
    try:
        with _lock:
            apply()
        yield
    finally:
        with _lock:
            _limits.remove(threads)
            apply()


def threads_allowed() -> int:
    """The cores, or as few as the process has told BLAS to use."""
    with _lock:
        return min([cores(), *_blas_threads().values()])


def cores_are_taken() -> bool:
    """Whether a thread pool is open, so that further threads would only compete with it."""
    return 1 in _limits


class CancelledError(Exception):
    """Ends a thread's job after Ctrl-C, or after another thread's error."""


_pool: ContextVar[ThreadPool | None] = ContextVar("pool", default=None)


def stop_if_cancelled() -> None:
    """A long job calls this between its steps."""
    if (pool := _pool.get()) and pool.cancelled:
        raise CancelledError


class ThreadPool:
    """Runs a job once in each of its threads. The calling thread is thread 0.

    While it is open, BLAS keeps to one thread: for matrices this small, a share of the batch for
    each core is faster than a share of each product.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.queues: list[SimpleQueue[Any]] = []
        self.cancelled = False

    def __enter__(self) -> ThreadPool:
        self.queues = [SimpleQueue() for _ in range(1, self.count)]
        with ExitStack() as stack:
            stack.enter_context(limit_blas(1))
            for index, queue in enumerate(self.queues, 1):
                context = copy_context()  # NumPy keeps its error settings there
                arguments = self.serve, index, queue
                thread = threading.Thread(target=context.run, args=arguments, daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(queue.put, None)
            self.stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stack.close()

    def run(self, job: Callable[[int], Result], work: float = math.inf) -> list[Result]:
        """[job(0), job(1), …], at the same time. `work` is about how many numbers they go over.

        After an error or Ctrl-C in any thread, the other jobs are cancelled.
        """
        if work < WORTH_WAKING:
            return [job(index) for index in range(self.count)]
        finished: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        self.cancelled, token = False, _pool.set(self)
        try:
            for queue in self.queues:
                queue.put((job, finished))
            outcomes = dict([(0, self.attempt(job, 0)), *(finished.get() for _ in self.queues)])
        except BaseException:  # Ctrl-C while waiting; closing the pool joins the threads
            self.cancelled = True
            raise
        finally:
            _pool.reset(token)
        errors = [x for x in outcomes.values() if isinstance(x, BaseException)]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, CancelledError))
        return [outcomes[index] for index in range(self.count)]

    def serve(self, index: int, queue: SimpleQueue[Any]) -> None:
        _pool.set(self)
        for job, finished in iter(queue.get, None):
            finished.put((index, self.attempt(job, index)))
            del job, finished  # an idle thread must not keep the last batch alive

    def attempt(self, job: Callable[[int], Any], index: int) -> Any:
        try:
            return job(index)
        except BaseException as error:
            self.cancelled = True
            return error
