"""Continue a text, a token at a time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from byhand.arrays import Array, Sequences, Tokens
from byhand.data.tokenizer import Tokenizer
from byhand.decoding.sampling import Sampling
from byhand.model.cache import Cache
from byhand.model.transformer import Transformer
from byhand.ops import Ops

ONE = Sequences([1])


class Window:
    """The latest tokens of one sequence, with their keys and values cached.

    When the context is full, the oldest quarter is dropped and the rest is read again. Dropping
    one token at a time would mean reading the whole window again for every new one.
    """

    def __init__(self, model: Transformer, ops: Ops) -> None:
        self.model, self.ops = model, ops
        self.context = model.config.context
        self.ids: list[int] = []
        self.cache = Cache(ops, 1)

    def read(self, new: Sequence[int]) -> Array:
        """Add tokens, and return the logits for the one after them."""
        if len(self.ids) + len(new) > self.context:
            kept = min(self.context, max(len(new), self.context - self.context // 4))
            new, self.ids, self.cache = [*self.ids, *new][-kept:], [], Cache(self.ops, 1)
        self.ids += new
        tokens = Tokens(np.array(new, np.int64), ONE if len(new) == 1 else Sequences([len(new)]))
        row: Array = self.ops.array(self.model.next_logits(self.cache, tokens))[0]
        return row


def generate(
    window: Window,
    tokenizer: Tokenizer,
    prompt: list[int],
    sampling: Sampling,
    random: np.random.Generator,
    most: int,
) -> Iterator[str]:
    """The text that follows a prompt, in pieces, up to the end token or `most` tokens."""
    # A byte-pair token holds the space before its word, so the model has hardly seen a lone space
    # before a word. Take such a space back, and allow only tokens that begin with one.
    spaced = tokenizer.kind == "bpe" and not tokenizer.pretrained  # elsewhere, prompts are as typed
    spaced = spaced and tokenizer.decode(prompt[-1:]) == " "
    new = (prompt[:-1] if spaced else prompt) or [tokenizer.start]
    text_of, repeated = tokenizer.decoder_after(new), " " if spaced else ""
    for _ in range(most):
        logits = window.read(new)
        if spaced:
            logits, spaced = np.where(tokenizer.begins_with_space, logits, -np.inf), False
        new = [sampling.choose(logits, random)]
        if new[0] in tokenizer.ends:
            return
        if piece := text_of(new[0]):
            yield piece.removeprefix(repeated)
            repeated = ""


def until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """The text before the first stop string. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [place for stop in stops if (place := held.find(stop)) >= 0]:
            held = held[: min(found)]
            break
        begun = (n for n in range(len(held)) if any(s.startswith(held[n:]) for s in stops))
        if safe := next(begun, len(held)):
            yield held[:safe]
            held = held[safe:]
    if held:
        yield held
