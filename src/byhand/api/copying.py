"""How much of what a language model writes is copied from the text that it was trained on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from byhand.data.corpus import END
from byhand.data.split import Split

if TYPE_CHECKING:
    from byhand.api.model import Model

STRETCH = 40  # characters; shorter ones are often the same by chance
TOKENS = 600  # in the sample
LARGEST_CORPUS = 200e6  # bytes that are worth searching


def copying(model: Model, split: Split) -> dict[str, Any]:
    """The share of a sample's examples, or stretches of running text, that occur in training."""
    if model.tokenizer.lines:
        count = max(5, min(100, 2 * TOKENS // model.context))
        texts = (model.generate(seed=seed, max_tokens=model.context) for seed in range(count))
        units, kind = [END + text + END for text in texts if text], "examples"
    else:
        texts = (model.generate(seed=seed, max_tokens=TOKENS // 3) for seed in range(3))
        units = [x[n : n + STRETCH] for x in texts for n in range(0, len(x) - STRETCH + 1, STRETCH)]
        kind = f"stretches of {STRETCH} characters"
    waiting, tail = set(units), END
    for index in split.training:
        text = tail + split.training_text(index)
        waiting, tail = {unit for unit in waiting if unit not in text}, text[-STRETCH:]
    copied = sum(unit not in waiting for unit in units)
    return {"copied": copied / len(units), "copied_of": f"{len(units)} {kind}"} if units else {}
