"""Run a language model for a user: from a prompt or a conversation to pieces of text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from byhand.data.chat import Chat, Messages
from byhand.decoding.generate import Window, generate, until
from byhand.decoding.sampling import Sampling
from byhand.errors import ByhandError

if TYPE_CHECKING:
    from byhand.api.model import Model


def continuation(
    model: Model,
    prompt: str | Messages,
    sampling: Sampling,
    most: int,
    stop: str | Sequence[str] | None,
    seed: int | None,
) -> Iterator[str]:
    if model.translates:
        raise ByhandError(f"{model.name} is a translator. Use translate.")
    stops, tokenizer = [stop] if isinstance(stop, str) else list(stop or ()), model.tokenizer
    for flag, number in {"--max-tokens": most, "--seed": seed or 0}.items():
        if not isinstance(number, Integral) or number < 0:
            raise ByhandError(f"{flag} must be a whole number from 0, not {number!r}.")
    if "" in stops:
        raise ByhandError("--stop cannot be empty.")
    ids = model.encode(prompt) if isinstance(prompt, str) else Chat(tokenizer).prompt_ids(prompt)
    window = Window(model.transformer, model.ops(len(ids) + 2 * most, passes=most))
    return until(
        generate(window, tokenizer, ids, sampling, np.random.default_rng(seed), most), stops
    )
