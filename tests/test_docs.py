"""The examples in the docs run, and give the figures that the docs quote."""

import re
import shlex
import shutil
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)


def test_the_tutorial(cli):
    printed = ""
    for command in "".join(blocks("tutorial.md", "sh")).splitlines():
        result = cli(*shlex.split(command)[1:])
        assert result.code == 0, command
        printed += result.out
    Path("mine.toml").write_text(*blocks("tutorial.md", "toml"))
    marked = cli("check", "dog-1layer", "mine.toml").out
    assert marked.startswith(*blocks("tutorial.md", "text"))
    figures = set(re.findall(r"\d\.\d{4}", (DOCS / "tutorial.md").read_text("utf-8")))
    assert {figure for figure in figures if figure not in printed + marked} == set()


def test_the_answers_file_is_right(cli):
    Path("answers.toml").write_text(*blocks("explaining.md", "toml"))
    assert cli("check", "dog", "answers.toml").out.startswith("Steps right: 4 of 4")


def test_the_python_examples_and_the_settings_file(book, cli):
    shutil.copy(book, "book.txt")
    for code in blocks("python.md", "python"):
        exec(code, {})
    assert Path("sum.html").exists()
    Path("run.toml").write_text(*blocks("training.md", "toml"))
    assert "--layers 4" in cli("train", "--config", "run.toml", "--out", "m", "--steps", 1).out


def test_the_contrast_between_learning_and_memorising(cli):
    many, few, sum_, scores, _ = (
        cli(*shlex.split(x)[1:]).out for x in blocks("tasks.md", "sh")[1].splitlines()
    )
    assert "learned the rule: it" in many
    assert "has memorised" in few
    assert "has memorised" in scores
    assert sum_ == "12+345=357\n"
    Path("mine.py").write_text(*blocks("tasks.md", "python"))
    assert cli("train", "--task", "mine.py", "--steps", 2, "--out", "m").code == 0
