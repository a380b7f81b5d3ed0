"""The instructions by which kernels in several threads work together. Numba has none for CPUs."""

from typing import Any

from numba import types
from numba.core import cgutils

from byhand.engines.fast.simd import instruction


@instruction(types.int64)
def read_atomically(builder: Any, array: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(array.data, [index]), "acquire", 8)


@instruction(types.int64)
def add_atomically(builder: Any, array: Any, index: Any, amount: Any) -> Any:
    """Returns the value from before."""
    return builder.atomic_rmw("add", builder.gep(array.data, [index]), amount, "acq_rel")


@instruction(types.int64)
def swap_atomically(builder: Any, array: Any, index: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", builder.gep(array.data, [index]), value, "acq_rel")


@instruction(types.voidptr)
def pointer_to(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)
