"""Folders of each format version must open, and behave the same, in every later byhand.

The files in the `format_N` folders are never made again. A new format gets a folder of its own.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest

import byhand
from byhand.model.rope_scaling import frequency_factors
from byhand.options import TrainOptions
from byhand.training.run import reopened_dataset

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
PROMPTS_3 = {"stopped": "The cook", "yarn": "The cook"}
FOLDERS = {1: PROMPTS, 2: PROMPTS_2, 3: PROMPTS_3}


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
    ("version", "kind"), [(version, kind) for version in FOLDERS for kind in FOLDERS[version]]
)
def test_it_gives_the_same_outputs(cli, version, kind):
    expected, prompt = copied(version)[kind], FOLDERS[version][kind]
    for engine in ("plain", "fast"):
        assert outputs(byhand.load(kind, engine), prompt) == expected
    assert [cli(command, kind).code for command in ("info", "report")] == [0, 0]


@pytest.mark.parametrize("version", FOLDERS)
def test_a_stopped_run_resumes(version):
    expected = copied(version)["resumed"]
    model = byhand.train(out="stopped", resume=True, progress=False)
    assert outputs(model, PROMPTS["stopped"]) == expected


@pytest.mark.parametrize("edited", [None, "config.json", "model.safetensors"])
def test_an_earlier_export_is_replaced_only_if_it_is_unchanged(cli, edited):
    expected = copied(2)
    assert outputs(byhand.load("export"), PROMPTS_2["base"]) == expected["base"]
    if edited:
        file = Path("export", edited)
        file.write_bytes(file.read_bytes().replace(b"32", b"16"))
    assert cli("export", "lora", "export").code == 2
    assert cli("export", "lora", "export", "--overwrite").code == (2 if edited else 0)
    if not edited:
        assert outputs(byhand.load("export"), PROMPTS_2["lora"]) == expected["lora"]


OLD_ROPE = {"stretch": 4.0, "stretch_context": 32, "stretch_below": 1.0, "stretch_above": 4.0}


@pytest.mark.parametrize(
    ("old", "factors"),  # as the byhand of format 2 gave them
    [
        ({"stretch": 4.0}, [0.25, 0.25]),
        (OLD_ROPE, [1.0, 0.40263]),
        (OLD_ROPE | {"stretch_blend": "yarn"}, [1.0, 0.625]),
        (OLD_ROPE | {"stretch_blend": "yarn-unrounded"}, [1.0, 0.50783]),
    ],
)
def test_rope_scaling_is_read_under_its_old_names(old, factors):
    copied(2)
    described = json.loads(Path("base/config.json").read_text())
    described["architecture"] |= {"position_base": 10.0, **old}
    Path("base/config.json").write_text(json.dumps(described))
    text = byhand.new("base", out="new.toml").read_text("utf-8")
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in old.items())
    text = re.sub(r"(?m)^rope_.*\n", "", text).replace("[model]\n", f"[model]\n{keys}")
    Path("old.toml").write_text(text, "utf-8")
    for name in ("base", "new.toml", "old.toml"):
        assert frequency_factors(byhand.load(name).config) == pytest.approx(factors, abs=1e-5)


CHAT = [{"role": "user", "content": "<eos>"}, {"role": "assistant", "content": "No."}]
FILES = {
    "ends.txt": "One.\n<eos>\nTwo.\n",
    "songs.csv": 'Title,Lyrics\nA,"La, la"\n',
    "chat.jsonl": json.dumps({"messages": CHAT}) + '\n{"text": "Plain."}\n',
    "array.json": '[{"text": "A"}]',
    "d/a/package.json": '{"name": "x"}\n',
    "d/b.csv": "a,b\n",
    "alpaca.jsonl": '{"instruction": "A", "output": "B", "text": "C"}\n',
    "quiz.csv": "question,passage,answer\nWhy?,It rains.,So.\n",
}


@pytest.mark.parametrize(
    ("model", "data", "text"),
    [
        ("pretrained", "ends.txt", FILES["ends.txt"].replace("<", "<\ufdd0")),
        ("pretrained", "chat.jsonl", "<bos><\ufdd0eos><eos><bos>No.<eos>\0Plain."),
        ("lines", "songs.csv", FILES["songs.csv"].replace("\n", "\0")),
        ("text", "array.json", FILES["array.json"] + "\n"),
        ("text", "d", 'a,b\n\0{"name": "x"}\n'),
        ("text", "alpaca.jsonl", "C"),
        ("pretrained", "alpaca.jsonl", "C"),
        ("translator", "quiz.csv", "Why?\nSo.\0"),
    ],
)
def test_a_runs_data_is_read_as_it_was_then(model, data, text):
    assert "".join(reread(model, data, text).corpus.texts()) == text


def reread(model, data, text):
    """The data of a format 1 run that had read it as this text."""
    copied(1)
    Path("d/a").mkdir(parents=True, exist_ok=True)
    for name, content in FILES.items():
        Path(name).write_text(content)
    config = json.loads(Path(model, "config.json").read_text())
    config["training"]["job"]["data"] = [data]
    config["training"]["data"]["digest"] = hashlib.sha256(text.encode()).hexdigest()
    if model == "translator":
        config["training"]["data"]["columns"] = ["question", "answer"]
    Path(model, "config.json").write_text(json.dumps(config))
    saved = byhand.load(model).saved
    return reopened_dataset(saved, TrainOptions(), None, print, "")


def test_data_that_is_no_longer_what_a_run_read_is_refused():
    with pytest.raises(byhand.ByhandError, match="has changed"):
        reread("text", "ends.txt", "One.\n")
    Path("e/node_modules").mkdir(parents=True)
    Path("e/a.txt").write_text("a\n")
    Path("e/node_modules/x.js").write_text("x\n")
    with pytest.raises(byhand.ByhandError, match="now leaves out"):
        reread("text", "e", "a\n\0x\n")


@pytest.mark.parametrize("saved_as", [1, 2])
def test_a_run_keeps_its_validation_set_however_often_it_is_saved(saved_as):
    """Today so short a story would have none. Format 2 said which version had begun a run."""
    copied(1)
    config = json.loads(Path("stopped/config.json").read_text())
    if saved_as == 2:
        run = config["training"]
        config["format_version"], run["data"]["format_version"] = 2, 1
        run["job"] = {"data": ["story.txt"], "tokenizer": "char"}
    Path("stopped/config.json").write_text(json.dumps(config))
    byhand.train(out="stopped", resume=True, progress=False)
    assert byhand.load("stopped").evaluate()["tokens"] == 40


@pytest.mark.parametrize("name", ["tinyllm", "dog", "dog-1layer"])
def test_a_run_on_a_built_in_gets_its_examples(name):
    copied(1)
    config = Path("dog/config.json")
    config.write_text(config.read_text().replace('"digest": "dog"', f'"digest": "{name}"'))
    assert byhand.load("dog").saved.examples == byhand.load(name).saved.examples
