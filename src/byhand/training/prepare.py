"""From what the user asked for to a plan: read the data, make a tokenizer, size the model."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from byhand import builtin
from byhand.arrays import Weights
from byhand.data import vocabulary
from byhand.data.batches import window_bounds
from byhand.data.corpus import Corpus, Split
from byhand.data.streams import SameBatch, Shards, TextStream
from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.initial import initial_weights
from byhand.model.transformer import Transformer
from byhand.schema import flag, pick
from byhand.store.folder import Bundle
from byhand.training import sizing
from byhand.training.job import TOKENIZERS, Job
from byhand.training.memory import check_memory
from byhand.training.plan import Facts, Plan
from byhand.training.recipe import Recipe
from byhand.training.scoring import Exam

Notify = Callable[[str], None]


def read_data(job: Job, notify: Notify) -> Split:
    def read(data: list[str]) -> Corpus:
        return Corpus(data, job.lines, job.encoding, job.field, notify)

    return Split(read(job.data), read([job.val]) if job.val else None)


def plan_for_text(settings: dict[str, Any], base: Bundle | None, notify: Notify) -> Plan:
    """`base` is the model to go on from, if there is one."""
    if base:
        _check_base(base, settings)
        settings = {"lines": base.tokenizer.lines, **settings}
    if "steps" not in settings:
        settings = {"time": sizing.DEFAULT_SECONDS, **settings}
    job = Job(**pick(Job, settings))
    split = read_data(job, notify)
    work = sizing.affordable_work(settings)
    if base:
        backend = _continued_vocabulary(base.tokenizer, split, notify)
    else:
        if job.tokenizer in ("bpe", "word"):
            settings = {
                "vocabulary": sizing.vocabulary_size(split, job.tokenizer, work),
                **settings,
            }
        backend = _new_vocabulary(job, split, settings.get("vocabulary", 0))
    tokenizer = vocabulary.framed(backend, job.lines, split.corpus.documents)

    shards = Shards(split, tokenizer, settings.get("seed", 0))
    text = _measure(shards)
    fixed = {**(asdict(base.config) if base else {}), **settings, "vocabulary": len(tokenizer)}
    choices = sizing.choose(fixed, text, work, continuing=base is not None, notify=notify)
    complete = sizing.derive({**fixed, **choices}, text, split)
    config, recipe = Config(**pick(Config, complete)), Recipe(**pick(Recipe, complete))
    check_memory(config, recipe, text.window(config.context))

    model = Transformer(config)
    weights = initial_weights(model, recipe.seed)
    if base:
        _copy_weights(base.weights, weights)
    choices = {**settings, **choices}
    if base:
        choices = {name: x for name, x in choices.items() if name not in asdict(config)}
    plan = assemble(job, recipe, Bundle(config, weights, tokenizer), shards, text.tokens, choices)
    plan.progress.steps_fixed = job.time is None
    if not split.held_back:
        notify(
            "The text is too short to hold some back, so the loss is measured on the training "
            "text and says only how well that is memorised."
        )
    return plan


def assemble(
    job: Job, recipe: Recipe, bundle: Bundle, shards: Shards, tokens: int, choices: dict[str, Any]
) -> Plan:
    split, context = shards.split, bundle.config.context
    exam = Exam.of(split.held_back or split.sample(20_000), bundle.tokenizer, context)
    if not exam.tokens:
        raise ByhandError("The validation text holds nothing that is in the model's vocabulary.")
    facts = Facts(split.digest, split.corpus.size, tokens)
    if split.held_back:
        facts.held_back_tokens, facts.held_back_characters = exam.tokens, exam.characters
    exams = {"held_back_loss" if split.held_back else "corpus_loss": exam}
    stream = TextStream(shards, context, recipe.seed)
    job = replace(
        job, data=[_absolute(item) for item in job.data], val=job.val and _absolute(job.val)
    )
    return Plan(job, recipe, bundle, stream, exams, facts, choices)


def plan_for_builtin(name: str, settings: dict[str, Any]) -> Plan:
    for setting in (pick(Job, settings).keys() - {"data"}) | (settings.keys() & {"vocabulary"}):
        raise ByhandError(
            f"{name} has its own corpus and steps, so {flag(setting)} does not apply."
        )
    example = builtin.BUILTINS[name]
    batch = example.batch()
    given = {**example.recipe, "batch": len(batch.inputs.sequences), **settings}
    if given["batch"] != len(batch.inputs.sequences):
        raise ByhandError(f"{name} trains on its whole corpus at once, so --batch does not apply.")
    recipe = Recipe(**pick(Recipe, {"decay_to": given["steps"], **given}))
    config = example.config_with(pick(Config, settings))
    check_memory(config, recipe, batch.inputs.sequences.real.shape[1])
    bundle = example.bundle(config, settings.get("seed"))
    bundle.weights = bundle.weights.copy(np.float32)
    exams = {"corpus_loss": Exam([batch])}
    if answers := example.answers():
        exams["answer_loss"] = Exam([answers])
    job = Job(data=[name])
    return Plan(
        job, recipe, bundle, SameBatch(batch), exams, Facts(name, 0, batch.scored), settings
    )


def _absolute(data: str) -> str:
    path = Path(data).expanduser()
    return str(path.absolute()) if path.exists() else data


def _measure(shards: Shards) -> sizing.Text:
    ids = next((ids for shard in range(len(shards)) if len(ids := shards[shard]) > 1), None)
    if ids is None:
        raise ByhandError("The text holds nothing to train on.")
    if not shards.tokenizer.lines:
        return sizing.Text((len(ids) - 1) * len(shards), None)
    starts, stops = window_bounds(ids, shards.tokenizer, len(ids)).T
    return sizing.Text((len(ids) - len(starts)) * len(shards), stops - starts - 1)


def _new_vocabulary(job: Job, split: Split, size: int) -> tokenizers.Tokenizer:
    if job.tokenizer == "bpe":
        return vocabulary.byte_pairs(split.sample(256 * size), size)
    if job.tokenizer == "word":
        return vocabulary.common_words(split.sample(2 << 20), size)
    if job.tokenizer == "char":
        return vocabulary.characters(split.all_text())
    if not Path(job.tokenizer).is_file():
        raise ByhandError(
            f"--tokenizer must be {', '.join(TOKENIZERS)} or a vocab.txt file, not {job.tokenizer}."
        )
    return vocabulary.from_file(Path(job.tokenizer), job.encoding)


def _continued_vocabulary(old: Tokenizer, split: Split, notify: Notify) -> tokenizers.Tokenizer:
    if old.kind != "char":
        return old.backend
    grown = vocabulary.characters(split.all_text(), known=sorted(old.ids, key=old.ids.__getitem__))
    if added := grown.get_vocab_size() - len(old):
        notify(f"Added {added:,} new characters to the vocabulary.")
    return grown


def _copy_weights(old: Weights, new: Weights) -> None:
    for name, array in old.items():
        new[name][: len(array)] = array  # new tokens keep their fresh rows


def _check_base(base: Bundle, settings: dict[str, Any]) -> None:
    if base.config.encoder_layers:
        raise ByhandError("--from names a translator, which cannot be trained on plain text.")
    has = {**asdict(base.config), "tokenizer": base.tokenizer.kind}
    for name in has.keys() & settings.keys():
        if settings[name] != has[name]:
            raise ByhandError(
                f"The model given to --from has {flag(name)} {has[name]}, and that cannot change."
            )
