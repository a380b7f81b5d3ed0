"""The command `patch`."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from byhand.cli.options import Json, Loading, ModelName, typed, with_groups
from byhand.cli.showing import screen
from byhand.ui.text import say


@with_groups
def patch(
    name: ModelName,
    clean: Annotated[str, Argument(help="A prompt after which the right answer is likely.")],
    corrupted: Annotated[str, Argument(help="One with as many tokens, after which it is not.")],
    right: Annotated[
        str, Argument(help="A token, with any space before it. Default: the model's.")
    ] = "",
    wrong: Annotated[
        str, Argument(help="The token to compare it with. Default: the model's.")
    ] = "",
    over: Annotated[
        str, Option(metavar="heads|layers|positions", help="What to take from the clean prompt.")
    ] = "heads",
    *,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Find the parts of a model that carry an answer, by activation patching."""
    texts: list[Any] = [*map(typed, (clean, corrupted, right, wrong)), over]
    table = loading.load(name).patch(*texts)
    if as_json:
        return say(json.dumps(table.as_json()))
    return print(table.text(*screen()))  # its tokens are escaped already
