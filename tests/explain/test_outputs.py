"""What the flags of `explain` and `check` promise, and what the files that they write may hold."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import byhand

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        *[
            (f"{mode} {flag}", f"{flag.split()[0]} cannot apply")
            for mode in ("--lens", "--list")
            for flag in ("--out a.html", "--exercise", "--full", "--decimals 4")
        ],
        ("--lens --list", "--list cannot apply"),
        ("--lens --only loss", "--only cannot apply"),
        ("--lens --backward", "--backward cannot apply"),
        ("--lr 0.1", "--lr is for the update"),
        ("--optimizer sgd", "--optimizer is for the update"),
        ("--beam 5", "no search"),
        ("dog --target Hund --beam 2", "no search"),
        ("--seed -1", "--seed must be at least 0"),
        ("--decimals 0 --out a.xlsx", "--decimals"),
        ("--only tokens --exercise --out a.xlsx", "no blanks"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(refused, arguments, words):
    assert words in refused("explain", "dog", *arguments.split())
    assert not list(Path().iterdir())


def test_the_api_refuses_the_same():
    dog = byhand.load("dog")
    trace = dog.explain()
    for call in (
        lambda: dog.explain(lr=0.1),
        lambda: dog.explain(optimizer="adam"),
        lambda: byhand.load("tinyllm").explain(beam=2),
        lambda: dog.check({"grad.logits": [1]}, optimizer="adam"),
        lambda: dog.check({"loss": 2}, lr=0.1),
        lambda: dog.check({"loss": 2}, beam=2),
        lambda: trace.render("docx"),
        lambda: trace.only("loss").lens(),
        lambda: trace.arithmetic("loss", 0, 0, decimals=-1),
    ):
        with pytest.raises(byhand.ByhandError, match=r"is for|must be|without only"):
            call()
    assert trace.render("html") == trace.render(".HTML")
    assert trace.render("html").startswith(b"<!doctype html>")
    assert list(trace.only("encoder.0.attention.head0").only("scores")) == [
        "encoder.0.attention.head0.scores"
    ]


def test_no_output_holds_a_local_path(book, small, cli, tmp_path):
    home = tmp_path / "ada-lovelace"
    home.mkdir()
    shutil.copy(book, home / "text.txt")
    run = home / "runs" / "book"
    byhand.train(home / "text.txt", out=run, **{**small, "steps": 2})
    shutil.copytree(run, home / "book")
    for form in ("html", "md", "json", "xlsx"):
        assert not cli("explain", run, "The", "--only", "head0", "--out", home / f"a.{form}").code
    cli("explain", run, "The", "--only", "scores", "--exercise", "--out", home / "b.xlsx")
    cli("report", run, "--out", home / "report.html")
    byhand.load(run).save("copy")
    outputs = [file for file in home.glob("*.*") if file.suffix != ".txt"]
    assert len(outputs) == 7
    outputs += Path("copy").iterdir()
    for file in outputs:
        content = file.read_bytes()
        if file.suffix == ".xlsx":
            with zipfile.ZipFile(file) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
        assert b"ada-lovelace" not in content, file.name
        assert tmp_path.name.encode() not in content, file.name
    assert json.loads((home / "a.json").read_text())["model"] == "book"
    assert repr(byhand.report(run, home / "book")) == "<byhand.Report of book (1), book (2)>"


def test_an_exercise_and_its_key_in_format_1_are_still_marked():
    """The sheet is the key to four decimals, with the sign of one score turned."""
    dog = byhand.load("dog-1layer")
    marks = dog.check(FORMAT_1 / "sheet.xlsx").as_json()
    assert (len(marks["checked"]), marks["unanswered"]) == (8, [])
    ((name, (cell,), cause),) = (slip.values() for slip in marks["slips"])
    assert (name, cause) == ("encoder.0.attention.head0.scores", "Wrong sign.")
    assert (cell["row"], cell["column"], cell["given"]) == (1, 2, 1.1306)
    key = dog.check(FORMAT_1 / "sheet-key.xlsx")
    assert (key.slips, len(key.checked)) == ([], 18)


@pytest.mark.parametrize(
    ("name", "slip"), [("lesson", "update2.direction"), ("zeroed", "decoder.0.attention.output")]
)
def test_a_lesson_and_an_ablation_in_format_2_are_still_marked(name, slip):
    """Each sheet is its key to six decimals, with the sign of one number turned."""
    marks = byhand.load("dog-1layer").check(FORMAT_1.with_name("format_2") / f"{name}.xlsx")
    assert [(x.name, x.cause, x.wrong.sum()) for x in marks.slips] == [(slip, "Wrong sign.", 1)]
    assert marks.unanswered == [] and marks.out_of - 1 < marks.score < marks.out_of


@pytest.mark.parametrize(
    ("name", "folder", "text", "target"),
    [
        ("classifier", "format_2/labels", "a fine film", "good"),
        ("last-space", "format_1/text", "The ", "café"),
    ],
)
def test_a_key_is_right_whether_in_format_2_or_of_today(name, folder, text, target):
    """The two differ: in the tokens that the softmax is over, or in those of the target."""
    model = byhand.load(Path(__file__).parents[1] / "store" / folder)
    model.explain(text, target).only("loss.by_position").save("new.xlsx", exercise=True)
    for key in (FORMAT_1.with_name("format_2") / f"{name}.xlsx", "new-key.xlsx"):
        marks = model.check(key)
        assert (marks.slips, marks.unreadable) == ([], []) and marks.score == marks.out_of


@pytest.mark.parametrize(
    ("name", "folder"),
    [
        ("classifier-adam", "format_2/labels"),
        ("classifier-sampling", "format_2/labels"),
        ("last-space-batch", "format_1/text"),
    ],
)
def test_a_lessons_key_in_format_2_is_right(name, folder):
    model = byhand.load(Path(__file__).parents[1] / "store" / folder)
    marks = model.check(FORMAT_1.with_name("format_2") / f"{name}.xlsx")
    assert (marks.slips, marks.unreadable) == ([], []) and marks.score == marks.out_of > 0


def test_sealed_files_in_format_1_count_as_ours(cli, refused):
    shutil.copytree(FORMAT_1, "old")
    for name in ("sheet-key.xlsx", "loss.json"):
        assert not cli("explain", "dog", "--only", "loss", "--out", f"old/{name}").code
    assert "would be lost" in refused("explain", "dog", "--out", "old/sheet.xlsx")


def test_explaining_dog_imports_nothing_of_training():
    command = [sys.executable, "-X", "importtime", "-m", "byhand", "explain", "dog", "--list"]
    imported = subprocess.run(command, capture_output=True, check=True).stderr
    assert b"byhand.explain" in imported
    assert b"byhand.training" not in imported
