import random
import textwrap
import zlib

import pytest
from cases import story

from byhand.data.corpus import END, Corpus, spread_over
from byhand.data.split import Split
from byhand.errors import ByhandError


def prose(words, seed=0):
    """Text in which no passage occurs twice."""
    rng = random.Random(seed)
    known = ["".join(rng.choices("abcdefghijklmnoé東", k=rng.randint(2, 8))) for _ in range(999)]
    return textwrap.fill(" ".join(rng.choices(known, k=words)), 70) + "\n"


BOOK = prose(8000)
LINES = [" ".join(BOOK.split()[n : n + 25]) for n in range(0, 8000, 25)]


def running(*documents):
    return Corpus([END.join(documents)], "text")


def examples(texts, kind="lines"):
    return Corpus((text + END for text in texts), kind)


def training_text(split):
    return "".join(map(split.training_text, split.training))


def shares_a_passage(split, length=50):
    trained = "".join(training_text(split).split())
    texts = ["".join(text.split()) for text in split.validation]
    return any(x[n : n + length] in trained for x in texts for n in range(0, len(x) - length, 7))


@pytest.mark.parametrize("size", [1000, 1033, 1500, 2000, 4000, 6500, 12_000])
@pytest.mark.parametrize("kind", ["text", "lines", "chat"])
def test_there_is_enough_validation_text_or_none(size, kind):
    text = BOOK[:size]
    corpus = running(text) if kind == "text" else examples(text.split("\n"), kind)
    split = Split(corpus)
    validation = len("".join(split.validation).encode())
    assert validation == 0 or validation >= 500
    assert validation or size < 12_000 or kind == "chat"
    assert split.size == len(training_text(split).encode()) == corpus.size - validation


@pytest.mark.parametrize(
    "documents",
    [
        [BOOK, BOOK],
        [BOOK, "Another edition\n\n" + textwrap.fill(BOOK, 41, subsequent_indent="  ")],
        [BOOK, prose(3000, 1) + BOOK[10_000:30_000] + prose(500, 2)],
        [BOOK] * 12,
        [BOOK[:9000]] * 60,
        [BOOK[n : n + 900] + prose(30, 3) for n in range(0, 45_000, 900)],
    ],
    ids=["copy", "rewrapped", "passage", "many copies", "short and copied", "boilerplate"],
)
def test_no_passage_of_the_validation_text_is_trained_on(documents):
    corpus = running(*documents)
    assert shares_a_passage(Split(corpus, drop_repeats=False))
    split = Split(corpus)
    assert len("".join(split.validation)) >= 450
    assert not shares_a_passage(split)
    assert len(training_text(split).encode()) > 0.6 * corpus.size
    assert set(training_text(split).split()) <= set(END.join(documents).split())


def test_boilerplate_stays_in_training():
    footer = prose(30, 3)
    split = Split(running(*(BOOK[n : n + 900] + footer for n in range(0, 45_000, 900))))
    assert training_text(split).count(footer) >= 40


@pytest.mark.parametrize(
    "text",
    [
        story(8000),
        "".join(
            f"{n} INFO the worker finished its job and went back to the queue to wait\n"
            for n in range(900)
        ),
        "".join(random.Random(0).choices(["The light is on.\n", "The light is off.\n"], k=3000)),
    ],
    ids=["grammar", "log", "two sentences"],
)
def test_repetitive_text_keeps_both_sides(text):
    split = Split(running(text))
    assert len("".join(split.validation)) > 2000
    assert len(training_text(split)) > 0.65 * len(text)


def test_copies_are_found_in_a_text_of_small_pieces():
    split = Split(running(BOOK[:2100] * 9))
    assert split.validation
    assert not shares_a_passage(split)


def test_one_line_over_and_over_is_all_for_training():
    text = "All work and no play.\n" * 2000
    split = Split(running(text))
    assert (split.validation, training_text(split)) == ([], text)


@pytest.mark.parametrize("kind", ["lines", "chat", "pairs"])
@pytest.mark.parametrize(
    "changed", [str.upper, "Copied: {}".format, lambda x: x.replace(" ", "  ")]
)
def test_no_near_copy_of_a_validation_example_is_trained_on(kind, changed):
    end = "\nyes" if kind == "pairs" else ""
    split = Split(examples([x + end for x in (*LINES, *map(changed, LINES))], kind))
    validation, trained = (
        {n for n, line in enumerate(LINES) if line + end in text or changed(line) + end in text}
        for text in ("".join(split.validation), training_text(split))
    )
    assert len(validation) > 20
    assert validation ^ trained == set(range(len(LINES)))


@pytest.mark.parametrize("words", [20, 300])
def test_a_shared_system_prompt_is_no_repeat(words):
    split = Split(examples([prose(words, 4) + line for line in LINES], "chat"))
    assert split.validation
    assert ("".join(split.validation) + training_text(split)).count(END) == len(LINES)


def test_given_validation_data_is_kept_out_of_training_too():
    notes = []
    split = Split(running(BOOK), running(BOOK[5000:9000]), notify=notes.append)
    assert "".join(split.validation) == BOOK[5000:9000]
    assert not shares_a_passage(split)
    assert "repeats" in notes[0]
    pairs = [f"{n}\n{n * n}" for n in range(100)]
    split = Split(examples(pairs, "pairs"), examples(["7\nother", "200\nnew"], "pairs"))
    assert training_text(split).split(END)[:-1] == pairs[:7] + pairs[8:]
    with pytest.raises(ByhandError, match="--val repeats"):
        Split(examples(pairs[:9], "pairs"), examples(pairs[:9], "pairs"))


@pytest.mark.parametrize("drop_repeats", [False, True])
def test_without_repeats_the_division_is_by_place_or_by_hash(drop_repeats):
    corpus = running(BOOK)
    split = Split(corpus, drop_repeats=drop_repeats)
    chosen = spread_over(range(corpus.pieces), 5)
    assert split.validation == [corpus.piece(n) for n in chosen]
    assert training_text(split) == "".join(
        x for n, x in enumerate(corpus.texts()) if n not in chosen
    )
    split = Split(examples(LINES), drop_repeats=drop_repeats)
    lowest = [line for line in LINES if zlib.crc32(line.encode()) < 0.1 * 2**32]
    assert "".join(split.validation).split(END)[:-1] == lowest


def test_a_large_corpus_is_not_searched_in_advance(monkeypatch):
    corpus, read = Corpus(map(prose, [20_000] * 30, range(30)), "text"), []
    monkeypatch.setattr(corpus, "read", lambda *x: read.append(x) or Corpus.read(corpus, *x))
    assert Split(corpus).validation
    assert sum(stop - start for start, stop in read) < corpus.size / 10


@pytest.mark.parametrize("seed", range(24))
def test_validation_text_that_was_given_is_refused_or_whole_and_never_trained_on(seed):
    rng = random.Random(seed)
    size = rng.choice([700, 2000, 12_000, 30_000])
    start = rng.choice([0, rng.randrange(size)])
    given = BOOK[start : start + rng.choice([size // 20, size // 2, size, 3 * size])]
    if seed % 3 == 0:  # the same paragraphs in another order
        paragraphs = textwrap.wrap(given, 300)
        given = "\n".join(rng.sample(paragraphs, len(paragraphs)))
    try:
        split = Split(running(BOOK[:size]), running(given))
    except ByhandError:
        assert min(len(given), size - start) > size / 5
    else:
        assert "".join(split.validation) == given
        assert not shares_a_passage(split)


def test_the_training_text_is_no_validation_text_at_any_size(monkeypatch):
    monkeypatch.setattr("byhand.data.split.LARGEST_VALIDATION", 500)
    with pytest.raises(ByhandError, match="--val repeats"):
        Split(running(BOOK), running(BOOK))


def test_given_validation_text_may_come_from_the_same_template():
    text = story(8000)
    split = Split(running(text[:-20_000]), running(text[-20_000:]))
    assert len("".join(split.validation)) > 10_000
