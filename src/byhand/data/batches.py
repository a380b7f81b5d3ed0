"""Cut token ids into windows, and gather windows into batches."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from byhand.arrays import Array, Batch, Sequences, Tokens
from byhand.data.corpus import BETWEEN, END
from byhand.data.tokenizer import Tokenizer


def tokenize(
    texts: Sequence[str], tokenizer: Tokenizer, unknown: Counter[str], pairs: bool = False
) -> Array:
    """One run of ids for pieces of a corpus. Examples lie in it as start … end start … end."""
    pieces = [(text.replace(BETWEEN, END) if pairs else text).split(END) for text in texts]
    parts = [part for piece in pieces for part in piece]
    # For a chat model, the reader has marked which special tokens are meant.
    rows = iter(
        tokenizer.encode_marked(parts) if tokenizer.chat else tokenizer.encode_all(parts, unknown)
    )
    between = [tokenizer.end, tokenizer.start] if tokenizer.lines else [tokenizer.end]
    runs = [[tokenizer.start]]
    for piece in pieces:
        runs.append(next(rows))
        for _ in piece[1:]:
            runs += [between, next(rows)]
    ids = np.fromiter(chain.from_iterable(runs), np.int32)
    return ids[:-1] if tokenizer.lines else ids


def window_bounds(ids: Array, tokenizer: Tokenizer, context: int) -> Array:
    """[windows, 2]: back-to-back windows that predict every token once.

    A window holds up to context + 1 ids: all but the last are read, and all but the first are
    labels. No window spans two examples, and a long example takes several.
    """
    stops = np.flatnonzero(ids == tokenizer.end) + 1 if tokenizer.lines else np.array([len(ids)])
    if tokenizer.lines and tokenizer.start == tokenizer.end:  # as in GPT-2
        stops = stops[1::2]
    starts = np.concatenate([[0], stops])[:-1]
    counts = -((starts + 1 - stops) // context)
    within = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    firsts = starts.repeat(counts) + within * context
    return np.stack([firsts, np.minimum(firsts + context + 1, stops.repeat(counts))], axis=1)


def batch_of(windows: Sequence[Array], sources: Sequence[Array] | None = None) -> Batch:
    labels = np.concatenate([window[1:] for window in windows], dtype=np.int64)
    inputs = Tokens.pack(window[:-1] for window in windows)
    return Batch(inputs, labels, Tokens.pack(sources) if sources else None)


def in_parts(count: int, parts: int) -> list[slice]:
    """Divide so many things as evenly as possible. No part is empty."""
    edges = [count * part // parts for part in range(parts + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges) if stop > start]


def pair_bounds(ids: Array, tokenizer: Tokenizer) -> Array:
    """[pairs, 4]: where each source and its target start and stop. A source has no start token."""
    bounds: Array = window_bounds(ids, tokenizer, len(ids) + 1).reshape(-1, 4) + np.array(
        [1, 0, 0, 0]
    )
    return bounds


def lengths_of(bounds: Array) -> Array:
    """[windows, 1] or [pairs, 2]: the tokens that the model reads."""
    lengths: Array = bounds[:, 1::2] - bounds[:, ::2]
    lengths[:, -1] -= 1  # the last id is only a label
    return lengths


def batch_at(ids: Array, bounds: Array) -> Batch:
    """A batch of windows or of pairs, from their bounds."""

    def places(side: int) -> tuple[Array, Sequences]:
        sequences = Sequences(np.ascontiguousarray(lengths[:, side]))
        return bounds[:, 2 * side].repeat(sequences.lengths) + sequences.positions, sequences

    lengths, source = lengths_of(bounds), None
    if lengths.shape[1] == 2:
        read, sequences = places(0)
        source = Tokens(ids[read].astype(np.int64), sequences)
    read, sequences = places(lengths.shape[1] - 1)
    return Batch(
        Tokens(ids[read].astype(np.int64), sequences), ids[read + 1].astype(np.int64), source
    )


def scoring_batches(ids: Array, bounds: Array) -> Iterator[Batch]:
    """Batches of about a thousand tokens: large enough for BLAS, small enough for the cache."""
    return (batch_at(ids, bounds[part]) for part in in_parts(len(bounds), len(ids) // 1024 + 1))
