"""Run a translator for a user: on all cores, with progress, and with a word on any mishap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

from byhand.decoding.beam import Search
from byhand.decoding.translate import Mishaps, Translation, Translator
from byhand.engines.workers import Workers
from byhand.errors import ByhandError
from byhand.terminal.tally import Tally
from byhand.terminal.text import note

if TYPE_CHECKING:
    from byhand.api.model import Model

AT_A_TIME = 2000  # sentences: enough to batch by length, few enough to keep output coming


def translations(
    model: Model, sentences: Iterable[str], search: Search, total: int | None = None
) -> Iterator[list[Translation]]:
    if not model.translates:
        raise ByhandError(f"{model.name} is a language model. Use generate.")
    if model.bundle.task:
        yield from ([Translation(model.generate(x) if x.strip() else "", 0.0)] for x in sentences)
        return
    waiting = iter(sentences)
    some = list(islice(waiting, AT_A_TIME))
    engines = model.engines(sum(map(len, some)) * search.beam, 30, len(some) * search.beam > 64)
    workers = Workers(len(engines))
    translator = Translator(model.transformer, model.bundle, engines, workers, search)
    with Tally("Translated", total) as tally:
        while some:
            with workers:
                found = translator.translate(some)
            yield from found
            tally.add(len(some))
            some = list(islice(waiting, AT_A_TIME))
    model.put_back(engines)
    _report(model, translator.mishaps)


def _report(model: Model, mishaps: Mishaps) -> None:
    def lines(numbers: list[int]) -> str:
        return f"Line {numbers[0]:,}" + f" and {len(numbers) - 1:,} more" * (len(numbers) > 1)

    if mishaps.unknown:
        note((model.bundle.source_tokenizer or model.tokenizer).report(mishaps.unknown))
    if mishaps.divided:
        note(f"{lines(mishaps.divided)}: over {model.context} tokens, so translated in parts.")
    if mishaps.unfinished:
        note(f"{lines(mishaps.unfinished)}: the translation was cut off at its limit of length.")
