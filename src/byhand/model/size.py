"""Count a model's parameters without building it."""

from dataclasses import replace

from byhand.model.config import Config
from byhand.model.transformer import Transformer


def count_parameters(config: Config) -> int:
    """From models of one and two layers, since this one may be too deep to build."""

    def size(layers: int, encoder_layers: int) -> int:
        model = Transformer(replace(config, layers=layers, encoder_layers=encoder_layers))
        return sum(parameter.size for parameter in model.parameters())

    first = min(config.encoder_layers, 1)  # the encoder's, if there is one
    smallest = size(1, first)
    decoder_layer = size(min(config.layers, 2), first) - smallest
    encoder_layer = size(1, 2 * first) - smallest
    further = (config.layers - 1) * decoder_layer + (config.encoder_layers - first) * encoder_layer
    return smallest + further
