"""The kinds of model: how each frames an example as tokens, and what it can do.

Training, generating, scoring and explaining all ask the model's `Kind`, so an example has the
same tokens in each. Only `kind_of` chooses among them.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from byhand.arrays import IGNORED, Array, Batch, Tokens
from byhand.data.batches import Example, batch_at, only_read, packed_examples
from byhand.data.chat import Chat, Messages, parts_of
from byhand.data.tasks.rules import Task
from byhand.data.tokenizer import Tokenizer, Unknown, clean
from byhand.errors import ByhandError, suggestion

Prompt: TypeAlias = str | Messages
# To "predict" takes an output layer, and to "decode" is to go on token by token. To "generate" is
# to "write" a text, or else to give the one answer.
Use = Literal["predict", "decode", "generate", "write", "translate", "classify"]

ALL_BUT_PREDICT: list[Use] = ["decode", "generate", "write", "translate", "classify"]
UNLIMITED = sys.maxsize  # the context, for training, which cuts long examples by itself
NO_LABELS = "has no labels. Train one on a table of texts and labels."
NO_TRANSLATOR = "is a language model. Use generate."
NO_WRITER = "gives answers, and writes no text."
NO_START = (
    "has no start token, so its decoder cannot begin a translation. "
    "Name one in its vocabulary, or explain a text together with its --target."
)
NEEDS_TARGETS = "A translator, a classifier, an encoder or a model of a task needs targets."


class Start(NamedTuple):
    """What a model reads before the first token of its answer."""

    ids: list[int]
    source: list[int] | None = None  # for the encoder
    space_owed: bool = False  # the first token must begin with a space, which the text leaves out

    @property
    def prompt(self) -> list[int]:
        """The prompt's own ids, whichever stack reads them."""
        return self.ids if self.source is None else self.source


class Frame(NamedTuple):
    """How a prompt becomes ids. An export's tokenizer is given the same steps."""

    before: list[int]
    after: list[int]
    one_line: bool = False  # it is stripped, and each line break becomes a space
    space: bool = False  # in front, so that its first word is spelt like any other

    def applied(
        self, tokenizer: Tokenizer, texts: Sequence[str], unknown: Unknown
    ) -> list[list[int]]:
        if self.one_line:
            texts = [tokenizer.cleaned(text).strip().replace("\n", " ") for text in texts]
        if self.space:
            texts = [text and f" {text}" for text in texts]
        return [self.before + ids + self.after for ids in tokenizer.encode_all(texts, unknown)]


class Explained(NamedTuple):
    batch: Batch
    asking: int  # the row that predicts the target's first token, or else the last


class Kind(ABC):
    name: ClassVar[str]
    command: ClassVar[str] = "generate"  # that puts such a model to use
    refusals: Mapping[Use, str]  # each follows the model's name
    data: str  # what it learns from, in words
    corpus: Literal["text", "lines", "pairs"] = "pairs"  # how files are read for it
    searches: ClassVar[bool] = False  # its answer is found by beam search, sentence by sentence

    def __init__(self, tokenizer: Tokenizer, context: int = UNLIMITED) -> None:
        self.tokenizer, self.context = tokenizer, context
        self.prompt_tokenizer = tokenizer  # but a translator's sources may have their own
        self.opening = [tokenizer.start] if tokenizer.opens else []
        self.frame = Frame(self.opening, [])
        self.labels: dict[str, int] = {}  # if the answer is one of a few tokens: names and ids

    def refusal(self, use: Use) -> str | None:
        return self.refusals.get(use)

    def encode(self, text: str) -> list[int]:
        """The ids of a text on the decoder's side, as it is typed."""
        return self.opening + self.tokenizer.encode(text)

    def read(self, prompt: Prompt) -> list[int]:
        """The ids that the decoder reads in a single pass over a text or a conversation."""
        return self.encode(prompt) if isinstance(prompt, str) else self.start(prompt).ids

    @abstractmethod
    def start(self, prompt: Prompt) -> Start: ...

    def starts(self, prompts: Sequence[str], unknown: Unknown = None) -> list[Start]:
        return list(map(self.start, prompts))

    @abstractmethod
    def targets(self, prompt: Prompt, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, if it were the answer to the prompt."""

    @abstractmethod
    def batch(self, prompts: Sequence[Prompt], targets: Sequence[str] | None) -> Batch:
        """With targets, only those are scored."""

    def to_explain(self, prompt: Prompt, target: str | None, ids: list[int] | None) -> Explained:
        """One example. `ids` are the decoder's exact tokens, for a kind that can take any."""
        batch = self.batch([prompt], [target or ""])
        return Explained(batch, int((batch.labels != IGNORED).argmax()))

    def packed(self, ids: list[int]) -> Tokens:
        if not 0 < len(ids) <= self.context:
            raise ByhandError(
                f"The model reads 1 to {self.context} tokens at once, not {len(ids):,}."
            )
        return Tokens.pack([ids])

    def batch_of(self, examples: Sequence[Example]) -> Batch:
        """As in training, but an example that is longer than the context is refused."""
        for example in examples:
            if len(example.ids) < 2:
                raise ByhandError("Each text of a batch needs a token to read and one to predict.")
            self.packed(example.ids[:-1])
            if example.source is not None:
                self.packed(example.source)
        return batch_at(*packed_examples(examples))

    def among_answers(self, logits: Array) -> Array:
        """The logits, with −∞ for each token that cannot be part of an answer."""
        return logits

    def answer_text(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids).strip()

    def answer_label(self, id: int) -> str:
        """A token of an answer, as text to show."""
        return self.tokenizer.label(id)

    def shown_before(self, prompt: str) -> str:
        """What is printed before the answer."""
        return prompt

    def solve(self, prompt: str) -> str | None:
        """The right answer, if there is a rule for it."""
        return None

    def draw(self, random: Random, count: int) -> list[str]:
        """Some prompts, if there is a rule for them."""
        return []


class TextKind(Kind):
    """A language model: of running text, or of lines that each have a start and an end token."""

    name = "text"
    refusals: Mapping[Use, str] = {"translate": NO_TRANSLATOR, "classify": NO_LABELS}

    def __init__(self, tokenizer: Tokenizer, context: int = UNLIMITED) -> None:
        super().__init__(tokenizer, context)
        self.closing = tokenizer.closing if tokenizer.lines else []
        self.corpus = "lines" if tokenizer.lines else "text"
        self.data = "one example a line" if tokenizer.lines else "running text"

    def start(self, prompt: Prompt) -> Start:
        text = plain_text(prompt)
        space_owed = self.owes_space(text)
        ids = self.encode(text[:-1] if space_owed else text)
        if not ids and self.tokenizer.start < 0:
            raise ByhandError("The model has no start token, so give it a prompt to go on from.")
        return Start(ids or [self.tokenizer.start], space_owed=space_owed)

    def owes_space(self, prompt: str) -> bool:
        """Token healing. A byte-pair token holds the space before its word, so the model has hardly
        seen a lone space before a word. A last space is taken back, for the next token to supply.
        """
        return prompt.endswith(" ") and any(self.tokenizer.begins_with_space)

    def targets(self, prompt: Prompt, texts: Sequence[str]) -> list[list[int]]:
        """Each text has the tokens that it has after the prompt, whose last space goes with it."""
        prompt = plain_text(prompt)
        if self.owes_space(prompt):
            prompt, texts = prompt[:-1], [text and f" {text}" for text in texts]
        before, found = self.encode(prompt), []
        gap = " " if self.tokenizer.kind == "word" else ""  # or two words would become one
        for text in texts:
            both = self.encode(prompt + gap + text)
            divides = both[: len(before)] == before  # or else a token lies across the join
            found.append(both[len(before) :] if divides else self.tokenizer.encode(text))
        return found

    def whole(self, ids: list[int]) -> Example:
        """A text of which every token is learned."""
        return Example(self.opening + ids + self.closing)

    def example(self, prompt: Prompt, target: str | None) -> Example:
        if target is None:
            return self.whole(self.tokenizer.encode(plain_text(prompt)))
        (ids,) = self.targets(prompt, [target])
        return Example(only_read(self.start(prompt).ids) + ids + self.closing)

    def batch(self, prompts: Sequence[Prompt], targets: Sequence[str] | None) -> Batch:
        wanted: Sequence[str | None] = targets or [None for _ in prompts]
        return self.batch_of(list(map(self.example, prompts, wanted)))

    def to_explain(self, prompt: Prompt, target: str | None, ids: list[int] | None) -> Explained:
        """Each token's label is the next one. Only a whole example has a label for its last."""
        before, after = self.read(prompt), []
        if target or not (before or ids):
            before, (after,) = self.start(prompt).ids, self.targets(prompt, [target or ""])
        inputs = self.packed(ids or before + after)
        last = len(inputs.ids) - 1
        asking = min(len(before) - 1, last) if target else last
        return Explained(_shifted(inputs, [] if target is None else self.closing), asking)


class ChatKind(TextKind):
    """A language model with a chat template. It takes conversations, as well as plain text."""

    name = "chat"

    def start(self, prompt: Prompt) -> Start:
        if isinstance(prompt, str):
            return super().start(prompt)
        return Start(Chat(self.tokenizer).prompt_ids(prompt) or [self.tokenizer.start])

    def targets(self, prompt: Prompt, texts: Sequence[str]) -> list[list[int]]:
        if isinstance(prompt, str):
            return super().targets(prompt, texts)
        return [ids[:-1] for ids in self.replies(prompt, texts)]

    def example(self, prompt: Prompt, target: str | None) -> Example:
        if isinstance(prompt, str):
            return super().example(prompt, target)
        if target is not None:
            return Example(only_read(self.start(prompt).ids) + self.replies(prompt, [target])[0])
        if not (marked := Chat(self.tokenizer).marked(prompt)):
            raise ByhandError("The conversation has no reply to score. Add one, or give targets.")
        return self.conversation(marked)

    def to_explain(self, prompt: Prompt, target: str | None, ids: list[int] | None) -> Explained:
        if isinstance(prompt, str) or target is None:
            return super().to_explain(prompt, target, ids)
        return Kind.to_explain(self, prompt, target, ids)  # only the reply is scored

    def replies(self, messages: Messages, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each reply and of its end token, as training would spell them."""
        chat, before, found = Chat(self.tokenizer), self.start(messages).ids, []
        for text in texts:
            marked = chat.marked([*messages, {"role": "assistant", "content": text}])
            both = [max(id, ~id) for id in self.conversation(marked).ids]
            if text.strip() and marked and both[: len(before)] == before:
                found.append(both[len(before) :])
            else:  # a token lies across the join, or the template spells a past turn otherwise
                found.append([*self.tokenizer.encode(text), self.tokenizer.end])
        return found

    def conversation(self, marked: str, unknown: Unknown = None) -> Example:
        """From `Chat.marked`. The model reads all of it, and learns only the replies."""
        tokenizer, parts = self.tokenizer, parts_of(marked, self.tokenizer)
        with tokenizer.counting(unknown) as missing:
            rows = tokenizer.vocabulary.encode_parts(parts, missing)
        ids = [id if part % 2 else ~id for part, row in enumerate(rows) for id in row]
        return Example(ids if parts[0] else [~tokenizer.start, *ids])


class AnswerKind(Kind):
    """A model that gives one whole answer to a prompt, and learns only the answer."""

    @abstractmethod
    def starts(self, prompts: Sequence[str], unknown: Unknown = None) -> list[Start]: ...

    def answers(self, texts: Sequence[str], unknown: Unknown = None) -> list[list[int]]:
        """The ids of whole answers."""
        return [ids + self.tokenizer.closing for ids in self.tokenizer.encode_all(texts, unknown)]

    def examples(
        self, pairs: Sequence[Sequence[str]], unknown: Unknown = None
    ) -> Iterator[Example]:
        starts = self.starts([prompt for prompt, _ in pairs], unknown)
        answers = self.answers([answer for _, answer in pairs], unknown)
        for start, ids in zip(starts, answers, strict=True):
            yield Example(only_read(start.ids) + ids, start.source)

    def start(self, prompt: Prompt) -> Start:
        (start,) = self.starts([plain_text(prompt)])
        self.packed(start.prompt)  # refuses what is longer than the context
        return start

    def targets(self, prompt: Prompt, texts: Sequence[str]) -> list[list[int]]:
        return self.answers(texts)

    def batch(self, prompts: Sequence[Prompt], targets: Sequence[str] | None) -> Batch:
        if targets is None:
            raise ByhandError(NEEDS_TARGETS)
        pairs = list(zip(map(plain_text, prompts), targets, strict=True))
        return self.batch_of(list(self.examples(pairs)))


class TranslatorKind(AnswerKind):
    """The encoder reads the prompt, and the decoder begins with the start token."""

    name, command, data = "translator", "translate", "sentence pairs"
    searches = True
    refusals: Mapping[Use, str] = {
        "generate": "is a translator. Use translate.",
        "write": "is a translator. Use translate.",
        "classify": NO_LABELS,
    }

    def __init__(
        self, tokenizer: Tokenizer, context: int = UNLIMITED, source: Tokenizer | None = None
    ) -> None:
        super().__init__(tokenizer, context)
        self.prompt_tokenizer = source or tokenizer
        self.opening = [tokenizer.start] if tokenizer.start >= 0 else []
        self.frame = Frame([], [] if source else tokenizer.closing, one_line=True)
        if not self.opening:
            self.refusals = dict.fromkeys(ALL_BUT_PREDICT, NO_START)

    def starts(self, prompts: Sequence[str], unknown: Unknown = None) -> list[Start]:
        sources = self.frame.applied(self.prompt_tokenizer, prompts, unknown)
        return [Start(self.opening, ids) for ids in sources]

    def to_explain(self, prompt: Prompt, target: str | None, ids: list[int] | None) -> Explained:
        source = self.packed(self.start(prompt).prompt)
        inputs = self.packed(ids or self.encode(target or ""))
        return Explained(_shifted(inputs, self.tokenizer.closing, source), 0)


class TaskKind(AnswerKind):
    """The task spells each prompt and answer. A GPT reads them in a row, after the start token."""

    name = "task"
    refusals: Mapping[Use, str] = {"write": NO_WRITER, "classify": NO_LABELS}

    def __init__(self, tokenizer: Tokenizer, context: int, task: Task, has_encoder: bool) -> None:
        super().__init__(tokenizer, context)
        self.task, self.has_encoder, self.data = task, has_encoder, f"the task {task.name}"
        if not has_encoder:
            self.refusals = {**self.refusals, "translate": NO_TRANSLATOR}

    def read(self, prompt: Prompt) -> list[int]:
        return super().read(prompt) if self.has_encoder else self.start(prompt).ids

    def starts(self, prompts: Sequence[str], unknown: Unknown = None) -> list[Start]:
        tokenizer, spelt = self.tokenizer, [self.task.spell(clean(text)) for text in prompts]
        with tokenizer.counting(unknown) as missing:
            rows = tokenizer.encode_all(spelt, missing)
        if self.has_encoder:
            return [Start([tokenizer.start], ids + tokenizer.closing) for ids in rows]
        return [Start([tokenizer.start, *ids]) for ids in rows]

    def answers(self, texts: Sequence[str], unknown: Unknown = None) -> list[list[int]]:
        return super().answers(list(map(self.task.spell_answer, texts)), unknown)

    def answer_text(self, ids: list[int]) -> str:
        return self.task.read_answer(self.tokenizer.decode(ids))

    def shown_before(self, prompt: str) -> str:
        return prompt.rstrip("= ") + "=" if self.task.size else prompt + " "

    def solve(self, prompt: str) -> str | None:
        return self.task.solve(prompt)

    def draw(self, random: Random, count: int) -> list[str]:
        return [] if self.task.name == "own" else [self.task.draw(random) for _ in range(count)]


class ClassifierKind(AnswerKind):
    """It reads a text as one line, and then a closing mark. The answer is one label's token."""

    name, command = "classifier", "classify"
    corpus = "text"  # or labels, which the files themselves show
    refusals: Mapping[Use, str] = {
        "write": NO_WRITER,
        "translate": "is a classifier. Use classify.",
    }

    def __init__(self, tokenizer: Tokenizer, context: int = UNLIMITED) -> None:
        super().__init__(tokenizer, context)
        # A pretrained model has learned to forget the text at its end token, so it gets a hashtag.
        closing = tokenizer.encode(" #") if tokenizer.pretrained else [tokenizer.end]
        self.frame = Frame(self.opening, closing, one_line=True, space=tokenizer.kind == "bpe")
        self.labels, self.data = tokenizer.labels, f"{len(tokenizer.labels):,} labels"

    def encode(self, text: str) -> list[int]:
        return self.starts([text])[0].ids

    def starts(self, prompts: Sequence[str], unknown: Unknown = None) -> list[Start]:
        return [Start(ids) for ids in self.frame.applied(self.tokenizer, prompts, unknown)]

    def answers(self, texts: Sequence[str], unknown: Unknown = None) -> list[list[int]]:
        for text in texts:
            if text not in self.labels:
                raise ByhandError(f"{text!r:.60} is not a label.{suggestion(text, self.labels)}")
        return [[self.labels[text]] for text in texts]

    def among_answers(self, logits: Array) -> Array:
        ids, masked = list(self.labels.values()), np.full_like(logits, -np.inf)
        masked[..., ids] = logits[..., ids]
        return masked

    def answer_label(self, id: int) -> str:
        names = (label for label, own in self.labels.items() if own == id)
        return next(names, self.tokenizer.label(id))

    def shown_before(self, prompt: str) -> str:
        return prompt + " → "


class EncoderKind(Kind):
    """An encoder alone. Each token's label is the target's token in the same place."""

    name, command, data = "encoder", "explain", "texts, each with a target token for token"
    refusals = dict.fromkeys(
        ALL_BUT_PREDICT,
        "is an encoder alone: it has a prediction for each token that it reads, and none for the "
        "next. Use explain to see them.",
    )

    def start(self, prompt: Prompt) -> Start:
        return Start(self.encode(plain_text(prompt)))

    def targets(self, prompt: Prompt, texts: Sequence[str]) -> list[list[int]]:
        count, found = len(self.start(prompt).ids), list(map(self.encode, texts))
        for text, ids in zip(texts, found, strict=True):
            if len(ids) != count:
                raise ByhandError(
                    f"An encoder's target has a token for each that it reads, but {prompt!r:.60} "
                    f"has {count} and {text!r:.60} has {len(ids)}."
                )
        return found

    def batch(self, prompts: Sequence[Prompt], targets: Sequence[str] | None) -> Batch:
        if targets is None:
            raise ByhandError(NEEDS_TARGETS)
        inputs = [self.packed(self.start(prompt).ids).ids for prompt in prompts]
        labels = [self.targets(a, [b])[0] for a, b in zip(prompts, targets, strict=True)]
        return Batch(Tokens.pack(inputs), np.concatenate(labels))

    def to_explain(self, prompt: Prompt, target: str | None, ids: list[int] | None) -> Explained:
        if target is None:  # it sees the next token, so only a target can be its labels
            inputs = self.packed(ids or self.read(prompt))
            batch = Batch(inputs, np.full(len(inputs.ids), IGNORED))
        else:
            batch = self.batch([prompt], [target])
        return Explained(batch, len(batch.labels) - 1)


def kind_of(
    tokenizer: Tokenizer,
    *,
    task: Task | None = None,
    has_encoder: bool = False,
    source_tokenizer: Tokenizer | None = None,
    causal: bool = True,
    context: int = UNLIMITED,
) -> Kind:
    if not causal:
        return EncoderKind(tokenizer, context)
    if task:
        return TaskKind(tokenizer, context, task, has_encoder)
    if has_encoder:
        return TranslatorKind(tokenizer, context, source_tokenizer)
    if tokenizer.labels:
        return ClassifierKind(tokenizer, context)
    return ChatKind(tokenizer, context) if tokenizer.chat else TextKind(tokenizer, context)


def as_chat(prompt: Prompt, chat: bool | None, system: str | None) -> Prompt:
    """With `chat` or a `system` message, a text is the user's message."""
    if not isinstance(prompt, Sequence):
        raise ByhandError(f"A prompt is a text or a list of messages, and not {prompt!r:.60}.")
    if isinstance(prompt, str):
        if not chat and system is None:
            return prompt
        prompt = [{"role": "user", "content": prompt}]
    return prompt if system is None else [{"role": "system", "content": system}, *prompt]


def plain_text(prompt: Prompt) -> str:
    if isinstance(prompt, Sequence) and not isinstance(prompt, str | bytes):
        raise ByhandError("The model has no chat template, so it takes only plain text.")
    clean(prompt)  # refuses what is no string
    return prompt


def _shifted(inputs: Tokens, closing: list[int], source: Tokens | None = None) -> Batch:
    """Each token's label is the next one. The last has one only if the example is closed."""
    return Batch(inputs, np.append(inputs.ids[1:], closing or IGNORED), source)
