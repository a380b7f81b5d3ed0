"""LoRA's layer as one op, which stores no sum and keeps its input only once."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast.op import Factor, FastOp


class Lora(FastOp):
    """x W + bias + (x A) B, with W frozen."""

    matrix_input = 1

    def forward(
        self, x: Array, weight: Factor, a: Array, b: Array, bias: Array | None = None
    ) -> Array:
        matmul = self.tape.matmul
        self.x, self.weight, self.a, self.b = self.tape.kept(x), weight, a, b
        self.down = matmul(x, a, self.empty(len(x), len(b)))
        output = matmul(x, weight, self.empty(len(x), b.shape[1]), bias=bias)
        return matmul(self.down, b, output, add=True)

    def backward(self, grad: Array) -> tuple[Array | None, ...]:
        matmul, grad_x = self.tape.matmul, None
        grad_down = matmul(grad, self.b.T, self.empty(*self.down.shape))
        grad_b = matmul(self.down.T, grad, self.gradient_for(3, self.b.shape))
        # xᵀ @ grad_down, by way of its transpose: only a right factor may be in bfloat16
        grad_a = self.gradient_for(2, self.a.shape)
        self.run(np.copyto, grad_a, matmul(grad_down.T, self.x, self.empty(*grad_a.T.shape)).T)
        if self.needs_grad(0):
            grad_x = matmul(grad, self.weight.T, self.empty(*self.x.shape))
            matmul(grad_down, self.a.T, grad_x, add=True)
        return grad_x, None, grad_a, grad_b
