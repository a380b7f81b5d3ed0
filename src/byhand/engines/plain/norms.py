"""LayerNorm and RMSNorm: bring each token's numbers to a standard size."""

from typing import ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.tape import Derivative, Op, StepInfo


def row_mean(x: Array) -> Array:
    mean: Array = x.sum(-1, keepdims=True) / x.shape[-1]
    return mean


class LayerNorm(Op, kind="layer_norm"):
    def forward(self, x: Array, gain: Array, bias: Array, epsilon: float) -> Array:
        mean = self.step("mean", row_mean(x))
        variance = self.step("variance", row_mean((x - mean) ** 2))
        self.deviation = self.step("deviation", np.sqrt(variance + self.term("ε", epsilon)))
        self.normalised = self.step("normalised", (x - mean) / self.deviation)
        self.gain = gain
        scaled: Array = self.normalised * gain
        return scaled + bias

    def backward(self, grad: Array) -> tuple[Array, ...]:
        # Each x also moves its row's mean and deviation: hence the two terms taken away.
        grad_normalised = self.step("grad.normalised", grad * self.gain)
        via_mean = self.step("via_mean", row_mean(grad_normalised))
        via_size = self.step("via_size", row_mean(grad_normalised * self.normalised))
        grad_x = (grad_normalised - via_mean - self.normalised * via_size) / self.deviation
        return grad_x, (grad * self.normalised).sum(0), grad.sum(0)

    per_token = True
    about = "A learned gain and bias let the model choose each column's size and centre."
    steps: ClassVar = {
        "mean": StepInfo("LayerNorm begins with the mean of each token's row."),
        "variance": StepInfo(
            "The mean squared distance from that mean. It divides by n, not n − 1."
        ),
        "deviation": StepInfo("The standard deviation. A tiny ε guards against dividing by 0."),
        "normalised": StepInfo(
            "Each row now has mean 0 and variance 1, so numbers keep a steady size from layer to "
            "layer."
        ),
        "via_mean": StepInfo(
            "Moving one input also moves its row's mean, and so every normalised cell of the row. "
            "This mean collects the gradient that comes back that way."
        ),
        "grad.normalised": StepInfo(
            "",
            derivative=Derivative(
                "The column's gain, since the normalised cell was multiplied by it.",
                "the incoming gradient is multiplied by the gain, cell by cell.",
            ),
        ),
        "via_size": StepInfo(
            "Moving one input also changes its row's size, and so every normalised cell of the "
            "row. This mean collects the gradient that comes back that way."
        ),
    }
    derivatives = (
        Derivative(
            "An input moves its own normalised cell directly, by 1 / deviation. It also lowers "
            "each of the row's n cells: through the mean, by 1 / (n × deviation), and through the "
            "deviation, by that times the two cells' normalised values.",
            "the products add up over the whole row. They come to the direct part, less via_mean "
            "and the share of via_size.",
        ),
        Derivative(
            "The normalised cell that this gain multiplied.",
            "each incoming gradient is multiplied by its normalised cell. Every row used the same "
            "gain, so the products add up.",
        ),
        Derivative(
            "1, because the bias is simply added.",
            "each incoming gradient passes unchanged. Every row used the same bias, so they add "
            "up.",
        ),
    )


class RmsNorm(Op, kind="rms_norm"):
    def forward(self, x: Array, gain: Array, epsilon: float) -> Array:
        groups = x.reshape(len(x), -1, len(gain))  # [tokens, 1 or heads, width]
        mean_square = self.step("mean_square", row_mean(groups**2))
        self.root = self.step("root", np.sqrt(mean_square + self.term("ε", epsilon)))
        self.normalised = self.step("normalised", groups / self.root)
        self.gain = gain
        return (self.normalised * gain).reshape(x.shape)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        # Each x also moves its row's root mean square: hence the term taken away.
        groups = grad.reshape(self.normalised.shape)
        grad_normalised = self.step("grad.normalised", groups * self.gain)
        via_size = self.step("via_size", row_mean(grad_normalised * self.normalised))
        grad_x = (grad_normalised - self.normalised * via_size) / self.root
        grad_gain = (groups * self.normalised).reshape(-1, len(self.gain)).sum(0)
        return grad_x.reshape(grad.shape), grad_gain

    per_token = True
    about = "A learned gain lets the model choose each column's size."
    steps: ClassVar = {
        "mean_square": StepInfo(
            "RMSNorm begins with the mean of the squares of what it normalises."
        ),
        "root": StepInfo(
            "The root mean square measures the row's size. A tiny ε guards against dividing by 0."
        ),
        "normalised": StepInfo(
            "Dividing by it gives every row the same size, so numbers stay steady from layer to "
            "layer."
        ),
        "grad.normalised": LayerNorm.steps["grad.normalised"],
        "via_size": LayerNorm.steps["via_size"],
    }
    derivatives = (
        Derivative(
            "An input moves its own normalised cell directly, by 1 / root. Through the root it "
            "also lowers each of the n cells that share it, by the two cells' normalised values "
            "over n × root.",
            "the products add up over those cells. They come to the direct part, less the share "
            "of via_size.",
        ),
        LayerNorm.derivatives[1],  # the gain's
    )
