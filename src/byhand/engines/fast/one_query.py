"""Attention for one query in each sequence, as in decoding. It reads the KV cache in order."""

import numpy as np

from byhand.engines import ops
from byhand.engines.fast.jit import Indices, Matrix, helper, kernel
from byhand.engines.fast.scratch import clear, longest_of, padded, scratch
from byhand.engines.fast.simd import (
    LANES,
    choose,
    exp,
    largest_of,
    load,
    maximum,
    spread,
    store,
    stream,
    sum_of,
)
from byhand.engines.plain.softmax import MASKED

visible_keys = helper(ops.visible_keys)


@kernel
def attend_once(
    output: Matrix,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    starts: Indices,
    lengths: Indices,
    heads: int,
    rule: Indices,
    scale: float,
    bias: Matrix,
    by_distance: bool,
    part: int,
    parts: int,
) -> None:
    """Keys go four at a time. Past the last, it stands in for the rest, which get no weight.

    A part is some of the sequences or, if there are too few of them, some of their heads.
    """
    # Count all the heads, sequence after sequence. This part has those from `begin` to `end`.
    unit = heads if parts <= len(queries) else 1  # of heads that stay together
    units = len(queries) * heads // unit
    begin, end = units * part // parts * unit, units * (part + 1) // parts * unit
    width, group = queries.shape[1] // heads, queries.shape[1] // keys.shape[1]
    lefts = np.empty(heads, np.int64)  # each head's first column of keys and values
    for head in range(heads):
        lefts[head] = head // group * width
    mixed, shares = scratch(heads, width), np.empty(heads, np.float32)
    longest = longest_of(lengths)
    weights = np.empty((heads, padded(longest)), np.float32)
    for row in range(begin // heads, -(-end // heads)):
        low, high = max(begin - row * heads, 0), min(end - row * heads, heads)  # in this row
        earliest, stop = visible_keys(lengths[row] - 1, lengths[row], rule)
        start, count = starts[row] + earliest, stop - earliest
        last, query_at = start + count - 1, lengths[row] - 1 - earliest
        for key in range(0, count, 4):
            a = start + key
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            for head in range(low, high):
                sum_a, sum_b, sum_c, sum_d = spread(0), spread(0), spread(0), spread(0)
                for column in range(0, width, LANES):
                    query = choose(width - column, load(queries, row, head * width + column), 0)
                    sum_a += query * stream(keys, a, lefts[head] + column)
                    sum_b += query * stream(keys, b, lefts[head] + column)
                    sum_c += query * stream(keys, c, lefts[head] + column)
                    sum_d += query * stream(keys, d, lefts[head] + column)
                weights[head, key], weights[head, key + 1] = sum_of(sum_a), sum_of(sum_b)
                weights[head, key + 2], weights[head, key + 3] = sum_of(sum_c), sum_of(sum_d)
        for head in range(low, high):
            if len(bias) and by_distance:
                line, furthest = bias[head % len(bias)], bias.shape[1] - 1
                for key in range(count):
                    weights[head, key] += line[min(abs(query_at - key), furthest)] / scale
            elif len(bias):
                top = (row * heads + head) * longest % len(bias) + earliest
                for key in range(count):
                    weights[head, key] += bias[top + key, 0] / scale
            peaks, totals = spread(MASKED), spread(0)
            for key in range(0, count, LANES):
                peaks = maximum(peaks, choose(count - key, load(weights, head, key), -np.inf))
            largest = largest_of(peaks)
            for key in range(0, count, LANES):
                exponents = (load(weights, head, key) - largest) * scale
                numerators = choose(count - key, exp(exponents), 0)
                store(numerators, weights, head, key)
                totals += numerators
            shares[head] = np.float32(1) / max(sum_of(totals), np.float32(1))
        clear(mixed, low, high)
        for key in range(0, count, 4):
            a = start + key
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            for head in range(low, high):
                of_a, of_b = weights[head, key], weights[head, key + 1]
                of_c, of_d = weights[head, key + 2], weights[head, key + 3]
                for column in range(0, width, LANES):
                    left = lefts[head] + column
                    first = of_a * stream(values, a, left) + of_b * stream(values, b, left)
                    second = of_c * stream(values, c, left) + of_d * stream(values, d, left)
                    store(load(mixed, head, column) + first + second, mixed, head, column)
        for head in range(low, high):  # in order, as a last vector may spill into the next head
            for column in range(0, width, LANES):
                store(load(mixed, head, column) * shares[head], output, row, head * width + column)
