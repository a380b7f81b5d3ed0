"""Attention for one query in each sequence, as in decoding. It reads the cache once, in order."""

import numpy as np

from byhand.engines.fast.jit import Indices, Matrix, kernel
from byhand.engines.fast.scratch import clear, most, padded, scratch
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


@kernel
def attend_once(
    output: Matrix,
    queries: Matrix,
    keys: Matrix,
    values: Matrix,
    starts: Indices,
    lengths: Indices,
    heads: int,
) -> None:
    """Keys go four at a time. Past the last, it stands in for the rest, which get no weight."""
    width, group = queries.shape[1] // heads, queries.shape[1] // keys.shape[1]
    lefts, scale = np.arange(heads) // group * width, np.float32(1 / np.sqrt(width))
    mixed, shares = scratch(heads, width), np.empty(heads, np.float32)
    chances = np.empty((heads, padded(most(lengths))), np.float32)
    for row in range(len(queries)):
        start, count = starts[row], lengths[row]
        last = start + count - 1
        for key in range(0, count, 4):
            a = start + key
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            for head in range(heads):
                sum_a, sum_b, sum_c, sum_d = spread(0), spread(0), spread(0), spread(0)
                for column in range(0, width, LANES):
                    query = choose(width - column, load(queries, row, head * width + column), 0)
                    sum_a += query * stream(keys, a, lefts[head] + column)
                    sum_b += query * stream(keys, b, lefts[head] + column)
                    sum_c += query * stream(keys, c, lefts[head] + column)
                    sum_d += query * stream(keys, d, lefts[head] + column)
                chances[head, key], chances[head, key + 1] = sum_of(sum_a), sum_of(sum_b)
                chances[head, key + 2], chances[head, key + 3] = sum_of(sum_c), sum_of(sum_d)
        for head in range(heads):
            peaks, totals = spread(-np.inf), spread(0)
            for key in range(0, count, LANES):
                peaks = maximum(peaks, choose(count - key, load(chances, head, key), -np.inf))
            largest = largest_of(peaks)
            for key in range(0, count, LANES):
                exponents = (load(chances, head, key) - largest) * scale
                numerators = choose(count - key, exp(exponents), 0)
                store(numerators, chances, head, key)
                totals += numerators
            shares[head] = np.float32(1) / sum_of(totals) if count else 0
        clear(mixed, 0, heads)
        for key in range(0, count, 4):
            a = start + key
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            for head in range(heads):
                of_a, of_b = chances[head, key], chances[head, key + 1]
                of_c, of_d = chances[head, key + 2], chances[head, key + 3]
                for column in range(0, width, LANES):
                    left = lefts[head] + column
                    first = of_a * stream(values, a, left) + of_b * stream(values, b, left)
                    second = of_c * stream(values, c, left) + of_d * stream(values, d, left)
                    store(load(mixed, head, column) + first + second, mixed, head, column)
        for head in range(heads):  # in order, as a last vector may spill into the next head
            for column in range(0, width, LANES):
                store(load(mixed, head, column) * shares[head], output, row, head * width + column)
