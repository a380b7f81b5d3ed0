"""Translate lines: sentence by sentence, in batches of like length, shared among the cores."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from byhand.data import sentences
from byhand.data.tokenizer import clean
from byhand.generation.answering import hypotheses
from byhand.generation.beam import Hypothesis, Search
from byhand.generation.predictor import Predictor

# Where to divide a sentence that is too long: after a full stop, a comma, a word, or anywhere.
BREAKS = [r"(?<=[.!?])\s+|(?<=[。！？])", r"(?<=[,;:])\s+|(?<=[，、])", r"\s+", r""]


class Translation(NamedTuple):
    text: str
    score: float  # its log probability, after the length penalty


@dataclass
class Warnings:
    """What the user should be told. Lines are counted from 1."""

    unknown: Counter[str] = field(default_factory=Counter)
    too_long: list[int] = field(default_factory=list)
    unfinished: list[int] = field(default_factory=list)


class Translator:
    def __init__(
        self,
        model: Predictor,
        search: Search,
        at_once: int = 400,  # hypotheses
    ) -> None:
        self.model, self.search, self.at_once = model, search, at_once
        self.warnings, self.lines_done = Warnings(), 0

    def translate(self, lines: Sequence[str]) -> list[list[Translation]]:
        """Each line's translations, the best first. A blank line gives a blank."""
        texts = list(map(self.sentences_of, lines))
        starts = iter(self.model.kind.starts(list(chain(*texts)), self.warnings.unknown))
        sources = [
            [ids for text in line for ids in self.fitted(text, next(starts).prompt)]
            for line in texts
        ]
        results = iter(hypotheses(self.model, list(chain(*sources)), self.search, self.at_once))
        translations = []
        for line, parts in zip(texts, sources, strict=True):
            self.lines_done += 1
            found = [next(results) for _ in parts]
            if len(parts) > len(line):
                self.warnings.too_long.append(self.lines_done)
            if not all(best.complete for best, *_ in found):
                self.warnings.unfinished.append(self.lines_done)
            joined = [self.joined(same_rank) for same_rank in zip(*found, strict=False)]
            translations.append(joined or [Translation("", 0.0)])
        return translations

    def sentences_of(self, line: str) -> list[str]:
        """The line in the units that the model was trained on."""
        if not (line := clean(line).strip().replace("\n", " ")):
            return []
        parts, by_sentence = sentences.split(line), self.model.tokenizer.framing.by_sentence
        if by_sentence is None and len(parts) > 1:  # training left no record, so go by the line
            by_sentence = sentences.are_sentences(parts)
        return parts if by_sentence else [line]

    def joined(self, parts: Sequence[Hypothesis]) -> Translation:
        text = sentences.join(self.model.kind.answer_text(part.ids) for part in parts)
        score = sum(part.score for part in parts) / len(parts)
        return Translation(re.sub(r"[\r\n]", " ", text), score)  # one line out for each line in

    def fitted(self, text: str, ids: list[int]) -> list[list[int]]:
        """The sentence or, if it is longer than the context, its halves."""
        if len(ids) <= self.model.config.context or len(text) < 2:
            return [ids[: self.model.config.context]] if ids else []
        for pattern in BREAKS:
            middle = range(len(text) // 10 + 1, len(text) - len(text) // 10)
            if cuts := [m.start() for m in re.finditer(pattern, text) if m.start() in middle]:
                break
        cut = min(cuts, key=lambda cut: abs(2 * cut - len(text)))
        halves = [text[:cut].strip(), text[cut:].strip()]
        starts = zip(halves, self.model.kind.starts(halves, Counter()), strict=True)
        return [part for half, start in starts for part in self.fitted(half, start.prompt)]
