"""See a run through: take its folder, agree on it with any other processes, and train."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from byhand.api.blocks import BlockOrFile, checked_block
from byhand.api.model import PathLike
from byhand.api.opening import open_model
from byhand.data.tasks.examples import task_source
from byhand.engines.loading import chosen_engine, load_engine, need_torch
from byhand.errors import ByhandError
from byhand.options import TrainOptions
from byhand.runtime.process_group import ProcessGroup, is_main_process, world_size
from byhand.store import folder as store
from byhand.store.atomic import Cleared
from byhand.store.guard import Guard, was_locked
from byhand.training.building import new_run, resumed_run
from byhand.training.clock import Clock
from byhand.training.loop import Loop, Observer
from byhand.training.options import gather, inputs_of
from byhand.training.run import Run, moved
from byhand.training.tensorboard import TensorBoard, need_tensorboardx
from byhand.ui.observers import observer_for_this_place


class Launch:
    """The arguments of `train`, checked."""

    def __init__(
        self,
        data: Iterable[object],
        config: PathLike | None,
        settings: Mapping[str, object],
        progress: bool | Observer,
        block: BlockOrFile | None,
        out: PathLike | None = None,
        resume: bool = False,
        overwrite: bool = False,
    ) -> None:
        task, self.source = task_source(settings.get("task"))  # a source is a task given in Python
        config_file = Path(config).expanduser() if config else None
        self.options = gather(data, config_file, {**settings, "task": task})
        if chosen_engine(self.options.engine, self.options.device) == "torch":
            self.options = replace(self.options, engine="torch")
        observer = progress if isinstance(progress, Observer) else observer_for_this_place(progress)
        self.observer = observer if is_main_process() else Observer()
        self.block = checked_block(block)
        named = (*inputs_of(self.options), config_file, store.block_file(self.block))
        self.inputs = [path for path in named if path]
        self.out = None if out is None else Path(out).expanduser()
        self.resume, self.overwrite = resume, overwrite
        self.names_data = bool(self.options.data or self.options.task)
        if not self.resume and not self.names_data:
            raise ByhandError(
                "Name the text to train on: files, folders, shakespeare or tinyllm. "
                "Or give a --task."
            )
        if self.resume and self.overwrite:
            raise ByhandError("Give --resume or --overwrite, not both.")
        if self.resume and self.out is None:
            raise ByhandError("--resume needs the run's folder as --out.")

    def prepare(self, mains: store.SavedModel | None = None) -> Run:
        """Read the data and size the model. It writes nothing.

        The other processes of a group are given the main one's model, and resume its run.
        """
        options, out, note = self.options, self.out, self.observer.note
        open_base = partial(open_model, block=self.block)
        if mains:
            places = moved(TrainOptions(), options)  # each finds the data on its own machine
            return resumed_run(places, mains, Path("the main process's folder"), self.source, note)
        if self.resume and out and store.holds_model(out):
            stopped = store.load(out, self.block, open_base)
            return resumed_run(options, stopped, out, self.source, note)
        base = open_base(options.from_model) if options.from_model else None
        return new_run(options, base, self.block, self.source, note)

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
