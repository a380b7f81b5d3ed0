"""The command `classify`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from byhand.cli.inputs import InputFile
from byhand.cli.options import Json, Loading, ModelName, typed, with_groups
from byhand.errors import ByhandError
from byhand.ui.text import say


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
    if bool(texts) == bool(inputs.file):
        raise ByhandError("Give the texts to classify, or else a --file of them.")
    inputs.refuse_without_file()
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
