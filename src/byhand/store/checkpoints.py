"""The earlier checkpoints that a run keeps: a model folder each, as RUN/checkpoints/step-N."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from byhand.arrays import Weights
from byhand.store import folder as store
from byhand.store.atomic import Cleared
from byhand.store.guard import LOCK, Guard

FOLDER = "checkpoints"
WITHIN_RUN = Guard(inputs=[])  # a run's folder is cleared as a whole, so no part of it is an input


def is_due(step: int) -> bool:
    """At steps 0, 1, 4, 16, …: a model changes fastest at first, and a long run keeps few."""
    return step == 0 or step == 4 ** (step.bit_length() // 2)


def keep(run: Cleared, step: int, saved: store.SavedModel, weights: Weights) -> None:
    with WITHIN_RUN.model_folder(run / FOLDER / f"step-{step}", replace=True) as folder:
        store.save(folder, replace(saved, weights=weights, training=None, metrics=[], snapshots=[]))


def kept_in(run: Path) -> list[Path]:
    """The earliest first."""
    found = [x for x in (run / FOLDER).glob("step-*") if re.fullmatch(r"step-[0-9]+", x.name)]
    models = [x for x in found if store.holds_model(x) and not x.is_symlink()]
    return sorted(models, key=lambda x: int(x.name.removeprefix("step-")))


def remove_from(run: Cleared) -> None:
    """Those of a run that is overwritten. Any file that byhand did not write stays."""
    for folder in kept_in(run):
        with WITHIN_RUN.model_folder(folder, replace=True) as cleared:
            store.remove(cleared)
        (folder / LOCK).unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty
            folder.rmdir()
            folder.parent.rmdir()
