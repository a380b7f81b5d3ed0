"""A body of text of any size, read once and then served in pieces."""

import hashlib
import re
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

END = "\0"  # stands between documents, and after each example; no text file holds it
BETWEEN = "\n"  # stands between the two sides of a pair, which is one example
IN_MEMORY = 16 << 20  # bytes; a larger corpus is kept in a temporary file
LONGEST_EXAMPLE = 100_000  # characters in a line or a pair

Kind = Literal["text", "lines", "pairs", "chat", "labels"]

# Running text is cut where a tokenizer would cut it anyway: before white space if there is any.
_CUTS = [re.compile(x) for x in (rb"(?<=[^\s])(?=\n)", rb"(?<=[^\s])(?= )", rb"(?=[^\x80-\xbf])")]
_EXAMPLE_CUTS = [re.compile(rb"(?<=\0)")]


class Corpus:
    def __init__(self, texts: Iterable[str], kind: Kind) -> None:
        self.kind = kind
        self.lines = kind != "text"  # whether it is examples, each followed by END
        self.file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115 (closed with the corpus)
        weakref.finalize(self, self.file.close)
        self.files: list[str] = []  # the paths that were read
        self.skipped: dict[str, str] = {}  # the paths that were left out, and why
        self.columns: list[str] = []  # the names of the columns or keys that were read
        self.documents = 0 if self.lines else 1
        digest = hashlib.sha256()
        for text in texts:
            self.file.write(encoded := text.encode())
            digest.update(encoded)
            self.documents += text.count(END)
        self.size, self.digest = self.file.tell(), digest.hexdigest()
        self.piece_size = min(8192, max(128, self.size // 50))
        self.pieces = -(-self.size // self.piece_size)

    def piece(self, index: int) -> str:
        """The pieces, joined in order, are the whole text. Some may be empty."""
        return self.read(*self.bounds(index))

    def texts(self) -> Iterator[str]:
        return map(self.piece, range(self.pieces))

    def bounds(self, index: int) -> tuple[int, int]:
        """The bytes at which a piece starts and stops."""
        start = self.cut(index)
        if start is None:
            return 0, 0
        while (stop := self.cut(index := index + 1)) is None:
            pass
        return start, stop

    def read(self, start: int, stop: int) -> str:
        """The whole characters between two bytes."""
        start = self.file.seek(max(0, start))
        return self.file.read(stop - start).decode(errors="ignore")

    def cut(self, index: int) -> int | None:
        """The first good place to cut, if there is one, within `piece_size` bytes."""
        start = index * self.piece_size
        if not 0 < start < self.size:
            return min(start, self.size)
        self.file.seek(start - 1)
        window = self.file.read(self.piece_size)
        for cut in _EXAMPLE_CUTS if self.lines else _CUTS:
            if match := cut.search(window, 1):
                return start - 1 + match.start()
        return None

    def sample(self, size: int) -> list[str]:
        """About so many bytes of the text, from all over it."""
        return [self.piece(i) for i in spread_over(range(self.pieces), size / self.piece_size)]


def spread_over(indices: Sequence[int], wanted: float) -> list[int]:
    """About `wanted` of the indices, evenly spaced, and ending with the last."""
    count = min(len(indices), max(1, round(wanted)))
    return [indices[(n + 1) * len(indices) // count - 1] for n in range(count)]


def examples_in(texts: Iterable[str]) -> list[str]:
    """Those in the pieces of a corpus."""
    return [example for text in texts for example in text.split(END)[:-1]]


def pairs_in(texts: Iterable[str]) -> list[list[str]]:
    return [pair.split(BETWEEN) for pair in examples_in(texts)]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")
