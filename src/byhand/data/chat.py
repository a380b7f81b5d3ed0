"""Spell a conversation in the way that a chat model was trained on."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NoReturn

from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError

Messages = Sequence[Mapping[str, str]]  # each has a role (system, user or assistant) and content

BREAK = "\0"


def conversation_ids(tokenizer: Tokenizer, messages: Messages) -> list[int]:
    """The ids up to where the assistant's reply begins."""
    if not tokenizer.chat:
        raise ByhandError("The model has no chat template. Leave out --chat.")
    # The template's special tokens are tokens. One that a message spells is broken, to stay text.
    spelt = re.compile(f"(?={'|'.join(map(re.escape, tokenizer.special))})(.)")
    try:
        guarded = [
            {**x, "content": spelt.sub(rf"\1{BREAK}", tokenizer.cleaned(x["content"]))}
            for x in messages
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise ByhandError("Each message must be a dict of a role and its content.") from error
    parts = _rendered(tokenizer, tokenizer.chat, guarded).split(BREAK)
    return [
        id
        for part in parts
        for id in tokenizer.with_special_tokens.encode(part, add_special_tokens=False).ids
    ]


def _rendered(tokenizer: Tokenizer, template: str, messages: Messages) -> str:
    """The template comes with the model, so it runs in a sandbox."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters["tojson"] = lambda x, **options: json.dumps(x, ensure_ascii=False, **options)
    try:
        return jinja.from_string(re.sub(r"(\{%-?\s*(end)?)generation", r"\1with", template)).render(
            messages=messages,
            add_generation_prompt=True,
            bos_token=tokenizer.framing["start"],
            eos_token=tokenizer.framing["end"],
            raise_exception=refuse,
            strftime_now=datetime.now().strftime,
        )
    except Exception as error:  # a template can raise anything
        raise ByhandError(f"The model's chat template failed: {error}") from error
