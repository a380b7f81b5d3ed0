"""Text to token ids and back: a vocabulary, and the tokens that frame a text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Protocol, TypeAlias

from byhand.errors import ByhandError

PAD, BEGIN, END_OF_TEXT, UNKNOWN = "<pad>", "<bos>", "<eos>", "<unk>"
SPECIAL = (PAD, BEGIN, END_OF_TEXT)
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

TokenKind = Literal["bpe", "char", "word"]
# Where to count what a closed vocabulary lacks, in the text of a file. None refuses it instead.
Unknown: TypeAlias = Counter[str] | None


class Vocabulary(Protocol):
    """The tokens, and how a text is cut into them: a `ClosedVocabulary`, or `Subwords`."""

    @property
    def kind(self) -> TokenKind: ...

    @property
    def tokens(self) -> Sequence[str]:
        """In the order of their ids."""

    @property
    def ids(self) -> Mapping[str, int]: ...

    @property
    def special(self) -> frozenset[str]:
        """The tokens that no text gives, such as <eos>."""

    def encode(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        """Unknown pieces are counted. They become <unk> if there is one, or are left out."""

    def encode_marked(self, texts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        """Here, text that spells a special token is that token, unless it has a BREAK in it."""

    def encode_parts(self, parts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
        """One marked text, given in parts. A token belongs to the part in which it ends."""

    def decode(self, ids: Sequence[int], keep_special: bool = False) -> str: ...

    def decoder_after(self, earlier: Sequence[int]) -> Callable[[int], str]:
        """A function from each further id to the text that it adds: whole characters only."""

    def label(self, id: int) -> str:
        """One token, as text to show."""

    def with_special(self, tokens: Sequence[str]) -> "Vocabulary":
        """With these tokens as special ones. Those that are new come last."""

    def to_json(self) -> str:
        """The content of tokenizer.json, in the format of the `tokenizers` library."""


@dataclass(frozen=True, kw_only=True)
class Framing:
    """What goes around a text. A model folder's config.json has it as "tokens"."""

    # With `lines`, every example is `start` … `end`. In running text, `end` separates documents,
    # and `start` stands in for what came before. A model file may leave either out.
    lines: bool = False
    start: str | None = BEGIN
    end: str | None = END_OF_TEXT
    pretrained: bool = False  # it was made elsewhere, and gets text exactly as it was typed
    other_ends: tuple[str, ...] = ()
    chat: str | None = None  # a chat template
    opens: bool = False  # running text too begins with `start`
    by_sentence: bool | None = None  # whether a translator's sources were single sentences
    grows: bool = False  # it gains the words of any text that it is trained on
    labels: dict[str, int] | None = None  # a classifier's, each with the id of its token

    def to_json(self) -> dict[str, Any]:
        """Without the defaults that say nothing about such a model."""
        always = ["lines", "start", "end"]
        if self.pretrained:
            always += ["other_ends", "chat", "opens"]
        values = asdict(self)
        return {key: x for key, x in values.items() if key in always or x != getattr(Framing, key)}


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary, framing: Framing | None = None) -> None:
        framing = framing or Framing()
        self.vocabulary, self.framing = vocabulary, framing
        self.kind, self.ids, self.special = vocabulary.kind, vocabulary.ids, vocabulary.special
        self.lines, self.pretrained, self.chat = framing.lines, framing.pretrained, framing.chat
        self.labels = framing.labels or {}
        self.opens = (framing.opens or framing.lines) and framing.start is not None
        # A token that the vocabulary lacks has the id −1.
        self.start, self.end = (self.ids.get(x or "", -1) for x in (framing.start, framing.end))
        self.closing = [] if framing.end is None else [self.end]
        self.ends = [self.end, *(self.ids[token] for token in framing.other_ends)]

    def checked_against(self, size: int) -> "Tokenizer":
        """Itself, if it came from a file and suits a model with so many tokens."""
        if sorted(self.ids.values()) != list(range(size)):
            raise ByhandError(f"It has {len(self):,} tokens, and the model has {size:,}.")
        if any(x is not None and x not in self.ids for x in (self.framing.start, self.framing.end)):
            raise ByhandError("It lacks the start or end token that config.json names.")
        if len(set(self.labels.values()) & set(range(size))) < len(self.labels):
            raise ByhandError("It lacks a token for each label that config.json names.")
        return self

    def reframed(self, **changes: Any) -> "Tokenizer":
        """The same vocabulary, with some fields of the framing changed."""
        return Tokenizer(self.vocabulary, replace(self.framing, **changes))

    def with_chat(self) -> "Tokenizer":
        """With its own chat template or, if it has none, the plain one."""
        if self.chat:
            return self
        return self.reframed(chat="{{ bos_token }}" + PLAIN_CHAT if self.opens else PLAIN_CHAT)

    def __len__(self) -> int:
        return len(self.ids)

    def encode(self, text: str) -> list[int]:
        """The ids of a text. It refuses what a closed vocabulary does not have."""
        unknown: Counter[str] = Counter()
        (ids,) = self.encode_all([self.cleaned(text)], unknown)
        if not unknown:
            return ids
        remedy = "list it among the tokens" if self.framing.grows else "use a bpe tokenizer"
        message = f"{self.describe(unknown)} Leave that out, or {remedy}."
        words = [token for token in self.vocabulary.tokens if token not in self.special]
        if self.kind == "word" and len(words) <= FEW_WORDS:
            message += f" It knows: {' '.join(words)}"
        raise ByhandError(message)

    def cleaned(self, text: str) -> str:
        tidy = clean(text)
        return text if self.pretrained else tidy

    def encode_all(self, texts: Sequence[str], unknown: Unknown) -> list[list[int]]:
        if unknown is None:
            return list(map(self.encode, texts))
        return self.vocabulary.encode(texts, unknown)

    @contextmanager
    def counting(self, unknown: Unknown) -> Iterator[Counter[str]]:
        """A counter for what the vocabulary lacks: `unknown`, or else one that must stay empty."""
        missing = Counter[str]() if unknown is None else unknown
        yield missing
        if unknown is None and missing:
            raise ByhandError(self.describe(missing))

    @property
    def special_pattern(self) -> re.Pattern[str]:
        return pattern_of(self.special)

    def describe(self, unknown: Counter[str]) -> str:
        named = ", ".join(repr(piece) for piece, _ in unknown.most_common(5))
        more = f" and {len(unknown) - 5:,} more" if len(unknown) > 5 else ""
        return f"The model's vocabulary does not have {named}{more}."

    def report(self, unknown: Counter[str]) -> str:
        fate = f"read as {UNKNOWN}" if UNKNOWN in self.ids else "left out"
        return f"{self.describe(unknown)} Such tokens were {fate}: {unknown.total():,} in all."

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids, without special tokens."""
        return self.vocabulary.decode(self.checked(ids))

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
        return self.vocabulary.decoder_after(earlier)

    def label(self, id: int) -> str:
        return self.vocabulary.label(id)

    @cached_property
    def begins_with_space(self) -> list[bool]:
        """For each token. SentencePiece writes a space as ▁, and byte-level BPE as Ġ."""
        space = "▁" if "▁" in self.ids else "Ġ"
        return [self.kind == "bpe" and token.startswith(space) for token in self.vocabulary.tokens]


@lru_cache(maxsize=16)
def pattern_of(tokens: frozenset[str]) -> re.Pattern[str]:
    """Finds any of the tokens, the longest first."""
    alternatives = "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    return re.compile(f"({alternatives or '(?!)'})")


def clean(text: str) -> str:
    """Put typed text in the form that files are read in."""
    if not isinstance(text, str):
        raise ByhandError(f"A text must be a string, not {type(text).__name__}.")
    if text.encode(errors="ignore").decode() != text:
        raise ByhandError("The text is not valid Unicode. Check the terminal's encoding.")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))
