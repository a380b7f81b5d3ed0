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
    assert cli("check", "dog", "answers.toml").out.startswith("Right: 4 of the 4")


def test_the_python_examples_and_the_settings_file(book, cli):
    shutil.copy(book, "book.txt")
    for code in blocks("python.md", "python"):
        exec(code, {})
    assert Path("sum.html").exists()
    Path("run.toml").write_text(*blocks("training.md", "toml"))
    assert "--layers 4" in cli("train", "--config", "run.toml", "--out", "m", "--steps", 1).out
