"""Continue a text, a token at a time. Several texts are continued together, as a batch."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from byhand.arrays import Array
from byhand.data.kinds import AnswerKind, Prompt, Start, as_chat, plain_text
from byhand.data.tokenizer import Tokenizer
from byhand.engines.engine import FITS_IN_CACHE
from byhand.generation import quick_sampling
from byhand.generation.answering import answers
from byhand.generation.decoder import Decoder
from byhand.generation.options import MAX_TOKENS, GenerateOptions
from byhand.generation.predictor import Predictor
from byhand.generation.sampling import Draw, Sampling
from byhand.runtime.hardware import free_memory
from byhand.settings import narrowed, refuse_given

Watcher: TypeAlias = Callable[[Draw], None]

BATCH_SIZE, SMALL_MODELS_BATCH_SIZE = 32, 256
BATCH_MEMORY = 1 << 30  # bytes of KV cache
FILTERS = ("top_k", "top_p", "min_p")


class Piece(NamedTuple):
    prompt: int  # its index
    text: str
    is_last: bool


def continuation(
    model: Predictor, prompt: Prompt, options: GenerateOptions, watch: Watcher | None = None
) -> Iterator[str]:
    """The text that follows a prompt, in pieces. In a chat, that is the assistant's reply."""
    pieces = continuations(model, [prompt], options, watch)
    return (piece.text for piece in pieces if piece.text)


def continuations(
    model: Predictor,
    prompts: Sequence[Prompt],
    options: GenerateOptions,
    watch: Watcher | None = None,
) -> Iterator[Piece]:
    """The pieces of each prompt's text in turn. Prompt i is sampled with the seed plus i."""
    model.require("generate")
    prompts = [as_chat(prompt, options.chat, options.system) for prompt in prompts]
    if isinstance(model.kind, AnswerKind):
        found = _answers(model, list(map(plain_text, prompts)), options)
        return (Piece(index, text, True) for index, text in enumerate(found))
    options, starts = _with_defaults(model, options), list(map(model.kind.start, prompts))
    longest = max((len(start.ids) for start in starts), default=0)
    size = batch_size(model, longest + (options.max_tokens or 0)) if len(prompts) > 1 else 1
    is_turn = len(prompts) == 1 and not isinstance(prompts[0], str)

    def batch(first: int) -> Iterator[Piece]:
        indices = range(first, min(first + size, len(starts)))
        writers = [Writer(index, starts[index], model.tokenizer, options) for index in indices]
        pieces = _generate(model, writers, is_turn, watch)
        return _in_turn(pieces, first)

    return chain.from_iterable(map(batch, range(0, len(starts), size)))


def _with_defaults(model: Predictor, options: GenerateOptions) -> GenerateOptions:
    """What the user gave, then the model's own defaults, then ours."""
    defaults = model.saved.generation
    if not defaults.temperature and any(getattr(options, name) for name in FILTERS):
        defaults = replace(defaults, temperature=None)  # a filter asks for sampling
    return narrowed(GenerateOptions, GenerateOptions(max_tokens=MAX_TOKENS), defaults, options)


def batch_size(model: Predictor, tokens: int) -> int:
    """Of sequences that may reach so many tokens. A larger batch of a large model gains little."""
    config = model.config
    each = 8 * config.layers * config.kv_heads * config.head_width * min(tokens, config.context)
    most = BATCH_SIZE if model.saved.weights.size > FITS_IN_CACHE else SMALL_MODELS_BATCH_SIZE
    return max(1, min(most, int(min(BATCH_MEMORY, free_memory() / 4) // max(each, 1))))


def _answers(model: Predictor, prompts: list[str], options: GenerateOptions) -> list[str]:
    """Of a task or a classifier. Options may shorten a task's answer, but none may draw it."""
    kind, limit = model.kind, options.max_tokens
    drawing = [x for x in ("temperature", *FILTERS, "repetition_penalty") if getattr(options, x)]
    if kind.labels:
        cutting = ["stop", "max_tokens"] if limit == 0 else ["stop"]
        reason = "to a classifier, which always gives the most probable label, whole"
        refuse_given(options, [*drawing, *cutting], reason)
        return answers(model, prompts)
    reason = "to a task. It has one right answer, so the most probable is always given"
    refuse_given(options, drawing, reason)
    for prompt in prompts:
        kind.start(prompt)  # refuses one that the model cannot read
    texts = answers(model, prompts)
    for index, ids in enumerate(model.tokenizer.encode_all(texts, Counter())):
        if limit is not None and len(ids) > limit:
            texts[index] = model.tokenizer.decode(ids[:limit])
    return [StopStrings(options.stop).cut(text, True) for text in texts]


class StopStrings:
    """Lets through the text before the first stop string. Text that may begin one waits."""

    def __init__(self, stops: Sequence[str] | None) -> None:
        self.stops, self.held, self.found = stops or (), "", False

    def cut(self, piece: str, is_last: bool) -> str:
        if not self.stops:
            return piece
        text, stops = self.held + piece, self.stops
        if places := [place for stop in stops if (place := text.find(stop)) >= 0]:
            self.found = True
            return text[: min(places)]
        begun = (n for n in range(len(text)) if any(x.startswith(text[n:]) for x in stops))
        safe = len(text) if is_last else next(begun, len(text))
        self.held = text[safe:]
        return text[:safe]


class Writer:
    """Chooses the tokens that follow one prompt, and turns them into text."""

    def __init__(
        self, index: int, start: Start, tokenizer: Tokenizer, options: GenerateOptions
    ) -> None:
        self.index, self.tokenizer = index, tokenizer
        self.sampling, self.limit = narrowed(Sampling, options), options.max_tokens
        seed, self.stops = options.seed, StopStrings(options.stop)
        self.random = np.random.default_rng(None if seed is None else seed + index)
        self.prompt, self.space_owed = start.ids, start.space_owed
        self.text_of = tokenizer.decoder_after(self.prompt)
        self.count, self.token = 0, -1  # of the tokens so far, and the latest
        self.seen = set[int]()
        self.see(self.prompt)

    def see(self, ids: Iterable[int]) -> None:
        if self.sampling.repetition_penalty != 1 and (new := list({*ids} - self.seen)):
            self.seen.update(new)
            self.sampling = replace(self.sampling, seen=np.append(self.sampling.seen, new))

    def write(self, logits: Array, context: list[int], watch: Watcher | None) -> Piece:
        allowed, number = logits, self.random.random()
        if self.space_owed and not self.count:
            allowed = np.where(self.tokenizer.begins_with_space, logits, -np.inf)
        self.token = token = quick_sampling.choose(self.sampling, allowed, number)
        if watch:
            watch(Draw(context, logits.copy(), allowed.copy(), self.sampling, number, token))
        self.see((token,))
        self.count += 1
        ended = token in self.tokenizer.ends
        text = "" if ended else self.text_of(token)
        if text and self.space_owed:
            text, self.space_owed = text.removeprefix(" "), False
        ended = ended or self.count == self.limit
        text = self.stops.cut(text, ended)
        return Piece(self.index, text, ended or self.stops.found)


def _generate(
    model: Predictor,
    writers: list[Writer],
    is_turn: bool,
    watch: Watcher | None,
) -> Iterator[Piece]:
    """A piece for each unfinished text at each step. Equal prompts are prefilled only once."""
    if not (limit := writers[0].limit):
        yield from (Piece(writer.index, "", True) for writer in writers)
        return
    row_of: dict[tuple[int, ...], int] = {}
    rows = [row_of.setdefault(tuple(writer.prompt), len(row_of)) for writer in writers]
    prompts = list(map(list, row_of))
    work = sum(map(len, prompts)) + 2 * limit * len(writers)
    length = min(max(map(len, prompts)) + min(limit, MAX_TOKENS), model.config.context)
    with model.engines.lend(work, passes=limit) as ops:
        expected = length if len(writers) > 1 else 0
        decoder = Decoder(model.transformer, ops, len(prompts), expected_length=expected)
        chats = model.chat_cache if is_turn else None
        with chats.resumed(decoder, prompts[0]) if chats else nullcontext(prompts[0]) as unread:
            logits = ops.array(decoder.append([unread, *prompts[1:]]))
            while True:
                going = {}  # each unfinished writer's row of the logits
                for writer, row in zip(writers, rows, strict=True):
                    piece = writer.write(logits[row], decoder.ids(row) if watch else [], watch)
                    yield piece
                    if not piece.is_last:
                        going[writer] = row
                if not going:
                    return
                if len(going) < len(writers) or len(going) > len(logits):
                    decoder.fork(list(going.values()))
                    writers, rows = list(going), list(range(len(going)))
                logits = ops.array(decoder.step([writer.token for writer in writers]))


def _in_turn(pieces: Iterable[Piece], first: int) -> Iterator[Piece]:
    """The pieces of the earliest unfinished text come at once. Those of the others wait."""
    waiting: dict[int, deque[Piece]] = {}
    for piece in pieces:
        waiting.setdefault(piece.prompt, deque()).append(piece)
        while waiting.get(first):
            yield (due := waiting[first].popleft())
            first += due.is_last
