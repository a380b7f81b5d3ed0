"""Attention in blocks of queries, so that memory grows with the context and not its square.

Scores are held transposed, [keys, queries]: each query has a lane of its own, so softmax needs no
sums across a vector. A block skips the keys that none of its queries can see. The backward pass
computes the weights again, as FlashAttention does.

The kernels' `bias` has no rows if there is none. It is a table `by_distance`, or else has a number
for each score: [sequences or 1 × heads × keys, queries].
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Indices, Matrix, Row, helper, kernel
from byhand.engines.fast.one_query import attend_once, visible_keys
from byhand.engines.fast.op import FastOp
from byhand.engines.fast.scratch import (
    clear,
    copy_block,
    longest_of,
    paste_block,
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
    # For hooks: room for some heads' weights, and each head's place there, or −1. See `attend`.
    shown: Array = np.empty((0, 1), np.float32)
    places: Array = np.empty(0, np.int64)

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
        self.bias = self.bias_of(mask, heads) if table is None else table
        layout = mask.queries.starts, mask.queries.lengths, mask.keys.starts, mask.keys.lengths
        scale = mask.scale or (queries.shape[1] // heads) ** -0.5
        spec = heads, np.array(mask.rule, np.int64), scale, self.bias, not callable(mask.bias)
        self.arguments = queries, keys, values, *layout, *spec
        output = self.empty(*queries.shape)
        one_each = len(queries) == len(mask.queries) and mask.queries.even_length == 1
        needs_weights = self.tape.learning or len(self.shown) > 0
        if one_each and not needs_weights:  # a block would be nearly empty
            parts = len(queries)
            if queries.shape[1] // heads % LANES == 0:  # or a last vector spills into the next head
                parts *= heads
            self.tape.share(attend_once, parts, output, queries, keys, values, *layout[2:], *spec)
        else:
            blocks = -(-len(queries) // BLOCK)
            self.tape.share(attend, blocks, output, self.shown, self.places, *self.arguments)
        return output

    @staticmethod
    def accepts(settings: Mapping[str, Any]) -> bool:
        return type(settings["mask"]) is AttentionMask and "value_width" not in settings

    def bias_of(self, mask: AttentionMask, heads: int) -> Array:
        if isinstance(mask.bias, np.ndarray):
            if mask.bias.dtype == np.float32 and mask.bias.flags.carray:
                return mask.bias
            table = self.empty(*mask.bias.shape)
            self.run(np.copyto, table, mask.bias)
            return table
        if mask.bias is None:
            return NO_BIAS
        scores = mask.computed_bias(heads, np.float32).mT.copy()
        return scores.reshape(-1, scores.shape[-1])

    def backward(self, grad: Array) -> tuple[Array, ...]:
        grads = [self.empty(*x.shape) for x in self.arguments[:3]]  # queries, keys and values
        bias_is_learned = len(self.inputs) > 3
        grad_table = self.empty(*self.bias.shape) if bias_is_learned else NO_BIAS
        self.run(attend_backward, *grads, grad_table, grad, *self.arguments)
        return *grads, grad_table


class Scoring(NamedTuple):
    """What both passes need to find the weights of a block of queries, and room to do it in."""

    heads: int
    width: int  # of a head
    longest: int  # of the sequences of keys
    reach: int  # more than any distance from a query to a key
    rule: Indices
    scale: float
    bias: Matrix  # `unfolded`, if it is by distance
    by_distance: bool
    keys: Matrix  # of one head and one sequence
    queries_t: Matrix  # [width, BLOCK]
    weights: Matrix  # [keys, BLOCK]
    ranges: Matrix  # see `block_ranges`


@helper
def scoring_for(
    queries: Matrix,
    query_lengths: Indices,
    key_lengths: Indices,
    heads: int,
    rule: Indices,
    scale: float,
    bias: Matrix,
    by_distance: bool,
) -> Scoring:
    width, longest = queries.shape[1] // heads, longest_of(key_lengths)
    reach = max(longest, longest_of(query_lengths))
    bias = unfolded(bias, reach) if by_distance else bias
    keys, queries_t = scratch(longest, width), scratch(width, BLOCK)
    room = keys, queries_t, scratch(longest, BLOCK), np.empty((2, BLOCK), np.float32)
    return Scoring(heads, width, longest, reach, rule, scale, bias, by_distance, *room)


@helper
def block_weights(
    s: Scoring, sequence: int, head: int, first: int, rows: int, position: int, n_keys: int
) -> tuple[int, int]:
    """Fill s.weights from s.keys and s.queries_t. Returns the keys skipped, and then seen.

    The block begins with query `first` of its sequence, which has this position among the keys.
    """
    skipped, seen = block_ranges(s.ranges, position, rows, n_keys, s.rule)
    product(s.weights, s.keys[skipped:], s.queries_t, seen, s.width, rows, False)
    if len(s.bias):
        row, column = head, s.reach + position - skipped
        if not s.by_distance:
            row, column = (sequence * s.heads + head) * s.longest + skipped, first
        add_bias(s.weights, s.bias, row, column, s.by_distance, seen, s.scale)
    block_softmax(s.weights, s.ranges, seen, rows, s.scale)
    return skipped, seen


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
    shown: Matrix,
    places: Indices,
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
    """The parts take the blocks of queries in turns.

    `shown` is [places × queries, keys]. It starts as zeros, and gets the weights of some heads.
    """
    s = scoring_for(queries, query_lengths, key_lengths, heads, rule, scale, bias, by_distance)
    width, group = s.width, queries.shape[1] // keys.shape[1]
    head_values, block = scratch(s.longest, width), scratch(BLOCK, width)
    by_query = scratch(BLOCK, s.longest if len(shown) else 0)
    if part == 0:
        clear(output, query_starts[-1] + query_lengths[-1], len(output))  # rows of no sequence
    for sequence in range(len(query_starts)):
        n_queries, n_keys = query_lengths[sequence], key_lengths[sequence]
        start, own = key_starts[sequence], (part + sequence) % parts * BLOCK
        if own >= n_queries:
            continue
        for head in range(heads):
            if head % group == 0:
                copy_block(s.keys, keys, start, head // group * width, n_keys, width)
                copy_block(head_values, values, start, head // group * width, n_keys, width)
            for first in range(own, n_queries, parts * BLOCK):
                row, rows = query_starts[sequence] + first, min(BLOCK, n_queries - first)
                position = n_keys - n_queries + first
                transpose(s.queries_t, queries, row, head * width, rows, width)
                skipped, seen = block_weights(s, sequence, head, first, rows, position, n_keys)
                product(block, s.weights.T, head_values[skipped:], rows, seen, width, False)
                paste_block(output, block, row, head * width, rows, width)
                if len(shown) and places[head] >= 0:
                    clear(s.weights, seen, seen + -seen % LANES)
                    transpose(by_query, s.weights, 0, 0, seen, rows)
                    top = places[head] * len(queries) + row
                    paste_block(shown, by_query, top, skipped, rows, seen)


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
    s = scoring_for(queries, query_lengths, key_lengths, heads, rule, scale, bias, by_distance)
    width, group, reach = s.width, queries.shape[1] // keys.shape[1], s.reach
    head_values, grad_scores = scratch(s.longest, width), scratch(s.longest, BLOCK)
    keys_sum, values_sum = scratch(s.longest, width), scratch(s.longest, width)
    block, incoming_t = scratch(BLOCK, width), scratch(width, BLOCK)
    grad_lines = scratch(len(grad_table), 2 * reach + BLOCK)
    clear(grad_queries, query_starts[-1] + query_lengths[-1], len(grad_queries))
    clear(grad_keys, key_starts[-1] + key_lengths[-1], len(grad_keys))
    clear(grad_values, key_starts[-1] + key_lengths[-1], len(grad_values))
    for sequence in range(len(query_starts)):
        n_queries, n_keys = query_lengths[sequence], key_lengths[sequence]
        start = key_starts[sequence]
        for head in range(heads):
            left = head // group * width  # of the keys and the values
            if head % group == 0:
                copy_block(s.keys, keys, start, left, n_keys, width)
                copy_block(head_values, values, start, left, n_keys, width)
                clear(keys_sum, 0, n_keys)
                clear(values_sum, 0, n_keys)
            for first in range(0, n_queries, BLOCK):
                row, rows = query_starts[sequence] + first, min(BLOCK, n_queries - first)
                position = n_keys - n_queries + first
                transpose(s.queries_t, queries, row, head * width, rows, width)
                skipped, seen = block_weights(s, sequence, head, first, rows, position, n_keys)
                copy_block(block, grad, row, head * width, rows, width)
                transpose(incoming_t, block, 0, 0, rows, width)
                product(values_sum[skipped:], s.weights, block, seen, rows, width, True)
                product(grad_scores, head_values[skipped:], incoming_t, seen, width, rows, False)
                softmax_backward(grad_scores, s.weights, seen, rows, scale)
                if len(grad_table):
                    line, column = grad_lines[head % len(bias)], reach + position - skipped
                    add_by_distance(line, column, grad_scores, seen, rows)
                copy_block(block, queries, row, head * width, rows, width)
                product(keys_sum[skipped:], grad_scores, block, seen, rows, width, True)
                product(block, grad_scores.T, s.keys[skipped:], rows, seen, width, False)
                paste_block(grad_queries, block, row, head * width, rows, width)
            if head % group == group - 1:
                paste_block(grad_keys, keys_sum, start, left, n_keys, width)
                paste_block(grad_values, values_sum, start, left, n_keys, width)
    clear(grad_table, 0, len(grad_table))
    for head in range(len(grad_table)):  # the reverse of `unfolded`
        for column in range(2 * reach):
            distance = min(abs(column - reach), bias.shape[1] - 1)
            grad_table[head, distance] += grad_lines[head, column] / scale
