"""Tell whether the targets of some examples are a few labels, and give each label a token."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from byhand.data.columns import is_prose
from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError

MOST_LABELS, LONGEST_LABEL = 1000, 100
LOOK_AHEAD = 20_000_000  # characters. Files are often sorted by label, so the start says little

T = TypeVar("T")


def peeked(
    rows: Iterator[T], pair_of: Callable[[T], tuple[str, str]], is_named: bool
) -> tuple[bool, Iterator[T]]:
    """Whether the targets are a few labels, and the rows again, from the start.

    In a column that `is_named` as labels, they need only repeat. Any other targets must be short,
    and each must serve many different texts, or they may be a translator's.
    """
    read, texts, labels, size = [], set(), set(), 0
    for row in rows:
        read.append(row)
        text, label = pair_of(row)
        texts.add(hash(text))
        labels.add(label := label.strip())
        is_long = len(label) > LONGEST_LABEL or (is_prose(label) and not is_named)
        if is_long or len(labels) > MOST_LABELS:
            return False, chain(read, rows)
        if (size := size + len(text) + 200) > LOOK_AHEAD:
            return is_named or len(labels) > 1, chain(read, rows)
    count = len(labels - {""})
    return 2 <= count <= len(texts) / (2 if is_named else 10), iter(read)


def with_labels(tokenizer: Tokenizer, labels: Sequence[str]) -> Tokenizer:
    """A model answers with one token, which stands for a label."""
    if not 2 <= len(labels) <= MOST_LABELS:
        raise ByhandError(f"A classifier has 2 to {MOST_LABELS:,} labels, not {len(labels):,}.")
    if tokenizer.pretrained:
        return tokenizer.reframed(labels=_borrowed(tokenizer, labels), lines=False, chat=None)
    tokens = {label: f"<label:{label}>" for label in labels}
    vocabulary = tokenizer.vocabulary.with_special(list(tokens.values()))
    ids = {label: vocabulary.ids[token] for label, token in tokens.items()}
    return Tokenizer(vocabulary, tokenizer.framing).reframed(labels=ids, lines=False, chat=None)


def _borrowed(tokenizer: Tokenizer, labels: Sequence[str]) -> dict[str, int]:
    """A pretrained embedding may be frozen, so each label takes a token that is there already.

    It takes one from its own name if it can, and the one that the fewest other labels share.
    """
    words = [" " + re.sub(r"[\W_]+", " ", label).strip() for label in labels]
    rows = tokenizer.encode_all(words, Counter())
    shared = Counter(id for ids in rows for id in set(ids))
    spare = (id for id in reversed(range(len(tokenizer))))
    chosen = {label: id for label, id in tokenizer.labels.items() if label in labels}
    taken = {*chosen.values(), *(tokenizer.ids[token] for token in tokenizer.special)}
    for label, ids in zip(labels, rows, strict=True):
        if label not in chosen:
            wanted = chain(sorted(ids, key=lambda id: (shared[id], -id)), spare)
            if (id := next((id for id in wanted if id not in taken), None)) is None:
                raise ByhandError("The model has fewer tokens than there are labels.")
            chosen[label] = id
            taken.add(id)
    return {label: chosen[label] for label in labels}
