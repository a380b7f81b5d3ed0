"""Open a folder in the format of `transformers`. No code in it is run, and no pickle is read."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, pre_tokenizers

from byhand.arrays import Keep
from byhand.data import vocabulary
from byhand.data.subwords import Subwords, with_literal_special_tokens
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.size import count_parameters
from byhand.model.transformer import Transformer
from byhand.runtime import memory
from byhand.settings import parse
from byhand.store.folder import CONFIG, TOKENIZER, WEIGHTS, SavedModel, blaming, check_size
from byhand.store.generation import GenerationDefaults
from byhand.store.huggingface.arrays import CLASSIFIER_HEAD, read_weights
from byhand.store.huggingface.families import Family, Json
from byhand.store.huggingface.framing import TOKENIZER_CONFIG, without_frame
from byhand.store.huggingface.settings import config_from

INDEX, TEMPLATE = f"{WEIGHTS}.index.json", "chat_template.jinja"
GENERATION = "generation_config.json"
SMALL_FILES = (CONFIG, GENERATION, INDEX, TEMPLATE, TOKENIZER, TOKENIZER_CONFIG)


def checked_architecture(folder: Path, int8: bool) -> tuple[Family, Config]:
    """Refuses a model that byhand does not implement, or has no room for. It reads no weights."""
    settings = _json(folder, CONFIG)
    with blaming(folder, CONFIG):
        family, config = config_from(settings)
    count = count_parameters(config)
    if int8:
        memory.require(count, "The model", "Choose a smaller one.")
    else:
        is_bfloat16 = "bfloat16" in (settings.get("dtype"), settings.get("torch_dtype"))
        size = count * (2 if is_bfloat16 else 4)
        memory.require(size, "The model", "Choose a smaller one, or use --precision int8.")
    _require(folder, TOKENIZER)
    return family, config


def load(folder: Path, keep: Keep | None = None) -> SavedModel:
    """`keep` rounds the weights to int8. Without it, bfloat16 stays so, and all else is float32."""
    family, config = checked_architecture(folder, int8=bool(keep))
    advice, files = _json(folder, GENERATION), weight_files(folder)
    with blaming(folder, GENERATION):
        generation = GenerationDefaults.from_transformers(advice)
    for file in files:
        _require(folder, file.name)
    with blaming(folder, INDEX if len(files) > 1 else WEIGHTS):
        check_size(config, files)
        parameters = Transformer(config).parameters()
        copies = [CLASSIFIER_HEAD] if "byhand" in _json(folder, CONFIG) else []
        weights = read_weights(family, config.heads, parameters, files, keep, copies)
    with blaming(folder, TOKENIZER):
        tokenizer = _tokenizer(folder, family, config)
    return SavedModel(config, weights, tokenizer, generation=generation)


def _require(folder: Path, name: str) -> None:
    if not (folder / name).exists():
        raise ByhandError(
            f"{folder} is not a whole model folder: it has no {name}. If it is in an older format, "
            "open the model and its tokenizer in transformers, and call save_pretrained on both."
        )


def weight_files(folder: Path) -> list[Path]:
    if (folder / WEIGHTS).exists() or not (index := _json(folder, INDEX)):
        return [folder / WEIGHTS]
    with blaming(folder, INDEX):
        return [folder / Path(name).name for name in sorted(set(index["weight_map"].values()))]


def _tokenizer(folder: Path, family: Family, config: Config) -> Tokenizer:
    settings, tokenizer_settings = _json(folder, CONFIG), _json(folder, TOKENIZER_CONFIG)
    text = (folder / TOKENIZER).read_bytes().decode()
    backend = tokenizers.Tokenizer.from_str(without_frame(text) if "byhand" in settings else text)
    backend.no_padding()
    backend.no_truncation()
    if family.heeds_tokenizer_class:
        _follow_llama_tokenizer(backend, tokenizer_settings)
    _add_listed_tokens(backend, tokenizer_settings, config.vocabulary)
    backend = with_literal_special_tokens(backend)
    if (size := backend.get_vocab_size()) > config.vocabulary:
        raise ByhandError(f"It has {size:,} tokens, and the model has {config.vocabulary:,}.")
    # Some models round their embedding up, with rows that no token has.
    backend.add_special_tokens([f"<|row {id}|>" for id in range(size, config.vocabulary)])
    framing = parse(Framing, _framing(folder, settings, backend, config))
    if "byhand" not in settings:
        return Tokenizer(Subwords(backend), framing).checked_against(config.vocabulary)
    # What byhand exported is read as it was, unless it has been given other tokens since.
    own = parse(Framing, settings["byhand"])
    if (framing.end, framing.other_ends, framing.chat) != (own.end, (), own.chat):
        own = replace(framing, lines=own.lines)
    return Tokenizer(vocabulary.from_json(backend.to_str()), own).checked_against(config.vocabulary)


def _follow_llama_tokenizer(backend: tokenizers.Tokenizer, settings: Json) -> None:
    """LlamaTokenizer keeps the file's vocabulary, but has its own rules for SentencePiece's ▁."""
    is_llama = settings.get("tokenizer_class") in ("LlamaTokenizer", "LlamaTokenizerFast")
    if not is_llama or backend.token_to_id("▁") is None:  # some byte-level ones name it too
        return
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    scheme = "never"
    if settings.get("add_prefix_space") is not False:
        scheme = "always" if settings.get("legacy") else "first"  # always: after special tokens too
        steps.append(decoders.Strip(" ", left=1))
    backend.normalizer = None
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    backend.decoder = decoders.Sequence(steps)


def _add_listed_tokens(backend: tokenizers.Tokenizer, settings: Json, rows: int) -> None:
    """tokenizer_config.json may list tokens that tokenizer.json lacks, or does not call special."""
    listed = {int(id): token for id, token in settings.get("added_tokens_decoder", {}).items()}
    backend.add_tokens([AddedToken(**listed[id]) for id in sorted(listed) if id < rows])
    added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    for role in ("bos", "eos", "unk", "pad"):
        if (name := _named_token(settings, role)) and backend.token_to_id(name) is not None:
            backend.add_special_tokens([added.get(name, name)])


def _named_token(settings: Json, role: str) -> str | None:
    token = settings.get(f"{role}_token")
    return token.get("content") if isinstance(token, dict) else token


def _framing(folder: Path, settings: Json, backend: tokenizers.Tokenizer, config: Config) -> Json:
    ids, names = settings | _json(folder, GENERATION), _json(folder, TOKENIZER_CONFIG)

    def tokens(role: str) -> list[str]:
        found, numbered = [_named_token(names, role)], ids.get(f"{role}_token_id")
        for id in numbered if isinstance(numbered, list) else [numbered]:
            found += [backend.id_to_token(id)] if isinstance(id, int) and id >= 0 else []
        return [x for x in dict.fromkeys(found) if x and backend.token_to_id(x) is not None]

    if not (ends := tokens("eos")):
        raise ByhandError(f"No end token is named in {CONFIG} or {TOKENIZER_CONFIG}.")
    translates = config.encoder_layers > 0
    opening = [] if translates else backend.encode("").tokens  # what it adds to every text
    if len(opening) > 1:
        raise ByhandError(f"It adds {opening} to every text, which byhand does not implement.")
    return {
        "lines": translates,
        "start": [*opening, *tokens("decoder_start" if translates else "bos"), *ends][0],
        "end": ends[0],
        "other_ends": ends[1:],
        "opens": bool(opening),
        "pretrained": True,
        "chat": _chat_template(folder, names.get("chat_template")),
    }


def _chat_template(folder: Path, template: Any) -> Any:
    if (folder / TEMPLATE).exists():
        return (folder / TEMPLATE).read_text("utf-8-sig")
    if isinstance(template, list):
        return {entry["name"]: entry["template"] for entry in template}.get("default")
    return template


def _json(folder: Path, name: str) -> Json:
    """Empty if there is no such file."""
    with blaming(folder, name):
        present = (folder / name).exists() or name == CONFIG
        return dict(json.loads((folder / name).read_bytes())) if present else {}
