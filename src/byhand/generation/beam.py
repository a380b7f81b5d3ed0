"""Beam search, for many sentences at once. A beam of 1 is greedy decoding."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from byhand.arrays import Array, Tokens
from byhand.engines.ops import Ops, Tensor
from byhand.errors import ByhandError
from byhand.generation.decoder import Decoder
from byhand.model.transformer import Transformer
from byhand.runtime.thread_pool import stop_if_cancelled

WIDEST_BEAM = 10_000
FIRST_CANDIDATES = 8  # for each hypothesis


class Hypothesis(NamedTuple):
    ids: list[int]  # without the start and end tokens
    log_probability: float
    score: float  # log probability / length^penalty, since each token can only lower the former
    complete: bool  # it ended by itself, and not at the limit


Watcher = Callable[[Array, Array], None]  # gets each step's hypotheses and log probabilities


@dataclass(frozen=True)
class Search:
    beam: int = 5
    length_penalty: float = 1.0
    may_be_empty: bool = False  # a task's answer may, and a translation may not

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= WIDEST_BEAM:
            raise ByhandError(f"--beam must be from 1 to {WIDEST_BEAM:,}, not {self.beam}.")
        if not 0 <= self.length_penalty <= 10:
            raise ByhandError(f"--length-penalty must be from 0 to 10, not {self.length_penalty}.")

    def run(
        self,
        model: Transformer,
        ops: Ops,
        sources: Tokens,
        start: int,
        end: int,
        watch: Watcher | None = None,
    ) -> list[list[Hypothesis]]:
        """Each sentence's hypotheses, the best first. For a GPT, the sources are prompts.

        At each step a sentence keeps its most probable continuations. One that ends leaves the
        beam and narrows it, so the search stops when `beam` hypotheses have ended.
        """
        lengths, translates = sources.sequences.lengths, model.encoder is not None
        count = len(lengths)
        decoder = Decoder(model, ops, count, sources)
        logits = decoder.step([start] * count) if translates else decoder.append(sources.unpacked())
        read = 1 if translates else lengths
        limits = np.minimum(model.config.context + 1 - read, 4 * lengths + 64)
        finished: list[list[Hypothesis]] = [[] for _ in range(count)]
        widths = np.full(count, self.beam)
        # One entry for each live hypothesis, sentence by sentence.
        owners, totals = np.arange(count), np.zeros(count)
        ids = np.empty((count, 0), np.int64)

        while True:
            stop_if_cancelled()
            if translates and not ids.size and not self.may_be_empty:
                parents, tokens, totals = first_words(ops, logits, self.beam, [start, end])
            else:
                parents, tokens, totals = best_continuations(ops, logits, totals, owners, widths)
            owners, ids = owners[parents], np.column_stack([ids[parents], tokens])
            if watch:
                watch(ids, totals)

            length, ended = ids.shape[1], ids[:, -1] == end
            done = ended | (length >= limits[owners])
            for row in np.flatnonzero(done):
                total, text = float(totals[row]), ids[row, : length - ended[row]].tolist()
                score = total / length**self.length_penalty
                finished[owners[row]].append(Hypothesis(text, total, score, bool(ended[row])))
                widths[owners[row]] -= 1
            if done.all():
                break
            owners, totals, ids = owners[~done], totals[~done], ids[~done]
            decoder.fork(parents[~done])
            logits = decoder.step(ids[:, -1])
        return [sorted(found, key=lambda x: (not x.complete, -x.score)) for found in finished]


def first_words(
    ops: Ops, logits: Tensor, beam: int, marks: list[int]
) -> tuple[Array, Array, Array]:
    """The best first tokens, but for start and end. An unsure model would choose to say nothing."""
    tokens, log_probs = ops.top_k(logits, min(beam + len(marks), logits.shape[1]))
    is_word = ~np.isin(tokens, marks)
    chosen = is_word & (is_word.cumsum(1) <= beam)
    return np.nonzero(chosen)[0], tokens[chosen], log_probs[chosen].astype(float)


def best_continuations(
    ops: Ops, logits: Tensor, totals: Array, owners: Array, widths: Array
) -> tuple[Array, Array, Array]:
    """The parent, token and log probability of each sentence's `widths` best continuations.

    A beam's worth of candidates from every hypothesis would be quadratic. So each offers a few, and
    only one whose candidates were all chosen offers more.
    """
    limit = min(int(widths.max()), logits.shape[1])
    rows, k = np.arange(len(owners)), min(FIRST_CANDIDATES, limit)
    tokens, log_probs = ops.top_k(logits, k)
    parents, tokens, scores = rows.repeat(k), tokens.ravel(), (totals[:, None] + log_probs).ravel()
    while True:
        order = np.lexsort((-scores, owners[parents]))
        ranked = owners[parents[order]]
        order = order[np.arange(len(order)) - ranked.searchsorted(ranked) < widths[ranked]]
        parents, tokens, scores = parents[order], tokens[order], scores[order]
        if k == limit or not len(rows := np.flatnonzero(np.bincount(parents) == k)):
            return parents, tokens, scores
        k, others = min(4 * k, limit), ~np.isin(parents, rows)
        more, log_probs = ops.top_k(ops.gather("exhausted", logits, rows), k)
        parents = np.append(parents[others], rows.repeat(k))
        tokens = np.append(tokens[others], more)
        scores = np.append(scores[others], totals[rows, None] + log_probs)
