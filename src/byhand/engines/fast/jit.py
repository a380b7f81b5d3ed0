"""How kernels are compiled: at their first use, from their annotations, and cached on disk."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import get_annotations
from types import FunctionType
from typing import Annotated, Any, TypeVar, cast

import numba
import numpy as np
from numba import extending
from numba.core import event, registry

from byhand.arrays import Array
from byhand.runtime import compiling

Row = Annotated[Array, numba.float32[::1]]
Matrix = Annotated[Array, numba.float32[:, ::1]]
Indices = Annotated[Array, numba.int64[::1]]
Seeds = Annotated[Array, numba.uint32[::1]]
Unsigned = Annotated[Any, numba.uint32]
# In float32 or in bfloat16, which kernels know as uint16.
StoredRow = Annotated[Array, numba.float32[::1], numba.uint16[::1]]
Stored = Annotated[Array, numba.float32[:, ::1], numba.uint16[:, ::1]]
# A factor as a tile reads it. Each word of 32 bits is a float32, or else a pair of bfloat16.
Packed = Annotated[Array, numba.float32[:, ::1], numba.uint32[:, ::1]]

NOTICE = "Compiling the fast engine for this processor. That takes a few seconds."

_SCALARS = {float: numba.float32, int: numba.int64, bool: numba.boolean}

# Sums may be reordered and fused. NaN and infinity keep their meaning, so that a run that
# diverges is noticed.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}

Function = TypeVar("Function", bound=Callable[..., Any])

_lock = threading.Lock()  # one thread compiles a kernel, and the others wait for it


class _Listener(event.Listener):  # type: ignore[misc]
    """Numba calls it for each function that it compiles, and for none that it finds cached."""

    heard = False

    def on_start(self, _: Any) -> None:
        self.heard = True
        compiling.announce(NOTICE)

    def on_end(self, _: Any) -> None:
        pass


class Version:
    """A function's machine code for one list of types."""

    def __init__(self, function: Any, name: str, signature: tuple[Any, ...]) -> None:
        # A copy with a name of its own has a cache file of its own. Processes that compiled
        # different versions at the same time could spoil one that they shared.
        copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        copy.__qualname__ = self.name = name
        self.signature, began = signature, time.monotonic()
        options = _OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
        with event.install_listener("numba:compile", listener := _Listener()):
            try:
                self.checked = numba.njit([signature], cache=True, **options)(copy)
            except (RuntimeError, OSError):  # nowhere to write the cache
                self.checked = numba.njit([signature], **options)(copy)
        if listener.heard:
            compiling.seconds += time.monotonic() - began
        code = self.checked.overloads[signature]
        self.unchecked = code.entry_point  # for arguments that `checked` has accepted before
        self.address = int(code.library.get_pointer_to_function(code.fndesc.llvm_func_name))


class Kernel:
    """A function that Python calls, and that runs without the GIL.

    An argument may have a choice of dtypes. Only the versions that are used are compiled.
    """

    def __init__(self, function: Any, name: str, choices: Sequence[Sequence[Any]]) -> None:
        self.function, self.name, self.choices = function, name, choices
        self.varying = [index for index, types in enumerate(self.choices) if len(types) > 1]
        self.versions: dict[tuple[np.dtype, ...], Version] = {}

    def __call__(self, *arguments: Any) -> Any:
        version = self.versions.get(()) or self.version_for(arguments)  # most have only the one
        return version.checked(*arguments)

    def version_for(self, arguments: Sequence[Any]) -> Version:
        dtypes = tuple([arguments[index].dtype for index in self.varying]) if self.varying else ()
        return self.versions.get(dtypes) or self.compile(dtypes)

    def compile(self, dtypes: tuple[np.dtype, ...]) -> Version:
        signature = [types[0] for types in self.choices]
        for index, dtype in zip(self.varying, dtypes, strict=True):
            signature[index] = {x.dtype.name: x for x in self.choices[index]}[dtype.name]
        name = "_".join([self.name, *(dtype.name for dtype in dtypes)])
        with _lock:
            if dtypes not in self.versions:
                self.versions[dtypes] = Version(self.function, name, tuple(signature))
        return self.versions[dtypes]


def kernel(function: Function, name: str = "") -> Function:
    """Make a `Kernel`, which other kernels may call too. An annotation of `float` means float32."""
    annotations = get_annotations(function, eval_str=True)
    hints = [hint for key, hint in annotations.items() if key != "return"]
    choices = [[_SCALARS[x]] if x in _SCALARS else x.__metadata__ for x in hints]
    made = cast(Function, Kernel(function, name or function.__name__, choices))
    return _callable_from_kernels(made, lambda *_: function)


def version_for(function: Any, arguments: Sequence[Any]) -> Version:
    """For callers that know a kernel by the type of its function."""
    return cast(Kernel, function).version_for(arguments)


@cache
def adapter(function: Any, version: Version, count: int) -> Kernel:
    """A kernel of two index arrays, and a tuple of the first `count` arguments of another."""
    indices, arguments = numba.int64[::1], numba.types.Tuple(version.signature[:count])
    name = f"{function.__name__}_{version.name}"
    return Kernel(function, name, [[indices], [indices], [arguments]])


def helper(function: Function) -> Function:
    """Let kernels call a function. It is compiled for the types that they give it."""
    return _callable_from_kernels(function, lambda *_: function)


def by_type(functions: Mapping[tuple[str, str], Callable[..., Any]]) -> Callable[..., Any]:
    """A helper that is one of several. The dtypes of its first two arguments say which."""

    def choose(first: Any, second: Any, *_: Any) -> Callable[..., Any]:
        return functions[first.dtype.name, second.dtype.name]

    return _callable_from_kernels(lambda: None, choose)


def _callable_from_kernels(target: Function, choose: Callable[..., Any]) -> Function:
    # Inlined, since passing arrays costs as much as the attention of a short sequence.
    extending.overload(target, jit_options=_OPTIONS | {"forceinline": True}, strict=False)(choose)
    return target


def start_numba() -> None:
    """Most of the time that loading a first kernel takes. It should not fall in a timed step."""
    registry.cpu_target.target_context.refresh()
