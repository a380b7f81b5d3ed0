"""What a variant may change, and what is held the same for all."""

import inspect
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

from byhand.api.blocks import BlockOrFile
from byhand.errors import ByhandError
from byhand.options import TASK_OPTIONS, FileOptions, TrainOptions
from byhand.settings import flag, given, overridden
from byhand.store.folder import block_file
from byhand.training.options import gather, inputs_of
from byhand.training.run import Run, only

SHARED = (
    *(field.name for field in fields(FileOptions)),
    *(name for name in TASK_OPTIONS if name != "format"),
    *("data", "lines", "labels", "val", "val_target", "eval_size", "steps", "time", "seed"),
)
# `train` fits these to the data, the budget and the machine. They are chosen once, for all.
SHAPE = ("layers", "width", "context", "vocabulary")
PINNED = (*SHAPE, "batch", "engine", "precision", "threads", "eval_size")
# A variant that sets one of these cannot keep the choices beside it.
RELEASES = {
    "tokenizer": ("vocabulary",),
    "from_model": (*SHAPE, "induction"),
    "batch_tokens": ("batch",),
    "engine": ("precision",),
    "precision": ("engine",),
    "device": ("engine", "precision", "threads"),
}


@dataclass(frozen=True)
class VariantSpec:
    """A variant, as the user gave it."""

    options: TrainOptions
    block: BlockOrFile | None

    @classmethod
    def of(cls, name: object, variant: object, shared_block: BlockOrFile | None) -> "VariantSpec":
        if not (isinstance(name, str) and name.strip()):
            raise ByhandError(f"A variant's name is a text, and {name!r:.60} is not one.")
        settings: dict[str, Any] = {"block": variant}
        if isinstance(variant, Mapping):
            settings = {key: x for key, x in variant.items() if x is not None}
        elif not isinstance(variant, type | str | PathLike):
            raise ByhandError(f"{name} must be a dictionary of settings, or a block.")
        block = settings.pop("block", shared_block)
        if shared := [x for x in SHARED if x in settings]:
            raise ByhandError(
                f"{name} sets {flag(shared[0])}, which must be the same for all variants."
            )
        try:
            return cls(gather([], None, settings), block)
        except ByhandError as error:
            raise ByhandError(f"{name}: {error}") from error

    def settings(self, shared: TrainOptions, pinned: TrainOptions) -> TrainOptions:
        own = {name: x for name, x in given(self.options).items() if name != "data"}
        released = {name for setting in own for name in RELEASES.get(setting, ())}
        kept = only(pinned, given(pinned).keys() - released)
        return replace(overridden(kept, shared), **own)

    @property
    def block_file(self) -> Path | None:
        if isinstance(self.block, type):
            return block_file(self.block)
        return Path(re.sub(r":\w+$", "", str(self.block))).expanduser() if self.block else None

    @property
    def inputs(self) -> list[Path]:
        return [path for path in (*inputs_of(self.options), self.block_file) if path]

    def fingerprint(self) -> dict[str, object]:
        """Its settings, and a checksum of its block's code."""
        block, code = self.block, b""
        with suppress(OSError, TypeError):  # such as a class that was typed at a prompt
            if isinstance(block, type):
                code = inspect.getsource(block).encode()
            elif self.block_file:
                code = self.block_file.read_bytes()
        name = block.__name__ if isinstance(block, type) else str(block)
        return given(self.options) | {"block": [name, zlib.crc32(code)]}


def pinned_by(run: Run) -> TrainOptions:
    return replace(only(run.record.repeat, PINNED), eval_every=run.record.config.eval_every)


def resolved_by(run: Run) -> dict[str, object]:
    """Everything in which two variants may differ, whether it was asked for or chosen."""
    saved, task = run.saved, run.saved.task
    found = given(saved.config) | given(run.record.config)
    found |= {"tokenizer": saved.tokenizer.kind, "block": saved.block.__name__}
    options = run.record.repeat
    return found | {"from": options.from_model, "format": task and task.format}


def folder_for(name: str, taken: Iterable[str]) -> str:
    word = re.sub(r"[^a-z0-9.]+", "-", name.lower())[:40].strip("-.") or "variant"
    used, folder, number = set(taken), word, 1
    while folder in used:
        number += 1
        folder = f"{word}-{number}"
    return folder
