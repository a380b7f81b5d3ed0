"""A task's prompts and answers. Only the answers are scored."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from byhand.arrays import Array, Batch
from byhand.data import vocabulary
from byhand.data.batches import batch_at, count_labels, lengths_of, packed_examples, scoring_batches
from byhand.data.corpus import pairs_in
from byhand.data.datasets.base import EvaluationSet, Evaluator, Heuristics, Metrics, SizedDataset
from byhand.data.datasets.results import Results
from byhand.data.kinds import UNLIMITED, TaskKind
from byhand.data.reading import ReadOptions, read_corpus
from byhand.data.streams import ShuffledStream, Stream
from byhand.data.tasks import examples
from byhand.data.tasks.examples import Pair, TaskSource
from byhand.data.tasks.rules import Modular, Task, task_named
from byhand.data.tokenizer import SPECIAL, Framing, Tokenizer
from byhand.errors import ByhandError, Notify
from byhand.options import TrainOptions
from byhand.settings import overridden, refuse_given

MEASURED = 1000  # examples of each kind, seen and unseen, during training
MAX_SEEN = 10_000  # that `eval` asks again

USUAL = TrainOptions(layers=2, width=64, weight_decay=0.1, dropout=0.0, batch=128, eval_every=50)
# Weight decay keeps simplifying a model that has memorised, until the rule is cheaper.
GROKKING = replace(
    USUAL, layers=1, width=128, batch=1024, positions="learned", weight_decay=0.15, eval_every=20
)


class TaskDataset(SizedDataset):
    """Of the unseen examples, some choose the checkpoint, and `eval` asks the others."""

    kind = "task"
    task: Task
    # A model can find the rule long after it has memorised the examples.
    heuristics = Heuristics(min_steps=1200, max_epochs=300)

    def __init__(
        self,
        options: TrainOptions,
        source: TaskSource | None,
        notify: Notify,
        test_set: bool = True,
    ) -> None:
        """`source` is the function or the iterable, if the task was given in Python."""
        self.task, self.encoder = task_named(options), bool(options.encoder_layers)
        name, seed = options.task or "", options.seed or 0
        sizes = options.examples, options.share, seed
        if self.task.name == "own" and not examples.runs_code(name):
            corpus = read_corpus([name], overridden(ReadOptions(kind="pairs"), options), notify)
            self.files, self.columns = corpus.files, corpus.columns
            pairs = pairs_in(corpus.texts())
            drawn = examples.of_own(pairs, *sizes, endless=False)
        else:
            refuse_given(
                options, ("encoding", "columns", "delimiter"), "to a task that is no table"
            )
            if self.task.name == "own":
                source = examples.function_in(Path(name).expanduser()) if source is None else source
                drawn = examples.of_own(examples.generated(source, seed), *sizes, endless=True)
            else:
                drawn = examples.of_rule(self.task, *sizes)
        self.seen, self.unseen = drawn
        self.digest, self.size = hashlib.sha256(repr(drawn).encode()).hexdigest(), len(self.seen)
        most = max(1, len(self.unseen) // 2) if test_set else len(self.unseen)
        self.validation = self.unseen[: min(most, MEASURED)]
        self.test = self.unseen[len(self.validation) :] or self.validation

    def defaults(self, options: TrainOptions) -> TrainOptions:
        of_text = (
            "target",
            "val",
            "val_target",
            "field",
            "lines",
            "labels",
            "tokenizer",
            "vocabulary",
        )
        of_runs = "from_model", "preset", "batch_tokens", "window", "eval_size"
        refuse_given(options, (*of_text, *of_runs), "to a task")
        usual = GROKKING if isinstance(self.task, Modular) else USUAL
        return replace(
            usual,
            batch=min(usual.batch or 1, len(self.seen)),
            heads=None if options.width else 4,
            lr=0.01 if options.optimizer in (None, "muon") else None,
        )

    def new_tokenizer(self, options: TrainOptions) -> Tokenizer:
        task = self.task
        if isinstance(task, Modular):
            numbers = map(str, range(task.size))
            return Tokenizer(vocabulary.words([*SPECIAL, "=", *numbers]), Framing(lines=True))
        pairs = [*self.seen, *self.unseen] if task.name == "own" else self.unseen[:1]
        texts = [task.spell(prompt) + task.spell_answer(answer) for prompt, answer in pairs]
        return Tokenizer(vocabulary.characters([*texts, task.symbols]), Framing(lines=True))

    def encode(self, tokenizer: Tokenizer, seed: int) -> None:
        self.tokenizer, self.seed = tokenizer, seed
        self.ids, self.bounds = self.packed(self.seen, tokenizer)
        lengths = lengths_of(self.bounds)
        self.lengths = lengths.sum(1, keepdims=True) // lengths.shape[1]  # the mean of the stacks
        self.tokens, self.labels = int(lengths.sum()), count_labels(self.ids, self.bounds)

    def packed(self, pairs: Sequence[Pair], tokenizer: Tokenizer) -> tuple[Array, Array]:
        """One run of ids, and its bounds."""
        kind = TaskKind(tokenizer, UNLIMITED, self.task, self.encoder)
        return packed_examples(list(kind.examples(pairs, Counter())))

    def evaluation_set(self, pairs: Sequence[Pair], tokenizer: Tokenizer) -> EvaluationSet:
        characters = sum(len(answer) + 1 for _, answer in pairs)
        return EvaluationSet(scoring_batches(*self.packed(pairs, tokenizer)), characters)

    def choose_context(self, asked: int | None, work: float, notify: Notify) -> int:
        _, unseen = self.packed(self.unseen, self.tokenizer)
        needed = int(max(lengths_of(self.bounds).max(), lengths_of(unseen).max()))
        if asked and asked < needed:
            raise ByhandError(f"The task's longest example needs a --context of at least {needed}.")
        return asked or needed + 8

    def batches(self, context: int, batch_size: int, batch_tokens: int) -> Stream:
        def batch(indices: Array) -> Batch:
            return batch_at(self.ids, self.bounds[indices])

        return ShuffledStream(batch, len(self.seen), batch_size, self.seed)

    def validation_sets(self, context: int, characters: int) -> dict[str, EvaluationSet]:
        return {"held_back_loss": self.evaluation_set(self.validation, self.tokenizer)}

    def metrics(self, model: Evaluator, trained: bool) -> Metrics:
        return {
            "seen_accuracy": model.metrics(self.seen[:MEASURED], by_facet=False)["accuracy"],
            "unseen_accuracy": model.metrics(self.validation, by_facet=False)["accuracy"],
        }

    def merit(self, metrics: Metrics) -> float:
        return metrics.get("seen_accuracy", 0) + metrics.get("unseen_accuracy", 0)

    def is_solved(self, history: Sequence[Metrics]) -> bool:
        return all(self.merit(metrics) == 2 for metrics in history[-3:])

    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        lines = []
        for side, pairs in (("seen  ", self.seen[:2]), ("unseen", self.validation[:2])):
            answers = model.answers([prompt for prompt, _ in pairs])
            for (prompt, right), answer in zip(pairs, answers, strict=True):
                mark = "✓" if answer == right else f"✗ {right}"
                lines.append(f"{side}  {prompt} {answer}  {mark}")
        return lines

    def preview(self) -> list[str]:
        spelt = ((self.task.spell(a), self.task.spell_answer(b)) for a, b in self.seen[:5])
        return [f"{prompt.strip()} → {answer}" for prompt, answer in spelt]

    def evaluate(self, model: Evaluator) -> Results:
        results = model.metrics(self.test)
        seen = model.metrics(self.seen[:MAX_SEEN], by_facet=False)
        results |= {
            "unseen_accuracy": results["accuracy"],
            "seen_accuracy": seen["accuracy"],
            "seen_examples": seen["examples"],
            "verdict": verdict(seen["accuracy"], results["accuracy"]),
        }
        if longer := examples.longer_ones(self.task):
            size = self.task.size + 1
            named: Results = (
                {"digits": size} if self.task.size_flag == "digits" else {"length": size}
            )
            results["longer"] = named | model.metrics(longer)
        return results | model.loss([self.evaluation_set(self.test, model.kind.tokenizer)])


def verdict(seen: float, unseen: float) -> str:
    if unseen >= 0.95:
        return "It has learned the rule: it is right on examples that it never saw."
    if seen >= 0.9 and unseen < seen / 2:
        return "It has memorised its examples, and not learned the rule. It needs more --examples."
    if seen - unseen > 0.1:
        return (
            "It has learned part of the rule, and memorised the rest. More --examples would help."
        )
    return "It has not mastered even its own examples. Give it more --time, or a larger model."
