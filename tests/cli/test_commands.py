import json
import math
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cases import story

import byhand

BYHAND = [sys.executable, "-m", "byhand"]


def test_json_is_all_that_stdout_holds(book, cli):
    result = cli("train", book, "--out", "m", "--steps", 20, "--json")
    assert "validation" in result.err
    assert "\x1b" not in result.err
    trained = json.loads(result.out)
    scores = json.loads(cli("eval", "m", "--json").out)
    assert scores["loss"] == pytest.approx(trained["loss"], rel=1e-5)
    assert scores["loss_per_char"] == pytest.approx(trained["loss_per_char"], rel=1e-5)
    assert json.loads(cli("info", "m", "--json").out)["parameters"] == trained["parameters"]
    made = json.loads(cli("generate", "m", "Zoë", "--seed", 3, "--samples", 2, "--json").out)
    assert made["continuations"] == [byhand.load("m").generate("Zoë", seed=n) for n in (3, 4)]
    assert json.loads(cli("demo", "--json").out)["answer_loss"] < 0.0005


def test_eval_is_the_mean_loss_over_back_to_back_windows(trained):
    model, text = byhand.load(trained), story(40, seed=9)
    Path("new.txt").write_text(text, "utf-8")
    ids, total = model.encode("\n" + text), 0.0
    for start in range(0, len(ids) - 1, model.context):
        window = ids[start : start + model.context + 1]
        logits = model.logits(window[:-1]).astype(float)
        total += (np.log(np.exp(logits).sum(1)) - logits[range(len(logits)), window[1:]]).sum()
    result = model.evaluate("new.txt")
    assert result["loss_per_char"] == pytest.approx(total / len(text), rel=1e-5)
    assert result["perplexity"] == pytest.approx(math.exp(total / (len(ids) - 1)), rel=1e-5)


def test_val_replaces_the_validation_set(book, small):
    Path("val.txt").write_text(story(30, seed=3).upper(), "utf-8")
    model = byhand.train(book, val="val.txt", **small)
    assert model.evaluate().items() > model.evaluate("val.txt").items()
    whole = len(model.encode(book.read_text("utf-8")))
    assert model.info()["training"]["data"]["tokens"] == whole


def test_info_lists_the_parameters_and_the_training(trained, cli):
    out = cli("info", trained).out
    total = byhand.load(trained).weights.flat.size
    rows = [line.split() for line in out.split("\n") if ".weight" in line or ".gain" in line]
    assert sum(int(row[-1].replace(",", "")) for row in rows) == total
    assert "--steps 300" in out
    assert "starting weights" in cli("info", "dog").out


def test_info_lists_rope_scaling_only_where_there_is_some(trained, cli):
    assert not re.search("^rope ", cli("info", trained).out, re.MULTILINE)
    model = byhand.load(trained)
    model.saved.config = replace(model.config, rope_type="linear", rope_factor=2.0)
    model.save("scaled")
    rows = re.findall(r"^rope (\w+) +(.+)", cli("info", "scaled").out, re.MULTILINE)
    assert rows == [("type", "linear"), ("factor", "2.0")]


def test_control_codes_and_markup_stay_text(small, cli, refused):
    Path("a.txt").write_text("x\x1b[2J[bold]\x9b\x07\n" * 200, "utf-8")
    byhand.train("a.txt", out="m", **{**small, "steps": 80})
    out = cli("generate", "m", "x", "--temperature", 0, "--max-tokens", 30).out
    assert out.startswith("x\\x1b[2J[bold]\\x9b\\x07\n")
    assert "\x1b" not in refused("train", "\x1b[2J.txt", "--out", "other")


def test_output_into_a_closed_pipe_ends_quietly(trained):
    command = [*BYHAND, "generate", trained, "--max-tokens", "1000000", "--engine", "plain"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(20)
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has an ASCII locale")
def test_an_ascii_locale_changes_nothing(book, cli):
    Path("книга 1.txt").write_bytes(book.read_bytes())
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run(*arguments):
        return subprocess.run([*BYHAND, *arguments], env=environment, capture_output=True).stdout

    assert "книга".encode() in run("train", "книга 1.txt", "--out", "модель", "--steps", "9")
    cli("train", book, "--out", "m", "--steps", 9)
    expected = cli("generate", "m", "Zoë", "--seed", 1).out
    assert run("generate", "модель", "Zoë", "--seed", "1").decode() == expected


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [("train --help", "numpy rich"), ("train tinyllm --out m", "numba rich torch pooch")],
)
def test_a_command_imports_only_what_it_needs(arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "byhand", *arguments.split()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.split("\n")}
    assert "typer" in imported
    assert not imported & set(absent.split())


def test_a_model_with_no_template_reads_a_records_system_prompt_as_text(trained, cli):
    Path("a.jsonl").write_text(json.dumps({"system": "Be brief.", "prompt": "Sort", "input": "it"}))
    result = cli("generate", trained, "--file", "a.jsonl", "--max-tokens", 1, "--json")
    assert json.loads(result.out)["results"][0]["prompt"] == "Be brief.\n\nSort\n\nit"
