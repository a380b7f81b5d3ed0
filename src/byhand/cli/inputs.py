"""The flags that name a file of inputs for a model, and say how to read it."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from byhand.cli.options import Delimiter, Encoding
from byhand.options import FileOptions
from byhand.settings import given, parse, refuse_given
from byhand.ui.text import note

if TYPE_CHECKING:
    from byhand import Model
    from byhand.data.inputs import Inputs

END_OF_INPUT = "Ctrl-Z then Enter" if sys.platform == "win32" else "Ctrl-D"


@dataclass
class InputFile:
    file: Annotated[
        str | None, Option(help="Lines, or records in any format of train. - is standard input.")
    ] = None
    field: Annotated[
        str | None, Option(help="The column to read. Default: as in the model's training.")
    ] = None
    delimiter: Delimiter = None
    encoding: Encoding = None

    def refuse_without_file(self) -> None:
        if not self.file:
            refuse_given(self, ["field", "delimiter", "encoding"], "without --file")

    def for_model(self, model: "Model") -> "Inputs":
        """With no --file, standard input."""
        from byhand.data.files import STDIN
        from byhand.data.inputs import Inputs
        from byhand.training.record import RunRecord

        options = parse(FileOptions, {k: x for k, x in given(self).items() if k != "file"})
        path = Path(self.file).expanduser() if self.file and self.file != "-" else STDIN
        if not model.saved.training:
            return Inputs(path, options, note)
        run = RunRecord.from_json(model.saved.training)
        return Inputs(path, options, note, run.data.columns, exact=bool(run.options.columns))
