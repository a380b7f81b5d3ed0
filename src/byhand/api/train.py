"""`train`, and its dry run."""

import signal
import time
from typing import Any

from byhand.api.blocks import BlockOrFile
from byhand.api.callbacks import CallbackRunner, Callbacks
from byhand.api.launch import Launch
from byhand.api.model import Model, PathLike
from byhand.data.tasks.examples import runs_code
from byhand.errors import system_errors_named
from byhand.runtime.process_group import world_size
from byhand.store.folder import block_flag
from byhand.training.clock import Clock
from byhand.training.loop import Observer
from byhand.ui import reports
from byhand.ui.text import shell_command


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. `model` is the best so far, and was saved if there is an `out`."""

    def __init__(self, message: str, model: Model, signal: int) -> None:
        super().__init__(message)
        self.model, self.signal = model, signal


@system_errors_named()
def train(
    *data: PathLike | list[PathLike],
    out: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | Observer = True,
    block: BlockOrFile | None = None,
    callbacks: Callbacks = (),
    began: float | None = None,
    **settings: Any,
) -> Model:
    """Train a model, and return the checkpoint that did best on the validation set.

    `data` is files, folders, "shakespeare" or a built-in. The settings are the flags of
    `byhand train`, with `_` for `-` and `from_model` for `--from`. `config` is a TOML file of them.
    `task` may also be a generator function, or a list, of prompts and answers. `block` is a
    subclass of `Block` to build the model of, or its "FILE.py[:CLASS]". The time budget counts from
    `began`, a reading of `time.monotonic`, or else from this call.
    `callbacks` are functions to call after each validation, or instances of `Callback`.
    """
    clock = Clock(began or time.monotonic())
    launch = Launch(data, config, settings, progress, block, out, resume, overwrite)
    runner = CallbackRunner(callbacks)
    run, stopped_by = launch.train(clock, runner)
    if runner.error:
        if launch.out:
            runner.error.add_note(f"Step {run.record.progress.step:,} is saved in {launch.out}.")
        raise runner.error
    run.saved.origin = launch.out and launch.out.absolute()
    model = Model(run.saved, str(launch.out or "unsaved"))
    model.dataset = run.dataset if run.saved.task else None  # a generator cannot be read again
    if run.record.progress.finished:
        return model
    message = f"Stopped at step {run.record.progress.step:,}."
    if launch.out:
        task = run.record.options.task or ""
        script = ["--task", task] if runs_code(task) else []
        script += block_flag(run.saved.block)
        command = shell_command(["byhand", "train", "--resume", "--out", launch.out, *script])
        message += f" Saved. To go on:\n  {'torchrun … -m ' if world_size() > 1 else ''}{command}"
    raise Interrupted(message, model, stopped_by or signal.SIGINT)


@system_errors_named()
def dry_run(
    *data: PathLike | list[PathLike],
    config: PathLike | None = None,
    progress: bool | Observer = True,
    block: BlockOrFile | None = None,
    **settings: Any,
) -> reports.Plan:
    """What `train` would read and choose, as `byhand train --dry-run --json` prints it."""
    return reports.plan(Launch(data, config, settings, progress, block).prepare())
