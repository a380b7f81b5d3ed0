"""What a model folder holds, and how it is read and written. No file in it is a pickle."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from byhand.arrays import Array, Keep, Weights
from byhand.data import vocabulary
from byhand.data.examples import Examples
from byhand.data.kinds import Kind, kind_of
from byhand.data.tasks.rules import Task
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.errors import ByhandError
from byhand.model import lora
from byhand.model.config import Config
from byhand.model.transformer import Block, Transformer
from byhand.own_code import check_mergeable
from byhand.store import atomic, tensors
from byhand.store.base import Base, digest
from byhand.store.description import Description
from byhand.store.generation import GenerationDefaults
from byhand.store.record import RunRecord
from byhand.store.snapshots import Snapshot

CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.jsonl"
TOKENIZER, SOURCE_TOKENIZER = "tokenizer.json", "source_tokenizer.json"
SNAPSHOTS, ADAPTER, RESUME = "snapshots.jsonl", "adapter.safetensors", "resume.safetensors"
FILES = (CONFIG, WEIGHTS, ADAPTER, METRICS, SNAPSHOTS, TOKENIZER, SOURCE_TOKENIZER, RESUME)

T = TypeVar("T")
Json = dict[str, Any]
# One validation: its step, its losses and scores, and any figures that callbacks logged.
MetricsRow = dict[str, int | float]


@dataclass
class SavedModel:
    """A model, with all that is needed to use it."""

    config: Config
    weights: Weights
    tokenizer: Tokenizer
    source_tokenizer: Tokenizer | None = None  # if a translator's two sides have their own
    training: RunRecord | None = None
    metrics: list[MetricsRow] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)  # for the report
    task: Task | None = None  # how prompts and answers are spelt, if it was trained on a task
    generation: GenerationDefaults = field(default_factory=GenerationDefaults)
    block: type[Block] = Block
    builtin: str | None = None  # its name, if it is a built-in
    examples: Examples = field(default_factory=Examples)  # of a built-in or a model file
    base: Base | None = None  # the frozen model, if this one has LoRA's adapters
    origin: Path | None = None  # the folder or the file that it was opened from, or trained into

    @property
    def inputs(self) -> list[Path]:
        """The places that it was read from, which no output may replace."""
        base = Path(self.base.id) if self.base else None
        return [path for path in (self.origin, base, block_file(self.block)) if path]

    @property
    def record(self) -> RunRecord:
        """Of a model that is known to have been trained."""
        assert self.training
        return self.training

    def merged(self) -> "SavedModel":
        """The same model, standing alone: any adapters are added into its matrices."""
        return self.converted(tensors.as_weights) if self.config.lora_rank else self

    def converted(self, keep: Keep) -> "SavedModel":
        """Merged, with its weights in the format that `keep` makes."""
        if self.config.lora_rank:
            check_mergeable(Transformer(self.config, self.block), self.weights)
        config, weights = replace(self.config, lora_rank=0), keep(lora.merging(self.weights))
        weights.step = self.weights.step
        return replace(self, config=config, weights=weights, base=None)

    @property
    def kind(self) -> Kind:
        return kind_of(
            self.tokenizer,
            task=self.task,
            has_encoder=self.config.encoder_layers > 0,
            source_tokenizer=self.source_tokenizer,
            causal=self.config.causal,
            context=self.config.context,
        )


def block_file(block: type[Block]) -> Path | None:
    """Where a block of the user's is written. A notebook's has no file."""
    file = getattr(sys.modules.get(block.__module__), "__file__", None)
    return Path(file) if file and block is not Block else None


def block_argument(block: type[Block]) -> str | None:
    """What --block takes for a block of the user's."""
    return None if block is Block else f"{block_file(block) or 'FILE.py'}:{block.__name__}"


def block_flag(block: type[Block]) -> list[str]:
    """The words that a command needs for a model of this block."""
    return ["--block", argument] if (argument := block_argument(block)) else []


def save(
    folder: atomic.Cleared, saved: SavedModel, resume: Mapping[str, Array] | None = None
) -> None:
    description = Description(
        architecture=saved.config,
        tokens=saved.tokenizer.framing,
        task=saved.task,
        generation=saved.generation,
        block=saved.block.__name__,
        block_argument=block_argument(saved.block),
        step=saved.weights.step,
        training=saved.training,
        examples=saved.examples,
        base=saved.base,
    )
    weights = saved.weights.trainable() if saved.base else _widened(saved.weights)
    files: atomic.Files = {
        CONFIG: json_bytes(description.to_json()),
        ADAPTER if saved.base else WEIGHTS: partial(tensors.write, weights),
        TOKENIZER: saved.tokenizer.vocabulary.to_json().encode(),
        METRICS: _jsonl(saved.metrics),
    }
    if saved.snapshots:
        files[SNAPSHOTS] = _jsonl(saved.snapshots)
    if saved.source_tokenizer:
        files[SOURCE_TOKENIZER] = saved.source_tokenizer.vocabulary.to_json().encode()
    if resume:
        files[RESUME] = partial(tensors.write, resume)
    atomic.write_all(folder, files, FILES)


def remove(folder: atomic.Cleared) -> None:
    """Delete a model's own files. Any other stays."""
    atomic.settle(folder)
    for name in FILES:
        (folder / name).unlink(missing_ok=True)


Opener = Callable[[str], SavedModel]  # finds a model by its name


def load(
    folder: Path, block: type[Block], open_base: Opener, keep: Keep = tensors.as_weights
) -> SavedModel:
    """`keep` makes the weights from their numbers. An adapter stays beside its base."""
    # A run may save while this reads. Every save changes config.json, so reading it again tells.
    while True:
        before = _parse(folder, CONFIG, bytes)
        try:
            saved = _load(folder, block, open_base, keep)
        except ByhandError:
            if _parse(folder, CONFIG, bytes) == before:
                raise
        else:
            if _parse(folder, CONFIG, bytes) == before:
                return saved


def description_of(folder: Path) -> Description:
    return _parse(folder, CONFIG, Description.from_json)


def holds_model(folder: Path) -> bool:
    """Whether byhand wrote the folder's config.json."""
    return {"format_version", "architecture"} <= _keys(folder)


def holds_foreign_model(folder: Path) -> bool:
    """Whether the folder's config.json is in the format of `transformers`."""
    return "model_type" in _keys(folder)


def _keys(folder: Path) -> set[str]:
    with suppress(ByhandError):
        return _parse(folder, CONFIG, lambda content: set(json.loads(content)))
    return set()


def base_of(folder: Path) -> Path | None:
    """Where the base is, if the folder holds an adapter."""
    with suppress(ByhandError):
        if base := description_of(folder).base:
            return base.place(folder)
    return None


def own_block(folder: Path) -> str | None:
    """The name of the block of the user's that a folder's model is built of, if there is one."""
    with suppress(ByhandError):
        return description_of(folder).own_block
    return None


def _check_block(description: Description, block: type[Block]) -> None:
    name = description.own_block
    if name == (None if block is Block else block.__name__):
        return
    if name is None:
        raise ByhandError(f"The model is built of the stock block, and not of {block.__name__}.")
    argument = description.block_argument or f"FILE.py:{name}"
    raise ByhandError(
        f"The model is built of a block called {name}, and a model folder never runs code by "
        f"itself. If you trust its file, add --block {shlex.quote(argument)}, or in Python, "
        f"block={argument!r} or the class."
    )


def load_checkpoint(folder: Path, run: SavedModel) -> SavedModel:
    """A run's model as it was earlier. An adapter shares the base that is in memory."""
    weights = run.weights.copy()
    name, arrays = (ADAPTER, weights.trainable()) if run.base else (WEIGHTS, weights)
    with blaming(folder, name):
        atomic.read(folder, name, partial(_read_into, arrays))
    weights.step = description_of(folder).step
    return replace(run, weights=weights)


def load_resume(folder: Path, into: Mapping[str, Array]) -> None:
    with blaming(folder, RESUME):
        atomic.read(folder, RESUME, partial(_read_into, into))


def json_bytes(document: Json) -> bytes:
    return (json.dumps(document, indent=2) + "\n").encode()


@contextmanager
def blaming(folder: Path, name: str) -> Iterator[None]:
    """Whatever goes wrong in reading a file becomes a message that names it."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ByhandError(f"{folder} is not a whole model folder: it has no {name}.") from error
    except PermissionError as error:
        raise ByhandError(f"{folder / name} cannot be read: permission denied.") from error
    except ByhandError as error:
        raise ByhandError(f"{folder / name}: {error}") from error
    except Exception as error:  # tokenizers raises no narrower kind
        raise ByhandError(
            f"{folder / name} is damaged or cut off ({error}). Copy the folder again, or retrain."
        ) from error


def check_size(config: Config, files: Sequence[Path]) -> None:
    """A false config could describe a model that is too large even to list."""
    layers = config.layers + config.encoder_layers
    if layers * config.width > sum(file.stat().st_size for file in files):
        raise ByhandError(f"It is too small for the model that {CONFIG} describes.")


def _load(folder: Path, block: type[Block], open_base: Opener, keep: Keep) -> SavedModel:
    description = description_of(folder)
    config, base, source = description.architecture, description.base, None
    with blaming(folder, CONFIG):
        _check_block(description, block)
    tokenizer = _tokenizer(folder, TOKENIZER, description.tokens, config.vocabulary)
    if config.source_vocabulary:
        bare = Framing(start=None, end=None)
        source = _tokenizer(folder, SOURCE_TOKENIZER, bare, config.source_vocabulary)
    if base:
        base, frozen = _open_base(folder, base, open_base)
        with blaming(folder, ADAPTER):
            weights = atomic.read(folder, ADAPTER, lambda x: _adapted(x, config, block, frozen))
    else:
        with blaming(folder, WEIGHTS):
            weights = atomic.read(folder, WEIGHTS, lambda x: _weights(x, config, block, keep))
    weights.step = description.step
    return SavedModel(
        config,
        weights,
        tokenizer,
        source,
        training=description.training,
        metrics=_parse(folder, METRICS, _metrics, optional=True),
        snapshots=_parse(folder, SNAPSHOTS, _snapshots, optional=True),
        task=description.task,
        generation=description.generation,
        block=block,
        examples=description.examples,
        base=base,
    )


def _parse(folder: Path, name: str, decode: Callable[[bytes], T], optional: bool = False) -> T:
    with blaming(folder, name):
        try:
            return decode(atomic.read(folder, name, Path.read_bytes))
        except FileNotFoundError:
            if not optional:
                raise
            return decode(b"")


def _tokenizer(folder: Path, name: str, framing: Framing, size: int) -> Tokenizer:
    content = _parse(folder, name, bytes.decode)
    with blaming(folder, name):
        return Tokenizer(vocabulary.from_json(content), framing).checked_against(size)


def _weights(path: Path, config: Config, block: type[Block], keep: Keep) -> Weights:
    check_size(config, [path])
    parameters = Transformer(config, block).parameters()
    tensors.check_shapes(tensors.shapes_in(path), {x.name: x.shape for x in parameters})
    return keep({x: partial(tensors.read, path, x.name) for x in parameters})


def _open_base(folder: Path, base: Base, open_base: Opener) -> tuple[Base, SavedModel]:
    name = str(base.place(folder)) if base.is_path else base.id
    adapter = f"{folder} holds a LoRA adapter for {base.id}"
    remedy = f'Put the original back, or write where it is now under "base" in {folder / CONFIG}.'
    if (Path(name) / ADAPTER).exists():
        raise ByhandError(f"{adapter}, which is now an adapter itself. {remedy}")
    try:
        found = open_base(name)
    except ByhandError as error:
        raise ByhandError(f"{adapter}, which cannot be opened: {error} {remedy}") from error
    if digest(found.weights) != base.sha256:
        raise ByhandError(f"{adapter}, whose weights have changed since. {remedy}")
    return replace(base, id=str(Path(name).resolve()) if base.is_path else name), found


def _adapted(path: Path, config: Config, block: type[Block], base: SavedModel) -> Weights:
    if replace(config, lora_rank=0) != base.config:
        raise ByhandError(f"Its base no longer has the architecture that {CONFIG} describes.")
    parameters = Transformer(config, block).parameters()
    tensors.check_shapes(
        tensors.shapes_in(path), {x.name: x.shape for x in parameters if x.trainable}
    )
    weights = lora.on_base(parameters, base.weights)
    _read_into(weights.trainable(), path)
    return weights


def _read_into(arrays: Mapping[str, Array], path: Path) -> None:
    tensors.check_shapes(tensors.shapes_in(path), {name: x.shape for name, x in arrays.items()})
    for name in sorted(arrays, key=lambda name: -arrays[name].size):
        tensors.fill(arrays[name], tensors.read(path, name))


def _widened(weights: Weights) -> Weights:
    return weights.copy(np.float32) if any(x.itemsize < 4 for x in weights.values()) else weights


def _jsonl(rows: Sequence[Mapping[str, object]]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _metrics(content: bytes) -> list[MetricsRow]:
    rows = [dict(json.loads(line)) for line in content.splitlines()]
    if not all(type(row["step"]) is int for row in rows):
        raise ValueError("a step is not a whole number")
    return rows


def _snapshots(content: bytes) -> list[Snapshot]:
    return [msgspec.convert(json.loads(line), Snapshot) for line in content.splitlines()]
