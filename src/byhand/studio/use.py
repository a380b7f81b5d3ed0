"""The answers of Use."""

import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from random import Random
from typing import Annotated, Literal

from msgspec import Meta

from byhand.api.model import Model
from byhand.api.trace import Trace
from byhand.data.kinds import Prompt, TaskKind
from byhand.errors import ByhandError
from byhand.explain.lessons.sampling import record_of_draw
from byhand.explain.trace.passes import visible
from byhand.generation import choices
from byhand.generation.answering import GREEDY
from byhand.generation.beam import Search
from byhand.generation.choices import Choice, Searched
from byhand.generation.classify import Classification, classify
from byhand.generation.generate import continuation
from byhand.generation.options import GenerateOptions
from byhand.generation.sampling import Draw
from byhand.settings import Count, NonNegative, Whole, as_flags, given, narrowed, option, parse
from byhand.studio.examples import example_prompts
from byhand.studio.state import Download, ModelRequest, Studio

MOST_TOKENS, WIDEST_BEAM = 2000, 20


@dataclass
class Suggestions:
    prompts: list[str]
    pretrained: bool
    untrained: bool


@dataclass
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass
class WriteRequest:
    model: str
    prompt: str = ""
    messages: list[Message] = field(default_factory=list)  # instead of a prompt
    temperature: NonNegative | None = option("")
    top_k: Count | None = option("")
    top_p: float | None = option("")
    min_p: float | None = option("")
    repetition_penalty: float | None = option("")
    max_tokens: Annotated[int, Meta(ge=1, le=MOST_TOKENS)] | None = option("")
    seed: Whole | None = option("")

    def prompt_for(self, model: Model) -> Prompt:
        model.require("write")
        return [asdict(message) for message in self.messages] or self.prompt

    def options(self) -> GenerateOptions:
        return parse(GenerateOptions, given(narrowed(GenerateOptions, self)))


@dataclass
class TranslateRequest:
    model: str
    text: str
    beam: Annotated[int, Meta(ge=1, le=WIDEST_BEAM)] = option("", Search.beam)
    length_penalty: float = option("", Search.length_penalty)


@dataclass
class TextRequest:
    model: str
    text: str


@dataclass
class Header:
    """The first item of a stream."""

    seed: int | None
    command: str | None


@dataclass
class Token:
    choice: Choice  # without its context, which would make a text's size quadratic
    labels: dict[int, str]
    texts: dict[int, str]  # that each candidate would have added
    ends: bool
    prompt_ids: list[int]  # for the first token: the context
    read: int  # how many of the ids so far the model read


@dataclass
class Sentence:
    search: Searched
    labels: dict[int, str]
    end: int  # the id of the end token
    spelt: str | None = None  # a task's prompt, as the model reads it
    answer: str | None = None
    right: str | None = None


@dataclass
class Labelled:
    text: str
    found: Classification
    notes: list[str]


def suggestions(studio: Studio, request: ModelRequest) -> Suggestions:
    model = studio.models.get(request.model)
    model.require("decode")
    prompts = example_prompts(model, Random())
    return Suggestions(prompts, model.tokenizer.pretrained, bool(model.saved.builtin))


def write(studio: Studio, request: WriteRequest) -> Iterator[Header | Token]:
    model = studio.models.get(request.model)
    prompt, options = request.prompt_for(model), request.options()
    if options.seed is None and options.temperature != 0:
        options = replace(options, seed=secrets.randbelow(10_000))
    texts = [x.content for x in request.messages] or [request.prompt]
    flags = as_flags(replace(options, chat=True) if request.messages else options)
    command = studio.models.command("generate", request.model, texts, flags)
    yield Header(options.seed, command if len(texts) == 1 else None)

    for n, choice in enumerate(choices.sampled(model, prompt, options)):
        ids = [x.id for x in choice.candidates]
        yield Token(
            choice=replace(choice, context=[]),
            labels=_labels(model, ids),
            texts={id: model.tokenizer.decoder_after(choice.context)(id) for id in ids},
            ends=choice.id in model.tokenizer.ends,
            prompt_ids=[] if n else choice.context,
            read=len(choice.context),
        )


def working(studio: Studio, request: WriteRequest) -> Download:
    """A page that works out the last token's draw. With its seed, a text comes out the same."""
    model, last = studio.models.get(request.model), deque[Draw](maxlen=1)
    list(continuation(model, request.prompt_for(model), request.options(), last.append))
    trace = Trace(record_of_draw(model, last[0]))
    return Download("draw.html", trace.render(".html"))


def translate(studio: Studio, request: TranslateRequest) -> Iterator[Header | Sentence]:
    model, search = studio.models.get(request.model), Search(request.beam, request.length_penalty)
    if not model.kind.searches:
        raise ByhandError("This model is not a translator.")
    model.require("translate")
    command = studio.models.command("translate", request.model, [request.text], as_flags(request))
    yield Header(None, command)
    for line in request.text.split("\n"):
        for found in choices.translated(model, line, search):
            yield _sentence(model, found)


def answer(studio: Studio, request: TextRequest) -> Iterator[Header | Sentence]:
    model, text = studio.models.get(request.model), request.text
    if not isinstance(kind := model.kind, TaskKind):
        raise ByhandError("This model was not trained on a task.")
    found = choices.searched(model, text, kind.start(text), GREEDY)
    yield Header(None, studio.models.command("generate", request.model, [text]))
    yield replace(
        _sentence(model, found),
        spelt=kind.task.spell(text),
        answer=kind.task.read_answer(found.found[0].text),
        right=kind.solve(text),
    )


def classification(studio: Studio, request: TextRequest) -> Iterator[Header | Labelled]:
    model, text, notes = studio.models.get(request.model), request.text, list[str]()
    yield Header(None, studio.models.command("classify", request.model, [text]))
    yield Labelled(text, classify(model, [text], notes.append)[0], notes)


def _sentence(model: Model, found: Searched) -> Sentence:
    ids = [x.id for choice in found.choices for x in choice.candidates]
    ids += [partial.ids[-1] for beam in found.beams for partial in beam]
    return Sentence(found, _labels(model, ids), model.tokenizer.end)


def _labels(model: Model, ids: list[int]) -> dict[int, str]:
    return {id: visible(model.tokenizer.label(id)) for id in set(ids)}
