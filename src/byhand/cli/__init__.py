"""The command line: how it starts and how it ends. The commands are in `commands`."""

import io
import sys
from contextlib import redirect_stderr
from typing import NoReturn, TextIO, cast

from byhand.cli.commands import app
from byhand.errors import ByhandError, system_errors_named
from byhand.ui.text import Expendable, note


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # UTF-8 in any locale
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with system_errors_named(), redirect_stderr(cast(TextIO, Expendable(sys.stderr))):
            # On Windows, Typer would expand %%, $$ and * even in a prompt.
            app(prog_name="byhand", windows_expand_args=False)
    except ByhandError as error:
        note(f"byhand: {error}")
        sys.exit(2)
    except MemoryError:
        note("byhand: Out of memory. Use a smaller model, --batch or --context.")
        sys.exit(2)
    sys.exit(0)
