"""What this computer has: cores, memory and speed."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np

CGROUP = Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    """The physical cores that this process may use, less a Mac's efficiency cores."""
    try:
        import psutil
    except ImportError:  # as in a browser, which has no threads
        return 1
    physical = _performance_cores() or psutil.cpu_count(logical=False) or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return max(1, round(min(physical, allowed, core_quota())))


def _performance_cores() -> int:
    """On a Mac that lists its kinds of core, and otherwise 0.

    Threads get equal shares of a batch, so one on an efficiency core would hold up the others.
    """
    if sys.platform != "darwin":
        return 0
    listing = subprocess.run(["/usr/sbin/sysctl", "hw"], capture_output=True, text=True).stdout
    values = dict(line.partition(": ")[::2] for line in listing.splitlines())
    levels = [f"hw.perflevel{level}" for level in range(int(values.get("hw.nperflevels", 0)))]
    if len(levels) > 1 and values.get(f"{levels[-1]}.name", "Efficiency") == "Efficiency":
        levels.pop()  # the levels run from the fastest to the slowest
    return sum(int(values[f"{level}.physicalcpu"]) for level in levels)


@cache
def core_quota() -> float:
    """The cores' worth of time that a container allows, in either version of Linux's cgroups."""
    older = _container_limit("cpu/cpu.cfs_quota_us") + _container_limit("cpu/cpu.cfs_period_us")
    limit = _container_limit("cpu.max") or older
    return limit[0] / limit[1] if len(limit) == 2 else math.inf


def free_memory() -> float:
    """In bytes, within a container's limit."""
    import psutil

    limits = _container_limit("memory.max") + _container_limit("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limits])


def _container_limit(name: str) -> list[int]:
    try:
        words = (CGROUP / name).read_text().split()
    except OSError:  # no container
        return []
    return list(map(int, words)) if all(map(str.isdigit, words)) else []  # not "max", or -1


@cache
def has_bfloat16() -> bool:
    """Whether the kernels may use AVX-512's bfloat16 dot product."""
    from llvmlite import binding

    # Numba's own setting comes first, because it decides what the kernels are compiled for.
    generic = "" if os.environ.get("NUMBA_CPU_NAME") == "generic" else None
    features = os.environ.get("NUMBA_CPU_FEATURES", generic)
    return "+avx512bf16" in (
        binding.get_host_cpu_features().flatten() if features is None else features
    )


def bfloat16_pays() -> bool:
    """AMD's cores do two bfloat16 products for one in float32. Intel's gain nothing."""
    from llvmlite import binding

    return has_bfloat16() and str(binding.get_host_cpu_name()).startswith("znver")


def matmul_speed(threads: float) -> float:
    """The float32 operations a second that so many threads reach together in matrix products.

    It is timed in a few milliseconds. A fraction of a thread is a share of a core.
    """
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    numpys_blas = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
    if blas.info() and numpys_blas != "accelerate":
        with blas.limit(limits=1):
            return threads * _products_speed(map, 1)
    # Apple's Accelerate cannot be held to one thread, and its matrix unit is shared by the cores.
    # One thread may already get all of it, so the threads are timed together.
    count = min(math.ceil(threads), cores())
    with ThreadPoolExecutor(count) as pool:
        return min(threads, 1) * _products_speed(pool.map, count, repeats=8)


def _products_speed(mapper: Callable[..., Iterable[None]], threads: int, repeats: int = 1) -> float:
    """The best of 8 timings. `repeats` products in each hide the cost of waking the threads."""
    side = 256
    matrix, seconds = np.ones((side, side), np.float32), []

    def multiply(thread: int) -> None:
        for _ in range(repeats):
            np.matmul(matrix, matrix)

    for _ in range(8):
        began = time.perf_counter()
        list(mapper(multiply, range(threads)))
        seconds.append(time.perf_counter() - began)
    return 2 * side**3 * repeats * threads / min(seconds)
