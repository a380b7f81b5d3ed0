"""Divide a corpus into training text and validation text that have nothing in common."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from byhand.data.chat import REPLY
from byhand.data.corpus import BETWEEN, END, Corpus, examples_in, spread_over
from byhand.data.passages import Passages, hash_passages
from byhand.errors import ByhandError, Notify

SMALLEST_SPLIT = 1000  # bytes; less text than this is all used for training
FEWEST_PAIRS = 300  # a translator learns so few by heart, and cannot spare any
LARGEST_VALIDATION = 100_000  # bytes; enough to compare checkpoints, and quick to score
# With fewer bytes than these, chance would choose the checkpoint. A template pads a conversation.
SMALLEST_VALIDATION = {"text": 500, "lines": 500, "pairs": 200, "chat": 1000, "labels": 500}

# A passage is so many visible characters. Text made from a template needs the longer measures.
PASSAGE_LENGTHS = (50, 100, 200, 800)
SAMPLE = 200_000  # bytes of training text, on which the repeats are counted
GOLDEN_RATIO = 1.618033988749895
MOST_COPIES = 8  # in that sample; a commoner passage is boilerplate, which training keeps
MOST_LOST = 0.25  # the share of the training text that may be left out as repeats
TEMPLATED = 0.005  # the share of a text's passages that repeat, above which a template made it


class Split:
    """No seed affects the division.

    What repeats the validation text is taken out of a training piece when that piece is read, so
    a large corpus is never searched in advance.
    """

    def __init__(
        self,
        corpus: Corpus,
        validation_corpus: Corpus | None = None,
        *,
        drop_repeats: bool = True,
        notify: Notify = lambda message: None,
    ) -> None:
        self.corpus = corpus
        self.digest = corpus.digest + (validation_corpus.digest if validation_corpus else "")
        self.size = corpus.size  # of the training text, in bytes
        self.training = list(range(corpus.pieces))
        self.validation: list[str] = []
        self.validation_share = 0.0  # of the examples, if their hash decides
        self.edges: set[int] = set()  # the bytes at which validation pieces start and stop
        self.keys: set[str] = set()  # of the validation examples
        self.passages: Passages | None = None  # of the validation text
        if validation_corpus:
            if corpus.lines and validation_corpus.kind != corpus.kind:
                raise ByhandError("--val must be the same kind of data as the training data.")
            size = (2 if corpus.kind == "pairs" else 4) * LARGEST_VALIDATION
            self.validation = list(filter(None, validation_corpus.sample(size)))
        else:
            self.choose_validation()
        if not (drop_repeats and self.validation):
            return

        is_given = validation_corpus is not None
        lost = self.separate(is_given) if is_given or self.is_enough(self.validation) else None
        if validation_corpus and (lost is None or validation_corpus.digest == corpus.digest):
            raise ByhandError(
                "--val repeats the training data, so it cannot tell learning from memorising. "
                "Give other text, or leave it out."
            )
        if lost is None:
            self.size, self.training = corpus.size, list(range(corpus.pieces))
            self.validation, self.validation_share, self.passages = [], 0.0, None
        elif lost >= 0.005:
            self.size = round(self.size * (1 - lost))
            notify(
                f"About {lost:.0%} of the training data repeats validation data, and is left out."
            )

    def choose_validation(self) -> None:
        """Evenly spaced pieces of running text, or the examples with the lowest hashes."""
        corpus = self.corpus
        if corpus.kind == "pairs" and corpus.documents < FEWEST_PAIRS:
            return
        if corpus.kind != "pairs" and self.size < SMALLEST_SPLIT:
            return
        least = min(0.1 * self.size, 10_000)  # a small corpus gives more than its 3%
        wanted = min(max(0.03 * self.size, least), LARGEST_VALIDATION)
        if corpus.lines:
            self.validation_share = max(wanted / self.size, 0.01)
            sample = corpus.sample(int(wanted / self.validation_share) + corpus.piece_size)
            texts = [_join(filter(self.is_chosen, examples_in([text]))) for text in sample]
            if not 0 < sum(map(len, texts)) < sum(map(len, sample)) / 2:
                self.validation_share = 0.0  # there are too few different examples
                return
        else:
            chosen = spread_over(self.training, wanted / corpus.piece_size)
            texts = [corpus.piece(index) for index in chosen]
            self.edges = {edge for index in chosen for edge in corpus.bounds(index)}
            self.training = sorted(set(self.training) - set(chosen))
        self.validation = list(filter(None, texts))
        self.size -= len("".join(texts).encode())

    def source_of(self, example: str) -> str:
        if self.corpus.kind == "chat":
            return example.rpartition(REPLY)[0] or example
        return example.partition(BETWEEN)[0] if self.corpus.kind in ("pairs", "labels") else example

    def is_chosen(self, example: str) -> bool:
        """A hash decides, so that every copy of an example, or of a source, goes the same way."""
        return zlib.crc32(self.source_of(example).encode()) < self.validation_share * 2**32

    def key_of(self, example: str) -> str:
        return " ".join(self.source_of(example).casefold().split())

    def is_enough(self, texts: list[str]) -> bool:
        distinct = set(examples_in(texts)) if self.corpus.lines else texts
        return len("".join(distinct).encode()) >= SMALLEST_VALIDATION[self.corpus.kind]

    def separate(self, is_given: bool) -> float | None:
        """Decide which repeats training leaves out, and return their share of its text.

        If that share is too large and the text repeats itself, only longer passages count. If it
        still is, the validation text is halved, unless the user gave it, until too little is
        left: then there is no answer.
        """
        # Not evenly spaced, or copies of a text would put the sample in step with the validation.
        scattered = np.argsort(np.arange(len(self.training)) * GOLDEN_RATIO % 1)
        indices = sorted(self.training[n] for n in scattered[: SAMPLE // self.corpus.piece_size])
        sample = "".join(map(self.training_text, indices))
        validation = self.validation
        while True:
            if self.corpus.lines:
                self.keys = set(map(self.key_of, examples_in(validation)))
            for length in self.passage_lengths(validation):
                self.validation, self.passages = self.passages_of(validation, sample, length)
                lost = 1 - len(self.without_repeats(sample)) / max(len(sample), 1)
                if lost <= MOST_LOST:
                    return lost
                if not _repeats_itself(sample, length):
                    break  # these are copies, which a longer measure would only overlook
            validation = self.halved(validation)
            if is_given or not self.is_enough(validation):
                return None

    def passage_lengths(self, texts: list[str]) -> list[int]:
        if self.corpus.lines:  # with a very long template, examples are compared only as wholes
            return [*PASSAGE_LENGTHS, 2**31]
        # A passage must fit in a piece, or the piece's copies would go unseen.
        median = sorted(texts, key=len)[len(texts) // 2] if self.edges else "".join(texts)
        visible = len("".join(median.split()))
        return [length for length in PASSAGE_LENGTHS if length <= max(visible, PASSAGE_LENGTHS[0])]

    def passages_of(self, texts: list[str], sample: str, length: int) -> tuple[list[str], Passages]:
        """The validation text, and its passages that training must not see.

        Boilerplate stays in training, and is cut from running validation text. But if most of
        the validation text is that common, it is no boilerplate: the corpus has many copies.
        """
        hashes, _ = hash_passages("".join(texts), length)
        passages, in_sample = Passages(hashes, length), hash_passages(sample, length)[0]
        repeated, copies = np.unique(in_sample[passages.among(in_sample)], return_counts=True)
        if not (copies > MOST_COPIES).any():
            return texts, passages
        common = Passages(repeated[copies > MOST_COPIES], length)
        rest = list(filter(None, _cut_each(common, texts)))
        if 2 * sum(map(len, rest)) < sum(map(len, texts)):
            return texts, passages
        if self.corpus.lines:
            return texts, Passages(np.delete(hashes, common.among(hashes)), length)
        if not self.is_enough(rest):
            return texts, passages
        return rest, Passages(hash_passages("".join(rest), length)[0], length)

    def halved(self, texts: list[str]) -> list[str]:
        if len(texts) > 1:
            return texts[::2]
        half = texts[0][: len(texts[0]) // 2]
        return [_join(examples_in([half])) if self.corpus.lines else half.rsplit(" ", 1)[0]]

    def without_repeats(self, text: str, before: str = "", after: str = "") -> str:
        """Running text loses the repeated passages. An example is kept or left out whole."""
        if self.passages is None:
            return text
        if not self.corpus.lines:
            return self.passages.cut_from(text, before, after)
        examples = examples_in([text])
        starts, stops = self.passages.starts_in(text)
        ends = np.cumsum([len(example) + 1 for example in examples])
        owners = ends.searchsorted(starts, "right")
        repeats = np.bincount(owners[stops < ends[owners]], minlength=len(examples)).tolist()
        # A few passages match by chance where a template meets the first words after it.
        return _join(
            example
            for example, count in zip(examples, repeats, strict=True)
            if self.key_of(example) not in self.keys and count < min(50, len(example) / 4)
        )

    def training_text(self, index: int) -> str:
        start, stop = self.corpus.bounds(index)
        text = self.corpus.read(start, stop)
        if self.validation_share:
            text = _join(x for x in examples_in([text]) if not self.is_chosen(x))
        if self.corpus.lines or self.passages is None:
            return self.without_repeats(text)
        margin = 8 * self.passages.length  # bytes, which hold a passage in any script
        # The validation text itself is no repeat.
        before = "" if start in self.edges else self.corpus.read(start - margin, start)
        after = "" if stop in self.edges else self.corpus.read(stop, stop + margin)
        return self.without_repeats(text, before, after)

    def sample(self, size: int) -> list[str]:
        chosen = spread_over(self.training, size / self.corpus.piece_size)
        return [self.training_text(index) for index in chosen]

    def all_text(self) -> Iterator[str]:
        return chain(self.corpus.texts(), self.validation)


def _repeats_itself(text: str, length: int) -> bool:
    hashes, _ = hash_passages(text, length)
    return len(np.unique(hashes)) < (1 - TEMPLATED) * len(hashes)


def _cut_each(passages: Passages, texts: list[str]) -> Iterator[str]:
    padded = ["", *texts, ""]
    margin = 4 * passages.length
    for before, text, after in zip(padded, texts, padded[2:], strict=False):
        yield passages.cut_from(text, before[-margin:], after[:margin])


def _join(examples: Iterable[str]) -> str:
    return "".join(example + END for example in examples)
