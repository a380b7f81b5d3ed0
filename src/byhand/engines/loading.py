"""Load an engine by name. The fast one compiles its kernels the first time."""

import sys
import time
from collections.abc import Callable
from typing import Any

from byhand.engines.machine import has_bfloat16
from byhand.engines.plain import Plain
from byhand.errors import ByhandError

LOAD_SECONDS = 0.5  # about what it takes to load the compiled kernels


def load_engine(
    name: str, notify: Callable[[str], None], precision: str = "float32"
) -> tuple[type[Plain], float]:
    """An engine's class, and the seconds that compiling it took: 0, except on the first run."""
    if name not in ("plain", "fast"):
        raise ByhandError(f"--engine must be plain or fast, not {name!r}.")
    if precision == "bfloat16" and (name == "plain" or not has_bfloat16()):
        raise ByhandError(
            "bfloat16 needs the fast engine and a processor with AVX-512 BF16. "
            "Use --precision float32."
        )
    if name == "plain":
        return Plain, 0.0
    from numba.core import event

    began: list[float] = []

    class FirstCompilation(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            if not began:
                began.append(time.monotonic())
                notify("Compiling the fast engine for this processor. That takes a few seconds.")

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", FirstCompilation()):
        if precision == "bfloat16":
            from byhand.engines.fast.bfloat16 import FastBfloat16 as Engine
        else:
            from byhand.engines.fast import Fast as Engine  # type: ignore[assignment]
    return Engine, time.monotonic() - began[0] if began else 0.0


def quickest_engine(seconds_on_plain: float) -> str:
    """The fast engine, if it is loaded already or the job is long enough to pay for loading it."""
    loaded = "byhand.engines.fast" in sys.modules
    return "fast" if loaded or seconds_on_plain > 1.5 * LOAD_SECONDS else "plain"
