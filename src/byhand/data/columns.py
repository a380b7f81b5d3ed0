"""Decide which two columns of a table, or keys of a record, are the source and the target."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from byhand.errors import ByhandError

SOURCE = re.compile(r"source|src|input|prompt|question|original|from")
TARGET = re.compile(r"target|tgt|trg|output|completion|response|answer|translation|reference|to")
LANGUAGE = re.compile(
    r"(ar|bg|bn|ca|cs|cy|da|de|el|en|es|et|fa|fi|fr|he|hi|hr|hu|is|it|ja|ko|la|lt|lv|nb|nl|no|pl"
    r"|pt|ro|ru|sk|sl|sr|sv|sw|ta|th|tr|uk|ur|vi|zh|eng|deu|ger|fra|spa|ita|por|rus|jpn|cmn|zho)"
    r"([-_][a-z]{2})?|arabic|chinese|czech|danish|deutsch|dutch|english|español|finnish|français"
    r"|french|german|greek|hebrew|hindi|italian|japanese|korean|latin|polish|portuguese|russian"
    r"|spanish|swedish|turkish|ukrainian|vietnamese"
)


def names_columns(cells: Iterable[str]) -> bool:
    """Whether at least two cells are usual names for a side of a pair."""
    kinds = SOURCE, TARGET, LANGUAGE, re.compile("text|sentence")
    return sum(any(kind.fullmatch(_plain(cell)) for kind in kinds) for cell in cells) > 1


def _plain(name: str) -> str:
    name = name.strip().casefold()
    return re.sub(r"^(text|sentence)[ _-]|[ _-](text|sentence)$", "", name)


@dataclass
class Columns:
    asked: str | None  # with --columns
    notify: Callable[[str], None]
    used: list[str] = field(default_factory=list)  # in the first file, and so in any others

    @property
    def wanted(self) -> list[str]:
        return [part.strip().casefold() for part in self.asked.split(",")] if self.asked else []

    def is_header(self, cells: Sequence[str]) -> bool:
        # Numbers count columns from 1, so a 0 can only be a name, such as pandas writes.
        if "0" in self.wanted or not all(map(str.isdecimal, self.wanted)):
            return set(self.wanted) <= {cell.strip().casefold() for cell in cells}
        return names_columns(cells)

    def choose(
        self, path: Path, names: Sequence[str], contents: Sequence[Sequence[str]], named: bool
    ) -> list[int]:
        """`names` is the first row, which is a header if `named`. `contents` is by column."""
        lowered = [name.strip().casefold() for name in names]
        listed = ", ".join(repr(name[:30]) for name in names[:8]) or "none"
        if self.asked:
            chosen = [self.place_of(wanted, lowered) for wanted in self.wanted]
            if -1 in chosen:
                missing = self.wanted[chosen.index(-1)]
                raise ByhandError(
                    f"--columns: {path} has no one column {missing}. It has {listed}."
                )
            if len(set(chosen)) != 2 or len(chosen) != 2:
                raise ByhandError(
                    "--columns takes the source and the target, such as en,de or 1,3."
                )
        elif self.used and set(self.used) <= set(lowered):
            chosen = list(map(lowered.index, self.used))
        elif not (chosen := _evident(names, contents)):
            raise ByhandError(
                f"It is not clear which two columns of {path} are the pairs: it has {listed}. "
                "Name or number them with --columns, such as --columns en,de or --columns 1,3."
            )
        if named:
            self.used = self.used or [lowered[n] for n in chosen]
            self.notify(f"Reading {path} as {' → '.join(names[n].strip() for n in chosen)}.")
        return chosen

    def place_of(self, wanted: str, names: list[str]) -> int:
        if wanted.isdecimal() and "0" not in self.wanted:
            return int(wanted) - 1 if int(wanted) <= len(names) else -1
        return names.index(wanted) if names.count(wanted) == 1 else -1


def _evident(names: Sequence[str], contents: Sequence[Sequence[str]]) -> list[int]:
    """The two columns, if there is only one fair reading."""
    filled = [n for n, cells in enumerate(contents) if "".join(cells).strip()]
    if len(filled) > 2:  # a column that never changes is a label, such as a licence
        filled = [n for n in filled if len(set(contents[n])) > 1 or len(contents[n]) < 3]
    sources, targets, languages = (
        [n for n in filled if kind.fullmatch(_plain(names[n]))]
        for kind in (SOURCE, TARGET, LANGUAGE)
    )
    wordy = [n for n in filled if any(map(str.isalpha, "".join(contents[n])))]
    if len(sources) == len(targets) == 1:
        return [] if languages else sources + targets
    if len(languages) == 2:
        return languages
    pair = filled if len(filled) == 2 else wordy if len(wordy) == 2 else []
    return pair[::-1] if pair and (pair[0] in targets or pair[1] in sources) else pair
