"""The list of commands, and the small ones. Each calls the Python interface, and prints."""

import json
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import byhand
from byhand.cli import explaining, lessons, training, using
from byhand.cli.options import BlockFile, BlockFiles, Json, ModelName, expand_wildcards
from byhand.cli.showing import say_written
from byhand.ui.text import note, say, shell_command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"byhand {version('byhand')}")
        raise typer.Exit


@app.callback()
def byhand_command(
    version: Annotated[
        bool, Option("--version", callback=show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train a small transformer on your own text, and read every step of how it works.

    To see it go, run: byhand demo
    """


@app.command()
def studio(
    name: Annotated[
        str | None,
        Argument(metavar="[MODEL]", help="A model folder, a Hugging Face id or a built-in."),
    ] = None,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help="0 picks a free one. Default: 7317, if that is free."),
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    workspace: Annotated[
        Path, Option(help="The folder for what you upload, train and save.")
    ] = Path("byhand-studio"),
    block: BlockFiles = None,
) -> None:
    """Explore, train and use models in your browser."""
    from byhand.studio.server import Server

    server = Server(workspace.expanduser(), name, port, block or ())
    say(server.address)
    note(f"The studio is open, to this computer alone. It saves in {workspace}. Ctrl-C stops it.")
    if not no_browser:  # in a thread, because some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[server.address], daemon=True).start()
    with suppress(KeyboardInterrupt):
        server.run()


@app.command()
def demo(
    name: Annotated[str, Argument(metavar="[tinyllm|dog|addition|grokking]")] = "tinyllm",
    as_json: Json = False,
) -> None:
    """Train a built-in model live, and use it."""
    if as_json:
        model = byhand.demo(name, show=note)
        say(json.dumps(model.evaluate()))
    else:
        byhand.demo(name)


app.command()(training.train)
app.command()(training.compare)
app.command()(using.generate)
app.command()(using.translate)
app.command()(using.score)
app.command()(using.classify)
app.command("eval")(using.evaluate)


@app.command()
def new(
    out: Annotated[Path, Option(help="The .toml or .xlsx file to write.")],
    name: Annotated[
        str, Argument(metavar="[MODEL]", help="A template, or any small model.")
    ] = "gpt",
    as_json: Json = False,
) -> None:
    """Write a model as a file to edit by hand: its words, its example and its weights.

    That file is then a MODEL for every command. The templates are:

    \b
      gpt          a small GPT
      translator   an encoder and a decoder, with two vocabularies
      encoder      an encoder alone
      attention    attention from X and three matrices
      qkv          attention from given Q, K and V
    """
    path = byhand.new(name, out=out)
    explain = shell_command(["byhand", "explain", path])
    say_written([path], as_json, f" Edit it, then:\n  {explain}")


app.command()(explaining.explain)
app.command()(explaining.patch)
app.add_typer(lessons.app, name="lesson")
app.command()(explaining.check)
app.command()(explaining.worksheet)


@app.command()
def report(
    runs: Annotated[
        list[str], Argument(help="Model folders. Several are overlaid.", callback=expand_wildcards)
    ],
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
    block: BlockFiles = None,
    as_json: Json = False,
) -> None:
    """Write a page that shows how runs went: curves, samples, and the model forming."""
    from byhand.store.guard import free_file

    free_file(out, [".html"])
    path = byhand.report(*runs, block=block).save(out)
    say_written([path], as_json)


@app.command()
def export(
    name: ModelName,
    out: Annotated[Path, Argument(help="The folder, or the GGUF file, to write.")],
    format: Annotated[
        str | None, Option(metavar="hf|gguf|peft", help="Default: gguf if OUT ends so, else hf.")
    ] = None,
    precision: Annotated[
        str | None, Option(metavar="float32|int8", help="int8 writes GGUF's Q8_0.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export.")] = False,
    block: BlockFile = None,
    as_json: Json = False,
) -> None:
    """Write a model for transformers, CTranslate2, llama.cpp or PEFT."""
    byhand.load(name, block=block).export(out, format, overwrite, precision)
    say_written([out], as_json)


@app.command()
def info(name: ModelName, block: BlockFile = None, as_json: Json = False) -> None:
    """Show a model's architecture, its parameters and how it was trained."""
    from byhand.ui import reports

    model = byhand.load(name, block=block)
    say(json.dumps(model.info()) if as_json else reports.description(model.name, model.saved))
