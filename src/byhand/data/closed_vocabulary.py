"""A vocabulary of listed words or characters, in plain Python.

It is saved as a tokenizer.json, from which the `tokenizers` library gives the same ids.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal, get_args

from byhand.data.tokenizer import BREAK, UNKNOWN, TokenKind, pattern_of

SplitRule = Literal["spaces", "words", "characters"]

NOT_SPACE = r"[\S\x1c-\x1f]"  # Python counts these four control codes as spaces; Unicode does not
ENCLOSED_LETTER = re.compile("[Ⓐ-ⓩ🄰-🅉🅐-🅩🅰-🆉]")  # symbols that Unicode counts as letters
NEEDLESS_SPACE = re.compile(r" (?=[.,;:!?)\n])|(?<=[(\n]) ")


@dataclass(frozen=True)
class ClosedVocabulary:
    tokens: tuple[str, ...]
    special: frozenset[str]
    split: SplitRule  # at "spaces", into "words" and punctuation marks, or into "characters"
    lowercase: bool = False
    punctuation: bool = True  # if not, it is dropped
    added: int = 0  # so many of the last tokens are special ones that came later

    @property
    def kind(self) -> TokenKind:
        return "char" if self.split == "characters" else "word"

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: id for id, token in enumerate(self.tokens)}

    @cached_property
    def ordinary_ids(self) -> dict[str, int]:
        return {token: id for token, id in self.ids.items() if token not in self.special}

    def normalized(self, text: str) -> str:
        if self.lowercase:
            text = text.replace("Σ", "σ").lower()  # letter by letter, with no final ς
        if not self.punctuation:
            text = "".join(x for x in text if not unicodedata.category(x).startswith("P"))
        return text

    def pieces(self, texts: Sequence[str]) -> Iterator[Sequence[str]]:
        """Each text's words or characters, known or not."""
        texts = [self.normalized(text) for text in texts]
        if self.split == "characters":
            return iter(texts)
        pattern = f"{NOT_SPACE}+"
        if self.split == "words":
            # Python's \w lacks the vowel signs of Hindi, among others, so the letters are listed.
            others = sorted(x for x in set().union(*texts) if not x.isascii() and _is_in_words(x))
            word = f"[0-9A-Za-z_{''.join(others)}]+"
            pattern = f"{word}(?:['’]{word})*|{NOT_SPACE}"
        if "\n" in self.ids:
            pattern += r"|\n"
        return map(re.compile(pattern).findall, texts)

    def encode(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        known, stand_in, rows = self.ordinary_ids, self.ids.get(UNKNOWN), []
        for pieces in self.pieces(texts):
            ids = []
            for piece in pieces:
                if piece in known:
                    ids.append(known[piece])
                    continue
                unknown[piece] += 1
                if stand_in is not None:
                    ids.append(stand_in)
            rows.append(ids)
        return rows

    def encode_marked(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        rows = []
        for text in texts:
            parts = pattern_of(self.special).split(text)  # text, token, text, …
            ids, *rest = self.encode([part.replace(BREAK, "") for part in parts[::2]], unknown)
            for token, following in zip(parts[1::2], rest, strict=True):
                ids += [self.ids[token], *following]
            rows.append(ids)
        return rows

    encode_parts = encode_marked  # each part is cut up on its own

    def decode(self, ids: Sequence[int], keep_special: bool = False) -> str:
        tokens = [self.tokens[id] for id in ids]
        tokens = [token for token in tokens if keep_special or token not in self.special]
        if self.split == "characters":
            return "".join(tokens)
        text = " ".join(tokens)
        return NEEDLESS_SPACE.sub("", text) if self.split == "words" else text

    def decoder_after(self, earlier: Sequence[int]) -> Callable[[int], str]:
        # The last token that was shown decides whether a space comes before the next.
        last = [id for id in earlier if self.tokens[id] not in self.special][-1:]

        def step(id: int) -> str:
            added = self.decode([*last, id]).removeprefix(self.decode(last))
            if added:
                last[:] = [id]
            return added

        return step

    def label(self, id: int) -> str:
        return self.tokens[id]

    def with_special(self, tokens: Sequence[str]) -> "ClosedVocabulary":
        new = [token for token in tokens if token not in self.ids]
        special, added = self.special | set(tokens), self.added + len(new)
        return replace(self, tokens=(*self.tokens, *new), special=special, added=added)

    def with_ordinary(self, tokens: Sequence[str]) -> "ClosedVocabulary":
        new = [token for token in dict.fromkeys(tokens) if token not in self.ids]
        return replace(self, tokens=(*self.tokens, *new), added=0) if new else self

    def to_json(self) -> str:
        return json.dumps(_described(self), separators=(",", ":"), ensure_ascii=False)


def _is_in_words(character: str) -> bool:
    """A letter, a mark such as an accent, a digit, or a connector such as _."""
    category = unicodedata.category(character)
    if category.startswith(("L", "M")) or category in ("Nd", "Nl", "Pc"):
        return True
    return bool(ENCLOSED_LETTER.match(character))


# The same rules, as tokenizer.json states them.

Json = dict[str, Any]

PATTERNS = {"spaces": r"\S+", "words": r"[\w\p{M}]+(?:['’][\w\p{M}]+)*|\S"}
# What `clean` does. An export states it, because other programs do not clean a text first.
CLEANING = {
    "type": "Sequence",
    "normalizers": [
        {"type": "Replace", "pattern": {"String": "\r\n"}, "content": "\n"},
        {"type": "NFC"},
    ],
}


def recognised(described: Json) -> ClosedVocabulary | None:
    """The vocabulary of a tokenizer.json, if it has rules that this file implements."""
    model, added = described["model"], described["added_tokens"]
    if not isinstance(model["vocab"], dict):
        return None
    ids = model["vocab"] | {token["content"]: token["id"] for token in added}
    if sorted(ids.values()) != list(range(len(ids))):
        return None
    tokens, special = (
        tuple(sorted(ids, key=ids.__getitem__)),
        frozenset(x["content"] for x in added),
    )
    if described["normalizer"] == CLEANING:
        described = described | {"normalizer": None}
    stages = ("added_tokens", "normalizer", "pre_tokenizer", "decoder", "model")
    outside = len(ids) - len(model["vocab"])
    for split, lowercase, punctuation in product(get_args(SplitRule), (False, True), (True, False)):
        vocabulary = ClosedVocabulary(tokens, special, split, lowercase, punctuation, outside)
        ours = _described(vocabulary)
        if all(ours[stage] == described[stage] for stage in stages):
            return vocabulary
    return None


def _described(vocabulary: ClosedVocabulary) -> Json:
    def removal(pattern: str) -> Json:
        return {"type": "Replace", "pattern": {"Regex": pattern}, "content": ""}

    listed = vocabulary.tokens[: len(vocabulary.tokens) - vocabulary.added]
    ids = {token: id for id, token in enumerate(listed)}
    steps = [{"type": "Lowercase"}] if vocabulary.lowercase else []
    if not vocabulary.punctuation:
        steps.append(removal(r"\p{P}"))
    splitter: Json | None = None
    decoder: Json | None = None
    if vocabulary.split == "characters":  # byte-pair encoding, with no merges
        unused = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix")
        model: Json = {"type": "BPE", **dict.fromkeys(unused)}
        model |= dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False)
        model |= {"vocab": ids, "merges": []}
        decoder = {"type": "Fuse"}
    else:
        model = {"type": "WordLevel", "vocab": ids, "unk_token": UNKNOWN}
        pattern = {"Regex": PATTERNS[vocabulary.split] + (r"|\n" if "\n" in ids else "")}
        splitter = {"type": "Split", "pattern": pattern, "behavior": "Removed", "invert": True}
    if vocabulary.split == "words":
        spacing = {"type": "WordPiece", "prefix": "##", "cleanup": False}
        decoders = [spacing, {"type": "Fuse"}, removal(NEEDLESS_SPACE.pattern)]
        decoder = {"type": "Sequence", "decoders": decoders}
    literal = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            {"id": id, "content": token, **literal, "special": True}
            for id, token in enumerate(vocabulary.tokens)
            if token in vocabulary.special
        ],
        "normalizer": {"type": "Sequence", "normalizers": steps} if steps else None,
        "pre_tokenizer": splitter,
        "post_processor": None,
        "decoder": decoder,
        "model": model,
    }
