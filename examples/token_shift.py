"""Token shift, after RWKV: the feed-forward layer also reads a share of the token before.

byhand train book.txt --block examples/token_shift.py --out runs/shift
"""

from byhand.model.layers import Layer, Sequential
from byhand.model.transformer import Block


class Shift(Layer):
    cacheable = True  # it reads other tokens only through ops.shift, so the KV cache is safe

    def __init__(self, name, width):
        super().__init__(name)
        self.share = self.declare("share", (width,), "gain", initial=0.5)

    def __call__(self, ops, x):
        previous = ops.shift(f"{self.name}.previous", x)
        return ops.add(self.name, x, ops.multiply(f"{self.name}.shared", previous, self.share))


class TokenShift(Block):
    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        stock = self.feed_forward.sublayer
        shift = Shift(f"{stock.name}.shift", config.width)
        self.feed_forward.sublayer = Sequential(stock.name, shift, stock)
