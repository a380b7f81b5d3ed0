"""Generate or translate, and keep how each token was chosen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from byhand.arrays import Array, Tokens
from byhand.data.kinds import Prompt, Start
from byhand.generation.answering import Partial, watched_search
from byhand.generation.beam import Search
from byhand.generation.generate import continuation
from byhand.generation.options import GenerateOptions
from byhand.generation.predictor import Predictor
from byhand.generation.sampling import NO_IDS, Draw, Sampling, Stage, largest, unnamed
from byhand.generation.translate import Translator

SHOWN = 8  # of the most probable candidates


@dataclass
class Candidate:
    id: int
    rank: int  # 1 for the most probable
    logit: float
    penalised: float  # the logit after the repetition penalty
    probability: float  # the model's own: softmax(logits)
    tempered: float  # softmax(penalised / temperature)
    final: float  # after top-k, top-p and min-p
    start: float  # its part of the line from 0 to 1 is start to start + final
    cut_by: str | None


@dataclass
class Choice:
    id: int
    text: str  # that it adds: none for an end token, or for part of a character
    candidates: list[Candidate]  # the most probable, and the one chosen
    sampling: Sampling
    kept: int  # how many tokens could have been drawn
    number: float  # the random one
    context: list[int]  # the ids that the model read


@dataclass
class Found:
    text: str
    score: float
    log_probability: float
    complete: bool


@dataclass
class Searched:
    source: str
    choices: list[Choice]  # of the best translation
    beams: list[list[Partial]]  # after each token
    found: list[Found]  # the best first


def sampled(model: Predictor, prompt: Prompt, options: GenerateOptions) -> Iterator[Choice]:
    """The tokens of `continuation`, one by one."""
    draws: list[Draw] = []
    for piece in continuation(model, prompt, options, draws.append):
        *silent, last = draws
        draws.clear()
        yield from (explained(draw, "") for draw in silent)
        yield explained(last, piece)
    yield from (explained(draw, "") for draw in draws)


def explained(draw: Draw, text: str) -> Choice:
    """Every number is the sampler's: as it is, or with its later stages switched off."""
    sampling, logits = draw.sampling, draw.logits
    stages: dict[str, tuple[Array, Array]] = {}

    def keep(label: str, values: Array, ids: Array) -> Array:
        stages[label] = values, ids
        return values

    final, kept = _distribution(sampling, draw.allowed, keep)
    uncut = replace(sampling, top_k=None, top_p=None, min_p=None)
    tempered = final if uncut == sampling else _distribution(uncut, draw.allowed)[0]
    own, _ = _distribution(Sampling(1.0), logits)
    penalised = stages["penalised"][0] if "penalised" in stages else logits
    starts = np.zeros(len(logits))
    starts[kept] = final[kept].cumsum() - final[kept]

    def cut_by(id: int) -> str | None:
        if draw.allowed[id] != logits[id]:
            return "space"  # the prompt ends in one, so the token must begin with one
        cuts = (x for x in ("top_k", "top_p", "min_p") if x in stages and id not in stages[x][1])
        return next((label.replace("_", "-") for label in cuts), None)

    shown = {int(logits.argmax()), *largest(draw.allowed, min(SHOWN, len(logits))).tolist()}
    ids = sorted(shown | {draw.token}, key=lambda id: (-logits[id], id))
    candidates = [
        Candidate(
            id=id,
            rank=1 + int((logits > logits[id]).sum()),
            logit=float(logits[id]),
            penalised=float(penalised[id]),
            probability=float(own[id]),
            tempered=float(tempered[id]),
            final=float(final[id]),
            start=float(starts[id]),
            cut_by=cut_by(id),
        )
        for id in ids
    ]
    count, settings = int((final > 0).sum()), replace(sampling, seen=NO_IDS)
    return Choice(draw.token, text, candidates, settings, count, draw.number, draw.context)


def _distribution(sampling: Sampling, logits: Array, step: Stage = unnamed) -> tuple[Array, Array]:
    """Every token's probability, and the candidates in the order in which they are laid out."""
    ids, weights = sampling.candidates(logits, step)
    probabilities = np.zeros(len(logits))
    probabilities[ids] = weights / weights.sum()
    return probabilities, ids


def translated(model: Predictor, line: str, search: Search) -> Iterator[Searched]:
    """The search for each sentence of a line, as `Translator` divides it."""
    translator, kind = Translator(model, search), model.kind
    for sentence in translator.sentences_of(line):
        (start,) = kind.starts([sentence])
        parts = translator.fitted(sentence, start.prompt)
        for ids in parts:
            text = sentence if len(parts) == 1 else kind.prompt_tokenizer.decode(ids).strip()
            yield searched(model, text, start._replace(source=ids), search)


def searched(model: Predictor, text: str, start: Start, search: Search) -> Searched:
    """The search for a translation or a task's answer, and the candidates for each token of it."""
    tokenizer, transformer = model.tokenizer, model.transformer
    with model.engines.lend(4 * len(start.prompt) * search.beam, passes=30) as ops:
        found, beams = watched_search(model, ops, start.prompt, search)
        best = found[0].ids + ([tokenizer.end] if found[0].complete else [])
        read = start.ids + best[:-1]
        encoded = transformer.encode(ops, Tokens.pack([start.prompt]))
        logits = ops.array(transformer.logits(ops, Tokens.pack([read]), encoded))
        rows = logits[len(start.ids) - 1 :].copy()
    text_of = tokenizer.decoder_after([tokenizer.start])
    choices = [
        explained(Draw(read[: len(start.ids) + n], row, row, Sampling(0), 0, id), text_of(id))
        for n, (id, row) in enumerate(zip(best, rows, strict=True))
    ]
    texts = [
        Found(tokenizer.decode(x.ids).strip(), x.score, x.log_probability, x.complete)
        for x in found
    ]
    return Searched(text, choices, beams[: len(best)], texts)
