import re
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from cases import random_model
from numpy.testing import assert_allclose
from sheets import blocks

import byhand

CLASSIC = {
    "SUM",
    "SUMPRODUCT",
    "MMULT",
    "MAX",
    "MATCH",
    "IF",
    "SQRT",
    "EXP",
    "LN",
    "SIN",
    "COS",
    "TANH",
}


def assert_holds(path, trace):
    found = blocks(openpyxl.load_workbook(path, data_only=True))
    assert set(found) == set(trace.record)
    for name, rows in found.items():
        values = np.array([[cell.value for cell in row] for row in rows], float)
        assert_allclose(values, trace[name], 1e-12, 1e-9, err_msg=f"{path} {name}")


@pytest.mark.slow
def test_libreoffice_recalculates_to_the_engines_values_also_after_an_edit(program, tmp_path):
    cases = {name: (byhand.load(name), None, None) for name in ("dog", "dog-1layer", "tinyllm")}
    cases["rotary"] = random_model(
        1, positions="rotary", gated=True, activation="silu", qk_norm=True
    )
    cases["gelu"] = random_model(
        2, activation="gelu", heads=4, kv_heads=2, width=24, encoder_layers=0
    )
    expected = {}
    for name, (model, text, target) in cases.items():
        setup = {"backward": True, "lr": 0.01, "optimizer": "adam" if name == "tinyllm" else "sgd"}
        expected[name] = model.explain(text, target, **setup)
        (path,) = expected[name].save(f"{name}.xlsx")
        assert_holds(path, expected[name])  # the cached values
        book = openpyxl.load_workbook(path)
        book.save(path)  # without them, so that LibreOffice has to compute
        for weight in ("decoder.0.attention.queries.weight", "embedding.weight"):
            blocks(book)[weight][1][2].value = model.weights[weight][1, 2] = 0.77
        book.save(f"{name}-edited.xlsx")
        expected[f"{name}-edited"] = model.explain(text, target, **setup)
        assert expected[f"{name}-edited"]["loss"] != expected[name]["loss"]
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = [program("soffice", "libreoffice"), profile, "--headless", "--convert-to", "xlsx"]
    files = [f"{name}.xlsx" for name in expected]
    subprocess.run([*command, "--outdir", "done", *files], check=True, capture_output=True)
    for name, trace in expected.items():
        assert_holds(f"done/{name}.xlsx", trace)


def test_only_tokens_and_weights_are_values_and_functions_are_classic(cli):
    cli("explain", "dog", "--backward", "--out", "dog.xlsx")
    model, found = byhand.load("dog"), blocks(openpyxl.load_workbook("dog.xlsx"))
    cells = {name: [cell for row in rows for cell in row] for name, rows in found.items()}
    values = {name for name in cells if any(cell.data_type != "f" for cell in cells[name])}
    assert values == {*model.weights, "encoder.tokens", "decoder.tokens", "labels"}
    shown = {cell.number_format for name in model.weights for cell in cells[name]}
    assert shown == {"0.0000"}  # a format with conditions can hide the minus sign
    formulas = " ".join(cell.value for name in cells.keys() - values for cell in cells[name])
    assert set(re.findall(r"([\w.]+)\(", formulas)) <= CLASSIC


def test_an_exercise_is_filled_in_and_marked(cli, refused):
    command = ["explain", "dog", "--seed", 7, "--only", "encoder.0.attention.head0", "--exercise"]
    assert cli(*command, "--out", "sheet.xlsx").out == "Wrote sheet.xlsx and sheet-key.xlsx.\n"
    assert "No answer" in refused("check", "dog", "sheet.xlsx")
    book, key = (
        openpyxl.load_workbook("sheet.xlsx"),
        openpyxl.load_workbook("sheet-key.xlsx", data_only=True),
    )
    blanks = blocks(book, "answer.")
    assert len(blanks) == 9
    assert not any(cell.data_type == "f" for sheet in book for row in sheet for cell in row)
    for name, rows in blanks.items():
        for cell, answer in zip(sum(rows, ()), sum(blocks(key)[name], ()), strict=True):
            assert cell.value is None
            cell.value = round(answer.value, 4)
    book.save("sheet.xlsx")
    assert cli("check", "dog", "sheet.xlsx").code == 0
    blanks["encoder.0.attention.head0.scores"][0][1].value *= -1
    book.save("sheet.xlsx")
    result = cli("check", "dog", "sheet.xlsx")
    assert (result.code, result.out.count("✗"), "Wrong sign" in result.out) == (1, 1, True)
    assert "other weights" in refused("check", "dog", "sheet.xlsx", "--seed", 8)
    assert "would be lost" in refused(*command, "--out", "sheet.xlsx")


def test_tokens_stay_text(awkward):
    trace = awkward[0].explain(awkward[1])
    sheet = openpyxl.load_workbook(*trace.save("a.xlsx"))["Forward"]
    texts = {cell.value for cell in sheet["A"] if cell.data_type == "s"}
    assert set(trace.record["decoder.tokens"].rows.labels) <= texts
    assert "=1+1" in texts


def test_a_workbook_past_the_limit_is_refused_with_the_way_to_narrow_it(trained, cli, refused):
    command = [
        "explain",
        trained,
        "The old king sells a lantern",
        "--backward",
        "--optimizer",
        "adam",
    ]
    assert "Narrow it with --only" in refused(*command, "--out", "a.xlsx")
    assert not Path("a.xlsx").exists()
    assert cli(*command, "--only", "decoder.0.attention.head0", "--out", "a.xlsx").code == 0


def test_another_workbook_is_refused(refused):
    openpyxl.Workbook().save("mine.xlsx")
    assert "not a workbook from byhand" in refused("check", "dog", "mine.xlsx")
    with pytest.raises(byhand.ByhandError, match="would be lost"):
        byhand.load("dog").explain().save("mine.xlsx")


def test_a_worksheet_leaves_out_only_what_is_a_copy():
    """Joining one head copies it. The gradient of that join is a matrix product."""
    one_head = byhand.create(["a cat sat"], "word", width=2, heads=1, kv_heads=1, layers=1)
    forward = one_head.worksheet(1, "a", text="a cat", only=["head*"], same=True)
    assert forward.steps[-1] == "decoder.0.attention.head0.output"
    dog = byhand.load("dog-1layer")
    backward = dog.worksheet(1, "b", only=["grad.decoder.*.heads"], backward=True, same=True)
    names = ["cross_attention", "attention"]
    assert backward.steps == [f"grad.decoder.0.{name}.heads" for name in names]
