"""Add a layer of your own, train it, and see it explained.

The layer is a gate: from each token it computes a factor for each of that token's numbers. Only
its forward pass is written here. The gradients and the explanation come from the ops that it uses.
"""

import byhand
from byhand.model.layers import Layer, Linear
from byhand.model.transformer import Block, Residual


class Gate(Layer):
    """(silu(x W₁) · x) W₂"""

    cacheable = True  # a token needs no other, so the KV cache is safe

    def __init__(self, name, width):
        super().__init__(name)
        self.factors = Linear(f"{name}.factors", width, width)
        self.mix = Linear(f"{name}.mix", width, width, role="projection")

    def __call__(self, ops, x):
        opening = ops.activate(f"{self.name}.opening", self.factors(ops, x), "silu")
        return self.mix(ops, ops.multiply(f"{self.name}.let_through", opening, x))


class GatedBlock(Block):
    """The usual block, and then the gate, with a norm and a residual path of its own."""

    cacheable = True

    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.gate = Residual(Gate(f"{name}.gate", config.width), config)

    def __call__(self, ops, x, context, cross):
        return self.gate(ops, super().__call__(ops, x, context, cross))


if __name__ == "__main__":  # and not when --block names this file
    model = byhand.train(task="reverse", length=4, examples=5000, steps=200, block=GatedBlock)
    print("byte=" + model.generate("byte="))

    trace = model.explain("byte=", backward=True)
    print(trace.only("decoder.0.gate.let_through"))
    trace.save("gate.html")
