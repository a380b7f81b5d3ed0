"""A model file's architecture: what it says, and what its matrices and vocabularies imply."""

from dataclasses import dataclass, fields
from typing import Literal

from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.size import count_parameters
from byhand.settings import Seed
from byhand.store.model_file import vocabularies, weights
from byhand.store.model_file.document import MISPLACED, Document, Table, check_keys, number, parsed

MOST_PARAMETERS = 250_000
MOST_LAYERS = 100
CONTEXT = 64

# What a file does not mention, its model does not have.
DEFAULTS: dict[str, object] = {
    "layers": 1,
    "heads": 1,
    "context": CONTEXT,
    "feed_forward": 0,
    "positions": "none",
    "norm": "none",
    "final_norm": False,
    "activation": "relu",
}
# With X, or with Q, K and V, it is attention and nothing else.
ATTENTION_ALONE = dict.fromkeys(["causal", "residual", "attention_output", "output_layer"], False)
GIVEN_QKV_KEYS = (
    *("given_qkv", "width", "heads", "kv_heads", "head_size", "value_size"),
    *("causal", "scale_scores"),
)
NO_KEYS = ("lora_rank", "vocabulary", "source_vocabulary")  # of Config's fields


@dataclass(frozen=True, kw_only=True)
class WeightSettings:
    """The keys of [model] that concern its weights."""

    seed: Seed = 0
    draw: Literal["tidy", "pytorch"] = "tidy"
    precision: Literal["float64", "float32"] = "float64"


WEIGHT_KEYS = [spec.name for spec in fields(WeightSettings)]


def architecture_of(document: Document, name: str) -> tuple[Config, Tokenizer, Tokenizer | None]:
    """The config, the tokenizer, and any that is for the source alone."""
    settings = _settings(document, name)
    tokenizer, source = _tokenizers(document, settings, name)
    tokens = tokenizer.ids.keys() | (source.ids if source else ())
    for entry in document["weights"].values():
        # Labels that are numbers, and no tokens, are a matrix's first column.
        if entry.labels and not any(number(x) is None or x in tokens for x in entry.labels):
            entry.refuse(MISPLACED)
    sizes = {"vocabulary": len(tokenizer), "source_vocabulary": len(source) if source else 0}
    config = parsed(Config, document["model"], ["about", *WEIGHT_KEYS], settings | sizes, name)
    _check_design(config, document, name)
    return config, tokenizer, source


def _key(table: Table, *symbols: str) -> str | None:
    """Of the first of these matrices that the file has, under any name."""
    for symbol in symbols:
        for key in table:
            if weights.symbol_of(key) == symbol or weights.stands_for(symbol, key):
                return key
    return None


def _shape(table: Table, *symbols: str) -> tuple[int, ...] | None:
    return table[key].matrix(key).shape if (key := _key(table, *symbols)) else None


def _input_shape(table: Table, given_qkv: object) -> tuple[int, ...] | None:
    """Tokens × width, if the file has the matrices that the model starts from."""
    return _shape(table, "Q", "K", "V") if given_qkv else _shape(table, "X")


def _settings(document: Document, name: str) -> dict[str, object]:
    """The architecture, as far as the file implies it without saying."""
    table, matrices = document["model"], document["weights"]
    known = [spec.name for spec in fields(Config) if spec.name not in NO_KEYS]
    check_keys(table, ["about", *known, *WEIGHT_KEYS])
    said = {key: entry.setting() for key, entry in table.items() if key != "about"}
    symbols, settings = set(map(weights.symbol_of, matrices)), dict(DEFAULTS)
    if given := said.get("given_qkv", bool(symbols & {"Q", "K", "V"})):
        settings |= ATTENTION_ALONE | {"given_qkv": True}
    elif "X" in symbols:
        settings |= ATTENTION_ALONE | {"attention_output": "W_O" in symbols}
    if "P" in symbols and not given:
        settings["positions"] = "learned"

    def count(key: str, otherwise: int) -> int:
        value = said.get(key)  # one that is no count is refused later, in `parsed`
        return value if isinstance(value, int) and value > 0 else otherwise

    heads = count("heads", 1)
    settings["kv_heads"] = heads
    if said.get("layers") == 0:
        table["layers"].refuse(
            "A model has a layer at least. For an encoder alone, set causal = false."
        )
    if shape := _input_shape(matrices, given):
        settings["width"] = shape[1]
    elif shape := _shape(matrices, "W_Q", "W_K", "W_V"):
        settings["width"] = shape[0]
    elif "width" not in table:
        raise ByhandError(f"{name}: Give the model's width, the numbers in each token's vector.")
    if not (settings | said).get("output_layer", True):
        kv_heads = count("kv_heads", heads)
        settings["head_size"] = _head_width(matrices, heads, "Q") or _head_width(
            matrices, kv_heads, "K"
        )
        settings["value_size"] = _head_width(matrices, kv_heads, "V")
        if shape := _shape(matrices, "X", "Q"):
            settings["context"] = max(shape[0], CONTEXT)
    if shape := _shape(matrices, "P"):
        settings["context"] = shape[0]
    return settings


def _head_width(table: Table, heads: int, letter: str) -> int:
    """The columns that one head has of Q or W_Q, for instance. 0 if the file has neither."""
    if not (key := _key(table, letter, f"W_{letter}")):
        return 0
    if (columns := len(table[key].rows[0])) % heads:
        table[key].refuse(f"The {columns} columns of {key} do not divide among {heads} heads.")
    return columns // heads


def _tokenizers(
    document: Document, settings: dict[str, object], name: str
) -> tuple[Tokenizer, Tokenizer | None]:
    """Rows that have no words are numbered."""

    def numbered(letter: str, count: int) -> Tokenizer:
        tokens = [f"{letter}{n}" for n in range(1, count + 1)]
        return vocabularies.listed(tokens, vocabularies.Rules(), None, None)

    matrices, given = document["weights"], settings.get("given_qkv")
    if document["vocabulary"]:
        tokenizer = vocabularies.tokenizer_of(document["vocabulary"])
    elif shape := _input_shape(matrices, given):
        tokenizer = numbered("q" if given else "x", shape[0])
    else:
        raise ByhandError(f"{name}: List the model's words, as tokens under vocabulary.")
    if document["source_vocabulary"]:
        return tokenizer, vocabularies.tokenizer_of(document["source_vocabulary"])
    keys = _shape(matrices, "K", "V") if given else None
    if keys and not (document["vocabulary"] and keys[0] == len(tokenizer)):
        return tokenizer, numbered("k", keys[0])
    return tokenizer, None


def _check_design(config: Config, document: Document, name: str) -> None:
    table, source = document["model"], document["source_vocabulary"]
    if max(config.layers, config.encoder_layers) > MOST_LAYERS:
        raise ByhandError(f"{name}: A model file has at most {MOST_LAYERS} layers in a stack.")
    check_size(count_parameters(config), name)
    if source and not (config.encoder_layers or config.given_qkv):
        next(iter(source.values())).refuse(
            "A second vocabulary is for a translator. Set encoder_layers, or delete it."
        )
    for key in ("start", "end") if source else ():
        if key in source:
            source[key].refuse(f"The encoder reads the words alone, with no {key} token.")
    if not config.given_qkv:
        return
    architecture = {spec.name for spec in fields(Config)}
    for key in architecture.intersection(table).difference(GIVEN_QKV_KEYS):
        table[key].refuse(f"{key} does not apply when Q, K and V are given. Delete it.")
    if config.causal and config.source_vocabulary not in (0, config.vocabulary):
        table["causal"].refuse("The causal mask needs as many queries as keys.")
    for entry in document["example"].values():
        entry.refuse("Q, K and V are the example, so there is no text. Delete it.")


def check_size(parameters: int, name: str) -> None:
    if parameters > MOST_PARAMETERS:
        raise ByhandError(
            f"{name} has {parameters:,} parameters, and a model file holds at most "
            f"{MOST_PARAMETERS:,}. A larger model is kept as a folder."
        )
