"""The most that this machine can do, as functions to time beside a job."""

from functools import cache, partial

import numpy as np
from timing import report, seconds_each

SIDE = 2048
BYTES = 1 << 29


@cache
def operations_a_second(precision):
    """In large matrix products, on all cores: NumPy's in float32, and PyTorch's in bfloat16.

    In int8 they are byhand's own or PyTorch's, whichever is quicker.
    """
    import torch

    if precision == "int8":
        x = torch.ones((SIDE, SIDE), dtype=torch.int8)
        products = {"torch": lambda: torch._int_mm(x, x), "byhand": _int8_product()}
        return 2 * SIDE**3 / min(seconds_each(products).values())
    x = np.ones((SIDE, SIDE), np.float32)
    x = x if precision == "float32" else torch.from_numpy(x).bfloat16()
    return 2 * SIDE**3 / seconds_each({"": lambda: x @ x})[""]


def _int8_product():
    from byhand.arrays import Parameter
    from byhand.engines.fast import Fast
    from byhand.engines.fast.int8 import quantised

    x, weight = np.ones((SIDE, SIDE), np.float32), Parameter("weight", (SIDE, SIDE), "matrix")
    engine = Fast(quantised({weight: x.__getitem__}))
    engine.large = True
    return partial(engine.linear, "y", engine.constant("x", x), weight)


def share_of_products(operations, seconds, precision):
    return f"{operations / seconds / operations_a_second(precision):.0%} of {precision} products"


def memory_reader():
    """A function that reads BYTES, on all cores."""
    return partial(
        np.matmul, np.ones((BYTES // 4 // 4096, 4096), np.float32), np.ones(4096, np.float32)
    )


def limits(_):
    from byhand.runtime.hardware import has_bfloat16

    for precision in ["int8", "float32", "bfloat16"][: 2 + has_bfloat16()]:
        report(
            f"Limit: {precision} products",
            f"{operations_a_second(precision) / 1e9:,.0f} billion operations/s",
            "",
        )
    report(
        "Limit: reading memory",
        f"{BYTES / seconds_each({'': memory_reader()})[''] / 1e9:.0f} GB/s",
        "",
    )
