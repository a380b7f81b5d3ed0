"""See a run through: take its folder, agree on it with any other processes, and train."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from byhand.data.tasks.examples import TaskSource
from byhand.engines.loading import load_engine, need_torch
from byhand.errors import ByhandError
from byhand.model.transformer import Block
from byhand.options import TrainOptions
from byhand.runtime.process_group import ProcessGroup, world_size
from byhand.store import folder as store
from byhand.store.atomic import Cleared
from byhand.store.guard import Guard, was_locked
from byhand.training.building import build_run
from byhand.training.clock import Clock
from byhand.training.loop import Loop, Observer
from byhand.training.run import Run, moved
from byhand.training.tensorboard import TensorBoard, need_tensorboardx


@dataclass(frozen=True, kw_only=True)
class Launch:
    options: TrainOptions
    observer: Observer
    open_base: Callable[[str], store.SavedModel]  # finds the model that --from names
    inputs: Sequence[Path]  # every file and folder that the command names
    out: Path | None = None
    resume: bool = False
    overwrite: bool = False
    block: type[Block] = Block
    source: TaskSource | None = None  # a task that was given in Python

    def __post_init__(self) -> None:
        if not self.resume and not self.names_data:
            raise ByhandError(
                "Name the text to train on: files, folders, shakespeare or tinyllm. "
                "Or give a --task."
            )
        if self.resume and self.overwrite:
            raise ByhandError("Give --resume or --overwrite, not both.")
        if self.resume and self.out is None:
            raise ByhandError("--resume needs the run's folder as --out.")

    @property
    def names_data(self) -> bool:
        return bool(self.options.data or self.options.task)

    def prepare(self, mains: store.SavedModel | None = None) -> Run:
        """Read the data and size the model. It writes nothing.

        The other processes of a group are given the main one's model, and resume its run.
        """
        options, out, model, resumed_from = self.options, self.out, None, None
        if mains:
            options = moved(TrainOptions(), options)  # each finds the data on its own machine
            model, resumed_from = mains, Path("the main process's folder")
        elif self.resume and out and store.holds_model(out):
            model, resumed_from = store.load(out, self.block, self.open_base), out
        elif options.from_model:
            model = self.open_base(options.from_model)
        return build_run(
            options,
            model,
            self.observer.note,
            block=self.block,
            source=self.source,
            resumed_from=resumed_from,
        )

    def locked_folder(self, out: Path) -> AbstractContextManager[Cleared]:
        goes_on = self.resume and store.holds_model(out)
        # A run that was killed before its first save starts again. Under torchrun, one command
        # must serve for the start and for each restart.
        may_start = self.names_data and (was_locked(out) or world_size() > 1)
        if self.resume and not (goes_on or may_start):
            raise ByhandError(
                f"{out} holds no checkpoint to resume. Start the run without --resume."
            )
        return Guard(self.inputs).model_folder(out, self.resume or self.overwrite, goes_on)

    def check_out(self) -> None:
        if self.options.keep_checkpoints and self.out is None:
            raise ByhandError("--keep-checkpoints needs an --out to keep them in.")
        if self.options.tensorboard and self.out is None:
            raise ByhandError("--tensorboard needs an --out to write its logs in.")

    def train(self, clock: Clock, callbacks: Observer) -> tuple[Run, int]:
        """The run, and the signal that stopped it, or 0."""
        self.check_out()
        with ExitStack() as held:
            group = held.enter_context(closing(_join_group()))

            @cache
            def on_main() -> tuple[Cleared | None, Run]:
                folder = held.enter_context(self.locked_folder(self.out)) if self.out else None
                return folder, self.prepare()

            saved = group.on_main(lambda: on_main()[1].described())
            out, run = on_main() if group.rank == 0 else (None, self.prepare(saved))
            if run.record.progress.finished:
                self.observer.note(f"The run in {self.out} has already finished.")
                return run, 0
            config = run.record.config
            if run.record.options.tensorboard:
                need_tensorboardx()
            engine = load_engine(
                config.engine, self.observer.note, config.precision, config.device, config.compile
            )
            if config.engine == "torch":
                import torch

                held.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(config.threads)
            if config.compile:
                self.observer.note("PyTorch compiles the first step. That can take a minute.")
            watchers = [callbacks] if group.rank == 0 else []
            watchers += [TensorBoard()] if out else []
            loop = Loop(run, engine, out, clock, self.observer, group, watchers)
            loop.train()
        return run, loop.signal


def _join_group() -> ProcessGroup:
    if world_size() == 1:
        return ProcessGroup()
    need_torch("Training on several ranks")
    from byhand.engines.pytorch.distributed import TorchProcessGroup

    return TorchProcessGroup()
