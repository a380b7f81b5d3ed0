"""Build a run. A new one gets its model and its settings here; a resumed one has them already."""

from dataclasses import replace
from pathlib import Path

from byhand.data.datasets.base import Dataset, SizedDataset
from byhand.data.datasets.listed import ExamplesDataset, learns_from_listed_pairs
from byhand.data.datasets.text import TextDataset
from byhand.data.downloads import is_users_own
from byhand.data.tasks.examples import TaskSource
from byhand.data.tasks.rules import KINDS
from byhand.errors import ByhandError, Notify
from byhand.model import induction
from byhand.model.transformer import Block
from byhand.options import TrainOptions
from byhand.run_config import RunConfig
from byhand.runtime.hardware import cores
from byhand.runtime.process_group import world_size
from byhand.settings import flag, given, overridden, refuse_given
from byhand.store.folder import SavedModel
from byhand.store.record import DataSummary, RunRecord
from byhand.training import autoconfig, checks, starting
from byhand.training.run import (
    DATA_OPTIONS,
    Run,
    as_list,
    model_file_in,
    moved,
    only,
    read_data,
    reopened_dataset,
)

LARGEST_LIST = 2_000_000  # bytes
# A resumed run may change where its data is, how the arithmetic is done, and how it is watched.
ENGINE_OPTIONS = ("engine", "device", "compile", "precision", "threads", "accumulate")
WATCH_OPTIONS = ("patience", "tensorboard")
MAY_CHANGE = ("data", "encoding", *DATA_OPTIONS, *ENGINE_OPTIONS, *WATCH_OPTIONS)


def new_run(
    options: TrainOptions,
    base: SavedModel | None,
    block: type[Block],
    source: TaskSource | None,
    notify: Notify,
) -> Run:
    """`base` is the model to fine-tune, and `source` a task that was given in Python."""
    file, seed = model_file_in(options), options.seed or 0
    checks.check_start(options, base, file)
    if file:
        base = starting.from_file(file, options, block, notify)
    elif options.causal is False and not base:
        base = starting.new_encoder(options, block)

    dataset: Dataset
    if base and (file or learns_from_listed_pairs(base.kind)):
        if file:
            model, dataset = base, _examples_of(base, file.name)
        else:
            pairs = _pairs_for(base, options, notify)
            model = starting.with_tokens_of(pairs, base, block, seed, notify)
            dataset = as_list(pairs, model, seed, notify)
        config, repeat = autoconfig.for_list(options, dataset, model.config, file), options
    else:
        options = autoconfig.with_budget(options)
        if base:
            options = autoconfig.with_window(options, base.config)
        dataset = read_data(options, base, source, notify)
        dataset.defaults(options)  # refuses what does not apply, before any long work
        work = autoconfig.affordable_work(options)
        if base:
            dataset.encode(dataset.adapt_tokenizer(base.tokenizer, notify), seed)
        else:
            options = replace(options, vocabulary=dataset.choose_vocabulary(options, work))
            dataset.encode(dataset.new_tokenizer(options), seed)
        design, config = autoconfig.configure(options, dataset, base, work, block, notify)
        repeat = autoconfig.to_repeat(options, design, config)
        model = starting.new_model(design, dataset.tokenizer, block, seed, base)
        model.task = dataset.task
        if base and design.lora_rank:
            model.base = base.base or starting.as_base(base, options.from_model or "")
        if config.induction:
            induction.install(model.weights, design)
        if not dataset.has_validation:
            notify(
                "There is too little data for a validation set, so the loss is measured on the "
                "training data and says only how well that is memorised."
            )
    checks.check_parts(options, model.config)
    data = DataSummary(dataset.digest, dataset.size, dataset.labels, columns=list(dataset.columns))
    record = RunRecord(options.with_paths(_absolute, DATA_OPTIONS), config, repeat, data)
    record.progress.steps_fixed = options.time is None
    return Run(replace(model, training=record), dataset)


def _examples_of(model: SavedModel, name: str) -> ExamplesDataset:
    try:
        dataset = ExamplesDataset(model.kind, model.examples)
    except ByhandError as error:
        raise ByhandError(
            f"An example in {name} does not fit the model (--context {model.config.context}). "
            f"{error}"
        ) from error
    dataset.digest = model.builtin or dataset.digest
    return dataset


def _pairs_for(model: SavedModel, options: TrainOptions, notify: Notify) -> TextDataset:
    """The data of a translator with two vocabularies, or of an encoder alone."""
    reason = "to this model, which trains on whole pairs for a number of steps"
    refuse_given(options, checks.NOT_FOR_LISTS, reason)
    checks.check_unchanged(options, model)
    try:
        pairs = read_data(options, model, None, notify)
    except ByhandError as error:
        raise ByhandError(f"This model learns from texts, each with its target. {error}") from error
    if not isinstance(pairs, TextDataset) or pairs.size > LARGEST_LIST:
        raise ByhandError(
            "A translator with two vocabularies, or an encoder alone, trains on at most "
            f"{LARGEST_LIST // 10**6} MB of pairs. Give a part of the data."
        )
    return pairs


def resumed_run(
    asked: TrainOptions, model: SavedModel, folder: Path, source: TaskSource | None, notify: Notify
) -> Run:
    """The run that stopped in a folder, with what it may change and was asked to."""
    remedy = f"To train this model another way, use --from {folder} with a new --out."
    if not (record := model.training):
        raise ByhandError(f"{folder} has no record of a run. {remedy}")
    _check_same_run(asked, model, record, remedy)
    dataset = reopened_dataset(model, asked, source, notify, remedy)
    if isinstance(dataset, SizedDataset):
        dataset.encode(model.tokenizer, record.config.seed)
    options = moved(record.options, asked).with_paths(_absolute, DATA_OPTIONS)
    record.options = overridden(options, replace(only(asked, WATCH_OPTIONS), data=options.data))
    record.config = _on_engine(record.config, asked)

    run, progress = Run(model, dataset), record.progress
    validated = model.metrics[-1]["step"] if model.metrics else 0
    fits = len(progress.cursor) == len(run.batches.cursor) and max(progress.cursor) < 2**48
    if not (fits and 0 <= validated <= progress.step):
        raise ByhandError(f"The record of where the run stopped is damaged. {remedy}")
    run.batches.cursor = progress.cursor
    return run


def _check_same_run(asked: TrainOptions, model: SavedModel, record: RunRecord, remedy: str) -> None:
    """A flag may be given again with --resume, but only with the value that the run had."""
    if record.options.from_model:
        asked = autoconfig.with_window(asked, model.config)
    began_with = {"tokenizer": model.tokenizer.kind, "lines": model.tokenizer.lines}
    for part in (model.config, record.config, record.options, record.repeat):
        began_with |= given(part)
    for name, value in given(asked).items():
        if name not in MAY_CHANGE and value != began_with.get(name):
            had = f"{flag(name)} {began_with[name]}" if name in began_with else f"no {flag(name)}"
            raise ByhandError(f"The run had {had}. {remedy}")


def _on_engine(config: RunConfig, asked: TrainOptions) -> RunConfig:
    """The settings for another engine or device, without what only the first one could do."""
    new = overridden(config, only(asked, ENGINE_OPTIONS))
    if (sharing := world_size(on_this_machine=True)) > 1 and not asked.threads:
        new = replace(new, threads=min(config.threads, max(1, cores() // sharing)))
    if new.engine != "torch":
        new = replace(new, device="cpu")
    if (new.engine, new.device) != (config.engine, config.device):
        new = replace(new, precision=asked.precision or "float32", compile=bool(asked.compile))
    return new


def _absolute(name: str) -> str:
    """Names such as shakespeare, addition and - are no paths."""
    if name in KINDS or name == "-" or not is_users_own(name):
        return name
    return str(Path(name).expanduser().absolute())
