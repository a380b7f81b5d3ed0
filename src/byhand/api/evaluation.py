"""`eval`: how well a model predicts a text."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from byhand.builtin.example import Example
from byhand.data.corpus import pairs_in
from byhand.data.reading import Reader
from byhand.decoding.beam import Search
from byhand.decoding.quality import Quality
from byhand.engines.machine import cores
from byhand.engines.workers import Workers
from byhand.errors import ByhandError
from byhand.schema import setting
from byhand.terminal.text import note
from byhand.training.job import Job
from byhand.training.resume import parts_of, same_data
from byhand.training.scoring import Exam, exams, total_loss

if TYPE_CHECKING:
    from byhand.api.model import Model


@dataclass(frozen=True)
class Options:
    target: str | None = setting("", None)
    encoding: str = setting("", Job.encoding)
    field: str = setting("", Job.field)
    columns: str | None = setting("", None)
    delimiter: Literal["tab", "comma", "semicolon"] | None = setting("", None)
    beam: int = setting("", Search.beam)
    length_penalty: float = setting("", Search.length_penalty)
    tokenize: str = setting("", "13a")
    lowercase: bool = setting("", False)


def evaluate(model: "Model", data: list[str], options: Options) -> dict[str, Any]:
    if options.target and not (data and model.translates):
        raise ByhandError("--target is the translation of DATA, for scoring a translator.")
    if not data and model.example:
        return _score_example(model, model.example, options)
    texts, size = _texts(model, data, options) if data else _held_back(model)
    if not model.translates:
        return _score(model, exams(texts, model.tokenizer, model.config), size // 2)
    texts = list(texts)
    result = _score_translations(model, pairs_in(texts), options)
    if model.bundle.source_tokenizer:  # the loss needs one vocabulary for both sides
        return result
    return _score(model, exams(texts, model.tokenizer, model.config), size // 2) | result


def _texts(model: "Model", data: list[str], options: Options) -> tuple[Iterable[str], int]:
    columns, lines = options.columns, model.tokenizer.lines and not model.translates
    if data == ["multi30k"] and model.bundle.training and not columns:
        job = parts_of(model.bundle)[0]
        columns = job.columns if job.data == data else None  # the direction that it was trained in
    reader = Reader(lines, options.encoding, options.field, columns, options.delimiter, note)
    if model.translates and not reader.holds_pairs(data, options.target):
        raise ByhandError(f"{model.name} is a translator. Give the right translations as --target.")
    corpus = (
        reader.paired(data, options.target, "test_2016_flickr")
        if model.translates
        else reader.text(data)
    )
    return map(corpus.piece, range(corpus.pieces)), corpus.size


def _held_back(model: "Model") -> tuple[Iterable[str], int]:
    if not model.bundle.training:
        raise ByhandError("The model has no held-back text. Name the text to score.")
    job, _, facts, _ = parts_of(model.bundle)
    split = same_data(job, facts, note, "Name the text to score.")
    if not split.held_back:
        raise ByhandError("The run held no text back. Name the text to score.")
    return split.held_back, facts.held_back_characters


def _score_example(model: "Model", example: Example, options: Options) -> dict[str, Any]:
    result = _score(model, [Exam([example.batch()], sum(len(x) + 1 for x in example.lines))], 0)
    if answers := example.answers():
        result["answer_loss"] = _score(model, [Exam([answers], 1)], 0)["loss"]
    if example.sources:
        pairs = list(map(list, zip(example.sources, example.lines, strict=True)))
        result |= _score_translations(model, pairs, options)
    return result


def _score_translations(model: "Model", pairs: list[list[str]], options: Options) -> dict[str, Any]:
    sources, references = zip(*pairs, strict=True)
    quality = Quality(references, options.tokenize, options.lowercase)
    found = model.translate(sources, options.beam, options.length_penalty)
    exact = sum(map(str.__eq__, found, references)) / len(pairs)
    counts = {"accuracy": exact, "sentences": len(pairs), "beam": options.beam}
    return quality.scores(found) | quality.signatures() | counts


def _score(model: "Model", parts: Iterable[Exam], expected_tokens: int) -> dict[str, Any]:
    loss, tokens, characters, unknown = 0.0, 0, 0, Counter[str]()
    with Workers(cores() if expected_tokens > 2048 else 1) as workers:
        engines = [model.ops(expected_tokens) for _ in range(workers.count)]
        for exam in parts:
            loss += total_loss(model.transformer, engines, workers, exam)
            tokens, characters = tokens + exam.tokens, characters + exam.characters
            unknown += exam.unknown
    if not tokens and model.translates:
        return {}  # every pair is longer than the context
    if not tokens:
        raise ByhandError(f"Nothing in the text can be scored. {model.tokenizer.describe(unknown)}")
    if unknown and not model.translates:
        note(model.tokenizer.report(unknown))
    return {
        "loss": loss / tokens,
        "loss_per_char": loss / characters,
        "perplexity": math.exp(min(loss / tokens, 700)),
        "tokens": tokens,
        "characters": characters,
        "unknown": unknown.total(),
    }
