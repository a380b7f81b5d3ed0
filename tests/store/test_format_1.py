"""Folders of format version 1 must open, and behave the same, in every later byhand.

The files in `format_1` are never made again. A new format gets a folder of its own.
"""

import json
import shutil
from pathlib import Path

import pytest

import byhand

PROMPTS = {
    "text": "The cook",
    "lines": "The cook",
    "translator": "3 May 1987",
    "task": "1+2",
    "dog": "The dog ran fast.",
    "stopped": "The cook",
    "pretrained": "The cook",
}


def outputs(model, prompt):
    if model.translates:
        ids, text = [model.tokenizer.start], model.translate(prompt)
    else:
        ids = model.encode(prompt)
        text = model.generate(prompt, temperature=0, max_tokens=8, chat=bool(model.tokenizer.chat))
    logits = model.logits(ids, prompt if model.translates else None)[-1, :12]
    return {"ids": ids, "text": text, "logits": [round(float(x), 5) for x in logits]}


@pytest.fixture
def expected():
    shutil.copytree(Path(__file__).parent / "format_1", ".", dirs_exist_ok=True)
    found = json.loads(Path("expected.json").read_text())
    return {kind: x | {"logits": pytest.approx(x["logits"], abs=1e-3)} for kind, x in found.items()}


@pytest.mark.parametrize("kind", PROMPTS)
def test_it_gives_the_same_outputs(expected, cli, kind):
    for engine in ("plain", "fast"):
        assert outputs(byhand.load(kind, engine), PROMPTS[kind]) == expected[kind]
    assert [cli(command, kind).code for command in ("info", "report")] == [0, 0]


def test_a_stopped_run_resumes(expected):
    model = byhand.train(out="stopped", resume=True, progress=False)
    assert outputs(model, PROMPTS["stopped"]) == expected["resumed"]
