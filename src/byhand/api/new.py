"""`new`: write a model as a file to edit by hand."""

import os
from pathlib import Path

from byhand.api.model import Model, PathLike
from byhand.api.opening import file_named, open_model
from byhand.errors import ByhandError
from byhand.model.transformer import Block
from byhand.store.folder import own_block
from byhand.store.model_file.writing import document_from, document_of, write
from byhand.ui.text import note


def new(model: PathLike | Model = "gpt", *, out: PathLike) -> Path:
    """Write a template, or any small model, to a .toml or .xlsx file that `load` then opens.

    The templates are gpt, translator, encoder, attention and qkv. It never replaces a file.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".toml", ".xlsx"):
        raise ByhandError(f"--out must end in .toml or .xlsx, and is {path.name}.")
    if isinstance(model, Model):
        model.require_exact("new")
    name = model.name if isinstance(model, Model) else os.fspath(model)
    if not isinstance(model, Model) and (block := own_block(Path(name).expanduser())):
        raise ByhandError(f"A model file cannot hold block={block}, which is code.")
    if not isinstance(model, Model) and (file := file_named(name, templates=True)):
        write(path, document_from(file), file.saved(notify=note))
    else:
        saved = (model.saved if isinstance(model, Model) else open_model(name, Block)).merged()
        write(path, document_of(saved, name), saved)
    return path
