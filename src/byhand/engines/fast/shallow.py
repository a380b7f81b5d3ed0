"""Matrix products with short sums. BLAS spends much of its time on these in copying the factors."""

from byhand.arrays import Array
from byhand.engines.fast.jit import Matrix, kernel
from byhand.engines.fast.simd import LANES, transpose_square
from byhand.engines.fast.tile import TILE_COLUMNS, TILE_ROWS, tile

DEEPEST = 256  # terms in a sum, so that a panel of the right matrix stays in the first cache


def suits(left: Array, output: Array) -> bool:
    """Only with AVX-512 is this known to beat BLAS."""
    (rows, columns), inner = output.shape, left.shape[1]
    whole_tiles = rows >= TILE_ROWS and columns >= TILE_COLUMNS and inner % LANES == 0
    return LANES == 16 and whole_tiles and inner <= DEEPEST and left.flags.c_contiguous


@kernel
def shallow_product(
    output: Matrix, left: Matrix, right: Matrix, flipped: bool, panel: Matrix
) -> None:
    """output = left @ right, or left @ rightᵀ. At an edge, a tile overlaps the one before."""
    (rows, columns), inner = output.shape, left.shape[1]
    for first in range(0, columns, TILE_COLUMNS):
        column = min(first, columns - TILE_COLUMNS)
        for k in range(0, inner if flipped else 0, LANES):
            for c in range(0, TILE_COLUMNS, LANES):
                transpose_square(panel, k, c, right, column + c, k)
        for top in range(0, rows, TILE_ROWS):
            row = min(top, rows - TILE_ROWS)
            if flipped:
                tile(output, row, column, left, row, panel, 0, inner, False)
            else:
                tile(output, row, column, left, row, right, column, inner, False)
