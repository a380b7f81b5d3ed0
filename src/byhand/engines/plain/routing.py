"""A sparse mixture of experts: each token goes to a few, and gets their outputs back by weight."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.ops import Routes
from byhand.engines.plain.basic import summed_into_rows
from byhand.engines.tape import Derivative, Op


class Route(Op, kind="route"):
    def forward(self, scores: Array, routes: Routes) -> Array:
        self.chosen = chosen_in(routes, scores.shape)
        return np.where(self.chosen, scores, 0)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (np.where(self.chosen, grad, 0),)

    per_token = True
    about = (
        "Each token keeps its highest scores as gates, and goes to those experts. The other gates "
        "are 0. Other scores might choose other experts, and so lead to other steps."
    )
    derivatives = (
        Derivative(
            "1 for a score that was kept. 0 for the others, since a small change would not get "
            "them chosen.",
            "the incoming gradient passes through the gates that were kept, and stops elsewhere.",
        ),
    )


class Combine(Op, kind="combine"):
    def forward(self, gates: Array, *outputs: Array, routes: Routes) -> Array:
        self.routes, self.rows = routes, np.concatenate(list(routes.values()))
        self.experts = np.repeat(list(routes), [len(rows) for rows in routes.values()])
        # A row for each pair of a token and one of its experts.
        self.gates = self.term("gate", gates[self.rows, self.experts][:, None])
        self.outputs = self.term("expert's output", np.concatenate(outputs))
        return summed_into_rows(self, self.gates * self.outputs, self.rows, len(gates))

    def backward(self, grad: Array) -> tuple[Array, ...]:
        (tokens, experts), incoming = self.shapes[0], grad[self.rows]
        sums = (incoming * self.outputs).sum(1, keepdims=True)
        grad_gates = summed_into_rows(
            self, sums, self.rows * experts + self.experts, tokens * experts
        )
        ends = np.cumsum([len(rows) for rows in self.routes.values()])
        return grad_gates.reshape(tokens, experts), *np.split(incoming * self.gates, ends[:-1])

    per_token = True
    about = "Each token gets the sum of its experts' outputs, each multiplied by its gate."

    def derivative(self, index: int) -> Derivative:
        if index:
            return Derivative(
                "The token's gate for this expert, since the output was multiplied by it.",
                "each row gets its token's incoming gradient, times that gate.",
            )
        return Derivative(
            "The expert's output, since the gate was multiplied by it. An expert that the token "
            "did not go to has none.",
            "each incoming gradient is multiplied by that output. One gate scaled a whole row, so "
            "the products add up. This is how the router learns.",
        )


def chosen_in(routes: Routes, shape: tuple[int, ...]) -> Array:
    """[tokens, experts]: True where the token goes to the expert."""
    chosen = np.zeros(shape, bool)
    for expert, rows in routes.items():
        chosen[rows, expert] = True
    return chosen
