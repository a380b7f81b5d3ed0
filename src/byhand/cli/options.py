"""Arguments that several commands share, and flags made from dataclasses of options."""

import functools
import glob
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import Field, dataclass, fields, is_dataclass
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from typer import Argument, Option

import byhand
from byhand.settings import flag

T = TypeVar("T")

ModelName = Annotated[
    str,
    Argument(
        metavar="MODEL",
        help="A folder, a file from byhand new, a Hugging Face id, tinyllm, dog or dog-1layer.",
    ),
]
BlockFile = Annotated[
    str | None,
    Option("--block", metavar="FILE.py[:CLASS]", help="Run this file, for a block of your own."),
]
BlockFiles = Annotated[
    list[str] | None,
    Option("--block", metavar="FILE.py[:CLASS]", help="For models built of it. Can repeat."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
Engine = Annotated[
    str | None, Option(metavar="plain|fast|torch", help="Default: whichever ends first.")
]
Device = Annotated[str | None, Option(metavar="cpu|cuda|mps", help="A GPU needs PyTorch.")]
Precision = Annotated[
    str | None,
    Option(metavar="float32|int8", help="int8 is quicker and smaller, and nearly exact."),
]
Encoding = Annotated[str | None, Option(help="Of the file. Default: UTF-8.")]
Delimiter = Annotated[
    str | None, Option(metavar="tab|comma|semicolon|pipe", help="Between a table's cells.")
]


@dataclass
class Loading:
    """The flags that say how a model is run."""

    engine: Engine = None
    device: Device = None
    precision: Precision = None
    block: BlockFile = None

    def load(self, name: str) -> "byhand.Model":
        return byhand.load(name, **vars(self))


def with_groups(command: Callable[..., T]) -> Callable[..., T]:
    """Replace each of a command's parameters that is a dataclass by the flags that it holds.

    `**options: Annotated[Any, SomeOptions]` gets a flag for each field, which is None unless given.
    """
    signature = inspect.signature(command)
    groups: dict[str, Any] = {}
    parameters: list[Parameter] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is Parameter.VAR_KEYWORD:
            _, options = get_args(parameter.annotation)
            parameters += [_flag_for(spec) for spec in fields(options) if spec.metadata]
        elif is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flags = inspect.signature(groups[name]).parameters.values()
            parameters += [x.replace(kind=x.KEYWORD_ONLY) for x in flags]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def run(**given: Any) -> T:
        for name, group in groups.items():
            given[name] = group(**{spec.name: given.pop(spec.name) for spec in fields(group)})
        return command(**given)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return run


def _flag_for(spec: Field[Any]) -> Parameter:
    """Typer converts the text to the field's first type. `settings.parse` checks the rest."""
    names, metavar = flag(spec.name), None
    annotation: Any = spec.type
    while get_origin(annotation) in (Union, UnionType, Annotated):
        annotation = get_args(annotation)[0]
    if annotation is bool:
        names += f"/{flag(spec.name, False)}"
    elif get_origin(annotation) is Literal:
        annotation, metavar = str, "|".join(get_args(annotation))
    option = Option(names, help=spec.metadata["help"], metavar=metavar, show_default=False)
    annotation = Annotated[annotation | None, option]
    return Parameter(spec.name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def typed(argument: str) -> str:
    """Text from the command line. An ASCII locale has not decoded it."""
    ascii_locale = sys.getfilesystemencoding() == "ascii"
    return os.fsencode(argument).decode(errors="surrogateescape") if ascii_locale else argument


def expand_wildcards(arguments: list[str] | None) -> list[str] | None:
    """A callback for paths, because Windows' shells pass `*.txt` on as it is."""
    if sys.platform != "win32" or not arguments:
        return arguments
    return [path for argument in arguments for path in _matches(str(argument)) or [argument]]


def _matches(argument: str) -> list[str]:
    # Only * and ? are wildcards on Windows, where no name can hold them. A name can hold [.
    pattern = os.path.expanduser(argument).replace("[", "[[]")  # noqa: PTH111
    if "*" not in pattern and "?" not in pattern:
        return []
    return sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
