"""Byte-pair encoding: how merges are learned, and how they cut a text.

The `tokenizers` library learns the merges and cuts texts, and shows no working. This replays its
merges one at a time, and checks that it arrives at the same tokens.
"""

import json
from collections import Counter
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import tokenizers
from tokenizers import decoders

from byhand.data import vocabulary
from byhand.data.subwords import Subwords
from byhand.errors import ByhandError
from byhand.explain.lessons.notes import Notes, tokens, words
from byhand.explain.lessons.options import BpeOptions
from byhand.explain.trace.passes import visible
from byhand.explain.trace.step import Axis, Labels, Lesson

Word: TypeAlias = tuple[str, ...]  # its pieces so far, as the library spells them
Pair: TypeAlias = tuple[str, str]

EXAMPLE = "the cat and the hat and the chat"
LEARNED = 6  # merges, by default
PAIRS = 6  # listed in each round of learning
LONGEST_CUT, LONGEST_CORPUS, LONGEST_WORD = 2_000, 20_000, 200  # characters

# Byte-level BPE spells a printable byte as itself, and the others as the characters from 256 up.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(sorted({*range(256)} - {*PRINTABLE}))
}


class Merges:
    """What a tokenizer of the library holds, laid open."""

    def __init__(self, subwords: Subwords) -> None:
        self.backend, self.ids = subwords.backend, subwords.ids
        model = json.loads(subwords.to_json())["model"]
        self.ranks: dict[Pair, int] = {(a, b): n for n, (a, b) in enumerate(model["merges"], 1)}
        self.keeps_known_words = bool(model.get("ignore_merges"))

    def words(self, text: str) -> list[Word]:
        """No merge crosses the edge of a word. Each starts as single bytes, or characters."""
        backend = self.backend
        if backend.normalizer is not None:
            text = backend.normalizer.normalize_str(text)
        found = [text]
        if backend.pre_tokenizer is not None:
            found = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
        if max(map(len, found), default=0) > LONGEST_WORD:
            raise ByhandError(f"This lesson takes up to {LONGEST_WORD} bytes in a word.")
        return [self.pieces(word) for word in found]

    def pieces(self, word: str) -> Word:
        if self.keeps_known_words and word in self.ids:
            return (word,)
        spelt = ([c] if c in self.ids else [f"<0x{byte:02X}>" for byte in c.encode()] for c in word)
        return tuple(piece for pieces in spelt for piece in pieces)

    def ids_of(self, pair: Pair) -> list[int]:
        return [self.ids[piece] for piece in pair]

    def label(self, piece: str) -> str:
        """Bytes that are only part of a character are shown by their numbers."""
        if isinstance(self.backend.decoder, decoders.ByteLevel):
            piece = bytes(map(BYTE_OF.__getitem__, piece)).decode(errors="backslashreplace")
        return visible(piece)

    def spelt(self, pieces: Word) -> str:
        return " ".join(map(self.label, pieces))


def merged(word: Word, pair: Pair) -> Word:
    """Join the pair wherever it stands, from the left."""
    pieces: list[str] = []
    for piece in word:
        if pieces and (pieces[-1], piece) == pair:
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return tuple(pieces)


def work_out(notes: Notes, options: BpeOptions) -> Lesson:
    tokenizer = notes.model.tokenizer
    text = tokenizer.cleaned(EXAMPLE if options.text is None else options.text)
    own = tokenizer.vocabulary if isinstance(tokenizer.vocabulary, Subwords) else None
    has_merges = own and isinstance(own.backend.model, tokenizers.models.BPE)
    learns = bool(options.learn) or not has_merges
    if not 0 < len(text) <= (longest := LONGEST_CORPUS if learns else LONGEST_CUT):
        raise ByhandError(f"This lesson takes 1 to {longest:,} characters, not {len(text):,}.")
    introduction = [f"Text: {text[:200]!r}{' …' if text[200:] else ''}"]
    if learns:
        merges = Merges(
            vocabulary.byte_pairs([text], vocabulary.BYTES + (options.learn or LEARNED))
        )
        if not merges.ranks:
            reason = "" if has_merges else f"{notes.model.name} has no merges of its own. "
            raise ByhandError(
                f"{reason}No pair occurs twice in this text, so no merge is learned from it. "
                "Give a longer text, or none for an example."
            )
        cut = _learn(notes, merges, merges.words(text))
        introduction.append(
            "Byte-pair encoding (BPE) starts with a token for each byte. Again and again, it "
            "counts the pairs of neighbouring tokens within words, and merges the commonest pair "
            "into a new token."
        )
        if not options.learn:
            introduction.append("This model has no merges of its own, so the text supplies them.")
        if len(merges.ranks) < (options.learn or LEARNED):
            introduction.append(f"After merge {len(merges.ranks)}, no pair occurs twice.")
    else:
        assert own
        merges = Merges(own)
        cut = _cut(notes, merges, merges.words(text))
        introduction.append(
            f"The tokenizer has {len(merges.ranks):,} merges, ranked in the order in which they "
            "were learned. Each word starts in the smallest pieces. Of its neighbouring pairs, the "
            "one of lowest rank is merged, until none is on the list. --learn shows the learning."
        )
    pieces = [piece for word in cut for piece in word]
    ids = merges.backend.encode(text, add_special_tokens=False).ids
    if ids != [merges.ids.get(piece) for piece in pieces]:
        raise ByhandError("The tokenizer cuts this text by more than its merges. Try plain words.")
    first = " | ".join(map(merges.label, pieces[:60]))
    answer = f"Tokens: {first}{' …' if pieces[60:] else ''}"
    introduction.insert(1, answer)
    introduction.append("␣ is a space, which belongs to the next word.")
    notes.begin("result", "The tokens")
    labels = Labels(lambda id: merges.label(merges.backend.id_to_token(id)), len(merges.ids))
    about = "The pieces that are left are the tokens. An id is a place in the vocabulary."
    notes.write("tokens", np.array(ids)[:, None], about, None, words("id"), Axis(labels, True))
    return Lesson("byte-pair encoding", introduction, answers=[answer])


def _learn(notes: Notes, merges: Merges, text: list[Word]) -> list[Word]:
    notes.begin("corpus", "The words")
    frequencies = Counter(text)
    cuts = {word: word for word in frequencies}
    times = notes.write(
        "times",
        np.array(list(frequencies.values()))[:, None],
        "The text is split into words, and each into bytes. This is how often each word occurs.",
        tokens([merges.spelt(word) for word in cuts]),
        words("times"),
        whole=True,
    )
    for pair, rank in merges.ranks.items():
        counts: Counter[Pair] = Counter()
        for word, cut in cuts.items():
            for each in pairwise(cut):
                counts[each] += frequencies[word]
        # Of equal counts, the library takes the pair with the lowest ids.
        commonest = sorted(counts, key=lambda x: (-counts[x], merges.ids_of(x)))[:PAIRS]
        commonest.sort(key=merges.ids_of)
        pairs = tokens([merges.spelt(x) for x in commonest])
        found = np.array(
            [[list(pairwise(cut)).count(x) for x in commonest] for cut in cuts.values()]
        )
        having, spellings = np.flatnonzero(found.any(1)), list(cuts.values())

        notes.begin(f"merge{rank}", f"Merge {rank}")
        about = "How often each of the commonest pairs stands in each word, as it is now cut."
        rows = tokens([merges.spelt(spellings[n]) for n in having])
        within = notes.write("pairs", found[having], about, rows, pairs, whole=True)
        about = "Each pair's count in the whole text: every word counts as often as it occurs."
        total = notes.write(
            "counts", times[having, :].T @ within, about, words("count"), pairs, whole=True
        )
        about = "The commonest pair becomes one new token. Of equal counts, the first wins."
        notes.write("pair", total.argmax(1, keepdims=True), about, None, words("place"), pairs)
        if commonest[np.asarray(total).argmax()] != pair:
            raise ByhandError(
                f"At merge {rank}, the library passes over the commonest pair, since its token "
                "would be too long. Give a lower --learn, or shorter words."
            )
        cuts = {word: merged(cut, pair) for word, cut in cuts.items()}
    return [cuts[word] for word in text]


def _cut(notes: Notes, merges: Merges, text: list[Word]) -> list[Word]:
    cuts: dict[Word, Word] = {}
    for number, word in enumerate(dict.fromkeys(text), 1):
        notes.begin(f"word{number}", f"Word {number}: {merges.label(''.join(word))}")
        cut, done = word, 0
        while listed := [x for x in dict.fromkeys(pairwise(cut)) if x in merges.ranks]:
            done, pairs = done + 1, tokens([merges.spelt(x) for x in listed])
            about = "The rank of each neighbouring pair that is on the list of merges."
            values = [[merges.ranks[x] for x in listed]]
            ranks = notes.write(
                f"merge{done}.ranks", values, about, tokens([merges.spelt(cut)]), pairs, whole=True
            )
            best = (-ranks).argmax(1, keepdims=True)
            about = "The pair of lowest rank was learned first, so it is merged first."
            notes.write(f"merge{done}.pair", best, about, None, words("place"), pairs)
            cut = merged(cut, listed[np.asarray(best).item()])
        cuts[word] = cut
    return [cuts[word] for word in text]
