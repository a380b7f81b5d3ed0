"""Look-ups, matrix products and sums."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.tape import Op


def one_hot(ids: Array, size: int, dtype: np.dtype) -> Array:
    """[ids, size]: 1 in each id's column and 0 elsewhere. An ignored id gives a row of zeros."""
    marked: Array = ids[:, None] == np.arange(size)
    return marked.astype(dtype)


class Gather(Op):
    def forward(self, table: Array, rows: Array) -> Array:
        self.rows, self.shape = rows, table.shape
        return table[rows]

    def backward(self, grad: Array) -> tuple[Array, ...]:
        # Each row of the table gets the sum of the gradients of the places that used it.
        users = self.term("one_hot(ids)ᵀ", one_hot(self.rows, self.shape[0], grad.dtype).T)
        return (users @ grad,)


class Put(Op):
    def forward(self, table: Array, x: Array, rows: Array) -> Array:
        table[rows] = x
        return table


class Linear(Op):
    def forward(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        self.x, self.weight, self.biased = x, weight, bias is not None
        return x @ weight if bias is None else x @ weight + bias

    def backward(self, grad: Array) -> tuple[Array, ...]:
        grad_x = grad @ self.weight.T
        grad_weight = self.x.T @ grad
        return (grad_x, grad_weight, grad.sum(0)) if self.biased else (grad_x, grad_weight)


class Unembed(Op):
    def forward(self, x: Array, table: Array) -> Array:
        self.x, self.table = x, table
        return x @ table.T

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return grad @ self.table, grad.T @ self.x


class Add(Op):
    def forward(self, left: Array, right: Array) -> Array:
        return left + right

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return grad, grad


class Multiply(Op):
    def forward(self, left: Array, right: Array) -> Array:
        self.left, self.right = left, right
        return left * right

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return grad * self.right, grad * self.left


class Scale(Op):
    def forward(self, x: Array, factor: float) -> Array:
        self.factor = factor
        return x * factor

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * self.factor,)
