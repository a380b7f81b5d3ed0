"""Folders of each format version must open, and behave the same, in every later byhand.

The files in `format_1` and `format_2` are never made again. A new format gets a folder of its own.
"""

import json
import shutil
from pathlib import Path

import pytest

import byhand
from byhand.data.datasets import open_dataset
from byhand.data.tokenizer import BREAK
from byhand.options import TrainOptions
from byhand.training.building import build_run

PROMPTS = {
    "text": "The cook",
    "lines": "The cook",
    "translator": "3 May 1987",
    "task": "1+2",
    "dog": "The dog ran fast.",
    "stopped": "The cook",
    "pretrained": "The cook",
}
PROMPTS_2 = {
    "stopped": "The cook",
    "base": "The cook",
    "lora": "The sky?",
    "labels": "A dull film.",
}


def outputs(model, prompt):
    if model.tokenizer.labels:
        ids, text = model.encode(prompt), model.classify(prompt).label
    elif model.translates:
        ids, text = [model.tokenizer.start], model.translate(prompt)
    else:
        ids = model.encode(prompt)
        text = model.generate(prompt, temperature=0, max_tokens=8, chat=bool(model.tokenizer.chat))
    logits = model.logits(ids, prompt if model.translates else None)[-1, :12]
    return {"ids": ids, "text": text, "logits": [round(float(x), 5) for x in logits]}


def copied(version):
    """What the folders of that version gave when they were made."""
    shutil.copytree(Path(__file__).parent / f"format_{version}", ".", dirs_exist_ok=True)
    found = json.loads(Path("expected.json").read_text())
    return {kind: x | {"logits": pytest.approx(x["logits"], abs=1e-3)} for kind, x in found.items()}


@pytest.mark.parametrize(
    ("version", "kind"), [*((1, x) for x in PROMPTS), *((2, x) for x in PROMPTS_2)]
)
def test_it_gives_the_same_outputs(cli, version, kind):
    expected, prompt = copied(version)[kind], (PROMPTS | PROMPTS_2)[kind]
    for engine in ("plain", "fast"):
        assert outputs(byhand.load(kind, engine), prompt) == expected
    assert [cli(command, kind).code for command in ("info", "report")] == [0, 0]


@pytest.mark.parametrize("version", [1, 2])
def test_a_stopped_run_resumes(version):
    expected = copied(version)["resumed"]
    model = byhand.train(out="stopped", resume=True, progress=False)
    assert outputs(model, PROMPTS["stopped"]) == expected


CHAT = [{"role": "user", "content": "<eos>"}, {"role": "assistant", "content": "No."}]
FILES = {
    "ends.txt": "One.\n<eos>\nTwo.\n",
    "songs.csv": 'Title,Lyrics\nA,"La, la"\n',
    "chat.jsonl": json.dumps({"messages": CHAT}) + '\n{"text": "Plain."}\n',
    "array.json": '[{"text": "A"}]',
    "d/node_modules/a.js": "x\n",
    "d/b.csv": "a,b\n",
    "quiz.csv": "question,passage,answer\nWhy?,It rains.,So.\n",
}


@pytest.mark.parametrize(
    ("model", "data", "text"),
    [
        ("pretrained", "ends.txt", FILES["ends.txt"].replace("<", "<\ufdd0")),
        ("pretrained", "chat.jsonl", "<bos><\ufdd0eos><eos><bos>No.<eos>\0Plain."),
        ("lines", "songs.csv", FILES["songs.csv"].replace("\n", "\0")),
        ("text", "array.json", FILES["array.json"] + "\n"),
        ("text", "d", "a,b\n\0x\n"),
        ("translator", "quiz.csv", "Why?\nSo.\0"),
    ],
)
def test_a_runs_data_is_read_as_it_was_then(model, data, text):
    copied(1)
    Path("d/node_modules").mkdir(parents=True)
    for name, content in FILES.items():
        Path(name).write_text(content)
    dataset = open_dataset(
        TrainOptions(data=[data]),
        print,
        model=byhand.load(model).kind,
        earlier=(1, ["question", "answer"]),
    )
    assert "".join(dataset.corpus.texts()) == text


def test_a_resumed_run_spells_a_special_token_as_it_did():
    copied(1)
    run = build_run(TrainOptions(), byhand.load("pretrained").saved, print, resumed_from=Path())
    then, now = run.dataset.tokenizer, run.saved.tokenizer
    merged = next(token for token in now.ids if len(token) == 2 and token.isascii())
    broken = [BREAK.join(merged)]
    assert now.encode_marked(broken) == [[now.ids[merged]]]
    assert then.encode_marked(broken) == [[now.ids[x] for x in merged]]
