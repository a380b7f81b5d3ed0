"""The command `translate`."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Annotated

from typer import Argument, Option

import byhand
from byhand.cli.inputs import END_OF_INPUT, InputFile
from byhand.cli.options import Json, Loading, ModelName, typed, with_groups
from byhand.errors import ByhandError
from byhand.settings import flag
from byhand.ui.text import note, say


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
    if not model.kind.searches and (given := [x for x in search if search[x] is not None]):
        raise ByhandError(f"{flag(given[0])} does not apply to a task, whose answer is greedy.")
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
    if text and inputs.file:
        raise ByhandError("Give sentences or --file, not both.")
    if text:
        inputs.refuse_without_file()
        if "." in text[0][1:-1] and os.path.isfile(text[0]):  # noqa: PTH113 (any length)
            raise ByhandError(f"{text[0]} is a file. To translate its lines, use --file {text[0]}.")
        yield [line for item in text for line in typed(item).split("\n")]
    elif inputs.file:
        yield list(inputs.for_model(model).sources())  # so that a fault is found first
    elif sys.stdin.isatty():
        inputs.refuse_without_file()
        note(f"Type a sentence and press Enter. {END_OF_INPUT} ends.")
        yield from ([line] for line in sys.stdin)
    else:
        yield inputs.for_model(model).sources()
