"""A model's own whole answers: a task's, a classifier's, and the search for a translation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

from byhand.arrays import Array, Tokens
from byhand.engines.ops import Ops
from byhand.errors import Notify
from byhand.generation.beam import Hypothesis, Search
from byhand.generation.classify import classify
from byhand.generation.predictor import Predictor

GREEDY = Search(beam=1, may_be_empty=True)


@dataclass
class Partial:
    """A translation that is in the beam."""

    ids: list[int]
    log_probability: float


def answer(model: Predictor, prompt: str) -> str:
    """It refuses a prompt that the model cannot read."""
    model.kind.start(prompt)
    return answers(model, [prompt])[0]


def answers(
    model: Predictor, prompts: Sequence[str], notify: Notify = lambda note: None
) -> list[str]:
    """The most probable label, or the greedy answer, which is empty if a prompt is too long."""
    if model.kind.labels:
        return [found.label for found in classify(model, prompts, notify)]
    rows = [start.prompt for start in model.kind.starts(prompts, Counter())]
    fits = [len(ids) <= model.config.context for ids in rows]
    found = iter(hypotheses(model, list(compress(rows, fits)), GREEDY))
    return [model.kind.answer_text(next(found)[0].ids) if fit else "" for fit in fits]


def hypotheses(
    model: Predictor, prompts: list[list[int]], search: Search, at_once: int = 400
) -> list[list[Hypothesis]]:
    """For each prompt, the best first. Batches of like length are shared among the cores.

    A batch has no more hypotheses than `at_once`.
    """
    tokenizer, threads = model.tokenizer, model.engines.threads
    order = sorted(range(len(prompts)), key=lambda n: -len(prompts[n]))
    size = max(1, min(at_once // search.beam, -(-len(order) // threads)))
    batches = [order[first : first + size] for first in range(0, len(order), size)]

    def decode(ops: Ops, batch: list[int]) -> list[list[Hypothesis]]:
        packed = Tokens.pack(prompts[n] for n in batch)
        return search.run(model.transformer, ops, packed, tokenizer.start, tokenizer.end)

    tokens = 4 * sum(map(len, prompts)) * search.beam
    results = model.engines.map(decode, batches, tokens, passes=30)
    found = dict(zip(order, (x for batch in results for x in batch), strict=True))
    return [found[n] for n in range(len(prompts))]


def watched_search(
    model: Predictor, ops: Ops, prompt: list[int], search: Search
) -> tuple[list[Hypothesis], list[list[Partial]]]:
    """One prompt's hypotheses, and the beam after each token."""
    tokenizer, packed = model.tokenizer, model.kind.packed(prompt)
    beams: list[list[Partial]] = []

    def watch(ids: Array, totals: Array) -> None:
        beams.append(list(map(Partial, ids.tolist(), totals.tolist())))

    (found,) = search.run(model.transformer, ops, packed, tokenizer.start, tokenizer.end, watch)
    return found, beams
