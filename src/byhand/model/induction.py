"""Start a language model with an induction circuit: after "A B … A", it predicts B.

Names, terms and lines of code come again within a text. A model that can copy them predicts far
better, but a small one needs minutes of training to find the circuit by itself. Its two heads are
described in Elhage et al. (2021), "A Mathematical Framework for Transformer Circuits".

The circuit gives the residual stream three parts: [a constant | the token | the previous token].
"""

import math

import numpy as np

from byhand.arrays import Array, Weights
from byhand.model.config import Config
from byhand.model.transformer import Block, Transformer

EMBEDDING_SPREAD = 0.5  # large, so that Adam's first steps do not drown the circuit
CONSTANT = 0.4  # its share of an embedding's length
PREVIOUS_MARGIN = 4.0  # the score of the previous token, above those of its neighbours
MATCH_SCORE = 12.0  # of a key whose previous token is the query's own
NARROWEST_HEAD = 32
FEWEST_SLOW_COLUMNS = 8  # tokens are told apart in these: see `_slow_columns`
NEEDS = (
    f"2 layers or more, heads at least {NARROWEST_HEAD} wide, and the usual attention, with RoPE "
    "of a large --position-base, pre-norm, residual connections and tied embeddings"
)


def fits(config: Config, block: type[Block]) -> bool:
    """Whether a model has all that the circuit `NEEDS`."""
    suits = (
        config.layers >= 2
        and config.head_width >= NARROWEST_HEAD
        and (config.positions, config.norm_place) == ("rotary", "pre")
        and len(_slow_columns(config)) >= FEWEST_SLOW_COLUMNS
        and config.norm != "none"
        and all([config.causal, config.residual, config.tied, config.final_norm])
        and all([config.attention_output, config.scale_scores])
        and not (config.encoder_layers or config.scale_embedding)
    )
    if not suits or block is Block:
        return suits
    # A block of the user's own may lack attention's matrices, or have frozen them.
    for name in ("decoder.0", f"decoder.{config.layers - 1}"):
        needed = Block(name, config, False).attention.parameters()
        trainable = [x for x in block(name, config, False).parameters() if x.trainable]
        if not set(needed) <= set(trainable):
            return False
    return True


def circuit(config: Config) -> dict[str, Array]:
    """The circuit's own weights, by parameter. It uses head 0 of the first and last layers."""
    width, head, half = config.width, config.head_width, config.head_width // 2
    shapes = {"queries": config.heads, "keys": config.kv_heads, "values": config.kv_heads}
    first, last = (
        {name: np.zeros((width, heads * head), np.float32) for name, heads in shapes.items()}
        | {"output": np.zeros((config.heads * head, width), np.float32)}
        for _ in range(2)
    )
    embedding = np.zeros((config.vocabulary, width), np.float32)
    embedding[:, 0] = CONSTANT * EMBEDDING_SPREAD * math.sqrt(width)

    frequencies, slow = _frequencies(config), _slow_columns(config)
    copied = np.arange(len(slow))
    token, previous = 1 + copied, width - len(slow) + copied  # columns of the residual stream

    # The previous-token head. Its query and key are constants, so RoPE alone decides the score:
    # Σ cos(θ · (distance − 1)), over the fast frequencies θ.
    fast = np.flatnonzero(frequencies > 0.05)
    angles = frequencies[fast]
    size = math.sqrt(PREVIOUS_MARGIN / (1 - np.cos(angles)).sum() * math.sqrt(head))
    size /= CONSTANT * math.sqrt(width)  # about the constant's value after the norm
    first["queries"][0, fast] = size
    first["keys"][0, fast] = size * np.cos(angles)  # the query, turned on by one position
    first["keys"][0, fast + half] = size * np.sin(angles)
    first["values"][token, copied], first["output"][copied, previous] = 0.5, 2 * EMBEDDING_SPREAD

    # The induction head. It looks for a key whose previous token is the query's own, in columns
    # that RoPE hardly turns, and adds that key's token to the stream.
    size = math.sqrt(MATCH_SCORE * math.sqrt(head) / len(slow))
    last["queries"][token, slow] = last["keys"][previous, slow] = size
    columns = np.arange(min(head, width - len(slow) - 1))
    last["values"][1 + columns, columns] = 0.5
    last["output"][columns, 1 + columns] = 2 * EMBEDDING_SPREAD

    return {"embedding.weight": embedding} | {
        f"decoder.{layer}.attention.{name}.weight": matrix
        for layer, matrices in ((0, first), (config.layers - 1, last))
        for name, matrix in matrices.items()
    }


def as_prior(model: Transformer) -> Weights:
    """The circuit alone, with every other weight 0. Weight decay pulls toward this."""
    weights = Weights(model.parameters()).trainable()
    for name, array in circuit(model.config).items():
        weights[name][...] = array
    return weights


def install(weights: Weights, config: Config) -> None:
    """Write the circuit into random initial weights."""
    embedding = weights["embedding.weight"]
    embedding *= EMBEDDING_SPREAD / embedding.std()
    embedding[:, 0] = embedding[:, -len(_slow_columns(config)) :] = 0
    weights["decoder.final_norm.gain"][...] = 1.7 / math.sqrt(config.width)  # keeps logits small
    for name, array in circuit(config).items():
        if name.endswith(("queries.weight", "keys.weight", "values.weight")):
            weights[name][:, : config.head_width] = 0
        weights[name][...] += array


def _frequencies(config: Config) -> Array:
    half = config.head_width // 2
    frequencies: Array = config.position_base ** (-np.arange(half) / half)
    return frequencies


def _slow_columns(config: Config) -> Array:
    """A head's columns that RoPE turns by less than 1.5 radians over the whole context."""
    half = config.head_width // 2
    count = int((_frequencies(config) * config.context < 1.5).sum())
    pairs = np.arange(half - max(1, min(count, config.width // 6)), half)
    return np.concatenate([pairs, pairs + half])
