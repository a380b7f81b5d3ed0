"""Read a language model's text as the first version did, for the runs that it began.

That version knew no records but JSONL, learned conversations whole, and left out few files. A run
must go on with the data that it started on, so nothing here may change.
"""

import mimetypes
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile
from pathlib import Path

from byhand import seal
from byhand.data import fields, objects
from byhand.data.chat import Chat
from byhand.data.corpus import END, Corpus
from byhand.data.downloads import locate
from byhand.data.files import format_of, head_of, read_chunks, read_lines
from byhand.data.tokenizer import BREAK, Tokenizer
from byhand.errors import Notify
from byhand.options import FileOptions


class Format1Tokenizer(Tokenizer):
    """Where a text spelt a special token, the two sides of the BREAK were encoded apart."""

    def encode_marked(
        self, texts: Sequence[str], unknown: Counter[str] | None = None
    ) -> list[list[int]]:
        pieces = [text.split(BREAK) for text in texts]
        rows = iter(super().encode_marked(list(chain.from_iterable(pieces)), unknown))
        return [[id for _ in piece for id in next(rows)] for piece in pieces]


def read_text(
    data: Sequence[str], options: FileOptions, tokenizer: Tokenizer, notify: Notify
) -> Corpus:
    files = [file for item in data for file in _files(locate(item, notify))]
    documents = (x for file in files for x in _documents(file, options, tokenizer))

    def running() -> Iterator[str]:
        between = ""
        for chunks in documents:
            for number, chunk in enumerate(dropwhile(lambda x: not x.strip(), chunks)):
                yield chunk if number else between + chunk
                between = END

    examples = (x.rstrip() + END for x in chain.from_iterable(documents) if x.strip())
    corpus = Corpus(examples, "lines") if tokenizer.lines else Corpus(running(), "text")
    corpus.files = list(map(str, files))
    return corpus


def _documents(path: Path, options: FileOptions, tokenizer: Tokenizer) -> Iterator[Iterator[str]]:
    """Each in chunks or, for a model of lines, in examples."""
    chat, field, encoding = Chat.of(tokenizer), options.field or "text", options.encoding or "utf-8"
    plain = chat.guarded if chat else str
    if format_of(path) != ".jsonl":
        yield map(plain, (read_lines if tokenizer.lines else read_chunks)(path, encoding))
        return
    for _, record in objects.json_table(path, read_lines(path, encoding)).records:
        if chat and field not in record and "messages" in record:
            yield iter([fields.checked(chat.spelt(record["messages"]))])
        else:
            yield iter([plain(fields.text_of(record, field))])


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for parent, folders, names in os.walk(path):
        is_model = {"model.safetensors", "config.json"} <= set(names)
        folders[:] = [] if is_model else sorted(x for x in folders if not x.startswith("."))
        files = (Path(parent, x) for x in sorted(names) if not (is_model or x.startswith(".")))
        yield from filter(_is_text, files)


def _is_text(path: Path) -> bool:
    """Pages that have been written there since the run began are no part of it."""
    if not path.is_file() or seal.is_generated(path):
        return False
    if format_of(path) in (".txt", ".jsonl"):
        return True
    is_picture = (mimetypes.guess_type(path.name)[0] or "").startswith(
        ("image/", "application/pdf")
    )
    return not (is_picture or path.suffix in (".bz2", ".xz") or b"\0" in head_of(path))
