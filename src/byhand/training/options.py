"""From the arguments of `train`, and its TOML file, to one checked `TrainOptions`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from byhand.builtin import BUILTINS
from byhand.data.downloads import DOWNLOADS, is_users_own
from byhand.data.tasks.rules import KINDS
from byhand.errors import ByhandError
from byhand.options import PATH_OPTIONS, TrainOptions
from byhand.settings import flag, overridden, parse
from byhand.store.folder import holds_model

COMMAND_LINE_ONLY = ("out", "resume", "overwrite", "config", "json", "dry_run")
TOKENIZERS = ("bpe", "char", "word")


def gather(
    data: Iterable[object], file: Path | None, keywords: Mapping[str, object]
) -> TrainOptions:
    """Arguments take precedence over the file. The time becomes a number of seconds."""
    arguments = _parse(keywords)
    options = _read_toml(file) if file else TrainOptions()
    if arguments.time is not None or arguments.steps:
        options = replace(options, time=None, steps=None)
    paths = as_paths(list(data) or arguments.data or options.data)
    options = replace(overridden(options, arguments), data=paths)
    if options.time is None:
        return options
    for name in ("steps", "decay_from", "decay_to"):
        if getattr(options, name) is not None:
            raise ByhandError(f"Give --time or {flag(name)}, not both.")
    return replace(options, time=seconds(options.time))


def inputs_of(options: TrainOptions) -> list[Path]:
    """The files and folders that the options name."""
    named = [*options.data, *(getattr(options, name) for name in PATH_OPTIONS)]
    words = (*TOKENIZERS, *KINDS, *BUILTINS, *DOWNLOADS, "multi30k")
    paths = [x for x in named if x and (x not in words or is_users_own(x))]
    # A folder that has a built-in's name is opened in its place, so an adapter cannot take it.
    if options.from_model and (options.lora or holds_model(Path(options.from_model))):
        paths.append(options.from_model)
    return [Path(path).expanduser() for path in paths]


def as_paths(data: Iterable[Any]) -> list[str]:
    """Paths, and lists of them, as one list of strings."""
    nested = (item if isinstance(item, list | tuple) else [item] for item in data)
    paths = [os.fspath(path) for item in nested for path in item]
    for path in paths:
        longest = max(map(len, re.split(rb"[/\\]", path.encode(errors="replace"))))
        if not path or "\n" in path or "\0" in path or longest > 255:
            raise ByhandError(f"The data is named by its path, and {path!r:.40} is not a path.")
    return paths


def seconds(time: str | float) -> float:
    """From 90, 90s, 1.5m, 1m30s or 1m30. A last bare number is in the next smaller unit."""
    number = r"\s*(\d*\.?\d+)\s*"
    units = "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?"
    parts = "".join(f"(?:{number}(?:{unit}))?" for unit in units)
    total = 0.0
    if found := re.fullmatch(rf"{parts}(?:{number})?\s*", str(time).lower()):
        hours, minutes, secs, bare = (float(x or 0) for x in found.groups())
        bare_unit = 60 if found[1] and not found[2] else 1
        if not (found[3] and found[4]):  # there is no unit below the second
            total = 3600 * hours + 60 * minutes + secs + bare * bare_unit
    if not 0 < total < 1e9:
        raise ByhandError(
            f"--time must be a length of time such as 30s, 5m or 1h30m, not {time!r}."
        )
    return total


def _parse(values: Mapping[str, object]) -> TrainOptions:
    preset = values.get("preset")
    return parse(TrainOptions, {**values, "preset": None if preset is None else str(preset)})


def _read_toml(path: Path) -> TrainOptions:
    """Keys are the flags' names. Tables only group them. Paths start from the file's folder."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ByhandError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise ByhandError(f"{path} is not a UTF-8 TOML file: {error}.") from error
    entries: list[tuple[str, object]] = []
    for key, value in document.items():
        entries += value.items() if isinstance(value, dict) else [(key, value)]
    values: dict[str, object] = {}
    for key, value in entries:
        name = "from_model" if key == "from" else key.replace("-", "_")
        if name in values:
            raise ByhandError(f"{path} sets {key} twice.")
        if name in COMMAND_LINE_ONLY:
            raise ByhandError(f"{path}: {flag(name)} belongs on the command line, not in the file.")
        values[name] = [value] if name == "data" and isinstance(value, str) else value
    try:
        options = _parse(values)
    except ByhandError as error:
        raise ByhandError(f"{path}: {error}") from error

    def beside(name: str) -> str:
        """What is no file there may be a name, such as shakespeare or openai-community/gpt2."""
        file = path.parent / Path(name).expanduser()
        hub_id = name == options.from_model and not os.path.exists(file.parent)  # noqa: PTH110
        named = hub_id or re.fullmatch(r"[\w-]+", name)
        return name if name in TOKENIZERS or (named and not os.path.exists(file)) else str(file)  # noqa: PTH110

    return options.with_paths(beside, PATH_OPTIONS)
