"""Write a folder that stock `transformers` loads."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import tokenizers
from tokenizers import normalizers, processors

from byhand.data.tokenizer import PAD, Tokenizer
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.settings import flag
from byhand.store import atomic, tensors
from byhand.store.folder import CONFIG, TOKENIZER, WEIGHTS, SavedModel, json_bytes
from byhand.store.huggingface.arrays import their_arrays
from byhand.store.huggingface.families import FAMILIES
from byhand.store.huggingface.reading import GENERATION, TOKENIZER_CONFIG
from byhand.store.huggingface.settings import Json, config_from, settings_for

FILES = (CONFIG, GENERATION, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS)
CHECKSUM = "_byhand_checksum"  # a key of config.json


def counterpart(config: Config, kinds: Iterable[str], program: str) -> tuple[str, Config]:
    """The first of these families that can compute the same logits, and its config."""
    if not config.feed_forward:
        raise ByhandError(f"{program} has no counterpart of a model with --feed-forward 0.")
    fitting = {}
    for kind in kinds:
        if ("encoder_layers" in FAMILIES[kind].keys) == (config.encoder_layers > 0):
            try:
                fitting[kind] = config_from(settings_for(kind, config))[1]
            except ByhandError:  # heads of an odd width, for a family that rotates them
                continue
    if not fitting:
        raise ByhandError(f"{program} has no counterpart of a translator (--encoder-layers).")
    kind = min(fitting, key=lambda kind: len(_obstacles(config, fitting[kind])))
    if obstacles := _obstacles(config, fitting[kind]):
        has, needs = (
            " ".join(_as_flag(name, getattr(side, name)) for name in obstacles)
            for side in (config, fitting[kind])
        )
        raise ByhandError(
            f"{program} has no exact counterpart of this model, because of {has}. "
            f"The nearest one there needs {needs}."
        )
    return kind, fitting[kind]


def _obstacles(ours: Config, theirs: Config) -> list[str]:
    """The settings that differ. But a bias can be zeros, and sinusoids can be a table."""
    if theirs.positions == "learned" and ours.positions in ("learned", "sinusoidal"):
        ours = replace(ours, positions="learned", position_base=theirs.position_base)
    differing = [name for name, value in asdict(theirs).items() if value != getattr(ours, name)]
    return [name for name in differing if not (name.endswith("_bias") and getattr(theirs, name))]


def _as_flag(name: str, value: object) -> str:
    return flag(name, value) if isinstance(value, bool) else f"{flag(name)} {value}"


def write(folder: atomic.Cleared, kind: str, saved: SavedModel) -> None:
    """The model's config must be the one that `counterpart` gave."""
    for name, array in saved.weights.items():
        if name.endswith(FAMILIES[kind].absent) and array.any():
            raise ByhandError(
                f"With a sliding window this model must be a {kind}, which has no place for "
                f"{name}. Train with --lora, which leaves the biases as they are."
            )
    tokenizer, translates = saved.tokenizer, saved.config.encoder_layers > 0
    # CTranslate2 starts a translation with the padding token.
    pad = tokenizer.start if translates else tokenizer.ids.get(PAD, tokenizer.end)
    ends = tokenizer.ends if len(tokenizer.ends) > 1 else tokenizer.end
    ids: Json = {"bos_token_id": tokenizer.start, "eos_token_id": ends, "pad_token_id": pad}
    if translates:
        ids |= {"decoder_start_token_id": tokenizer.start, "forced_eos_token_id": None}
    settings = settings_for(kind, saved.config) | ids
    settings |= {"dtype": "float32", "byhand": tokenizer.framing.to_json()}
    arrays = their_arrays(FAMILIES[kind], saved.config.heads, saved.weights)

    advice = saved.generation.for_transformers()
    if translates:
        advice["max_length"] = saved.config.context

    def write_config(path: Path) -> None:
        checked = settings | {CHECKSUM: _checksum(path.parent, settings)}
        atomic.write_synced(path, json_bytes(checked))

    files: atomic.Files = {
        GENERATION: json_bytes(ids | advice),
        TOKENIZER: _standing_alone(tokenizer, translates).to_str().encode(),
        TOKENIZER_CONFIG: json_bytes(_tokenizer_settings(saved, pad)),
        WEIGHTS: partial(tensors.write, arrays, format="pt"),
        CONFIG: write_config,  # last, because its checksum covers the others
    }
    atomic.write_all(folder, files, FILES)


def is_unchanged_export(folder: Path) -> bool:
    """Whether the files that `write` would replace are as it left them."""
    try:
        settings = dict(json.loads(atomic.read(folder, CONFIG, Path.read_bytes)))
        return bool(settings.pop(CHECKSUM) == _checksum(folder, settings))
    except (OSError, ValueError, TypeError, KeyError):
        return False


def _checksum(folder: Path, settings: Json) -> str:
    digest = hashlib.sha256(json_bytes(settings))
    for name in FILES[1:]:
        with atomic.read(folder, name, lambda path: path.open("rb")) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()


def _standing_alone(tokenizer: Tokenizer, translates: bool) -> tokenizers.Tokenizer:
    """A tokenizer that does by itself what byhand does around it."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.vocabulary.to_json())
    if not tokenizer.pretrained and not backend.normalizer:
        cleaning = [normalizers.Replace("\r\n", "\n"), normalizers.NFC()]
        backend.normalizer = normalizers.Sequence(cleaning)
    if tokenizer.lines:
        id = tokenizer.end if translates else tokenizer.start
        token = backend.id_to_token(id)
        pieces = ["$A", token] if translates else [token, "$A"]
        backend.post_processor = processors.TemplateProcessing(pieces, None, [(token, id)])
    return backend


def _tokenizer_settings(saved: SavedModel, pad: int) -> Json:
    tokenizer, tokens = saved.tokenizer, saved.tokenizer.vocabulary.tokens
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": saved.config.context,
        "clean_up_tokenization_spaces": False,
        # Text that spells <eos> stays text, unless a chat template has to spell it.
        "split_special_tokens": not (tokenizer.pretrained or tokenizer.chat),
        "chat_template": tokenizer.chat,
    }
    # Naming a token here makes it special, so a start token that is a line break goes unnamed.
    roles = {"bos": tokenizer.start, "eos": tokenizer.end, "pad": pad}
    roles["unk"] = tokenizer.ids.get(PAD, tokenizer.end)  # CTranslate2 insists on one
    return settings | {
        f"{x}_token": tokens[id] for x, id in roles.items() if tokens[id] in tokenizer.special
    }
