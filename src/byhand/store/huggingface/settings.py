"""Translate between a `transformers` config.json and a `Config`."""

import re
from dataclasses import asdict

from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.rope_scaling import yarn_amplitude
from byhand.settings import parse
from byhand.store.huggingface.families import FAMILIES, FULL, SLIDING, Family, Json, refuse

# Their `gelu` is the exact function, and ours is the approximation that GPT-2 uses.
ACTIVATIONS = {"relu": "relu", "relu2": "relu2", "silu": "silu"}
ACTIVATIONS |= {"gelu_new": "gelu", "gelu": "gelu_exact"}
SYNONYMS = {"swish": "silu", "gelu_python": "gelu"}
SYNONYMS |= {"gelu_pytorch_tanh": "gelu_new", "gelu_fast": "gelu_new"}

# For each `rope_type`, their settings and our names for them.
LINEAR = {"factor": "rope_factor"}
BLENDED = LINEAR | {"original_max_position_embeddings": "rope_original_context"}
ROPE_KEYS = {
    "default": {},
    "linear": LINEAR,
    "llama3": BLENDED | {"low_freq_factor": "rope_beta_slow", "high_freq_factor": "rope_beta_fast"},
    "yarn": BLENDED
    | {"beta_slow": "rope_beta_slow", "beta_fast": "rope_beta_fast"}
    | {"attention_factor": "rope_amplitude"},
}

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
            refuse("architectures", theirs["architectures"])
    ours = dict(family.design)
    for key, (name, default) in family.keys.items():
        value = left.pop(key, default)
        if name == "activation":
            value = ACTIVATIONS.get(SYNONYMS.get(value, value)) or refuse(key, value)
        if value is not None and ours.setdefault(name, value) != value:
            refuse(key, value)  # the encoder and the decoder differ
    if ours["positions"] == "rotary":
        ours |= _rope(family, left, ours["context"])
    ours |= _windows(family, left, ours["layers"], ours["context"])
    assumed = {"is_causal": True, **family.assumed}
    for key, value in left.items():
        if key in assumed:
            fine = value == assumed[key]
        else:
            fine = not value or key in family.ignored or HARMLESS.fullmatch(key)
        if not fine:
            refuse(key, value)
    if ours.get("head_size", 0) * ours["heads"] == ours["width"]:
        del ours["head_size"]
    following = {"kv_heads": ours["heads"], "feed_forward": 4 * ours["width"]}
    return family, parse(Config, following | ours)


def _rope(family: Family, left: Json, context: int) -> Json:
    """The RoPE settings, which it removes from `left`."""
    older, newer = left.pop("rope_scaling", None), left.pop("rope_parameters", None)
    key, rope = "rope_scaling" if older else "rope_parameters", dict(older or newer or {})
    kind = rope.pop("rope_type", rope.pop("type", "default"))
    if kind == "dynamic":  # it begins past the context, where we never read
        kind = "default"
    if kind not in ROPE_KEYS:
        refuse(key, kind)
    ours = {"rope_type": kind}
    if kind == "yarn":
        _complete_yarn(rope, context)
        ours["rope_truncate"] = bool(rope.pop("truncate", True))
    ours |= {name: rope.pop(theirs) for theirs, name in ROPE_KEYS[kind].items()}
    base, share = left.pop("rope_theta", 10_000.0), left.pop("partial_rotary_factor", 1)
    if family.rope_base_key != "rope_theta":
        base = left.pop(family.rope_base_key, 10_000.0)
    if family.rope_share_key:
        share = left.pop(*family.rope_share_key)
    ours["position_base"] = rope.pop("rope_theta", base)
    ours["rope_share"] = rope.pop("partial_rotary_factor", share)
    if ours["rope_share"] != 1 and not family.rope_share_key:
        refuse("partial_rotary_factor", ours["rope_share"])
    if unknown := rope.keys() - BLENDED.keys():
        refuse(f"{key}.{min(unknown)}", rope[min(unknown)])
    return ours


def _complete_yarn(rope: Json, context: int) -> None:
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


def _windows(family: Family, left: Json, layers: int, context: int) -> Json:
    """The settings of a sliding window, which it removes from `left`."""
    window, types = family.windows.read(left, layers)
    listed = left.pop("layer_types", None) or types  # it may repeat what the family implies
    if not set(listed) <= set(types) & {SLIDING, FULL}:
        refuse("layer_types", listed)
    if not 0 < window < context or SLIDING not in types:
        return {}
    pattern = "".join("S" if kind == SLIDING else "L" for kind in types)
    return {"sliding_window": window, "window_pattern": pattern if FULL in types else "S"}


def settings_for(family: Family, config: Config) -> Json:
    """The nearest that a family comes to a config. `config_from` tells whether it is exact."""
    activation = {ours: theirs for theirs, ours in ACTIVATIONS.items()}[config.activation]
    ours = asdict(config) | {"head_size": config.head_width, "activation": activation}
    theirs = {"model_type": family.model_type, "architectures": [family.class_name]}
    theirs |= {**family.assumed, **{key: ours[name] for key, (name, _) in family.keys.items()}}
    if family.design["positions"] == "rotary":
        theirs |= _rope_for(family, config)
    return theirs | family.windows.written(config)


def _rope_for(family: Family, config: Config) -> Json:
    theirs: Json = {family.rope_base_key: config.position_base}
    if family.rope_share_key:
        theirs[family.rope_share_key[0]] = config.rope_share
    if config.rope_type != "default":
        figures = {key: getattr(config, name) for key, name in ROPE_KEYS[config.rope_type].items()}
        theirs["rope_scaling"] = {"rope_type": config.rope_type, **figures}
        if config.rope_type == "yarn" and not config.rope_truncate:
            theirs["rope_scaling"]["truncate"] = False
    return theirs
