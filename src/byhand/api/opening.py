"""From a model's name to the model: a built-in, a file, a folder of either kind, or the Hub's."""

import os
from dataclasses import replace
from pathlib import Path

from byhand import builtin
from byhand.arrays import Keep
from byhand.engines.loading import int8_weights
from byhand.errors import ByhandError, suggestion
from byhand.model.transformer import Block
from byhand.store import folder as store
from byhand.store.base import is_hub_id
from byhand.store.model_file import SUFFIXES
from byhand.store.model_file.reading import ModelFile, read
from byhand.store.tensors import as_weights
from byhand.ui.text import note


def open_int8(name: str, block: type[Block]) -> store.SavedModel:
    """Large files are rounded as they are read, so the exact weights are never all in memory."""
    saved = open_model(name, block, keep := int8_weights(note))
    saved = saved if saved.weights.is_int8 else saved.converted(keep)
    if not saved.weights.is_int8:
        raise ByhandError(f"{name} has no matrix of weights, so --precision int8 does not apply.")
    return saved


def open_model(name: str, block: type[Block], keep: Keep | None = None) -> store.SavedModel:
    folder = Path(name).expanduser()
    if file := file_named(name):
        saved = file.saved(block=block, notify=note)
        return saved if file.is_builtin else replace(saved, origin=folder.absolute())
    if not os.path.exists(folder):  # noqa: PTH110 (any length)
        from byhand.store.huggingface import fetching

        if name in builtin.TEMPLATES:
            raise ByhandError(f"{name} is a template. First run: byhand new {name} --out my.toml")
        if not is_hub_id(name):
            raise ByhandError(
                f"{name} is not a model folder, a built-in ({', '.join(builtin.BUILTINS)}), or a "
                "Hugging Face id such as openai-community/gpt2."
                + suggestion(name, builtin.BUILTINS + builtin.TEMPLATES)
            )
        folder = fetching.fetch(name, note, int8=bool(keep))
    if folder.is_file():
        raise ByhandError(
            f"{name} is a file. A model is a whole folder, or a .toml, .xlsx or .ods file "
            "from byhand new; GGUF cannot be loaded."
        )
    if not store.holds_foreign_model(folder):
        saved = store.load(folder, block, lambda base: open_model(base, block), keep or as_weights)
    elif block is not Block:
        raise ByhandError(f"{name} has a stock architecture, so it takes no block of your own.")
    else:
        from byhand.store.huggingface import reading

        saved = reading.load(folder, keep)
    return replace(saved, origin=folder.absolute())


def file_named(name: str, templates: bool = False) -> ModelFile | None:
    """A built-in, or the user's model file. A model folder comes first, whatever it is called."""
    path = Path(name).expanduser()
    if name in builtin.BUILTINS or (templates and name in builtin.TEMPLATES):
        is_folder = store.holds_model(path) or store.holds_foreign_model(path)
        return None if is_folder else builtin.model_file(name)
    if path.suffix.lower() not in SUFFIXES or os.path.isdir(path):  # noqa: PTH112 (any length)
        return None
    return read(path)
