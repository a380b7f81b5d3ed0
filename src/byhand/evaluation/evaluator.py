"""The measurements that a `Dataset` may ask of a model, in training and in `eval` alike."""

import operator
from collections.abc import Callable, Iterable, Sequence

from byhand.data.chat import Messages
from byhand.data.datasets.base import EvaluationSet, Rows
from byhand.data.datasets.results import Results
from byhand.data.kinds import TaskKind
from byhand.errors import ByhandError, Notify
from byhand.evaluation import accuracy
from byhand.evaluation.bleu import TranslationMetrics
from byhand.evaluation.confusion import confusion
from byhand.evaluation.loss import mean_loss
from byhand.generation.answering import answers
from byhand.generation.beam import Search
from byhand.generation.classify import ids_to_classify, log_probabilities
from byhand.generation.generate import continuation
from byhand.generation.options import GenerateOptions
from byhand.generation.predictor import Predictor
from byhand.generation.translate import Translation, Translator
from byhand.options import EvalOptions
from byhand.settings import narrowed

Translate = Callable[[Predictor, Sequence[str], Search], Iterable[list[Translation]]]


class ModelEvaluator:
    def __init__(
        self, model: Predictor, options: EvalOptions, translate: Translate, notify: Notify
    ) -> None:
        if (options.window or 0) > model.config.context:
            raise ByhandError(
                f"--window can be at most the model's context, {model.config.context:,}."
            )
        self.model, self.options, self.translations, self.notify = model, options, translate, notify
        self.kind, self.context = model.kind, options.window or model.config.context
        self.search = narrowed(Search, options)
        # Each has read its references once.
        self.scorers: dict[tuple[str, ...], TranslationMetrics] = {}

    @classmethod
    def for_training(cls, model: Predictor) -> "ModelEvaluator":
        """It decodes greedily, and says nothing."""

        def translate(
            model: Predictor, sources: Sequence[str], search: Search
        ) -> list[list[Translation]]:
            # A young model rambles, and its long outputs would take much memory beside training's.
            return Translator(model, search, at_once=96).translate(sources)

        return cls(model, EvalOptions(beam=1), translate, lambda message: None)

    def loss(self, parts: Iterable[EvaluationSet]) -> Results:
        return mean_loss(self.model, parts, self.notify)

    def generate(self, seed: int, max_tokens: int) -> str:
        return "".join(
            continuation(self.model, "", GenerateOptions(seed=seed, max_tokens=max_tokens))
        )

    def reply(self, messages: Messages, max_tokens: int) -> str:
        options = GenerateOptions(temperature=0, max_tokens=max_tokens)
        try:
            return "".join(continuation(self.model, messages, options))
        except ByhandError as error:  # a closed vocabulary may lack a word of the prompt
            return f"({error})"

    def answers(self, prompts: Sequence[str]) -> list[str]:
        if self.kind.searches:
            return [best.text for best, *_ in self.translations(self.model, prompts, self.search)]
        return answers(self.model, prompts, self.notify)

    def metrics(self, pairs: Rows, by_facet: bool = True) -> Results:
        """How good the model's answers to some prompts are, by the measures of its kind."""
        prompts, right = zip(*pairs, strict=True)
        if self.kind.labels:
            rows = ids_to_classify(self.model, prompts, self.notify)
            return confusion(list(self.kind.labels), log_probabilities(self.model, rows), right)
        found = self.answers(prompts)
        results: Results = {"accuracy": sum(map(operator.eq, found, right)) / len(pairs)}
        if isinstance(self.kind, TaskKind):
            results["examples"] = len(pairs)
            if by_facet:
                results |= accuracy.breakdown(self.kind.task, pairs, found)
            return results
        if right not in self.scorers:
            lowercase = bool(self.options.lowercase)
            self.scorers[right] = TranslationMetrics(right, self.options.tokenize, lowercase)
        results |= {"sentences": len(pairs), "beam": self.search.beam}
        return self.scorers[right].scores(found) | results
