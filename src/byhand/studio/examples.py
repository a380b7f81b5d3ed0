"""Texts that a model can read, to show before anything has been typed."""

from random import Random

from byhand.api.model import Model
from byhand.errors import ByhandError


def example_prompts(model: Model, random: Random) -> list[str]:
    """From its own examples, from its task, or from the validation set that it was watched on."""
    if rows := model.saved.examples.rows:
        # A pair's first side, or a line without its last word.
        prompts = [row[0] if row[1:] else row[0].rsplit(" ", 1)[0] for row in rows]
    elif not (prompts := model.kind.draw(random, 3)) and model.kind.refusal("write"):
        samples = model.saved.snapshots[-1]["samples"] if model.saved.snapshots else []
        prompts = [text.partition("\n→")[0] for text in samples if "\n→" in text]
    return list(dict.fromkeys(prompts))[:6]


def default_text(model: Model) -> str | None:
    """None if the model has an example of its own, which `explain` then takes, with its target."""
    if model.saved.examples.text is not None:
        return None
    for text in [*example_prompts(model, Random(1)), "The cat sat on the", "the", "1"]:
        try:
            model.kind.packed(model.kind.start(text).prompt)
        except ByhandError:
            continue
        return text
    return ""
