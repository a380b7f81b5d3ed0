"""Attention for one query in each sequence, as in decoding. It reads the cache once, in order."""

import numpy as np

from byhand.engines.fast.jit import Indices, Matrix, kernel
from byhand.engines.fast.scratch import clear, copy_in, copy_out, most, padded
from byhand.engines.fast.simd import LANES, choose, exp, largest_of, load, maximum, spread, store, stream, sum_of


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
    width, group = queries.shape[1] // heads, queries.shape[1] // keys.shape[1]
    lefts, scale = np.arange(heads) // group * width, np.float32(1 / np.sqrt(width))
    by_head = np.empty((heads, padded(width)), np.float32)  # the query, and then the output
    chances = np.empty((heads, padded(most(lengths))), np.float32)
    for row in range(len(queries)):
        start, count = starts[row], lengths[row]
        for head in range(heads):
            copy_in(by_head[head:], queries, row, 1, head, width)
        for key in range(count):
            for head in range(heads):
                products = spread(0)
                for column in range(0, width, LANES):
                    query = load(by_head, head, column)
                    products += query * stream(keys, start + key, lefts[head] + column)
                chances[head, key] = sum_of(products) * scale
        for head in range(heads):
            peaks, totals = spread(-np.inf), spread(0)
            for key in range(0, count, LANES):
                peaks = maximum(peaks, choose(count - key, load(chances, head, key), -np.inf))
            largest = largest_of(peaks)
            for key in range(0, count, LANES):
                numerators = choose(count - key, exp(load(chances, head, key) - largest), 0)
                store(numerators, chances, head, key)
                totals += numerators
            inverse = np.float32(1) / sum_of(totals)
            for key in range(0, count, LANES):
                store(load(chances, head, key) * inverse, chances, head, key)
        clear(by_head, 0, heads)
        for first in range(start, start + count, 8):  # keys; so many stay in the first cache
            for head in range(heads):
                for column in range(0, width, LANES):
                    mixed = load(by_head, head, column)
                    for key in range(first, min(first + 8, start + count)):
                        mixed += stream(values, key, lefts[head] + column) * chances[head, key - start]
                    store(mixed, by_head, head, column)
        for head in range(heads):
            copy_out(by_head[head:], output, row, 1, head, width)
