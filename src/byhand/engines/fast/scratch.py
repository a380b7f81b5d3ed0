"""Scratch matrices, padded to whole tiles: copying blocks to and from them, and their product."""

import numpy as np

from byhand.arrays import CACHE_LINE
from byhand.engines.fast.jit import Indices, Matrix, Stored, helper
from byhand.engines.fast.simd import LANES, load, spread, store, transpose_square
from byhand.engines.fast.tile import (
    TALL_ROWS,
    TILE_COLUMNS,
    TILE_ROWS,
    narrow_tile,
    tall_tile,
    tile,
)


@helper
def padded(size: int) -> int:
    return (size + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS


@helper
def scratch(rows: int, columns: int) -> Matrix:
    """Zeros. They begin at a cache line, since a vector that straddles two costs double."""
    size = padded(rows) * padded(columns)
    spare = np.zeros(size + CACHE_LINE // 4, np.float32)
    start = -np.int64(spare.ctypes.data) % CACHE_LINE // 4
    return spare[start : start + size].reshape(padded(rows), padded(columns))


@helper
def product(
    output: Matrix, left: Matrix, right: Matrix, rows: int, inner: int, columns: int, add: bool
) -> None:
    """output[:rows, :columns] = left[:rows, :inner] @ right[:inner], or +=. `left` may be a .T"""
    tall = 0  # rows in tall tiles. Two of them are three ordinary ones, so the last row is the same
    ends_narrow = (columns - 1) % TILE_COLUMNS < LANES
    if TALL_ROWS > TILE_ROWS and not ends_narrow:
        tall = (rows + TILE_ROWS - 1) // (2 * TALL_ROWS) * 2 * TALL_ROWS
        for row in range(0, tall, TALL_ROWS):
            for column in range(0, columns, TILE_COLUMNS):
                tall_tile(output, row, column, left, row, right, column, inner, add)
    for row in range(tall, rows, TILE_ROWS):
        for column in range(0, columns, TILE_COLUMNS):
            if columns - column > LANES:
                tile(output, row, column, left, row, right, column, inner, add)
            else:
                narrow_tile(output, row, column, left, row, right, column, inner, add)


@helper
def copy_block(output: Stored, x: Stored, top: int, left: int, rows: int, columns: int) -> None:
    """output[r, c] = x[top + r, left + c], in whole vectors."""
    for row in range(rows):
        for column in range(0, columns, LANES):
            store(load(x, top + row, left + column), output, row, column)


@helper
def paste_block(output: Matrix, x: Matrix, top: int, left: int, rows: int, columns: int) -> None:
    """The reverse. A last vector may spill past the block, so paste from left to right."""
    for row in range(rows):
        for column in range(0, columns, LANES):
            store(load(x, row, column), output, top + row, left + column)


@helper
def transpose(output: Matrix, x: Stored, top: int, left: int, rows: int, columns: int) -> None:
    """output[c, r] = x[top + r, left + c], in whole squares."""
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            transpose_square(output, column, row, x, top + row, left + column)


@helper
def clear(x: Matrix, start: int, stop: int) -> None:
    for row in range(start, stop):
        for column in range(0, x.shape[1], LANES):
            store(spread(0), x, row, column)


@helper
def longest_of(lengths: Indices) -> int:
    longest = 0
    for length in lengths:
        longest = max(longest, length)
    return longest
