"""The functions that make a feed-forward layer more than a matrix product."""

import math

import numpy as np

from byhand.arrays import Array
from byhand.engines.tape import Op

# GELU is x · Φ(x). These constants approximate the normal distribution's Φ with tanh, as in GPT-2.
GELU_SCALE = math.sqrt(2 / math.pi)
GELU_CUBIC = 0.044715


class Relu(Op):
    def forward(self, x: Array) -> Array:
        self.x = x
        return np.maximum(x, 0)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (np.where(self.x > 0, grad, 0),)


class SquaredRelu(Op):
    def forward(self, x: Array) -> Array:
        self.positive = np.maximum(x, 0)
        return self.positive**2

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * 2 * self.positive,)


class Gelu(Op):
    def forward(self, x: Array) -> Array:
        self.x = x
        self.tanh = self.step("tanh", np.tanh(GELU_SCALE * (x + GELU_CUBIC * x * x**2)))
        share: Array = 0.5 * (1 + self.tanh)
        return x * share

    def backward(self, grad: Array) -> tuple[Array, ...]:
        x, tanh = self.x, self.tanh
        tanh_slope = (1 - tanh**2) * GELU_SCALE * (1 + 3 * GELU_CUBIC * x**2)
        return (grad * self.step("slope", 0.5 * (1 + tanh) + 0.5 * x * tanh_slope),)


class Silu(Op):
    def forward(self, x: Array) -> Array:
        self.x = x
        with np.errstate(over="ignore"):  # 1 / (1 + ∞) is 0, which is right
            self.sigmoid = self.step("sigmoid", 1 / (1 + np.exp(-x)))
        return x * self.sigmoid

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * self.step("slope", self.sigmoid * (1 + self.x * (1 - self.sigmoid))),)
