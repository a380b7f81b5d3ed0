"""The innermost loop of a matrix product, written so that its sums stay in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from byhand.engines.fast.simd import (
    FLOATS,
    LANES,
    broadcast,
    call_llvm,
    instruction,
    load_all,
    plus,
    rows_from,
    size_of,
    store_all,
)

# 16 of AVX-512's 32 registers, or 8 of AVX2's 16.
TILE_ROWS, TILE_COLUMNS = LANES // 2, 2 * LANES
TALL_ROWS = 6 if LANES == 8 else 8  # 12 of AVX2's registers, so that no sum waits for its last term


def _make_tile(height: int, width: int, clipped: bool = False) -> Callable[..., None]:
    """tile(output, row, column, left, left_row, right, right_column, inner, add) computes

    for k in range(inner):
        for r in range(height):
            output[row + r, column:] += left[left_row + r, k] * right[k, right_column:]

    over `width` columns, starting from zero unless `add`. The factors may have any strides. Their
    words are float32, or pairs of bfloat16. A `clipped` tile may hang over the output's edges.
    """

    def tile(builder: Any, output: Any, row: Any, column: Any, *factors: Any) -> None:
        left, left_row, right, right_column, inner, add = factors
        multiply_add = _in_float32 if left.data.type.pointee == FLOATS.element else _in_pairs
        steps = [row.type(r) for r in range(height)]
        if clipped:
            rows_left = builder.sub(size_of(builder, output, 0), row)
            steps = rows_from(builder, steps[0], height, rows_left)
        offsets = range(0, width, LANES)
        places = [[(builder.add(row, r), plus(builder, column, c)) for r in steps] for c in offsets]
        sums = [[cgutils.alloca_once_value(builder, FLOATS(None)) for _ in steps] for _ in offsets]
        with builder.if_then(cgutils.as_bool_bit(builder, add)):
            for totals, indices in zip(sums, places, strict=True):
                for total, earlier in zip(totals, load_all(builder, output, indices), strict=True):
                    builder.store(earlier, total)
        with cgutils.for_range(builder, inner) as loop:
            start = _address(builder, right, loop.index, right_column, FLOATS)
            pointers = [builder.gep(start, [row.type(c // LANES)]) for c in offsets]
            vectors = [builder.load(pointer, align=4) for pointer in pointers]
            for r, step in enumerate(steps):
                index = builder.add(left_row, step), loop.index
                word = builder.load(_address(builder, left, *index, FLOATS.element))
                for totals, vector in zip(sums, vectors, strict=True):
                    terms = builder.load(totals[r]), broadcast(builder, word), vector
                    builder.store(multiply_add(builder, *terms), totals[r])
        _never_unroll(builder)
        for totals, indices in zip(sums, places, strict=True):
            store_all(builder, map(builder.load, totals), output, indices)

    return instruction(types.none)(tile)


def _never_unroll(builder: Any) -> None:
    """The loop that has just ended. Unrolled, it would run out of registers for its addresses."""
    module = builder.module
    loop = ir.MDValue(module, [], str(len(module.metadata)))  # LLVM wants it to refer to itself
    loop.operands = loop, module.add_metadata(["llvm.loop.unroll.disable"])
    builder.function.blocks[-2].terminator.set_metadata("llvm.loop", loop)


def _address(builder: Any, view: Any, row: Any, column: Any, kind: Any) -> Any:
    down, across = cgutils.unpack_tuple(builder, view.strides)
    offset = builder.add(builder.mul(row, down), builder.mul(column, across))
    start = builder.bitcast(view.data, cgutils.voidptr_t)
    return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())


def _in_float32(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return call_llvm(builder, f"fmuladd.v{LANES}f32", FLOATS, left, right, total)


class _Bfloat16(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Bfloat16)

    def __hash__(self) -> int:
        return hash(_Bfloat16)


def _in_pairs(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Each lane holds two bfloat16. One instruction multiplies both and adds them, in float32."""
    pairs = ir.VectorType(_Bfloat16(), 2 * LANES)
    if binding.llvm_version_info < (16,):  # Numba 0.61: the instruction takes them as integers
        pairs = ir.VectorType(ir.IntType(32), LANES)
    halves = (builder.bitcast(x, pairs) for x in (left, right))
    return call_llvm(builder, "x86.avx512bf16.dpbf16ps.512", FLOATS, total, *halves)


tile = _make_tile(TILE_ROWS, TILE_COLUMNS)
narrow_tile = _make_tile(TILE_ROWS, LANES)
tall_tile = _make_tile(TALL_ROWS, TILE_COLUMNS)
edge_tile = _make_tile(TILE_ROWS, TILE_COLUMNS, clipped=True)
