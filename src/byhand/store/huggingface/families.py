"""The `transformers` architectures that are configurations of our one model.

All that is particular to a family is in its entry here. No other file tells families apart.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from byhand.errors import ByhandError
from byhand.model.config import Config

Json = dict[str, Any]  # their config.json, whose keys differ from family to family

SLIDING, FULL = "sliding_attention", "full_attention"  # in `layer_types`


def refuse(key: str, value: object) -> NoReturn:
    raise ByhandError(f"It sets {key} to {json.dumps(value)}, which byhand does not implement.")


@dataclass(frozen=True)
class NoWindow:
    """How a family states its sliding window. This one has none."""

    def read(self, theirs: Json, layers: int) -> tuple[int, list[str]]:
        """The window, and the layers' types. It removes the keys that it reads."""
        return 0, [FULL]

    def written(self, config: Config) -> Json:
        return {}


class OneWindow(NoWindow):
    def read(self, theirs: Json, layers: int) -> tuple[int, list[str]]:
        window = theirs.pop("sliding_window", 4096)
        return (window, [SLIDING]) if window else (0, [FULL])

    def written(self, config: Config) -> Json:
        return {"sliding_window": config.sliding_window or None}


class WindowInSomeLayers(OneWindow):
    def read(self, theirs: Json, layers: int) -> tuple[int, list[str]]:
        window, _ = super().read(theirs, layers)
        first_sliding = theirs.pop("max_window_layers", 28)
        if not (theirs.pop("use_sliding_window", False) and window):
            return 0, [FULL]
        layers = min(layers, 10_000)  # a false config could claim billions
        usual = [FULL if layer < first_sliding else SLIDING for layer in range(layers)]
        return window, theirs.pop("layer_types", None) or usual

    def written(self, config: Config) -> Json:
        theirs = super().written(config)
        if config.sliding_window:
            layers = map(config.of_layer, range(config.layers))
            types = [SLIDING if layer.sliding_window else FULL for layer in layers]
            theirs |= {"use_sliding_window": True, "layer_types": types}
        return theirs


@dataclass(frozen=True)
class LlamaCpp:
    """How llama.cpp runs a family."""

    activation: str  # there, the architecture fixes it
    pairs_neighbours: bool = False  # its RoPE pairs column 2i with 2i + 1
    has_llama3_rope: bool = True


@dataclass(frozen=True, kw_only=True)
class Family:
    model_type: str
    class_name: str
    keys: Mapping[str, tuple[str, Any]]  # their setting: our name for it, and their default
    design: Mapping[str, Any]  # our settings that the architecture fixes
    assumed: Mapping[str, Any]  # their settings of which we implement only one value
    ignored: tuple[str, ...] = ()  # their settings that have no effect
    rope_base_key: str = "rope_theta"
    rope_share_key: tuple[str, float] | None = None  # and its default, if RoPE may turn a part
    windows: NoWindow = NoWindow()

    names: Mapping[str, str]  # substitutions, in order, from our parameters' names to theirs
    prefix: str = "model."  # of most names; some files leave it out
    transposed: bool = True  # their matrices are [outputs, inputs]
    output: str = "lm_head.weight"
    by_head: bool = False  # joined Q, K and V take turns, a head at a time
    absent: tuple[str, ...] = ()  # endings of our parameters that they lack, which are zeros

    heeds_tokenizer_class: bool = True  # if not, transformers takes tokenizer.json as it is
    llama_cpp: LlamaCpp | None = None  # None if byhand writes no GGUF of it


GPT2 = Family(
    model_type="gpt2",
    class_name="GPT2LMHeadModel",
    keys={
        "n_layer": ("layers", 12),
        "n_embd": ("width", 768),
        "n_head": ("heads", 12),
        "n_inner": ("feed_forward", None),
        "n_positions": ("context", 1024),
        "vocab_size": ("vocabulary", 50257),
        "activation_function": ("activation", "gelu_new"),
        "layer_norm_epsilon": ("norm_epsilon", 1e-5),
        "tie_word_embeddings": ("tied", True),
    },
    design={
        "positions": "learned",
        "norm": "layer",
        "attention_bias": True,
        "feed_forward_bias": True,
    },
    assumed={
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "add_cross_attention": False,
    },
    ignored=("n_ctx", "n_special", "predict_special_tokens", "reorder_and_upcast_attn"),
    names={
        r"^embedding": "wte",
        r"^decoder\.positions": "wpe",
        r"^decoder\.final_norm": "ln_f",
        r"^decoder": "h",
        r"attention\.norm": "ln_1",
        r"attention\.(queries|keys|values)": "attn.c_attn",  # the three, side by side
        r"attention\.output": "attn.c_proj",
        r"feed_forward\.norm": "ln_2",
        r"feed_forward\.hidden": "mlp.c_fc",
        r"feed_forward\.output": "mlp.c_proj",
    },
    prefix="transformer.",
    transposed=False,
    llama_cpp=LlamaCpp("gelu"),
)

_LLAMA_KEYS: dict[str, tuple[str, Any]] = {
    "num_hidden_layers": ("layers", 32),
    "hidden_size": ("width", 4096),
    "num_attention_heads": ("heads", 32),
    "num_key_value_heads": ("kv_heads", None),
    "head_dim": ("head_size", None),
    "intermediate_size": ("feed_forward", 11008),
    "max_position_embeddings": ("context", 2048),
    "vocab_size": ("vocabulary", 32000),
    "hidden_act": ("activation", "silu"),
    "rms_norm_eps": ("norm_epsilon", 1e-6),
    "tie_word_embeddings": ("tied", False),
}
_ATTENTION_BIAS = {"attention_bias": ("attention_bias", False)}

LLAMA = Family(
    model_type="llama",
    class_name="LlamaForCausalLM",
    keys=_LLAMA_KEYS | _ATTENTION_BIAS | {"mlp_bias": ("feed_forward_bias", False)},
    design={"positions": "rotary", "gated": True},
    assumed={},
    ignored=("is_llama_config", "pretraining_tp"),
    names={
        r"^embedding": "embed_tokens",
        r"^decoder\.final_norm": "norm",
        r"^decoder": "layers",
        r"attention\.norm": "input_layernorm",
        r"attention\.(q|k)\w+_norm": r"self_attn.\1_norm",
        r"attention\.(q|k|v|o)\w+": r"self_attn.\1_proj",
        r"feed_forward\.norm": "post_attention_layernorm",
        r"feed_forward\.gate": "mlp.gate_proj",
        r"feed_forward\.hidden": "mlp.up_proj",
        r"feed_forward\.output": "mlp.down_proj",
    },
    llama_cpp=LlamaCpp("silu", pairs_neighbours=True),
)

ARCEE = replace(
    LLAMA,
    model_type="arcee",
    class_name="ArceeForCausalLM",
    keys={**LLAMA.keys, "hidden_act": ("activation", "relu2")}
    | {"rms_norm_eps": ("norm_epsilon", 1e-5)},
    design={"positions": "rotary"},
    llama_cpp=LlamaCpp("relu2", pairs_neighbours=True),
)

MISTRAL = replace(
    LLAMA,
    model_type="mistral",
    class_name="MistralForCausalLM",
    keys=_LLAMA_KEYS | {"num_key_value_heads": ("kv_heads", 8)},
    windows=OneWindow(),
    heeds_tokenizer_class=False,
    llama_cpp=None,
)

QWEN2 = replace(
    LLAMA,
    model_type="qwen2",
    class_name="Qwen2ForCausalLM",
    keys=_LLAMA_KEYS,
    design={**LLAMA.design, "attention_bias": True},
    absent=("attention.output.bias",),
    windows=WindowInSomeLayers(),
    llama_cpp=None,
)

QWEN3 = replace(
    QWEN2,
    model_type="qwen3",
    class_name="Qwen3ForCausalLM",
    keys=_LLAMA_KEYS | _ATTENTION_BIAS | {"head_dim": ("head_size", 128)},
    design={**LLAMA.design, "qk_norm": True},
    absent=(),
    llama_cpp=LlamaCpp("silu", has_llama3_rope=False),
)

GPT_NEOX = Family(
    model_type="gpt_neox",
    class_name="GPTNeoXForCausalLM",
    keys={
        "num_hidden_layers": ("layers", 44),
        "hidden_size": ("width", 6144),
        "num_attention_heads": ("heads", 64),
        "intermediate_size": ("feed_forward", 24576),
        "max_position_embeddings": ("context", 2048),
        "vocab_size": ("vocabulary", 50432),
        "hidden_act": ("activation", "gelu"),
        "layer_norm_eps": ("norm_epsilon", 1e-5),
        "tie_word_embeddings": ("tied", False),
        "use_parallel_residual": ("parallel_residual", True),
        "attention_bias": ("attention_bias", True),
    },
    design={"positions": "rotary", "norm": "layer", "feed_forward_bias": True},
    assumed={},
    rope_base_key="rotary_emb_base",
    rope_share_key=("rotary_pct", 0.25),
    names={
        r"^embedding": "embed_in",
        r"^decoder\.final_norm": "final_layer_norm",
        r"^decoder": "layers",
        r"attention\.norm": "input_layernorm",
        r"attention\.(queries|keys|values)": "attention.query_key_value",
        r"attention\.output": "attention.dense",
        r"feed_forward\.norm": "post_attention_layernorm",
        r"feed_forward\.hidden": "mlp.dense_h_to_4h",
        r"feed_forward\.output": "mlp.dense_4h_to_h",
    },
    prefix="gpt_neox.",
    output="embed_out.weight",
    by_head=True,
)

PEGASUS = Family(
    model_type="pegasus",
    class_name="PegasusForConditionalGeneration",
    keys={
        "encoder_layers": ("encoder_layers", 12),
        "decoder_layers": ("layers", 12),
        "d_model": ("width", 1024),
        "encoder_attention_heads": ("heads", 16),
        "decoder_attention_heads": ("heads", 16),
        "encoder_ffn_dim": ("feed_forward", 4096),
        "decoder_ffn_dim": ("feed_forward", 4096),
        "max_position_embeddings": ("context", 1024),
        "vocab_size": ("vocabulary", 50265),
        "activation_function": ("activation", "gelu"),
        "scale_embedding": ("scale_embedding", False),
    },
    design={**GPT2.design, "norm_epsilon": 1e-5},  # its sinusoids are stored as a table
    assumed={
        "is_encoder_decoder": True,
        "tie_word_embeddings": True,
        "normalize_before": True,  # CTranslate2 reads these two
        "normalize_embedding": False,
    },
    names={
        r"^embedding": "shared",
        r"positions": "embed_positions",
        r"final_norm": "layer_norm",
        r"\.(\d+)\.": r".layers.\1.",
        r"cross_attention": "encoder_attn",
        r"attention": "self_attn",
        r"attn\.norm": "attn_layer_norm",
        r"attn\.(q|k|v|out)\w+": r"attn.\1_proj",
        r"feed_forward\.norm": "final_layer_norm",
        r"feed_forward\.hidden": "fc1",
        r"feed_forward\.output": "fc2",
    },
)

# An export takes the first that fits.
FAMILIES = {x.model_type: x for x in (LLAMA, ARCEE, QWEN3, GPT2, PEGASUS, MISTRAL, QWEN2, GPT_NEOX)}
