"""From a model and what the user typed to the record of one example."""

import copy
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from byhand.arrays import Batch
from byhand.data.kinds import AnswerKind, Prompt, TextKind, plain_text
from byhand.engines.hooks import Hooks, Replacement
from byhand.engines.plain import Plain
from byhand.engines.pool import Engines
from byhand.errors import ByhandError
from byhand.explain.trace.passes import record_passes, visible
from byhand.explain.trace.setup import Setup as Setup
from byhand.explain.trace.step import Candidate, Record
from byhand.explain.trace.weights import hold
from byhand.generation.answering import Partial, answer, watched_search
from byhand.generation.beam import Search
from byhand.generation.predictor import Predictor
from byhand.model.config import Config
from byhand.model.init import paper_weights
from byhand.runtime import memory
from byhand.runtime.thread_pool import ThreadPool
from byhand.settings import parse


def record_of(
    model: Predictor,
    setup: Setup,
    replacements: Mapping[str, Replacement] | None = None,
    asked: Collection[str] | None = None,
    ids: list[int] | None = None,
) -> Record:
    """`asked` names the settings that must apply. Without it: all that differ from the defaults.

    `ids` are the decoder's exact tokens, in place of those of the text and the target.
    """
    setup, name = _with_example(model, parse(Setup, asdict(setup))), base_name(model.name)
    if setup.text is None:
        raise ByhandError(f"Give the text that {model.name} is to work through.")
    text, target = setup.text, setup.target
    if setup.backward or target is not None:
        model.require("predict")
    searches = model.kind.searches and target is None and not ids
    refuse_unused(setup.changed if asked is None else asked, setup.backward, searches)
    if setup.backward and replacements:
        raise ByhandError("A replaced step has no gradient to pass on. Leave out --backward.")

    if setup.seed is not None:
        model, weights = copy.copy(model), paper_weights(model.transformer, setup.seed)
        model.saved = replace(model.saved, weights=weights)
        model.engines = Engines([Plain(weights)], ThreadPool(1))
    kind, saved, own_target = model.kind, model.saved, searches
    search: list[list[Candidate]] = []
    if searches:
        ids, search = _own_translation(model, text, setup.beam)
    elif target is None and isinstance(kind, AnswerKind) and not kind.searches:
        right = kind.solve(plain_text(text))
        own_target, target = not right, right or _own_answer(model, plain_text(text))
    batch, asking = kind.to_explain(text, target, ids and model.tokenizer.checked(ids))
    check_memory(model.config, batch, setup.backward)
    record = Record(name, model.config, replace(setup, target=target), hold(saved.weights), search)
    record.own_target, record.asking = own_target, asking
    record_passes(record, model.transformer, saved, batch, Hooks(replace=replacements))
    return record


def refuse_unused(asked: Collection[str], updates: bool, searches: bool) -> None:
    if not updates and (unused := {"optimizer", "lr"}.intersection(asked)):
        raise ByhandError(f"--{min(unused)} is for the update, which needs --backward.")
    if not searches and "beam" in asked:
        raise ByhandError(
            "--beam is for a translator's search for its own translation. There is no search "
            "for a language model, a task, a --target or a model's own example."
        )


def base_name(model: str) -> str:
    """What a model is called in files that get shared: never by the folders that it lies in."""
    name = Path(os.path.normpath(Path(model).absolute())).name
    return "".join(c if c == " " else visible(c) for c in name)


def _with_example(model: Predictor, setup: Setup) -> Setup:
    """A built-in or a model file supplies its own text, and the target that belongs to it."""
    example = model.saved.examples
    if setup.text not in (None, example.text):
        if model.config.given_qkv:
            raise ByhandError(f"{model.name} is given Q, K and V, so it reads no text.")
        return setup
    whole = setup.text is None or not isinstance(model.kind, TextKind)
    target = example.target if whole and setup.target is None else setup.target
    return replace(setup, text=example.text, target=target)


def check_memory(config: Config, batch: Batch, backward: bool) -> None:
    """A trace keeps every activation in float64; with `backward`, for three passes."""
    tokens = max(len(side.ids) for side in (batch.inputs, batch.source) if side)
    per_layer = 24 * config.width + 5 * config.feed_forward + 6 * config.heads * tokens
    per_token = (config.layers + 2 * config.encoder_layers) * per_layer + 6 * config.vocabulary
    needed = 8 * tokens * per_token * (3 if backward else 1)
    way_out = "Give a shorter text, or no --backward." if backward else "Give a shorter text."
    memory.require(needed, f"Recording {tokens:,} tokens", way_out)


def _own_answer(model: Predictor, prompt: str) -> str:
    """One that never ends is cut to what the model can read back."""
    kind, text = model.kind, answer(model, prompt)
    (ids,), room = kind.targets(prompt, [text]), model.config.context - len(kind.start(prompt).ids)
    return text if len(ids[:-1]) <= room else kind.answer_text(ids[:room])


def _own_translation(
    model: Predictor, text: Prompt, beam: int
) -> tuple[list[int], list[list[Candidate]]]:
    """The decoder's ids for the best translation, and the beam at each step of the search."""
    model.require("translate")
    tokenizer, start = model.tokenizer, model.kind.start(text)
    (best, *_), beams = watched_search(
        model, Plain(model.saved.weights), start.prompt, Search(beam)
    )

    def candidate(partial: Partial) -> Candidate:
        ids = partial.ids
        tokens = [visible(tokenizer.label(id)) for id in ids]
        ended, chosen = ids[-1] == tokenizer.end, [*best.ids, tokenizer.end][: len(ids)] == ids
        return Candidate(tokens, partial.log_probability, ended, chosen, tokenizer.decode(ids))

    search = [list(map(candidate, partials)) for partials in beams]
    return (start.ids + best.ids)[: model.config.context], search
