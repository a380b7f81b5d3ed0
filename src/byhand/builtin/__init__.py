"""The built-in models, and the templates of `byhand new`. Each is a model file."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from byhand.data.examples import Examples
from byhand.store.folder import SavedModel

if TYPE_CHECKING:
    from byhand.store.model_file.reading import ModelFile

BUILTINS = ("tinyllm", "dog", "dog-1layer")
TEMPLATES = ("gpt", "translator", "encoder", "attention", "qkv")


@cache
def model_file(name: str) -> ModelFile:
    from byhand.store.model_file import toml
    from byhand.store.model_file.document import Entry
    from byhand.store.model_file.reading import from_document

    folder = Path(__file__).parent / ("templates" if name in TEMPLATES else "")
    document = toml.read(folder / f"{name.removesuffix('-1layer')}.toml")
    if name.endswith("-1layer"):
        document["model"] |= {"layers": Entry([[1]]), "encoder_layers": Entry([[1]])}
    return replace(from_document(document, name), is_builtin=True)


def examples_of(saved: SavedModel) -> Examples:
    return saved.examples or Examples()
