"""The one exception that means "the input is wrong", as opposed to "byhand is wrong"."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ByhandError(ValueError):
    """A mistake that the user can mend. The message gives the cause and the way out."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""


@contextmanager
def system_errors_named() -> Iterator[None]:
    """What the system refuses, such as room on a disk, is for the user to mend too."""
    try:
        yield
    except BrokenPipeError:
        raise
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # PyTorch's, which may not be installed
            raise
        raise ByhandError(
            "The GPU ran out of memory. Lower --batch or --window, or raise --accumulate."
        ) from error
    except OSError as error:
        where = str(error.filename or "A temporary file (see TMPDIR), or the output")
        raise ByhandError(f"{where[:200]}: {error.strerror or error}.") from error
