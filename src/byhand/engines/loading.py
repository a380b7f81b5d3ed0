"""Load an engine by name. Numba and PyTorch are imported only for the engine that needs them."""

import sys
from collections.abc import Callable
from importlib.util import find_spec

from byhand.arrays import Keep
from byhand.engines.engine import Engine
from byhand.engines.plain import Plain
from byhand.errors import ByhandError
from byhand.runtime import compiling
from byhand.runtime.hardware import has_bfloat16

LOAD_SECONDS = 0.5  # about what it takes to load the compiled kernels


def need_torch(feature: str) -> None:
    if not find_spec("torch"):
        raise ByhandError(f"{feature} needs PyTorch. Install it: pip install torch")


def chosen_engine(name: str | None, device: str | None, precision: str | None = None) -> str | None:
    """The engine that was asked for, if any. A GPU implies torch. Refuses what is not here."""
    if name not in (None, "plain", "fast", "torch"):
        raise ByhandError(f"--engine must be plain, fast or torch, not {name!r}.")
    if device not in (None, "cpu", "cuda", "mps"):
        raise ByhandError(f"--device must be cpu, cuda or mps, not {device!r}.")
    on_gpu = device not in (None, "cpu")
    if precision not in (None, "float32", "int8"):
        raise ByhandError(f"--precision must be float32 or int8, not {precision!r}.")
    if precision == "int8" and (on_gpu or name not in (None, "fast")):
        other = f"--device {device}" if on_gpu else f"--engine {name}"
        raise ByhandError(f"--precision int8 runs on the fast engine, so leave out {other}.")
    if on_gpu and name in ("plain", "fast"):
        raise ByhandError(f"--device {device} needs --engine torch, and not {name}.")
    if on_gpu or name == "torch":
        need_torch(f"--device {device}" if on_gpu else "--engine torch")
        from byhand.engines.pytorch import devices

        devices.find(device or "cpu")
    return "torch" if on_gpu else name


def load_engine(
    name: str,
    notify: Callable[[str], None],
    precision: str = "float32",
    device: str = "cpu",
    compile: bool = False,
) -> type[Engine]:
    """An engine's class. `precision` is that of its products. `notify` hears of any compiling."""
    chosen_engine(name, device)
    if name == "torch":
        from byhand.engines.pytorch import Torch, devices

        settings = {"device": devices.find(device), "bfloat16": precision == "bfloat16"}
        return type(
            "Torch", (Torch,), settings | {"compiles": compile, "notify": staticmethod(notify)}
        )
    if compile:
        raise ByhandError("--compile is for --engine torch.")
    if precision == "bfloat16" and (name == "plain" or not has_bfloat16()):
        raise ByhandError(
            "bfloat16 needs the torch engine, or the fast one and a processor with AVX-512 BF16. "
            "Use --precision float32."
        )
    if name == "plain":
        return Plain
    from byhand.engines.fast import Fast, jit

    compiling.notify = notify
    jit.start_numba()
    return type("Fast", (Fast,), {"bfloat16": True}) if precision == "bfloat16" else Fast


def int8_weights(notify: Callable[[str], None]) -> Keep:
    """A function that rounds a model's matrices to int8 as it reads them."""
    load_engine("fast", notify)
    from byhand.engines.fast.int8 import quantised

    return quantised


def quickest_engine(seconds_on_plain: float) -> str:
    """The fast engine, if it is loaded already or the job is long enough to pay for loading it."""
    loaded = "byhand.engines.fast" in sys.modules
    return "fast" if loaded or seconds_on_plain > 1.5 * LOAD_SECONDS else "plain"
