"""The one exception that means "the input is wrong", as opposed to "byhand is wrong"."""

from collections.abc import Iterable


class ByhandError(ValueError):
    """A mistake that the user can mend. The message gives the cause and the way out."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
