"""From a model and what the user typed to the record of one example."""

import zlib
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from byhand.arrays import IGNORED, Batch
from byhand.errors import ByhandError
from byhand.explain.passes import record_passes
from byhand.explain.step import Record
from byhand.model.initial import paper_weights
from byhand.schema import POSITIVE, check, setting
from byhand.terminal.text import printable
from byhand.training.memory import check_record_memory

if TYPE_CHECKING:
    from byhand.api.model import Model


@dataclass(frozen=True)
class Setup:
    text: str | None = setting("", None)
    target: str | None = setting("", None)
    backward: bool = setting("", False)
    seed: int | None = setting("", None)
    optimizer: str = setting("", "sgd")
    lr: float | None = setting("", None, least=POSITIVE, below=1000)

    def __post_init__(self) -> None:
        check(self)


def record_of(model: "Model", setup: Setup) -> Record:
    example = model.example
    if example and setup.text in (None, example.shown[0]):
        whole = setup.text is None or model.translates
        target = example.shown[1] if whole and setup.target is None else setup.target
        setup = replace(setup, text=example.shown[0], target=target)
    if setup.text is None:
        raise ByhandError(f"Give the text that {model.name} is to work through.")
    if model.translates and setup.target is None:
        setup = replace(setup, target=model.translate([setup.text])[0])
    batch, bundle = _batch(model, setup.text or "", setup.target), model.bundle
    lengths = [len(tokens.ids) for tokens in (batch.inputs, batch.source) if tokens]
    check_record_memory(model.config, max(lengths), setup.backward)
    if setup.seed is not None:
        bundle = replace(bundle, weights=paper_weights(model.transformer, setup.seed))
    fingerprint = f"{zlib.crc32(bundle.weights.flat.astype(np.float32).tobytes()):08x}"
    record = Record(printable(model.name), model.config, asdict(setup), fingerprint)
    record_passes(record, model.transformer, bundle, batch)
    return record


def _batch(model: "Model", text: str, target: str | None) -> Batch:
    """Each token's label is the next one. Only a whole example has a label for its last."""
    tokenizer = model.tokenizer
    if model.translates:
        ids = model.encode(target or "")
    else:
        ids = model.encode(text) + tokenizer.encode(target or "") or [tokenizer.start]
    last = tokenizer.end if tokenizer.lines and target is not None else IGNORED
    source = model.source(text) if model.translates else None
    return Batch(model.packed(ids), np.array([*ids[1:], last]), source)
