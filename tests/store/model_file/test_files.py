"""Writing model files, and reading them as people save them."""

import datetime
import re
import subprocess
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from cases import dates

import byhand
from byhand import ByhandError
from byhand.builtin import BUILTINS, TEMPLATES

FORMATS = pytest.mark.parametrize("suffix", [".toml", ".xlsx"])
AWKWARD = ["2", "0.50", "=", "=1+1", "#", '"', '"a"', "true", "1/3", "007", "\\", "_x000D_", "犬"]


def assert_same(found, expected):
    assert found.config == expected.config
    for ours, theirs in zip(found.weights.values(), expected.weights.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-14)
    assert found.tokenizer.vocabulary.to_json() == expected.tokenizer.vocabulary.to_json()


def edited(template, old, new):
    text = byhand.new(template, out="first.toml").read_text("utf-8")
    assert old in text
    Path("m.toml").write_text(text.replace(old, new, 1), "utf-8")
    return 1 + text[: text.index(old)].count("\n")


def cell_of(sheet, value):
    return next(cell for row in sheet.iter_rows() for cell in row if cell.value == value)


@FORMATS
@pytest.mark.parametrize("name", BUILTINS)
def test_a_built_in_gives_the_same_numbers_from_its_file(name, suffix, capsys):
    model, original = byhand.load(byhand.new(name, out=f"m{suffix}")), byhand.load(name)
    assert_same(model, original)
    assert model.explain()["loss"] == pytest.approx(original.explain()["loss"], rel=1e-13)
    assert capsys.readouterr().err == ""  # nothing is left out


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_template_is_the_same_in_both_forms_and_from_python(name):
    model = byhand.load(byhand.new(name, out="a.toml"))
    assert_same(byhand.load(byhand.new("a.toml", out="b.xlsx")), model)
    assert byhand.new("b.xlsx", out="x/a.toml").read_bytes() == Path("a.toml").read_bytes()
    assert_same(byhand.load(byhand.new(model, out="c.toml")), model)


@pytest.mark.parametrize("kind", ["bpe", "char", "word", "pairs", "task"])
def test_a_trained_run_gives_the_same_output_from_its_file(kind, book):
    Path("pairs.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in dates(40)))
    data = {"pairs": {"data": ["pairs.tsv"], "tokenizer": "char"}, "task": {"task": "reverse"}}
    settings = data.get(kind, {"data": [str(book)], "tokenizer": kind, "context": 8})
    run = byhand.train(layers=1, width=4, steps=2, batch=2, progress=False, **settings)
    text, target = (
        ("3 May", "1987")
        if kind == "pairs"
        else ("ab=", None)
        if kind == "task"
        else ("A sailor", None)
    )
    for suffix in (".toml", ".xlsx"):
        model = byhand.load(byhand.new(run, out=f"m{suffix}"))
        assert np.array_equal(
            model.explain(text, target)["logits"], run.explain(text, target)["logits"]
        )
        assert model.tokenizer.vocabulary.to_json() == run.tokenizer.vocabulary.to_json()
        assert ("tokenizer = [" in Path("m.toml").read_text("utf-8")) == (kind == "bpe")


def test_a_large_model_is_refused_both_ways(refused):
    with pytest.raises(ByhandError, match="at most 250,000"):
        byhand.new(byhand.create(["abc"], width=128), out="m.toml")
    assert not Path("m.toml").exists()
    Path("m.toml").write_text('[model]\nwidth = 1_000_000\n[vocabulary]\ntokens = "a b"')
    assert "at most 250,000" in refused("info", "m.toml")


def test_new_replaces_nothing_and_nothing_replaces_its_file(cli, refused):
    assert cli("new", "--out", "m.xlsx").code == 0
    before = Path("m.xlsx").read_bytes()
    assert "exists" in refused("new", "qkv", "--out", "m.xlsx")
    assert "would be lost" in refused("explain", "m.xlsx", "--out", "m.xlsx")
    assert Path("m.xlsx").read_bytes() == before
    assert ".toml or .xlsx" in refused("new", "--out", "m.csv")
    assert "Did you mean attention?" in refused("new", "atention", "--out", "m.toml")


def test_weights_left_out_are_tidy_named_and_independent(capsys):
    text = """
        [vocabulary]
        tokens = "a b c"
        [model]
        width = 4
        layers = 2
        norm = "layer"
        feed_forward = 30
        feed_forward_bias = true
    """

    def weights(more=""):
        Path("m.toml").write_text(text + more)
        return byhand.load("m.toml").weights

    first = weights()
    notice = " ".join(capsys.readouterr().err.split())
    assert "embedding.weight, decoder.{0,1}.attention.queries.weight" in notice
    assert "gain 1 and bias 0" in notice
    for name, array in first.items():
        assert np.array_equal(array, array.round(1))
        assert array.all() or name.endswith("norm.bias")
    other = weights(f"[weights]\nW_Q = {np.eye(4).tolist()}")
    assert "queries" not in capsys.readouterr().err
    assert [name for name in first if not np.array_equal(first[name], other[name])] == [
        f"decoder.{layer}.attention.queries.weight" for layer in range(2)
    ]
    assert not np.array_equal(weights("seed = 1")["embedding.weight"], first["embedding.weight"])


@pytest.mark.parametrize(
    ("template", "old", "new", "words"),
    [
        ("attention", "W_K = [", "W_K = [[1, 1],", "W_K is 4 × 2, and must be 3 × 2"),
        ("qkv", "V = [", "V = [[1, 1],", "V is 4 × 2, and must be 3 × 2"),
        ("qkv", "V = [", "V = [[1],", "Row 2 of V has 2 numbers, and row 1 has 1"),
        ("qkv", "V = [", 'V = [[1, "x"],', "row 1, column 2: V has 'x'"),
        ("qkv", "V = [", "V = [[1, nan],", "V has 'nan'"),
        ("qkv", "V = [", 'V = [[1, "1/0"],', "V has '1/0'"),
        ("encoder", "layers = 1", "layers = 0", "For an encoder alone, set causal = false"),
        ("qkv", "heads = 1", "feed_forward = 3", "does not apply when Q, K and V are given"),
        ("attention", "W_V = [", "W_VV = [", "no weight called W_VV. Did you mean W_V?"),
        (
            "gpt",
            '0.attention.keys.weight"',
            '0.attention.key.weight"',
            "mean decoder.0.attention.keys",
        ),
        ("gpt", "heads = 2", "haeds = 2", "no setting called haeds. Did you mean heads?"),
        ("gpt", "width = 4", "width = 5", "not divisible by the 2 heads. Change width or heads."),
        ("gpt", 'norm = "layer"', 'norm = "batch"', "norm must be"),
        ("gpt", "[example]", "[exampel]", "Did you mean example?"),
        ("gpt", '"dog", ', '"cat", ', "'cat' is listed twice"),
        ("gpt", '"dog", ', '"big dog", ', "'big dog' is not one token"),
        ("gpt", 'end = "<end>"', 'end = "<eos>"', "'<eos>' is not among the tokens"),
        ("gpt", 'text = "the cat"', 'text = "the cow"', "does not have 'cow'"),
        ("gpt", 'examples = ["the cat sat"', 'examples = [["the", "cat"]', "must be one text"),
        ("gpt", "examples = [", "lr = -1\nexamples = [", "lr must be above 0"),
        ("gpt", "width = 4", "width = .5", "not valid TOML"),
    ],
)
def test_a_mistake_is_refused_with_its_line(template, old, new, words, refused):
    line = edited(template, old, new)
    message = " ".join(refused("explain", "m.toml").split())
    assert words in message
    assert f"line {line}," in message or f"line {line}:" in message


@pytest.mark.parametrize(
    ("old", "new", "idle"),
    [
        ('norm = "layer"', 'norm = "none"', "decoder.final_norm.gain"),
        ('positions = "learned"', 'positions = "none"', "decoder.positions.weight"),
        ("feed_forward = 8", "feed_forward = 0", "decoder.0.feed_forward.hidden.weight"),
    ],
)
def test_a_part_is_switched_off_without_deleting_its_weights(old, new, idle, capsys):
    edited("gpt", old, new)
    assert idle not in byhand.load("m.toml").weights
    assert idle in capsys.readouterr().err


def test_an_encoder_keeps_its_weights_when_it_is_made_causal():
    edited("encoder", "causal = false", "causal = true")
    text = re.sub(r"(?s)\[training].*(?=\[weights])", "", Path("m.toml").read_text("utf-8"))
    Path("m.toml").write_text(text, "utf-8")
    masked, original = byhand.load("m.toml"), byhand.load("first.toml")
    assert np.array_equal(masked.weights.flat, original.weights.flat)
    assert "decoder.0.attention.head0.masked" in masked.explain()


def test_toml_as_windows_saves_it():
    original = byhand.load(byhand.new("translator", out="a.toml"))
    Path("Mein Modell.TOML").write_text(
        Path("a.toml").read_text("utf-8"), "utf-8-sig", newline="\r\n"
    )
    assert_same(byhand.load("Mein Modell.TOML"), original)


def test_a_workbook_as_people_edit_it():
    book = openpyxl.load_workbook(byhand.new("attention", out="a.xlsx"))
    sheet = book["weights"]
    name = cell_of(sheet, "X")
    for column, value in enumerate(["0,47", "1/3", " −2 "], 1):
        name.offset(1, column).value = value
    sheet.insert_rows(name.row + 2)
    cell_of(book["vocabulary"], "cat").value = 2
    cell_of(book["model"], "causal").offset(0, 1).value = True
    for each in book:
        each.insert_rows(1, 2)
        each.insert_cols(1)
        each["A1" if each is sheet else "B1"] = "Exercise 3, autumn term"
    sheet.title = "Weights "
    book.create_sheet("Rough work")["A1"] = 5
    book.save("b.xlsx")
    model = byhand.load("b.xlsx")
    assert model.weights["embedding.weight"].tolist() == [[0.47, 1 / 3, -2], [0, 2, 0], [1, 1, 0]]
    assert model.config.causal
    assert model.encode("the 2 sat") == [0, 1, 2]


@pytest.mark.parametrize(
    ("changes", "place", "words"),
    [
        ({(1, 2): None}, (1, 2), "X has an empty cell"),
        ({(2, 3): None}, (2, 3), "Row 2 of X has 2 numbers, and row 1 has 3"),
        ({(1, 1): datetime.date(2026, 3, 1)}, (1, 1), "taken for a date"),
        ({(4, 1): 1, (4, 2): 1, (4, 3): 1}, (0, 0), "X is 4 × 3, and must be 3 × 3"),
        ({(1, 0): "cat", (2, 0): "the"}, (0, 0), "must be in the vocabulary's order"),
        ({(2, 1): None, (2, 2): None, (2, 3): None}, (0, 0), "X is 2 × 3, and must be 3 × 3"),
        ({(1, 0): 1, (2, 0): 0, (3, 0): 0.5}, (0, 0), "begin one column to the right"),
        ({(0, 0): "W_Z"}, (0, 0), "no weight called W_Z"),
    ],
)
def test_a_mistake_is_refused_with_its_sheet_and_cell(changes, place, words):
    book = openpyxl.load_workbook(byhand.new("attention", out="a.xlsx"))
    name = cell_of(book["weights"], "X")
    for offset, value in changes.items():
        name.offset(*offset).value = value
    book.save("b.xlsx")
    with pytest.raises(
        ByhandError, match=f"sheet weights, cell {name.offset(*place).coordinate}: .*{words}"
    ):
        byhand.load("b.xlsx")


def awkward_model():
    tokens = ", ".join(f"'{token}'" for token in AWKWARD)
    text = f"[model]\nwidth = 2\n[vocabulary]\ntokens = [{tokens}]\n[example]\ntext = '# = 007'"
    Path("awkward.toml").write_text(text, "utf-8")
    return byhand.load("awkward.toml")


@FORMATS
def test_words_that_look_like_something_else_stay_words(suffix):
    original = awkward_model()
    model = byhand.load(byhand.new("awkward.toml", out=f"m{suffix}"))
    assert_same(model, original)
    assert model.encode(" ".join(AWKWARD)) == list(range(len(AWKWARD)))
    assert model.explain()["decoder.tokens"].ravel().tolist() == [4, 2, 9]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["xlsx", "ods"])
def test_a_workbook_survives_libreoffice(form, program, tmp_path):
    models = {name: byhand.load(name) for name in ("dog", "tinyllm")} | {"words": awkward_model()}
    files = [byhand.new(model, out=f"{name}.xlsx") for name, model in models.items()]
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = [program("soffice", "libreoffice"), profile, "--headless", "--convert-to", form]
    subprocess.run([*command, "--outdir", "done", *files], check=True, capture_output=True)
    for name, model in models.items():
        found = byhand.load(f"done/{name}.{form}")
        assert found.tokenizer.ids == model.tokenizer.ids
        assert found.explain()["loss"] == pytest.approx(model.explain()["loss"], rel=1e-12)
