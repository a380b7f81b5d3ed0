"""Look-ups, matrix products and sums."""

from typing import ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.tape import Derivative, Op, StepInfo


class Gather(Op, kind="gather"):
    def forward(self, table: Array, rows: Array) -> Array:
        self.rows, self.shape = rows, table.shape
        return table[rows]

    def backward(self, grad: Array) -> tuple[Array, ...]:
        # Each row of the table gets the sum of the gradients of the places that used it.
        users = self.term("one_hot(ids)ᵀ", one_hot(self.rows, self.shape[0], grad.dtype).T)
        return (users @ grad,)

    about = "Each position picks its own row of a learned table."
    derivatives = (
        Derivative(
            "1 for each place that looked this row up, since it got a plain copy, and 0 for every "
            "other.",
            "a row of the table gets the sum of the gradients of the places that used it. A row "
            "that nothing used gets 0.",
        ),
    )

    def step_info(self, label: str) -> StepInfo:
        if self.inputs[0] in self.tape.ops:  # an op's result, and not a learned table
            return StepInfo("Some rows are picked out.")
        return super().step_info(label)


class Put(Op, kind="put"):
    def forward(self, table: Array, x: Array, rows: Array) -> Array:
        table[rows] = x
        return table

    about = "Rows are written into the KV cache."


class Linear(Op, kind="linear"):
    def forward(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        self.x, self.weight, self.biased = x, weight, bias is not None
        return x @ weight if bias is None else x @ weight + bias

    def backward(self, grad: Array) -> tuple[Array | None, ...]:
        grad_x = grad @ self.weight.T
        grad_weight = self.x.T @ grad if self.needs_grad(1) else None
        if self.biased:
            return grad_x, grad_weight, grad.sum(0)
        return grad_x, grad_weight

    per_token = True
    about = "A matrix product: each cell is a row of the input times a column of the weights."
    derivatives = (
        Derivative(
            "The weight that joins the two cells. An output is a sum of input × weight, so it "
            "rises by that weight for each unit that the input rises.",
            "each incoming gradient is multiplied by its weight. An input fed every output of its "
            "row, so those products add up.",
        ),
        Derivative(
            "The input that this weight multiplied. An output is a sum of input × weight, so it "
            "rises by that input for each unit that the weight rises.",
            "each incoming gradient is multiplied by its input. Every token used the same weight, "
            "so the products add up over the tokens.",
        ),
        Derivative(
            "1, because the bias is simply added.",
            "each incoming gradient passes unchanged. Every token used the same bias, so they add "
            "up over the tokens.",
        ),
    )


class Unembed(Op, kind="unembed"):
    def forward(self, x: Array, table: Array) -> Array:
        self.x, self.table = x, table
        return x @ table.T

    def backward(self, grad: Array) -> tuple[Array | None, ...]:
        grad_x = grad @ self.table
        grad_table = grad.T @ self.x if self.needs_grad(1) else None
        return grad_x, grad_table

    per_token = True
    steps: ClassVar = {
        "": StepInfo("Each row is compared with every row of a table.", columns="vocabulary"),
    }
    derivatives = (
        Derivative(
            "A cell of the table. A logit is a sum of this row's cells × the table's, so it rises "
            "by the table's cell for each unit that this one rises.",
            "each logit's gradient is multiplied by that cell of the table. The row fed all its "
            "logits, so those products add up.",
        ),
        Derivative(
            "The cell that this one multiplied. A logit is a sum of such products, so it rises by "
            "that cell for each unit that the table's rises.",
            "each logit's gradient is multiplied by that cell. A row of the table fed one logit "
            "at each position, so the products add up over the positions.",
        ),
    )


class Broadcasting(Op):
    """An op on two matrices, cell by cell. A row, a column or a number is used again and again."""

    def summed(self, *grads: Array) -> tuple[Array, ...]:
        """Each input's gradient, summed over the axes along which that input was repeated."""
        if self.shapes[0] == self.shapes[1]:
            return grads
        found = []
        for grad, shape in zip(grads, self.shapes, strict=True):
            for axis in range(-grad.ndim, 0):
                if grad.shape[axis] != (1, *shape)[axis]:
                    grad = grad.sum(axis, keepdims=True)
            found.append(grad if grad.shape == shape else grad.reshape(shape))
        return tuple(found)

    def step_info(self, label: str) -> StepInfo:
        info = super().step_info(label)
        if len(set(getattr(self, "shapes", ()))) < 2:
            return info
        return StepInfo(f"{info.about} A single row, column or number serves for all of them.")

    def derivative(self, index: int) -> Derivative:
        local, product = super().derivative(index)
        if np.prod(self.shapes[index]) < np.prod(np.broadcast_shapes(*self.shapes)):
            product += " Each of these cells was used in several places, so those products add up."
        return Derivative(local, product)


class Add(Broadcasting, kind="add"):
    def forward(self, left: Array, right: Array) -> Array:
        return left + right

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return self.summed(grad, grad)

    per_token = True
    about = "Two matrices are added, cell by cell."
    derivatives = (
        Derivative(
            "1: when one term of a sum rises, the sum rises by just as much.",
            "the incoming gradient is multiplied by 1, and so passes unchanged.",
        ),
    ) * 2


class Multiply(Broadcasting, kind="multiply"):
    def forward(self, left: Array, right: Array) -> Array:
        self.left, self.right = left, right
        return left * right

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return self.summed(grad * self.right, grad * self.left)

    per_token = True
    about = "Two matrices are multiplied, cell by cell."
    derivatives = (
        Derivative(
            "The other factor: a × b rises by b for each unit that a rises.",
            "the incoming gradient is multiplied by the other factor, cell by cell.",
        ),
    ) * 2


class Scale(Op, kind="scale"):
    def forward(self, x: Array, factor: float) -> Array:
        self.factor = factor
        return x * factor

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * self.factor,)

    per_token = True
    about = "Every cell is multiplied by the same number."
    derivatives = (
        Derivative(
            "The fixed factor: c × x rises by c for each unit that x rises.",
            "the incoming gradient is multiplied by the same factor.",
        ),
    )


def one_hot(ids: Array, size: int, dtype: np.dtype) -> Array:
    """[ids, size]: 1 in each id's column and 0 elsewhere. An ignored id gives a row of zeros."""
    marked: Array = ids[:, None] == np.arange(size)
    return marked.astype(dtype)


def summed_into_rows(op: Op, parts: Array, rows: Array, length: int) -> Array:
    """[length, width]: each row is the sum of the parts that are sent there."""
    if not isinstance(parts, np.ndarray):  # `explain` follows the same sum as a product
        return op.term("one_hot(rows)ᵀ", one_hot(rows, length, parts.dtype).T) @ parts
    total = np.zeros((length, parts.shape[1]), parts.dtype)
    np.add.at(total, rows, parts)
    return total
