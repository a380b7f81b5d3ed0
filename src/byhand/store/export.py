"""`export`: a model in another program's format."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from byhand.arrays import Weights
from byhand.data.kinds import TaskKind
from byhand.engines.plain import Plain
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.transformer import Block, Transformer
from byhand.store import gguf, peft
from byhand.store.folder import SavedModel
from byhand.store.guard import Guard
from byhand.store.huggingface import writing
from byhand.store.huggingface.families import FAMILIES

PROGRAMS = {"hf": "transformers", "gguf": "llama.cpp", "peft": "PEFT"}


def export(
    saved: SavedModel, out: Path, format: str, overwrite: bool, precision: str | None
) -> None:
    if format not in PROGRAMS:
        raise ByhandError(f"--format must be hf, gguf or peft, not {format!r}.")
    if format != "gguf" and out.suffix == ".gguf":
        raise ByhandError(
            f"--format {format} writes a folder, and {out.name} is the name of a GGUF file."
        )
    if format == "peft" and not saved.base:
        raise ByhandError("--format peft is for a run that was trained with --lora. Use hf.")
    program = PROGRAMS[format]
    if precision not in (None, "float32", "int8"):
        raise ByhandError(f"--precision must be float32 or int8, not {precision!r}.")
    if precision == "int8" and format != "gguf":
        raise ByhandError(
            f"--precision int8 is for GGUF. {program} gets float32, which byhand and CTranslate2 "
            "can round as they load it."
        )
    if saved.block is not Block:
        raise ByhandError(f"{program} has no counterpart of block={saved.block.__name__}.")
    if isinstance(saved.kind, TaskKind):
        raise ByhandError(
            f"{program} would not spell the prompts of a --task as this model reads them. Train "
            "on a file of the examples, with --lines."
        )
    if format == "gguf" and saved.kind.labels:
        raise ByhandError(
            f"{program} would not frame a text as this classifier reads it, nor keep its answer "
            "to the labels. Use --format hf."
        )
    if not saved.config.output_layer:
        raise ByhandError(f"{program} has no counterpart of a model with no output layer.")
    families = [x for x in FAMILIES.values() if x.llama_cpp or format != "gguf"]
    family, config = writing.counterpart(replace(saved.config, lora_rank=0), families, program)
    if min(saved.tokenizer.start, saved.tokenizer.end) < 0:
        raise ByhandError(f"{program} needs a start and an end token. Name both in the vocabulary.")
    guard = Guard(saved.inputs)
    if format == "peft":
        guard.write_export(out, peft.files(family, saved), overwrite)
    elif format == "hf":
        guard.write_export(out, writing.files(family, _filled_out(saved, config)), overwrite)
    else:
        guard.check_file(out, ".gguf", overwrite)
        write = partial(gguf.write, family, _filled_out(saved, config), precision == "int8")
        guard.write_file(out, write, ".gguf")


def _filled_out(saved: SavedModel, config: Config) -> SavedModel:
    """The same function, with zeros for the biases it lacks, and its sinusoids as a table."""
    saved = saved.merged()
    if config == saved.config and saved.weights.flat.dtype == np.float32:
        return saved
    weights = Weights(Transformer(config).parameters())
    for name, array in weights.items():
        if name in saved.weights:
            array[...] = saved.weights[name]
        elif name.endswith("positions.weight"):
            frequencies = Transformer(saved.config).decoder.embedding.frequencies
            array[...] = (
                Plain(weights).sinusoids(name, np.arange(config.context), frequencies).value
            )
    return replace(saved, config=config, weights=weights)
