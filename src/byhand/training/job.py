"""What a user asks of `train`: the settings that concern data, and all settings from TOML."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.schema import POSITIVE, check_settings, flag, setting
from byhand.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Job:
    data: list[str] = field(default_factory=list)
    time: str | float | None = setting("The whole run's budget: 30s, 5m, 1h. Default: 1m.", None)
    val: str | None = setting("Text to validate on, instead of holding some back.", None)
    target: str | None = setting("The translation of DATA, line by line.", None)
    val_target: str | None = setting("The translation of --val.", None)
    columns: str | None = setting("A table's source and target, such as en,de or 1,3.", None)
    delimiter: Literal["tab", "comma", "semicolon"] | None = setting("Of a table.", None)
    preset: Literal["2017"] | None = setting("The design of Attention Is All You Need.", None)
    lines: bool = setting("Treat each line, or JSONL record, as one example.", False)
    tokenizer: str = setting("bpe, char, word, or the path of a vocab.txt.", "bpe")
    encoding: str = setting("Of the text files.", "utf-8")
    field: str = setting("The key of the text in JSONL records.", "text")
    task: str | None = setting(
        "Instead of DATA: addition, subtraction, multiplication, modular, copy, reverse, sort, "
        "a table of prompts and answers, or a Python file that yields them.",
        None,
    )
    digits: int | None = setting("The most digits in an operand. Default: 3.", None, least=1)
    modulus: int | None = setting("For modular addition. Default: 113.", None, least=2)
    length: int | None = setting(
        "The most symbols to copy, reverse or sort. Default: 8.", None, least=1
    )
    format: Literal["padded-reversed", "padded", "reversed", "plain"] | None = setting(
        "How the model's own numbers are spelt.", None
    )
    examples: int | None = setting("How many of a task's examples to train on.", None, least=1)
    share: float | None = setting("Or what share of them.", None, least=POSITIVE, below=1)
    from_model: str | None = setting(
        "Go on training this model, or one from the Hub, on new text.", None
    )


# Every setting of `train`, by name.
SETTINGS = {
    spec.name: spec for kind in (Job, Config, Recipe) for spec in fields(kind) if spec.metadata
}
FILES = ("target", "val", "val_target")  # besides the data
TASK_SETTINGS = {"task", "digits", "modulus", "length", "format", "examples", "share"}
FROM_PYTHON = "(Python)"  # stands for a task that was given as a function or a list
TOKENIZERS = ("bpe", "char", "word")


def gather(data: list[Any], config: Path | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """One checked dictionary of what the user chose. Arguments come before the TOML file."""
    given = {name: _plain(value) for name, value in given.items() if value is not None}
    if "preset" in given:
        given["preset"] = str(given["preset"])
    check_settings(SETTINGS, given)
    settings = _read_toml(config) if config else {}
    if given.keys() & {"time", "steps"}:
        settings = {name: x for name, x in settings.items() if name not in ("time", "steps")}
    settings |= given | ({"data": as_paths(data)} if data else {})
    if "time" in settings:
        settings["time"] = seconds(settings["time"])
        for name in settings.keys() & {"steps", "decay_from", "decay_to"}:
            raise ByhandError(f"Give --time or {flag(name)}, not both.")
    return settings


def as_paths(data: Iterable[Any]) -> list[str]:
    """Paths, and lists of them, as one list of strings."""
    paths = [
        os.fspath(x) for item in data for x in (item if isinstance(item, list | tuple) else [item])
    ]
    for path in paths:
        if (
            not path
            or "\n" in path
            or "\0" in path
            or max(map(len, os.fsencode(path).split(b"/"))) > 255
        ):
            shown = repr(path[:30]) + "…" * (len(path) > 30)
            raise ByhandError(f"The data is named by its path, and {shown} is not a path.")
    return paths


def _plain(value: Any) -> Any:
    """Paths and NumPy's numbers, as Python's own types."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if hasattr(value, "item") else value


def _read_toml(path: Path) -> dict[str, Any]:
    """Keys are the flags' names. Tables only group them. Paths start from the file's folder."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ByhandError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise ByhandError(f"{path} is not a UTF-8 TOML file: {error}.") from error
    settings: dict[str, Any] = {}
    for key, value in document.items():
        for written, item in value.items() if isinstance(value, dict) else [(key, value)]:
            name = "from_model" if written == "from" else written.replace("-", "_")
            if name in settings:
                raise ByhandError(f"{path} sets {written} twice.")
            settings[name] = str(item) if name == "preset" else item
    for name in settings.keys() & {"out", "resume", "overwrite", "config", "json"}:
        raise ByhandError(f"{path}: {flag(name)} belongs on the command line, not in the file.")
    data = settings.pop("data", [])
    data = data if isinstance(data, list) else [data]
    try:
        check_settings(SETTINGS, settings)
    except ByhandError as error:
        raise ByhandError(f"{path}: {error}") from error

    def beside(name: object) -> str:
        """What is no file there may be a name, such as shakespeare or openai-community/gpt2."""
        file = path.parent / Path(str(name)).expanduser()
        named = re.fullmatch(r"[\w-]+", str(name)) or (name is base and not file.parent.exists())
        return str(name if named and not file.exists() else file)

    base = settings.get("from_model")

    for name in settings.keys() & {*FILES, "from_model", "tokenizer", "task"}:
        settings[name] = settings[name] if settings[name] in TOKENIZERS else beside(settings[name])
    return settings | ({"data": [beside(item) for item in data]} if data else {})


def seconds(time: str | float) -> float:
    units = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
    parts = re.findall(r"(\d*\.?\d+|\S)\s*([a-z]*)", str(time).lower())
    try:
        total = sum(float(number) * units[unit] for number, unit in parts)
    except (ValueError, KeyError):
        total = 0
    if not total:
        raise ByhandError(f"--time must be a length of time such as 30s, 5m or 1h, not {time!r}.")
    return total


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    words: list[str] = []
    for name in filter(settings.__contains__, SETTINGS):
        value = settings[name]
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [flag(name), str(value)]
    return words
