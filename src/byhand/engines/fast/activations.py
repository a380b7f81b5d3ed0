"""Activations in one pass over memory. The backward pass computes them again, and stores less."""

import math
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Row, helper, kernel
from byhand.engines.fast.op import PART_CELLS, FastOp
from byhand.engines.fast.simd import exp
from byhand.engines.plain.activations import GELU_CUBIC, GELU_SCALE

RELU, SQUARED_RELU, GELU, SILU, EXACT_GELU = range(5)

# Python's own numbers would turn the arithmetic into float64.
ZERO, ONE, TWO, THREE = np.arange(4, dtype=np.float32)
LINEAR, CUBIC = np.float32(2 * GELU_SCALE), np.float32(2 * GELU_SCALE * GELU_CUBIC)
HALF, PEAK = np.float32(0.5), np.float32(1 / math.sqrt(math.tau))

# Abramowitz and Stegun, 26.2.17: for x ≥ 0, 1 − Φ(x) ≈ φ(x) · Σ bᵢ tⁱ with t = 1 / (1 + p x).
# The error is below 10⁻⁷.
P, B1, B2, B3, B4, B5 = np.array(
    [0.2316419, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429], np.float32
)


@helper
def value_and_slope(function: int, x: Any) -> tuple[Any, Any]:
    if function == RELU:
        return (ZERO, ZERO) if x <= 0 else (x, ONE)
    if function == SQUARED_RELU:
        return (ZERO, ZERO) if x <= 0 else (x * x, TWO * x)
    if function == EXACT_GELU:  # x · Φ(x)
        density, t = PEAK * exp(-HALF * x * x), ONE / (ONE + P * abs(x))
        tail = density * t * (B1 + t * (B2 + t * (B3 + t * (B4 + t * B5))))
        share = tail if x < 0 else ONE - tail
        return x * share, share + x * density
    # Both others are x · σ(u), because ½ (1 + tanh z) = σ(2z).
    u, u_slope = x, ONE
    if function == GELU:
        u, u_slope = x * (LINEAR + CUBIC * x * x), LINEAR + THREE * CUBIC * x * x
    sigmoid = ONE / (ONE + exp(min(-u, np.float32(60))))
    return x * sigmoid, sigmoid * (ONE + x * (ONE - sigmoid) * u_slope)


@kernel
def activate(output: Row, x: Row, function: int, part: int, parts: int) -> None:
    some = slice(len(x) * part // parts, len(x) * (part + 1) // parts)
    output, x = output[some], x[some]
    for cell in range(len(x)):
        output[cell] = value_and_slope(function, x[cell])[0]


@kernel
def activate_backward(grad_x: Row, grad: Row, x: Row, function: int) -> None:
    for cell in range(len(x)):
        grad_x[cell] = grad[cell] * value_and_slope(function, x[cell])[1]


class Activate(FastOp):
    function: ClassVar[int]

    def forward(self, x: Array) -> Array:
        self.x, output = self.tape.kept(x), self.empty(*x.shape)
        self.tape.share(activate, x.size // PART_CELLS, output.ravel(), x.ravel(), self.function)
        return output

    def backward(self, grad: Array) -> tuple[Array, ...]:
        x, grad_x = self.tape.widened(self.x), self.empty(*grad.shape)
        self.run(activate_backward, grad_x.ravel(), grad.ravel(), x.ravel(), self.function)
        return (grad_x,)


class Relu(Activate):
    function = RELU


class SquaredRelu(Activate):
    function = SQUARED_RELU


class Gelu(Activate):
    function = GELU


class Silu(Activate):
    function = SILU


class ExactGelu(Activate):
    function = EXACT_GELU
