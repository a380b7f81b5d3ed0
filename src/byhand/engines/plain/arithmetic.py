"""More arithmetic, cell by cell, for layers of one's own."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.activations import TIMES_SLOPE
from byhand.engines.plain.basic import Add, Broadcasting
from byhand.engines.tape import Derivative, Op


class Subtract(Broadcasting, kind="subtract"):
    def forward(self, left: Array, right: Array) -> Array:
        return left - right

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return self.summed(grad, -grad)

    per_token = True
    about = "The second matrix is taken from the first, cell by cell."
    derivatives = (
        Add.derivatives[0],
        Derivative(
            "−1: when what is taken away rises, the difference falls by just as much.",
            "the incoming gradient changes its sign.",
        ),
    )


class Divide(Broadcasting, kind="divide"):
    def forward(self, left: Array, right: Array) -> Array:
        self.left, self.right = left, right
        return left / right

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return self.summed(grad / self.right, -grad * self.left / self.right**2)

    per_token = True
    about = "The first matrix is divided by the second, cell by cell."
    derivatives = (
        Derivative(
            "1 over the divisor: a / b rises by 1 / b for each unit that a rises.",
            "the incoming gradient is divided by the divisor too.",
        ),
        Derivative(
            "−a / b²: a larger divisor b makes a / b smaller.",
            "the incoming gradient is multiplied by that, cell by cell.",
        ),
    )


class Detach(Op, kind="detach"):
    def forward(self, x: Array) -> Array:
        return x

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return ()

    per_token = True
    about = "A copy that counts as a constant: no gradient goes back through it."


class Exp(Op, kind="exp"):
    def forward(self, x: Array) -> Array:
        self.output: Array = np.exp(x)
        return self.output

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * self.output,)

    per_token = True
    about = "Each number x becomes eˣ, which is always positive."
    derivatives = (Derivative("The slope of eˣ is eˣ itself.", TIMES_SLOPE),)


class Log(Op, kind="log"):
    def forward(self, x: Array) -> Array:
        self.x = x
        return np.log(x)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad / self.x,)

    per_token = True
    about = "Each number becomes its natural logarithm."
    derivatives = (Derivative("The slope of ln x is 1 / x.", TIMES_SLOPE),)


class Sqrt(Op, kind="sqrt"):
    def forward(self, x: Array) -> Array:
        self.root: Array = np.sqrt(x)
        return self.root

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad / (2 * self.root),)

    per_token = True
    about = "Each number becomes its square root."
    derivatives = (Derivative("The slope of √x is 1 / (2√x).", TIMES_SLOPE),)


class Tanh(Op, kind="tanh"):
    def forward(self, x: Array) -> Array:
        self.tanh: Array = np.tanh(x)
        return self.tanh

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * (1 - self.tanh**2),)

    per_token = True
    about = "tanh squashes each number to between −1 and 1."
    derivatives = (Derivative("The slope of tanh is 1 − tanh².", TIMES_SLOPE),)


class Sigmoid(Op, kind="sigmoid"):
    def forward(self, x: Array) -> Array:
        with np.errstate(over="ignore"):  # 1 / (1 + ∞) is 0, which is right
            sigmoid: Array = 1 / (1 + np.exp(-x))
        self.sigmoid = sigmoid
        return sigmoid

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (grad * self.sigmoid * (1 - self.sigmoid),)

    per_token = True
    about = "The sigmoid turns each number into a share between 0 and 1."
    derivatives = (Derivative("The sigmoid s has the slope s × (1 − s).", TIMES_SLOPE),)
