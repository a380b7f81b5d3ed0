"""The blocked matrix product, which is what BLAS does, for the cases that BLAS lacks or does badly.

The sum is taken in passes over a few hundred terms. In each, a block of the left factor's rows
stays in the second cache, a panel of the right factor's columns in the first, and a tile of the
output in registers. Packing puts a block and a panel in the form that the tile reads. There are
two forms, and the dtype of the room that the caller gives for them says which:

float32   The left factor is read where it lies. For small matrices, BLAS spends much of its time
          on copying both, and a large one in bfloat16 would first have to be widened for it.
uint32    Each word is a pair of neighbouring terms, rounded to bfloat16. Some processors multiply
          those twice as fast. The sums are float32, as in mixed-precision training on a GPU.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from byhand.arrays import CACHE_LINE, Array, aligned_zeros
from byhand.engines.fast.jit import Matrix, Packed, Stored, by_type, helper, kernel
from byhand.engines.fast.scratch import copy_block, padded, paste_block, scratch, transpose
from byhand.engines.fast.simd import LANES, load, pair_up, prefetch, spread, store
from byhand.engines.fast.threads import borrowed
from byhand.engines.fast.tile import TALL_ROWS, TILE_COLUMNS, TILE_ROWS, edge_tile, tall_tile

HEIGHT = 384  # rows in a block
DEPTH = 256  # terms in a pass
PAIRED_DEPTH = 576  # the same, when they are in pairs
WORTH_COPYING = 300  # rows that read the same panel


class Packing(NamedTuple):
    depth: int  # terms in a pass
    panel: Array  # room for one
    block: Array  # room for the left factor, if it is packed


class Packings:
    """One thread's room to pack factors in. Its products come one at a time, so they share it."""

    def __init__(self) -> None:
        panel = aligned_zeros(DEPTH * TILE_COLUMNS, np.float32).reshape(DEPTH, TILE_COLUMNS)
        self.in_float32 = Packing(DEPTH, panel, panel[:0])

    @cached_property
    def room(self) -> Packing:
        depth = padded(PAIRED_DEPTH)
        # The panel has spare rows, in which `right_in_pairs` rounds what it will transpose.
        panel = aligned_zeros((depth // 2 + 2 * TILE_COLUMNS) * TILE_COLUMNS, np.uint32)
        block = aligned_zeros((padded(HEIGHT) + LANES) * (padded(depth // 2) + LANES), np.uint32)
        return Packing(depth, panel.reshape(-1, TILE_COLUMNS), block[None])

    def in_pairs(self, inner: int) -> Packing:
        """The passes are equally deep, since a short last one would be slow."""
        passes = -(-inner // PAIRED_DEPTH)
        return Packing(padded(-(-inner // passes)), self.room.panel, self.room.block)


@kernel
def multiply(
    output: Matrix,
    left: Matrix,
    right: Stored,
    flip_left: bool,
    flip_right: bool,
    add: bool,
    prefetches: bool,
    depth: int,
    panel_room: Packed,
    block_room: Packed,
    first: int,
    stop: int,
) -> None:
    """output = left @ right[:, first:stop], or += if `add`, with either factor transposed first.

    It `prefetches` a right factor that no cache holds.
    """
    left, right, panel_room, block_room = borrowed((left, right, panel_room, block_room))
    rows, inner = len(output), len(left) if flip_left else left.shape[1]
    copies = rows >= WORTH_COPYING
    for start in range(0, inner, depth):
        terms, adds = min(depth, inner - start), add or start > 0
        for top in range(0, rows, HEIGHT):
            height = min(HEIGHT, rows - top)
            block = pack_left(block_room, left, flip_left, top, height, start, terms)
            # Asking for all of the next panel at once would stall, so each tile asks for a share.
            tiles = -(-height // TALL_ROWS)
            share = -(-terms // tiles) if prefetches else 0
            for column in range(first, stop, TILE_COLUMNS):
                panel, at = pack_right(panel_room, right, flip_right, column, start, terms, copies)
                next_start, next_column = start, column + TILE_COLUMNS
                if next_column >= stop:
                    next_start, next_column = start + depth, first
                row, asked, words, place = 0, 0, len(panel), column - first
                while row < height:
                    for piece in range(asked, min(asked + share, terms)):
                        prefetch_piece(right, flip_right, next_column, next_start, piece)
                    asked += share
                    if row + TALL_ROWS <= height and column + TILE_COLUMNS <= stop:
                        tall_tile(output, top + row, place, block, row, panel, at, words, adds)
                        row += TALL_ROWS
                    else:
                        edge_tile(output, top + row, place, block, row, panel, at, words, adds)
                        row += TILE_ROWS


@kernel
def multiply_part(
    output: Matrix, left: Matrix, right: Stored, flip_right: bool, depth: int, part: int, parts: int
) -> None:
    """Some columns of the product of a few rows with a large matrix.

    It sums in memory of its own: memory near another core's is slow to write again and again.
    """
    rows, panels = len(output), -(-output.shape[1] // TILE_COLUMNS)
    first, stop = panels * part // parts * TILE_COLUMNS, panels * (part + 1) // parts * TILE_COLUMNS
    sums, room = scratch(rows, stop - first)[:rows], scratch(depth, TILE_COLUMNS)
    multiply(sums, left, right, False, flip_right, False, True, depth, room, room, first, stop)
    paste_block(output, sums, 0, first, rows, stop - first)


@helper
def prefetch_piece(x: Stored, flipped: bool, column: int, start: int, piece: int) -> None:
    """A panel comes from as many pieces of x as it has terms, each of TILE_COLUMNS numbers."""
    row, left = start + piece, column
    if flipped:
        row, left = column + piece % TILE_COLUMNS, start + piece // TILE_COLUMNS * TILE_COLUMNS
    prefetch(x, row, left)
    if x.itemsize * TILE_COLUMNS > CACHE_LINE:
        prefetch(x, row, left + LANES)


def left_in_place(
    room: Packed, x: Matrix, flipped: bool, top: int, rows: int, start: int, terms: int
) -> Any:
    if flipped:
        return x[start:, top:].T
    return x[top:, start:]


def right_in_place(
    panel: Packed, x: Matrix, flipped: bool, column: int, start: int, terms: int, copies: bool
) -> tuple[Packed, int]:
    """An array with a row for each term, and the column at which the panel begins there."""
    if copies or flipped or column + TILE_COLUMNS > x.shape[1]:
        return right_copied(panel, x, flipped, column, start, terms, copies)
    return x[start : start + terms], column


@helper
def right_copied(
    panel: Packed, x: Stored, flipped: bool, column: int, start: int, terms: int, copies: bool
) -> tuple[Packed, int]:
    if flipped:
        transpose(panel, x, column, start, TILE_COLUMNS, terms)
    else:
        for k in range(terms):  # `copy_block` is slow for rows this short
            for c in range(0, TILE_COLUMNS, LANES):
                store(load(x, start + k, column + c), panel, k, c)
    return panel[:terms], 0


def left_in_pairs(
    room: Packed, x: Matrix, flipped: bool, top: int, rows: int, start: int, terms: int
) -> Any:
    pairs = (terms + 1) // 2
    height, width = (pairs, rows) if flipped else (rows, pairs)
    # Rows that were a power of two apart would all compete for the same few places in the cache.
    stride = padded(width) + LANES
    block = room[0, : height * stride].reshape(height, stride)
    if flipped:
        pair_rows(block, x, start, top, terms, rows)
        return block.T
    copy_block(block.view(np.uint16), x, top, start, rows, 2 * pairs)
    return block


def right_as_stored(
    panel: Packed, x: Stored, flipped: bool, column: int, start: int, terms: int, copies: bool
) -> tuple[Packed, int]:
    """Along a row of an even length, a matrix in bfloat16 is in pairs as it stands."""
    if not flipped or x.shape[1] % 2:
        return right_in_pairs(panel, x, flipped, column, start, terms, copies)
    transpose(panel, x.view(np.uint32), column, start // 2, TILE_COLUMNS, terms // 2)
    return panel[: terms // 2], 0


@helper
def right_in_pairs(
    panel: Packed, x: Stored, flipped: bool, column: int, start: int, terms: int, copies: bool
) -> tuple[Packed, int]:
    if flipped:
        spare, step = panel[-TILE_COLUMNS:], 2 * TILE_COLUMNS
        rounded, rows = spare.view(np.uint16), min(TILE_COLUMNS, len(x) - column)
        for k in range(0, terms, step):
            copy_block(rounded, x, column, start + k, rows, step)
            transpose(panel[k // 2 :], spare, 0, 0, TILE_COLUMNS, TILE_COLUMNS)
    else:
        pair_rows(panel, x, start, column, terms, TILE_COLUMNS)
    return panel[: (terms + 1) // 2], 0


@helper
def pair_rows(output: Packed, x: Stored, top: int, left: int, rows: int, columns: int) -> None:
    """Row k of the output pairs rows 2k and 2k + 1 of a block of x. An odd last one gets zeros."""
    for row in range(0, rows, 2):
        for c in range(0, columns, LANES):
            second = load(x, top + row + 1, left + c) if row + 1 < rows else spread(0)
            store(pair_up(load(x, top + row, left + c), second), output, row // 2, c)


# By the dtypes of the room, and of the factor.
pack_left = by_type({("float32", "float32"): left_in_place, ("uint32", "float32"): left_in_pairs})
pack_right = by_type(
    {
        ("float32", "float32"): right_in_place,
        ("float32", "uint16"): right_copied,
        ("uint32", "float32"): right_in_pairs,
        ("uint32", "uint16"): right_as_stored,
    }
)
