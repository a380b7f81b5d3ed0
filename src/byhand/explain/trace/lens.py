"""The logit lens: what the model would predict if it stopped after each layer."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.ops import Tensor
from byhand.errors import ByhandError
from byhand.explain.trace.recorder import Recorder
from byhand.explain.trace.step import Axis, Record, Step
from byhand.model.transformer import Transformer


def layer_outputs(record: Record) -> list[Step]:
    """The last stack's input, and the output of each of its blocks."""
    outputs = [x for x in record.steps.values() if x.is_layer_output and x.phase == "forward"]
    return [step for step in outputs if step.scope.stack == outputs[-1].scope.stack]


def lens(record: Record, positions: slice = slice(None)) -> dict[str, Array]:
    """For the name of each layer's output: probabilities, [positions, vocabulary]."""
    if "logits" not in record.steps:
        raise ByhandError(f"{record.model} predicts no tokens, so it has no lens.")
    model = Transformer(record.config)  # of which only the final norm and the output are used
    ends, weights = layer_outputs(record), dict(record.weights)
    for parameter in weights:  # the steps have any values that were replaced
        if (step := record.steps.get(parameter.name)) and isinstance(step.held, np.ndarray):
            weights[parameter] = step.held.reshape(parameter.shape)
    states = np.vstack([step.value[positions] for step in ends])  # [layers · positions, width]
    ops = Recorder(weights, {"decoder": Axis.numbered(len(states))})
    x = Tensor("states", ops.term("states", states))
    x = model.decoder.norm(ops, x) if model.decoder.norm else x
    ops.unembed("logits", x, model.output)
    ops.ops.clear()  # ops refer back to the recorder, which would be a reference cycle
    scores = ops.steps["logits"].value
    if "label_mask" in record.steps:  # a classifier's
        scores += record["label_mask"].value
    scores -= scores.max(1, keepdims=True)  # softmax, in place: a vocabulary is large
    scores /= np.exp(scores, out=scores).sum(1, keepdims=True)
    return dict(zip((step.name for step in ends), np.split(scores, len(ends)), strict=True))
