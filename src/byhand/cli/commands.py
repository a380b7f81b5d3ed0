"""Each command: its flags, a call to the Python interface, and what it prints."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import byhand
from byhand.cli import (
    classifying,
    comparing,
    explaining,
    generating,
    lessons,
    new,
    patching,
    scoring,
    studio,
    translating,
)
from byhand.cli.options import (
    BlockFile,
    BlockFiles,
    Device,
    Engine,
    Json,
    ModelName,
    Precision,
    with_options,
)
from byhand.cli.wildcards import expand_wildcards
from byhand.errors import ByhandError
from byhand.options import EvalOptions, TrainOptions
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


app.command()(studio.studio)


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


@app.command()
@with_options(TrainOptions)
def train(
    data: Annotated[
        list[str] | None,
        Argument(
            help="Files, folders, - for standard input, shakespeare, multi30k, tinyllm, dog, "
            "or a model file from byhand new.",
            callback=expand_wildcards,
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="The folder for the model.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of these settings.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model in --out.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Read and size, and train nothing.")] = False,
    block: BlockFile = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Train a language model on your text, or a translator on your sentence pairs.

    What you leave out is chosen from the data, the time and the machine.
    """
    from byhand.runtime.process_group import is_main_process
    from byhand.ui import reports

    if dry_run:
        if resume:
            raise ByhandError("--dry-run shows a new run. For a stopped one, use byhand info.")
        plan = byhand.dry_run(*data or [], config=config, block=block, **settings)
        return say(json.dumps(plan) if as_json else reports.described_plan(plan))
    if out is None:
        raise ByhandError("Name the folder for the model with --out, such as --out runs/first.")
    try:
        model = byhand.train(
            *data or [],
            out=out,
            config=config,
            resume=resume,
            overwrite=overwrite,
            block=block,
            began=byhand.IMPORTED_AT,
            **settings,
        )
    except byhand.Interrupted as stop:
        if is_main_process():
            note(str(stop))
        raise typer.Exit(128 + stop.signal) from None
    if not is_main_process():
        return None
    result = reports.outcome(model.saved)
    if as_json:
        say(json.dumps({"out": str(out), **result}))
    else:
        command = f"byhand {model.kind.command} {shell_command([out])}"
        if model.kind.labels:
            command += f" {shell_command(['a text'])}"
        elif "replies" in result:
            command += " --chat"
        command += f" {shell_command(['--block', block])}" if block else ""
        say(f"{reports.summary(model.saved)}\nTo use the model:\n  {command}")
    return None


app.command()(comparing.compare)
app.command()(generating.generate)
app.command()(translating.translate)
app.command()(scoring.score)
app.command()(classifying.classify)


@app.command("eval")
@with_options(EvalOptions)
def evaluate(
    name: ModelName,
    data: Annotated[
        list[str] | None,
        Argument(help="Default: the run's validation set.", callback=expand_wildcards),
    ] = None,
    engine: Engine = None,
    device: Device = None,
    precision: Precision = None,
    block: BlockFile = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Measure how well a model predicts a text, translates it or labels it."""
    from byhand.ui import reports

    result = byhand.load(name, engine, block, device=device, precision=precision).evaluate(
        *data or [], **options
    )
    say(json.dumps(result) if as_json else reports.scores(result))


app.command()(new.new)
app.command()(explaining.explain)
app.command()(patching.patch)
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
    from byhand.ui.web.report import check_report_path

    check_report_path(out)
    path = byhand.report(*runs, block=block).save(out)
    say(json.dumps({"files": [str(path)]}) if as_json else f"Wrote {path}.")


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
    say(json.dumps({"files": [str(out)]}) if as_json else f"Wrote {out}.")


@app.command()
def info(name: ModelName, block: BlockFile = None, as_json: Json = False) -> None:
    """Show a model's architecture, its parameters and how it was trained."""
    from byhand.ui import reports

    model = byhand.load(name, block=block)
    say(json.dumps(model.info()) if as_json else reports.description(model.name, model.saved))
