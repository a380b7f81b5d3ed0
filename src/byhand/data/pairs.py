"""Sentence pairs: from two aligned files, and into the form that a corpus holds them in."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

from byhand.data.corpus import BETWEEN, END, LONGEST_EXAMPLE, counted
from byhand.data.files import read_lines
from byhand.errors import ByhandError, Notify

Row = tuple[int, tuple[str, str]]  # a line number, and the source and the target


def aligned(source: Path, target: Path, encoding: str) -> Iterator[Row]:
    sides = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    counts, unmatched = [0, 0], False
    for number, (left, right) in enumerate(sides, 1):
        counts = [counts[0] + (left is not None), counts[1] + (right is not None)]
        if left is not None and right is not None:
            yield number, (left.strip(), right.strip())
        else:  # blank lines at the end of one file shift nothing
            unmatched = unmatched or bool((left or right or "").strip())
    if unmatched:
        raise ByhandError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}. Each line of one "
            "must be the translation of the same line of the other."
        )


def as_text(place: str, rows: Iterator[Row], notify: Notify) -> Iterator[str]:
    """`place` is what a message puts before a row's number."""
    dropped = []
    while some := list(islice(rows, 1000)):
        kept = []
        for number, (source, target) in some:
            if len(source) + len(target) > LONGEST_EXAMPLE:
                raise ByhandError(
                    f"{place} {number}, is over {LONGEST_EXAMPLE:,} characters long. "
                    "A pair is a sentence or a short paragraph on each side."
                )
            if source and target:
                kept.append(source + BETWEEN + target + END)
            elif source or target:
                dropped.append(number)
        yield "".join(kept)
    if dropped:
        count = counted(len(dropped), "pair")
        notify(f"Dropped {count} with a blank side, starting at {place} {dropped[0]:,}.")
