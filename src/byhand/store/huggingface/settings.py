"""Translate between a `transformers` config.json and a `Config`."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, NoReturn

from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.settings import parse
from byhand.store.huggingface.families import FAMILIES, Family

Json = dict[str, Any]

# Their `gelu` is the exact function, and ours is the approximation that GPT-2 uses.
ACTIVATIONS = {"relu": "relu", "relu2": "relu2", "silu": "silu"}
ACTIVATIONS |= {"gelu_new": "gelu", "gelu": "gelu_exact"}
SYNONYMS = {"swish": "silu", "gelu_python": "gelu"}
SYNONYMS |= {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new"}
LAYER_TYPES = {"sliding_attention": "S", "full_attention": "L"}

LLAMA3 = {
    "factor": "stretch",
    "original_max_position_embeddings": "stretch_context",
    "low_freq_factor": "stretch_below",
    "high_freq_factor": "stretch_above",
}
YARN = {
    "factor": "stretch",
    "original_max_position_embeddings": "stretch_context",
    "beta_slow": "stretch_below",
    "beta_fast": "stretch_above",
    "attention_factor": "rope_amplitude",
}
# Dynamic RoPE scaling begins past the context, where we never read.
ROPE_SCALINGS = {"default": {}, "dynamic": {}, "linear": {"factor": "stretch"}, "llama3": LLAMA3}
ROPE_SCALINGS["yarn"] = YARN

# Settings that leave the logits as they are: notes, and advice on training and sampling.
HARMLESS = re.compile(
    r"_.*|.*drop.*|.*_version|.*_token_id|summary_.*|output_.*|unsloth.*|transformers\.js_config"
    r"|architectures|model_type|byhand|(torch_)?dtype|use_cache|return_dict|init(ializer_range|_std)"
    r"|id2label|label2id|num_labels|task_specific_params|gradient_checkpointing|tokenizer_class"
    r"|chunk_size_feed_forward|max_sequence_length|is_decoder|attn_implementation|use_flash_att.*"
    r"|do_sample|temperature|top_[kp]|typical_p|m(ax|in)_length|early_stopping|.*_penalty"
    r"|num_(beams|beam_groups|return_sequences)|no_repeat_ngram_size"
)


def config_from(theirs: Json) -> tuple[Family, Config]:
    """Refuses, by name, whatever we do not implement."""
    kind = theirs.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        classes = ", ".join(map(str, theirs.get("architectures") or []))
        named = f"{kind} ({classes})" if classes else kind
        raise ByhandError(
            f"Its architecture, {named}, is not one that byhand implements. "
            f"Those are {', '.join(sorted(FAMILIES))}."
        )
    family, left = FAMILIES[kind], dict(theirs)
    for name in theirs.get("architectures") or []:  # with a tied output, the bare stack will do
        if name.lower() != family.class_name.lower() and not name.endswith("Model"):
            _refuse("architectures", theirs["architectures"])
    ours = dict(family.design)
    for key, (name, default) in family.keys.items():
        value = left.pop(key, default)
        if name == "activation":
            value = ACTIVATIONS.get(SYNONYMS.get(value, value)) or _refuse(key, value)
        if value is not None and ours.setdefault(name, value) != value:
            _refuse(key, value)  # the encoder and the decoder differ
    if ours["positions"] == "rotary":
        ours |= _rope(kind, left, ours["context"])
    ours |= _windows(kind, left, ours["layers"], ours["context"])
    assumed = {"is_causal": True, **family.assumed}
    for key, value in left.items():
        if key in assumed:
            fine = value == assumed[key]
        else:
            fine = not value or key in family.ignored or HARMLESS.fullmatch(key)
        if not fine:
            _refuse(key, value)
    if ours.get("head_size", 0) * ours["heads"] == ours["width"]:
        del ours["head_size"]
    following = {"kv_heads": ours["heads"], "feed_forward": 4 * ours["width"]}
    return family, parse(Config, following | ours)


def _rope(family: str, left: Json, context: int) -> Json:
    """The RoPE settings, which it removes from `left`."""
    older, newer = left.pop("rope_scaling", None), left.pop("rope_parameters", None)
    key, rope = "rope_scaling" if older else "rope_parameters", dict(older or newer or {})
    kind = rope.pop("rope_type", rope.pop("type", "default"))
    if kind not in ROPE_SCALINGS:
        _refuse(key, kind)
    ours = _yarn(rope, context) if kind == "yarn" else {}
    ours |= {name: rope.pop(theirs) for theirs, name in ROPE_SCALINGS[kind].items()}
    base, share = left.pop("rope_theta", 10_000.0), left.pop("partial_rotary_factor", 1)
    if family == "gpt_neox":  # it has names of its own
        base, share = left.pop("rotary_emb_base", 10_000.0), left.pop("rotary_pct", 0.25)
    ours["position_base"] = rope.pop("rope_theta", base)
    ours["rope_share"] = rope.pop("partial_rotary_factor", share)
    if ours["rope_share"] != 1 and family != "gpt_neox":
        _refuse("partial_rotary_factor", ours["rope_share"])
    if unknown := rope.keys() - {"factor", "original_max_position_embeddings"}:
        _refuse(f"{key}.{min(unknown)}", rope[min(unknown)])
    return ours


def _yarn(rope: Json, context: int) -> Json:
    """Fills in the settings that `rope` leaves out, as transformers does."""
    original = rope.setdefault("original_max_position_embeddings", context)
    factor = rope["factor"] = rope.get("factor") or context / original
    rope["beta_slow"], rope["beta_fast"] = rope.get("beta_slow") or 1, rope.get("beta_fast") or 32
    above, below = rope.pop("mscale", None), rope.pop("mscale_all_dim", None)
    if rope.get("attention_factor") is None:
        rope["attention_factor"] = yarn_amplitude(factor)
        if above and below:
            rope["attention_factor"] = yarn_amplitude(factor, above) / yarn_amplitude(factor, below)
    rope.pop("finetuned", None)  # a note
    return {"stretch_blend": "yarn" if rope.pop("truncate", True) else "yarn-unrounded"}


def yarn_amplitude(factor: float, scale: float = 1) -> float:
    return 1 + 0.1 * scale * math.log(max(factor, 1))


def _windows(family: str, left: Json, layers: int, context: int) -> Json:
    """The settings of a sliding window, which it removes from `left`."""
    types, window, pattern = left.pop("layer_types", None) or [], 0, "S"
    if family in ("mistral", "qwen2", "qwen3"):
        window = left.pop("sliding_window", 4096) or 0
    if family in ("qwen2", "qwen3"):
        window = window if left.pop("use_sliding_window", False) else 0
        full = min(left.pop("max_window_layers", 28), layers, 10_000)
        pattern = "".join(LAYER_TYPES.get(x, "?") for x in types)
        pattern = pattern or "L" * full + "S" * (min(layers, 10_000) - full)
    if not set(types) <= (LAYER_TYPES.keys() if window else {"full_attention"}):
        _refuse("layer_types", types)
    if family == "mistral" and window and "full_attention" in types:
        _refuse("layer_types", types)  # transformers takes such a model for another family
    if not 0 < window < context or "S" not in pattern:
        return {}
    return {"sliding_window": window, "window_pattern": pattern if "L" in pattern else "S"}


def _refuse(key: str, value: Any) -> NoReturn:
    raise ByhandError(f"It sets {key} to {json.dumps(value)}, which byhand does not implement.")


def settings_for(kind: str, config: Config) -> Json:
    """The nearest that a family comes to a config. `config_from` tells whether it is exact."""
    family = FAMILIES[kind]
    activation = {ours: theirs for theirs, ours in ACTIVATIONS.items()}[config.activation]
    ours: Mapping[str, Any] = asdict(config) | {
        "head_size": config.head_width,
        "activation": activation,
    }
    theirs = {"model_type": kind, "architectures": [family.class_name], **family.assumed}
    theirs |= {key: ours[name] for key, (name, _) in family.keys.items()}
    if family.design["positions"] == "rotary":
        theirs["rotary_emb_base" if kind == "gpt_neox" else "rope_theta"] = config.position_base
        if config.stretch:
            scaling = config.stretch_blend.partition("-")[0] if config.stretch_context else "linear"
            figures = {key: ours[name] for key, name in ROPE_SCALINGS[scaling].items()}
            theirs["rope_scaling"] = {"rope_type": scaling, **figures}
            if config.stretch_blend == "yarn-unrounded":
                theirs["rope_scaling"]["truncate"] = False
    if kind == "gpt_neox":
        theirs["rotary_pct"] = config.rope_share
    if kind in ("mistral", "qwen2", "qwen3"):
        theirs["sliding_window"] = config.sliding_window or None
    if kind in ("qwen2", "qwen3") and config.sliding_window:
        sliding, full = LAYER_TYPES
        layers = map(config.of_layer, range(config.layers))
        types = [sliding if layer.sliding_window else full for layer in layers]
        theirs |= {"use_sliding_window": True, "layer_types": types}
    return theirs
