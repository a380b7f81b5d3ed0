"""Run a translator for a user: on all cores, with progress, and with any warnings."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice

from byhand.errors import ByhandError
from byhand.generation.answering import answer
from byhand.generation.beam import Search
from byhand.generation.predictor import Predictor
from byhand.generation.translate import Translation, Translator, Warnings
from byhand.ui.text import duration, note

AT_A_TIME = 2000  # sentences: enough to batch by length, few enough to keep output coming
PROGRESS_EVERY = 5.0  # seconds, so a short job shows nothing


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
    waiting, translator = iter(sentences), Translator(model, search)
    began = last_shown = time.monotonic()
    done = 0
    while some := list(islice(waiting, AT_A_TIME)):
        yield from translator.translate(some)
        done, now = done + len(some), time.monotonic()
        if now - last_shown >= PROGRESS_EVERY:
            note(_progress(done, total, speed=done / (now - began)))
            last_shown = now
    _report(model, translator.warnings)


def _progress(done: int, total: int | None, speed: float) -> str:
    if not total:
        return f"Translated {done:,} lines, {speed:,.0f} a second"
    left = duration((total - done) / speed)
    return f"Translated {done:,} of {total:,} lines, {speed:,.0f} a second, {left} left"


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
