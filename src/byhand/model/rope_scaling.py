"""RoPE scaling: lower the frequencies, so that a model reads more than it first learned to.

Linear scaling divides them all by a factor. Llama 3 and YaRN leave the high ones alone, because
those tell near positions apart, and blend the two treatments in between.
"""

import math

from byhand.model.config import Config


def frequency_factors(config: Config) -> tuple[float, ...]:
    """The factor on each of RoPE's frequencies. Empty if there is no scaling."""
    if config.rope_type == "default":
        return ()
    ramp = {"linear": _linear_ramp, "llama3": _llama3_ramp, "yarn": _yarn_ramp}[config.rope_type]
    factors = []
    for index in range(config.rope_width // 2):
        unscaled = min(max(ramp(config, index), 0), 1)  # 1: as it was. 0: divided by the factor
        factors.append(unscaled + (1 - unscaled) / config.rope_factor)
    return tuple(factors)


def _linear_ramp(config: Config, index: int) -> float:
    return 0


def _llama3_ramp(config: Config, index: int) -> float:
    """It rises with the rotations that a frequency makes over the original context."""
    inverse_frequency: float = config.position_base ** (2 * index / config.rope_width)
    rotations = config.rope_original_context / inverse_frequency / math.tau
    return (rotations - config.rope_beta_slow) / (config.rope_beta_fast - config.rope_beta_slow)


def _yarn_ramp(config: Config, index: int) -> float:
    """It falls with the index, between those that make β_fast and β_slow rotations."""

    def index_of(rotations: float) -> float:
        inverse_frequency = config.rope_original_context / rotations / math.tau
        return config.rope_width / 2 * math.log(inverse_frequency, config.position_base)

    first, last = index_of(config.rope_beta_fast), index_of(config.rope_beta_slow)
    if config.rope_truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, config.rope_width - 1)
    return 1 - (index - first) / (last - first or 0.001)


def yarn_amplitude(factor: float, scale: float = 1) -> float:
    """YaRN's usual factor on the sines and cosines, which sharpens attention."""
    return 1 + 0.1 * scale * math.log(max(factor, 1))
