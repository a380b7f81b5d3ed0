"""From any small model to a model file, with a comment on each of its parts."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np

from byhand.arrays import Array, Parameter
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.transformer import Block
from byhand.options import TrainOptions
from byhand.store.folder import SavedModel
from byhand.store.guard import Guard
from byhand.store.model_file import vocabularies, weights
from byhand.store.model_file.architecture import DEFAULTS, NO_KEYS, check_size
from byhand.store.model_file.document import Document, Entry, Table, empty_document, table_from
from byhand.store.model_file.reading import ModelFile, format_of

# The settings that a whole model always lists, so that they are there to be changed.
LISTED = (
    *("width", "layers", "heads", "context", "feed_forward", "activation", "positions"),
    *("norm", "norm_place", "final_norm", "residual", "tied"),
)
NOTES = {
    "layers": "Blocks, one after another.",
    "kv_heads": "Key-value heads. Delete it to have as many as heads.",
    "causal": "Hide later tokens, as a decoder does.",
    "output_layer": "Go on to logits, a prediction and a loss.",
    "given_qkv": "Q, K and V are given, and not computed from tokens.",
    "head_size": "The width of a head's queries and keys.",
    "value_size": "The width of a head's values.",
    "draw": "tidy or pytorch: how the weights that are left out are drawn.",
    "seed": "Decides the weights that are left out.",
    "precision": "float32 or float64: how the weights are held.",
    "tokens": "In the order of their ids, and so of the rows.",
    "start": "Goes before every text. Delete it to have none.",
    "end": "Follows every example. Delete it to have none.",
    "split": "spaces, words (with each punctuation mark apart) or characters.",
    "lowercase": "Read capitals as small letters.",
    "punctuation": "If false, punctuation is left out of the text.",
    "lines": "If false, it reads running text, with no start token before a prompt.",
    "by_sentence": "Translate one sentence at a time.",
    "tokenizer": "The whole tokenizer, in JSON. Leave it as it is.",
    "target": "What the model should give for that text.",
    "answer_after": "The loss on what follows this token is also reported.",
}
HEADINGS = {
    "source_vocabulary": "What is attended to. A translator reads these, and writes the others.",
    "example": "What explain works through: a text and, if there is a right answer, its target.",
    "training": "What train learns from: examples. Also steps, lr, optimizer and the like.",
    "weights": 'A token is a row, and a layer computes x W. Numbers may be written 0.47, "0,47" '
    'or "1/3".\nDelete any weight to have it drawn as tidy numbers; do so after a change of size.',
}


def document_of(saved: SavedModel, name: str) -> Document:
    if saved.block is not Block:
        raise ByhandError(f"A model file cannot hold block={saved.block.__name__}, which is code.")
    check_size(saved.weights.size, name)
    document, config, examples = empty_document(), saved.config, saved.examples
    usual = {spec.name: spec.default for spec in fields(Config)} | DEFAULTS
    usual["kv_heads"] = config.heads
    changed = {
        key: x for key, x in asdict(config).items() if key not in NO_KEYS and x != usual[key]
    }
    is_exact = saved.weights.flat.dtype == np.float64
    document["model"] = table_from({**changed, "precision": None if is_exact else "float32"})
    document["vocabulary"] = vocabularies.table_of(saved.tokenizer)
    if saved.source_tokenizer:
        document["source_vocabulary"] = vocabularies.table_of(saved.source_tokenizer)
    if saved.task:
        document["task"] = table_from(asdict(saved.task))
    if config.given_qkv:  # nothing else applies
        kept = ("given_qkv", "width", "heads", "kv_heads", "causal", "scale_scores")
        document["model"] = table_from({key: getattr(config, key) for key in kept})
        return document
    document["example"] = table_from({"text": examples.text, "target": examples.target})
    if examples.rows:
        document["training"] = table_from({"answer_after": examples.answer_after})
        document["training"]["examples"] = Entry([list(row) for row in examples.rows])
    return document


def document_from(file: ModelFile) -> Document:
    """A file's own keys, so that what it only implies stays implied. Each value gets its type."""
    document = {name: dict(table) for name, table in file.document.items()}
    for name, table in document.items():
        for key, entry in table.items():
            if key in ("about", "text", "target", "answer_after"):
                table[key] = Entry([[entry.text()]])
            elif key == "examples":
                table[key] = Entry([list(row) for row in file.examples.rows])
            elif name in ("model", "training", "task"):
                table[key] = Entry([[entry.setting()]])
    sides = {"vocabulary": file.tokenizer, "source_vocabulary": file.source_tokenizer}
    for name, tokenizer in sides.items():
        if document[name] and tokenizer:
            document[name] = vocabularies.table_of(tokenizer)
    return document


def write(path: Path, document: Document, saved: SavedModel) -> None:
    """The document, with every weight of the model. It replaces no file."""
    config, model = saved.config, document["model"]
    if config.output_layer:
        about = {"about": model["about"]} if "about" in model else {}  # it stays first
        model = about | table_from({key: getattr(config, key) for key in LISTED}) | model
    document = document | {"model": model, "weights": _weights(document["weights"], saved)}
    for name in document.keys() - {"weights"}:
        for key, entry in document[name].items():
            entry.note = _note(key)
    notes = {name: heading for name, heading in HEADINGS.items() if document[name]}
    if config.output_layer:  # these are shown even when empty, to be filled in
        notes |= {name: HEADINGS[name] for name in ("example", "training")}
    else:
        notes["model"] = "The sizes follow from the matrices, so write ones of any shape."
        if document["vocabulary"]:
            notes["vocabulary"] = "A word for each row. Delete the list to have the rows numbered."
    notes[""] = f"A model for byhand. Edit it, and then run: byhand explain {path.name}"
    Guard(saved.inputs).write_new_file(path, format_of(path).written(document, notes))


def _note(key: str) -> str:
    """What the flag of the same name says, after any choices."""
    if key in NOTES:
        return NOTES[key]
    spec = next((spec for spec in fields(TrainOptions) if spec.name == key), None)
    if spec is None or key == "examples":
        return ""
    kind = get_args(get_type_hints(TrainOptions)[key])[0]
    if get_origin(kind) is not Literal:
        return str(spec.metadata["help"])
    *others, last = get_args(kind)
    return f"{', '.join(others)} or {last}"


def _weights(given: Table, saved: SavedModel) -> Table:
    """Each parameter, under the name that the file gave it, if it had one."""
    table: Table = {}
    for parameter in saved.weights.parameters:
        key = weights.key_for(given, parameter.name) or parameter.name
        if key not in table:
            entry = _entry(saved.weights[parameter.name])
            note = f"{' × '.join(map(str, parameter.shape))}: {weights.layout(parameter)}."
            table[key] = replace(entry, note=note, labels=_labels(parameter, saved))
    return table


def _entry(array: Array) -> Entry:
    """With the fewest digits that give each number back."""
    matrix = np.atleast_2d(array if array.dtype == np.float64 else array.astype(np.float32))
    numbers = matrix.astype(str).astype(float)
    is_whole = (numbers == numbers.round()).all() and abs(numbers).max() < 1e9
    return Entry(numbers.astype(int).tolist() if is_whole else numbers.tolist())


def _labels(parameter: Parameter, saved: SavedModel) -> list[str]:
    if parameter.name.endswith("positions.weight"):
        return [f"position {n}" for n in range(parameter.shape[0])]
    return weights.row_tokens(parameter, saved.tokenizer, saved.source_tokenizer)
