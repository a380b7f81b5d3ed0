"""Data for a language model: running text, or one example a line."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from byhand.arrays import Array
from byhand.data import streams, vocabulary
from byhand.data.batches import BOUNDARY, count_labels, lengths_of, run_of, scoring_batches, windows
from byhand.data.corpus import END, examples_in, spread_over
from byhand.data.datasets.base import EvaluationSet, Evaluator, Heuristics, SizedDataset, rounded
from byhand.data.datasets.results import Results
from byhand.data.kinds import TextKind
from byhand.data.split import Split
from byhand.data.streams import Shards, ShardStream, Stream
from byhand.data.tokenizer import UNKNOWN, Tokenizer, Vocabulary
from byhand.errors import ByhandError, Notify
from byhand.options import TASK_OPTIONS, TrainOptions
from byhand.settings import refuse_given

MAX_DEFAULT_CONTEXT = 512  # for examples
PREVIEW_EXAMPLES, PREVIEW_CHARACTERS = 5, 500
COPIED_STRETCH = 40  # characters; shorter ones are often the same by chance
COPIED_SAMPLE = 600  # tokens
SCORED_PIECES = 128  # at a time, about a megabyte, so that memory is bounded
MAX_UNVALIDATED = 200_000  # bytes of training text that `eval` scores, for want of other text
MAX_SEARCHED = 200e6  # bytes of training text that are searched for copies


class TextDataset(SizedDataset):
    """Running text, with an end token between documents. It is cut into windows anywhere."""

    kind = "text"
    heuristics = Heuristics(
        shapes=[(2, 128), *Heuristics.shapes],
        vocabulary_for_text=2.4,
        vocabulary_growth=0.35,
    )
    even_batches = copies = True
    separate: ClassVar[bool] = False  # each example has its own start and end token
    may_be_copied: ClassVar[bool] = True  # the model can write such text, with no prompt
    reading_speed: ClassVar[int] = 1  # how quickly a model gets through the bytes

    def __init__(self, split: Split) -> None:
        self.split, self.corpus = split, split.corpus
        self.digest, self.size = split.digest, self.corpus.size
        self.files, self.skipped = self.corpus.files, self.corpus.skipped
        self.columns, self.has_validation = self.corpus.columns, bool(split.validation)

    def defaults(self, options: TrainOptions) -> TrainOptions:
        refuse_given(options, TASK_OPTIONS, "without --task")
        if options.encoder_layers or options.batch_tokens:
            raise ByhandError("--encoder-layers and --batch-tokens are for pairs. Add --target.")
        return TrainOptions()

    # Tokens

    def choose_vocabulary(self, options: TrainOptions, work: float) -> int | None:
        if options.tokenizer in (None, "bpe"):
            return options.vocabulary or self.bpe_size(work)
        if options.tokenizer == "word":
            usual = rounded(min(8 * math.sqrt(self.split.size), 8192 * work**0.3, 32768), 256)
            return options.vocabulary or usual
        refuse_given(options, ["vocabulary"], f"to --tokenizer {options.tokenizer}")
        return None

    def new_tokenizer(self, options: TrainOptions) -> Tokenizer:
        kind, size = options.tokenizer or "bpe", options.vocabulary or 0
        chosen: Vocabulary
        if kind == "bpe":
            texts = self.sample(256 * size * self.reading_speed)
            chosen = vocabulary.byte_pairs(texts, size, sentences=self.heuristics.encoder)
        elif kind == "word":
            chosen = vocabulary.common_words(self.sample(4 << 20), size)
        elif kind == "char":
            chosen = vocabulary.characters(self.alphabet())
        elif Path(kind).expanduser().is_file():
            chosen = vocabulary.from_file(Path(kind).expanduser(), options.encoding or "utf-8")
        else:
            raise ByhandError(f"--tokenizer must be bpe, char, word or a vocab.txt, not {kind}.")
        return self.finished(vocabulary.framed(chosen, self.separate, self.corpus.documents))

    def bpe_size(self, work: float) -> int:
        """More tokens put more text into each step, but each needs enough examples."""
        # Text in another script needs a token for each of its letters before it can afford words.
        letters = {x for text in self.split.sample(20_000) for x in text if not x.isascii()}
        for_text = self.heuristics.vocabulary_for_text * math.sqrt(self.split.size)
        for_work = self.heuristics.vocabulary_for_work * work**self.heuristics.vocabulary_growth
        size = min(max(vocabulary.BYTES + len(letters), for_text), max(512, for_work), 16384)
        return int(size) if size < 320 else rounded(size, 64)

    def sample(self, size: int) -> list[str]:
        """About so many bytes of the training text, with END between its parts."""
        return self.split.sample(size)

    def alphabet(self) -> Iterable[str]:
        """Texts that hold every character of the data."""
        return self.split.all_text()

    def adapt_tokenizer(self, tokenizer: Tokenizer, notify: Notify) -> Tokenizer:
        if tokenizer.framing.grows:
            tokenizer = vocabulary.grown(tokenizer, self.split.all_text(), notify, framing=True)
        if tokenizer.pretrained or tokenizer.framing.grows:
            return self.finished(tokenizer.reframed(lines=self.separate))
        chosen = tokenizer.vocabulary
        if tokenizer.kind == "char":
            chosen = vocabulary.characters(self.alphabet(), chosen.tokens)
            if added := len(chosen.ids) - len(tokenizer):
                notify(f"Added {added:,} new characters to the vocabulary.")
        framed = vocabulary.framed(chosen, self.separate, self.corpus.documents)
        return self.finished(framed.reframed(chat=tokenizer.chat))

    def finished(self, tokenizer: Tokenizer) -> Tokenizer:
        """With what this kind of data adds to the framing. Only labels keep a model's labels."""
        return tokenizer.reframed(labels=None)

    @classmethod
    def tokenize(cls, texts: Sequence[str], tokenizer: Tokenizer, unknown: Counter[str]) -> Array:
        """One run of ids for pieces of a corpus."""
        pieces = [text.split(END) for text in texts]
        parts = [part for piece in pieces for part in piece]
        rows = iter(_encode(parts, tokenizer, unknown))
        runs = [[tokenizer.start]]
        for piece in pieces:
            runs.append(next(rows))
            for _ in piece[1:]:
                runs += [[tokenizer.end], next(rows)]
        return np.fromiter(chain.from_iterable(runs), np.int32)

    def encode(self, tokenizer: Tokenizer, seed: int) -> None:
        tokenize = type(self).tokenize  # the shards must not refer back to the dataset

        def training_ids(texts: list[str]) -> Array:
            unknown: Counter[str] = Counter()
            ids = tokenize(texts, tokenizer, unknown)
            if unknown and UNKNOWN not in tokenizer.ids:
                raise ByhandError(
                    f"{tokenizer.describe(unknown)} Take them out of the text, or "
                    f"start a new model, with them or {UNKNOWN} in its vocab.txt."
                )
            return ids

        self.tokenizer, self.seed = tokenizer, seed
        self.shards = Shards(self.split, training_ids, streams.SHARD * self.reading_speed, seed)
        shards = (self.shards[index] for index in range(len(self.shards)))
        if (ids := next((ids for ids in shards if len(ids) > 1), None)) is None:
            raise ByhandError("The text holds nothing to train on.")
        bounds = self.bounds(ids, len(ids))
        self.lengths, self.labels = lengths_of(bounds), count_labels(ids, bounds) * len(self.shards)
        self.tokens = int(self.lengths[:, -1].sum()) * len(self.shards)
        self.tokens_per_label = float(self.lengths.sum() / self.lengths[:, -1].sum())
        self.tokens_per_character = self.tokens / self.split.size
        self.validation_characters = sum(map(len, self.split.validation))

    # Batches

    def choose_context(self, asked: int | None, work: float, notify: Notify) -> int:
        usual = 128 if work < 60 else 256
        if work < 3 or self.tokens < 100_000:
            usual = 64
        context = asked or usual
        room = self.tokens if asked else max(self.tokens // 4, min(self.tokens, 8))
        if context > room:
            notify(
                f"The text has only {self.tokens:,} tokens, "
                f"so the context is {room}, not {context}."
            )
        return min(context, room)

    @classmethod
    def bounds(cls, ids: Array, context: int) -> Array:
        """[sequences, 2]: where each starts and stops, so that every token is predicted once."""
        return windows(np.array([len(ids)]), context)

    def sequences(self, context: int, visit: int, random: Generator) -> tuple[Array, Array]:
        """The ids of a visit to a shard, and the bounds of the sequences to train on.

        In running text, windows begin somewhere else in each epoch, and all have the full length.
        """
        ids = self.shards[visit % len(self.shards)]
        if self.corpus.lines or (last := len(ids) - context - 1) < 0:
            return ids, self.bounds(ids, context)
        starts = np.arange(-random.integers(context), last + context, context)
        return ids, starts.clip(0, last)[:, None] + [0, context + 1]

    def batches(self, context: int, batch_size: int, batch_tokens: int) -> Stream:
        count_tokens = self.heuristics.encoder
        size = batch_tokens if count_tokens else batch_size
        return ShardStream(partial(self.sequences, context), size, self.seed, count_tokens)

    # Evaluation

    @classmethod
    def evaluation_set(
        cls, texts: Sequence[str], tokenizer: Tokenizer, context: int
    ) -> EvaluationSet:
        unknown: Counter[str] = Counter()
        ids, characters = cls.tokenize(texts, tokenizer, unknown), sum(map(len, texts))
        if UNKNOWN not in tokenizer.ids:  # what is left out is not predicted either
            characters -= sum(len(piece) * count for piece, count in unknown.items())
        return EvaluationSet(scoring_batches(ids, cls.bounds(ids, context)), characters, unknown)

    def validation_sets(self, context: int, characters: int) -> dict[str, EvaluationSet]:
        texts = self.split.validation or self.split.sample(20_000)
        if characters and (share := characters / sum(map(len, texts))) < 1:
            count, some = characters / 1000, list[str]()
            while sum(map(len, some)) < characters / 2:  # the last piece may be a single character
                some, count = [texts[n] for n in spread_over(range(len(texts)), count)], 2 * count
            texts = some
            share = max(share, characters / sum(map(len, texts)))
            texts = [self.shortened(text, max(1, int(share * len(text)))) for text in texts]
        found = self.evaluation_set(texts, self.tokenizer, context)
        if not found.tokens:
            raise ByhandError("Nothing in the validation data fits the vocabulary and the context.")
        self.validated = found.rows  # for metrics and samples
        return {"held_back_loss" if self.has_validation else "corpus_loss": found}

    def shortened(self, text: str, characters: int) -> str:
        return text[:characters]

    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        return [model.generate(seed, tokens)]

    def preview(self) -> list[str]:
        parts = filter(None, "".join(islice(self.corpus.texts(), 50)).split(END))
        return list(map(self.shown, islice(parts, PREVIEW_EXAMPLES)))

    def shown(self, text: str) -> str:
        (ids,) = _encode([text[:PREVIEW_CHARACTERS]], self.tokenizer, Counter())
        return self.tokenizer.vocabulary.decode(ids, keep_special=True)

    @classmethod
    def score(cls, model: Evaluator, texts: Iterable[str]) -> Results:
        """`eval`, on the pieces of a corpus."""
        tokenizer, context = model.kind.tokenizer, model.context
        waiting = iter(texts)
        shards = iter(lambda: list(islice(waiting, SCORED_PIECES)), [])
        return model.loss(cls.evaluation_set(shard, tokenizer, context) for shard in shards)

    def evaluate(self, model: Evaluator) -> Results:
        if not self.has_validation:
            return self.score(model, self.split.sample(MAX_UNVALIDATED)) | {"held_back": False}
        return self.score(model, self.split.validation) | self.copying(model)

    def copying(self, model: Evaluator) -> Results:
        """How much of what the model writes occurs word for word in the training text."""
        if not self.may_be_copied or self.split.size > MAX_SEARCHED:
            return {}
        units, name = self.sampled_units(model)
        if not units:
            return {}
        unseen, tail = set(units), END
        for index in self.split.training:
            text = tail + self.split.training_text(index)
            unseen, tail = {unit for unit in unseen if unit not in text}, text[-COPIED_STRETCH:]
        copied = sum(unit not in unseen for unit in units)
        return {"copied": copied / len(units), "copied_of": f"{len(units)} {name}"}

    def sampled_units(self, model: Evaluator) -> tuple[list[str], str]:
        texts = [model.generate(seed, COPIED_SAMPLE // 3) for seed in range(3)]
        size = COPIED_STRETCH
        units = [text[n : n + size] for text in texts for n in range(0, len(text) - size + 1, size)]
        return units, f"stretches of {size} characters"


class LinesDataset(TextDataset):
    """Separate examples, such as names, each between a start and an end token."""

    kind = "lines"
    heuristics = Heuristics()
    even_batches, copies, separate = False, False, True
    short_example: ClassVar[int] = 24  # bytes
    if_too_long: ClassVar[str] = "examples are cut in parts"

    def bpe_size(self, work: float) -> int:
        """Names and words are best spelt out, and can then be prompted by any start."""
        if self.corpus.size < self.short_example * self.corpus.documents:
            return vocabulary.BYTES
        return super().bpe_size(work)

    @classmethod
    def tokenize(cls, texts: Sequence[str], tokenizer: Tokenizer, unknown: Counter[str]) -> Array:
        kind, rows = TextKind(tokenizer), _encode(examples_in(texts), tokenizer, unknown)
        return run_of(map(kind.whole, rows))

    def choose_context(self, asked: int | None, work: float, notify: Notify) -> int:
        # The first shard may lack the longest example, and a translator will meet longer ones.
        margin = 1.5 if len(self.shards) > 1 or self.heuristics.encoder else 1
        return asked or min(rounded(self.lengths.max() * margin + 8, 16), MAX_DEFAULT_CONTEXT)

    def check_context(self, context: int, notify: Notify) -> None:
        if longer := int((self.lengths.max(1) > context).sum()):
            among = f"{'the' if len(self.shards) == 1 else 'the first'} {len(self.lengths):,}"
            notify(
                f"{longer:,} of {among} {self.if_too_long}, "
                f"because they are longer than the context of {context}."
            )

    @classmethod
    def bounds(cls, ids: Array, context: int) -> Array:
        """A long example takes several windows. One with nothing to learn in it is left out."""
        ends = np.flatnonzero(ids == BOUNDARY)
        bounds = windows(np.stack([ends, ends + 1], axis=1).ravel(), context)
        learned = np.cumsum(ids >= 0)
        kept: Array = bounds[learned[bounds[:, 1] - 1] > learned[bounds[:, 0]]]
        return kept

    def shortened(self, text: str, characters: int) -> str:
        return text[: text.find(END, characters) + 1 or None]

    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        return [model.generate(4 * seed + n, tokens // 2) for n in range(4)]

    def sampled_units(self, model: Evaluator) -> tuple[list[str], str]:
        count = max(5, min(100, 2 * COPIED_SAMPLE // model.context))
        texts = (model.generate(seed, model.context) for seed in range(count))
        return [END + text + END for text in texts if text], "examples"


def _encode(texts: Sequence[str], tokenizer: Tokenizer, unknown: Counter[str]) -> list[list[int]]:
    """For a chat model, the reader has marked which special tokens are meant as such."""
    if tokenizer.chat:
        return tokenizer.vocabulary.encode_marked(texts, unknown)
    return tokenizer.encode_all(texts, unknown)
