"""A run is a model, its data and a record of its settings. `building.py` puts them together."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from byhand import builtin
from byhand.data.conventions import USUAL
from byhand.data.corpus import pairs_in
from byhand.data.datasets import open_dataset
from byhand.data.datasets.base import Dataset, SizedDataset
from byhand.data.datasets.listed import ExamplesDataset, learns_from_listed_pairs, readable
from byhand.data.datasets.text import TextDataset
from byhand.data.downloads import is_users_own
from byhand.data.examples import Examples
from byhand.data.files import is_stream
from byhand.data.tasks.examples import TaskSource, runs_code
from byhand.errors import ByhandError, Notify
from byhand.options import TrainOptions
from byhand.settings import overridden
from byhand.store.folder import SavedModel
from byhand.store.model_file.reading import ModelFile, is_model_file, read
from byhand.store.record import DataSummary
from byhand.training.growing_window import CYCLE, GrowingWindow, slowdown

DATA_OPTIONS = ("task", "target", "val", "val_target")  # with DATA, they say where the data is


@dataclass
class Run:
    saved: SavedModel  # its weights are the best so far
    dataset: Dataset

    def __post_init__(self) -> None:
        self.record = self.saved.record
        config, data = self.record.config, self.record.data
        window = min(config.window or self.saved.config.context, self.saved.config.context)
        size, self.slowdown = config.batch * (CYCLE if config.grow_window else 1), 1.0
        self.batches = self.dataset.batches(window, size, config.batch_tokens)
        if config.grow_window:
            self.batches = GrowingWindow(self.batches, window, self.record)
            self.slowdown = slowdown(self.saved.config, config, window)
        self.validation_sets = self.dataset.validation_sets(window, config.eval_size)
        self.validation = next(iter(self.validation_sets.values()))  # it chooses the checkpoint
        if self.dataset.has_validation:
            data.held_back_tokens = self.validation.tokens
            data.held_back_characters = self.validation.characters

    def described(self) -> SavedModel:
        """The model, with its record brought up to date."""
        self.record.progress.cursor = list(self.batches.cursor)
        self.record.data.left_out = max(self.record.data.left_out, self.dataset.left_out)
        return self.saved


def model_file_in(options: TrainOptions) -> ModelFile | None:
    """The built-in or the model file that DATA names, if it is one."""
    name = options.data[0] if len(options.data) == 1 and not options.task else ""
    if name in builtin.BUILTINS and not is_users_own(name):
        return builtin.model_file(name)
    files = [path for path in options.data if is_model_file(Path(path).expanduser())]
    if files and not name:
        raise ByhandError(f"{files[0]} is a model. To train it on other data, give it to --from.")
    return read(Path(name).expanduser()) if files else None


def read_data(
    options: TrainOptions,
    model: SavedModel | None,
    source: TaskSource | None,
    notify: Notify,
    earlier: DataSummary | None = None,
) -> SizedDataset:
    """The data that the options name, as the model needs it, if there is a model yet."""
    return open_dataset(
        options,
        notify,
        source=source,
        model=model.kind if model else None,
        columns=earlier.columns if earlier else (),
        conventions=earlier.conventions if earlier else USUAL,
    )


def as_list(pairs: TextDataset, model: SavedModel, seed: int, notify: Notify) -> ExamplesDataset:
    """Those of the pairs that the model can read."""
    split = pairs.split
    training = pairs_in(map(split.training_text, split.training))
    examples = Examples(rows=readable(model.kind, training, notify))
    validation = readable(model.kind, pairs_in(split.validation), notify)
    dataset = ExamplesDataset(model.kind, examples, validation, seed)
    dataset.digest, dataset.files, dataset.columns = pairs.digest, pairs.files, pairs.columns
    return dataset


def reopened_dataset(
    saved: SavedModel,
    named: TrainOptions,
    source: TaskSource | None,
    notify: Notify,
    remedy: str,
) -> Dataset:
    """A run's data, read again from where it was or where `named` says. It must be the same."""
    if (examples := saved.examples).rows:
        file = model_file_in(named)
        if named.data and not (file and file.examples.rows == examples.rows):
            raise ByhandError(f"The run began on other examples than {named.data[0]}'s. {remedy}")
        return ExamplesDataset(saved.kind, examples)
    record = saved.record
    if runs_code(record.options.task or "") and not named.task:
        raise ByhandError(
            f"The task's examples come from {record.options.task}. A model folder never runs code "
            "by itself, so name it again with --task."
        )
    options = replace(
        moved(record.options, named),
        seed=record.config.seed,
        encoder_layers=saved.config.encoder_layers,
        labels=bool(saved.kind.labels),
    )
    if any(is_stream(path) for path in data_paths(options) if path not in data_paths(named)):
        raise ByhandError("The run's data came through a pipe. Give it again.")
    try:
        dataset = read_data(options, saved, source, notify, record.data)
    except ByhandError as error:
        raise ByhandError(f"The run's data cannot be read again: {error} {remedy}") from error
    if dataset.digest != record.data.digest:
        names = ", ".join(data_paths(options))
        cause = f"The data in {names} has changed since the run began"
        if not record.data.conventions.tables:
            cause += ", or the run read files that byhand now leaves out of a folder"
        raise ByhandError(f"{cause}. {remedy}")
    if isinstance(dataset, TextDataset) and learns_from_listed_pairs(saved.kind):
        return as_list(dataset, saved, record.config.seed, notify)
    return dataset


def data_paths(options: TrainOptions) -> list[str]:
    others = [getattr(options, name) for name in DATA_OPTIONS]
    return [*options.data, *filter(None, others)]


def moved(options: TrainOptions, named: TrainOptions) -> TrainOptions:
    """The options, with the data where `named` says that it now is."""
    places = only(named, ("encoding", *DATA_OPTIONS))
    return overridden(options, replace(places, data=named.data or options.data))


def only(options: TrainOptions, names: Iterable[str]) -> TrainOptions:
    return TrainOptions(**{name: getattr(options, name) for name in names})
