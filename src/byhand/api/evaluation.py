"""`eval`: score a model on files, or on the part of its own data that it was not trained on."""

from collections.abc import Iterable, Mapping
from dataclasses import fields

from byhand.data.datasets import evaluate_files
from byhand.data.datasets.base import Dataset
from byhand.data.datasets.listed import ExamplesDataset
from byhand.data.datasets.results import Results
from byhand.data.tasks.examples import task_source
from byhand.errors import ByhandError, system_errors_named
from byhand.evaluation.evaluator import ModelEvaluator
from byhand.generation.predictor import Predictor
from byhand.options import EvalOptions, FileOptions, TrainOptions
from byhand.settings import parse, refuse_given
from byhand.training.options import as_paths
from byhand.training.run import reopened_dataset
from byhand.ui.text import note
from byhand.ui.translating import translations


@system_errors_named()
def evaluate(
    model: Predictor,
    data: Iterable[object],
    keywords: Mapping[str, object],
    dataset: Dataset | None,
) -> Results:
    """`dataset` is the model's own, if it has just been trained."""
    model.require("predict")
    task, source = task_source(keywords.get("task"))
    options, saved = parse(EvalOptions, {**keywords, "task": task}), model.saved
    unused = [] if saved.task else ["task"]
    if model.kind.refusal("write"):
        unused.append("window")
    if not model.kind.searches or model.kind.refusal("translate"):
        unused += ["beam", "length_penalty", "tokenize", "lowercase"]
    refuse_given(options, unused, "to this kind of model")
    evaluator = ModelEvaluator(model, options, translations, note)
    record = saved.training
    if paths := as_paths(data):
        refuse_given(options, ["task"], "with DATA")
        trained_on = (record.options.columns, record.data.columns) if record else (None, [])
        return evaluate_files(evaluator, paths, options, *trained_on, note)

    refuse_given(options, [spec.name for spec in fields(FileOptions)], "without DATA")
    if (examples := saved.examples).rows:
        dataset = ExamplesDataset(saved.kind, examples)
    elif record is None:
        raise ByhandError("The model has no validation set. Name the data to score.")
    elif dataset is None or options.task:
        named = TrainOptions(task=options.task)
        dataset = reopened_dataset(saved, named, source, note, "Name the data to score.")
    return dataset.evaluate(evaluator)
