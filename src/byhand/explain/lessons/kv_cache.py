"""One decoding step with the KV cache, beside the full pass that it saves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.engines.ops import Operand, Tensor
from byhand.errors import ByhandError
from byhand.explain.lessons.notes import Notes, array_of, quoted, tokens
from byhand.explain.lessons.options import KvCacheOptions
from byhand.explain.trace.passes import axes_of
from byhand.explain.trace.recorder import Recorder
from byhand.explain.trace.step import Axis, Lesson, Record, Step
from byhand.generation.decoder import Decoder

CACHED = (
    "Reused from the KV cache: the {} of the earlier tokens. No token sees a later one, so the "
    "new token cannot change them."
)
GROWN = "The new token's row joins the cached {}. The next step will reuse them all."
SOURCE = "Reused from the KV cache: the source's {}. They were computed once, for the whole answer."


class CachingRecorder(Recorder):
    """The cache's tables are plain arrays. What is read from them is a given step."""

    everything: Axis  # the tokens so far

    def zeros(self, name: str, rows: int, like: Tensor) -> Tensor:
        return Tensor(name, np.zeros((rows, like.shape[1])))

    def put(self, name: str, table: Operand, rows: Array, x: Operand) -> Tensor:
        assert isinstance(table, Tensor) and isinstance(x, Tensor)
        table.value[rows] = np.asarray(x.value)
        if rows[0] == 0:  # the prefill
            return x
        earlier = tokens(self.everything.labels[: rows[0]])
        cached = self.reused(name, table.value[: rows[0]], CACHED, earlier)
        both = np.concatenate([cached.value, x.value], axis=0)
        return self.listed(f"{name}.cache", both, GROWN.format(_word(name)), self.everything)

    def compute(
        self, kind: str, name: str, inputs: Sequence[Operand], settings: dict[str, Any]
    ) -> Array:
        """An input that this step has not computed is the source's keys or values."""
        operands = [
            self.reused(x.name, np.asarray(x.value), SOURCE, self.axes["encoder"])
            if isinstance(x, Tensor) and x.name not in self.rows
            else x
            for x in inputs
        ]
        return super().compute(kind, name, operands, settings)

    def reused(self, name: str, value: Array, about: str, rows: Axis) -> Tensor:
        return self.listed(f"{name}.cached", value, about.format(_word(name)), rows)

    def listed(self, name: str, value: Array, about: str, rows: Axis) -> Tensor:
        self.rows[name] = rows
        stored: Any = self.keep(self.describe(name, value.shape, about, "cache", rows), value)
        return Tensor(name, stored)


def _word(name: str) -> str:
    return "values" if name.endswith("values") else "keys"


def work_out(notes: Notes, options: KvCacheOptions) -> Lesson:
    notes.model.require("decode")
    full = notes.example(options)
    assert full.batch is not None
    ids = full.batch.inputs.ids
    if len(ids) < 2:
        raise ByhandError("One token has no earlier ones to cache. Give a longer text.")
    notes.recorder = _decode_last(notes, full)
    steps = notes.recorder.steps
    cached = sum(step.size for name, step in steps.items() if name.endswith(".cached"))
    expected, logits = full["logits"].value[-1:], steps["logits"]
    if not np.allclose(logits.value, expected, 1e-7, 1e-7):
        raise ByhandError(
            f"A layer of {notes.model.name} needs more of earlier tokens than a cache."
        )
    for step in steps.values():
        step.is_detail = not _is_instructive(step)

    notes.begin("full_pass", "The same, without the cache")
    best = np.argsort(-expected[0], stable=True)[:6]
    columns = tokens([logits.columns.labels[id] for id in best])
    about = "The largest logits of this step, with the cache."
    ours = notes.write("with_cache", array_of(logits)[:, best], about, logits.rows, columns)
    about = f"The same logits, from the last row of a pass over all {len(ids)} tokens."
    theirs = notes.write("without_cache", expected[:, best], about, logits.rows, columns)
    about = (
        "The cache saves work and changes nothing. Any difference is rounding, in the last digits."
    )
    notes.write("difference", ours - theirs, about, logits.rows, columns)
    return Lesson(
        "a decoding step with the KV cache",
        [
            *quoted(full.setup.text, full.setup.target),
            f"All tokens but the last have been read (the prefill), and each layer has kept their "
            f"keys and values: {cached:,} numbers in all. That is the KV cache.",
            f"Now only the last token, {logits.rows.labels[0]}, goes through the model: 1 row in "
            f"place of {len(ids)}. Its query meets the cached keys as well as its own. Earlier "
            "queries are not kept, since nothing uses them again.",
            "Shown here is the first layer's attention. --only decoder shows every step.",
        ],
    )


def _decode_last(notes: Notes, full: Record) -> Recorder:
    """Prefill all but the last token, and record the step that reads the last."""
    model, batch = notes.model.transformer, full.batch
    assert batch is not None
    ids, axes = batch.inputs.ids, axes_of(model, notes.model.saved, batch)
    everything = axes["decoder"]
    prefill = CachingRecorder(full.weights, axes | {"decoder": tokens(everything.labels[:-1])})
    prefill.weights.step = notes.model.saved.weights.step
    decoder = Decoder(model, prefill, sources=batch.source, expected_length=len(ids))
    decoder.own_code.allows_cache = True  # whatever the user's code says: the logits will tell
    decoder.append([ids[:-1].tolist()])

    recorder = CachingRecorder(full.weights, axes | {"decoder": tokens(everything.labels[-1:])})
    recorder.everything, recorder.weights.step = everything, prefill.weights.step
    recorder.origin, decoder.ops = prefill.origin, recorder
    decoder.step(ids[-1:])
    return recorder


def _is_instructive(step: Step) -> bool:
    if step.scope.layer != 0 or "attention" not in step.scope.sublayer:
        return False
    if step.head is not None:
        return step.head == 0 and step.path[-1] in ("scores", "weights", "output")
    return step.kind == "cache" or step.path[-1].removesuffix("_rotated") in (
        "queries",
        "keys",
        "values",
    )
