"""A sentence on what each step does, and why. The maths is not here: it comes from the engine."""

from byhand.arrays import Parameter
from byhand.engines.tape import Derivative, Op

TOKENS = (
    "The text is cut into tokens, and each is replaced by its id: its place in the vocabulary, "
    "counted from 0."
)
LABELS = (
    "The token that really comes next at each position. The model never reads these; the loss "
    "compares its predictions with them."
)
TARGETS = (
    "The token that the model should give at each position. An encoder sees the whole text, so "
    "these come from the target, and are not the next tokens."
)
PREDICTION = "The model's guess at each position is the token with the highest probability."

# An op describes its arithmetic. These say what the model uses that for, by the name that the
# model gives the op within its layer.
PURPOSES = {
    "embedding": "Each id picks a row of the embedding table. From here on, a token is that row "
    "of numbers.",
    "scaled_embedding": "Multiplying by √width makes the embeddings larger, so that what is added "
    "to them later does not drown them.",
    "input": "Adding the positional encoding lets the same word in two places look different. "
    "Attention alone cannot tell the order.",
    "attention.queries": "Each token forms a query: what it is looking for.",
    "attention.keys": "Each token forms a key: what it offers, for queries to be compared with.",
    "attention.values": "Each token forms a value: what it hands to those that attend to it.",
    "cross_attention.queries": "Each token of the translation forms a query: what it needs from "
    "the source sentence.",
    "cross_attention.keys": "The keys come from the encoder's output, so the translation looks at "
    "the source and not at itself.",
    "cross_attention.values": "The values, too, come from the encoder's output. This is how the "
    "source gets into the decoder.",
    "attention.output": "A projection mixes what attention found into one change to each token.",
    "hidden": "Each token, on its own, is projected into the feed-forward layer's hidden space. "
    "Each column tests for some pattern.",
    "gate": "A second projection decides how far each hidden column is let through.",
    "gated": "The gate multiplies the hidden values, cell by cell.",
    "feed_forward.output": "The patterns that were found are projected back to the model's width.",
    "frozen": "The base model's own product. LoRA never changes this matrix.",
    "lora_down": "LoRA's A takes each token down to a few numbers: as many as the rank.",
    "lora_up": "LoRA's B takes those back up, to a change in the frozen product. It began as 0.",
    "residual": "The sublayer's output is added to its input. A layer only has to learn a change, "
    "and gradients get a direct path back.",
    "logits": "Each token's final row is compared with a row for every token of the vocabulary. "
    "A higher score means a more probable token.",
    "label_logits": "A classifier must answer with a label. The mask adds −∞ to every other "
    "token's logit, so the labels share all the probability.",
}
PURPOSEFUL = {"gather", "scale", "add", "multiply", "linear", "unembed"}  # the kinds of those ops
CONSTANT = "Numbers that the layer supplies. They are not learned, and get no gradient."

UPDATES = {
    "sgd": "Each weight takes a small step against its gradient.",
    "adam.mean": "Adam's first moment: a running mean of the gradient. It starts at 0.",
    "adam.square": "Adam's second moment: a running mean of the squared gradient. It starts at 0.",
    "adam": "Adam moves each weight by its mean gradient over that gradient's usual size. On the "
    "first step, that is the learning rate itself.",
}

GRADIENT = "The gradient of {0}: how fast the loss rises with each of its cells."
PART = "One part of the gradient of {0}: what comes back through {1}."
MEETING = Derivative(
    "None is left to apply: each part has already been multiplied by its own, so each counts 1.",
    "the gradients of all the paths from a cell to the loss add up.",
)

ROLES = {
    "given": "Given by the exercise, with a row for each token.",
    "embedding": "A learned table with a row for each token.",
    "output": "A learned table with a row for each token, used only to score the output.",
    "gain": "A learned factor for each column.",
    "bias": "A learned number to add to each column.",
}


def of_step(op: Op, label: str) -> str:
    if not label and op.kind in PURPOSEFUL:
        word, sublayer = op.name.rpartition(".")[2], op.scope.sublayer
        for key in (f"{sublayer}.{word}", f"{sublayer.removeprefix('cross_')}.{word}", word):
            if key in PURPOSES:
                return PURPOSES[key]
    return op.step_info(label).about


def of_parameter(parameter: Parameter) -> str:
    matrix = "A learned matrix, with a row for each input and a column for each output."
    about = ROLES.get(parameter.role, matrix)
    if parameter.role in ("gain", "bias") and (len(parameter.shape) > 1 or parameter.size == 1):
        about = "A learned number." if parameter.size == 1 else "A table of learned numbers."
    if parameter.name.endswith(".positions.weight"):
        about = "A learned table with a row for each position."
    return about if parameter.trainable else f"{about} It is frozen: training leaves it as it is."
