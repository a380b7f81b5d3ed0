import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

from byhand.runtime import hardware

THREADS = """
import os, pathlib, sys
if sys.argv[1:]: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from byhand.arrays import Weights
from byhand.engines.pool import EnginePool
from byhand.runtime import hardware, thread_pool
hardware.CGROUP = pathlib.Path()
with EnginePool(Weights([]), 1, print).lend():
    blas = max((library.num_threads for library in thread_pool.blas_libraries()), default=1)
print(hardware.cores(), thread_pool.threads_allowed(), blas, hardware.free_memory())
"""


def seen(*arguments):
    return list(
        map(int, subprocess.check_output([sys.executable, "-c", THREADS, *arguments]).split())
    )


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "90000 100000", "memory.max": "1000"},
        {
            "cpu/cpu.cfs_quota_us": "50000",
            "cpu/cpu.cfs_period_us": "100000",
            "memory/memory.limit_in_bytes": "1000",
        },
    ],
)
def test_a_containers_limits_count(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text + "\n")
    assert seen() == [1, 1, 1, 1000]


def test_no_limit_is_no_limit():
    without = seen()[:3]
    Path("cpu.max").write_text("max 100000\n")
    assert seen()[:3] == without


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_affinity_counts():
    assert seen("pinned")[:3] == [1, 1, 1]


def levels(*kinds):
    """What `sysctl hw` prints about the kinds of core."""
    lines = ["hw.ncpu: 16", "hw.targettype: ", f"hw.nperflevels: {len(kinds)}"]
    for level, (name, count) in enumerate(kinds):
        lines.append(f"hw.perflevel{level}.physicalcpu: {count}")
        if name:
            lines.append(f"hw.perflevel{level}.name: {name}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("listing", "expected"),
    [
        (levels(("Performance", 12), ("Efficiency", 4)), 12),
        (levels((None, 12), (None, 4)), 12),
        (levels(("Super", 6), ("Performance", 10)), 16),
        (levels(("Standard", 3)), 3),
        ("hw.ncpu: 16", 16),
    ],
)
def test_a_macs_efficiency_cores_are_left_out(monkeypatch, listing, expected):
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=listing))
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(hardware, "core_quota", lambda: float("inf"))
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    assert hardware.cores.__wrapped__() == expected


@pytest.fixture
def matrix_unit(monkeypatch):
    """One unit of 10⁹ operations a second for all threads, on a clock that only it moves."""
    unit, lock = SimpleNamespace(seconds=0.0), threading.Lock()

    def matmul(a, b):
        with lock:
            unit.seconds += 2 * len(a) ** 3 / 1e9
            unit.on_product()

    unit.on_product = lambda: None
    monkeypatch.setattr(np, "matmul", matmul)
    monkeypatch.setattr(hardware, "time", SimpleNamespace(perf_counter=lambda: unit.seconds))
    monkeypatch.setattr(hardware, "cores", lambda: 8)
    return unit


def name_numpys_blas(monkeypatch, name):
    config = {"Build Dependencies": {"blas": {"name": name}}}
    monkeypatch.setattr(np, "show_config", lambda mode: config)


@pytest.mark.parametrize(("threads", "expected"), [(0.5, 5e8), (1, 1e9), (8, 1e9), (500, 1e9)])
def test_a_shared_matrix_unit_is_counted_once(monkeypatch, matrix_unit, threads, expected):
    name_numpys_blas(monkeypatch, "accelerate")  # even if SciPy has loaded an OpenBLAS beside it
    assert hardware.matmul_speed(threads) == pytest.approx(expected)


def test_a_blas_that_can_be_limited_is_timed_on_one_core(monkeypatch, matrix_unit):
    def blas_threads():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    before, during = blas_threads(), set()
    if not before:
        pytest.skip("this BLAS cannot be limited")
    name_numpys_blas(monkeypatch, "scipy-openblas")
    matrix_unit.on_product = lambda: during.update(blas_threads())
    assert hardware.matmul_speed(6) == pytest.approx(6e9)
    assert (during, blas_threads()) == ({1}, before)


@pytest.mark.smoke
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_installed_blas_works_on_this_processor(dtype):
    """OpenBLAS 0.3.34 for Windows crashes in these on AMD's Zen 4 and 5."""
    for depth in (64, 165, 300, 700):
        for rows, columns in ((55, 55), (30, 144)):
            product = np.ones((rows, depth), dtype) @ np.ones((depth, columns), dtype)
            assert (product == depth).all()
