"""A `Dataset` for each kind of data. Only this file chooses among them."""

from collections.abc import Sequence
from dataclasses import replace

from byhand.data import kinds
from byhand.data.conventions import USUAL, Conventions
from byhand.data.corpus import Kind, examples_in, pairs_in
from byhand.data.datasets.base import Evaluator, SizedDataset
from byhand.data.datasets.chat import ChatDataset
from byhand.data.datasets.labels import LabelsDataset
from byhand.data.datasets.listed import ExamplesDataset, readable
from byhand.data.datasets.pairs import PairsDataset
from byhand.data.datasets.results import Results
from byhand.data.datasets.task import TaskDataset
from byhand.data.datasets.text import LinesDataset, TextDataset
from byhand.data.examples import Examples
from byhand.data.reading import ReadOptions, is_multi30k, read_corpus
from byhand.data.split import Split
from byhand.data.tasks.examples import TaskSource
from byhand.errors import ByhandError, Notify
from byhand.options import EvalOptions, TrainOptions
from byhand.settings import overridden

BY_CORPUS: dict[Kind, type[TextDataset]] = {
    "text": TextDataset,
    "lines": LinesDataset,
    "pairs": PairsDataset,
    "chat": ChatDataset,
    "labels": LabelsDataset,
}


def open_dataset(
    options: TrainOptions,
    notify: Notify,
    *,
    source: TaskSource | None = None,
    model: kinds.Kind | None = None,
    columns: Sequence[str] = (),
    conventions: Conventions = USUAL,
) -> SizedDataset:
    """The data of a run.

    `model` is the kind of its model, if that exists already. A run whose data is read again
    gives the `columns` and the `conventions` that it began with.
    """
    if options.task:
        if options.data:
            raise ByhandError("A task makes its own data, so DATA does not apply.")
        return TaskDataset(options, source, notify, conventions.test_set)
    reading = overridden(ReadOptions(conventions=conventions, used=columns), options)
    if model:
        reading = replace(reading, kind=model.corpus, model_tokenizer=model.tokenizer)
    corpus = read_corpus(options.data, reading, notify)
    validation = None
    if options.val_target and not options.val:
        raise ByhandError("--val-target is the translation of --val. Give that too.")
    if options.val or is_multi30k(options.data):
        if options.val_target:  # aligned files, though the training pairs may be a table
            reading = replace(reading, field=None, columns=None, delimiter=None, lines=None)
        reading = replace(reading, kind=corpus.kind, labels=corpus.kind == "labels")
        reading = replace(reading, target=options.val_target, used=corpus.columns, part="val")
        data = [options.val] if options.val else options.data
        try:
            validation = read_corpus(data, reading, notify)
        except ByhandError as error:
            raise ByhandError(f"--val: {error}") from error
    split = Split(corpus, validation, drop_repeats=conventions.drop_repeats, notify=notify)
    return BY_CORPUS[split.corpus.kind](split)


def evaluate_files(
    model: Evaluator,
    data: Sequence[str],
    options: EvalOptions,
    asked: str | None,
    columns: Sequence[str],
    notify: Notify,
) -> Results:
    """`eval` on DATA. The run was given --columns `asked`, and read those named `columns`."""
    kind, tokenizer = model.kind, model.kind.tokenizer
    reading = overridden(ReadOptions(labels=bool(kind.labels)), options)
    # The other datasets lay examples end to end, between a start and an end token.
    if min(tokenizer.start, tokenizer.end) < 0 or isinstance(kind, kinds.EncoderKind):
        in_pairs = kind.corpus == "pairs"
        reading = replace(reading, kind="pairs" if in_pairs else "lines")
        texts = read_corpus(data, reading, notify).texts()
        rows = pairs_in(texts) if in_pairs else [[line] for line in examples_in(texts)]
        return ExamplesDataset(kind, Examples(rows=readable(kind, rows, notify))).evaluate(model)
    reading = replace(reading, kind=kind.corpus, model_tokenizer=tokenizer, part="test_2016_flickr")
    corpus = read_corpus(data, replace(reading, used=columns, exact=bool(asked)), notify)
    if isinstance(kind, kinds.TaskKind):
        return model.metrics(pairs_in(corpus.texts()))
    return BY_CORPUS[corpus.kind].score(model, corpus.texts())
