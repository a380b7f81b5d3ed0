"""The models that the browser may ask for, and those of them that are in memory.

An id is a built-in's name, `run:NAME` for a run in the workspace, `named:NAME` for the folder that
the command line named, or a Hugging Face id.
"""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar, cast

from byhand.api.blocks import block_among, checked_block
from byhand.api.model import Model, load
from byhand.builtin import BUILTINS, model_file
from byhand.errors import ByhandError
from byhand.explain.request import base_name
from byhand.model.transformer import Block
from byhand.store import folder as store
from byhand.store.base import is_hub_id
from byhand.studio.workspace import Workspace
from byhand.ui.text import shell_command

MOST_MODELS = 6
MOST_BYTES = 1e9  # of weights. The model in use stays, whatever its size

T = TypeVar("T")


@dataclass
class Listed:
    id: str
    name: str
    group: Literal["named", "run", "builtin", "hub"]


class OpenModel:
    """Every tab and thread shares `model`, so its weights must not be changed."""

    def __init__(self, model: Model, version: int) -> None:
        self.model, self.version = model, version
        self.size = sum(array.nbytes for array in model.weights.values())
        self.lock = threading.RLock()
        self.caches: dict[object, object] = {}

    def cache(self, make: Callable[[Model], T]) -> T:
        """`make(model)`, made once, and dropped with the model: a cache of traces, say."""
        with self.lock:
            if make not in self.caches:
                self.caches[make] = make(self.model)
            return cast(T, self.caches[make])


class Models:
    def __init__(
        self, workspace: Workspace, named: str | None = None, blocks: Sequence[str] = ()
    ) -> None:
        self.workspace = workspace
        self.blocks = list(map(checked_block, blocks))  # only the command line can name their files
        self.named: dict[str, str] = {}  # the id and the path of the command line's folder
        self.from_hub: dict[str, None] = {}  # the ids that have been opened, in order
        self.in_memory: dict[str, OpenModel] = {}  # the least recently used first
        self.lock = threading.Lock()
        self.loading: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.first = self.admit(named) if named else None

    def admit(self, name: str) -> str:
        """Open the model that the command line names, and return its id."""
        id = name
        if os.path.exists(os.path.expanduser(name)) or not is_hub_id(name):  # noqa: PTH110, PTH111
            model = load(name, block=block_among(self.blocks, name))
            if not model.saved.builtin:
                id = self.id_of(Path(name).expanduser())
            self.add(id, model)
        self.open(id)
        return id

    def add(self, id: str, model: Model) -> None:
        """Offer a model that is in memory already."""
        self.keep(id, OpenModel(model, self.version(id)))

    def id_of(self, folder: Path) -> str:
        runs, name = self.workspace.root / "runs", folder.resolve().name
        if folder.resolve().parent == runs.resolve() and name in self.workspace.names("runs"):
            return f"run:{name}"
        id = f"named:{base_name(str(folder))}"
        self.named[id] = str(folder)
        return id

    def listed(self) -> list[Listed]:
        runs = self.workspace.names("runs")
        saved = [x for x in runs if store.holds_model(self.workspace.root / "runs" / x)]
        return [
            *(Listed(id, id.removeprefix("named:"), "named") for id in self.named),
            *(Listed(f"run:{name}", name, "run") for name in saved),
            *(Listed(name, name, "builtin") for name in BUILTINS),
            *(Listed(id, id, "hub") for id in list(self.from_hub)),
        ]

    def get(self, id: str) -> Model:
        return self.open(id).model

    def open(self, id: str) -> OpenModel:
        """A run that has been saved again since it was opened is read again."""
        with self.lock:
            loading = self.loading[id]
        with loading:  # a download holds up only those who want the same model
            version, opened = self.version(id), self.in_memory.get(id)
            if opened is None or opened.version != version:
                opened = OpenModel(self.load(id), version)
            self.keep(id, opened)
            return opened

    def keep(self, id: str, opened: OpenModel) -> None:
        with self.lock:
            self.in_memory.pop(id, None)
            self.in_memory[id] = opened
            while len(self.in_memory) > 1 and (
                len(self.in_memory) > MOST_MODELS
                or sum(x.size for x in self.in_memory.values()) > MOST_BYTES
            ):
                del self.in_memory[next(iter(self.in_memory))]

    def save(self, model: Model, name: str) -> str:
        """Write a model to the workspace, beside any that has the name already. Returns its id."""
        name = self.workspace.unused("runs", name)
        model.save(self.workspace.path("runs", name))
        return f"run:{name}"

    def folder(self, id: str) -> Path | None:
        if id.startswith("run:"):
            return self.workspace.path("runs", id.removeprefix("run:"))
        return Path(self.named[id]) if id in self.named else None

    def argument(self, id: str) -> str:
        """What the command line calls the model. It may be a local path, so never save it."""
        return str(self.folder(id) or id)

    def block(self, id: str | None) -> type[Block]:
        """The one that a model is built of, found without opening it."""
        folder = self.folder(id) if id else None
        return block_among(self.blocks, folder) if folder else Block

    def command(self, verb: str, id: str, texts: list[str], flags: Sequence[str] = ()) -> str:
        """The command that does with a model what the page has asked."""
        flags = [*flags, *store.block_flag(self.block(id))]
        looks_like_a_flag = any(text.startswith("-") for text in texts)
        words = [*flags, "--", *texts] if looks_like_a_flag else [*texts, *flags]
        return shell_command(["byhand", verb, self.argument(id), *words])

    def version(self, id: str) -> int:
        folder = self.folder(id)
        try:
            file = folder / store.CONFIG if folder and folder.is_dir() else folder
            return file.stat().st_mtime_ns if file else 0
        except OSError:
            return 0

    def load(self, id: str) -> Model:
        if id in BUILTINS:  # and not a folder of that name, which nobody has named
            return Model(model_file(id).saved(), id)
        if folder := self.folder(id):
            if not folder.exists():
                raise ByhandError(f"There is no model called {folder.name}. Choose another.")
            # An absolute path is never taken for a Hub id.
            model = load(folder.absolute(), block=self.block(id))
            model.name = base_name(model.name)
            return model
        if not is_hub_id(id):
            raise ByhandError(
                f"{id[:80]} is not a Hugging Face id, such as openai-community/gpt2. "
                "To open a folder, start the studio with it: byhand studio FOLDER"
            )
        model = load(id)
        self.from_hub[id] = None
        return model
