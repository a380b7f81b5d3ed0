"""A tokenizer for `transformers` that frames a prompt by itself, as the model's kind does."""

import json

import tokenizers
from tokenizers import Regex, normalizers, processors

from byhand.data.kinds import Kind
from byhand.data.tokenizer import PAD
from byhand.store.folder import TOKENIZER, json_bytes

TOKENIZER_CONFIG = "tokenizer_config.json"


def tokenizer_files(kind: Kind) -> dict[str, bytes]:
    return {
        TOKENIZER: _standing_alone(kind).to_str().encode(),
        TOKENIZER_CONFIG: json_bytes(_settings(kind)),
    }


def pad_id(kind: Kind) -> int:
    tokenizer = kind.tokenizer
    # CTranslate2 starts a translation with the padding token.
    return tokenizer.start if kind.searches else tokenizer.ids.get(PAD, tokenizer.end)


def _standing_alone(kind: Kind) -> tokenizers.Tokenizer:
    tokenizer, frame = kind.tokenizer, kind.frame
    backend = tokenizers.Tokenizer.from_str(tokenizer.vocabulary.to_json())
    if not tokenizer.pretrained and not backend.normalizer:
        cleaning = [normalizers.Replace("\r\n", "\n"), normalizers.NFC()]
        backend.normalizer = normalizers.Sequence(cleaning)
    if frame.one_line:
        line_break = "\n" if tokenizer.pretrained else Regex(r"\r?\n")
        steps = [normalizers.Strip(), normalizers.Replace(line_break, " ")]
        if frame.space:
            steps.append(normalizers.Prepend(" "))
        own = [backend.normalizer] if backend.normalizer else []
        backend.normalizer = normalizers.Sequence([*steps, *own])
    if backend.encode("").ids != frame.before + frame.after:
        tokens = tokenizer.vocabulary.tokens
        sides = {"before": frame.before, "after": frame.after}
        added = [
            {"id": side, "ids": ids, "tokens": [tokens[id] for id in ids]}
            for side, ids in sides.items()
        ]
        backend.post_processor = processors.TemplateProcessing("before $A after", None, added)
    return backend


def without_frame(content: str) -> str:
    """An exported tokenizer.json without those steps, since byhand frames each prompt itself."""
    described = json.loads(content)
    steps = (described["normalizer"] or {}).get("normalizers", [])
    if [step["type"] for step in steps[:2]] == ["Strip", "Replace"]:
        own = [step for step in steps[2:] if step != {"type": "Prepend", "prepend": " "}]
        described["normalizer"] = {"type": "Sequence", "normalizers": own} if own else None
    if "before" in (described["post_processor"] or {}).get("special_tokens", ()):
        described["post_processor"] = None
    return json.dumps(described)


def _settings(kind: Kind) -> dict[str, object]:
    tokenizer, tokens = kind.tokenizer, kind.tokenizer.vocabulary.tokens
    settings: dict[str, object] = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": kind.context,
        "clean_up_tokenization_spaces": False,
        # Text that spells <eos> stays text, unless a chat template has to spell it.
        "split_special_tokens": not (tokenizer.pretrained or tokenizer.chat),
        "chat_template": tokenizer.chat,
    }
    if kind.labels:  # a long text loses its beginning
        settings |= {"split_special_tokens": True, "truncation_side": "left"}
    # Naming a token here makes it special, so a start token that is a line break goes unnamed.
    roles = {"bos": tokenizer.start, "eos": tokenizer.end, "pad": pad_id(kind)}
    roles["unk"] = tokenizer.ids.get(PAD, tokenizer.end)  # CTranslate2 insists on one
    return settings | {
        f"{x}_token": tokens[id] for x, id in roles.items() if tokens[id] in tokenizer.special
    }
