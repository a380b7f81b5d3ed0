"""A model file's weights: their names and shapes, and tidy numbers for those left out."""

import math
import re
import zlib
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import numpy as np

from byhand.arrays import Array, Parameter
from byhand.data.tokenizer import Tokenizer
from byhand.errors import suggestion
from byhand.model.config import Config
from byhand.model.transformer import Transformer
from byhand.store.model_file.document import Entry, Table

# The textbooks' names. Like any name with a *, each stands for that matrix in every layer.
SYMBOLS = {
    "X": "embedding.weight",
    "P": "*.positions.weight",
    "Q": "*.queries",
    "K": "*.keys",
    "V": "*.values",
    "W_Q": "*.queries.weight",
    "W_K": "*.keys.weight",
    "W_V": "*.values.weight",
    "W_O": "*attention.output.weight",
    "W_1": "*.hidden.weight",
    "b_1": "*.hidden.bias",
    "W_2": "*.feed_forward.output.weight",
    "b_2": "*.feed_forward.output.bias",
}
# The settings that give a model every weight that it can have.
EVERY_PART: dict[str, Any] = {
    **dict.fromkeys(["attention_bias", "feed_forward_bias", "gated", "qk_norm"], True),
    **dict.fromkeys(["final_norm", "attention_output", "output_layer"], True),
    **{"positions": "learned", "norm": "layer", "feed_forward": 1, "tied": False, "value_size": 0},
}


@lru_cache(4096)
def symbol_of(key: str) -> str | None:
    """W_Q may also be written Wq or W^Q."""
    bare = re.sub(r"[_^ ]", "", key).lower()
    return next((x for x in SYMBOLS if x.replace("_", "").lower() == bare), None)


def as_symbol(name: str) -> str:
    return next((symbol for symbol in SYMBOLS if stands_for(symbol, name)), name)


def stands_for(key: str, name: str) -> bool:
    """`key` is in the file, and `name` is a parameter's."""
    pattern = _pattern(key)
    return fnmatchcase(name, pattern) if "*" in pattern else name == pattern


def _pattern(key: str) -> str:
    return SYMBOLS[symbol] if (symbol := symbol_of(key)) else key


def key_for(table: Table, name: str) -> str | None:
    """The key that gives a parameter: the one that spells out most of its name."""
    keys = [key for key in table if stands_for(key, name)]
    keys.sort(key=lambda key: -len(_pattern(key).replace("*", "")))
    if len(keys) > 1 and _pattern(keys[0]) == _pattern(keys[1]):
        table[keys[1]].refuse(f"{keys[1]} and {keys[0]} are the same matrix.")
    return keys[0] if keys else None


def in_use(table: Table, config: Config) -> tuple[Table, list[str]]:
    """The table without the weights of parts that are switched off, and the keys of those."""
    whole = config if config.given_qkv else replace(config, **EVERY_PART)
    used, possible = ([p.name for p in Transformer(x).parameters()] for x in (config, whole))
    kept: Table = {}
    unused = []
    for key, entry in table.items():
        # The one stack of a model changes its name with the causal mask.
        name = key if config.encoder_layers else re.sub(r"^(en|de)coder\b", config.stack, key)
        if any(stands_for(name, x) for x in possible) and not any(
            stands_for(name, x) for x in used
        ):
            unused.append(key)
        elif kept.setdefault(name, entry) is not entry:
            entry.refuse(f"{name} is given twice.")
    return kept, unused


def written_weights(table: Table, parameters: list[Parameter]) -> dict[str, Array]:
    """The parameters that the file gives, by name."""
    keys = {p.name: key_for(table, p.name) for p in parameters}
    for key, entry in table.items():
        if key in keys.values():
            continue
        if any(stands_for(key, name) for name in keys):
            entry.refuse(f"{key} has no effect: all that it stands for is given by other names.")
        symbols = [x for x in SYMBOLS if any(stands_for(x, name) for name in keys)]
        entry.refuse(f"This model has no weight called {key}.{suggestion(key, [*keys, *symbols])}")
    return {p.name: _fitted(table[x], x, p) for p in parameters if (x := keys[p.name])}


def _fitted(entry: Entry, key: str, parameter: Parameter) -> Array:
    matrix, shape = entry.matrix(key), parameter.shape
    allowed = [shape] if len(shape) == 2 else [(1, *shape), (*shape, 1)]
    if matrix.shape not in allowed:
        found, wanted = (" × ".join(map(str, x)) for x in (matrix.shape, allowed[0]))
        advice = "It may be transposed. " if matrix.shape == shape[::-1] else ""
        entry.refuse(
            f"{key} is {found}, and must be {wanted}: {layout(parameter)}. {advice}"
            "Mend it, or delete it to have it drawn."
        )
    return matrix.reshape(shape)


def layout(parameter: Parameter) -> str:
    """What a parameter's rows and columns stand for."""
    if len(parameter.shape) == 1:
        return "one number for each column"
    if parameter.name.endswith("positions.weight"):
        return "a row for each position of the context, as long as the width"
    if parameter.role == "given":
        return "a row for each token, with the heads side by side"
    if parameter.role in ("embedding", "output"):
        return "a row for each token of the vocabulary, as long as the width"
    heads = re.search(r"\.(queries|keys|values)\.", parameter.name)
    side_by_side = ", with the heads side by side" if heads else ""
    return f"a row for each input and a column for each output{side_by_side}"


def row_tokens(parameter: Parameter, tokenizer: Tokenizer, source: Tokenizer | None) -> list[str]:
    """The token of each row, if the parameter has a row for each."""
    if parameter.role not in ("embedding", "output", "given") or "positions" in parameter.name:
        return []
    if source and parameter.name.endswith(("source_embedding.weight", "keys", "values")):
        tokenizer = source
    return list(map(tokenizer.label, range(len(tokenizer))))


def is_of_norm(name: str) -> bool:
    return "norm." in name


def tidy(parameter: Parameter, config: Config, seed: int) -> Array:
    """Tenths, or hundredths in a wide model, and never 0. A norm has gain 1 and bias 0.

    The name is part of the seed, so writing one weight leaves the others as they were.
    """
    if is_of_norm(parameter.name):
        return np.full(parameter.shape, float(parameter.role == "gain"))
    random = np.random.default_rng([seed, zlib.crc32(parameter.name.encode())])
    unit = 10 if config.width <= 16 else 100
    largest = max(1, int(unit * min(0.9, 2 / math.sqrt(config.width))))
    steps = random.integers(1, largest, parameter.shape, endpoint=True)
    return np.asarray(steps * random.choice([-1, 1], parameter.shape) / unit)
