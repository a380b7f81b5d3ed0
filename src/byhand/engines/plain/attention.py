"""Scaled dot-product attention. Arrays inside it are [sequences, heads, tokens, columns]."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array, Sequences
from byhand.engines.ops import AttentionMask
from byhand.engines.plain.basic import summed_into_rows
from byhand.engines.plain.softmax import MASKED, exponentials, softmax_steps
from byhand.engines.tape import Derivative, Op, StepInfo

head_step = partial(StepInfo, per_head=True)


def head_gradient(local: str, product: str, **axes: Any) -> StepInfo:
    return head_step("", derivative=Derivative(local, product), **axes)


class Attend(Op, kind="attend"):
    def forward(
        self,
        queries: Array,
        keys: Array,
        values: Array,
        table: Array | None = None,
        *,
        heads: int,
        mask: AttentionMask,
        value_width: int = 0,
    ) -> Array:
        self.mask, self.heads, self.width = mask, heads, queries.shape[1] // heads
        self.value_width = value_width or self.width
        self.group = queries.shape[1] // keys.shape[1]  # query heads for each key-value head
        self.table = table  # of learned biases

        queries = self.split(queries, mask.queries, self.width)
        keys = self.share(self.split(keys, mask.keys, self.width))
        values = self.share(self.split(values, mask.keys, self.value_width))
        self.queries = self.step("queries", queries)
        self.keys = self.step("keys", keys)
        self.values = self.step("values", values)

        scores = self.step("scores", self.queries @ self.keys.mT)
        scores = self.step("scaled", self.scaled(scores))
        if mask.bias is not None:
            scores = self.step("biased", scores + self.term("bias", self.bias()))
        allowed = mask.allowed()
        self.is_masked = not allowed.all()
        if self.is_masked:
            scores = self.step("masked", np.where(allowed, scores, MASKED))
        _, numerators, total = exponentials(self, scores)
        self.weights = self.step("weights", numerators / total)
        output = self.step("output", self.weights @ self.values)
        return self.join(output, mask.queries)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        queries, keys = self.mask.queries, self.mask.keys
        grad_output = self.split(grad, queries, self.value_width)
        if not queries.real.all():
            grad_output = grad_output * queries.real[:, None, :, None]  # padding has no gradient
        grad_output = self.step("grad.output", grad_output)
        grad_values = self.step("grad.values", self.weights.mT @ grad_output)
        grad_weights = self.step("grad.weights", grad_output @ self.values.mT)

        # A row's weights add up to 1, so a score gains only by doing better than the row's
        # average. A masked score has weight 0, and so no gradient.
        average = self.step("average", (self.weights * grad_weights).sum(-1, keepdims=True))
        grad_scaled = self.step("grad.scaled", self.weights * (grad_weights - average))
        grad_scores = self.step("grad.scores", self.scaled(grad_scaled))
        grad_queries = self.step("grad.queries", grad_scores @ self.keys)
        grad_keys = self.step("grad.keys", grad_scores.mT @ self.queries)
        grads = (
            self.join(grad_queries, queries),
            self.join(self.collect(grad_keys), keys),
            self.join(self.collect(grad_values), keys),
        )
        if self.table is None:
            return grads
        return *grads, self.by_distance(grad_scaled, self.table.shape)

    def bias(self) -> Array:
        table = self.mask.bias if isinstance(self.mask.bias, np.ndarray) else self.table
        if table is None:
            return self.mask.computed_bias(self.heads, self.tape.dtype)
        return table[self.mask.bias_cells(table.shape)].astype(self.tape.dtype)

    def by_distance(self, grad: Array, shape: tuple[int, ...]) -> Array:
        """The gradient of the bias table: the sum over the scores at each distance."""
        distances = self.mask.bias_cells(shape)[1].ravel()
        scores = grad.swapaxes(0, 1).reshape(self.heads, -1).T  # [scores of a head, heads]
        sums = summed_into_rows(self, scores, distances, shape[1]).T
        return sums if shape[0] == self.heads else sums.sum(0, keepdims=True)

    def scaled(self, x: Array) -> Array:
        if self.mask.scale is None:
            return x / self.term("d", self.width) ** 0.5
        return x * self.term("scale", float(self.mask.scale))

    def split(self, x: Array, sequences: Sequences, width: int) -> Array:
        """Rows of tokens → a padded matrix for each sequence and head."""
        padded = x[sequences.grid]
        return padded.reshape(*padded.shape[:2], -1, width).swapaxes(1, 2)

    def join(self, x: Array, sequences: Sequences) -> Array:
        """The reverse of `split`: heads side by side, and no padding."""
        tokens = x.swapaxes(1, 2)[sequences.real]
        return tokens.reshape(len(tokens), -1)

    def share(self, x: Array) -> Array:
        """A copy of each key-value head for every query head in its group."""
        return x if self.group == 1 else x.repeat(self.group, axis=1)

    def collect(self, grad: Array) -> Array:
        """The gradient of `share`: the sum over each group."""
        if self.group == 1:
            return grad
        total: Array = grad.reshape(len(grad), -1, self.group, *grad.shape[2:]).sum(2)
        return total

    # The rest is what `explain` says of each step and gradient.

    about = "The heads' outputs are put side by side."
    steps: ClassVar = {
        "queries": head_step(
            "This head's share of the queries. Each head looks for its own kind of relation."
        ),
        "keys": head_step("This head's share of the keys.", rows="keys"),
        "values": head_step("This head's share of the values.", rows="keys"),
        "scores": head_step(
            "Every query (row) times every key (column). A high score means that the row's token "
            "finds the column's token relevant.",
            columns="keys",
        ),
        "scaled": head_step(
            "Scores grow with the head's width d. Dividing by √d keeps softmax from putting "
            "nearly all the weight on one token.",
            columns="keys",
        ),
        "biased": head_step(
            "A number that depends on the two positions is added to each score.", columns="keys"
        ),
        "masked": head_step("Those scores become −∞, which softmax turns into 0.", columns="keys"),
        **softmax_steps("keys", per_head=True),
        "weights": head_step(
            "Softmax ends by dividing by the sum. Each row now adds up to 1, and says how that "
            "token shares out its attention.",
            columns="keys",
        ),
        "output": head_step("Each token takes a mix of the values, by its attention weights."),
        "grad.output": head_gradient(
            "1: this head's output was only copied into its columns.",
            "the incoming gradient of those columns passes unchanged.",
        ),
        "grad.values": head_gradient(
            "The attention weight. An output is a sum of weight × value, so it rises by the "
            "weight for each unit that the value rises.",
            "each incoming gradient is multiplied by its weight. A value went to every token that "
            "attended to it, so those products add up.",
            rows="keys",
        ),
        "grad.weights": head_gradient(
            "The value. An output is a sum of weight × value, so it rises by the value for each "
            "unit that the weight rises.",
            "each incoming gradient is multiplied by its cell of the value. One weight fed the "
            "token's whole output, so those products add up.",
            columns="keys",
        ),
        "average": head_step(
            "Each row's gradient, averaged by the attention weights. Softmax's weights add up to "
            "1, so raising one score takes weight from the others: this measures what is lost."
        ),
        "grad.scaled": head_gradient(
            "Softmax is w = exp(score) / sum, and every score is in the sum. By the quotient "
            "rule, a score raises its own weight w by w × (1 − w), and lowers each other weight v "
            "of its row by w × v.",
            "the products add up over the row. They come to w × (its own incoming gradient − the "
            "row's average).",
            columns="keys",
        ),
        "grad.scores": head_gradient(
            "1 / √d, since each score was divided by √d.",
            "the incoming gradient is divided by √d too.",
            columns="keys",
        ),
        "grad.queries": head_gradient(
            "The key. A score is a sum of query × key, so it rises by the key's cell for each "
            "unit that the query's rises.",
            "each incoming gradient is multiplied by its key's cell. A query met every key, so "
            "those products add up.",
        ),
        "grad.keys": head_gradient(
            "The query. A score is a sum of query × key, so it rises by the query's cell for each "
            "unit that the key's rises.",
            "each incoming gradient is multiplied by its query's cell. A key met every query, so "
            "those products add up.",
            rows="keys",
        ),
    }
    derivatives = (
        Derivative(
            "1: a head's share was only a copy of these columns.",
            "each head's gradient goes back, unchanged, into its columns.",
        ),
    ) * 3 + (
        Derivative(
            "1 for each score whose query and key are this far apart, since the bias was simply "
            "added to it.",
            "a cell of the table gets the sum of the gradients of all those scores.",
        ),
    )

    def step_name(self, label: str, head: int | str | None = None) -> str:
        if head is None:
            return super().step_name(label)
        return f"{self.name.removesuffix('.heads')}.head{head}.{label.removeprefix('grad.')}"

    def step_info(self, label: str) -> StepInfo:
        """The sentences fit this use of attention: its mask, its scale and its heads."""
        info, scale = super().step_info(label), self.mask.scale
        if label == "masked":
            return replace(info, about=f"{self.reasons_to_mask()} {info.about}")
        if label == "grad.scaled" and self.is_masked and info.derivative:
            local = f"{info.derivative.local} A masked score has w = 0, so all of these are 0."
            return replace(info, derivative=info.derivative._replace(local=local))
        if label == "scaled" and scale is not None:
            return replace(info, about=f"This model multiplies each score by {scale:g}.")
        if label == "grad.scores" and scale is not None:
            local = f"{scale:g}, since each score was multiplied by that."
            product = f"the incoming gradient is multiplied by {scale:g} too."
            return replace(info, derivative=Derivative(local, product))
        if self.heads == 1 and label in ("queries", "keys", "values"):
            return replace(info, about=f"There is only one head, so it takes all of the {label}.")
        if self.heads == 1 and not label:
            return replace(info, about="There is only one head, so its output is the whole result.")
        return info

    def reasons_to_mask(self) -> str:
        mask, reasons = self.mask, []
        if type(mask).mask is not AttentionMask.mask:
            return "This model's own mask hides some keys from some queries."
        if mask.causal and mask.queries.lengths.max() > 1:
            reasons.append("A token may not see those after it, since it has to predict them.")
        if 0 < mask.window < mask.keys.lengths.max():
            reasons.append(f"A token sees back only {mask.window} positions, its own included.")
        if not mask.keys.real.all():
            reasons.append("No token may see padding.")
        return " ".join(reasons)

    def derivative(self, index: int) -> Derivative:
        is_shared = self.group > 1 and index in (1, 2)  # the keys and the values
        if not is_shared:
            return super().derivative(index)
        product = f"the gradients of the {self.group} heads that share these columns add up."
        return super().derivative(index)._replace(product=product)
