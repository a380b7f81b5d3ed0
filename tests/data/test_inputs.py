"""`--file` gives a model the fields that training would have given it."""

import io
import json
import sys
from itertools import islice
from pathlib import Path

import pytest
from record_files import ASKED, FORMATS, REPLY, SYSTEM, model, read, save

import byhand
from byhand.data import files
from byhand.data.chat import Chat
from byhand.data.corpus import pairs_in
from byhand.data.inputs import Inputs
from byhand.errors import ByhandError
from byhand.options import FileOptions

FOLDERS = Path(__file__).parents[1] / "store"
TEXTS = [f'The {x} is "fine", they say.' for x in ("kite", "oar", "café", "drum")]


def sources(path, used=(), **options):
    return list(Inputs(Path(path), FileOptions(**options), print, used).sources())


def prompts(path, used=(), **options):
    return list(Inputs(Path(path), FileOptions(**options), print, used).prompts())


def without(key, rows):
    return [{name: value for name, value in row.items() if name != key} for row in rows]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("record", "target"),
    [
        (lambda n, x: {"id": n, "text": f"{x}\nMore. ", "label": "ab"[n % 2]}, "label"),
        (lambda n, x: {"de": f"Satz {n} hier.", "note": f"It is {n}.", "en": x}, "en"),
        (lambda n, x: {"input": x * (n % 2), "instruction": f"Do {n}.", "output": x}, "output"),
    ],
)
def test_the_sources_are_those_of_training_with_or_without_the_targets(record, target, form):
    rows = [record(*x) for x in enumerate(TEXTS)]
    corpus, _ = read(save(rows, form))
    trained = [source for source, _ in pairs_in(corpus.texts())]
    assert len(trained) == len(TEXTS)
    assert sources(save(rows, form), corpus.columns) == trained
    assert sources(save(rows, form)) == trained
    assert sources(save(without(target, rows), form), corpus.columns) == trained


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(
    ("record", "target"),
    [
        ({"system": "Be brief.", "prompt": "Sort.", "input": "b a", "output": "So."}, "output"),
        ({"question": "Why?", "passage": "It rains.", "answer": "So."}, "answer"),
        ({"system": "Be brief.", "messages": json.dumps([ASKED, REPLY])}, None),
    ],
)
def test_a_prompt_is_the_conversation_of_training_up_to_the_reply(record, target, form):
    (trained,) = read(save([record], form), **model())[1]
    for rows in ([record], without(target, [record])):
        (prompt,) = prompts(save(rows, form))
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        assert Chat(model()["tokenizer"]).spelt(messages) + "<assistant>So." == trained


def test_a_lone_prompt_stays_as_it_is_and_keys_may_be_mixed():
    rows = [{"prompt": "It is "}, {"text": "One\n"}, {"messages": [SYSTEM, ASKED]}]
    Path(save(rows)).replace("a.txt")
    assert prompts("a.txt") == ["It is ", "One\n", [SYSTEM, ASKED]]
    assert prompts(save([{"text": "A story.", "prompt": "Once"}]), ["text"]) == ["Once"]
    with pytest.raises(ByhandError, match="line 2, has no prompt"):
        prompts(save([{"system": "A", "prompt": "B"}, {"system": "A"}]))


def test_an_unclear_table_and_an_idle_flag_are_refused():
    path = save([{"title": x, "body": x + x} for x in TEXTS], "csv")
    with pytest.raises(ByhandError, match=r"'title', 'body'.*--field"):
        sources(path)
    assert sources(path, field="TITLE") == sources(path, ["title", "topic"]) == TEXTS
    Path("a.txt").write_text("\n".join(TEXTS), "utf-8")
    with pytest.raises(ByhandError, match="--field is for records"):
        sources("a.txt", field="text")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,234\n\n5,678\n9,012\n3,456\n", ["1,234", "", "5,678", "9,012", "3,456"]),
        ("id,text\n1,One.\n", ["One."]),
        ("de\nla\n", ["de", "la"]),
        ("de,when\nja,now\n", ["ja"]),
    ],
)
def test_a_pipe_is_lines_unless_it_has_a_header(content, expected, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
    assert sources(files.STDIN, ["de", "en"]) == expected


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_records_are_read_as_they_are_asked_for(form):
    path = Path(save([{"id": n, "text": f"Text {n}."} for n in range(3000)], form))
    path.write_text(path.read_text() + '"never closed\n')
    texts = Inputs(path, FileOptions(), print).sources()
    assert list(islice(texts, 2900))[-1] == "Text 2899."
    with pytest.raises(ByhandError, match=r"line 300\d"):
        list(texts)


@pytest.mark.parametrize("form", ["csv", "xlsx", "json"])
@pytest.mark.parametrize(
    ("command", "folder", "column", "texts"),
    [
        (["classify"], "format_2/labels", "text", ["A dull film, again.", "A fine film."]),
        (["translate"], "format_1/translator", "source", ["3 May 1987", "4 May 1990"]),
        (["generate", "--seed", 1], "format_1/text", "prompt", ["The cook", "The king"]),
    ],
)
def test_every_command_answers_a_table_as_it_does_the_lines(
    command, folder, column, texts, form, cli
):
    rows = [{"id": n, column: x, "created": f"2026-03-0{n + 1}"} for n, x in enumerate(texts)]
    Path("lines.txt").write_text("\n".join(texts))
    command = [*command, FOLDERS / folder, "--json", "--file"]
    expected = json.loads(cli(*command, "lines.txt").out)
    assert [len(answers) for answers in expected.values()] == [2]
    assert json.loads(cli(*command, save(rows, form)).out) == expected


def test_generate_gives_a_chat_model_the_system_prompt_and_the_input(cli):
    folder, options = FOLDERS / "format_1/pretrained", ["--temperature", 0, "--max-tokens", 6]
    path = save([{"system": "Be brief.", "prompt": "Sort.", "input": "b a"}])
    (found,) = json.loads(cli("generate", folder, "--file", path, *options, "--json").out)[
        "results"
    ]
    messages = [SYSTEM, {"role": "user", "content": "Sort.\n\nb a"}]
    assert found["prompt"] == messages
    assert found["text"] == byhand.load(folder).generate(messages, temperature=0, max_tokens=6)
