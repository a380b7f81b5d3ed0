"""Share one kernel call among the cores, as decoding with a large model needs.

Such a call lasts only microseconds, which is too short to wake a thread. The workers therefore
spin on some shared state for as long as calls keep coming, and then end. A kernel that can be
shared takes `part` and `parts` last. Its result never depends on which thread does which part.
"""

import threading
from typing import Any

import numpy as np

from byhand.arrays import CACHE_LINE, Array, aligned_zeros
from byhand.engines.fast.jit import Indices, adapter, helper, kernel, version_for
from byhand.engines.fast.threads import (
    add_atomically,
    call_part,
    on_stack,
    prefetch_address,
    read_atomically,
    write_atomically,
)
from byhand.runtime.thread_pool import cores_are_taken

SPINS = 20_000_000  # before an idle worker ends: some milliseconds
READ_AHEAD = 1 << 19  # bytes, which a core's own cache holds

# The state has a row for the job, one for its progress, and one for each thread's unclaimed parts.
# Rows are far enough apart for a write to one not to disturb a reader of another.
ROW = 16
CALLER, FUNCTION, ARGUMENTS, PARTS, NEXT_ADDRESS, NEXT_BYTES = range(6)
UNFINISHED, FAILED, UNCLAIMED = ROW, ROW + 1, 2 * ROW


class Workers:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.state = aligned_zeros(UNCLAIMED + threads * ROW, np.int64)
        self.started: dict[int, threading.Thread] = {}  # the caller is thread 0
        self.latest = np.zeros(4, np.int64)  # the job of the last product

    def wake(self) -> None:
        for index in range(1, self.threads):
            is_alive = index in self.started and self.started[index].is_alive()
            if not (is_alive or cores_are_taken()):
                arguments = self.state, index
                work = version_for(spin, arguments).checked  # any compiling is done here
                self.started[index] = threading.Thread(target=work, args=arguments)
                self.started[index].start()

    def job(self, function: Any, parts: int, *arguments: Any, reads: Array | None = None) -> Array:
        """What `run_job` needs to know: the kernel, its parts, and which weights are read next.

        A product names the weights that it `reads`. That completes the job of the product before,
        so in a replay the workers can fetch them while the first thread does what lies between.
        """
        self.wake()
        job = np.array([version_for(function, arguments).address, parts, 0, 0], np.int64)
        if reads is not None:
            self.latest[2:] = reads.ctypes.data, reads.nbytes
            self.latest = job
        return job

    def call(self, function: Any, parts: int, *arguments: Any) -> tuple[Any, ...]:
        """A kernel and its arguments, which do function(*arguments, part, parts) for each part."""
        job = self.job(function, parts, *arguments)
        launcher = adapter(_launch, version_for(function, arguments), len(arguments))
        return launcher, self.state, job, arguments


def _launch(state: Indices, job: Indices, arguments: tuple[Any, ...]) -> None:
    """It calls the job's kernel by address, so it compiles quickly."""
    run_job(state, job, on_stack(arguments))


@helper
def do_parts(state: Indices, thread: int) -> tuple[int, int]:
    """Claim this thread's own parts, and then any that others have left.

    Returns the address and the size of its share of the weights that are read next.
    """
    threads, done, failed, ahead = (len(state) - UNCLAIMED) // ROW, 0, 0, (0, 0)
    for turn in range(threads):
        owner = (thread + turn) % threads
        counter = UNCLAIMED + owner * ROW
        while turn == 0 or read_atomically(state, counter) > 0:
            left = add_atomically(state, counter, -1)
            if left <= 0:
                break
            # The job cannot change until this thread has reported its parts.
            parts, ahead = state[PARTS], (state[NEXT_ADDRESS], state[NEXT_BYTES])
            part = parts * (owner + 1) // threads - left
            failed += call_part(state[CALLER], state[FUNCTION], state[ARGUMENTS], part, parts)
            done += 1
    if failed:
        add_atomically(state, FAILED, 1)
    if done:
        add_atomically(state, UNFINISHED, -done)
    size = ahead[1] // threads
    return ahead[0] + thread * size, min(size, READ_AHEAD)


@kernel
def spin(state: Indices, thread: int) -> None:
    waited, address, size = 0, 0, 0
    while waited < SPINS:
        waited += 1
        if read_atomically(state, UNCLAIMED + thread * ROW) > 0:
            (start, count), waited = do_parts(state, thread), 0
            if count:  # other jobs come between the products
                address, size = start, count
        elif size > 0:
            prefetch_address(address)
            address, size = address + CACHE_LINE, size - CACHE_LINE


@helper
def run_job(state: Indices, job: Indices, arguments: tuple[int, int]) -> None:
    """This thread does the parts that no worker takes."""
    threads, parts = (len(state) - UNCLAIMED) // ROW, job[1]
    state[CALLER], state[ARGUMENTS] = arguments
    state[FUNCTION], state[PARTS] = job[0], parts
    state[NEXT_ADDRESS], state[NEXT_BYTES] = job[2], job[3]
    state[UNFINISHED], state[FAILED] = parts, 0
    for thread in range(threads):
        own = parts * (thread + 1) // threads - parts * thread // threads
        write_atomically(state, UNCLAIMED + thread * ROW, own)
    address, size = do_parts(state, 0)
    fetched = 0
    while fetched < min(size, 4096) or read_atomically(state, UNFINISHED) > 0:
        if fetched < size:
            prefetch_address(address + fetched)
            fetched += CACHE_LINE
    if state[FAILED]:
        raise MemoryError  # a shared kernel raises nothing else
