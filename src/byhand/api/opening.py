"""From a model's name to the model: a built-in, a file, a folder of either kind, or the Hub's."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from byhand import builtin
from byhand.arrays import Keep, Parameter, Source, Weights
from byhand.engines.loading import int8_weights
from byhand.errors import ByhandError, suggestion
from byhand.model import lora
from byhand.model.size import count_parameters
from byhand.model.transformer import Block
from byhand.runtime import memory
from byhand.store import folder as store
from byhand.store.model_file import SUFFIXES
from byhand.store.model_file.reading import ModelFile, read
from byhand.store.tensors import as_weights
from byhand.ui.text import note


def open_int8(name: str, block: type[Block]) -> store.SavedModel:
    """Large files are rounded as they are read, so the exact weights are never all in memory."""
    saved = open_model(name, block, _in_int8)
    saved = saved if saved.weights.is_int8 else rounded(saved)
    if not saved.weights.is_int8:
        raise ByhandError(f"{name} has no matrix of weights, so --precision int8 does not apply.")
    return saved


def rounded(saved: store.SavedModel) -> store.SavedModel:
    """In int8, with any adapters merged into their matrices first."""
    config, weights = replace(saved.config, lora_rank=0), _in_int8(lora.merging(saved.weights))
    weights.step = saved.weights.step
    return replace(saved, config=config, weights=weights, base=None)


def _in_int8(sources: dict[Parameter, Source]) -> Weights:
    return int8_weights(note)(sources)


def open_model(name: str, block: type[Block], keep: Keep | None = None) -> store.SavedModel:
    folder = Path(name).expanduser()
    if file := file_named(name):
        saved = file.saved(block=block, notify=note)
        return saved if file.is_builtin else replace(saved, origin=folder.absolute())
    if not os.path.exists(folder):  # noqa: PTH110 (any length)
        from byhand.store.huggingface import fetching

        if name in builtin.TEMPLATES:
            raise ByhandError(f"{name} is a template. First run: byhand new {name} --out my.toml")
        if not fetching.is_hub_id(name):
            raise ByhandError(
                f"{name} is not a model folder, a built-in ({', '.join(builtin.BUILTINS)}), or a "
                "Hugging Face id such as openai-community/gpt2."
                + suggestion(name, builtin.BUILTINS + builtin.TEMPLATES)
            )
        folder = fetching.fetch(name, note, partial(_check_foreign, int8=bool(keep)))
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

        _check_foreign(folder, bool(keep))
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


def _check_foreign(folder: Path, int8: bool) -> None:
    from byhand.store.huggingface import reading

    count = count_parameters(reading.architecture(folder)[1])
    if int8:
        memory.require(count, "The model", "Choose a smaller one.")
    else:
        size = count * (2 if reading.is_bfloat16(folder) else 4)
        memory.require(size, "The model", "Choose a smaller one, or use --precision int8.")
    reading.require(folder, store.TOKENIZER)
