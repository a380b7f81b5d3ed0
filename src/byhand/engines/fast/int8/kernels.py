"""Round to int8, and multiply. `matrix.py` gives the arithmetic.

Four neighbouring bytes make a word, which is what one lane of the dot product takes. Words are
held in float32 arrays, beside their scales, and are only ever copied or given to `dot`.

A matrix is a panel for each PANEL outputs, in the order in which a product reads them: a row of
words for each four inputs, and then a row of the outputs' scales. A rounded row of the input is
its words, a scale for each group, and two numbers that `product_part` adds to its sums.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

from byhand.engines.fast.int8.dot import ZERO, dot
from byhand.engines.fast.jit import Indices, Matrix, Row, Stored, helper, kernel
from byhand.engines.fast.simd import (
    FLOATS,
    INTS,
    LANES,
    address_of,
    broadcast,
    call_llvm,
    instruction,
    largest_of,
    load,
    maximum,
    plus,
    prefetch_at,
    rows_from,
    size_of,
    spread,
    store,
    store_all,
    sum_of,
)
from byhand.engines.fast.threads import on_stack
from byhand.engines.fast.tile import TILE_COLUMNS, TILE_ROWS
from byhand.engines.fast.workers import run_job

PANEL = TILE_COLUMNS
GROUP = 64  # inputs that share a scale, so that an outlier spoils only its neighbours
WORDS = GROUP // 4
LARGEST, TINY = np.float32(127), np.float32(1e-30)
ROUNDER = np.float32(1.5 * 2**23)  # adding it rounds a number, and leaves it in the lowest bits
ROW_BYTES = 4 * PANEL
AHEAD = 4096  # bytes, from what a product reads to what it prefetches
# There, weights that are read once can stream past the caches at full speed, and leave them warm.
IS_ZEN = (config.CPU_NAME or binding.get_host_cpu_name()).startswith("znver")


@instruction(types.none)
def store_bytes(builder: Any, shifted: Any, words: Any, row: Any, column: Any) -> None:
    """Write each lane's lowest byte. The column is counted in words."""
    bytes_ = builder.trunc(builder.bitcast(shifted, INTS), ir.VectorType(ir.IntType(8), LANES))
    place = address_of(builder, words, row, column)
    builder.store(bytes_, builder.bitcast(place, bytes_.type.as_pointer()), align=4)


@helper
def round_row(words: Matrix, row: int, first: int, x: Row, start: int, stop: int, zero: int) -> Any:
    """Round x[start:stop] into the words from `first` on. Returns the scale and the sum."""
    peaks, totals = spread(TINY), spread(0)
    for column in range(start, stop, LANES):
        peaks = maximum(peaks, maximum(load(x, column), 0 - load(x, column)))
    largest = largest_of(peaks)
    for column in range(start, stop, LANES):
        shifted = load(x, column) * (LARGEST / largest) + (ROUNDER + np.float32(zero))
        store_bytes(shifted, words, row, first + (column - start) // 4)
        totals += shifted - ROUNDER
    return largest / LARGEST, sum_of(totals)


@kernel
def add_moments(moments: Matrix, weights: Stored, origin: Row) -> None:
    """For each input, the sum and the sum of squares of weights − origin. They are [outputs, …]."""
    for row in range(len(weights)):
        for column in range(0, len(origin), LANES):
            offset = load(weights, row, column) - load(origin, column)
            store(load(moments, 0, column) + offset, moments, 0, column)
            store(load(moments, 1, column) + offset * offset, moments, 1, column)


@kernel
def pack(panels: Matrix, first: int, weights: Stored, columns: Matrix) -> None:
    """Round the weights of the outputs from `first` on. `columns` is the means and the spreads."""
    inputs = columns.shape[1]
    even, words = np.empty(inputs, np.float32), np.empty((1, inputs // 4), np.float32)
    for row in range(len(weights)):
        for column in range(0, inputs, LANES):
            offset = load(weights, row, column) - load(columns, 0, column)
            store(offset / maximum(load(columns, 1, column), spread(TINY)), even, column)
        top, lane = (first + row) // PANEL * (inputs // 4 + 1), (first + row) % PANEL
        panels[top + inputs // 4, lane] = round_row(words, 0, 0, even, 0, inputs, ZERO)[0]
        for word in range(inputs // 4):
            panels[top + word, lane] = words[0, word]


@kernel
def unpack(output: Matrix, panels: Matrix, columns: Matrix, outputs: Indices, count: int) -> None:
    """A row for each of some outputs: the numbers that its weights stand for."""
    depth, bytes_ = columns.shape[1] // 4, panels.view(np.uint8)
    for row in range(len(outputs)):
        if not 0 <= outputs[row] < count:
            raise IndexError("A token id or position is outside its table.")
        top, lane = outputs[row] // PANEL * (depth + 1), outputs[row] % PANEL
        scale = panels[top + depth, lane]
        for k in range(output.shape[1]):
            whole = np.int8(bytes_[top + k // 4, 4 * lane + k % 4] ^ ZERO)
            output[row, k] = columns[0, k] + columns[1, k] * np.float32(whole) * scale


@kernel
def round_part(rounded: Matrix, x: Matrix, columns: Matrix, part: int, parts: int) -> None:
    """Round some rows of x · spreads, a group at a time."""
    inputs = columns.shape[1]
    even = np.empty(inputs, np.float32)
    for row in range(len(x) * part // parts, len(x) * (part + 1) // parts):
        from_means, excess = spread(0), np.float32(0)
        for column in range(0, inputs, LANES):
            from_means += load(x, row, column) * load(columns, 0, column)
            store(load(x, row, column) * load(columns, 1, column), even, column)
        for group in range(inputs // GROUP):
            start = group * GROUP
            scale, total = round_row(rounded, row, start // 4, even, start, start + GROUP, 0)
            rounded[row, inputs // 4 + group] = scale
            excess += scale * total
        rounded[row, -2], rounded[row, -1] = np.float32(-ZERO) * excess, sum_of(from_means)


def _make_tile(height: int) -> Callable[..., None]:
    """tile(output, row, column, rounded, panels, top, groups, ahead, pace) computes

    output[row : row + height, column:] = Σ over the groups of scale · (inputs · weights)

    Past the last row, it stands in for the rest. For each cache line that it reads, it
    prefetches `pace` more bytes, beginning `ahead` bytes past the panel's top.
    """

    keep = 0 if height == 1 and IS_ZEN else 3

    def tile(builder: Any, output: Any, row: Any, column: Any, rounded: Any, *rest: Any) -> None:
        panels, top, groups, ahead, pace = rest
        whole = row.type
        rows = rows_from(builder, row, height, size_of(builder, output, 0))
        starts = [address_of(builder, rounded, r, whole(0)) for r in rows]
        weights = address_of(builder, panels, top, whole(0))
        coming = builder.gep(builder.bitcast(weights, cgutils.voidptr_t), [ahead])
        places = [(r, c) for r in range(height) for c in range(PANEL // LANES)]
        totals = {x: cgutils.alloca_once_value(builder, FLOATS(None)) for x in places}

        def number(r: int, index: Any, kind: Any) -> Any:
            numbers = builder.bitcast(starts[r], kind.element.as_pointer())
            return broadcast(builder, builder.load(builder.gep(numbers, [index]), align=4))

        words = whole(WORDS)
        if height == 1:
            # The same number, hidden from LLVM. It would unroll the loop and put all its prefetches
            # first, which costs an eighth of the memory's speed.
            width = plus(builder, size_of(builder, rounded, 1), -2)
            words = builder.sub(builder.sdiv(width, groups), whole(1))
        with cgutils.for_range(builder, groups) as group:
            sums = {x: cgutils.alloca_once_value(builder, INTS(None)) for x in places}
            with cgutils.for_range(builder, words) as loop:
                word = builder.add(builder.mul(group.index, whole(WORDS)), loop.index)
                for line in range(0, ROW_BYTES, 64):
                    steps = builder.add(
                        builder.mul(word, whole(ROW_BYTES // 64)), whole(line // 64)
                    )
                    prefetch_at(builder, builder.gep(coming, [builder.mul(steps, pace)]), keep)
                vectors = []
                for c in range(PANEL // LANES):
                    index = builder.add(builder.mul(word, whole(PANEL // LANES)), whole(c))
                    vector = builder.load(builder.gep(weights, [index]), align=4)
                    vectors.append(builder.bitcast(vector, INTS))
                for r, c in places:
                    total = dot(
                        builder, builder.load(sums[r, c]), vectors[c], number(r, word, INTS)
                    )
                    builder.store(total, sums[r, c])
            index = builder.add(builder.mul(groups, whole(WORDS)), group.index)
            for r, c in places:
                terms = builder.sitofp(builder.load(sums[r, c]), FLOATS), number(r, index, FLOATS)
                name, before = f"fmuladd.v{LANES}f32", builder.load(totals[r, c])
                builder.store(call_llvm(builder, name, FLOATS, *terms, before), totals[r, c])
        for line in range(ROW_BYTES // 64):  # and for the row of scales, to leave no gap
            steps = builder.add(builder.mul(groups, whole(WORDS * ROW_BYTES // 64)), whole(line))
            prefetch_at(builder, builder.gep(coming, [builder.mul(steps, pace)]), keep)
        for c in range(PANEL // LANES):
            left = plus(builder, column, c * LANES)
            results = [builder.load(totals[r, c]) for r in range(height)]
            store_all(builder, results, output, [(r, left) for r in rows])

    return instruction(types.none)(tile)


tile, row_tile = _make_tile(TILE_ROWS), _make_tile(1)


@kernel
def product_part(
    output: Matrix, rounded: Matrix, panels: Matrix, bias: Row, groups: int, part: int, parts: int
) -> None:
    """The outputs of some panels. With several tiles, each prefetches a share of the next one."""
    depth, tiles = groups * WORDS, -(-len(output) // TILE_ROWS)
    count = len(panels) // (depth + 1)
    for panel in range(count * part // parts, count * (part + 1) // parts):
        top, left = panel * (depth + 1), panel * PANEL
        for index in range(tiles):
            first, ahead, pace = index * TILE_ROWS, AHEAD, -(-64 // tiles)
            if tiles > 1:
                ahead = (depth + 1) * ROW_BYTES * (tiles + index) // tiles
            if len(output) == 1:
                row_tile(output, 0, left, rounded, panels, top, groups, ahead, pace)
            else:
                tile(output, first, left, rounded, panels, top, groups, ahead, pace)
            for row in range(first, min(first + TILE_ROWS, len(output))):
                for lane in range(0, PANEL, LANES):
                    sums = load(output, row, left + lane) + rounded[row, -2]
                    result = sums * load(panels, top + depth, lane) + rounded[row, -1]
                    if len(bias):
                        result += load(bias, left + lane)
                    store(result, output, row, left + lane)


@kernel
def product(
    state: Indices,
    job: Indices,
    output: Matrix,
    x: Matrix,
    columns: Matrix,
    panels: Matrix,
    bias: Row,
    rounded: Matrix,
) -> None:
    """output = x @ matrix + bias. The job is `product_part`. Few rows are rounded here first."""
    if len(x):
        round_part(rounded, x, columns, 0, 1)
    run_job(state, job, on_stack((output, rounded, panels, bias, columns.shape[1] // GROUP)))


@kernel
def rows_part(
    output: Matrix,
    x: Matrix,
    columns: Matrix,
    panels: Matrix,
    bias: Row,
    rounded: Matrix,
    part: int,
    parts: int,
) -> None:
    """Some whole rows of a product. A token's numbers then stay in one core's cache."""
    tiles = -(-len(x) // TILE_ROWS)
    rows = slice(tiles * part // parts * TILE_ROWS, tiles * (part + 1) // parts * TILE_ROWS)
    round_part(rounded[rows], x[rows], columns, 0, 1)
    product_part(output[rows], rounded[rows], panels, bias, columns.shape[1] // GROUP, 0, 1)
