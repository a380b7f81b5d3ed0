"""BLEU and chrF, from sacreBLEU."""

import re
from collections.abc import Sequence

from byhand.data.datasets.results import Results
from byhand.data.sentences import HAN, HANGUL, KANA, SOUTHEAST_ASIAN


class TranslationMetrics:
    """Scores translations against the same references, as often as needed."""

    def __init__(
        self, references: Sequence[str], tokenize: str | None = None, lowercase: bool = False
    ) -> None:
        from sacrebleu.metrics import BLEU, CHRF

        tokenize = tokenize or tokenizer_for(references)
        bleu = BLEU(lowercase, force=True, tokenize=tokenize, references=[references])
        # If no reference has a 4-gram, plain BLEU is 0 even for perfect translations.
        bleu.effective_order = all(len(bleu.tokenizer(text).split()) < 4 for text in references)
        self.bleu, self.chrf = bleu, CHRF(lowercase=lowercase, references=[references])

    def scores(self, translations: Sequence[str]) -> Results:
        return {
            "bleu": self.bleu.corpus_score(translations, None).score,
            "chrf": self.chrf.corpus_score(translations, None).score,
            "bleu_signature": str(self.bleu.get_signature()),
            "chrf_signature": str(self.chrf.get_signature()),
        }


def tokenizer_for(references: Sequence[str]) -> str:
    """sacreBLEU's usual tokenizer, 13a, finds words by their spaces. Some scripts have none."""
    letters = "".join(filter(str.isalpha, "".join(references)))
    han = len(re.findall(f"[{HAN}]", letters))
    others = len(re.findall(f"[{KANA}{HANGUL}{SOUTHEAST_ASIAN}]", letters))
    if han + others <= len(letters) / 5:  # a low bar: one such character stands for several letters
        return "13a"
    return "zh" if others < han / 10 else "char"
