"""Byte pairs, and any pretrained model's vocabulary. The `tokenizers` library does the work."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from byhand.data.tokenizer import BREAK, SPECIAL, TokenKind


class Subwords:
    """Any text can be spelt, so nothing is ever unknown."""

    kind: TokenKind = "bpe"

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self.backend = with_literal_special_tokens(backend)
        self.backend.encode_special_tokens = True  # text that spells <eos> stays text
        self.ids: dict[str, int] = self.backend.get_vocab()
        added = self.backend.get_added_tokens_decoder().values()
        self.special = frozenset(token.content for token in added if token.special)

    @classmethod
    def from_json(cls, content: str) -> "Subwords":
        return cls(tokenizers.Tokenizer.from_str(content))

    def to_json(self) -> str:
        return str(self.backend.to_str())

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.backend.encode_special_tokens = True  # the library does not copy this

    @cached_property
    def tokens(self) -> list[str]:
        return sorted(self.ids, key=self.ids.__getitem__)

    def encode(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        return _ids_of(self.backend, texts)

    def encode_marked(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        return _ids_of(self.for_marked_text, texts)

    def encode_parts(self, parts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        encoded = self.for_marked_text.encode("".join(parts), add_special_tokens=False)
        ends = list(accumulate(map(len, parts)))
        rows: list[list[int]] = [[] for _ in parts]
        for id, (_, end) in zip(encoded.ids, encoded.offsets, strict=True):
            rows[bisect_left(ends, end)].append(id)
        return rows

    @cached_property
    def for_marked_text(self) -> tokenizers.Tokenizer:
        """It finds special tokens first, and then drops each BREAK from the text between them."""
        backend = tokenizers.Tokenizer(self.backend.model)  # shared: a copy takes tens of MB
        backend.pre_tokenizer = self.backend.pre_tokenizer
        backend.post_processor = self.backend.post_processor  # which may trim the offsets
        own = [self.backend.normalizer] if self.backend.normalizer is not None else []
        backend.normalizer = normalizers.Sequence([normalizers.Replace(BREAK, ""), *own])
        added = sorted(self.backend.get_added_tokens_decoder().items())
        backend.add_tokens([_literal(token) if token.special else token for _, token in added])
        return backend

    def decode(self, ids: Sequence[int], keep_special: bool = False) -> str:
        return str(self.backend.decode(ids, skip_special_tokens=not keep_special))

    def decoder_after(self, earlier: Sequence[int]) -> Callable[[int], str]:
        stream = decoders.DecodeStream(skip_special_tokens=True)

        def step(id: int) -> str:
            nonlocal stream
            try:
                return stream.step(self.backend, id) or ""
            except Exception:  # bytes that are no character have spoilt text already given
                stream = decoders.DecodeStream(skip_special_tokens=True)
                return "\ufffd" + (stream.step(self.backend, id) or "")

        # A few ids tell the spacing, and finish a character. They must begin with a whole one.
        tails = [list(earlier[-count:]) for count in range(8, 12)]
        for id in min(tails, key=lambda ids: self.decode(ids).count("\ufffd")):
            step(id)
        return step

    def label(self, id: int) -> str:
        token: str = self.backend.id_to_token(id)
        bytewise = isinstance(self.backend.decoder, decoders.ByteLevel)
        return self.decode([id]) if bytewise and token not in self.special else token

    def with_special(self, tokens: Sequence[str]) -> "Subwords":
        backend = tokenizers.Tokenizer.from_str(self.to_json())
        backend.add_special_tokens(list(tokens))
        return Subwords(backend)


def learn_byte_pairs(texts: Iterable[str], size: int, sentences: bool) -> Subwords:
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=sentences)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        max_token_length=32,
        special_tokens=list(SPECIAL),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return Subwords(backend)


def with_literal_special_tokens(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    """SentencePiece's normalizer turns a "normalized" </s> into ▁</s>, which templates lack."""
    added = backend.get_added_tokens_decoder().values()
    normalized = [token for token in added if token.special and token.normalized]
    if not normalized or backend.normalizer is None:
        return backend
    backend.add_special_tokens(list(map(_literal, normalized)))
    return tokenizers.Tokenizer.from_str(backend.to_str())  # which forgets the older spellings


def _literal(token: tokenizers.AddedToken) -> tokenizers.AddedToken:
    return tokenizers.AddedToken(**token.__getstate__() | {"normalized": False})


def _ids_of(backend: tokenizers.Tokenizer, texts: Sequence[str]) -> list[list[int]]:
    """In chunks, because the library's results take far more memory than the ids."""
    chunks = (texts[first : first + 2000] for first in range(0, len(texts), 2000))
    return [row.ids for chunk in chunks for row in backend.encode_batch_fast(chunk, False, False)]
