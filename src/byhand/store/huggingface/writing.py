"""Write a folder that stock `transformers` loads."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial

from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.settings import flag
from byhand.store import atomic, tensors
from byhand.store.folder import CONFIG, WEIGHTS, SavedModel, json_bytes
from byhand.store.huggingface.arrays import CLASSIFIER_HEAD, their_arrays
from byhand.store.huggingface.families import Family, Json
from byhand.store.huggingface.framing import pad_id, tokenizer_files
from byhand.store.huggingface.reading import GENERATION
from byhand.store.huggingface.settings import config_from, settings_for


def counterpart(config: Config, families: Iterable[Family], program: str) -> tuple[Family, Config]:
    """The first of these families that can compute the same logits, and its config."""
    if not config.feed_forward:
        raise ByhandError(f"{program} has no counterpart of a model with --feed-forward 0.")
    candidates = []
    for family in families:
        if ("encoder_layers" in family.keys) == (config.encoder_layers > 0):
            with suppress(ByhandError):  # heads of an odd width, for a family that rotates them
                candidates.append(config_from(settings_for(family, config)))
    if not candidates:
        raise ByhandError(f"{program} has no counterpart of a translator (--encoder-layers).")
    family, nearest = min(candidates, key=lambda pair: len(_obstacles(config, pair[1])))
    if obstacles := _obstacles(config, nearest):
        has, needs = (
            " ".join(_as_flag(name, getattr(side, name)) for name in obstacles)
            for side in (config, nearest)
        )
        raise ByhandError(
            f"{program} has no exact counterpart of this model, because of {has}. "
            f"The nearest one there needs {needs}."
        )
    return family, nearest


def _obstacles(ours: Config, theirs: Config) -> list[str]:
    """The settings that differ. But a bias can be zeros, and sinusoids can be a table."""
    if theirs.positions == "learned" and ours.positions in ("learned", "sinusoidal"):
        ours = replace(ours, positions="learned", position_base=theirs.position_base)
    differing = [name for name, value in asdict(theirs).items() if value != getattr(ours, name)]
    return [name for name in differing if not (name.endswith("_bias") and getattr(theirs, name))]


def _as_flag(name: str, value: object) -> str:
    return flag(name, value) if isinstance(value, bool) else f"{flag(name)} {value}"


def files(family: Family, saved: SavedModel) -> atomic.Files:
    """The model's config must be the one that `counterpart` gave."""
    for name, array in saved.weights.items():
        if name.endswith(family.absent) and array.any():
            raise ByhandError(
                f"With a sliding window this model must be a {family.model_type}, which has no "
                f"place for {name}. Train with --lora, which leaves the biases as they are."
            )
    tokenizer, translates = saved.tokenizer, saved.config.encoder_layers > 0
    pad, labels = pad_id(saved.kind), saved.kind.labels
    ends = tokenizer.ends if len(tokenizer.ends) > 1 else tokenizer.end
    ids: Json = {"bos_token_id": tokenizer.start, "eos_token_id": ends, "pad_token_id": pad}
    if translates:
        ids |= {"decoder_start_token_id": tokenizer.start, "forced_eos_token_id": None}
    settings = settings_for(family, saved.config) | ids
    settings |= {"dtype": "float32", "byhand": tokenizer.framing.to_json()}
    arrays = their_arrays(family, saved.config.heads, saved.weights)
    if labels:  # the labels' rows of the output table are the head of a sequence classifier
        table = saved.weights["embedding.weight" if saved.config.tied else "output.weight"]
        arrays[CLASSIFIER_HEAD] = table[list(labels.values())]
        settings["id2label"] = {str(number): label for number, label in enumerate(labels)}
        settings["label2id"] = {label: number for number, label in enumerate(labels)}

    advice = saved.generation.for_transformers()
    if translates:
        advice["max_length"] = saved.config.context
    return {
        CONFIG: json_bytes(settings),
        GENERATION: json_bytes(ids | advice),
        WEIGHTS: partial(tensors.write, arrays, format="pt"),
        **tokenizer_files(saved.kind),
    }
