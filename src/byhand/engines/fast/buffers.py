"""Reused memory. Fresh memory costs a page fault every 4 kB, and is cold in the cache."""

import math
import mmap
import weakref
from collections import defaultdict
from functools import cache
from itertools import chain

import numpy as np

from byhand.arrays import Array

SMALL = 2048  # numbers; the system's allocator reuses arrays below this size by itself


class Buffers:
    """Hands out float32 arrays, and takes each one back when nothing refers to it any more.

    Blocks come in powers of two, so that batches of unequal size share them. They are mapped
    memory, which is aligned for vectors and costs nothing where it is never touched.
    """

    def __init__(self) -> None:
        self.free: defaultdict[int, list[mmap.mmap]] = defaultdict(list)
        self.lent: dict[int, tuple[object, mmap.mmap]] = {}

    def empty(self, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape)
        if size < SMALL:
            return np.empty(shape, np.float32)
        length = _length_for(size)
        free = self.free[length] or self.free[2 * length]
        # The block that came back last is the warmest.
        block = free.pop() if free else mmap.mmap(-1, length, access=mmap.ACCESS_COPY)
        array: Array = np.ndarray(shape, np.float32, block)
        reference = weakref.ref(array, self.take_back)
        self.lent[id(reference)] = reference, block
        return array

    def set_aside(self) -> None:
        """The free blocks take no memory until they are used again."""
        if hasattr(mmap, "MADV_DONTNEED"):
            for block in chain.from_iterable(list(self.free.values())):
                block.madvise(mmap.MADV_DONTNEED)

    def keep_only(self, size: int) -> None:
        """Give back to the system every free block that is not for arrays of this size."""
        for length in self.free.keys() - {_length_for(size)}:
            del self.free[length]

    def take_back(self, reference: object) -> None:
        _, block = self.lent.pop(id(reference))
        self.free[len(block)].append(block)


def _length_for(size: int) -> int:
    return 4 << (size - 1).bit_length()


@cache
def keep_freed_memory() -> None:
    """Make the system's allocator reuse the arrays that an op in NumPy makes and frees.

    glibc gives large blocks back at once, until it has seen a larger one freed, of up to 32 MB.
    This one is never touched, so it costs nothing.
    """
    np.empty(30 << 20, np.uint8)


def weak_view(array: Array) -> Array:
    """The same memory, through an array that does not stop `Buffers` from taking it back."""
    whole = array.base if isinstance(array.base, np.ndarray) else array
    if not isinstance(whole.base, mmap.mmap):
        return array
    offset = 0 if array is whole else array.ctypes.data - whole.ctypes.data
    return np.ndarray(array.shape, array.dtype, whole.base, offset, array.strides)
