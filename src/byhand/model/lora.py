"""LoRA: freeze a model, and learn a change of low rank to each of its matrices.

A layer computes x W + (x A) B, where A has only `rank` columns. B starts at zero, so training
starts from the frozen model. From Hu et al., "LoRA: Low-Rank Adaptation of Large Language Models".
There the change is scaled by α / rank. Here α is the rank, so the scale is 1.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from byhand.arrays import Array, Parameter, Source, Weights
from byhand.model.layer import Layer
from byhand.model.layers import Linear

A, B = "lora_a", "lora_b"


def add_adapters(model: Layer, rank: int) -> None:
    """Give each `Linear` in a model its A and its B. Layers that share a W share those too."""
    for layer in model.all_layers():
        if isinstance(layer, Linear) and layer.weight.name.endswith(".weight"):
            owner, (inputs, outputs) = layer.weight.name.removesuffix(".weight"), layer.weight.shape
            layer.adapter = [
                Parameter(f"{owner}.{A}", (inputs, rank), "matrix"),
                Parameter(f"{owner}.{B}", (rank, outputs), "matrix"),
            ]


def is_adapter(name: str) -> bool:
    return name.endswith((f".{A}", f".{B}"))


def on_base(parameters: Sequence[Parameter], base: Weights) -> Weights:
    """Adapters of zeros, beside the base's own arrays, which are neither copied nor widened."""
    return Weights(parameters, frozen={x.name: base[x.name] for x in parameters if not x.trainable})


def initialise(weights: Weights, seed: int) -> None:
    """Each A is uniform within ±1 / √inputs, as in PEFT."""
    random = np.random.default_rng(seed)
    for name, array in weights.items():
        if name.endswith(f".{A}"):
            array[...] = random.uniform(-1, 1, array.shape) / math.sqrt(len(array))


def merging(weights: Weights) -> dict[Parameter, Source]:
    """The same function without adapters, an array at a time: each W becomes W + A B."""

    def read(name: str, rows: slice) -> Array:
        layer, _, kind = name.rpartition(".")
        if kind != "weight" or f"{layer}.{A}" not in weights:
            return weights[name][rows]
        total: Array = weights[f"{layer}.{A}"][rows] @ weights[f"{layer}.{B}"] + weights[name][rows]
        return total

    kept = [replace(x, trainable=True) for x in weights.parameters if not is_adapter(x.name)]
    return {parameter: partial(read, parameter.name) for parameter in kept}
