"""Conversations. The model reads all of one, and learns only the assistant's replies."""

from collections import Counter
from collections.abc import Sequence

from byhand.arrays import Array
from byhand.data import chat
from byhand.data.batches import run_of
from byhand.data.corpus import END, examples_in
from byhand.data.datasets.base import EvaluationSet, Evaluator, Exchange, Heuristics
from byhand.data.datasets.text import LinesDataset
from byhand.data.kinds import ChatKind
from byhand.data.tokenizer import END_OF_TEXT, Tokenizer
from byhand.errors import ByhandError, Notify
from byhand.options import TrainOptions


class ChatDataset(LinesDataset):
    """Each is spelt by the chat template. A model that has none gets a plain one, and keeps it."""

    kind = "chat"
    separate = may_be_copied = False  # the template frames each conversation
    if_too_long = "conversations are cut in parts"
    heuristics = Heuristics(tuning_window=1024)

    def sample(self, size: int) -> list[str]:
        return list(map(_words, super().sample(size)))

    def alphabet(self) -> list[str]:
        return ["".join(set(_words(text))) for text in super().alphabet()]

    def new_tokenizer(self, options: TrainOptions) -> Tokenizer:
        return super().new_tokenizer(options).reframed(start=END_OF_TEXT)

    def finished(self, tokenizer: Tokenizer) -> Tokenizer:
        return super().finished(tokenizer).with_chat()

    @classmethod
    def tokenize(cls, texts: Sequence[str], tokenizer: Tokenizer, unknown: Counter[str]) -> Array:
        kind = ChatKind(tokenizer)
        return run_of(kind.conversation(marked, unknown) for marked in examples_in(texts))

    def check_context(self, context: int, notify: Notify) -> None:
        if context < 2:
            raise ByhandError("A conversation needs a --context of at least 2.")
        super().check_context(context, notify)

    @classmethod
    def evaluation_set(
        cls, texts: Sequence[str], tokenizer: Tokenizer, context: int
    ) -> EvaluationSet:
        found, examples = super().evaluation_set(texts, tokenizer, context), examples_in(texts)
        learned = (part for x in examples for part in chat.parts_of(x, tokenizer)[1::2])
        found.characters = sum(len(tokenizer.special_pattern.sub(END, x)) for x in learned)
        found.rows = [[marked] for marked in examples[:20] if chat.REPLY in marked]
        return found

    def exchanges(self, model: Evaluator, count: int, tokens: int) -> list[Exchange]:
        """The model's own first reply, in the first conversations that begin with a prompt."""
        found: list[Exchange] = []
        for (marked,) in self.validated:
            messages = chat.messages_in(marked)
            first = [message["role"] for message in messages].index("assistant")
            if first and len(found) < count:
                prompt, wanted = (x["content"] for x in messages[first - 1 : first + 1])
                found.append(Exchange(prompt, wanted, model.reply(messages[:first], tokens)))
        return found

    def samples(self, model: Evaluator, seed: int, tokens: int) -> list[str]:
        found = self.exchanges(model, 1, tokens)
        return [f"{x.prompt[-150:]}\n→ {x.reply}" for x in found]

    def shown(self, text: str) -> str:
        return super().shown("".join(chat.parts_of(text, self.tokenizer)))


def _words(text: str) -> str:
    """What a new vocabulary has to spell. The plain template's end token is no part of it."""
    return chat.unmarked(text).replace(END_OF_TEXT, END)
