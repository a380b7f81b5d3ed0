"""The command `score`."""

import json
import math
from typing import Annotated

from typer import Argument, Option

from byhand.cli.options import Json, Loading, ModelName, typed, with_groups
from byhand.ui.text import say


@with_groups
def score(
    name: ModelName,
    prompt: Annotated[str, Argument(help="The text so far, or a sentence to translate.")],
    continuations: Annotated[list[str], Argument(help="Texts that might follow.")],
    chat: Annotated[bool, Option("--chat", help="Score them as a chat model's replies.")] = False,
    system: Annotated[str | None, Option(help="A chat's system message.")] = None,
    *,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Show how probable each of some continuations is."""
    prompt, texts = typed(prompt), list(map(typed, continuations))
    model = loading.load(name)
    log_probs = model.score(prompt, texts, chat=chat, system=system and typed(system))
    relative = [math.exp(x - max(log_probs)) for x in log_probs]
    shares = [x / sum(relative) for x in relative]
    if as_json:
        found = {"continuations": texts, "log_probabilities": log_probs, "shares": shares}
        return say(json.dumps({"prompt": prompt, **found}))
    say(f"{'ln p':>10}  {'share':>6}  continuation")
    for text, log_prob, share in zip(texts, log_probs, shares, strict=True):
        say(f"{log_prob:10.4f}  {share:6.1%}  {json.dumps(text, ensure_ascii=False)}")
    return None
