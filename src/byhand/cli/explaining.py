"""The commands `explain`, `patch`, `check` and `worksheet`."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import byhand
from byhand.cli.options import (
    BlockFile,
    Json,
    Loading,
    ModelName,
    expand_wildcards,
    typed,
    with_groups,
)
from byhand.cli.showing import Output, screen
from byhand.options import WorksheetOptions
from byhand.ui.text import note, say, wrapped

Text = Annotated[str | None, Argument(help="Default: the model's own example.")]
Zero = Annotated[
    list[str] | None, Option(metavar="NAME", help="Set this step or head to 0. Can repeat.")
]
Target = Annotated[str | None, Option(help="The right translation, or the right continuation.")]
Seed = Annotated[int | None, Option(help="Use new weights with two decimals, drawn by this seed.")]
Optimizer = Annotated[str | None, Option(metavar="sgd|adam", help="For the update. Default: sgd.")]
LearningRate = Annotated[
    float | None, Option(help="The update's learning rate. Default: one that lowers the loss.")
]


@with_groups
def explain(
    name: ModelName,
    text: Text = None,
    target: Target = None,
    backward: Annotated[bool, Option("--backward", help="Add gradients and an update.")] = False,
    seed: Seed = None,
    optimizer: Optimizer = None,
    lr: LearningRate = None,
    beam: Annotated[int | None, Option(help="For a translator's search. Default: 5.")] = None,
    zero: Zero = None,
    lens: Annotated[bool, Option("--lens", help="Only show each layer's prediction.")] = False,
    block: BlockFile = None,
    *,
    output: Output,
) -> None:
    """Show every number that a model computes for a text."""
    from byhand.explain.request import refuse_unused

    if lens:
        others = {"--list": output.names, "--only": output.only, "--backward": backward}
        output.refuse_beside("--lens", others)
    output.check()
    options = {"optimizer": optimizer, "lr": lr, "beam": beam}
    asked: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    trace = byhand.load(name, block=block).explain(
        text and typed(text),
        target and typed(target),
        backward=backward,
        seed=seed,
        replace=dict.fromkeys(zero or [], 0.0),
        **asked,
    )
    refuse_unused(asked, backward, bool(trace.record.search))  # also if given as the defaults
    if lens:
        found = trace.lens()
        say(json.dumps({k: x.tolist() for k, x in found.items()}) if output.as_json else str(found))
    else:
        output.show(trace)


def check(
    name: ModelName,
    answers: Annotated[
        list[str],
        Argument(
            metavar="SHEET_OR_FOLDER...",
            help="Working in .xlsx, .ods, .json or .toml, or a folder of a class's sheets.",
            callback=expand_wildcards,
        ),
    ],
    out: Annotated[Path | None, Option(help="Write the marks to an .xlsx or .csv file.")] = None,
    feedback: Annotated[
        Path | None, Option(metavar="DIR", help="Write a file of feedback for each student.")
    ] = None,
    text: Annotated[str | None, Option(help="The text that you worked through.")] = None,
    target: Target = None,
    seed: Seed = None,
    optimizer: Optimizer = None,
    lr: LearningRate = None,
    zero: Zero = None,
    block: BlockFile = None,
    as_json: Json = False,
) -> None:
    """Mark your own working, or a whole class's. Exits with 1 if it finds a slip."""
    setup: dict[str, Any] = {"text": text and typed(text), "target": target and typed(target)}
    setup |= {"seed": seed, "optimizer": optimizer, "lr": lr}
    setup["replace"] = dict.fromkeys(zero, 0.0) if zero else None
    if len(answers) == 1 and not (out or feedback or Path(answers[0]).expanduser().is_dir()):
        marks = byhand.load(name, block=block).check(answers[0], **setup)
        say(json.dumps(marks.as_json()) if as_json else wrapped(str(marks)))
        raise typer.Exit(1 if marks.slips or marks.unreadable else 0)

    from byhand.api.classroom import FORMS
    from byhand.store.guard import free_file

    if out:
        free_file(out, FORMS)
    book = byhand.load(name, block=block).check_class(*answers, **setup)
    if feedback:
        book.save_feedback(feedback)
    if out:
        book.save(out)
    written = [str(path) for path in (out, feedback) if path]
    text = repr(book) if written else book.text()  # the files have the feedback
    say(json.dumps(book.as_json()) if as_json else text)
    if written:
        note(f"Wrote {' and '.join(written)}.")
    raise typer.Exit(1 if book.has_faults else 0)


@with_groups
def worksheet(
    name: ModelName,
    students: Annotated[
        str, Option(metavar="N|ROSTER", help="A count, or a list or table of names.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the sheets and their keys.")],
    text: Text = None,
    *,
    block: BlockFile = None,
    as_json: Json = False,
    **flags: Annotated[Any, WorksheetOptions],
) -> None:
    """Make a sheet for each student, with numbers of their own, and the keys."""
    texts = {"text": text, "target": flags["target"], "columns": flags["columns"]}
    flags |= {key: typed(value) for key, value in texts.items() if value is not None}
    who = int(students) if re.fullmatch(r"-?\d{1,9}", students) else students
    written = byhand.load(name, block=block).worksheet(who, out, **flags)
    say(json.dumps(written.as_json()) if as_json else wrapped(repr(written)))


@with_groups
def patch(
    name: ModelName,
    clean: Annotated[str, Argument(help="A prompt after which the right answer is likely.")],
    corrupted: Annotated[str, Argument(help="One with as many tokens, after which it is not.")],
    right: Annotated[
        str, Argument(help="A token, with any space before it. Default: the model's.")
    ] = "",
    wrong: Annotated[
        str, Argument(help="The token to compare it with. Default: the model's.")
    ] = "",
    over: Annotated[
        str, Option(metavar="heads|layers|positions", help="What to take from the clean prompt.")
    ] = "heads",
    *,
    loading: Loading,
    as_json: Json = False,
) -> None:
    """Find the parts of a model that carry an answer, by activation patching."""
    texts: list[Any] = [*map(typed, (clean, corrupted, right, wrong)), over]
    table = loading.load(name).patch(*texts)
    if as_json:
        return say(json.dumps(table.as_json()))
    return print(table.text(*screen()))  # its tokens are escaped already
