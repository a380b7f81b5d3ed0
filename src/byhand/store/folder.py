"""What a model folder holds, and how it is read and written. No file in it is a pickle."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from byhand.arrays import Array, Keep, Weights
from byhand.data import vocabulary
from byhand.data.examples import Examples
from byhand.data.kinds import Kind, kind_of
from byhand.data.tasks.rules import KINDS, Task
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.errors import ByhandError
from byhand.model import lora
from byhand.model.config import Config
from byhand.model.transformer import Block, Transformer
from byhand.settings import given, parse
from byhand.store import atomic, format_1, tensors
from byhand.store.base import Base, digest
from byhand.store.generation import GenerationDefaults

FORMAT_VERSION = 2
CONFIG, WEIGHTS, METRICS = "config.json", "model.safetensors", "metrics.jsonl"
TOKENIZER, SOURCE_TOKENIZER, RESUME = (
    "tokenizer.json",
    "source_tokenizer.json",
    "resume.safetensors",
)
SNAPSHOTS, ADAPTER = "snapshots.jsonl", "adapter.safetensors"
FILES = (CONFIG, WEIGHTS, ADAPTER, METRICS, SNAPSHOTS, TOKENIZER, SOURCE_TOKENIZER, RESUME)

T = TypeVar("T")
Arrays = TypeVar("Arrays", bound=Mapping[str, Array])
Json = dict[str, Any]


@dataclass
class SavedModel:
    """A model, with all that is needed to use it."""

    config: Config
    weights: Weights
    tokenizer: Tokenizer
    source_tokenizer: Tokenizer | None = None  # if a translator's two sides have their own
    training: Json = field(default_factory=dict)  # a `RunRecord`
    metrics: list[Json] = field(default_factory=list)
    snapshots: list[Json] = field(default_factory=list)  # for the report
    task: Task | None = None  # how prompts and answers are spelt, if it was trained on a task
    generation: GenerationDefaults = field(default_factory=GenerationDefaults)
    block: type[Block] = Block
    builtin: str | None = None  # its name, if it is a built-in
    examples: Examples | None = None  # if it is a built-in or a model file, or began as one
    base: Base | None = None  # the frozen model, if this one has LoRA's adapters
    origin: Path | None = None  # the folder or the file that it was opened from, or trained into

    @property
    def inputs(self) -> list[Path]:
        """The places that it was read from, which no output may replace."""
        base = Path(self.base.id) if self.base and self.base.is_path else None
        return [path for path in (self.origin, base, block_file(self.block)) if path]

    def merged(self) -> "SavedModel":
        """The same model, standing alone: any adapters are added into its matrices."""
        if not self.config.lora_rank:
            return self
        config, weights = replace(self.config, lora_rank=0), lora.merged(self.weights)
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
    own = {"block_argument": block_argument(saved.block), "step": saved.weights.step}
    description = {
        "format_version": FORMAT_VERSION,
        "architecture": asdict(saved.config),
        "tokens": saved.tokenizer.framing.to_json(),
        "task": saved.task and asdict(saved.task),
        **({"generation": given(saved.generation)} if given(saved.generation) else {}),
        "block": saved.block.__name__,
        **(own if own["block_argument"] else {}),
        "training": saved.training,
        **({"examples": asdict(saved.examples)} if saved.examples else {}),
        **({"base": asdict(saved.base)} if saved.base else {}),
    }
    weights = saved.weights.trainable() if saved.base else _widened(saved.weights)
    files: atomic.Files = {
        CONFIG: json_bytes(description),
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
    folder: Path,
    block: type[Block] = Block,
    open_base: Opener | None = None,
    keep: Keep = tensors.as_weights,
) -> SavedModel:
    """`keep` makes the weights from their numbers. An adapter stays beside its base."""
    # A run may save while this reads. Every save changes config.json, so reading it again tells.
    while True:
        before = _parse(folder, CONFIG, bytes)
        try:
            saved = _load(folder, block, open_base or (lambda name: load(Path(name), block)), keep)
        except ByhandError:
            if _parse(folder, CONFIG, bytes) == before:
                raise
        else:
            if _parse(folder, CONFIG, bytes) == before:
                return saved


def holds_model(folder: Path) -> bool:
    """Whether byhand wrote the folder's config.json."""
    try:
        return {"format_version", "architecture"} <= _parse(folder, CONFIG, _keys)
    except ByhandError:
        return False


def holds_foreign_model(folder: Path) -> bool:
    """Whether the folder's config.json is in the format of `transformers`."""
    try:
        return "model_type" in _parse(folder, CONFIG, _keys)
    except ByhandError:
        return False


def base_of(folder: Path) -> Path | None:
    """Where the base is, if the folder holds an adapter of a local model."""
    try:
        base = _parse(folder, CONFIG, _base)
    except ByhandError:
        return None
    return base.place(folder) if base.is_path else None


def training_of(folder: Path) -> Json:
    """The record of a folder's run, without reading the model."""
    return _parse(folder, CONFIG, lambda content: dict(_current(content)["training"]))


def own_block(folder: Path) -> str | None:
    """The name of the block of the user's that a folder's model is built of, if there is one."""
    try:
        return _parse(folder, CONFIG, lambda content: _own_block(json.loads(content)))
    except ByhandError:
        return None


def _own_block(description: Json) -> str | None:
    is_own = description["block"] != "Block" or "block_argument" in description
    return str(description["block"]) if is_own else None


def _check_block(description: Json, block: type[Block]) -> None:
    name = _own_block(description)
    if name == (None if block is Block else block.__name__):
        return
    if name is None:
        raise ByhandError(f"The model is built of the stock block, and not of {block.__name__}.")
    argument = str(description.get("block_argument", f"FILE.py:{name}"))
    raise ByhandError(
        f"The model is built of a block called {name}, and a model folder never runs code by "
        f"itself. If you trust its file, add --block {shlex.quote(argument)}, or in Python, "
        f"block={argument!r} or the class."
    )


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
    if (config.layers + config.encoder_layers) * config.width > sum(
        x.stat().st_size for x in files
    ):
        raise ByhandError(f"It is too small for the model that {CONFIG} describes.")


def _load(folder: Path, block: type[Block], open_base: Opener, keep: Keep) -> SavedModel:
    config, framing, task, training = _parse(folder, CONFIG, lambda x: _description(x, block))
    tokenizer = _parse(folder, TOKENIZER, lambda x: _tokenizer(x, config.vocabulary, framing))
    base = None
    if config.lora_rank:
        base = _parse(folder, CONFIG, _base)
        base, frozen = _open_base(folder, base, open_base)
        with blaming(folder, ADAPTER):
            weights = atomic.read(folder, ADAPTER, lambda x: _adapted(x, config, block, frozen))
    else:
        with blaming(folder, WEIGHTS):
            weights = atomic.read(folder, WEIGHTS, lambda x: _weights(x, config, block, keep))
    weights.step = _parse(folder, CONFIG, lambda x: int(json.loads(x).get("step", 0)))
    saved = SavedModel(config, weights, tokenizer, training=training, task=task, block=block)
    saved.examples, saved.base = _parse(folder, CONFIG, _examples), base
    if size := config.source_vocabulary:
        saved.source_tokenizer = _parse(
            folder, SOURCE_TOKENIZER, lambda x: _tokenizer(x, size, Framing(start=None, end=None))
        )
    saved.generation = _parse(folder, CONFIG, _generation)
    saved.metrics = _parse(folder, METRICS, partial(_rows, "step"), optional=True)
    saved.snapshots = _parse(folder, SNAPSHOTS, partial(_rows, "number"), optional=True)
    return saved


def _parse(folder: Path, name: str, decode: Callable[[bytes], T], optional: bool = False) -> T:
    with blaming(folder, name):
        try:
            return decode(atomic.read(folder, name, Path.read_bytes))
        except FileNotFoundError:
            if not optional:
                raise
            return decode(b"")


def _keys(content: bytes) -> set[str]:
    return set(json.loads(content))


def _current(content: bytes) -> Json:
    """A config.json of any version, as this version would write it."""
    description: Json = json.loads(content)
    version = description.get("format_version")
    if type(version) is not int or version < 1:
        raise ByhandError("It has no format_version, so byhand did not write it.")
    if version > FORMAT_VERSION:
        raise ByhandError(
            f"Its format_version is {version}, and this byhand reads up to {FORMAT_VERSION}. "
            "Upgrade byhand."
        )
    format_1.migrate(description)
    return description


def _description(content: bytes, block: type[Block]) -> tuple[Config, Framing, Task | None, Json]:
    description = _current(content)
    if unknown := set(description) - {
        "format_version",
        "architecture",
        "tokens",
        "task",
        "generation",
        "block",
        "block_argument",
        "step",
        "training",
        "examples",
        "base",
    }:
        raise ByhandError(f"There is no setting called {min(unknown)}.")
    _check_block(description, block)
    config, task = parse(Config, description["architecture"]), description["task"]
    task = task and parse(KINDS[task["name"]], task)
    return config, parse(Framing, description["tokens"]), task, dict(description["training"])


def _generation(content: bytes) -> GenerationDefaults:
    return parse(GenerationDefaults, json.loads(content).get("generation", {}))


def _examples(content: bytes) -> Examples | None:
    examples = _current(content).get("examples")
    return parse(Examples, examples) if examples else None


def _tokenizer(content: bytes, size: int, framing: Framing) -> Tokenizer:
    return Tokenizer(vocabulary.from_json(content.decode()), framing).checked_against(size)


def _weights(path: Path, config: Config, block: type[Block], keep: Keep) -> Weights:
    check_size(config, [path])
    parameters = Transformer(config, block).parameters()
    tensors.check_shapes(tensors.shapes_in(path), {x.name: x.shape for x in parameters})
    return keep({x: partial(tensors.read, path, x.name) for x in parameters})


def _base(content: bytes) -> Base:
    return parse(Base, json.loads(content)["base"])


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


def _read_into(arrays: Arrays, path: Path) -> Arrays:
    tensors.check_shapes(tensors.shapes_in(path), {name: x.shape for name, x in arrays.items()})
    for name in sorted(arrays, key=lambda name: -arrays[name].size):
        tensors.fill(arrays[name], tensors.read(path, name))
    return arrays


def _widened(weights: Weights) -> Weights:
    return weights.copy(np.float32) if any(x.itemsize < 4 for x in weights.values()) else weights


def _jsonl(rows: list[Json]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _rows(counter: str, content: bytes) -> list[Json]:
    rows = [dict(json.loads(line)) for line in content.splitlines()]
    if not all(type(row[counter]) is int for row in rows):
        raise ValueError(f"a {counter} is not a whole number")
    return rows
