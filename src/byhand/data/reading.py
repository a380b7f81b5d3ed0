"""From what a user names as data to a corpus: running text, examples, pairs or conversations."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from byhand.data import choosing, fields, files, formats, labels, vocabulary
from byhand.data.chat import Chat, unmarked
from byhand.data.columns import UnsuitableError
from byhand.data.conventions import USUAL, Conventions
from byhand.data.corpus import BETWEEN, END, LONGEST_EXAMPLE, Corpus, Kind, counted
from byhand.data.downloads import download, locate
from byhand.data.files import STDIN
from byhand.data.folders import files_in
from byhand.data.records import Reader
from byhand.data.tables import Record, Table
from byhand.data.tokenizer import BREAK, END_OF_TEXT, Framing, Tokenizer
from byhand.errors import ByhandError, Notify
from byhand.options import FileOptions

MOST_NOTES = 4  # about single files, of which a folder may have thousands
UNITS = {
    "text": "document",
    "lines": "example",
    "pairs": "pair",
    "chat": "conversation",
    "labels": "labelled text",
}

Numbered = Iterator[tuple[int, str]]  # texts, each with the number of its line or record


@dataclass(frozen=True, kw_only=True)
class ReadOptions(FileOptions):
    lines: bool | None = None  # None leaves it to the model, if there is one
    labels: bool | None = None  # None leaves it to the data
    conventions: Conventions = USUAL
    kind: Kind | None = None  # what an existing model takes. Without one, the files decide
    model_tokenizer: Tokenizer | None = None
    used: Sequence[str] = ()  # an earlier reading's columns, which hold again if the data has them
    exact: bool = False  # whether the user had named those
    part: str = "train"  # "val" for validation data. It also says which of Multi30k's files to read


def read_corpus(data: Sequence[str], options: ReadOptions, notify: Notify) -> Corpus:
    return _CorpusReader(options, notify).read(data)


def is_multi30k(data: Sequence[str]) -> bool:
    return list(data) == ["multi30k"] and not Path("multi30k").is_file()


def _possible_kinds(options: ReadOptions, has_model: bool) -> set[Kind]:
    """What the data may be, before any of it is read. Here, "text" stands for lines too."""
    kind = options.kind
    if options.labels and (kind == "pairs" or options.field or options.lines):
        raise ByhandError("--labels does not go with --field, --lines or a translator.")
    if options.target and (options.columns or options.delimiter):
        raise ByhandError("--target is an aligned file, so it has no --columns or --delimiter.")
    for_pairs = [f"--{name}" for name in ("target", "columns") if getattr(options, name)]
    for_text = [f"--{name}" for name in ("field", "lines") if getattr(options, name)]
    if for_text and (for_pairs or kind == "pairs"):
        other = for_pairs[0] if for_pairs else "pairs"
        raise ByhandError(f"{for_text[0]} is for text, and does not go with {other}.")
    if kind == "pairs":
        return {"pairs"}
    if options.labels:
        return {"labels"}
    possible: set[Kind] = {"text", "chat", "pairs", "labels"}
    if kind or has_model or for_text:
        possible -= {"pairs"}
    elif for_pairs:
        possible -= {"text", "chat"}
    if for_text or options.labels is False:
        possible -= {"labels"}
    if options.lines:
        possible -= {"chat"}
    return possible


class _CorpusReader:
    """One reading. Each file narrows the kinds that the data may be, and later ones must fit."""

    def __init__(self, options: ReadOptions, notify: Notify) -> None:
        self.options, self.notify, kind = options, notify, options.kind
        self.notes: list[str] = []
        self.reader = Reader(options, self.notes.append, options.used, options.exact)
        asked = self.reader.asked
        if options.columns and not len(asked) == len(set(asked)) == 2:
            raise ByhandError(
                "--columns takes the source and the target, such as en,de or 1,3. "
                "For one column of text, use --field."
            )
        self.tokenizer = None if kind == "pairs" else options.model_tokenizer  # a language model's
        if self.tokenizer and self.tokenizer.lines:  # conversations are framed as running text
            self.tokenizer = self.tokenizer.reframed(lines=False)
        # A new model's tokenizer will have the special tokens that an empty one has.
        self.chat = Chat(
            self.tokenizer or Tokenizer(vocabulary.characters([]), Framing(start=END_OF_TEXT))
        )
        self.has_template = bool(self.tokenizer and self.tokenizer.chat)
        self.possible = _possible_kinds(options, bool(self.tokenizer))
        self.takes_prompts = bool(self.tokenizer) or kind == "chat"  # as conversations, not pairs
        self.lines = kind == "lines" if options.lines is None else options.lines

        self.files: list[str] = []
        self.skipped: dict[str, str] = {}
        self.conversations, self.is_chat = 0, False

    @property
    def in_pairs(self) -> bool:
        """Whether every example must have a target, which may be a label."""
        return "text" not in self.possible

    def read(self, data: Sequence[str]) -> Corpus:
        is_aligned = self.options.target or is_multi30k(data)
        by_file = iter([self.aligned(data)]) if is_aligned else self.each_file(data)
        first: Iterable[str] = next(by_file, [])  # only now is the kind known
        kind: Kind = "lines" if self.lines else "text"
        if self.in_pairs:
            kind = "pairs" if "pairs" in self.possible else "labels"
        corpus = Corpus(chain(first, chain.from_iterable(by_file)), kind)
        named = ", ".join(str(STDIN) if item == "-" else item for item in data)
        if not corpus.size:
            what = "pairs with text on both sides" if self.in_pairs else "text"
            raise ByhandError(f"{named} holds no {what}.{self.dropped()}{self.left_out()}")
        if self.options.part != "val":  # which has the training data's, where they have applied
            self.reader.refuse_unused_options(named)
        if 0 < self.conversations < corpus.documents and not self.has_template:
            raise ByhandError(
                f"{named} mixes conversations with plain text, which needs a model with a chat "
                "template. Name only one of the two."
            )
        if self.conversations:
            corpus = Corpus(chain(corpus.texts(), [END]), "chat")
        corpus.files, corpus.skipped = self.files, self.skipped
        corpus.columns = self.reader.chosen or self.reader.used
        self.report(corpus)
        return corpus

    # What was read

    def report(self, corpus: Corpus) -> None:
        what = self.files[0] if len(self.files) == 1 else counted(len(self.files), "file")
        size = f"{corpus.size / 1e6:,.1f} MB" if corpus.size > 1e6 else counted(corpus.size, "byte")
        facts = [counted(corpus.documents, UNITS[corpus.kind]), size]
        if chosen := self.reader.chosen:
            *sources, target = chosen
            facts.append(f"{' + '.join(sources)} → {target}" if sources else f"column {target}")
        self.notify(f"Read {what}: {', '.join(facts)}.")
        if self.skipped:
            self.notify(self.left_out().strip())
        notes = list(dict.fromkeys(self.notes))
        for note in notes[:MOST_NOTES]:
            self.notify(note)
        if len(notes) > MOST_NOTES:
            self.notify(f"There are {len(notes) - MOST_NOTES:,} more such notes.")
        if corpus.kind == "labels" and self.options.labels is None:
            self.notify("The targets are a few labels, so the model will be a classifier.")
        if corpus.kind in ("pairs", "chat", "labels"):
            return
        if BREAK in corpus.piece(0) and self.has_template:
            self.notify(
                "The text spells special tokens, and they stay text. To teach replies, give a "
                'JSONL file of conversations: {"messages": [{"role": …, "content": …}, …]}.'
            )
        if not chosen and formats.has_tabs(corpus.piece(0).replace(END, "\n")):
            self.notify("The text has a tab in every line. If those are pairs, add --columns 1,2.")

    def dropped(self) -> str:
        return next((f" {note}" for note in self.notes[::-1] if note.startswith("Dropped")), "")

    def left_out(self) -> str:
        """One example for each reason."""
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.skipped.items():
            by_reason.setdefault(reason, []).append(path)
        groups = []
        for reason, (first, *others) in by_reason.items():
            more = f" and {len(others):,} more" if others else ""
            groups.append(f"{first}{more} ({reason})")
        return f" Left out {'; '.join(groups)}." if groups else ""

    # Files and folders

    def each_file(self, data: Sequence[str]) -> Iterator[Iterator[str]]:
        """The text of each file, as the corpus holds it."""
        for path, named in self.find(data):
            try:
                texts = self.texts_of(path, named)
            except UnsuitableError:
                if named:
                    raise
                self.skipped[str(path)] = "not data for this run; name it to learn why"
                continue
            yield self.joined(path, texts, named)

    def find(self, data: Sequence[str]) -> list[tuple[Path, bool]]:
        """The files to read, and whether the user named each one directly."""
        found = []
        for path in (locate(item, self.notify) for item in data):
            if not path.is_dir():
                found.append((path, True))
                continue
            paths, skipped = files_in(path, self.reader.encoding)
            self.skipped |= skipped
            if not paths:
                raise ByhandError(f"The folder {path} holds no text files.{self.left_out()}")
            self.settle_folder(paths, is_first=not found)
            found += [(file, False) for file in paths]
        return found

    def settle_folder(self, paths: list[Path], is_first: bool) -> None:
        """The bulk of a folder says what the data is, and not a note that happens to come first."""
        sizes = {path: path.stat().st_size for path in paths}
        codec = files.codec_name(self.reader.encoding)
        tables = [path for path in paths if formats.holds_records(path, codec)]
        in_tables = sum(sizes[path] for path in tables)
        in_text = sum(sizes.values()) - in_tables
        if is_first and len(paths) > 1:
            for path in sorted(tables, key=lambda path: -sizes[path]):
                if in_tables <= 2 * in_text:
                    break
                with suppress(UnsuitableError):
                    self.texts_of(path, named=False)  # it is opened again in its turn
                    return
                in_tables -= sizes[path]
        if in_text and not self.in_pairs:
            # Beside plain text, pairs have no place, and conversations need a template.
            self.possible &= {"text", "chat"} if self.has_template else {"text"}
            self.takes_prompts = self.has_template

    def joined(self, path: Path, texts: Iterator[str], named: bool) -> Iterator[str]:
        """A file's text. In running text, END comes only between documents that are not blank."""
        is_running = not (self.in_pairs or self.lines)
        at_start, is_blank = True, True
        for text in texts:
            for n, part in enumerate(text.split(END) if is_running else [text]):
                at_start = at_start or n > 0
                if at_start and not part.strip():
                    continue
                yield END + part if is_running and at_start and self.files else part
                if is_blank:
                    self.files.append(str(path))
                at_start = is_blank = False
        if is_blank and named and not self.in_pairs:
            raise ByhandError(f"{path} holds no text.{self.dropped()}")
        if is_blank:
            self.skipped[str(path)] = "empty"

    # One file

    def texts_of(self, path: Path, named: bool) -> Iterator[str]:
        """It decides what the file is at once, and reads the rest lazily."""
        expect: formats.Expect = "records" if self.in_pairs else "anything"
        if not (self.options.conventions.tables or files.format_of(path) == ".jsonl"):
            self.reader.applied.add("encoding")
            return self.plain_texts(path, files.read_chunks(path, self.reader.encoding), named)
        notes = len(self.notes)
        try:
            opened = self.reader.open(path, expect if named else "text")
            if isinstance(opened, Table):
                return self.table_texts(opened, named) if opened.sample else iter([])
            return self.plain_texts(path, opened, named)
        except UnsuitableError:
            del self.notes[notes:]  # they are about a file that is not read
            raise

    def plain_texts(self, path: Path, chunks: Iterator[str], named: bool) -> Iterator[str]:
        if self.possible == {"labels"}:
            raise UnsuitableError(
                f"{path} has no labels. Give a table of texts and labels, or a file with a label "
                "on each line as --target."
            )
        if self.in_pairs:
            raise UnsuitableError(
                f"{path} has only one side of each pair. Give the other with --target "
                "(for --val, --val-target), or name the columns of a table with --columns."
            )
        self.admit_text(path, named)
        chunks = map(self.plain, chunks)
        if not self.lines:
            return chunks
        lines = files.lines_in(chunk.replace(END, "\n") for chunk in chunks)
        return self.examples(f"{path}, line", enumerate(lines, 1))

    def table_texts(self, table: Table, named: bool) -> Iterator[str]:
        reader = self.reader
        if self.in_pairs and reader.chosen and not (named or reader.used_in(table)):
            raise UnsuitableError(f"{table.path} has other columns than the folder's main table.")
        if "labels" in self.possible:
            is_required = self.possible == {"labels"}
            if names := choosing.labelled(reader, table, is_required, self.takes_prompts):
                return self.pairs(table.place, reader.read(table, names, fields.pair_of), "labels")

        names = choosing.unlabelled(
            reader, table, self.possible, self.takes_prompts, bool(self.tokenizer)
        )
        has_messages = any(fields.holds_messages(table, name) for name in names)
        replies_only = self.options.conventions.replies_only
        if replies_only and (has_messages or (len(names) > 1 and self.takes_prompts)):
            self.admit_conversations(table.path)
            records = reader.read(table, names, self.conversation)
            records = self.filled(
                table.place, records, "conversation", " with no prompt or no reply"
            )
        elif replies_only and len(names) > 1:
            return self.pairs(table.place, reader.read(table, names, fields.pair_of), "pairs")
        else:
            self.admit_text(table.path, named)
            convert = self.text if replies_only else self.text_or_whole_conversation
            records = self.filled(table.place, reader.read(table, names, convert), "blank record")
        if self.lines:
            return self.examples(table.place, records)
        return (END + text for _, text in records)

    def pairs(self, place: str, rows: files.NumberedPairs, kind: Kind) -> Iterator[str]:
        self.possible = {kind}
        texts = ((n, BETWEEN.join(sides) if all(sides) else "") for n, sides in rows if any(sides))
        return self.examples(place, self.filled(place, texts, "pair", " with a blank side"))

    def admit_text(self, path: Path, named: bool) -> None:
        if self.is_chat and not (named or self.has_template):
            raise UnsuitableError(f"{path} is plain text, in a folder of conversations.")
        self.possible &= {"text", "chat"}

    def admit_conversations(self, path: Path) -> None:
        if "chat" not in self.possible:
            other = "pairs" if self.in_pairs else "plain text"
            raise UnsuitableError(
                f"{path} holds conversations, which do not go with "
                f"{'--lines' if self.options.lines else other}."
            )
        self.possible = {"text", "chat"}
        self.is_chat = self.takes_prompts = True
        if not self.files:
            self.lines = False

    # Records. A `place` is what a message puts before a record's number.

    def examples(self, place: str, records: Numbered) -> Iterator[str]:
        """Each is followed by END."""
        longest, advice = LONGEST_EXAMPLE, "Leave out --lines to train on it as running text."
        if self.in_pairs:
            longest += len(BETWEEN)
            advice = "A pair is a sentence or a short paragraph on each side."
        while some := list(islice(records, 100)):
            kept = [text.replace(END, "").rstrip() for _, text in some]
            if max(map(len, kept)) > longest:
                number = next(number for number, text in some if len(text) > longest)
                raise ByhandError(
                    f"{place} {number}, is over {LONGEST_EXAMPLE:,} characters long. {advice}"
                )
            yield "".join(text + END for text in kept if text)

    def filled(self, place: str, records: Numbered, what: str, lack: str = "") -> Numbered:
        """The records that are not blank. The others are counted."""
        blank = []
        for number, text in records:
            if text:
                yield number, text
            else:
                blank.append(number)
        if blank:
            count = counted(len(blank), what)
            self.notes.append(f"Dropped {count}{lack}, starting at {place} {blank[0]:,}.")

    def text(self, record: Record, names: list[str]) -> str:
        return self.plain(fields.text_of(record, names[0]))

    def text_or_whole_conversation(self, record: Record, names: list[str]) -> str:
        if "messages" in record and not isinstance(record.get(names[0]), str):
            return fields.checked(self.chat.spelt(record["messages"]))
        return self.text(record, names)

    def conversation(self, record: Record, names: list[str]) -> str:
        if record.get(names[-1]) is None and record.get("text"):  # plain text among conversations
            return self.text(record, ["text"])
        if not (messages := fields.messages_of(record, names)):
            return ""
        try:
            spelt = self.chat.marked(messages)
        except ByhandError as error:
            raise ByhandError(f"cannot be used. {error}") from error
        self.conversations += bool(spelt)
        return fields.checked(spelt)

    def plain(self, text: str) -> str:
        """For a pretrained model, a line that is only its end token ends a document."""
        if self.tokenizer and self.tokenizer.pretrained and self.options.conventions.end_lines:
            ends = [self.tokenizer.vocabulary.tokens[id] for id in self.tokenizer.ends]
            text = re.sub(rf"(?m)^({'|'.join(map(re.escape, ends))})[ \t]*(\n|\Z)", END, text)
        return self.chat.guarded(unmarked(text)) if self.has_template else text

    # Two aligned files

    def aligned(self, data: Sequence[str]) -> Iterator[str]:
        if target_name := self.options.target:
            source, target = self.two_sides(data, target_name)
            rows = files.read_aligned(source, target, self.reader.encoding)
            self.reader.applied.add("encoding")
        else:
            source, target = self.multi30k()
            rows = files.read_aligned(source, target, files.UTF8)
        self.files += [str(source), str(target)]
        are_labels = self.possible == {"labels"}
        if "labels" in self.possible and not are_labels:
            are_labels, rows = labels.peeked(rows, lambda row: row[1], is_named=False)
        if not (are_labels or "pairs" in self.possible):
            raise ByhandError("--target gives pairs, which a language model does not take.")
        return self.pairs(f"{source}, line", rows, "labels" if are_labels else "pairs")

    def two_sides(self, data: Sequence[str], target: str) -> list[Path]:
        if len(data) > 1:
            raise ByhandError("--target goes with one source file.")
        paths = [locate(item, self.notify) for item in (data[0], target)]
        for path in paths:
            if path.is_dir() or files.format_of(path) in files.JSON_FORMATS + files.BINARY_FORMATS:
                raise ByhandError(f"--target aligns two files of lines, and {path} is not one.")
        if paths == [STDIN, STDIN]:
            raise ByhandError("Standard input can be only one of the two aligned files.")
        return paths

    def multi30k(self) -> list[Path]:
        if "pairs" not in self.possible:
            raise ByhandError("multi30k holds pairs, and this run is on text.")
        languages = [name.lower() for name in self.reader.asked or self.reader.used]
        if sorted(languages) != ["de", "en"]:
            if self.reader.asked:
                raise ByhandError("For multi30k, --columns is en,de or de,en.")
            languages = ["en", "de"]
        self.reader.chosen = languages
        self.reader.applied.add("columns")
        return [download(f"multi30k.{self.options.part}.{x}.gz", self.notify) for x in languages]
