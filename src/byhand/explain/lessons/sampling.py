"""Temperature, top-k and top-p, down to the draw. `generation.sampling` does the arithmetic."""

from dataclasses import replace
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.engines.plain.softmax import MASKED
from byhand.explain.lessons.notes import Notes, array_of, quoted, tokens, words
from byhand.explain.lessons.options import SamplingOptions
from byhand.explain.trace.step import Axis, Labels, Lesson, Record
from byhand.generation.decoder import Decoder
from byhand.generation.generate import continuation
from byhand.generation.options import GenerateOptions
from byhand.generation.predictor import Predictor
from byhand.generation.sampling import Draw, Sampling, largest
from byhand.settings import narrowed

TITLE = "sampling"
IDEA = "The model scores every token that might come next, and one is drawn at random."
GREEDY = "At temperature 0 nothing is drawn: the largest logit wins. That is greedy decoding."
# Of more candidates than ALL, only the SOME most probable and the drawn one are shown.
ALL, SOME = 20, 6
RUNNING_TOTALS = ("cumulative", "ends")

STAGES = {
    "seen": "1 for each token that is in the text already, and 0 for the others.",
    "penalised": "The repetition penalty lowers the logit of each token that is in the text "
    "already: it divides a positive one, and multiplies a negative one.",
    "top_k": "Top-k keeps the k largest logits. No other token can be drawn.",
    "largest": "The largest logit. Taking it from all of them changes no probability, and keeps "
    "exp from overflowing.",
    "scaled": "Dividing by the temperature widens the gaps if it is below 1, which favours the "
    "best token. Above 1 it narrows them, which gives the others more of a chance.",
    "numerators": "Softmax begins with exp, which makes every number positive.",
    "sum": "The sum of all the numerators: softmax's denominator.",
    "probabilities": "Dividing by the sum gives probabilities that add up to 1.",
    "cumulative": "For top-p, the probabilities are sorted, the largest first, and added up one "
    "by one.",
    "top_p": "Top-p keeps the tokens up to the first whose total reaches p: the nucleus. Dividing "
    "by their sum makes them add up to 1 again.",
    "min_p": "Min-p keeps the tokens that are at least a given share as probable as the best. "
    "Dividing by their sum makes them add up to 1 again.",
    "ends": "The candidates are laid end to end on the line from 0 to 1, each as long as its "
    "probability. This is where each one's stretch ends.",
}


def work_out(notes: Notes, options: SamplingOptions) -> Lesson:
    model, text = notes.model, options.text
    model.require("decode")
    if text is None:
        text = model.saved.examples.text
    draws: list[Draw] = []
    if model.kind.refusal("write"):
        draws = _draws_of_answer(notes, text, options)
        how = "This model's answers are searched for, and not drawn. Here they are drawn instead."
    else:
        same = narrowed(GenerateOptions, options)
        list(continuation(model, text or "", same, draws.append))
        how = f"byhand generate draws the same with these settings and --seed {options.seed}."
    for number, draw in enumerate(draws, 1):
        notes.begin(f"draw{number}", f"Draw {number}")
        _write_draw(notes, draw)
    settings = _settings(draws[0].sampling)
    return Lesson(TITLE, [*quoted(text or "", None), settings, f"{IDEA} {how}"])


def record_of_draw(model: Predictor, draw: Draw) -> Record:
    """The lesson for a token that has already been drawn."""
    notes = Notes(model)
    notes.begin("draw", "The draw")
    _write_draw(notes, draw)
    return notes.record(Lesson(TITLE, [_settings(draw.sampling), IDEA]))


def _settings(sampling: Sampling) -> str:
    named = {"Temperature": sampling.temperature, "top-k": sampling.top_k, "top-p": sampling.top_p}
    named["min-p"] = sampling.min_p
    if sampling.repetition_penalty != 1:
        named["repetition penalty"] = sampling.repetition_penalty
    return ", ".join(f"{name} {value:g}" for name, value in named.items() if value is not None)


def _draws_of_answer(notes: Notes, text: str | None, options: SamplingOptions) -> list[Draw]:
    model, sampling = notes.model, narrowed(Sampling, options)
    random, draws = np.random.default_rng(options.seed), list[Draw]()
    kind, start = model.kind, model.kind.start(text or "")
    source = kind.packed(start.prompt) if model.transformer.encoder else None
    ids = unread = start.ids
    with model.engines.lend(len(ids)) as ops:
        decoder = Decoder(model.transformer, ops, sources=source)
        while len(draws) < options.max_tokens and len(ids) <= model.config.context:
            logits = kind.among_answers(ops.array(decoder.append([unread]))[0].copy())
            sampling, number = replace(sampling, seen=np.array(ids)), random.random()
            token = sampling.choose(logits, number)
            draws.append(Draw(ids, logits, logits, sampling, number, token))
            if token in (*model.tokenizer.ends, *kind.labels.values()):
                break
            ids, unread = [*ids, token], [token]
    return draws


def _write_draw(notes: Notes, draw: Draw) -> None:
    vocabulary, sampling = notes.vocabulary, draw.sampling
    scores = np.maximum(draw.allowed.astype(float), MASKED)
    after = words("next")

    def write(label: str, values: Any, ids: Array, about: str) -> Any:
        """Of many candidates, some are shown. The formulas go on from a further step, with all."""
        if len(values) < len(ids):  # one number for them all
            return notes.write(label, values, about, after, words(label))
        columns = Axis(Labels(lambda place: vocabulary.labels[int(ids[place])], len(ids)), True)
        if len(ids) <= ALL:
            return notes.write(label, values, about, after, columns)
        places = _shown(label, np.asarray(values), ids, draw)
        whole = values
        if label not in RUNNING_TOTALS:  # no formula needs those
            whole = notes.write(f"all_{label}", values, about, after, columns)
            notes.latest().is_detail = True
        some = values[places[None]]
        about += f" Of {len(ids):,} tokens, {len(places)} are shown."
        notes.write(label, some, about, after, tokens([columns.labels[x] for x in places]))
        return whole

    def stage(label: str, values: Any, ids: Array) -> Any:
        written = write(label, values, ids, STAGES[label])
        return written > 0 if label == "seen" else written

    everyone = np.arange(len(scores))
    about = "The model's score for each token that might come next."
    if (draw.allowed != draw.logits).any():
        about += " The text ends in a space, so a token that does not begin with one gets −∞."
    logits = write("logits", scores, everyone, about)
    if sampling.is_greedy:
        if sampling.repetition_penalty != 1:
            logits = sampling.penalised(logits, stage)
        best = logits[None].argmax(1, keepdims=True)
        notes.write("token", best, GREEDY, after, words("id"), vocabulary)
        return
    about = "For comparison, the model's own probabilities: the softmax of the logits as they are."
    write("at_temperature_1", Sampling(1.0).candidates(scores)[1], everyone, about)

    sampling.choose(logits, draw.number, stage)
    ends = array_of(notes.latest())
    columns = notes.latest().columns
    about = "A random number between 0 and 1. The seed decides it."
    number = notes.write("number", [[draw.number]], about, after, words("number"))
    about = "1 for each stretch that ends beyond the random number."
    beyond = notes.write("beyond", np.where(ends > number, 1, 0), about, after, columns, whole=True)
    about = "The first of those holds the number, so its token is drawn. Places count from 0."
    notes.write("token", beyond.argmax(1, keepdims=True), about, after, words("place"), columns)


def _shown(label: str, values: Array, ids: Array, draw: Draw) -> Array:
    """Places among the candidates: the most probable, the one drawn, and those at a boundary."""
    drawn = int(np.flatnonzero(ids == draw.token)[0])
    places = [*largest(draw.allowed[ids], SOME), drawn]
    if label not in RUNNING_TOTALS:
        return np.array(list(dict.fromkeys(places)))
    edge = drawn if label == "ends" else int(values.searchsorted(draw.sampling.top_p or 1))
    return np.unique(np.clip([*places, edge - 1, edge], 0, len(ids) - 1))
