"""Reused memory. Fresh memory costs a page fault every 4 kB, and is cold in the cache."""

import math
import weakref
from collections import defaultdict

import numpy as np

from byhand.arrays import CACHE_LINE, Array

SMALL = 2048  # numbers; the system's allocator reuses arrays below this size by itself

Block = tuple[bytearray, int]  # memory, and the offset at which it is aligned


class Buffers:
    """Hands out float32 arrays, and takes each one back when nothing refers to it any more."""

    def __init__(self) -> None:
        self.free: defaultdict[int, list[Block]] = defaultdict(list)
        self.lent: dict[int, tuple[object, int, Block]] = {}

    def empty(self, shape: tuple[int, ...]) -> Array:
        size = math.prod(shape)
        if size < SMALL:
            return np.empty(shape, np.float32)
        # Sizes are rounded up to a power of two, so that batches of unequal size share blocks.
        capacity = 1 << (size - 1).bit_length()
        free = self.free[capacity]
        block = free.pop() if free else _new_block(capacity)  # the latest is the warmest
        array: Array = np.ndarray(shape, np.float32, *block)
        watcher = weakref.ref(array, self.take_back)
        self.lent[id(watcher)] = watcher, capacity, block
        return array

    def take_back(self, watcher: object) -> None:
        _, capacity, block = self.lent.pop(id(watcher))
        self.free[capacity].append(block)


def unwatched(array: Array) -> Array:
    """The same memory, through an array that does not stop `Buffers` from taking it back."""
    memory = array.base.base if isinstance(array.base, np.ndarray) else array.base
    if not isinstance(memory, bytearray):
        return array
    offset = array.ctypes.data - _address(memory)
    return np.ndarray(array.shape, array.dtype, memory, offset, array.strides)


def _new_block(capacity: int) -> Block:
    memory = bytearray(4 * capacity + CACHE_LINE)
    return memory, -_address(memory) % CACHE_LINE


def _address(memory: bytearray) -> int:
    return np.frombuffer(memory, np.uint8).ctypes.data
