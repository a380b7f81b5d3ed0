"""Sentence pairs, for a translator."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

from numpy.random import Generator

from byhand.arrays import Array
from byhand.data.batches import bounds_in, lengths_of, run_of, scoring_batches
from byhand.data.corpus import BETWEEN, END, pairs_in
from byhand.data.datasets.base import EvaluationSet, Evaluator, Heuristics, Metrics, with_answers
from byhand.data.datasets.results import Results
from byhand.data.datasets.text import LinesDataset
from byhand.data.kinds import TranslatorKind
from byhand.data.sentences import are_sentences
from byhand.data.split import Split
from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError, Notify
from byhand.options import TASK_OPTIONS, TrainOptions
from byhand.settings import refuse_given

# A design that transformers and CTranslate2 both have a class for.
TRANSLATOR = TrainOptions(
    norm="layer",
    norm_epsilon=1e-5,
    positions="sinusoidal",
    scale_embedding=True,
    activation="relu",
    label_smoothing=0.1,
    average=0.05,
)


class PairsDataset(LinesDataset):
    kind = "pairs"
    may_be_copied = False
    reading_speed = 4
    short_example = 48
    if_too_long = "pairs are left out"
    # A translator gains more from depth than from width, and from having whole words as tokens.
    heuristics = Heuristics(
        shapes=[
            *[(1, 64), (2, 64), (3, 64), (3, 96), (4, 96), (4, 128), (5, 160), (6, 192)],
            *[(6, 256), (6, 384), (6, 512)],
        ],
        encoder=True,
        feed_forward_ratio=2,
        layer_size=3 * 4 + 2 * 2 * 2,
        capacity=1200,
        vocabulary_for_text=5,
        vocabulary_for_work=4096,
        batch_growth=0.2,
        muon_lr=0.012,
        decay_per_epoch=0.25,
        dropout=[(3, 0.0), (12, 0.08), (50, 0.17), (150, 0.25)],
        min_steps=600,
        max_epochs=200,
        validation_cost=60,
        min_eval_every=100,
    )

    def __init__(self, split: Split) -> None:
        super().__init__(split)
        self.too_long: dict[int, int] = {}  # the pairs in each shard that has been read

    def defaults(self, options: TrainOptions) -> TrainOptions:
        refuse_given(options, TASK_OPTIONS, "without --task")
        if 0 in (options.encoder_layers, options.batch_tokens):
            raise ByhandError(
                "A translator needs --encoder-layers and --batch-tokens of at least 1."
            )
        return TRANSLATOR

    def sample(self, size: int) -> list[str]:
        return [text.replace(BETWEEN, END) for text in super().sample(size)]

    def finished(self, tokenizer: Tokenizer) -> Tokenizer:
        """A model that learns from single sentences is given one sentence at a time."""
        sources = (source for source, _ in pairs_in(self.split.sample(100_000)))
        return super().finished(tokenizer).reframed(by_sentence=are_sentences(sources))

    @classmethod
    def tokenize(cls, texts: Sequence[str], tokenizer: Tokenizer, unknown: Counter[str]) -> Array:
        return run_of(TranslatorKind(tokenizer).examples(pairs_in(texts), unknown))

    def check_context(self, context: int, notify: Notify) -> None:
        if self.lengths.max(1).min() > context:
            raise ByhandError(f"Every pair is longer than {context} tokens. Raise --context.")
        super().check_context(context, notify)

    @classmethod
    def bounds(cls, ids: Array, context: int) -> Array:
        """[pairs, 4]: where each source and its target start and stop. No pair is cut."""
        return bounds_in(ids, has_sources=True)

    def sequences(self, context: int, visit: int, random: Generator) -> tuple[Array, Array]:
        ids, bounds = super().sequences(context, visit, random)
        fits = lengths_of(bounds).max(1, initial=0) <= context
        self.too_long[visit % len(self.shards)] = int((~fits).sum())
        self.left_out = sum(self.too_long.values())
        return ids, bounds[fits]

    @classmethod
    def evaluation_set(
        cls, texts: Sequence[str], tokenizer: Tokenizer, context: int
    ) -> EvaluationSet:
        unknown: Counter[str] = Counter()
        ids = cls.tokenize(texts, tokenizer, unknown)
        bounds = cls.bounds(ids, context)
        fits = lengths_of(bounds).max(1) <= context
        pairs = list(compress(pairs_in(texts), fits))
        characters = sum(len(target) + 1 for _, target in pairs)
        return EvaluationSet(scoring_batches(ids, bounds[fits]), characters, unknown, pairs)

    def metrics(self, model: Evaluator, trained: bool) -> Metrics:
        if not trained:  # its translations would run to the limit of length, for a score of 0
            return {}
        quality = model.metrics(self.validated)
        return {"bleu": quality["bleu"], "chrf": quality["chrf"]}

    def merit(self, metrics: Metrics) -> float:
        """A translator's validation loss can rise while its translations still improve."""
        return metrics.get("chrf", -1)

    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        return with_answers(model, [source for source, _ in self.validated[:2]])

    def shown(self, text: str) -> str:
        source, target = map(super().shown, text.split(BETWEEN))
        return f"{source.strip()} → {target.strip()}"

    @classmethod
    def score(cls, model: Evaluator, texts: Iterable[str]) -> Results:
        texts = list(texts)
        quality = model.metrics(pairs_in(texts))
        if model.kind.prompt_tokenizer is not model.kind.tokenizer:
            return quality  # one run of ids cannot hold two vocabularies
        return super().score(model, texts) | quality
