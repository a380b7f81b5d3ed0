"""Sentence pairs from two aligned files or from JSONL, and the choice of two named columns."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from byhand.data.files import read_lines, read_records, text_fields, text_of
from byhand.errors import ByhandError

Row = tuple[int, str, str]  # a line number, the source and the target

SOURCE = re.compile(r"source|src|input|prompt|question|original|from")
TARGET = re.compile(r"target|tgt|trg|output|completion|response|answer|translation|reference|to")
LANGUAGE = re.compile(
    r"(ar|bg|bn|ca|cs|cy|da|de|el|en|es|et|fa|fi|fr|he|hi|hr|hu|id|is|it|ja|ko|la|lt|lv|nb|nl|no|pl"
    r"|pt|ro|ru|sk|sl|sr|sv|sw|ta|th|tr|uk|ur|vi|zh|eng|deu|ger|fra|spa|ita|por|rus|jpn|cmn|zho)"
    r"([-_][a-z]{2})?|arabic|chinese|czech|danish|deutsch|dutch|english|español|finnish|français"
    r"|french|german|greek|hebrew|hindi|italian|japanese|korean|latin|polish|portuguese|russian"
    r"|spanish|swedish|turkish|ukrainian|vietnamese"
)


def aligned(source: Path, target: Path, encoding: str) -> Iterator[Row]:
    sides = zip_longest(read_lines(source, encoding), read_lines(target, encoding))
    counts, unmatched = [0, 0], False
    for number, (left, right) in enumerate(sides, 1):
        counts = [counts[0] + (left is not None), counts[1] + (right is not None)]
        if left is not None and right is not None:
            yield number, left, right
        else:  # blank lines at the end of one file shift nothing
            unmatched = unmatched or bool((left or right or "").strip())
    if unmatched:
        raise ByhandError(
            f"{source} has {counts[0]:,} lines and {target} has {counts[1]:,}. Each line of one "
            "must be the translation of the same line of the other."
        )


def from_records(path: Path, encoding: str, columns: str | None) -> Iterator[Row]:
    keys: list[str] = []
    for number, record in read_records(path, encoding):
        if not keys:
            names = text_fields(record)
            keys = [names[n] for n in chosen_columns(path, names, columns, range(len(names)))]
        where = f"{path}, line {number},"
        source, target = (
            "" if record.get(key, 0) is None else text_of(record, key, where) for key in keys
        )
        yield number, source, target


def looks_like_a_pair(record: dict[str, object]) -> bool:
    return sum(map(is_column_name, text_fields(record))) > 1


def is_column_name(text: str) -> bool:
    name = _plain(text)
    return name in ("text", "sentence") or any(
        x.fullmatch(name) for x in (SOURCE, TARGET, LANGUAGE)
    )


def _plain(name: str) -> str:
    return re.sub(r"[ _-]?(text|sentence)$", "", name.strip().lower()) or name.strip().lower()


def chosen_columns(
    path: Path, names: Sequence[str], columns: str | None, candidates: Sequence[int]
) -> list[int]:
    """The source's and the target's place among the names. `candidates` are the ones with text."""
    listed = ", ".join(repr(name[:30]) for name in names[:8]) or "none"
    if columns:
        lowered, found = [name.strip().casefold() for name in names], []
        for wanted in (part.strip().casefold() for part in columns.split(",")):
            if lowered.count(wanted) == 1 and not wanted.isdecimal():
                found.append(lowered.index(wanted))
            elif wanted.isdecimal() and 0 < int(wanted) <= len(names):
                found.append(int(wanted) - 1)
            else:
                raise ByhandError(f"--columns: {path} has no one column {wanted}. It has {listed}.")
        if len(set(found)) != 2 or len(found) != 2:
            raise ByhandError("--columns takes the source and the target, such as en,de or 1,3.")
        return found
    sources, targets, languages = (
        [n for n in candidates if kind.fullmatch(_plain(names[n]))]
        for kind in (SOURCE, TARGET, LANGUAGE)
    )
    if len(sources) == len(targets) == 1:
        return sources + targets
    if len(candidates) == 2:
        return list(candidates)[
            :: -1 if candidates[0] in targets or candidates[1] in sources else 1
        ]
    if len(languages) == 2 and "id" not in (_plain(names[n]) for n in languages):
        return languages
    raise ByhandError(
        f"It is not clear which two columns of {path} are the pairs: it has {listed}. "
        "Name or number them with --columns, such as --columns en,de or --columns 1,3."
    )
