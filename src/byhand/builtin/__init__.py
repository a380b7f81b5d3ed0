"""The built-in models, and the templates of `byhand new`. Each is a model file."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from byhand.store.model_file import toml
from byhand.store.model_file.document import table_from
from byhand.store.model_file.reading import ModelFile, from_document

BUILTINS = ("tinyllm", "dog", "dog-1layer")
TEMPLATES = ("gpt", "translator", "encoder", "attention", "qkv")


@cache
def model_file(name: str) -> ModelFile:
    folder = Path(__file__).parent / ("templates" if name in TEMPLATES else "")
    document = toml.read(folder / f"{name.removesuffix('-1layer')}.toml")
    if name.endswith("-1layer"):
        document["model"] |= table_from({"layers": 1, "encoder_layers": 1})
    return replace(from_document(document, name), is_builtin=True)
