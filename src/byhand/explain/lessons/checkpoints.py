"""One step of the same text, in several checkpoints of a run or in several models."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from byhand.arrays import IGNORED
from byhand.errors import ByhandError
from byhand.explain.lessons.notes import Notes, quoted, tokens, words
from byhand.explain.lessons.options import CheckpointsOptions
from byhand.explain.request import base_name, record_of
from byhand.explain.trace.setup import Setup
from byhand.explain.trace.step import Lesson, phase_of
from byhand.generation.predictor import Predictor
from byhand.runtime import memory
from byhand.store import checkpoints
from byhand.store import folder as store


def work_out(notes: Notes, options: CheckpointsOptions) -> Lesson:
    example = notes.example(options)
    assert example.batch is not None
    name = options.step or next(x.name for x in reversed(example.attention()) if not x.head)
    setup = Setup(example.setup.text, example.setup.target, backward=phase_of(name) != "forward")
    ids = example.batch.inputs.ids.tolist() if example.search else None  # one translation for all
    labels, names, steps = example.batch.labels, list[str](), []
    losses, shares, predictions = [], [], []
    scored = np.flatnonzero(labels != IGNORED)
    for number, model in enumerate(_models(notes, options), 1):
        record = record_of(model, setup, ids=ids)
        step = record.step(name)
        names.append(base_name(model.name))
        if number == 1:
            first, count = step, len(notes.others) + 2 if notes.others else 32
            memory.require(8 * step.size * count, f"Comparing {name}", "Choose a smaller --step.")
        if step.shape != first.shape:
            ours, theirs = (f"{len(x.rows)} × {len(x.columns)}" for x in (first, step))
            raise ByhandError(f"{name} is {ours} in {names[0]}, and {theirs} in {names[-1]}.")
        notes.begin(f"checkpoint{number}", f"Checkpoint {number}: {names[-1]}")
        about = step.about
        if number > 1:
            about = f"The same step, with the weights of checkpoint {number}."
        steps.append(
            notes.write(step.path[-1], step.value, about, step.rows, step.columns, step.vocabulary)
        )
        probabilities = record["probabilities"].value
        shares.append(probabilities[scored, labels[scored]])
        predictions.append([probabilities[example.asking].argmax()])
        losses.append([record["loss"].value.item()] if len(scored) else [])

    notes.begin("compared", "Side by side")
    if not first.vocabulary:
        about = "How far each cell has moved, from the first checkpoint to the last."
        notes.write("change", steps[-1] - steps[0], about, first.rows, first.columns)
    rows, read = tokens(names), example["logits"].rows.labels
    if len(scored):
        right = tokens([notes.vocabulary.labels[id] for id in labels[scored]])
        about = "The probability that each checkpoint gives to each right token, in their order."
        notes.write("probabilities", shares, about, rows, right)
        notes.write("loss", losses, "Each checkpoint's loss on this text.", rows, words("loss"))
    about = "The most probable token at the position that heads the column."
    notes.write(
        "prediction", predictions, about, rows, tokens([read[example.asking]]), notes.vocabulary
    )
    idea = f"The text stays the same and the weights differ. The step that is compared is {name}."
    return Lesson("checkpoints compared", [*quoted(setup.text, setup.target), idea])


def _models(notes: Notes, options: CheckpointsOptions) -> Iterator[Predictor]:
    model = notes.model
    if options.against and not notes.others:
        raise ByhandError("This sheet compares several models. Mark it against its key.")
    if notes.others:
        for other in notes.others:
            if (
                other.tokenizer.ids != model.tokenizer.ids
                or other.kind.searches != model.kind.searches
            ):
                raise ByhandError(
                    f"{other.name} and {model.name} have different tokens, or are of different "
                    "kinds, so their steps cannot be compared."
                )
        yield from (model, *notes.others)
        return
    folders = checkpoints.kept_in(Path(model.name).expanduser()) if model.saved.training else []
    if len(folders) < 2:
        raise ByhandError(
            f"{model.name} has no checkpoints to compare. Train with --keep-checkpoints, or name "
            "another model with --against."
        )
    for folder in folders:  # one at a time, so that only one is in memory
        yield Predictor(store.load_checkpoint(folder, model.saved), model.engines, str(folder))
