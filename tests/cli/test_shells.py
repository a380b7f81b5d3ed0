"""Arguments on their way in from a shell, and commands on their way out to one."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.core

from byhand.cli import options
from byhand.ui import text

pytestmark = pytest.mark.smoke

WORDS = ["plain.txt", "", "my runs", "a&b|c>d^", "it's", "$HOME `x`", "%PATH%", "50%", "a,b;(c)"]
WORDS += ['say "hi" & go', "C:\\my runs\\", 'odd\\"one', "*", "#1", "@home", "~"]
WINDOWS = SimpleNamespace(platform="win32")


def test_this_systems_shell_reads_a_command_back(monkeypatch):
    monkeypatch.setenv("PROMPT", "$P$G")  # on Windows, shell=True is cmd
    Path("echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    command = text.shell_command([sys.executable, Path("echo.py"), *WORDS])
    assert json.loads(subprocess.check_output(command, shell=True)) == WORDS


@pytest.mark.parametrize(
    ("word", "cmd", "powershell"),
    [
        ("runs/zoë", "runs/zoë", "runs/zoë"),
        ("Tom's R&D", '"Tom\'s R&D"', '"Tom\'s R&D"'),
        ("C:\\my runs\\", '"C:\\my runs\\\\"', '"C:\\my runs\\\\"'),
        ("Tom's $5", '"Tom\'s $5"', "'Tom''s $5'"),
        ("%TEMP%", '"%"TEMP"%"', '"%TEMP%"'),
    ],
)
def test_commands_are_quoted_for_windows(monkeypatch, word, cmd, powershell):
    monkeypatch.setattr(text, "sys", WINDOWS)
    monkeypatch.setenv("PROMPT", "$P$G")
    assert text.shell_command(["byhand", word]) == f"byhand {cmd}"
    monkeypatch.delenv("PROMPT")
    assert text.shell_command(["byhand", word]) == f"byhand {powershell}"


@pytest.mark.parametrize("prompt", ["100%% of $$5", "*", "~", "$PATH"])
def test_a_prompt_is_not_expanded_on_windows(monkeypatch, cli, trained, prompt):
    Path("a file").touch()
    monkeypatch.setattr(typer.core, "os", SimpleNamespace(**{**vars(os), "name": "nt"}))
    assert cli("generate", trained, prompt, "--max-tokens", 1).out.startswith(prompt)


def test_wildcards_in_paths_are_expanded_on_windows_only(monkeypatch):
    for name in ("b.txt", "a.txt", "a.md", "[a].md", "[a]2.md"):
        Path(name).touch()
    arguments = ["*.txt", "[a].md", "[a]?.md", "*.csv", "-"]
    monkeypatch.setattr(options, "sys", SimpleNamespace(platform="linux"))
    assert options.expand_wildcards(arguments) == arguments
    monkeypatch.setattr(options, "sys", WINDOWS)
    expected = ["a.txt", "b.txt", "[a].md", "[a]2.md", "*.csv", "-"]
    assert options.expand_wildcards(arguments) == expected


def test_a_closed_pipe_on_windows_is_a_broken_pipe(monkeypatch):
    def write(text):
        raise OSError(errno.EINVAL, "Invalid argument")

    with Path("pipe").open("w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", SimpleNamespace(write=write, fileno=pipe.fileno))
        patch.setattr(text, "sys", SimpleNamespace(platform="win32", stdout=sys.stdout))
        with pytest.raises(BrokenPipeError):
            text.say("lost")
        pipe.write("flushed at exit")
    assert Path("pipe").read_text() == ""
