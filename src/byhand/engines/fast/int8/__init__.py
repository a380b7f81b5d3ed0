"""Weights in int8, with integer matrix products. All else stays in float32."""

from byhand.engines.fast.int8.matrix import Int8Matrix, quantised

__all__ = ["Int8Matrix", "quantised"]
