"""The command `generate`."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import byhand
from byhand.cli.inputs import END_OF_INPUT, InputFile
from byhand.cli.options import Json, Loading, ModelName, typed, with_groups, with_options
from byhand.errors import ByhandError
from byhand.generation.options import GenerateOptions
from byhand.settings import given
from byhand.ui.text import note, say

if TYPE_CHECKING:
    from byhand.data.chat import Messages


@with_groups
@with_options(GenerateOptions)
def generate(
    name: ModelName,
    prompt: Annotated[str, Argument(help="The text to continue.", show_default=False)] = "",
    samples: Annotated[int, Option(min=1, help="Continue the prompt so many times.")] = 1,
    *,
    inputs: InputFile,
    loading: Loading,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Continue a text, or chat."""
    from byhand.generation.generate import continuations

    flags["system"] = flags["system"] and typed(flags["system"])
    flags["stop"] = [typed(text) for text in flags["stop"] or ()] or None
    options, prompt = GenerateOptions.of(flags), typed(prompt)
    if options.chat is False and options.chats:
        raise ByhandError("--system is for a chat, so it does not go with --no-chat.")
    if inputs.file and prompt:
        raise ByhandError("Give a PROMPT or --file, not both.")
    inputs.refuse_without_file()
    model = loading.load(name)
    prompts = _read(inputs, model) if inputs.file else [prompt]
    stream: Callable[..., Iterator[str]] = partial(model.stream, **given(options))
    if options.chats and not (prompt or inputs.file):
        stream("")  # refuses a model that cannot chat, before anything is typed
        if samples > 1:
            raise ByhandError("--samples needs a PROMPT.")
        messages = _converse(stream, "".join if as_json else _show)
        if as_json:
            say(json.dumps({"messages": messages}))
        return
    openings = [
        model.kind.shown_before(each) if isinstance(each, str) and not options.chats else ""
        for each in prompts
    ]
    repeated = [each for each in prompts for _ in range(samples)]
    texts, begun = [""] * len(repeated), -1
    for index, text, is_last in continuations(model, repeated, options):
        if as_json:
            texts[index] += text
            continue
        if index > begun:
            divider = "\n---\n\n" if index and not model.tokenizer.lines else ""
            text, begun = divider + openings[index // samples] + text, index
        say(text, end="\n" if is_last else "")
    if as_json:
        groups = [texts[first : first + samples] for first in range(0, len(texts), samples)]
        results = [
            {"prompt": each, "text": opening + group[0], "continuations": group}
            for each, opening, group in zip(prompts, openings, groups, strict=True)
        ]
        say(json.dumps({"results": results} if inputs.file else results[0]))


def _read(inputs: InputFile, model: "byhand.Model") -> list["str | Messages"]:
    file = inputs.for_model(model)
    prompts: list[str | Messages]
    if model.kind.refusal("write"):
        prompts = [text for text in file.sources() if text.strip()]
    else:
        prompts = list(file.prompts())
    if not prompts:
        raise ByhandError(f"{file.path} holds no prompt.")
    return prompts


def _converse(
    reply_to: Callable[[list[dict[str, str]]], Iterator[str]], take: Callable[[Iterable[str]], str]
) -> list[dict[str, str]]:
    """Each line of standard input is the user's next message."""
    messages = []
    if sys.stdin.isatty():
        note(f"Type a message and press Enter. {END_OF_INPUT} ends.")
    for line in filter(str.strip, sys.stdin):
        messages.append({"role": "user", "content": typed(line).strip()})
        messages.append({"role": "assistant", "content": take(reply_to(messages))})
    return messages


def _show(pieces: Iterable[str]) -> str:
    text = ""
    for piece in pieces:
        say(piece, end="")
        text += piece
    say("")
    return text
