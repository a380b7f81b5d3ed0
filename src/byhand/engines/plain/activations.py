"""The functions that make a feed-forward layer more than a matrix product."""

import math
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.tape import Derivative, Op, StepInfo

# GELU is x · Φ(x). These constants approximate the normal distribution's Φ with tanh, as in GPT-2.
GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715

SLOPE = StepInfo("The activation's own derivative: its slope at each input.")
TIMES_SLOPE = "the incoming gradient is multiplied by the slope, cell by cell."


class Relu(Op, kind="relu"):
    def forward(self, x: Array) -> Array:
        self.x = x
        return np.maximum(x, 0)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (np.where(self.x > 0, grad, 0),)

    per_token = True
    about = (
        "ReLU sets negative numbers to 0. Without a bend like this, two matrix products would do "
        "no more than one."
    )
    derivatives = (
        Derivative(
            "1 where the input was positive, since ReLU copied it. 0 elsewhere, since the output "
            "stays 0 if the input moves a little.",
            "the incoming gradient passes where the input was positive, and stops elsewhere.",
        ),
    )


class SquaredRelu(Op, kind="relu2"):
    def forward(self, x: Array) -> Array:
        self.positive = np.maximum(x, 0)
        return self.positive**2

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * 2 * self.positive,)

    per_token = True
    about = (
        "Negative numbers become 0 and the rest are squared. Without a bend like this, two "
        "matrix products would do no more than one."
    )
    derivatives = (
        Derivative(
            "The slope of x² is 2x, where the input x was positive. Elsewhere the output stays 0, "
            "so the slope is 0.",
            TIMES_SLOPE,
        ),
    )


class Gelu(Op, kind="gelu"):
    def forward(self, x: Array) -> Array:
        self.x = x
        self.tanh = self.step("tanh", np.tanh(GELU_SCALE * (x + GELU_CUBIC * x * x**2)))
        share: Array = 0.5 * (1 + self.tanh)
        return x * share

    def backward(self, grad: Array) -> tuple[Array, ...]:
        x, tanh = self.x, self.tanh
        tanh_slope = (1 - tanh**2) * GELU_SCALE * (1 + 3 * GELU_CUBIC * x**2)
        return (grad * self.step("slope", 0.5 * (1 + tanh) + 0.5 * x * tanh_slope),)

    per_token = True
    about = "GELU is a smooth ReLU: large numbers pass, and negative ones fade to 0."
    steps: ClassVar = {
        "tanh": StepInfo(
            "GELU lets a share of each number through. This tanh, from −1 to 1, sets it."
        ),
        "slope": SLOPE,
    }
    derivatives = (
        Derivative(
            "GELU is x × share, with share = (1 + tanh) / 2. By the product rule, its slope is "
            "the share, plus x times the slope of the share. The slope of tanh is 1 − tanh².",
            TIMES_SLOPE,
        ),
    )


def erf(x: Any) -> Any:
    """The error function, which NumPy lacks. An array of `explain`'s is asked, as NumPy would."""
    if not isinstance(x, np.ndarray | np.generic | float):
        return x.__array_function__(erf, (), (x,), {})
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), np.result_type(x, np.float32))


class ExactGelu(Op, kind="gelu_exact"):
    def forward(self, x: Array) -> Array:
        self.x = x
        self.share = self.step("share", 0.5 * (1 + erf(x / math.sqrt(2))))
        return x * self.share

    def backward(self, grad: Array) -> tuple[Array, ...]:
        bell = np.exp(-(self.x**2) / 2) / math.sqrt(math.tau)
        return (grad * self.step("slope", self.share + self.x * bell),)

    per_token = True
    about = Gelu.about
    steps: ClassVar = {
        "share": StepInfo(
            "GELU lets a share of each number through: the chance Φ that a standard normal number "
            "is smaller."
        ),
        "slope": SLOPE,
    }
    derivatives = (
        Derivative(
            "GELU is x × share. By the product rule, its slope is the share, plus x times the "
            "slope of the share, which is the normal distribution's bell curve.",
            TIMES_SLOPE,
        ),
    )


class Silu(Op, kind="silu"):
    def forward(self, x: Array) -> Array:
        self.x = x
        with np.errstate(over="ignore"):  # 1 / (1 + ∞) is 0, which is right
            self.sigmoid = self.step("sigmoid", 1 / (1 + np.exp(-x)))
        return x * self.sigmoid

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * self.step("slope", self.sigmoid * (1 + self.x * (1 - self.sigmoid))),)

    per_token = True
    about = "SiLU is a smooth ReLU: each number times its own sigmoid."
    steps: ClassVar = {
        "sigmoid": StepInfo("The sigmoid turns each number into a share between 0 and 1."),
        "slope": SLOPE,
    }
    derivatives = (
        Derivative(
            "SiLU is x × s, where the sigmoid s has the slope s × (1 − s). By the product rule, "
            "SiLU's slope is s + x × s × (1 − s).",
            TIMES_SLOPE,
        ),
    )
