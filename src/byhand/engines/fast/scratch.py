"""Scratch matrices, padded to whole tiles, for products that are too small for BLAS to pay."""

import numpy as np

from byhand.engines.fast.jit import Matrix, helper
from byhand.engines.fast.simd import LANES, load, spread, store
from byhand.engines.fast.tile import TILE_COLUMNS, TILE_ROWS, tile


@helper
def padded(size: int) -> int:
    return (size + TILE_COLUMNS - 1) // TILE_COLUMNS * TILE_COLUMNS


@helper
def scratch(rows: int, columns: int) -> Matrix:
    return np.zeros((padded(rows), padded(columns)), np.float32)


@helper
def product(output: Matrix, left: Matrix, right: Matrix, rows: int, inner: int, add: bool) -> None:
    """output[:rows] = left[:rows, :inner] @ right[:inner], or += if `add`. `left` may be a .T"""
    for row in range(0, rows, TILE_ROWS):
        for column in range(0, output.shape[1], TILE_COLUMNS):
            tile(output, row, column, left, row, right, column, inner, add)


@helper
def copy_in(part: Matrix, whole: Matrix, first_row: int, rows: int, head: int, width: int) -> None:
    """Copy one head's columns of some rows into a scratch matrix."""
    heads = whole.shape[1] // width
    by_head = whole.reshape(-1, width)
    for row in range(rows):
        for column in range(0, width, LANES):
            store(load(by_head, (first_row + row) * heads + head, column), part, row, column)


@helper
def copy_out(part: Matrix, whole: Matrix, first_row: int, rows: int, head: int, width: int) -> None:
    heads = whole.shape[1] // width
    by_head = whole.reshape(-1, width)
    for row in range(rows):
        for column in range(0, width, LANES):
            store(load(part, row, column), by_head, (first_row + row) * heads + head, column)


@helper
def transpose(output: Matrix, x: Matrix, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            output[column, row] = x[row, column]


@helper
def clear(x: Matrix, start: int, stop: int) -> None:
    for row in range(start, stop):
        for column in range(0, x.shape[1], LANES):
            store(spread(0), x, row, column)
