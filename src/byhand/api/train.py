"""`train`: plan a run, or pick up a stopped one, and see it through."""

import shlex
import signal
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from byhand import builtin
from byhand.api.model import Model, PathLike, load
from byhand.api.translating import Judge
from byhand.engines.loading import load_engine
from byhand.errors import ByhandError
from byhand.store import folder as store
from byhand.store.claim import LOCK, claim
from byhand.terminal.progress import observer_for_this_place
from byhand.training.job import gather
from byhand.training.plan import Plan
from byhand.training.prepare import plan_for_builtin, plan_for_text
from byhand.training.resume import resumed_plan
from byhand.training.run import Observer, Run


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. `model` is the best so far, and was saved if there is an `out`."""

    def __init__(self, message: str, model: Model, signal: int) -> None:
        super().__init__(message)
        self.model, self.signal = model, signal


def train(
    *data: PathLike | list[PathLike],
    out: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | Observer = True,
    began: float | None = None,
    **settings: Any,
) -> Model:
    """Train a model, and return the one that did best on held-back text.

    `data` is files, folders, "shakespeare" or a built-in. The settings are the flags of
    `byhand train`, with `_` for `-` and `from_model` for `--from`. `config` is a TOML file of them.
    The time budget counts from `began`, a reading of `time.monotonic`, or else from this call.
    """
    began = began or time.monotonic()
    paths = [path for item in data for path in (item if isinstance(item, list) else [item])]
    settings = gather(paths, Path(config) if config else None, settings)
    folder = None if out is None else Path(out).expanduser()
    observer = progress if isinstance(progress, Observer) else observer_for_this_place(progress)
    if resume:
        _check_resumable(folder, overwrite, settings)
    elif not settings.get("data"):
        raise ByhandError("Name the text to train on: files, folders, shakespeare or tinyllm.")

    with claim(folder, replace=resume or overwrite) if folder else nullcontext():
        if folder and resume and store.holds_model(folder):
            plan = resumed_plan(store.load(folder), folder, settings, observer.note)
            if plan.progress.finished:
                observer.note(f"The run in {folder} has already finished.")
                return Model(plan.bundle, str(folder))
        else:
            plan = _new_plan(settings, observer)
        engine, compiling = load_engine(plan.recipe.engine, observer.note, plan.recipe.precision)
        pairs = next(iter(plan.exams.values())).pairs
        run = Run(
            plan, engine, folder, began + compiling, observer, Judge(pairs) if pairs else None
        )
        run.train()

    model = Model(plan.bundle, str(folder or "unsaved"))
    if not plan.progress.finished:
        message = f"Stopped at step {plan.progress.step:,}."
        if folder:
            command = shlex.join(["byhand", "train", "--resume", "--out", str(folder)])
            message += f" Saved. To go on:\n  {command}"
        raise Interrupted(message, model, run.signal or signal.SIGINT)
    return model


def _check_resumable(folder: Path | None, overwrite: bool, settings: dict[str, Any]) -> None:
    if overwrite:
        raise ByhandError("Give --resume or --overwrite, not both.")
    if folder is None:
        raise ByhandError("--resume needs the run's folder as --out.")
    # A run that was killed before its first save left only its lock. It starts again.
    if not store.holds_model(folder) and not ((folder / LOCK).exists() and settings.get("data")):
        raise ByhandError(
            f"{folder} holds no checkpoint to resume. Start the run without --resume."
        )


def _new_plan(settings: dict[str, Any], observer: Observer) -> Plan:
    first, *others = settings["data"]
    if builtin.is_builtin(first) and not others:
        return plan_for_builtin(first, settings)
    base = load(settings["from_model"]).bundle if "from_model" in settings else None
    return plan_for_text(settings, base, observer.note)
