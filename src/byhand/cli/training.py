"""The commands `train` and `compare`."""

import json
import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import byhand
from byhand.cli.options import BlockFile, Json, expand_wildcards, with_groups
from byhand.errors import ByhandError
from byhand.options import TrainOptions
from byhand.ui.text import note, say, shell_command


@with_groups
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
    **settings: Annotated[Any, TrainOptions],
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


@with_groups
def compare(
    variants: Annotated[
        list[str],
        Option(
            "--variant",
            metavar='"[NAME:] FLAGS"',
            help='Flags of train, such as "swiglu: --gated --activation silu". Can repeat.',
        ),
    ],
    data: Annotated[
        list[str] | None, Argument(help="As for train.", callback=expand_wildcards)
    ] = None,
    seeds: Annotated[int, Option(help="How many to train each variant with.")] = 3,
    out: Annotated[Path | None, Option(help="A folder to keep every run in.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of shared settings.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on, or add variants or seeds.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Start again in --out.")] = False,
    block: BlockFile = None,
    as_json: Json = False,
    **settings: Annotated[Any, TrainOptions],
) -> None:
    """Train variants over several seeds, and compare them at equal steps and at equal time.

    The other flags make the baseline, which each variant changes. --time is for one run, and its
    default here is 10s. The exit status is 1 if any run failed.
    """
    named: dict[str, Any] = {"baseline": {}}
    for name, flags in map(_variant, variants):
        if named.setdefault(name, flags) is not flags:
            raise ByhandError(f"Two variants are called {name}.")
    settings |= {"out": out, "config": config, "resume": resume, "overwrite": overwrite}
    try:
        found = byhand.compare(*data or [], variants=named, seeds=seeds, block=block, **settings)
    except KeyboardInterrupt as stop:
        if getattr(stop, "comparison", None) and (so_far := vars(stop)["comparison"]).runs:
            note(f"\n{so_far}")
        note("Stopped." + (" To go on, repeat the command with --resume." if out else ""))
        raise typer.Exit(128 + getattr(stop, "signal", 2)) from None
    say(json.dumps(found.as_json()) if as_json else str(found))
    raise typer.Exit(1 if found.failures else 0)


@with_groups
def _flags(block: BlockFile = None, **settings: Annotated[Any, TrainOptions]) -> dict[str, Any]:
    return {"block": block, **settings}


def _variant(text: str) -> tuple[str, dict[str, Any]]:
    """Its name, which by default is its flags, and its settings."""
    found = re.fullmatch(r"\s*([^-:][^:]*):\s*(-.*)", text, re.DOTALL)
    name, flags = found.groups() if found else (text, text)
    parser = typer.Typer(add_completion=False)
    parser.command(add_help_option=False)(_flags)
    try:
        words = shlex.split(flags.replace("\\", "\\\\"))  # a path on Windows keeps its slashes
        settings = parser(words, standalone_mode=False, windows_expand_args=False)
    except Exception as error:  # Typer does not export the classes of its errors
        cause = getattr(error, "format_message", error.__str__)()
        raise ByhandError(f'--variant "{text}": {cause}') from error
    if all(value is None for value in settings.values()):
        raise ByhandError('A variant needs flags, as in --variant "--gated".')
    return name.strip(), settings
