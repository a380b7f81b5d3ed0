"""Waves that encode position, and the rotation that applies them to queries and keys."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.tape import Op


class Sinusoids(Op):
    def forward(self, positions: Array, width: int, base: float, interleaved: bool) -> Array:
        even = np.arange(0, width, 2)
        frequencies = self.step("frequencies", 1 / base ** (even / width))
        angles = self.step("angles", positions[:, None] * frequencies)
        waves = np.stack([np.sin(angles), np.cos(angles)], axis=2 if interleaved else 1)
        return waves.reshape(len(positions), -1)[:, :width].astype(self.tape.dtype)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return ()  # nothing here is learned


class Rotate(Op):
    def forward(self, x: Array, waves: Array) -> Array:
        half = waves.shape[1] // 2
        self.sin, self.cos = waves[:, None, :half], waves[:, None, half:]
        return turn(x, self.sin, self.cos)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (turn(grad, -self.sin, self.cos),)  # the same angle, the other way


def turn(x: Array, sin: Array, cos: Array) -> Array:
    """(a, b) → (a cos − b sin, b cos + a sin), with a from each head's first half, b its second."""
    halves = x.reshape(len(x), -1, 2, sin.shape[-1])
    first, second = halves[:, :, 0], halves[:, :, 1]
    turned = np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return turned.reshape(x.shape)
