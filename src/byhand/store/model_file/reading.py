"""From a model file to a model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from byhand.arrays import Array, Weights
from byhand.data.examples import Examples
from byhand.data.folders import holds_model
from byhand.data.tasks.rules import KINDS, Task
from byhand.data.tokenizer import Tokenizer
from byhand.errors import ByhandError, Notify, system_errors_named
from byhand.model.config import Config
from byhand.model.init import textbook_weights
from byhand.model.transformer import Block, Transformer
from byhand.options import TrainOptions
from byhand.store import migration
from byhand.store.folder import SavedModel
from byhand.store.model_file import SUFFIXES, toml, weights
from byhand.store.model_file.architecture import WEIGHT_KEYS, WeightSettings, architecture_of
from byhand.store.model_file.document import (
    Document,
    Entry,
    Table,
    check_keys,
    parsed,
)

LARGEST_FILE = 10_000_000  # bytes

TRAINING_KEYS = (
    *("steps", "optimizer", "lr", "adam_lr", "beta1", "beta2", "weight_decay", "clip", "dropout"),
    *("label_smoothing", "schedule", "warmup", "eval_every"),
)


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    name: str
    document: Document
    about: str
    config: Config
    tokenizer: Tokenizer
    source_tokenizer: Tokenizer | None
    task: Task | None
    examples: Examples
    training: TrainOptions
    weight_settings: WeightSettings
    unused: list[str]  # the weights that it gives for parts that it leaves out
    is_builtin: bool = False

    def saved(
        self,
        config: Config | None = None,
        seed: int | None = None,
        block: type[Block] = Block,
        notify: Notify = lambda message: None,
    ) -> SavedModel:
        """The model. With another config, it keeps those of the file's weights that still fit."""
        written, settings = self.written(block), self.weight_settings
        config = config or self.config
        if self.is_builtin and (config != self.config or seed is not None):
            written = {}  # it is there to be experimented with
        model, seed = Transformer(config, block), settings.seed if seed is None else seed
        arrays, drawn = Weights(model.parameters(), settings.precision), []
        pytorch = textbook_weights(model, seed) if settings.draw == "pytorch" else None
        for parameter in arrays.parameters:
            name = parameter.name
            if name in written and written[name].shape == parameter.shape:
                arrays[name][...] = written[name]
            else:
                drawn.append(name)
                arrays[name][...] = (
                    pytorch[name] if pytorch else weights.tidy(parameter, config, seed)
                )
        if self.unused:
            notify(
                f"{self.name} leaves some parts out, so it does not use {_listing(self.unused)}."
            )
        if drawn and not self.is_builtin:
            notify(self.notice(drawn, seed))
        return SavedModel(
            config,
            arrays,
            self.tokenizer,
            self.source_tokenizer,
            task=self.task,
            block=block,
            builtin=self.name if self.is_builtin else None,
            examples=self.examples,
        )

    def written(self, block: type[Block] = Block) -> dict[str, Array]:
        table, parameters = self.document["weights"], Transformer(self.config, block).parameters()
        arrays = weights.written_weights(table, parameters)
        for parameter in parameters:
            tokens = weights.row_tokens(parameter, self.tokenizer, self.source_tokenizer)
            if tokens and (key := weights.key_for(table, parameter.name)):
                labels = table[key].labels
                if labels != tokens and sorted(labels) == sorted(tokens):
                    table[key].refuse(f"The rows of {key} must be in the vocabulary's order.")
        return arrays

    def notice(self, left_out: list[str], seed: int) -> str:
        drawn = [name for name in left_out if not weights.is_of_norm(name)]
        if not self.config.output_layer and self.config.layers == 1:  # as its exercise says
            drawn = list(map(weights.as_symbol, drawn))
        parts = []
        if drawn:
            parts.append(f"These are drawn with seed {seed}: {_listing(drawn)}.")
        if len(drawn) < len(left_out):
            parts.append("Norms that it does not give have gain 1 and bias 0.")
        return f"{self.name} leaves out some weights. {' '.join(parts)}"


def _listing(names: Iterable[str]) -> str:
    """A matrix that is in several layers is named once: decoder.{0,1}.attention.keys.weight."""
    layers: dict[str, list[str]] = {}
    for name in names:
        pattern = re.sub(r"\.\d+\.", ".*.", name)
        layers.setdefault(pattern, []).extend(re.findall(r"\.(\d+)\.", name))
    listed = []
    for pattern, numbers in layers.items():
        joined = ",".join(numbers)
        listed.append(pattern.replace("*", "{" + joined + "}" if len(numbers) > 1 else joined))
    return ", ".join(listed)


def format_of(path: Path) -> ModuleType:
    if path.suffix.lower() == ".toml":
        return toml
    from byhand.store.model_file import workbook

    return workbook


def is_model_file(path: Path) -> bool:
    """Whether a file that could also be data to train on is a model."""
    if path.suffix.lower() not in SUFFIXES or not path.is_file():
        return False
    return path.stat().st_size <= LARGEST_FILE and holds_model(path)


@system_errors_named()
def read(path: Path) -> ModelFile:
    if path.stat().st_size > LARGEST_FILE:
        raise ByhandError(f"{path} is over {LARGEST_FILE // 10**6} MB, the limit for a model file.")
    return from_document(format_of(path).read(path), str(path))


def from_document(document: Document, name: str) -> ModelFile:
    if not (document["model"] or document["weights"]):
        raise ByhandError(
            f"{name} is not a model: it has no table or sheet called model or weights. "
            "To see one, run: byhand new --out model.toml"
        )
    table = document["model"]
    if old := {key: table.pop(key) for key in migration.STRETCH if key in table}:
        place = next(iter(old.values())).place
        renamed = migration.rope_scaling_of({key: x.setting() for key, x in old.items()})
        for key, value in renamed.items():
            if table.setdefault(key, entry := Entry([[value]], place)) is not entry:
                table[key].refuse(f"{min(old)} is an older way to set {key}. Delete one of them.")
    document["weights"] = {key: x for key, x in document["weights"].items() if x.cells()}
    config, tokenizer, source = architecture_of(document, name)
    document["weights"], unused = weights.in_use(document["weights"], config)
    return ModelFile(
        unused=unused,
        name=name,
        document=document,
        about=table["about"].text() if "about" in table else "",
        config=config,
        tokenizer=tokenizer,
        source_tokenizer=source,
        task=_task(document["task"]),
        examples=_examples(document, config, tokenizer, source),
        training=_training(document["training"]),
        weight_settings=parsed(
            WeightSettings, {key: table[key] for key in WEIGHT_KEYS if key in table}
        ),
    )


def _task(table: Table) -> Task | None:
    if not table:
        return None
    kind = KINDS.get(table["name"].text() if "name" in table else "")
    if kind is None:
        next(iter(table.values())).refuse(f"A task's name is one of {', '.join(KINDS)}.")
    return parsed(kind, table)


def _training(table: Table) -> TrainOptions:
    check_keys(table, ["examples", "answer_after", *TRAINING_KEYS])
    return parsed(TrainOptions, table, besides=("examples", "answer_after"))


def _examples(
    document: Document, config: Config, tokenizer: Tokenizer, source: Tokenizer | None
) -> Examples:
    shown, training = document["example"], document["training"]
    check_keys(shown, ["text", "target"])
    in_pairs = bool(config.encoder_layers or not config.causal or document["task"])
    readers = [source or tokenizer, tokenizer]

    def checked(entry: Entry, side: int, *cell: int) -> str:
        text = entry.text(*cell)
        if not document["task"]:  # which spells it in its own way
            with entry.blamed(*cell):
                readers[side].encode(text)
        return text

    text = checked(shown["text"], 0) if "text" in shown else None
    target = checked(shown["target"], 1) if "target" in shown else None
    if text is None and target is not None:
        if in_pairs:
            shown["target"].refuse("A target needs its text.")
        text = ""  # a GPT goes on from its start token
    if text is None and not config.output_layer:
        ordinary = [x for x in tokenizer.vocabulary.tokens if x not in tokenizer.special]
        text = _joined(tokenizer, ordinary)

    rows = []
    if entry := training.get("examples"):
        for r, row in enumerate(entry.rows):
            if len(row) != (2 if in_pairs else 1):
                form = "a text and its target" if in_pairs else "one text"
                entry.refuse(f"Example {r + 1} must be {form}, and has {len(row)} parts.", r, 0)
            rows.append([checked(entry, c, r, c) for c in range(len(row))])
    elif text is not None and config.output_layer and not in_pairs:
        rows = [[_joined(tokenizer, list(filter(None, [text, target])))]]
    elif text is not None and target is not None:
        rows = [[text, target]]
    answer_after = training["answer_after"].text() if "answer_after" in training else None
    if answer_after is not None and answer_after not in tokenizer.ids:
        training["answer_after"].refuse(f"{answer_after!r} is not among the tokens.")
    return Examples(text=text, target=target, rows=rows, answer_after=answer_after)


def _joined(tokenizer: Tokenizer, parts: list[str]) -> str:
    return (" " if tokenizer.kind == "word" else "").join(parts)
