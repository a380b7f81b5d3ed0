"""Run a translator for a user: on all cores, with progress, and with any warnings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from byhand.errors import ByhandError
from byhand.generation.answering import answer
from byhand.generation.beam import Search
from byhand.generation.predictor import Predictor
from byhand.generation.translate import Translation, Translator, Warnings
from byhand.ui.progress_line import ProgressLine
from byhand.ui.text import note

AT_A_TIME = 2000  # sentences: enough to batch by length, few enough to keep output coming


def translations(
    model: Predictor, sentences: Iterable[str], search: Search, total: int | None = None
) -> Iterator[list[Translation]]:
    model.require("translate")
    if not model.kind.searches:
        if search not in (Search(), Search(beam=1)):
            raise ByhandError("A task's answer is always greedy, so beam search does not apply.")
        for sentence in sentences:
            yield [Translation(answer(model, sentence) if sentence.strip() else "", 0.0)]
        return
    waiting = iter(sentences)
    some = list(islice(waiting, AT_A_TIME))
    translator = Translator(model, search)
    with ProgressLine("Translated", total) as progress:
        while some:
            yield from translator.translate(some)
            progress.add(len(some))
            some = list(islice(waiting, AT_A_TIME))
    _report(model, translator.warnings)


def _report(model: Predictor, warnings: Warnings) -> None:
    def lines(numbers: list[int]) -> str:
        more = f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
        return f"Line {numbers[0]:,}{more}"

    if warnings.unknown:
        note(model.kind.prompt_tokenizer.report(warnings.unknown))
    if warnings.too_long:
        limit = model.config.context
        note(f"{lines(warnings.too_long)}: over {limit} tokens, so translated in parts.")
    if warnings.unfinished:
        note(f"{lines(warnings.unfinished)}: the translation was cut off at its limit of length.")
