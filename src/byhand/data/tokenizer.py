"""Text to token ids and back. The `tokenizers` library does the work."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import tokenizers
from tokenizers import decoders, models, normalizers

from byhand.errors import ByhandError

PAD, BEGIN, END_OF_TEXT, UNKNOWN = "<pad>", "<bos>", "<eos>", "<unk>"
FEW_WORDS = 30  # a vocabulary of no more is listed when a text does not fit it
BREAK = "\ufdd0"  # inside a special token's spelling, keeps it text. A Unicode noncharacter

# For a model with no chat template of its own. It needs no token that the model lacks.
PLAIN_CHAT = (
    "{% for message in messages %}"
    "{{ message.role | capitalize }}:\n{{ message.content }}"
    "{{ eos_token if message.role == 'assistant' else '\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:\n{% endif %}"
)


class Tokenizer:
    """A vocabulary, and the tokens that frame a text.

    With `lines`, every example is `start` … `end`. In running text, `end` separates documents, and
    `start` stands in for what came before the text.

    A `pretrained` tokenizer was made elsewhere, and gets text exactly as it was typed. It may have
    `other_ends`. If it `opens`, running text too begins with `start`. `chat` is a chat template.
    `by_sentence` says whether a translator's sources were single sentences, where that is known.
    A vocabulary that was written by hand may lack `start` or `end`, whose id is then −1, and it
    `grows` by the words of any text that it is trained on. A classifier has `labels`, each with the
    id of the token that stands for it.
    """

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        lines: bool = False,
        start: str | None = BEGIN,
        end: str | None = END_OF_TEXT,
        pretrained: bool = False,
        other_ends: Sequence[str] = (),
        chat: str | None = None,
        opens: bool = False,
        by_sentence: bool | None = None,
        grows: bool = False,
        labels: Mapping[str, int] | None = None,
    ) -> None:
        backend = with_literal_special_tokens(backend)
        self.backend, self.lines, self.grows = backend, bool(lines), bool(grows)
        self.opens = bool(opens or lines) and start is not None
        self.pretrained, self.chat, self.by_sentence = pretrained, chat, by_sentence
        backend.encode_special_tokens = True  # text that spells <eos> stays text
        self.framing: dict[str, Any] = {"lines": lines, "start": start, "end": end}
        if pretrained:
            self.framing |= {
                "pretrained": True,
                "other_ends": other_ends,
                "chat": chat,
                "opens": opens,
            }
        optional: dict[str, Any] = {
            "chat": chat,
            "by_sentence": by_sentence,
            "grows": grows or None,
        }
        self.labels = dict(labels or {})
        optional |= {"labels": self.labels or None}
        self.framing |= {name: value for name, value in optional.items() if value is not None}
        self.ids: dict[str, int] = backend.get_vocab()
        self.start, self.end = self.ids.get(start or "", -1), self.ids.get(end or "", -1)
        self.closing = [] if end is None else [self.end]
        self.ends = [self.end, *(self.ids[token] for token in other_ends)]
        added = backend.get_added_tokens_decoder().values()
        self.special = {token.content for token in added if token.special}
        self.kind = "char" if isinstance(backend.decoder, decoders.Fuse) else "bpe"
        if isinstance(backend.model, models.WordLevel):
            self.kind = "word"

    @classmethod
    def checked_against(
        cls, backend: tokenizers.Tokenizer, framing: dict[str, Any], size: int
    ) -> Tokenizer:
        """A tokenizer from a file, for a model with so many tokens."""
        tokenizer = cls(backend, **framing)
        if len(tokenizer) != size or sorted(tokenizer.ids.values()) != list(range(size)):
            raise ByhandError(f"It has {len(tokenizer):,} tokens, and the model has {size:,}.")
        named = (tokenizer.framing[key] for key in ("start", "end") if framing)
        if any(token is not None and token not in tokenizer.ids for token in named):
            raise ByhandError("It lacks the start or end token that config.json names.")
        if len(set(tokenizer.labels.values()) & set(range(size))) < len(tokenizer.labels):
            raise ByhandError("It lacks a token for each label that config.json names.")
        return tokenizer

    def reframed(self, **changes: Any) -> Tokenizer:
        """The same vocabulary, with some of the framing changed."""
        return Tokenizer(self.backend, **(self.framing | changes))

    def with_chat(self) -> Tokenizer:
        """With its own chat template or, if it has none, the plain one."""
        if self.chat:
            return self
        return self.reframed(chat="{{ bos_token }}" + PLAIN_CHAT if self.opens else PLAIN_CHAT)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.backend.encode_special_tokens = True  # the library does not copy this

    def __len__(self) -> int:
        return len(self.ids)

    def encode(self, text: str) -> list[int]:
        """The ids of a text. It refuses what a closed vocabulary does not have."""
        unknown: Counter[str] = Counter()
        (ids,) = self.encode_all([self.cleaned(text)], unknown)
        if unknown:
            remedy = "list it among the tokens" if self.grows else "use a bpe tokenizer"
            words = sorted(self.ids.keys() - self.special, key=self.ids.__getitem__)
            known = (
                f" It knows: {' '.join(words)}"
                if self.kind == "word" and len(words) <= FEW_WORDS
                else ""
            )
            raise ByhandError(f"{self.describe(unknown)} Leave that out, or {remedy}.{known}")
        return ids

    def cleaned(self, text: str) -> str:
        tidy = clean(text)
        return text if self.pretrained else tidy

    def encode_all(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        """Unknown pieces are counted. They become <unk> if there is one, or are left out."""
        if self.kind == "bpe":
            return _ids_of(self.backend, texts)
        rows = _ids_of(self.with_unknown, texts)
        missing, stand_in = len(self), self.ids.get(UNKNOWN)
        for index, ids in enumerate(rows):
            if missing in ids:
                text = texts[index]
                spans = zip(ids, self.with_unknown.encode(text).offsets, strict=True)
                unknown.update(text[start:stop] for id, (start, stop) in spans if id == missing)
                replaced = (stand_in if id == missing else id for id in ids)
                rows[index] = [id for id in replaced if id is not None]
        return rows

    @cached_property
    def with_unknown(self) -> tokenizers.Tokenizer:
        """A closed vocabulary without its special tokens, and with one more id for the unknown."""
        ordinary = {token: id for token, id in self.ids.items() if token not in self.special}
        ordinary["\0"] = len(self)
        if self.kind == "word":
            backend = tokenizers.Tokenizer(models.WordLevel(ordinary, unk_token="\0"))
            backend.pre_tokenizer = self.backend.pre_tokenizer
        else:
            backend = tokenizers.Tokenizer(models.BPE(ordinary, [], unk_token="\0"))
        if self.backend.normalizer:
            backend.normalizer = self.backend.normalizer
        return backend

    def encode_marked(
        self, texts: Sequence[str], unknown: Counter[str] | None = None
    ) -> list[list[int]]:
        """Here, text that spells a special token is that token, unless it has a BREAK in it."""
        if self.kind == "bpe":
            return _ids_of(self.with_special_tokens, texts)
        rows = []
        for text in texts:
            parts = self.special_pattern.split(text)  # text, token, text, …
            plain = [part.replace(BREAK, "") for part in parts[::2]]
            ids, *rest = self.encode_all(plain, Counter() if unknown is None else unknown)
            for token, following in zip(parts[1::2], rest, strict=True):
                ids += [self.ids[token], *following]
            rows.append(ids)
        return rows

    @cached_property
    def special_pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.special, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    @cached_property
    def with_special_tokens(self) -> tokenizers.Tokenizer:
        """It finds special tokens first, and then drops each BREAK from the text between them."""
        backend = tokenizers.Tokenizer(self.backend.model)  # shared: a copy takes tens of MB
        backend.pre_tokenizer = self.backend.pre_tokenizer
        backend.post_processor = self.backend.post_processor  # which may trim the offsets
        own = [self.backend.normalizer] if self.backend.normalizer is not None else []
        backend.normalizer = normalizers.Sequence([normalizers.Replace(BREAK, ""), *own])
        added = sorted(self.backend.get_added_tokens_decoder().items())
        backend.add_tokens([_literal(token) if token.special else token for _, token in added])
        return backend

    def describe(self, unknown: Counter[str]) -> str:
        named = ", ".join(repr(piece) for piece, _ in unknown.most_common(5))
        more = f" and {len(unknown) - 5:,} more" if len(unknown) > 5 else ""
        return f"The model's vocabulary does not have {named}{more}."

    def report(self, unknown: Counter[str]) -> str:
        fate = f"read as {UNKNOWN}" if UNKNOWN in self.ids else "left out"
        return f"{self.describe(unknown)} Such tokens were {fate}: {unknown.total():,} in all."

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids, without special tokens."""
        text: str = self.backend.decode(self.checked(ids))
        return text

    def checked(self, ids: Iterable[int]) -> list[int]:
        given = list(ids)
        try:
            numbers = list(map(int, given))
        except (TypeError, ValueError):
            numbers = []
        if numbers != given:
            raise ByhandError("Token ids are a list of whole numbers, as encode gives.")
        if outside := [id for id in numbers if not 0 <= id < len(self)]:
            raise ByhandError(f"Token ids run from 0 to {len(self) - 1}; {outside[0]} is not one.")
        return numbers

    def decoder_after(self, earlier: Sequence[int]) -> Callable[[int], str]:
        """A function from each further id to the text that it adds: whole characters only."""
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
        for id in min(tails, key=lambda ids: self.backend.decode(ids).count("\ufffd")):
            step(id)
        return step

    @cached_property
    def begins_with_space(self) -> list[bool]:
        """For each token. SentencePiece writes a space as ▁, and byte-level BPE as Ġ."""
        space = "▁" if "▁" in self.ids else "Ġ"
        tokens = map(self.backend.id_to_token, range(len(self)))
        return [self.kind == "bpe" and token.startswith(space) for token in tokens]

    def label(self, id: int) -> str:
        """One token, as text to show."""
        token: str = self.backend.id_to_token(id)
        bytewise = isinstance(self.backend.decoder, decoders.ByteLevel)
        return self.backend.decode([id]) if bytewise and token not in self.special else token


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


def clean(text: str) -> str:
    """Put typed text in the form that files are read in."""
    if not isinstance(text, str):
        raise ByhandError(f"A text must be a string, not {type(text).__name__}.")
    if text.encode(errors="ignore").decode() != text:
        raise ByhandError("The text is not valid Unicode. Check the terminal's encoding.")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))
