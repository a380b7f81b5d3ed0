"""The frozen model that a LoRA adapter belongs to. A run's folder names it, and holds no copy."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from byhand.arrays import Array


@dataclass(frozen=True)
class Base:
    id: str  # a Hugging Face id, a built-in, or a path, which may start from the run's folder
    sha256: str

    @property
    def is_path(self) -> bool:
        return Path(self.id).is_absolute() or self.id.startswith(".")

    def place(self, run: Path) -> Path:
        """A base whose path is gone may have moved with the run, and lie beside it."""
        if not self.is_path:  # a folder of this name would be opened in its place
            return Path(self.id)
        named, beside = run / self.id, run.parent / Path(self.id).name
        return beside if beside.exists() and not named.exists() else named


def is_hub_id(name: str) -> bool:
    """Such as owner/model. A slip in the path of one's own model is not sent anywhere."""
    owner = name.partition("/")[0]
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not Path(owner).exists()


def digest(arrays: Mapping[str, Array]) -> str:
    """Of the names, shapes and numbers, as stored. Folders hold it, so it must never change."""
    total = hashlib.sha256()
    for name in sorted(arrays):
        total.update(f"{name}{arrays[name].shape}".encode())
        total.update(np.ascontiguousarray(arrays[name]).view(np.uint8).data)
    return total.hexdigest()
