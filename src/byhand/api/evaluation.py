"""`eval`: how well a model predicts a text."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from byhand.data.corpus import Corpus
from byhand.data.tokenizer import UNKNOWN
from byhand.engines.machine import cores
from byhand.engines.workers import Workers
from byhand.errors import ByhandError
from byhand.terminal.text import note
from byhand.training.job import Job
from byhand.training.resume import parts_of, same_data
from byhand.training.scoring import Exam, exams, total_loss

if TYPE_CHECKING:
    from byhand.api.model import Model


def evaluate(
    model: Model, data: list[str], encoding: str | None, field: str | None
) -> dict[str, Any]:
    if data:
        if model.translates:
            raise ByhandError(f"{model.name} is a translator, and cannot score plain text.")
        lines = model.tokenizer.lines
        corpus = Corpus(data, lines, encoding or Job.encoding, field or Job.field, note)
        return _score_text(model, map(corpus.piece, range(corpus.pieces)), corpus.size)
    if (example := model.example) is None:
        if not model.bundle.training:
            raise ByhandError("The model has no held-back text. Name the text to score.")
        job, _, facts, _ = parts_of(model.bundle)
        split = same_data(job, facts, note, "Name the text to score.")
        if not split.held_back:
            raise ByhandError("The run held no text back. Name the text to score.")
        return _score_text(model, split.held_back, facts.held_back_characters)
    result = _score(model, [Exam([example.batch()], sum(len(x) + 1 for x in example.lines))], 0)
    if answers := example.answers():
        result["answer_loss"] = _score(model, [Exam([answers], 1)], 0)["loss"]
    return result


def _score_text(model: Model, texts: Iterable[str], size: int) -> dict[str, Any]:
    return _score(model, exams(texts, model.tokenizer, model.context), size // 2)


def _score(model: Model, parts: Iterable[Exam], expected_tokens: int) -> dict[str, Any]:
    loss, tokens, characters, unknown = 0.0, 0, 0, Counter[str]()
    with Workers(cores() if expected_tokens > 2048 else 1) as workers:
        engines = [model.ops(expected_tokens) for _ in range(workers.count)]
        for exam in parts:
            loss += total_loss(model.transformer, engines, workers, exam)
            tokens, characters = tokens + exam.tokens, characters + exam.characters
            unknown += exam.unknown
    if not tokens:
        raise ByhandError(f"Nothing in the text can be scored. {model.tokenizer.describe(unknown)}")
    if unknown:
        fate = f"scored as {UNKNOWN}" if UNKNOWN in model.tokenizer.ids else "left out"
        note(f"{model.tokenizer.describe(unknown)} {unknown.total():,} such tokens were {fate}.")
    return {
        "loss": loss / tokens,
        "loss_per_char": loss / characters,
        "perplexity": math.exp(min(loss / tokens, 700)),
        "tokens": tokens,
        "characters": characters,
        "unknown": unknown.total(),
    }
