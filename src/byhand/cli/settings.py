"""Make a flag of every training setting, so that each is declared only in its dataclass."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any, TypeVar

import typer

from byhand.model.config import Config
from byhand.schema import alternatives, flag
from byhand.training.job import Job
from byhand.training.recipe import Recipe

Command = TypeVar("Command", bound=Callable[..., Any])


def with_settings(command: Command) -> Command:
    """Replace a command's `**settings` by keyword parameters that default to None."""
    signature = inspect.signature(command)
    *parameters, _ = signature.parameters.values()
    for spec in (spec for kind in (Job, Config, Recipe) for spec in fields(kind) if spec.metadata):
        kind, *others = alternatives(spec.type)
        names, metavar = flag(spec.name), None
        if kind is bool:
            names += f"/{flag('no_' + spec.name)}"
        elif not isinstance(kind, type):
            metavar = "|".join(filter(lambda x: isinstance(x, str), [kind, *others]))
            kind = str
        option = typer.Option(
            names, help=spec.metadata["help"], metavar=metavar, show_default=False
        )
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(
            inspect.Parameter(spec.name, keyword, default=None, annotation=annotation)
        )
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command
