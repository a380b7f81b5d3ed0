"""Write a LoRA adapter in the format of Hugging Face's PEFT."""

from functools import partial
from pathlib import PureWindowsPath

import numpy as np

from byhand.arrays import Array
from byhand.model import lora
from byhand.store import atomic, tensors
from byhand.store.base import is_hub_id
from byhand.store.folder import SavedModel, json_bytes
from byhand.store.huggingface.arrays import by_their_name, joined
from byhand.store.huggingface.families import Family
from byhand.store.huggingface.framing import tokenizer_files

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def files(family: Family, saved: SavedModel) -> atomic.Files:
    assert saved.base
    weights, rank = saved.weights, saved.config.lora_rank
    matrices = [x for x in weights.parameters if x.name.removesuffix("weight") + lora.A in weights]
    arrays, ranks = {}, {}
    for name, parts in by_their_name(family, matrices).items():
        layers, module = [x.name.removesuffix("weight") for x in parts], name.rpartition(".")[0]
        # Where they join matrices, as GPT-2 does Q, K and V, the ranks add up.
        a = np.concatenate([weights[layer + lora.A] for layer in layers], axis=1)
        b = _block_diagonal([weights[layer + lora.B] for layer in layers])
        b = joined(family, saved.config.heads, np.split(b, len(parts), axis=1))
        arrays[f"base_model.model.{module}.lora_A.weight"] = a.T
        arrays[f"base_model.model.{module}.lora_B.weight"] = b.T
        ranks[module.rpartition(".")[2]] = len(b)
    larger = {module: size for module, size in ranks.items() if size != rank}
    base = saved.base.id
    settings = {
        "peft_type": "LORA",
        "task_type": "SEQ_2_SEQ_LM" if saved.config.encoder_layers else "CAUSAL_LM",
        "base_model_name_or_path": base if is_hub_id(base) else PureWindowsPath(base).name,
        "target_modules": sorted(ranks),
        "r": rank,
        "lora_alpha": rank,
        "rank_pattern": larger,
        "alpha_pattern": larger,
        "fan_in_fan_out": not family.transposed,
        "inference_mode": True,
    }
    return {
        CONFIG: json_bytes(settings),
        WEIGHTS: partial(tensors.write, arrays, format="pt"),
        **tokenizer_files(saved.kind),  # the base's would not frame a prompt as the adapter learned
    }


def _block_diagonal(blocks: list[Array]) -> Array:
    rows = [
        [block if i == j else np.zeros_like(block) for j, block in enumerate(blocks)]
        for i in range(len(blocks))
    ]
    return np.block(rows)
