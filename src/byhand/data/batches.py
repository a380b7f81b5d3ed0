"""Cut token ids into windows, and gather windows into batches."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from byhand.arrays import IGNORED, Array, Batch, Sequences, Tokens

BOUNDARY = -(2**31)  # follows each sequence in a run of examples, since an end token may lie inside


class Example(NamedTuple):
    """The decoder reads all ids but the last, and each is the label of the one before it."""

    ids: list[int]  # ~id for one that is only read, and is no label
    source: list[int] | None = None  # what an encoder reads


def only_read(ids: list[int]) -> list[int]:
    return [~id for id in ids]


def run_of(examples: Iterable[Example]) -> Array:
    """The examples as one run of ids: any source, BOUNDARY, the decoder's ids, BOUNDARY, …"""
    run: list[int] = []
    for ids, source in examples:
        if source is not None:
            run += source
            run.append(BOUNDARY)
        run += ids
        run.append(BOUNDARY)
    return np.array(run, np.int32)


def bounds_in(run: Array, has_sources: bool) -> Array:
    """[examples, 2], or [examples, 4] with the source's first: where each starts and stops."""
    stops = np.flatnonzero(run == BOUNDARY)
    starts = np.concatenate([[0], stops + 1])[:-1]
    return np.stack([starts, stops], axis=1).reshape(-1, 4 if has_sources else 2)


def packed_examples(examples: Sequence[Example]) -> tuple[Array, Array]:
    """The run of ids, and its bounds."""
    run = run_of(examples)
    return run, bounds_in(run, examples[0].source is not None)


def windows(stops: Array, context: int) -> Array:
    """[windows, 2]: the bounds of back-to-back windows, in examples that end at the stops.

    A window holds up to context + 1 ids: all but the last are read, and all but the first are
    labels. No window spans two examples, and a long example takes several.
    """
    starts = np.concatenate([[0], stops])[:-1]
    counts = -((starts + 1 - stops) // context)
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    firsts = starts.repeat(counts) + within * context
    return np.stack([firsts, np.minimum(firsts + context + 1, stops.repeat(counts))], axis=1)


def in_parts(count: int, parts: int) -> list[slice]:
    """Divide so many things as evenly as possible. No part is empty."""
    edges = [count * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]


def lengths_of(bounds: Array) -> Array:
    """[windows, 1] or [pairs, 2]: the tokens that the model reads."""
    lengths: Array = bounds[:, 1::2] - bounds[:, ::2]
    lengths[:, -1] -= 1  # the last id is only a label
    return lengths


def count_labels(ids: Array, bounds: Array) -> int:
    """In the windows or pairs with these bounds."""
    so_far = np.cumsum(ids >= 0)
    return int((so_far[bounds[:, -1] - 1] - so_far[bounds[:, -2]]).sum())


def batch_at(ids: Array, bounds: Array) -> Batch:
    """A batch of windows or of pairs, from their bounds. ~id is read as id, and is no label."""

    def places(side: int) -> tuple[Array, Sequences]:
        sequences = Sequences(np.ascontiguousarray(lengths[:, side]))
        return bounds[:, 2 * side].repeat(sequences.lengths) + sequences.positions, sequences

    lengths, source = lengths_of(bounds), None
    if lengths.shape[1] == 2:
        read, sequences = places(0)
        source = Tokens(ids[read].astype(np.int64), sequences)
    read, sequences = places(lengths.shape[1] - 1)
    inputs, labels = ids[read].astype(np.int64), ids[read + 1].astype(np.int64)
    return Batch(Tokens(np.maximum(inputs, ~inputs), sequences), labels.clip(IGNORED), source)


def scoring_batches(ids: Array, bounds: Array) -> list[Batch]:
    """Batches of about a thousand tokens: large enough for BLAS, small enough for the cache."""
    return [batch_at(ids, bounds[part]) for part in in_parts(len(bounds), len(ids) // 1024 + 1)]
