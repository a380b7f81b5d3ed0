"""The weights that a model starts from."""

import math

import numpy as np

from byhand.arrays import Weights
from byhand.model.transformer import Transformer

SPREAD = 0.5  # a random row or column starts with about this length


def initial_weights(model: Transformer, seed: int) -> Weights:
    """Projections start at zero, so each block starts as the identity and needs no warm-up."""
    random = np.random.default_rng(seed)
    weights = Weights(model.parameters())
    # With no residual path, a projection of zeros would let nothing through.
    zeros = ("bias", "projection") if model.config.residual else ("bias",)
    for parameter in weights.parameters:
        array = weights[parameter.name]
        if parameter.initial is not None:
            array[...] = parameter.initial
        elif parameter.role == "gain":
            array[...] = 1
        elif parameter.role not in zeros:
            random.standard_normal(dtype=np.float32, out=array)
            array *= SPREAD / math.sqrt(model.config.width)
    return weights


def textbook_weights(model: Transformer, seed: int) -> Weights:
    """PyTorch's defaults, in float64: embeddings from N(0, 1), matrices within ±1 / √inputs."""
    random = np.random.default_rng(seed)
    weights = Weights(model.parameters(), np.float64)
    for parameter in weights.parameters:
        array = weights[parameter.name]
        if parameter.role == "gain":
            array[...] = 1
        elif parameter.role == "embedding":
            array[...] = random.standard_normal(array.shape)
        elif parameter.role != "bias":
            inputs = array.shape[1 if parameter.role == "output" else 0]
            array[...] = random.uniform(-1, 1, array.shape) / math.sqrt(inputs)
    return weights


def paper_weights(model: Transformer, seed: int) -> Weights:
    """Weights with two decimals, to work with on paper. Norms keep gain 1 and bias 0."""
    random = np.random.default_rng(seed)
    weights = Weights(model.parameters(), np.float64)
    bound = min(1, 2 / math.sqrt(model.config.width))
    for parameter in weights.parameters:
        weights[parameter.name] = random.uniform(-bound, bound, parameter.shape).round(2)
        if "norm." in parameter.name:
            weights[parameter.name] = 1 if parameter.role == "gain" else 0
    return weights
