"""Make a vocabulary: from text, from a list of tokens, or from its tokenizer.json."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from byhand.data.closed_vocabulary import ClosedVocabulary, recognised
from byhand.data.corpus import END, counted
from byhand.data.files import read_lines
from byhand.data.tokenizer import (
    BEGIN,
    END_OF_TEXT,
    SPECIAL,
    UNKNOWN,
    Framing,
    Tokenizer,
    Vocabulary,
)
from byhand.errors import ByhandError, Notify

if TYPE_CHECKING:
    from byhand.data.subwords import Subwords

BYTES = 256 + len(SPECIAL)  # the smallest byte-level vocabulary
FIRST_MERGE = re.compile(r'"merges":\s*\[\s*[\["]')


def byte_pairs(texts: Iterable[str], size: int, sentences: bool = False) -> "Subwords":
    """Byte-level BPE, as in GPT-2: from bytes, keep merging the commonest pair within words.

    `sentences` get a space in front, so that their first word is spelt like any other.
    """
    from byhand.data.subwords import learn_byte_pairs

    if size < BYTES:
        raise ByhandError(f"A bpe vocabulary needs at least {BYTES} tokens, not {size}.")
    return learn_byte_pairs([part for text in texts for part in text.split(END)], size, sentences)


def characters(texts: Iterable[str], known: Sequence[str] = SPECIAL) -> ClosedVocabulary:
    """A token for every character of the texts, after the known tokens."""
    seen: set[str] = set()
    for text in texts:
        seen.update(text)
    tokens = (*known, *sorted(seen - {END, *known}))
    return ClosedVocabulary(tokens, frozenset(SPECIAL) & {*known}, "characters")


def common_words(texts: Iterable[str], size: int) -> ClosedVocabulary:
    """The commonest words and punctuation marks. The others become <unk>."""
    splitter = ClosedVocabulary(("\n",), frozenset(), "words")
    pieces = splitter.pieces([text.replace(END, " ") for text in texts])
    counts = Counter(word for words in pieces for word in words)
    common = [word for word, _ in counts.most_common(max(1, size - len(SPECIAL) - 1))]
    return ClosedVocabulary((*SPECIAL, UNKNOWN, *common), frozenset(SPECIAL), "words")


def words(tokens: Sequence[str], special: Sequence[str] = SPECIAL) -> ClosedVocabulary:
    """Whatever stands between spaces."""
    return ClosedVocabulary(tuple(tokens), frozenset(special), "spaces")


def from_json(content: str) -> Vocabulary:
    # A file with merges can be megabytes long, and is left to the library to parse.
    if not FIRST_MERGE.search(content) and (closed := recognised(json.loads(content))):
        return closed
    from byhand.data.subwords import Subwords

    return Subwords.from_json(content)


def from_file(path: Path, encoding: str) -> ClosedVocabulary:
    """A vocab.txt: one word a line, in the order of their ids. Missing special tokens are added."""
    lines: dict[str, int] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if len(line.split()) > 1:
            raise ByhandError(f"{path}, line {number}, has a space in it. Write one token a line.")
        if (token := line.strip()) and lines.setdefault(token, number) != number:
            raise ByhandError(f"{path}, line {number}, repeats {token!r} from line {lines[token]}.")
    if not lines:
        raise ByhandError(f"{path} holds no tokens.")
    return words([*lines, *(token for token in SPECIAL if token not in lines)])


def grown(
    tokenizer: Tokenizer, texts: Iterable[str], notify: Notify, framing: bool = False
) -> Tokenizer:
    """With a token for all that is new in the texts. `framing` adds a missing start or end."""
    usual = {"start": BEGIN, "end": END_OF_TEXT} if framing else {}
    missing = {key: x for key, x in usual.items() if getattr(tokenizer.framing, key) is None}
    vocabulary = tokenizer.vocabulary
    if isinstance(vocabulary, ClosedVocabulary):
        unknown: Counter[str] = Counter()
        if UNKNOWN not in vocabulary.ids:
            for text in texts:
                vocabulary.encode(text.split(END), unknown)
        commonest_first = [piece for piece, _ in unknown.most_common()]
        vocabulary = vocabulary.with_ordinary([*missing.values(), *commonest_first])
    vocabulary = vocabulary.with_special(list(missing.values()))
    if new := vocabulary.tokens[len(tokenizer) :]:
        listing = ", ".join(map(repr, new[:5])) + (", …" if len(new) > 5 else ".")
        notify(f"Added {counted(len(new), 'token')} to the vocabulary: {listing}")
    return Tokenizer(vocabulary, tokenizer.framing).reframed(**missing)


def framed(vocabulary: Vocabulary, lines: bool, documents: int) -> Tokenizer:
    """Choose the start token. A single document never shows <eos>, so it starts with a newline."""
    if lines:
        return Tokenizer(vocabulary, Framing(lines=True))
    unknown: Counter[str] = Counter()
    (newline,) = vocabulary.encode(["\n"], unknown)
    if documents == 1 and newline and not unknown:
        return Tokenizer(vocabulary, Framing(start=vocabulary.tokens[newline[0]]))
    return Tokenizer(vocabulary, Framing(start=END_OF_TEXT))
