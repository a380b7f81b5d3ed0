"""A sparse mixture of experts: a router sends each token to 2 of 4 half-size feed-forward layers.

byhand train book.txt --block examples/mixture_of_experts.py --out runs/experts
"""

from dataclasses import replace

from byhand.model.layers import FeedForward, Layer, Linear
from byhand.model.transformer import Block, Residual

EXPERTS, ACTIVE = 4, 2


class Experts(Layer):
    cacheable = True  # outside training, a token needs no other, so the KV cache is safe

    def __init__(self, name, config):
        super().__init__(name)
        self.router = Linear(f"{name}.router", config.width, EXPERTS)
        small = replace(config, feed_forward=config.feed_forward // ACTIVE)
        self.experts = [FeedForward(f"{name}.expert{n}", small) for n in range(EXPERTS)]

    def __call__(self, ops, x):
        name = self.name
        probabilities = ops.softmax(f"{name}.probabilities", self.router(ops, x))
        gates, routes = ops.route(f"{name}.gates", probabilities, ACTIVE)
        if ops.training:  # a token pays for preferring the experts that its sequence uses most
            chosen = ops.constant(f"{name}.chosen", ops.array(gates) > 0)
            load = ops.sequence_mean(f"{name}.load", chosen)
            cost = ops.sum(f"{name}.cost", ops.multiply(f"{name}.costs", probabilities, load))
            ops.add_loss(f"{name}.balance", cost, weight=0.01 * EXPERTS / ACTIVE)
        outputs = [
            self.experts[n](ops, ops.gather(f"{name}.expert{n}.tokens", x, rows))
            for n, rows in routes.items()
        ]
        return ops.combine(f"{name}.mixture", gates, routes, outputs)


class MixtureOfExperts(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.feed_forward = Residual(Experts(f"{name}.feed_forward", config), config)
