"""Record one example: the forward pass and, if asked, the backward pass and one update."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from byhand.arrays import IGNORED, Array, Batch
from byhand.data.tokenizer import Tokenizer
from byhand.engines.hooks import Hooks
from byhand.engines.ops import Scope, Tensor
from byhand.engines.plain import updates
from byhand.errors import ByhandError
from byhand.explain.trace import descriptions
from byhand.explain.trace.recorder import Recorder
from byhand.explain.trace.setup import Setup
from byhand.explain.trace.step import Axis, Labels, Record, Step
from byhand.generation.classifier import Classifier
from byhand.model.transformer import GivenAttention, Transformer
from byhand.store.folder import SavedModel

# By default, the first of these that lowers the loss.
LEARNING_RATES = {"sgd": (0.1, 0.01, 0.001, 0.0001), "adam": (0.01, 0.001, 0.0001)}


def record_passes(
    record: Record, model: Transformer, saved: SavedModel, batch: Batch, hooks: Hooks
) -> None:
    recorder = Recorder(record.weights, axes_of(model, saved, batch), hooks)
    record.steps, record.batch = recorder.steps, batch
    if record.setup.backward and not batch.scored:
        if not model.config.causal:
            raise ByhandError("An encoder learns from a --target with a token for each it reads.")
        raise ByhandError("One token has no next token to learn. Give more text, or --target.")
    recorder.start()
    recorder.training, recorder.weights.step = record.setup.backward, saved.weights.step
    try:
        loss = record_forward(recorder, model, batch)
        grads = recorder.propagate(loss) if record.setup.backward else None
    finally:
        recorder.ops.clear()  # ops refer back to the recorder, which would be a reference cycle
    hooks.check_used(hooks.replace, "replace")
    if not model.config.output_layer:
        return
    # Of a large vocabulary, show the tokens that were read, wanted or predicted.
    ids = np.stack([batch.inputs.ids, batch.labels, record["logits"].value.argmax(1)], 1).ravel()
    recorder.axes["vocabulary"].priority.extend(ids[ids != IGNORED].tolist())
    if grads:
        record.pending = partial(_update_and_repeat, recorder, grads, model, batch, record.setup)


def record_forward(recorder: Recorder, model: Transformer, batch: Batch) -> Tensor:
    """The same calls as the model's own `loss`, with the ids listed where they come in."""

    def list_ids(name: str, ids: Array, scope: Scope, table: str = "vocabulary") -> None:
        if recorder.phase == "forward":
            labels = descriptions.LABELS if model.config.causal else descriptions.TARGETS
            about = descriptions.TOKENS if scope.stack else labels
            recorder.scope, rows = scope, recorder.axes[scope.stack or "decoder"]
            recorder.keep_ids(name, ids[:, None], about, rows, table)

    recorder.layer_names = {layer.name for layer in model.all_layers()}
    if batch.source and model.encoder:
        table = model.encoder.embedding.table.name
        list_ids("encoder.tokens", batch.source.ids, Scope("encoder", None, "input"), table)
    encoded = model.encode(recorder, batch.source)
    stack = model.config.stack
    if not model.config.given_qkv:
        list_ids(f"{stack}.tokens", batch.inputs.ids, Scope(stack, None, "input"))
    states = model.decoder(recorder, batch.inputs, encoded)
    if not model.config.output_layer:
        return states
    list_ids("labels", batch.labels, Scope())
    if isinstance(model, Classifier):
        logits = recorder.unembed("logits", states, model.output)
        loss = model.cross_entropy(recorder, logits, batch.labels, batch.scored)
    else:
        loss = recorder.loss(states, model.output, batch.labels, max(batch.scored, 1), 0.0)
    if not batch.scored:
        for name in ("labels", "loss.by_position", "loss"):
            del recorder.steps[name]
    return recorder.with_auxiliary(loss, batch.labels, None)


def _update_and_repeat(
    first: Recorder, grads: Mapping[str, Any], model: Transformer, batch: Batch, setup: Setup
) -> tuple[float, dict[str, Step]]:
    """The learning rate, and the steps of one update and of the forward pass after it."""
    for learning_rate in [setup.lr] if setup.lr else LEARNING_RATES[setup.optimizer]:
        recorder = Recorder(first.held, first.axes)
        recorder.phase, recorder.stored = "update", dict(first.stored)
        for name in (p.name for p in first.held if p.trainable and p.name in grads):
            rate = recorder.term("learning_rate", learning_rate)
            recorder.stored[name] = _update(recorder, name, grads[name], setup.optimizer, rate)
        recorder.phase, recorder.training = "after", True
        recorder.weights.step = first.weights.step
        record_forward(recorder, model, batch)
        if recorder.steps["after.loss"].value < first.steps["loss"].value:
            break
    return learning_rate, recorder.steps


def _update(recorder: Recorder, name: str, grad: Any, optimizer: str, rate: Any) -> Any:
    weights: Any = recorder.stored[name]

    def keep(value: Any, label: str = "") -> Any:
        about = descriptions.UPDATES[f"{optimizer}.{label}".rstrip(".")]
        step = recorder.derived(name, "update", about, label)
        return recorder.keep(step, value, lazily=weights.on_demand)

    if optimizer == "sgd":
        new = updates.descended(weights, grad, rate, 1)
    else:
        adam = updates.AdamStep(rate, 0.9, 0.999, updates.EPSILON, number=1, shrink=1, clip=1)
        mean, square = updates.adam_averages(np.zeros(()), np.zeros(()), grad, adam)
        new = updates.adam_move(weights, keep(mean, "mean"), keep(square, "square"), adam)
    return keep(new)


def axes_of(model: Transformer, saved: SavedModel, batch: Batch) -> dict[str, Axis]:
    target = vocabulary_axis(saved.tokenizer)
    axes = dict.fromkeys(["vocabulary", "embedding.weight", "output.weight"], target)
    # The logits have the decoder's rows, though an encoder alone goes by its own name.
    axes["decoder"] = axes["encoder"] = Axis([target.labels[id] for id in batch.inputs.ids], True)
    if isinstance(given := model.decoder, GivenAttention):
        keys = vocabulary_axis(saved.source_tokenizer or saved.tokenizer)
        axes |= {given.queries.name: target, given.keys.name: keys, given.values.name: keys}
    if batch.source and model.encoder:
        source = target
        if saved.source_tokenizer:
            source = vocabulary_axis(saved.source_tokenizer, batch.source.ids.tolist())
        axes[model.encoder.embedding.table.name] = source
        axes["encoder"] = Axis([source.labels[id] for id in batch.source.ids], True)
    return axes


def vocabulary_axis(tokenizer: Tokenizer, used: Sequence[int] = ()) -> Axis:
    return Axis(Labels(lambda id: visible(tokenizer.label(id)), len(tokenizer)), True, list(used))


def visible(token: str) -> str:
    """A token with its spaces and control codes made visible."""
    marks = {" ": "␣", "\n": "↵", "\t": "⇥"}
    return "".join(marks.get(c) or (c if c.isprintable() else ascii(c)[1:-1]) for c in token)
