"""One row times a matrix: the product of decoding. Its speed is that of reading the matrix."""

import numpy as np

from byhand.engines.fast.jit import Indices, Matrix, Row, Stored, helper, kernel
from byhand.engines.fast.simd import LANES, load, spread, store, stream, sum_of
from byhand.engines.fast.threads import on_stack
from byhand.engines.fast.workers import run_job


@helper
def row_times(output: Row, x: Row, matrix: Stored, flipped: bool) -> None:
    """output = x @ matrix, or x @ matrixᵀ. Memory is quickest read in four places at once."""
    rows, columns = matrix.shape
    quarter = (rows + 3) // 4
    if not flipped:
        for column in range(0, columns, LANES):
            store(spread(0), output, column)
    for a in range(quarter):
        # A row past the end stands for row a again, with a factor of 0.
        b = a + quarter if a + quarter < rows else a
        c = a + 2 * quarter if a + 2 * quarter < rows else a
        d = a + 3 * quarter if a + 3 * quarter < rows else a
        if flipped:
            sum_a, sum_b, sum_c, sum_d = spread(0), spread(0), spread(0), spread(0)
            for column in range(0, columns, LANES):
                xs = load(x, column)
                sum_a += xs * stream(matrix, a, column)
                sum_b += xs * stream(matrix, b, column)
                sum_c += xs * stream(matrix, c, column)
                sum_d += xs * stream(matrix, d, column)
            output[a], output[b] = sum_of(sum_a), sum_of(sum_b)
            output[c], output[d] = sum_of(sum_c), sum_of(sum_d)
            continue
        x_a, x_b, x_c, x_d = x[a], x[b] * (b > a), x[c] * (c > a), x[d] * (d > a)
        for column in range(0, columns, LANES):
            total = load(output, column) + x_a * stream(matrix, a, column)
            total += x_b * stream(matrix, b, column)
            total += x_c * stream(matrix, c, column)
            store(total + x_d * stream(matrix, d, column), output, column)


@kernel
def rows_times(output: Matrix, x: Matrix, matrix: Stored, flipped: bool) -> None:
    for row in range(len(x)):
        row_times(output[row], x[row], matrix, flipped)


@kernel
def row_part(
    output: Row, x: Row, matrix: Stored, flipped: bool, sums: Matrix, part: int, parts: int
) -> None:
    """Some of the matrix's rows give some of the output or, in `sums`, some of its terms."""
    first, stop = len(matrix) * part // parts, len(matrix) * (part + 1) // parts
    place = output[first:stop] if flipped else sums[part]
    # Work on copies: memory that another core has just used is slow to reach bit by bit.
    local, result = (x if flipped else x[first:stop]).copy(), np.empty_like(place)
    row_times(result, local, matrix[first:stop], flipped)
    for column in range(0, len(result), LANES):
        store(load(result, column), place, column)


@kernel
def shared_row(
    state: Indices, job: Indices, output: Row, x: Row, matrix: Stored, flipped: bool, sums: Matrix
) -> None:
    """`row_times` on all the cores. The job is `row_part`."""
    run_job(state, job, on_stack((output, x, matrix, flipped, sums)))
    if flipped:
        return
    for column in range(0, len(output), LANES):
        total = spread(0)
        for part in range(len(sums)):
            total += load(sums, part, column)
        store(total, output, column)
