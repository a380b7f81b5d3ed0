import csv
import gzip
import hashlib
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from byhand.data import downloads
from byhand.data.corpus import pairs_in
from byhand.data.reading import ReadOptions, read_corpus
from byhand.errors import ByhandError

PAIRS = [
    ["Good morning, Zoë.", "Guten Morgen, Zoë."],
    ['He said "no"; she left.', "Er sagte „nein“; sie ging."],
    ['"An open quote runs on.', '"Ein offenes Zitat geht weiter.'],
    ["The café is shut today.", "Das Café ist heute zu."],
    ["It costs 3,50 at most.", "Es kostet höchstens 3,50."],
    ["We walk to the river.", "Wir gehen zum Fluss."],
]
NUMBERED = [[str(n), target, source] for n, (source, target) in enumerate(PAIRS)]


def read(*data, notify=print, **options):
    corpus = read_corpus(data, ReadOptions(**options), notify)
    assert corpus.kind == "pairs"
    return pairs_in(corpus.texts())


def table(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def tabbed(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def records(rows, keys=("en", "de")):
    return "".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bare.tsv", tabbed(PAIRS)),
        ("header.TSV", tabbed([["EN", "De"], *PAIRS])),
        ("spreadsheet.tsv", table([["English", "German"], *PAIRS], "\t")),
        ("quoted.tsv", table(PAIRS, "\t", quoting=csv.QUOTE_ALL)),
        ("tabs.csv", tabbed(PAIRS)),
        ("bare.csv", table(PAIRS)),
        ("semicolons.csv", table([["Source", "TARGET"], *PAIRS], ";")),
        ("excel.csv", "\ufeffsep=;\r\n" + table([["en", "de"], *PAIRS], ";")),
        ("reversed.csv", table([["id", "target_text", "Source text"], *NUMBERED])),
        ("numbered.csv", table([[str(n), *pair, ""] for n, pair in enumerate(PAIRS)])),
        ("extra.csv", table([["en", "note", "de"], *([a, "fine", b] for a, b in PAIRS)])),
        ("titled.csv", table([["My pairs", ""], ["Saved", "in May"], [], ["en", "de"], *PAIRS])),
        ("gaps.csv", table([["en", "de"], *PAIRS[:2], [], ["", ""], *PAIRS[2:], ["", ""]])),
        ("joined.tsv", tabbed([["en", "de"], *PAIRS[:3], ["en", "de"], *PAIRS[3:]])),
        (
            "labelled.tsv",
            tabbed([["english", "translation", "source"], *([*x, "web"] for x in PAIRS)]),
        ),
        ("ragged.tsv", tabbed([*PAIRS[:2], *([*pair, ""] for pair in PAIRS[2:])])),
        ("short.csv", table([["target", "source"], *([b, a, ""] for a, b in PAIRS)])),
        ("indonesian.csv", table([["id", "en"], *PAIRS])),
        ("prefixed.csv", table([["text_en", "text_de"], *PAIRS])),
        ("flat.jsonl", records(PAIRS)),
        ("blank.jsonl", records([[None, "a"], ["", "b"], *PAIRS])),
        ("keys.jsonl", records(NUMBERED, ("id", "output", "input"))),
        ("hub.jsonl", "".join(f'{{"translation": {x}}}\n' for x in records(PAIRS).splitlines())),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(name, text):
    Path(name).write_bytes(text.encode())
    Path(name + ".gz").write_bytes(gzip.compress(text.encode()))
    assert read(name) == read(name + ".gz") == PAIRS


@given(
    st.lists(st.lists(st.text('ab ,;"\t\u2028'), min_size=2, max_size=2), min_size=1, max_size=9),
    st.sampled_from(["comma", "semicolon"]),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, delimiter):
    rows = [[f"A {cell}." for cell in row] for row in rows]
    mark = {"comma": ",", "semicolon": ";"}[delimiter]
    Path("a.csv").write_bytes(table([["source", "target"], *rows], mark).encode())
    assert read("a.csv", delimiter=delimiter) == rows


@pytest.mark.parametrize("inside", ["\u2028", "\u2029", "\x85", "\f", "\t", "\r"])
def test_pairs_never_shift(inside):
    expected = [[f"one{inside}two", "eins"], ["three", f"drei{inside}vier"], ["five", "fünf"]]
    for name, side in zip(("a.en", "a.de"), zip(*expected, strict=True), strict=True):
        Path(name).write_bytes("\n".join(side).encode())
    Path("a.csv").write_bytes("".join(f"{a},{b}\n" for a, b in expected).encode())
    assert read("a.en", target="a.de") == read("a.csv") == expected


def test_a_blank_side_drops_the_pair_and_is_counted():
    Path("a.en").write_text("one\n\nthree\nfour\n\n\n")
    Path("a.de").write_text("eins\nzwei\n \nvier")
    notes = []
    assert read("a.en", target="a.de", notify=notes.append) == [["one", "eins"], ["four", "vier"]]
    assert notes[1:] == ["Dropped 2 pairs with a blank side, starting at a.en, line 2."]


def test_unequal_lengths_are_refused_with_both_counts(refused):
    Path("a.en").write_text("x\n" * 1200)
    Path("a.de").write_text("y\n" * 1199)
    message = refused("train", "a.en", "--target", "a.de", "--out", "m")
    assert "a.en has 1,200 lines and a.de has 1,199" in message


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        (
            "three.tsv",
            tabbed([[*pair, f"by user {n}"] for n, pair in enumerate(PAIRS)]),
            "--columns",
        ),
        ("odd.csv", table([["Satz", "Antwort"], *PAIRS]), "--columns 'Satz,Antwort'"),
        ("both.csv", "May 3, 2020;2020-05-03\nMay 4, 2020;2020-05-04\n", "--delimiter"),
        ("shuffled.csv", "73,A dog runs.\n12,A cat sits.\n40,A cow eats.\n", "--field"),
        ("spilt.csv", "en,de\na,b\nc,d\nHi, you,Hallo\ne,f\n", "line 4, has 3 columns"),
        ("shifted.csv", "en,de,note\na,b,\nc,d,\nHi, you,Hallo,\ne,f,\n", "line 4, has 4"),
        ("open.csv", 'en,de\na,b\n"c,d\ne,f\n', "line 3, has a quote"),
        ("stray.csv", 'en,de\na,b\n"c,d\ne,f\ng",h\n', "line 3, has a quote"),
        ("header.csv", "en,de\n", "no text"),
        ("empty.tsv", "", "no text"),
        ("gap.jsonl", '{"en": "a", "de": "b"}\n{"en": "c"}\n', 'line 2, has no text under "de"'),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_an_unclear_table_is_refused(refused, name, text, words):
    Path(name).write_bytes(text.encode())
    message = refused("train", name, "--out", "m")
    assert name in message
    assert words in message


def test_columns_settle_it_by_name_or_number(refused):
    Path("a.txt").write_bytes(tabbed([["Nr", "Antwort", "Satz"], *NUMBERED]).encode())
    assert read("a.txt", columns="satz, antwort") == PAIRS
    Path("b.tsv").write_bytes(tabbed(NUMBERED).encode())
    assert read("b.tsv", columns="3,2") == PAIRS
    assert "'Antwort'" in refused("train", "a.txt", "--columns", "en,de", "--out", "m")
    assert "source and the target" in refused("train", "b.tsv", "--columns", "2", "--out", "m")


def test_a_first_row_that_might_be_a_header_is_never_used_silently():
    Path("a.tsv").write_text("wort\tumschrift\nto\tda\nit\tes\n")
    notes = []
    for columns in (None, "1,2"):
        assert len(read("a.tsv", columns=columns, notify=notes.append)) == 3
        assert "'wort' and 'umschrift', is taken as data" in notes.pop()


def test_named_columns_win_even_without_letters_and_hold_for_later_files():
    Path("a.csv").write_text("id,source,target,split\n1,3 May,05-03,train\n2,4 May,05-04,test\n")
    assert read("a.csv") == [["3 May", "05-03"], ["4 May", "05-04"]]
    Path("a.tsv").write_text("en\tde\ndog\tHund\n")
    Path("b.tsv").write_text("de\ten\nKatze\tcat\n")
    notes = []
    assert read("a.tsv", "b.tsv", notify=notes.append) == [["dog", "Hund"], ["cat", "Katze"]]
    assert notes == ["Read 2 files: 2 pairs, 19 bytes, en → de."]
    Path("pandas.csv").write_text(",0,1\n0,dog,Hund\n")
    assert read("pandas.csv", columns="0,1") == [["dog", "Hund"]]


@pytest.mark.parametrize("header", [[], [["Nr", "Antwort", "Satz"]]])
def test_the_columns_that_were_asked_for_hold_in_a_later_reading(header):
    Path("a.tsv").write_bytes(tabbed(header + NUMBERED).encode())
    used = read_corpus(["a.tsv"], ReadOptions(columns="3,2"), print).columns
    again = read_corpus(["a.tsv"], ReadOptions(kind="pairs", used=used), print)
    assert pairs_in(again.texts()) == PAIRS


def test_a_translator_never_takes_plain_text_for_a_table():
    Path("test.en").write_text("Well, hello.\nYes, please.\n")
    with pytest.raises(ByhandError, match="--target"):
        read_corpus(["test.en"], ReadOptions(kind="pairs", used=["2", "1"]), print)


@pytest.mark.parametrize(
    "rows",
    [
        [[f"{day} May 2020", f"05-{day}"] for day in range(1, 9)] * 5,
        [[f"{7 * n % 31:b}", ["even", "odd"][7 * n % 31 % 2]] for n in range(1, 31)],
        [[str(n), str(n * n)] for n in range(30)],
    ],
    ids=["repeated dates", "parity", "squares"],
)
def test_numbers_and_short_answers_can_be_pairs(rows):
    Path("a.csv").write_bytes(table(rows).encode())
    assert read("a.csv", labels=False) == rows


def test_words_that_look_like_a_header_further_down_are_pairs():
    rows = [["hello", "hola"], ["is", "es"], ["dog", "perro"], ["How are you?", "¿Cómo estás?"]]
    Path("a.tsv").write_bytes(tabbed(rows).encode())
    assert read("a.tsv") == rows


def test_multi30k_goes_by_name_in_either_direction(monkeypatch, tmp_path):
    monkeypatch.setenv("BYHAND_CACHE", str(tmp_path))
    for language, side in zip(("en", "de"), zip(*PAIRS, strict=True), strict=True):
        name, content = f"multi30k.train.{language}.gz", gzip.compress("\n".join(side).encode())
        Path(name).write_bytes(content)
        entry = "http://127.0.0.1:9/", hashlib.sha256(content).hexdigest()
        monkeypatch.setitem(downloads.DOWNLOADS, name, entry)
    assert read("multi30k") == PAIRS
    assert read("multi30k", columns="de,en") == [pair[::-1] for pair in PAIRS]


def test_the_untidy_lines_of_multi30k_keep_their_places(shared):
    pairs = read(
        str(shared / "data/multi30k/train.en"), target=str(shared / "data/multi30k/train.de")
    )
    assert len(pairs) == 29_000
    assert "\t" in pairs[7365][1]
