import csv
import io
import json
import sys
from pathlib import Path

import pytest
from record_files import ASKED, FORMATS, REPLY, SYSTEM, model, read, said, save

from byhand.data import objects, tables, vocabulary
from byhand.data.corpus import pairs_in
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.errors import ByhandError

THINGS = ["kite", "oar", "café", "drum", "map", "bell", "rope", "key"]
VERSES = [f'Oh {x}, my {x},\nyou say "no", again,\nand drift away.' for x in THINGS]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    "record",
    [
        lambda n, verse: {"text": verse},
        lambda n, verse: {"Strophe": verse},
        lambda n, verse: {"": n, "0": verse},
        lambda n, verse: {"song_id": 977 * n % 100, "Lyrics": verse},
        lambda n, verse: {"key": f"doc_{n}", "body": verse, "mood": ["sad", "glad"][n % 2]},
        lambda n, verse: {"text": verse, "target": n % 2},
        lambda n, verse: {"source": f"{THINGS[n]}.org", "Text": verse},
    ],
)
def test_the_only_text_column_is_the_text_in_every_format(record, form):
    corpus, documents = read(save([record(*x) for x in enumerate(VERSES)], form))
    assert (corpus.kind, documents) == ("text", VERSES)


@pytest.mark.parametrize("form", FORMATS)
def test_field_chooses_among_texts_and_is_remembered(form):
    path = save([{"Title": x, "Lyrics": y} for x, y in zip(THINGS, VERSES, strict=True)], form)
    with pytest.raises(ByhandError, match=r"'Title', 'Lyrics'.*--field"):
        read(path)
    corpus, examples = read(path, field="LYRICS", lines=True)
    assert (corpus.kind, examples) == ("lines", VERSES)
    assert read(path, "lines", used=corpus.columns)[0].digest == corpus.digest


@pytest.mark.parametrize(
    ("header", "row"), [("name,count", "{0}Ada,{1}"), ("编号,内容", "{0},小猫在花园里睡觉{1}")]
)
def test_a_header_is_known_by_what_lies_below_it(header, row):
    rows = [row.format(n, 7 * n % 5) for n in range(9)]
    Path("a.csv").write_text("\n".join([header, *rows]), "utf-8")
    assert read("a.csv")[1] == [max(row.split(","), key=len) for row in rows]


@pytest.mark.parametrize("top", ["text\n", "My sayings\n\ntext\n"])
def test_one_column_keeps_its_unquoted_commas(top):
    Path("a.csv").write_text(top + "Well, no.\nYes, please.\nOh, dear.\n")
    assert read("a.csv")[1] == ["Well, no.", "Yes, please.", "Oh, dear."]


@pytest.mark.parametrize("numbers", ["0 1 2 3 4 5 6 7", "n/a 1.0 2.0 3.0 4.0 5.0 6.0 7.0"])
@pytest.mark.parametrize("line_end", ["\n", "\r"])
@pytest.mark.parametrize("header", [[], [["", "0"]]])
def test_row_numbers_are_never_a_source(numbers, line_end, header):
    with Path("a.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [*header, *zip(numbers.split(), VERSES, strict=True)]
        csv.writer(file, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows(rows)
    assert read("a.csv")[1] == VERSES


@pytest.mark.parametrize("form", FORMATS)
def test_an_instruction_and_its_input_are_both_the_source(form):
    rows = [
        {"instruction": "Greet me.", "input": "", "output": "Hello."},
        {"instruction": "Count the letters.", "input": "oar", "output": 3},
    ]
    rows[1]["output"] = "3" if form == "parquet" else 3
    path = save(rows, form)
    expected = [["Greet me.", "Hello."], ["Count the letters. oar", "3"]]
    assert pairs_in(read(path)[0].texts()) == expected
    assert read(path, **model())[1] == [
        "<user>Greet me.<assistant>Hello.",
        "<user>Count the letters.\n\noar<assistant>3",
    ]


SHARED = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]


@pytest.mark.parametrize("form", ["jsonl", "json", "parquet"])
@pytest.mark.parametrize(
    "record",
    [
        {"messages": [SYSTEM, ASKED, REPLY]},
        {"messages": json.dumps([SYSTEM, ASKED, REPLY])},
        {"id": "a", "system": "Be brief.", "conversations": SHARED},
        {"system_prompt": "Be brief.", "question": "Why?", "response": "So."},
        {"prompt": [SYSTEM, ASKED], "completion": [REPLY]},
    ],
)
def test_every_spelling_of_a_conversation_gives_the_same(record, form):
    path = save([record] * 3, form)
    corpus, conversations = read(path, **model())
    assert (corpus.kind, corpus.documents) == ("chat", 3)
    assert conversations == ["<system>Be brief.<user>Why?<assistant>So."] * 3
    assert read(path, used=corpus.columns, **model())[0].digest == corpus.digest


def test_history_comes_before_the_instruction_and_brackets_stay_text():
    record = {"history": [["Hi.", "Yes?"]], "instruction": "Sort.", "input": "[]", "output": "[]"}
    spelt = "<user>Hi.<assistant>Yes?<user>Sort.\n\n[]<assistant>[]"
    assert read(save([record]), **model())[1] == [spelt]


def test_a_model_without_a_template_gets_the_plain_one():
    corpus, (text,) = read(save([{"prompt": "Why?", "completion": "So."}]), **model(chat=None))
    assert corpus.kind == "chat"
    assert text.index("User") < text.index("Why?") < text.index("Assistant") < text.index("So.")


def test_a_model_of_lines_spells_conversations_as_it_will_once_it_is_tuned():
    path, backend = save([{"messages": [ASKED, REPLY]}]), vocabulary.byte_pairs(["text"], 259)
    before, after = Tokenizer(backend, Framing(lines=True)), Tokenizer(backend).with_chat()
    assert read(path, "lines", before)[1] == read(path, "text", after)[1]


def test_a_line_of_only_the_end_token_ends_a_pretrained_models_document():
    Path("a.txt").write_text("<eos>\nOne.\n<eos>\n<eos>\nTwo <eos>\n<eos>")
    corpus, documents = read("a.txt", **model(chat=None))
    assert (corpus.documents, documents) == (2, ["One.\n", "Two <eos>\n"])
    assert read("a.txt", lines=True, **model(chat=None))[1] == ["One.", "Two <eos>"]
    assert read("a.txt")[0].documents == 1


@pytest.mark.parametrize(
    ("rows", "form", "options", "words"),
    [
        ([{"messages": [ASKED, REPLY]}], "jsonl", {"kind": "pairs"}, "go with pairs"),
        ([{"messages": [ASKED, REPLY]}], "jsonl", {"lines": True, **model()}, "--lines"),
        ([{"messages": [said("cook", "Hi")]}], "json", model(), "record 1, cannot be used"),
        ([{"en": "dog", "de": "Hund"}], "csv", model(), "holds pairs"),
        ([{"en": "dog", "de": "Hund"}], "csv", {"lines": True}, "--field"),
        ([{"en": "dog", "de": "Hund"}], "csv", {"field": "en", "columns": "en,de"}, "--field"),
        ([{"messages": [ASKED, REPLY]}], "csv", model(), "line 2, has no JSON list"),
        ([{"en": "dog", "de": ""}], "csv", {}, "not clear"),
        ([{"text": "a"}], "csv", {"field": "body"}, "--field body"),
        ([{"text": "a"}], "csv", {"kind": "pairs"}, "--target"),
        ([{"text": "a"}], "jsonl", {"delimiter": "tab"}, "--delimiter"),
        ([{"text": "a"}], "xlsx", {"encoding": "cp1252"}, "--encoding"),
    ],
)
def test_what_cannot_apply_is_refused(rows, form, options, words):
    with pytest.raises(ByhandError, match=words):
        read(save(rows, form), **options)


@pytest.mark.parametrize("late", [1, tables.SAMPLE + 1])
def test_a_key_counts_wherever_it_first_appears(late, capsys):
    rows = [{"instruction": f"Say {n}.", "output": f"It is {n}."} for n in range(late)]
    path = save([*rows, {"instruction": "Sort.", "input": "b a", "output": "a b", "by": "me"}])
    corpus, pairs = read(path)
    assert pairs[-1] == "Sort. b a\na b"
    assert "not read: by." in capsys.readouterr().out
    assert read(path, "pairs", used=corpus.columns)[0].digest == corpus.digest
    assert read(path, "pairs", used=["instruction", "output"])[1] == pairs
    assert read(path, columns="instruction,output")[1][-1] == "Sort.\na b"


@pytest.mark.parametrize(
    ("extra", "shown"),
    [
        ({"passage": "It rains."}, "It rains."),
        ({"choices": ["Rain", "Sun"]}, "Rain\nSun"),
        ({"choices": {"text": ["Rain", "Sun"], "label": ["A", "B"]}}, "A: Rain\nB: Sun"),
        ({"options": [{"label": "A", "text": "Rain"}]}, "A: Rain"),
        ({"A": "Rain", "B": "Sun"}, "A: Rain\n\nB: Sun"),
    ],
)
def test_what_a_question_is_about_goes_with_it(extra, shown):
    path = save([{**extra, "question": "Why?", "answer": "So."}])
    assert read(path, **model())[1] == [f"<user>Why?\n\n{shown}<assistant>So."]
    assert read(path)[1] == [f"Why? {' '.join(shown.split())}\nSo."]


def test_tools_and_calls_are_kept_or_refused_and_a_missing_reply_is_named():
    path = save([{"messages": [SYSTEM, ASKED, REPLY], "tools": [{"name": "look"}]}])
    assert read(path, **model())[1][0].startswith('<system>Be brief.\n\n[{"name": "look"}]<user>')
    for key in ("tool_calls", "function_call"):
        call = said("assistant", "") | {key: [{"name": "look"}]}
        with pytest.raises(ByhandError, match=r"line 2, cannot be used.*tool_calls"):
            read(
                save([{"messages": [ASKED, REPLY]}, {"messages": [ASKED, call, REPLY]}]), **model()
            )
    with pytest.raises(ByhandError, match="2 conversations with no prompt or no reply"):
        read(save([{"messages": [ASKED]}] * 2), **model())


LINES = [f'The {x} is here, and says "no".' for x in THINGS]


def delimited(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize(
    ("names", "content"),
    [
        (["-", "a.txt", "a.jl", "d/a.txt"], "".join(json.dumps({"text": x}) + "\n" for x in LINES)),
        (["-", "a.txt"], json.dumps([{"text": x} for x in LINES], indent=1)),
        (["-", "a.txt", "d/a.txt"], delimited([["Text"], *([x] for x in LINES)])),
        (["-", "a.dat"], delimited([["text", "stars"], *([x, 5] for x in LINES)], ";")),
        (["-"], delimited([["", "Strophe"], *enumerate(LINES)])),
        (["-", "a.csv"], delimited(enumerate(LINES))),
        (["-", "a.csv", "a.txt"], delimited([["id", "text"], *enumerate(LINES)], "|")),
        (["-", "a.csv"], "".join(f"LJ00{n}-{7 * n % 5}|{x}\n" for n, x in enumerate(LINES))),
        (["a.csv"], delimited([f"2024-05-0{n + 1} 10:3{n}", x] for n, x in enumerate(LINES))),
        (["a.csv"], delimited([x, f"2024-05-0{n + 1}T10:30:00Z"] for n, x in enumerate(LINES))),
        (["a.csv"], delimited([f"{n + 1}/5/2024", 3, x] for n, x in enumerate(LINES))),
        (["a.csv"], delimited([f"u{n * 7919 % 4096:x}z{n}", x] for n, x in enumerate(LINES))),
        (["a.json", "a.jsonl"], json.dumps({"text": LINES})),
        (["a.json"], json.dumps({"text": dict(enumerate(LINES))})),
        (["a.json"], json.dumps({n: {"text": x} for n, x in enumerate(LINES)})),
        (["a.json"], json.dumps({"columns": ["text"], "data": [[x] for x in LINES]})),
    ],
    ids=lambda value: str(value)[:20],
)
def test_syntax_ids_and_times_are_never_learned(names, content, monkeypatch):
    Path("d").mkdir()
    for name in names:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
        Path(name).write_bytes(content.encode())
        corpus, documents = read(name.split("/")[0])
        assert (corpus.kind, documents) == ("text", LINES), name


@pytest.mark.parametrize("name", ["a", "a.txt"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "Title\n" + '"Go," she said.\n"No."\n' * 4,
        "Name, rank\n" + "Smith, John\n" * 9,
        "| name | text |\n| a | b |\nA table, and then prose.\n" * 3,
        "\tindented\n" * 9,
    ],
)
def test_prose_is_no_table(name, text):
    Path(name).write_text(text.rstrip() + "\n", "utf-8")
    assert read(name)[1] == [text.rstrip() + "\n"]


def test_a_short_first_text_beside_a_date_is_no_header_and_a_fence_is_no_row():
    rows = [[f"2024-05-0{n + 1}", x] for n, x in enumerate(["Hello", *LINES])]
    Path("a.csv").write_text(f"```csv\n{delimited(rows)}```\n", "utf-8")
    assert read("a.csv")[1] == ["Hello", *LINES]


@pytest.mark.parametrize(
    "rows",
    [
        [[45422.25 + n, x] for n, x in enumerate(LINES)],  # dates, as a spreadsheet counts them
        [["id", "en", "de"], *([n, "", x] for n, x in enumerate(LINES))],
    ],
)
def test_what_may_or_may_not_be_pairs_is_refused(rows):
    Path("a.csv").write_text(delimited(rows), "utf-8")
    with pytest.raises(ByhandError, match="not clear"):
        read("a.csv")


def test_dates_that_the_other_side_spells_out_are_a_source():
    Path("a.csv").write_text("".join(f"20{n}-05-03,3 May 20{n}\n" for n in range(10, 30)))
    assert read("a.csv")[0].kind == "pairs"


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("form", ["xls", "ods"])
def test_other_spreadsheets_are_read_as_xlsx_is(form):
    """LibreOffice saved these, with a merged title, a number and a hidden longer sheet."""
    path = Path(__file__).parent / "spreadsheets" / f"pairs.{form}"
    assert read(str(path))[1] == ["The café is shut.\nDas Café ist zu.", "twelve\n12"]
    Path(f"cut.{form}").write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ByhandError, match="cannot be read as a spreadsheet"):
        read(f"cut.{form}")


def test_field_is_refused_for_plain_text():
    Path("a.txt").write_text("Once upon a time.\n")
    with pytest.raises(ByhandError, match="--field is for records"):
        read("a.txt", field="body")


def test_a_json_array_has_a_limit_and_json_lines_have_none(monkeypatch):
    monkeypatch.setattr(objects, "LARGEST_JSON", 100)
    rows = [{"text": verse} for verse in VERSES]
    with pytest.raises(ByhandError, match="JSONL"):
        read(save(rows, "json"))
    Path(save(rows)).replace("lines.json")
    assert read("lines.json")[1] == VERSES


def test_parquet_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    Path("a.parquet").write_bytes(b"PAR1")
    with pytest.raises(ByhandError, match="pip install pyarrow"):
        read("a.parquet")
