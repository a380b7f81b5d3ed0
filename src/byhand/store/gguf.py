"""Write a GGUF file, for llama.cpp and the programs built on it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from byhand import seal
from byhand.arrays import Array
from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.rope_scaling import frequency_factors, yarn_amplitude
from byhand.settings import given
from byhand.store.folder import SavedModel
from byhand.store.generation import GenerationDefaults
from byhand.store.huggingface.arrays import by_their_name, their_arrays
from byhand.store.huggingface.families import Family

# llama.cpp knows only certain ways to cut text into words, each by a name.
SPLITTERS = {("ByteLevel",): "gpt-2", ("Digits", "ByteLevel"): "smollm"}
Q8_BLOCK = 32  # weights that share a scale. A matrix with other rows stays in float32.


def write(family: Family, saved: SavedModel, int8: bool, path: Path) -> None:
    """The model's config must be the one that `counterpart` gave."""
    try:
        import gguf
    except ImportError as error:
        raise ByhandError("GGUF needs one more package: pip install gguf") from error
    config, kind, theirs = saved.config, family.model_type, family.llama_cpp
    assert theirs
    if config.activation != theirs.activation:
        raise ByhandError(
            f"llama.cpp has no exact counterpart of this model, because of --activation "
            f"{config.activation}. Its {kind} architecture needs {theirs.activation}."
        )
    if config.sliding_window:
        raise ByhandError(f"llama.cpp has no sliding window for {kind}. Use --format hf.")
    writer = gguf.GGUFWriter(path, kind)
    writer.add_string(seal.GGUF_KEY, seal.GGUF_VALUE)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0 if int8 else gguf.LlamaFileType.ALL_F32)
    if int8:
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_architecture(writer, config)
    _add_sampling(writer, saved.generation)
    _add_tokenizer(writer, saved.tokenizer)
    architecture = {name: x for x, name in gguf.MODEL_ARCH_NAMES.items()}[kind]
    names = gguf.get_tensor_name_map(architecture, config.layers)
    parameters = by_their_name(family, saved.weights.parameters)
    for name, array in their_arrays(family, config.heads, saved.weights).items():
        if not family.transposed and parameters[name][0].role in ("matrix", "projection"):
            array = array.T
        if theirs.pairs_neighbours and name.split(".")[-2] in ("q_proj", "k_proj"):
            array = _in_neighbouring_pairs(array, config.head_width)
        stored = gguf.GGMLQuantizationType.F32
        if int8 and parameters[name][0].in_products and array.shape[1] % Q8_BLOCK == 0:
            stored = gguf.GGMLQuantizationType.Q8_0
            array = gguf.quantize(np.ascontiguousarray(array), stored)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")) or name, array, None, stored)
    if config.rope_type == "yarn":
        _add_yarn(writer, config)
    elif config.rope_type == "linear":
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(config.rope_factor)
    elif config.rope_type == "llama3":
        if not theirs.has_llama3_rope:
            raise ByhandError(f"llama.cpp has no Llama 3 RoPE scaling for {kind}. Use --format hf.")
        writer.add_tensor("rope_freqs.weight", 1 / np.array(frequency_factors(config), np.float32))
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _in_neighbouring_pairs(rows: Array, head_width: int) -> Array:
    """Our RoPE pairs output i of a head with i + half. llama.cpp pairs 2i with 2i + 1."""
    halves = rows.reshape(-1, 2, head_width // 2, *rows.shape[1:])
    return halves.swapaxes(1, 2).reshape(rows.shape)


def _add_architecture(writer: Any, config: Config) -> None:
    writer.add_block_count(config.layers)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.width)
    writer.add_feed_forward_length(config.feed_forward)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_width)
    writer.add_value_length(config.head_width)
    if config.norm == "layer":
        writer.add_layer_norm_eps(config.norm_epsilon)
    else:
        writer.add_layer_norm_rms_eps(config.norm_epsilon)
        writer.add_rope_dimension_count(config.head_width)
        writer.add_rope_freq_base(config.position_base)


def _add_yarn(writer: Any, config: Config) -> None:
    from gguf import RopeScalingType

    if (config.rope_truncate, config.rope_beta_slow, config.rope_beta_fast) != (True, 1, 32):
        raise ByhandError("llama.cpp has YaRN only with its usual settings. Use --format hf.")
    writer.add_rope_scaling_type(RopeScalingType.YARN)
    writer.add_rope_scaling_factor(config.rope_factor)
    writer.add_rope_scaling_orig_ctx_len(config.rope_original_context)
    writer.add_rope_scaling_attn_factors(config.rope_amplitude / yarn_amplitude(config.rope_factor))


def _add_sampling(writer: Any, defaults: GenerationDefaults) -> None:
    names = {"temperature": "temp", "repetition_penalty": "penalty_repeat"}
    for name, value in given(defaults).items():
        if name != "max_tokens":
            add = writer.add_int32 if name == "top_k" else writer.add_float32
            add(f"general.sampling.{names.get(name, name)}", value)


def _add_tokenizer(writer: Any, tokenizer: Tokenizer) -> None:
    from gguf import TokenType

    if tokenizer.kind != "bpe":
        raise ByhandError(
            f"llama.cpp has no counterpart of --tokenizer {tokenizer.kind}. It needs bpe."
        )
    description = json.loads(tokenizer.vocabulary.to_json())
    splitter = description["pre_tokenizer"] or {"type": None}
    stages = splitter.get("pretokenizers", [splitter])
    name = SPLITTERS.get(tuple(stage["type"] for stage in stages))
    if not name or stages[-1]["add_prefix_space"]:
        raise ByhandError(
            "byhand cannot describe this model's tokenizer to llama.cpp. Use --format hf, and "
            "then llama.cpp's convert_hf_to_gguf.py."
        )
    tokens = list(tokenizer.vocabulary.tokens)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [TokenType.CONTROL if token in tokenizer.special else TokenType.NORMAL for token in tokens]
    )
    # It refuses an empty list of merges. These two tokens never meet inside a word.
    writer.add_token_merges(list(map(" ".join, description["model"]["merges"])) or ["a Ġ"])
    writer.add_bos_token_id(tokenizer.start)
    writer.add_eos_token_id(tokenizer.end)
    writer.add_add_bos_token(tokenizer.opens)
    if tokenizer.chat:
        writer.add_chat_template(tokenizer.chat)
