"""Sinusoids that encode position, and rotary position embedding (RoPE), which uses them."""

from typing import ClassVar

import numpy as np

from byhand.arrays import Array
from byhand.engines.ops import PositionFrequencies
from byhand.engines.tape import Derivative, Op, StepInfo


class Sinusoids(Op, kind="sinusoids"):
    def forward(self, positions: Array, frequencies: PositionFrequencies) -> Array:
        width = frequencies.width
        omega = 1 / frequencies.base ** (self.term("2i", np.arange(0, width, 2)) / width)
        if frequencies.scaling:
            omega = omega * self.term("scaling", np.array(frequencies.scaling))
        omega = self.step("frequencies", omega)
        angles = self.step("angles", self.term("position", positions[:, None]) * omega)
        both = np.stack([np.sin(angles), np.cos(angles)], axis=2 if frequencies.interleaved else 1)
        if frequencies.amplitude != 1:
            both = both * self.term("amplitude", np.array(frequencies.amplitude))
        return both.reshape(len(positions), -1)[:, :width].astype(self.tape.dtype)

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return ()  # nothing here is learned

    about = (
        "The sine and the cosine of each angle. Together they give every position a pattern of "
        "its own."
    )
    steps: ClassVar = {
        "frequencies": StepInfo(
            "Each pair of columns gets its own frequency, from fast to slow, like the hands of a "
            "clock.",
            rows="one",
        ),
        "angles": StepInfo(
            "Each position, counted from 0, times each frequency: how far that hand has turned."
        ),
    }


class Rotate(Op, kind="rotate"):
    def forward(self, x: Array, rope: Array, head_width: int = 0, turned: int = 0) -> Array:
        half, self.head_width = rope.shape[1] // 2, head_width or rope.shape[1]
        self.sin = self.term("sin", rope[:, None, :half])
        self.cos = self.term("cos", rope[:, None, half:])
        return self.turn(x, self.sin, "")

    def backward(self, grad: Array) -> tuple[Array, ...]:
        return (self.turn(grad, -self.sin, "∇"),)  # the same angle, the other way

    def turn(self, x: Array, sin: Array, mark: str) -> Array:
        """Turn each pair (a, b), with a from a head's first half and b from its second."""
        heads, half = x.reshape(len(x), -1, self.head_width), sin.shape[-1]
        a = self.term(f"{mark}a", heads[:, :, :half])
        b = self.term(f"{mark}b", heads[:, :, half : 2 * half])
        turned = np.concatenate([a * self.cos - b * sin, b * self.cos + a * sin], axis=-1)
        if self.head_width > 2 * half:  # some models turn only the start of each head
            rest = self.term(f"{mark}rest", heads[:, :, 2 * half :])
            turned = np.concatenate([turned, rest], axis=-1)
        return turned.reshape(x.shape)

    per_token = True
    about = (
        "In each head, pairs of columns (a from the first half, b from the second) are turned by "
        "the position's angles. A query times a key then depends on how far apart they are."
    )
    derivatives = (
        Derivative(
            "A sine or a cosine. The pair (a, b) became (a cos − b sin, b cos + a sin), so a has "
            "the derivatives cos and sin, and b has −sin and cos.",
            "each cell adds up two products, one for each half of its pair. That turns the "
            "incoming gradient back by the same angle.",
        ),
    )
