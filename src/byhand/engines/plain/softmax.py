"""Softmax, and the loss that is built on it."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import IGNORED, Array
from byhand.engines.plain.basic import one_hot
from byhand.engines.plain.norms import row_mean
from byhand.engines.tape import Columns, Derivative, Op, StepInfo

SAFE_EXPONENT = 30  # within this, eˣ is far from overflow and underflow, even in float32
MASKED = -1e30  # stands for −∞, which JSON and spreadsheets cannot hold; its exp is exactly 0


def exponentials(op: Op, scores: Array) -> tuple[Array, Array, Array]:
    """The parts of softmax(x) = eˣ / Σ eˣ: the exponents, the numerators and each row's sum."""
    largest = scores.max(-1, keepdims=True)
    if (np.abs(largest) <= SAFE_EXPONENT).all():
        numerators = op.step("numerators", np.exp(scores))
        return scores, numerators, op.step("sum", numerators.sum(-1, keepdims=True))
    # Taking the same number from a whole row leaves its softmax unchanged. The sum is then at
    # least e⁰ = 1, unless the whole row is masked: then its weights are 0 / 1.
    shifted = op.step("shifted", scores - op.step("largest", np.maximum(largest, MASKED / 100)))
    numerators = op.step("numerators", np.exp(shifted))
    return shifted, numerators, op.step("sum", np.maximum(numerators.sum(-1, keepdims=True), 1))


class Softmax(Op, kind="softmax"):
    def forward(self, x: Array) -> Array:
        _, numerators, total = exponentials(self, x)
        self.probabilities = numerators / total
        return self.probabilities

    def backward(self, grad: Array) -> tuple[Array, ...]:
        average = self.step("average", (self.probabilities * grad).sum(-1, keepdims=True))
        return (self.probabilities * (grad - average),)

    per_token = True
    about = "Softmax ends by dividing by the sum. Each row now adds up to 1."
    steps: ClassVar = {
        "largest": StepInfo(
            "These scores are large enough for exp to overflow, so each row's largest is found."
        ),
        "shifted": StepInfo(
            "Taking the same number from a whole row leaves its softmax unchanged."
        ),
        "numerators": StepInfo(
            "Softmax begins with exp, which makes every score positive and widens the gaps "
            "between them."
        ),
        "sum": StepInfo("The sum of each row's numerators: softmax's denominator."),
        "average": StepInfo(
            "Each row's gradient, averaged by its probabilities. They add up to 1, so raising one "
            "score takes from the others: this measures what is lost."
        ),
    }
    derivatives = (
        Derivative(
            "By the quotient rule, a score raises its own probability p by p × (1 − p), and lowers "
            "each other probability q of its row by p × q.",
            "the products add up over the row. They come to p × (its own incoming gradient − the "
            "row's average).",
        ),
    )


def softmax_steps(columns: Columns, per_head: bool = False) -> dict[str, StepInfo]:
    """The steps of `exponentials`, for another op that takes a softmax over these columns."""
    steps = {label: replace(info, per_head=per_head) for label, info in Softmax.steps.items()}
    return {
        "largest": steps["largest"],
        "shifted": replace(steps["shifted"], columns=columns),
        "numerators": replace(steps["numerators"], columns=columns),
        "sum": steps["sum"],
    }


class CrossEntropy(Op, kind="cross_entropy"):
    def forward(self, logits: Array, labels: Array, count: int, smoothing: float) -> Array:
        exponents, numerators, total = exponentials(self, logits)
        self.probabilities = self.step("probabilities", numerators / total)
        self.labels, self.count, self.smoothing = labels, self.term("n", int(count)), smoothing
        at_labels = np.arange(len(labels))[:, None], labels[:, None]
        right = self.term("p(label)", self.probabilities[at_labels])
        if (right > 1e-30).all():
            losses = -np.log(right)
        else:  # the same, for a probability that is too small to hold
            losses = np.log(total) - self.term("exponent(label)", exponents[at_labels])
        if smoothing:
            losses = (1 - smoothing) * losses + smoothing * (np.log(total) - row_mean(exponents))
        losses = self.step("by_position", self.without_ignored(losses))
        loss: Array = losses.sum(0, keepdims=True) / self.count
        return loss

    def backward(self, grad: Array) -> tuple[Array, ...]:
        wanted = one_hot(self.labels, self.probabilities.shape[1], grad.dtype)
        if self.smoothing:
            wanted = (1 - self.smoothing) * wanted + self.smoothing / wanted.shape[1]
        error = self.probabilities - self.term("one_hot(label)", wanted)
        return (self.without_ignored(grad * error / self.count),)

    def without_ignored(self, rows: Array) -> Array:
        scored = self.labels != IGNORED
        return rows if scored.all() else np.where(scored[:, None], rows, 0)

    steps: ClassVar = {
        **softmax_steps("vocabulary"),
        "probabilities": StepInfo(
            "Dividing by the sum gives, at each position, a probability for every token of the "
            "vocabulary.",
            columns="vocabulary",
        ),
        "by_position": StepInfo(
            "The loss at a position is −ln of the probability given to the right token: 0 if the "
            "model was sure of it, and large if it was surprised."
        ),
        "": StepInfo(
            "The mean over the n labels. Training lowers this number.",
            rows="one",
        ),
    }
    derivatives = (
        Derivative(
            "A position's loss is −ln p(label) = ln Σ exp(logit) − the label's logit. The first "
            "part has the derivative exp(logit) / Σ exp(logit), which is the probability. The "
            "second has −1 for the right token and 0 for the rest. The mean divides both by n, "
            "the number of labels.",
            "the gradient is 1 times that: below 0 for the right token, whose logit should rise, "
            "and above 0 for all the others.",
        ),
    )

    def step_name(self, label: str, head: int | str | None = None) -> str:
        if label in ("", "by_position"):
            return super().step_name(label)
        return label if label == "probabilities" else f"probabilities.{label}"

    def derivative(self, index: int) -> Derivative:
        local, product = super().derivative(index)
        if (self.labels == IGNORED).any():
            local += " A position with no label is not in the loss, so there it is 0."
        return Derivative(local, product)


class LogProbs(Op, kind="log_probs"):
    def forward(self, logits: Array, labels: Array) -> Array:
        exponents, numerators, total = exponentials(self, logits)
        self.probabilities, self.labels = numerators / total, labels
        self.cells = np.arange(len(labels))[:, None], labels
        return np.where(labels != IGNORED, exponents[self.cells] - np.log(total), 0)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        grad = np.where(self.labels != IGNORED, grad, 0)
        grad_logits = -self.probabilities * grad.sum(1, keepdims=True)
        np.add.at(grad_logits, self.cells, grad)
        return (grad_logits,)

    about = "ln p of some tokens at each position: the token's logit − ln Σ exp(logit)."
    steps: ClassVar = softmax_steps("vocabulary")
    derivatives = (
        Derivative(
            "ln p(token) rises by 1 with that token's logit, and falls by p with every logit.",
            "a logit gets its own token's incoming gradient, less p × the sum of the row's.",
        ),
    )


def is_masked(scores: Any) -> Any:
    return scores <= MASKED / 10


def top_k(logits: Array, k: int) -> tuple[Array, Array]:
    """Each row's k most probable tokens, the best first, and their log probabilities."""
    shifted = logits - logits.max(1, keepdims=True)
    normaliser = np.log(np.exp(shifted).sum(1, keepdims=True))
    if k == 1:
        tokens = shifted.argmax(1, keepdims=True)
    else:
        tokens = np.sort(np.argpartition(-shifted, k - 1)[:, :k])
        order = np.argsort(-np.take_along_axis(shifted, tokens, 1), stable=True)
        tokens = np.take_along_axis(tokens, order, 1)
    return tokens, np.take_along_axis(shifted, tokens, 1) - normaliser
