"""Arguments that several commands share."""

import os
import sys
from typing import Annotated

from typer import Argument, Option

ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A model folder, a Hugging Face id, tinyllm, dog or dog-1layer."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Engine = Annotated[
    str | None, Option(metavar="plain|fast|torch", help="Default: whichever ends first.")
]
Device = Annotated[str | None, Option(metavar="cpu|cuda|mps", help="A GPU needs byhand[torch].")]
Beam = Annotated[int, Option(help="Translations to keep at each step; 1 is greedy.")]
LengthPenalty = Annotated[float, Option(help="Higher favours longer translations.")]
Encoding = Annotated[str | None, Option(help="Of the text files. Default: UTF-8.")]


def typed(argument: str) -> str:
    """Text from the command line. An ASCII locale has not decoded it."""
    ascii_locale = sys.getfilesystemencoding() == "ascii"
    return os.fsencode(argument).decode(errors="surrogateescape") if ascii_locale else argument
