"""Attention in blocks of queries, so that memory grows with the context and not its square.

Scores are held transposed, [keys, queries]: each query has a lane of its own, so softmax needs no
sums across a vector. A block skips the keys that none of its queries can see. The backward pass
computes the weights again, as FlashAttention does.

The kernels' `bias` has no rows if there is none. It is a table `by_distance`, or else has a number
for each score: [sequences or 1 × heads × keys, queries].
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Indices, Matrix, Row, helper, kernel
from byhand.engines.fast.one_query import attend_once, visible_keys
from byhand.engines.fast.replay import FastOp
from byhand.engines.fast.scratch import (
    clear,
    copy_in,
    copy_out,
    longest_of,
    product,
    scratch,
    transpose,
)
from byhand.engines.fast.simd import (
    LANES,
    choose,
    exp,
    largest_of,
    load,
    maximum,
    spread,
    store,
    within,
)
from byhand.engines.fast.tile import TILE_COLUMNS as BLOCK
from byhand.engines.fast.tile import TILE_ROWS
from byhand.engines.ops import AttentionMask
from byhand.engines.plain.softmax import MASKED

NO_BIAS = np.empty((0, 1), np.float32)


class Attend(FastOp):
    def forward(
        self,
        queries: Array,
        keys: Array,
        values: Array,
        table: Array | None = None,
        *,
        heads: int,
        mask: AttentionMask,
    ) -> Array:
        self.bias = self.bias_of(mask, heads) if table is None else self.tape.widened(table)
        layout = mask.queries.starts, mask.queries.lengths, mask.keys.starts, mask.keys.lengths
        scale = mask.scale or (queries.shape[1] // heads) ** -0.5
        spec = heads, np.array(mask.rule, np.int64), scale, self.bias, not callable(mask.bias)
        self.spec, self.arguments = spec, (queries, keys, values, *layout, *spec)
        output = self.empty(*queries.shape)
        one_each = len(queries) == len(mask.queries) and mask.queries.even_length == 1
        if one_each and not self.tape.learning:  # a block would be nearly empty
            # A last vector spills into the next head, unless heads are whole vectors wide.
            parts = len(queries) * (1 if queries.shape[1] // heads % LANES else heads)
            self.tape.share(attend_once, parts, output, queries, keys, values, *layout[2:], *spec)
        else:
            self.tape.share(attend, -(-len(queries) // BLOCK), output, *self.arguments)
        return output

    @staticmethod
    def accepts(settings: Mapping[str, Any]) -> bool:
        return type(settings["mask"]) is AttentionMask and "value_width" not in settings

    def bias_of(self, mask: AttentionMask, heads: int) -> Array:
        if isinstance(mask.bias, np.ndarray):
            if mask.bias.dtype == np.float32 and mask.bias.flags.carray:
                return mask.bias
            self.run(np.copyto, table := self.empty(*mask.bias.shape), mask.bias)
            return table
        if mask.bias is None:
            return NO_BIAS
        scores = mask.computed_bias(heads, np.float32).mT.copy()
        return scores.reshape(-1, scores.shape[-1])

    def backward(self, grad: Array) -> tuple[Array, ...]:
        queries, keys, values = (self.empty(*x.shape) for x in self.arguments[:3])
        table = self.empty(*self.bias.shape) if len(self.inputs) > 3 else NO_BIAS
        self.run(attend_backward, queries, keys, values, table, grad, *self.arguments)
        return queries, keys, values, table


@helper
def block_ranges(
    ranges: Matrix, position: int, rows: int, keys: int, rule: Indices
) -> tuple[int, int]:
    """How many keys the block skips, and how many it then reads.

    It writes the first and the stop, among those, of the keys that each lane's query sees.
    """
    skipped, seen = visible_keys(position, keys, rule)[0] // TILE_ROWS * TILE_ROWS, 0
    for lane in range(BLOCK):
        first, stop = visible_keys(position + min(lane, rows - 1), keys, rule)
        ranges[0, lane], ranges[1, lane] = first - skipped, stop - skipped
        seen = max(seen, stop - skipped)
    return skipped, seen


@helper
def unfolded(table: Matrix, reach: int) -> Matrix:
    """Column reach + d has the bias at distance d, so that neighbouring lanes read neighbours."""
    lines = np.empty((len(table), 2 * reach + BLOCK), np.float32)
    for head in range(len(table)):
        for column in range(lines.shape[1]):
            lines[head, column] = table[head, min(abs(column - reach), table.shape[1] - 1)]
    return lines


@helper
def add_bias(
    scores: Matrix, bias: Matrix, row: int, column: int, by_distance: bool, seen: int, scale: float
) -> None:
    """The first score's is bias[row, column]. Scores are not yet scaled, so it is divided."""
    row, inverse = row % len(bias), np.float32(1) / scale
    for key in range(seen):
        at_row, at_column = (row, column - key) if by_distance else (row + key, column)
        for lane in range(0, min(BLOCK, bias.shape[1] - at_column), LANES):
            added = load(bias, at_row, at_column + lane) * inverse
            store(load(scores, key, lane) + added, scores, key, lane)


@helper
def block_softmax(weights: Matrix, ranges: Matrix, seen: int, rows: int, scale: float) -> None:
    """Softmax down each column of scores · scale. A query that sees no key gets weights of 0."""
    for lane in range(0, rows, LANES):
        largest, total = spread(MASKED), spread(0)
        first, stop = load(ranges, 0, lane), load(ranges, 1, lane)
        since, until = int(largest_of(first)), int(-largest_of(0 - stop))  # all lanes see these
        for key in range(seen):
            scores = load(weights, key, lane)
            if not since <= key < until:
                scores = within(key, first, stop, scores, -np.inf)
                store(scores, weights, key, lane)
            largest = maximum(largest, scores)
        for key in range(seen):
            numerators = exp((load(weights, key, lane) - largest) * scale)
            store(numerators, weights, key, lane)
            total += numerators
        inverse = 1 / maximum(spread(1), total)
        for key in range(seen):
            store(load(weights, key, lane) * inverse, weights, key, lane)


@helper
def add_by_distance(line: Row, column: int, grad: Matrix, seen: int, rows: int) -> None:
    """The reverse of `add_bias`: each score's gradient goes to the column of its distance."""
    for key in range(seen):
        for lane in range(0, rows, LANES):
            own = choose(rows - lane, load(grad, key, lane), 0)
            store(load(line, column - key + lane) + own, line, column - key + lane)


@helper
def softmax_backward(grad: Matrix, weights: Matrix, seen: int, rows: int, scale: float) -> None:
    """Turn the gradient of the weights into that of the scores."""
    for lane in range(0, rows, LANES):
        average = spread(0)
        for key in range(seen):
            average += load(weights, key, lane) * load(grad, key, lane)
        for key in range(seen):
            above = load(grad, key, lane) - average
            store(load(weights, key, lane) * above * scale, grad, key, lane)
    # The last tile reaches past the keys seen. Those rows must add nothing to the sums.
    clear(weights, seen, seen + -seen % TILE_ROWS)
    clear(grad, seen, seen + -seen % TILE_ROWS)


@kernel
def attend(
    output: Matrix,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    query_starts: Indices,
    query_lengths: Indices,
    key_starts: Indices,
    key_lengths: Indices,
    heads: int,
    rule: Indices,
    scale: float,
    bias: Matrix,
    by_distance: bool,
    part: int,
    parts: int,
) -> None:
    """The parts take the blocks of queries in turns."""
    width, group = queries.shape[1] // heads, queries.shape[1] // keys.shape[1]
    longest = longest_of(key_lengths)
    head_keys, head_values = scratch(longest, width), scratch(longest, width)
    block, queries_t = scratch(BLOCK, width), scratch(width, BLOCK)
    weights, ranges = scratch(longest, BLOCK), np.empty((2, BLOCK), np.float32)
    reach = max(longest, longest_of(query_lengths))
    lines = unfolded(bias, reach) if by_distance else bias
    if part == 0:
        clear(output, query_starts[-1] + query_lengths[-1], len(output))  # rows of no sequence
    for sequence in range(len(query_starts)):
        n_queries, n_keys = query_lengths[sequence], key_lengths[sequence]
        own = (part + sequence) % parts * BLOCK
        for head in range(heads if own < n_queries else 0):
            if head % group == 0:
                copy_in(head_keys, keys, key_starts[sequence], n_keys, head // group, width)
                copy_in(head_values, values, key_starts[sequence], n_keys, head // group, width)
            for first in range(own, n_queries, parts * BLOCK):
                row, rows = query_starts[sequence] + first, min(BLOCK, n_queries - first)
                position = n_keys - n_queries + first
                skipped, seen = block_ranges(ranges, position, rows, n_keys, rule)
                copy_in(block, queries, row, rows, head, width)
                transpose(queries_t, block, rows, width)
                product(weights, head_keys[skipped:], queries_t, seen, width, rows, False)
                if len(bias) and by_distance:
                    add_bias(weights, lines, head, reach + position - skipped, True, seen, scale)
                elif len(bias):
                    top = (sequence * heads + head) * longest + skipped
                    add_bias(weights, lines, top, first, False, seen, scale)
                block_softmax(weights, ranges, seen, rows, scale)
                product(block, weights.T, head_values[skipped:], rows, seen, width, False)
                copy_out(block, output, row, rows, head, width)


@kernel
def attend_backward(
    grad_queries: Matrix,
    grad_keys: Matrix,
    grad_values: Matrix,
    grad_table: Matrix,
    grad: Matrix,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    query_starts: Indices,
    query_lengths: Indices,
    key_starts: Indices,
    key_lengths: Indices,
    heads: int,
    rule: Indices,
    scale: float,
    bias: Matrix,
    by_distance: bool,
) -> None:
    width, group = queries.shape[1] // heads, queries.shape[1] // keys.shape[1]
    longest, ranges = longest_of(key_lengths), np.empty((2, BLOCK), np.float32)
    head_keys, head_values = scratch(longest, width), scratch(longest, width)
    keys_sum, values_sum = scratch(longest, width), scratch(longest, width)
    block, queries_t = scratch(BLOCK, width), scratch(width, BLOCK)
    incoming, incoming_t = scratch(BLOCK, width), scratch(width, BLOCK)
    weights, grad_scores = scratch(longest, BLOCK), scratch(longest, BLOCK)
    reach = max(longest, longest_of(query_lengths))
    lines = unfolded(bias, reach) if by_distance else bias
    grad_lines = scratch(len(grad_table), 2 * reach + BLOCK)
    clear(grad_queries, query_starts[-1] + query_lengths[-1], len(grad_queries))
    clear(grad_keys, key_starts[-1] + key_lengths[-1], len(grad_keys))
    clear(grad_values, key_starts[-1] + key_lengths[-1], len(grad_values))
    for sequence in range(len(query_starts)):
        n_queries, n_keys, start = (
            query_lengths[sequence],
            key_lengths[sequence],
            key_starts[sequence],
        )
        for head in range(heads):
            if head % group == 0:
                copy_in(head_keys, keys, start, n_keys, head // group, width)
                copy_in(head_values, values, start, n_keys, head // group, width)
                clear(keys_sum, 0, n_keys)
                clear(values_sum, 0, n_keys)
            for first in range(0, n_queries, BLOCK):
                row, rows = query_starts[sequence] + first, min(BLOCK, n_queries - first)
                position = n_keys - n_queries + first
                skipped, seen = block_ranges(ranges, position, rows, n_keys, rule)
                some_keys, column = head_keys[skipped:], reach + position - skipped
                copy_in(block, queries, row, rows, head, width)
                copy_in(incoming, grad, row, rows, head, width)
                transpose(queries_t, block, rows, width)
                transpose(incoming_t, incoming, rows, width)
                product(weights, some_keys, queries_t, seen, width, rows, False)
                if len(bias) and by_distance:
                    add_bias(weights, lines, head, column, True, seen, scale)
                elif len(bias):
                    top = (sequence * heads + head) * longest + skipped
                    add_bias(weights, lines, top, first, False, seen, scale)
                block_softmax(weights, ranges, seen, rows, scale)
                product(values_sum[skipped:], weights, incoming, seen, rows, width, True)
                product(grad_scores, head_values[skipped:], incoming_t, seen, width, rows, False)
                softmax_backward(grad_scores, weights, seen, rows, scale)
                if len(grad_table):
                    add_by_distance(grad_lines[head % len(bias)], column, grad_scores, seen, rows)
                product(keys_sum[skipped:], grad_scores, block, seen, rows, width, True)
                product(block, grad_scores.T, some_keys, rows, seen, width, False)
                copy_out(block, grad_queries, row, rows, head, width)
            if head % group == group - 1:
                copy_out(keys_sum, grad_keys, start, n_keys, head // group, width)
                copy_out(values_sum, grad_values, start, n_keys, head // group, width)
    clear(grad_table, 0, len(grad_table))
    for head in range(len(grad_table)):  # the reverse of `unfolded`
        for column in range(2 * reach):
            distance = min(abs(column - reach), bias.shape[1] - 1)
            grad_table[head, distance] += grad_lines[head, column] / scale
