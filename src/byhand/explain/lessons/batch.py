"""A batch of texts of unequal length: padding, its mask, and ignored labels."""

from typing import Any

import numpy as np

from byhand.arrays import IGNORED, Batch, Sequences
from byhand.data.tokenizer import PAD
from byhand.errors import ByhandError
from byhand.explain.lessons.notes import Notes, array_of, tokens, words
from byhand.explain.lessons.options import BatchOptions
from byhand.explain.request import check_memory
from byhand.explain.trace.passes import axes_of, record_forward
from byhand.explain.trace.recorder import Recorder
from byhand.explain.trace.step import Axis, Lesson, Step
from byhand.explain.trace.weights import hold


class BatchRecorder(Recorder):
    """Inside attention, each text has as many rows as the longest, under the one before."""

    padded: dict[Axis, Axis]  # for each stack's tokens

    def describe(self, name: str, shape: tuple[int, ...], *rest: Any, **named: Any) -> Step:
        step = super().describe(name, shape, *rest, **named)
        if len(shape) == 4:
            step.rows, step.columns = self.padded[step.rows], Axis.numbered(shape[3])
            if any(label.endswith(f": {PAD}") for label in step.rows.labels):
                step.about += " A row of padding holds stand-in numbers, which nothing uses."
        return step


def work_out(notes: Notes, options: BatchOptions) -> Lesson:
    notes.model.require("predict")
    model, (texts, targets) = notes.model, _examples(notes, options)
    batch = model.batch(texts, targets)
    if not batch.scored:
        raise ByhandError("These texts have no token to predict. Give longer ones.")
    check_memory(model.config, batch, backward=True)
    axes, padded = axes_of(model.transformer, model.saved, batch), {}
    stack = model.config.stack
    for name, side in ((stack, batch.inputs), ("encoder", batch.source)):
        if side:
            axes[name], padding = _numbered(axes[name], side.sequences)
            padded[axes[name]] = padding
    recorder = BatchRecorder(hold(model.saved.weights), axes)
    notes.recorder, recorder.padded = recorder, padded
    counted = _write_padding(notes, batch, padded[axes[stack]])
    own = set(recorder.steps)

    recorder.start()
    recorder.weights.step = model.saved.weights.step
    loss = record_forward(recorder, model.transformer, batch)
    by_position = array_of(recorder.steps["loss.by_position"])
    _write_losses(notes, batch, by_position, counted)
    own |= {name for name in recorder.steps if name.startswith("texts.")}
    recorder.propagate(loss)
    for name, step in recorder.steps.items():
        step.is_detail = not (name in own or _is_instructive(step))
    recorder.axes["vocabulary"].priority.extend(batch.labels[batch.labels != IGNORED].tolist())

    real = batch.inputs.sequences.real
    listed = [f"Text {n}: {text!r}" for n, text in enumerate(texts, 1)]
    if targets:
        listed = [f"{line}, target {x!r}" for line, x in zip(listed, targets, strict=True)]
    return Lesson(
        "a padded batch",
        [
            *listed,
            f"A batch is a rectangle: {len(real)} texts by {real.shape[1]} positions. Of its "
            f"{real.size} places, {real.sum()} hold a token, and {batch.scored} have a label.",
            "byhand saves work by leaving the padding out everywhere but in attention. The numbers "
            f"are the same. Shown here is one head; --only {stack} shows every step.",
        ],
    )


def _examples(notes: Notes, options: BatchOptions) -> tuple[list[str], list[str] | None]:
    """By default: the longest and the shortest of the model's own examples."""
    own = notes.model.saved.examples.rows
    if options.text is None and options.target is None and own:
        shortest = min(own, key=lambda row: len(row[0].split()))
        longest = max(own, key=lambda row: len(row[0].split()))
        if shortest == longest:
            shortest = list(map(_half, longest))
        targets = [*longest[1:], *shortest[1:]]
        return [longest[0], shortest[0]], targets if len(targets) == 2 else None
    if len(options.text or ()) < 2:
        raise ByhandError("A batch needs two texts or more.")
    return options.text or [], options.target


def _half(text: str) -> str:
    return " ".join(text.split()[: (len(text.split()) + 1) // 2])


def _numbered(axis: Axis, sequences: Sequences) -> tuple[Axis, Axis]:
    """Each token with its text's number: without the padding, and with it."""
    tokens_alone, padded = [], []
    for (text, position), is_real in np.ndenumerate(sequences.real):
        token = axis.labels[int(sequences.grid[text, position])] if is_real else PAD
        padded.append(f"{text + 1}: {token}")
        if is_real:
            tokens_alone.append(padded[-1])
    return tokens(tokens_alone), tokens(padded)


def _texts(batch: Batch) -> Axis:
    return words(*(f"text {n + 1}" for n in range(len(batch.inputs.sequences))))


def _write_padding(notes: Notes, batch: Batch, rows: Axis) -> Any:
    notes.begin("padded", "The batch")
    sequences = batch.inputs.sequences
    labels = np.where(sequences.real, batch.labels[sequences.grid], IGNORED)
    about = "Shorter texts are filled up with padding. The padding mask is 1 at a real token."
    notes.write("mask", sequences.real, about, _texts(batch), whole=True)
    if batch.source:
        about = "The same for the encoder, whose sentences have lengths of their own."
        notes.write("source_mask", batch.source.sequences.real, about, _texts(batch), whole=True)
    about = "The token to predict at each place. Padding has none."
    if batch.scored < len(batch.labels):
        about += " Nor has a token that is followed by more of the given text: only targets count."
    notes.write("labels", labels.reshape(-1, 1), about, rows, words("id"), notes.vocabulary)
    about = "1 where there is a label. The loss ignores the other places."
    return notes.write("counted", labels != IGNORED, about, _texts(batch), whole=True)


def _write_losses(notes: Notes, batch: Batch, by_position: Any, counted: Any) -> None:
    notes.begin("texts", "The loss, text by text")
    sequences, rows = batch.inputs.sequences, _texts(batch)
    losses = by_position[sequences.grid, 0 * sequences.grid] * counted
    about = "The same losses, laid out as the batch. An ignored place adds nothing."
    losses = notes.write("losses", losses, about, rows)
    about = "How many labels each text has."
    counts = counted.sum(1, keepdims=True)
    counts = notes.write("labels", counts, about, rows, words("labels"), whole=True)
    if not counts.all():
        counts = np.maximum(counts, 1)
    about = "Each text's own loss: the mean over its labels. It is the same as for that text alone."
    notes.write("loss", losses.sum(1, keepdims=True) / counts, about, rows, words("loss"))


def _is_instructive(step: Step) -> bool:
    if step.head == 0 and step.scope.layer == 0 and step.phase == "forward":
        return step.path[-1] in ("masked", "weights")
    return step.name in ("loss.by_position", "loss", "grad.logits")
