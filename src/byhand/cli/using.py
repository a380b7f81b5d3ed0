"""The commands that use a model: `generate`, `translate`, `score`, `classify` and `eval`."""

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import byhand
from byhand.cli.options import (
    Delimiter,
    Encoding,
    Json,
    Loading,
    ModelName,
    expand_wildcards,
    typed,
    with_groups,
)
from byhand.errors import ByhandError
from byhand.generation.options import GenerateOptions
from byhand.options import EvalOptions, FileOptions
from byhand.settings import flag, given, parse, refuse_given
from byhand.ui.text import note, say

if TYPE_CHECKING:
    from byhand.data.chat import Messages
    from byhand.data.inputs import Inputs


END_OF_INPUT = "Ctrl-Z then Enter" if sys.platform == "win32" else "Ctrl-D"


@dataclass
class InputFile:
    file: Annotated[
        str | None, Option(help="Lines, or records in any format of train. - is standard input.")
    ] = None
    field: Annotated[
        str | None, Option(help="The column to read. Default: as in the model's training.")
    ] = None
    delimiter: Delimiter = None
    encoding: Encoding = None

    def refuse_beside(self, what: str) -> None:
        """These flags do not go with inputs that are typed."""
        if self.file:
            raise ByhandError(f"Give {what} or --file, not both.")
        refuse_given(self, ["field", "delimiter", "encoding"], "without --file")

    def for_model(self, model: "byhand.Model") -> "Inputs":
        """With no --file, standard input."""
        from byhand.data.files import STDIN
        from byhand.data.inputs import Inputs

        options = parse(FileOptions, {k: x for k, x in given(self).items() if k != "file"})
        path = Path(self.file).expanduser() if self.file and self.file != "-" else STDIN
        if not (run := model.saved.training):
            return Inputs(path, options, note)
        return Inputs(path, options, note, run.data.columns, exact=bool(run.options.columns))


@with_groups
def generate(
    name: ModelName,
    prompt: Annotated[str, Argument(help="The text to continue.", show_default=False)] = "",
    samples: Annotated[int, Option(min=1, help="Continue the prompt so many times.")] = 1,
    *,
    inputs: InputFile,
    loading: Loading,
    as_json: Json = False,
    **flags: Annotated[Any, GenerateOptions],
) -> None:
    """Continue a text, or chat."""
    from byhand.generation.generate import continuations

    flags["system"] = flags["system"] and typed(flags["system"])
    flags["stop"] = [typed(text) for text in flags["stop"] or ()] or None
    options, prompt = GenerateOptions.of(flags), typed(prompt)
    if options.chat is False and options.chats:
        raise ByhandError("--system is for a chat, so it does not go with --no-chat.")
    if prompt or not inputs.file:
        inputs.refuse_beside("a PROMPT")
    model = loading.load(name)
    if options.chats and not (prompt or inputs.file):
        if samples > 1:
            raise ByhandError("--samples needs a PROMPT.")
        _converse(model, options, as_json)
        return
    prompts = _read(inputs, model) if inputs.file else [prompt]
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
        prompts = list(file.prompts(has_template=bool(model.tokenizer.chat)))
    if not prompts:
        raise ByhandError(f"{file.path} holds no prompt.")
    return prompts


def _converse(model: "byhand.Model", options: GenerateOptions, as_json: bool) -> None:
    """Each line of standard input is the user's next message."""
    model.stream("", **given(options))  # refuses a model that cannot chat, before anything is typed
    if sys.stdin.isatty():
        note(f"Type a message and press Enter. {END_OF_INPUT} ends.")
    messages = []
    for line in filter(str.strip, sys.stdin):
        messages.append({"role": "user", "content": typed(line).strip()})
        reply = ""
        for piece in model.stream(messages, **given(options)):
            reply += piece
            if not as_json:
                say(piece, end="")
        if not as_json:
            say("")
        messages.append({"role": "assistant", "content": reply})
    if as_json:
        say(json.dumps({"messages": messages}))


@with_groups
def translate(
    name: ModelName,
    text: Annotated[list[str] | None, Argument(help="Sentences. Default: standard input.")] = None,
    beam: Annotated[int | None, Option(help="The beam size; 1 is greedy. Default: 5.")] = None,
    n_best: Annotated[
        int | None, Option(min=1, help="List so many for each line: its number, a score, the text.")
    ] = None,
    length_penalty: Annotated[
        float | None, Option(help="Higher favours longer translations. Default: 1.")
    ] = None,
    *,
    inputs: InputFile,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Translate sentences: one line out for each line in."""
    from byhand.generation.beam import Search

    if beam is not None and n_best and n_best > beam:
        raise ByhandError(f"--n-best {n_best} needs a --beam of at least {n_best}, not {beam}.")
    model = loading.load(name)
    model.require("translate")
    search = {
        "beam": None if beam == 1 else beam,
        "n_best": n_best,
        "length_penalty": length_penalty,
    }
    if not model.kind.searches and (asked := [x for x in search if search[x] is not None]):
        raise ByhandError(f"{flag(asked[0])} does not apply to a task, whose answer is greedy.")
    beam = max(Search.beam, n_best or 0) if beam is None else beam
    length_penalty = Search.length_penalty if length_penalty is None else length_penalty
    best, lists = [], []
    batches = _batches(text, inputs, model)
    results = chain.from_iterable(model.translations(x, beam, length_penalty) for x in batches)
    for number, found in enumerate(results, 1):
        if as_json:
            best.append(found[0].text)
            lists.append([translation._asdict() for translation in found[:n_best]])
        elif n_best:
            say("\n".join(f"{number}\t{x.score:.4f}\t{x.text}" for x in found[:n_best]))
        else:
            say(found[0].text)
    if as_json:
        say(json.dumps({"translations": best} | ({"n_best": lists} if n_best else {})))


def _batches(
    text: list[str] | None, inputs: InputFile, model: "byhand.Model"
) -> Iterator[Iterable[str]]:
    """All the input at once or, from someone typing, each line as it comes."""
    if text:
        inputs.refuse_beside("sentences")
        if "." in text[0][1:-1] and os.path.isfile(text[0]):  # noqa: PTH113 (any length)
            raise ByhandError(f"{text[0]} is a file. To translate its lines, use --file {text[0]}.")
        yield [line for item in text for line in typed(item).split("\n")]
    elif inputs.file:
        yield list(inputs.for_model(model).sources())  # so that a fault is found first
    elif sys.stdin.isatty():
        inputs.refuse_beside("sentences")
        note(f"Type a sentence and press Enter. {END_OF_INPUT} ends.")
        yield from ([line] for line in sys.stdin)
    else:
        yield inputs.for_model(model).sources()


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


@with_groups
def classify(
    name: ModelName,
    texts: Annotated[list[str] | None, Argument(help="Each is one text.")] = None,
    top: Annotated[int | None, Option(min=1, help="Show so many labels. Default: 1.")] = None,
    *,
    inputs: InputFile,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Give each text one of a model's labels, with its probability."""
    if texts:
        inputs.refuse_beside("texts")
    elif not inputs.file:
        raise ByhandError("Give the texts to classify, or else a --file of them.")
    model = loading.load(name)
    texts = list(map(typed, texts) if texts else inputs.for_model(model).sources())
    rows = []
    for text, found in zip(texts, model.classify(texts), strict=True):
        ranked = list(found.probabilities.items())
        if as_json:
            rows.append({"text": text, **asdict(found), "probabilities": dict(ranked[:top])})
        else:
            say("\t".join(f"{label}\t{share:.4f}" for label, share in ranked[: top or 1]))
    if as_json:
        say(json.dumps({"classifications": rows}))


@with_groups
def evaluate(
    name: ModelName,
    data: Annotated[
        list[str] | None,
        Argument(help="Default: the run's validation set.", callback=expand_wildcards),
    ] = None,
    *,
    loading: Loading,
    as_json: Json = False,
    **options: Annotated[Any, EvalOptions],
) -> None:
    """Measure how well a model predicts a text, translates it or labels it."""
    from byhand.ui import reports

    result = loading.load(name).evaluate(*data or [], **options)
    say(json.dumps(result) if as_json else reports.scores(result))
