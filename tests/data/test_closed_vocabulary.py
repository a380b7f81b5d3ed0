"""Our vocabularies of words and characters, against the `tokenizers` library."""

import random
import unicodedata
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
import tokenizers

from byhand.data import vocabulary
from byhand.data.closed_vocabulary import ClosedVocabulary
from byhand.data.tokenizer import SPECIAL, UNKNOWN

RULES = list(product(("spaces", "words", "characters"), (False, True), (True, False)))
ALPHABET = "aAb0_   \n\t\x1c\x85\xa0\u2028'’.,!?()-\"\\ΣσςİẞéÉ\u0301हिन्दी中²½Ⅷⓐ🄰‿😀\u200d"


def random_texts(seed):
    draw = random.Random(seed)
    return ["".join(draw.choices(ALPHABET, k=draw.randrange(12))) for _ in range(300)]


def their_pieces(library, text):
    if library.normalizer is not None:
        text = library.normalizer.normalize_str(text)
    if library.pre_tokenizer is None:
        return list(text)
    return [piece for piece, _ in library.pre_tokenizer.pre_tokenize_str(text)]


@pytest.mark.parametrize("newline", [(), ("\n",)], ids=["", "newline"])
@pytest.mark.parametrize("rules", RULES, ids=str)
def test_the_library_gives_the_same_ids_and_texts(rules, newline):
    empty = ClosedVocabulary((*SPECIAL, *newline), frozenset(SPECIAL), *rules)
    seen = [piece for pieces in empty.pieces(random_texts(0)[:6]) for piece in pieces]
    ours = empty.with_ordinary([*seen, UNKNOWN] if empty.kind == "word" else seen)
    ours = ours.with_special(["<label:a>"])
    library = tokenizers.Tokenizer.from_str(ours.to_json())
    assert library.to_str() == ours.to_json()
    assert vocabulary.from_json(library.to_str(pretty=True)) == ours
    texts, unknown, draw = random_texts(0), Counter(), random.Random(1)
    assert ours.encode(texts, unknown) == [row.ids for row in library.encode_batch(texts)]
    pieces = [piece for text in texts for piece in their_pieces(library, text)]
    assert unknown and unknown == Counter(x for x in pieces if x not in ours.ids)
    for _ in range(100):
        ids, cut = draw.choices(range(len(ours.ids)), k=8), draw.randrange(8)
        assert ours.decode(ids, keep_special=True) == library.decode(ids, False)
        streamed = "".join(map(ours.decoder_after(ids[:cut]), ids[cut:]))
        assert ours.decode(ids[:cut]) + streamed == library.decode(ids)


@pytest.mark.parametrize("punctuation", [True, False])
def test_every_character_is_cut_as_the_library_cuts_it(punctuation):
    """Most ideographs are left out, for speed, and so is what may be newer than the library."""
    is_recent = unicodedata.unidata_version not in ("14.0.0", "15.0.0", "15.1.0")
    known = unicodedata.ucd_3_2_0.category if is_recent else unicodedata.category
    codes = [*range(0x3500), *range(0x9F00, 0x20100), *range(0xE0000, 0xE0200)]
    text = " ".join(f"a{x}" for x in map(chr, codes) if known(x) not in ("Cn", "Cs", "Co"))
    ours = ClosedVocabulary(SPECIAL, frozenset(SPECIAL), "words", True, punctuation)
    library = tokenizers.Tokenizer.from_str(ours.to_json())
    assert next(ours.pieces([text])) == their_pieces(library, text)


def test_the_files_of_earlier_formats_are_written_back_as_they_were():
    files = (Path(__file__).parents[1] / "store").glob("format_*/*/*tokenizer.json")
    # An export for transformers is no model folder: it also states how a text is cleaned.
    contents = [file.read_text("utf-8") for file in files if file.parent.name != "export"]
    closed = [x for x in contents if '"ByteLevel"' not in x and '"Metaspace"' not in x]
    assert len(closed) >= 5
    for content in closed:
        found = vocabulary.from_json(content)
        assert isinstance(found, ClosedVocabulary) and found.to_json() == content
