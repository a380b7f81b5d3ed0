"""The flags that say how a trace is shown or saved, for `explain` and `lesson`."""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from byhand.cli.options import Json
from byhand.errors import ByhandError
from byhand.ui.text import say

if TYPE_CHECKING:
    from byhand.api.trace import Trace


@dataclass
class Output:
    only: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Such as decoder.0 or head1. Can repeat.")
    ] = None
    out: Annotated[Path | None, Option(help="An .html, .pdf, .tex, .md, .xlsx or .json file.")] = (
        None
    )
    exercise: Annotated[
        bool, Option("--exercise", help="Leave the steps blank, and write a key.")
    ] = False
    full: Annotated[bool, Option("--full", help="Never abridge a large matrix.")] = False
    decimals: Annotated[int | None, Option(help="Digits after the point. Default: 4.")] = None
    names: Annotated[bool, Option("--list", help="Only list the steps.")] = False
    as_json: Json = False

    def check(self) -> None:
        """Refuse flags that do not fit together, before any long work."""
        from byhand.api.trace import check_decimals, check_path

        if self.names:
            self.refuse_beside("--list", {})
        if self.exercise and not self.out:
            raise ByhandError("--exercise needs a file to write, such as --out sheet.xlsx.")
        if self.out:
            check_path(self.out, self.exercise)
        check_decimals(self.digits)

    @property
    def digits(self) -> int:
        from byhand.api.trace import DECIMALS

        return DECIMALS if self.decimals is None else self.decimals

    def refuse_beside(self, mode: str, others: Mapping[str, object]) -> None:
        flags = {"--out": self.out, "--exercise": self.exercise, "--full": self.full}
        flags |= {"--decimals": self.decimals is not None}
        if given := [flag for flag, value in {**flags, **others}.items() if value]:
            raise ByhandError(f"{mode} prints only its own table, so {given[0]} cannot apply.")

    def show(self, trace: "Trace") -> None:
        trace = trace.only(*self.only or ())
        if self.out:
            say_written(trace.save(self.out, self.exercise, self.full, self.digits), self.as_json)
        elif self.names:
            lines = (f"{x.name}  {len(x.rows)} × {len(x.columns)}" for x in trace.steps)
            say(json.dumps({"names": list(trace)}) if self.as_json else "\n".join(lines))
        elif self.as_json:
            say(trace.render(".json", self.full, self.digits).decode())
        else:
            # Not `say`: the tokens are already escaped, and the colours are ours.
            print(trace.text(*screen(), self.full, self.digits))


def say_written(paths: Iterable[Path], as_json: bool, advice: str = "") -> None:
    files = list(map(str, paths))
    say(json.dumps({"files": files}) if as_json else f"Wrote {' and '.join(files)}.{advice}")


def screen() -> tuple[int, bool]:
    """The width of the output, and whether it takes colour."""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    return min(shutil.get_terminal_size().columns, 160), colour
