"""A body of text of any size, read once and then served in pieces."""

import hashlib
import re
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from byhand.data.downloads import locate
from byhand.data.files import find_files, format_of, read_chunks, read_lines, read_records
from byhand.errors import ByhandError

END = "\0"  # stands between documents, and after each example; no text file holds it
LONGEST_LINE = 100_000  # characters in one example
IN_MEMORY = 16 << 20  # bytes; a larger corpus is kept in a temporary file

# Running text is cut where a tokenizer would cut it anyway: before white space if there is any.
_CUTS = [
    re.compile(cut) for cut in (rb"(?<=[^\s])(?=\n)", rb"(?<=[^\s])(?= )", rb"(?=[^\x80-\xbf])")
]
_EXAMPLE_CUTS = [re.compile(rb"(?<=\0)")]


class Corpus:
    """Running text or, with `lines`, examples: a line of a file or a record of a JSONL file."""

    def __init__(
        self,
        data: Sequence[str],
        lines: bool,
        encoding: str,
        field: str,
        notify: Callable[[str], None],
    ) -> None:
        self.lines, self.encoding, self.field = lines, encoding, field
        self.file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115 (closed with the corpus)
        weakref.finalize(self, self.file.close)
        self.documents = 0
        digest = hashlib.sha256()
        for path, named in find_files([locate(item, notify) for item in data], notify):
            blank = True
            for text in self.examples(path) if lines else self.running_text(path):
                blank = blank and text.isspace()
                self.file.write(encoded := text.encode())
                digest.update(encoded)
            if blank and named:
                raise ByhandError(f"{path} holds no text.")
        if not self.documents:
            raise ByhandError(f"{', '.join(data)} holds no text.")
        self.size, self.digest = self.file.tell(), digest.hexdigest()
        self.piece_size = min(8192, max(128, self.size // 50))
        self.pieces = -(-self.size // self.piece_size)

    def running_text(self, path: Path) -> Iterator[str]:
        if format_of(path) == ".jsonl":
            for _, (text,) in read_records(path, self.encoding, [self.field]):
                yield from self.document(iter([text]))
        else:
            yield from self.document(read_chunks(path, self.encoding))

    def document(self, chunks: Iterator[str]) -> Iterator[str]:
        if first := next((chunk for chunk in chunks if chunk.strip()), ""):
            self.documents += 1
            yield first if self.documents == 1 else END + first
            yield from chunks

    def examples(self, path: Path) -> Iterator[str]:
        numbered: Iterator[tuple[int, str]] = enumerate(read_lines(path, self.encoding), 1)
        if format_of(path) == ".jsonl":
            numbered = ((n, text) for n, (text,) in read_records(path, self.encoding, [self.field]))
        while some := list(islice(numbered, 1000)):
            kept = [line.rstrip() for _, line in some if line.strip()]
            if max(map(len, kept), default=0) > LONGEST_LINE:
                number = next(number for number, line in some if len(line) > LONGEST_LINE)
                raise ByhandError(
                    f"{path}, line {number}, is over {LONGEST_LINE:,} characters long. "
                    "Leave out --lines to train on it as running text."
                )
            self.documents += len(kept)
            if kept:
                yield END.join(kept) + END

    def piece(self, index: int) -> str:
        """The pieces, joined in order, are the whole text. Some may be empty."""
        start = self.cut(index)
        if start is None:
            return ""
        while (stop := self.cut(index := index + 1)) is None:
            pass
        self.file.seek(start)
        return self.file.read(stop - start).decode()

    def cut(self, index: int) -> int | None:
        """The first good place to cut, if there is one, in a stretch of `piece_size` bytes."""
        start = index * self.piece_size
        if not 0 < start < self.size:
            return min(start, self.size)
        self.file.seek(start - 1)
        stretch = self.file.read(self.piece_size)
        for cut in _EXAMPLE_CUTS if self.lines else _CUTS:
            if match := cut.search(stretch, 1):
                return start - 1 + match.start()
        return None

    def sample(self, size: int) -> list[str]:
        """About so many bytes of the text, from all over it."""
        return [self.piece(i) for i in spread_over(range(self.pieces), size / self.piece_size)]


def spread_over(indices: Sequence[int], wanted: float) -> list[int]:
    """About `wanted` of the indices, evenly spaced, and ending with the last."""
    count = min(len(indices), max(1, round(wanted)))
    return [indices[(n + 1) * len(indices) // count - 1] for n in range(count)]


SMALLEST_SPLIT = 1000  # bytes; less text than this is all used for training
MOST_HELD_BACK = 100_000  # bytes; enough to compare checkpoints, and quick to score


class Split:
    """A corpus divided into text to train on and text to hold back. No seed affects it."""

    def __init__(self, corpus: Corpus, validation: Corpus | None = None) -> None:
        self.corpus = corpus
        self.digest = corpus.digest + (validation.digest if validation else "")
        self.training = list(range(corpus.pieces))
        self.line_share = 0.0
        self.held_back: list[str] = []
        wanted = min(max(0.03 * corpus.size, min(0.1 * corpus.size, 10_000)), MOST_HELD_BACK)
        if validation:
            self.held_back = validation.sample(4 * MOST_HELD_BACK)
        elif corpus.size >= SMALLEST_SPLIT and corpus.lines:
            self.hold_back_lines(wanted)
        elif corpus.size >= SMALLEST_SPLIT:
            held = spread_over(self.training, wanted / corpus.piece_size)
            self.held_back = [corpus.piece(index) for index in held]
            self.training = sorted(set(self.training) - set(held))
        self.held_back = [text for text in self.held_back if text]
        self.size = corpus.size - (0 if validation else len("".join(self.held_back).encode()))

    def hold_back_lines(self, wanted: float) -> None:
        self.line_share = max(wanted / self.corpus.size, 0.01)
        texts = self.corpus.sample(int(wanted / self.line_share) + self.corpus.piece_size)
        self.held_back = [self.lines_of(text, held=True) for text in texts]
        if not 0 < sum(map(len, self.held_back)) < sum(map(len, texts)) / 2:
            self.line_share, self.held_back = 0.0, []  # there are too few different lines

    def lines_of(self, text: str, held: bool) -> str:
        # A line's own hash decides its side, so that no copy of a held-back line is trained on.
        limit = self.line_share * 2**32
        lines = text.split(END)[:-1]
        return "".join(line + END for line in lines if (zlib.crc32(line.encode()) < limit) == held)

    def training_text(self, index: int) -> str:
        text = self.corpus.piece(index)
        return self.lines_of(text, held=False) if self.line_share else text

    def sample(self, size: int) -> list[str]:
        chosen = spread_over(self.training, size / self.corpus.piece_size)
        return [self.training_text(index) for index in chosen]

    def all_text(self) -> Iterator[str]:
        yield from map(self.corpus.piece, range(self.corpus.pieces))
        yield from self.held_back
