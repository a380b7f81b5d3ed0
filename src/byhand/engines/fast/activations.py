"""Activations in one pass over memory. The backward pass computes them again, and stores less."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.jit import Row, helper, kernel
from byhand.engines.fast.op import PART_CELLS, FastOp
from byhand.engines.fast.simd import exp
from byhand.engines.plain.activations import GELU_CUBIC, GELU_SCALE

# Python's own numbers would turn the arithmetic into float64.
ZERO, ONE, TWO, THREE = np.arange(4, dtype=np.float32)
LINEAR, CUBIC = np.float32(2 * GELU_SCALE), np.float32(2 * GELU_SCALE * GELU_CUBIC)
HALF, PEAK = np.float32(0.5), np.float32(1 / math.sqrt(math.tau))

# Abramowitz and Stegun, 26.2.17: for x ≥ 0, 1 − Φ(x) ≈ φ(x) · Σ bᵢ tⁱ with t = 1 / (1 + p x).
# The error is below 10⁻⁷.
P, B1, B2, B3, B4, B5 = np.array(
    [0.2316419, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429], np.float32
)


class Activate(FastOp):
    kernels: ClassVar[tuple[Callable[..., None], Callable[..., None]]]  # forward, backward

    def forward(self, x: Array) -> Array:
        self.x, output = self.tape.kept(x), self.empty(*x.shape)
        self.tape.share(self.kernels[0], x.size // PART_CELLS, output.ravel(), x.ravel())
        return output

    def backward(self, grad: Array) -> tuple[Array, ...]:
        x, grad_x = self.tape.widened(self.x), self.empty(*grad.shape)
        self.run(self.kernels[1], grad_x.ravel(), grad.ravel(), x.ravel())
        return (grad_x,)


def activation(function: Callable[[Any], tuple[Any, Any]]) -> type[Activate]:
    """The op for a helper that gives the value and the slope at one number."""

    def forward(output: Row, x: Row, part: int, parts: int) -> None:
        some = slice(len(x) * part // parts, len(x) * (part + 1) // parts)
        output, x = output[some], x[some]
        for cell in range(len(x)):
            output[cell] = function(x[cell])[0]

    def backward(grad_x: Row, grad: Row, x: Row) -> None:
        for cell in range(len(x)):
            grad_x[cell] = grad[cell] * function(x[cell])[1]

    name = function.__name__
    kernels = kernel(forward, f"{name}_forward"), kernel(backward, f"{name}_backward")
    return type(name, (Activate,), {"kernels": kernels})


@helper
def relu(x: Any) -> tuple[Any, Any]:
    return (ZERO, ZERO) if x <= 0 else (x, ONE)


@helper
def squared_relu(x: Any) -> tuple[Any, Any]:
    return (ZERO, ZERO) if x <= 0 else (x * x, TWO * x)


@helper
def times_sigmoid(x: Any, u: Any, u_slope: Any) -> tuple[Any, Any]:
    """x · σ(u)"""
    sigmoid = ONE / (ONE + exp(min(-u, np.float32(60))))
    return x * sigmoid, sigmoid * (ONE + x * (ONE - sigmoid) * u_slope)


@helper
def silu(x: Any) -> tuple[Any, Any]:
    return times_sigmoid(x, x, ONE)


@helper
def gelu(x: Any) -> tuple[Any, Any]:
    """½ (1 + tanh z) = σ(2z)"""
    return times_sigmoid(x, x * (LINEAR + CUBIC * x * x), LINEAR + THREE * CUBIC * x * x)


@helper
def exact_gelu(x: Any) -> tuple[Any, Any]:
    """x · Φ(x)"""
    density, t = PEAK * exp(-HALF * x * x), ONE / (ONE + P * abs(x))
    tail = density * t * (B1 + t * (B2 + t * (B3 + t * (B4 + t * B5))))
    share = tail if x < 0 else ONE - tail
    return x * share, share + x * density


Relu, SquaredRelu, Silu = activation(relu), activation(squared_relu), activation(silu)
Gelu, ExactGelu = activation(gelu), activation(exact_gelu)
