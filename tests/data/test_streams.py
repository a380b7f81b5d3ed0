from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from cases import story
from hypothesis import given
from hypothesis import strategies as st

from byhand.data import streams, vocabulary
from byhand.data.corpus import END
from byhand.data.datasets.text import LinesDataset, TextDataset
from byhand.data.reading import ReadOptions, read_corpus
from byhand.data.split import Split
from byhand.data.tokenizer import Framing, Tokenizer


def corpus_of(text, lines=False):
    Path("text.txt").write_bytes(text.encode())
    return read_corpus(["text.txt"], ReadOptions(lines=lines), print)


def letters(text, lines=False):
    return Tokenizer(vocabulary.characters([text]), Framing(lines=lines))


@given(st.lists(st.sampled_from(["word ", "\n", "  ", "東京" * 90, "🙂", "x" * 300]), max_size=60))
def test_pieces_join_up_to_the_whole_text(parts):
    text = "a" + "".join(parts) + "\n"
    corpus = corpus_of(text)
    assert "".join(map(corpus.piece, range(corpus.pieces))) == text
    corpus = corpus_of(text, lines=True)
    pieces = list(filter(None, map(corpus.piece, range(corpus.pieces))))
    assert "".join(pieces).split(END)[:-1] == [
        line.rstrip() for line in text.split("\n") if line.strip()
    ]
    assert all(piece.endswith(END) for piece in pieces)


def test_tokenising_in_pieces_equals_tokenising_at_once():
    text = story(300).replace(".\n", ":\n\n    ").rstrip() + "\n"
    corpus, tokenizer = corpus_of(text), Tokenizer(vocabulary.byte_pairs([text], 400))
    ids = TextDataset.tokenize(corpus.sample(corpus.size * 2), tokenizer, Counter())
    assert ids[1:].tolist() == tokenizer.encode(text)


@pytest.mark.parametrize("lines", [False, True])
def test_held_back_text_is_never_trained_on(lines):
    numbers = [str(n) for n in range(4000)]
    split = Split(corpus_of("\n".join(numbers * (3 if lines else 1)), lines))
    held = set("".join(split.validation).replace(END, " ").split())
    trained = set("".join(map(split.training_text, split.training)).replace(END, " ").split())
    assert not held & trained
    assert held | trained == set(numbers)
    assert 0.05 < len(held) / 4000 < 0.15


@given(
    st.lists(st.text("abc", min_size=1, max_size=30), min_size=1, max_size=9), st.integers(1, 12)
)
def test_scoring_predicts_every_token_once_and_never_across_examples(examples, context):
    tokenizer = letters("abc", lines=True)
    batches = LinesDataset.evaluation_set([END.join(examples) + END], tokenizer, context).batches
    labels = np.concatenate([batch.labels for batch in batches]).tolist()
    assert labels == [id for text in examples for id in (*tokenizer.encode(text), tokenizer.end)]
    for batch in batches:
        assert batch.inputs.sequences.lengths.max() <= context
        assert not batch.inputs.sequences.positions[batch.inputs.ids == tokenizer.start].any()


def test_a_chat_model_counts_what_its_vocabulary_lacks_in_plain_text():
    found = TextDataset.evaluation_set(["abЖcЖ"], letters("abc").with_chat(), 8)
    assert (found.unknown, found.characters) == ({"Ж": 2}, 3)


def test_one_pass_takes_every_example_once_across_shards(monkeypatch):
    monkeypatch.setattr(streams, "SHARD", 200)
    numbers = [str(n) for n in range(200)]
    tokenizer = letters("0123456789", lines=True)
    dataset = LinesDataset(Split(corpus_of("\n".join(numbers), lines=True)))
    dataset.encode(tokenizer, seed=0)
    (batch,), shards = dataset.batches(8, 200, 0).take(1), dataset.shards
    seen = [tokenizer.decode(x) for x in np.split(batch.labels, batch.inputs.sequences.starts[1:])]
    assert len(shards) > 2
    assert seen != numbers
    assert sorted(seen) == sorted(numbers)


def test_a_large_corpus_is_tokenised_only_as_far_as_it_is_read(monkeypatch):
    monkeypatch.setattr(streams, "SHARD", 20_000)
    text = story(20_000)
    dataset = TextDataset(Split(corpus_of(text)))
    dataset.encode(letters(text), seed=0)
    dataset.batches(64, 16, 0).take(2)
    shards = dataset.shards
    assert len(shards) > 30
    assert len(shards.places) == 1
    assert isinstance(shards[0].base, np.memmap)
