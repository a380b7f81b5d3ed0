"""What this computer has: cores, memory and speed."""

import math
import os
import time
from functools import cache
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits


@cache
def cores() -> int:
    """The physical cores that this process may use."""
    import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    quota, period = _container_limit("cpu.max") or (math.inf, 1)
    return max(1, round(min(psutil.cpu_count(logical=False) or 1, allowed, quota / period)))


def free_memory() -> float:
    import psutil

    return min([psutil.virtual_memory().available, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # no container, or "max"
        return []


@cache
def has_bfloat16() -> bool:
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


def core_speed() -> float:
    """Operations a second in one core's float32 matrix products, timed in a few milliseconds."""
    side = 256
    x, seconds = np.ones((side, side), np.float32), []
    with threadpool_limits(1, "blas"):
        for _ in range(8):
            began = time.perf_counter()
            x @ x
            seconds.append(time.perf_counter() - began)
    return 2 * side**3 / min(seconds)
