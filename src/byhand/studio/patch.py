"""The answers of Patch."""

import threading
from dataclasses import dataclass
from random import Random
from typing import Annotated

from msgspec import Meta

from byhand.data.kinds import TextKind
from byhand.errors import ByhandError
from byhand.explain.patching.passes import patch, tokens_to_read
from byhand.explain.patching.prompts import prompts_of
from byhand.explain.patching.sites import Over
from byhand.studio.state import ModelRequest, Studio

MOST_TOKENS = 64
MOST_WORK = 5e12  # tokens × parameters, if every pass were whole: some tens of seconds
STORE = "When Mary and John went to the store, {} gave a drink to"
EXAMPLES = {  # a corrupted prompt for each built-in's own example
    "2 + 2 =": "2 + 3 =",
    "The dog ran fast.": "The fast dog ran.",
}

Typed = Annotated[str, Meta(max_length=2000)]

patching = threading.Lock()  # a table takes all the cores, so there is one at a time


@dataclass
class Example:
    clean: str = ""
    corrupted: str = ""
    right: str = ""
    wrong: str = ""


@dataclass
class PatchRequest:
    model: str
    clean: Typed
    corrupted: Typed
    right: Typed = ""  # empty for the model's own answer
    wrong: Typed = ""
    over: Over = "heads"


def example(studio: Studio, request: ModelRequest) -> Example:
    model = studio.models.get(request.model)
    model.require("decode")
    kind, text = model.kind, model.saved.examples.text
    if text in EXAMPLES:
        return Example(text, EXAMPLES[text])
    if model.tokenizer.pretrained and isinstance(kind, TextKind):
        return Example(STORE.format("John"), STORE.format("Mary"), " Mary", " John")
    prompts = kind.draw(Random(0), 50)
    for other in prompts[1:]:
        lengths = {len(start.prompt) for start in kind.starts([prompts[0], other])}
        right, wrong = kind.solve(prompts[0]) or "", kind.solve(other) or ""
        if len(lengths) == 1 and right != wrong:
            return Example(prompts[0], other, right, wrong)
    return Example()


def table(studio: Studio, request: PatchRequest) -> dict[str, object]:
    """What `byhand patch --json` prints, and what draws it."""
    model, over = studio.models.get(request.model), request.over
    answers = request.right or None, request.wrong or None
    with patching:
        prompts = prompts_of(model, request.clean, request.corrupted, *answers)
        length = max(len(prompts.clean), len(prompts.translation or []))
        work = tokens_to_read(model, prompts, over) * model.saved.weights.size
        if length > MOST_TOKENS or work > MOST_WORK:
            raise ByhandError(
                f"{length:,} tokens are too many to patch in the studio, for this model. Use "
                "shorter prompts, or the command: byhand patch"
            )
        found = patch(model, prompts, over)
    texts = [request.clean, request.corrupted]
    if any(answers):
        texts += [request.right, request.wrong]
    rows, columns = map(range, found.values.shape)
    return found.as_json() | {
        "title": found.title,
        "legend": found.legend,
        "rows": found.row_labels,
        "untrained": bool(model.saved.builtin),
        "shades": found.shades,
        "names": [[found.name(row, column) for column in columns] for row in rows],
        "command": studio.models.command("patch", request.model, texts, ["--over", over]),
    }
