"""Settings: dataclass fields that are also flags, TOML keys and keyword arguments."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from byhand.errors import ByhandError, suggestion

T = TypeVar("T")

POSITIVE = 1e-300  # as a `least`: any number above 0
_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "a table",
}


def setting(help: str, default: Any = MISSING, least: float = 0, below: float = math.inf) -> Any:
    """A field that users can set. A number must be at least `least`, and less than `below`."""
    return field(default=default, metadata={"help": help, "least": least, "below": below})


def flag(name: str) -> str:
    return "--from" if name == "from_model" else "--" + name.replace("_", "-")


def pick(kind: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that belong to one dataclass."""
    return {spec.name: settings[spec.name] for spec in fields(kind) if spec.name in settings}


def build(kind: type[T], settings: Mapping[str, Any]) -> T:
    """Make a dataclass from a mapping. An unknown key is an error, never ignored."""
    known = {spec.name: spec for spec in fields(kind)}  # type: ignore[arg-type]
    check_settings(known, settings)
    for name, spec in known.items():
        if name not in settings and spec.default is spec.default_factory is MISSING:
            raise ByhandError(f"The setting {name} is missing.")
    return kind(**settings)


def check(instance: Any) -> None:
    check_settings({spec.name: spec for spec in fields(instance)}, vars(instance))


def check_settings(known: Mapping[str, Field[Any]], settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if name not in known:
            raise ByhandError(f"There is no setting called {name}.{suggestion(name, known)}")
        spec = known[name]
        shown, allowed = flag(name) if spec.metadata else name, alternatives(spec.type)
        if not any(_fits(value, option) for option in allowed):
            words = [_WORDS.get(option, option) for option in allowed if option is not NoneType]
            raise ByhandError(f"{shown} must be {' or '.join(words)}, not {value!r}.")
        least, below = spec.metadata.get("least", 0), spec.metadata.get("below", math.inf)
        if isinstance(value, int | float) and not least <= value < below:
            limit = "above 0" if least == POSITIVE else f"at least {least}"
            limit += f" and below {below:,}" if below < math.inf else ""
            raise ByhandError(f"{shown} must be {limit}, not {value}.")


def alternatives(annotation: Any) -> list[Any]:
    """The types and literal values that an annotation allows."""
    if get_origin(annotation) in (Union, UnionType, Literal):
        return [option for part in get_args(annotation) for option in alternatives(part)]
    return [get_origin(annotation) or annotation]


def _fits(value: Any, option: Any) -> bool:
    if option is float:
        return isinstance(value, int | float) and type(value) is not bool and math.isfinite(value)
    return type(value) is option if isinstance(option, type) else bool(value == option)
