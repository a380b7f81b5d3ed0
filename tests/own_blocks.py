"""Unusual blocks, as users write them. A name that ends in ! must do without the KV cache."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from byhand.engines.ops import AttentionMask
from byhand.engines.tape import Op
from byhand.model.layers import FeedForward, Layer, Linear, Sequential
from byhand.model.transformer import Block, Residual


class Twice(Block):
    def __call__(self, ops, x, context, cross):
        for _ in range(2):
            x = super().__call__(ops, x, context, cross)
        return x


class TwiceCached(Block):
    cacheable = True

    def __call__(self, ops, x, context, cross):
        return super().__call__(ops, super().__call__(ops, x, context, cross), context, cross)


class OneForAll(Block):
    """Every layer of a stack has the first one's weights, as in ALBERT."""

    def __init__(self, name, config, cross):
        super().__init__(name.split(".")[0] + ".0", config, cross)


class FeedForwardTwice(Block):
    """Only byhand's own layers run, so it is replayed."""

    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.feed_forward = Sequential(name, self.feed_forward, self.feed_forward)


class MixedValues(Linear):
    cacheable = True

    def __call__(self, ops, x):
        values = super().__call__(ops, x)
        if ops.scope.layer == 0:
            ops.first_values = values
            return values
        return ops.add(f"{self.name}.mixed", values, ops.first_values)


class ValueResidual(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        stock = self.attention.sublayer.values
        self.attention.sublayer.values = MixedValues(stock.name, *stock.weight.shape)


class Skip(Block):
    """A U-net's: the last layer adds the first one's input to its output."""

    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.last = (config.encoder_layers if "encoder" in name else config.layers) - 1
        self.share = self.declare("share", (config.width,), "gain", initial=0.5)

    def __call__(self, ops, x, context, cross):
        if ops.scope.layer == 0:
            ops.skip = x
        x = super().__call__(ops, x, context, cross)
        if ops.scope.layer < self.last:
            return x
        return ops.add(f"{self.name}.joined", x, ops.multiply("skip", ops.skip, self.share))


class ByToken(FeedForward):
    """It adds an embedding of its own."""

    cacheable = True

    def __init__(self, name, config):
        super().__init__(name, config)
        self.table = self.declare("table", (7, config.width), "embedding")

    def __call__(self, ops, x):
        own = ops.gather(f"{self.name}.own", self.table, (ops.ids + ops.positions) % 7)
        return super().__call__(ops, ops.add(f"{self.name}.sum", x, own))


class Bigrams(ByToken):
    """Its parent's word on the KV cache does not hold for it."""

    def __call__(self, ops, x):
        earlier = np.where(ops.positions > 0, np.roll(ops.ids, 1), 0)
        pairs = ops.gather(f"{self.name}.pairs", self.table, (3 * earlier + ops.ids) % 7)
        return super().__call__(ops, ops.multiply(f"{self.name}.product", x, pairs))


class InContainers(Layer):
    cacheable = True

    def __init__(self, name, config):
        super().__init__(name)
        width = config.width
        self.pair = Linear(f"{name}.a", width, 5), Linear(f"{name}.b", 5, width)
        self.named = {"more": [Linear(f"{name}.c", width, width)]}
        self.gains = {0: self.declare("gain", (width,), "gain")}

    def __call__(self, ops, x):
        for layer in (*self.pair, *self.named["more"], *self.named["more"]):
            x = layer(ops, x)
        return ops.multiply(f"{self.name}.gained", x, self.gains[0])


class Scaled(FeedForward):
    """By a Python number, which no op could tell from a fixed one."""

    def __call__(self, ops, x):
        y = super().__call__(ops, x)
        for row in np.flatnonzero(ops.positions == 0):
            first = float(ops.array(x)[row, 0] > 0) + 1
            rows = np.cumsum(ops.positions == 0) == np.sum(ops.positions[: row + 1] == 0)
            y = ops.multiply(f"{self.name}.scaled", y, np.where(rows, first, 1.0)[:, None])
        return y


def with_feed_forward(layer):
    class Own(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.feed_forward = Residual(layer(f"{name}.feed_forward", config), config)

    return Own


class TokenShift(Block):
    def __call__(self, ops, x, context, cross):
        positions = context.mask.queries.positions
        earlier = ops.gather(f"{self.name}.earlier", x, np.arange(len(positions)) - (positions > 0))
        return super().__call__(ops, ops.add(f"{self.name}.shifted", x, earlier), context, cross)


class RunningMean(Block):
    """It has a constant made from the positions, and would see any idle rows."""

    def __call__(self, ops, x, context, cross):
        sequences = context.mask.queries
        owners = np.arange(len(sequences)).repeat(sequences.lengths)
        earlier = np.tril(owners[:, None] == owners) / (sequences.positions[:, None] + 1)
        mean = ops.linear(f"{self.name}.mean", ops.constant(f"{self.name}.earlier", earlier), x)
        return super().__call__(ops, mean, context, cross)


class Sliding(AttentionMask):
    @cached_property
    def mask(self):  # it takes no account of a KV cache
        causal = super().mask
        return causal & (np.arange(causal.shape[2])[:, None] - np.arange(causal.shape[3]) < 3)


def with_mask(change, suits_cache=False):
    class Masked(Block):
        cacheable = suits_cache

        def __call__(self, ops, x, context, cross):
            return super().__call__(ops, x, replace(context, mask=change(context.mask)), cross)

    return Masked


class LearnedBias(Block):
    cacheable = True

    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.table = self.declare("by_distance", (config.heads, 5), "gain")

    def __call__(self, ops, x, context, cross):
        mask = replace(context.mask, bias=self.table, window=40)
        return super().__call__(ops, x, replace(context, mask=mask), cross)


class BiasFunction(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.attention.sublayer.bias = lambda queries, keys: -abs(keys - queries) / 2


class Halving(Residual):
    """Only a method that byhand's `__call__` uses is its own."""

    def add(self, ops, x, change):
        factors = 1 / (2 + ops.positions[:, None])
        return super().add(ops, x, ops.multiply(f"{self.name}.part", change, factors))


class OtherParts(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.attention = Halving(self.attention.sublayer, config)
        self.feed_forward = Linear(f"{name}.mix", config.width, config.width)


class Ripple(Op, kind="ripple"):
    per_token = True

    def forward(self, x):
        self.cos = self.step("cos", np.cos(x))
        return x + np.sin(x) / np.float64(2)

    def backward(self, grad):
        return (grad * (1 + self.cos / np.float64(2)),)


class Rippled(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        self.feed_forward.sublayer.activation = "ripple"


BLOCKS = {
    "twice!": Twice,
    "twice, cached": TwiceCached,
    "one for all": OneForAll,
    "feed-forward twice": FeedForwardTwice,
    "value residual": ValueResidual,
    "skip!": Skip,
    "by token": with_feed_forward(ByToken),
    "bigrams!": with_feed_forward(Bigrams),
    "in containers": with_feed_forward(InContainers),
    "python number!": with_feed_forward(Scaled),
    "token shift!": TokenShift,
    "running mean!": RunningMean,
    "mask subclass!": with_mask(lambda mask: Sliding(mask.queries, mask.keys, True)),
    "window": with_mask(partial(replace, window=3), True),
    "scale": with_mask(partial(replace, scale=3.0), True),
    "bias table": with_mask(partial(replace, bias=np.sin(np.arange(7.0))[None], window=6), True),
    "bias function": BiasFunction,
    "learned bias": LearnedBias,
    "other parts!": OtherParts,
    "own op": Rippled,
}
