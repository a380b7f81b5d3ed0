"""What a model folder's config.json says."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any

from byhand.data.examples import Examples
from byhand.data.tasks.rules import KINDS, Task
from byhand.data.tokenizer import Framing
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.settings import given, parse
from byhand.store import migration
from byhand.store.base import Base
from byhand.store.generation import GenerationDefaults
from byhand.store.record import RunRecord

FORMAT_VERSION = 3


@dataclass(frozen=True, kw_only=True)
class Description:
    """Each field is a key of the file."""

    architecture: Config
    tokens: Framing
    task: Task | None
    generation: GenerationDefaults
    block: str  # the name of its class
    block_argument: str | None  # for a block of the user's, what --block takes
    step: int  # the weights' updates so far, which such a block may read
    training: RunRecord | None
    examples: Examples
    base: Base | None

    @property
    def own_block(self) -> str | None:
        """The name of the block, if it is the user's."""
        return self.block if self.block != "Block" or self.block_argument else None

    @classmethod
    def from_json(cls, content: bytes) -> "Description":
        """Of any format version up to this one."""
        values = json.loads(content)
        version = values.get("format_version")
        if type(version) is not int or version < 1:
            raise ByhandError("It has no format_version, so byhand did not write it.")
        if version > FORMAT_VERSION:
            raise ByhandError(
                f"Its format_version is {version}, and this byhand reads up to {FORMAT_VERSION}. "
                "Upgrade byhand."
            )
        migration.migrate(values)
        if unknown := values.keys() - {"format_version", *(spec.name for spec in fields(cls))}:
            raise ByhandError(f"There is no setting called {min(unknown)}.")
        architecture = parse(Config, values["architecture"])
        task = values["task"]
        return cls(
            architecture=architecture,
            tokens=parse(Framing, values["tokens"]),
            task=parse(KINDS[task["name"]], task) if task else None,
            generation=parse(GenerationDefaults, values.get("generation", {})),
            block=str(values["block"]),
            block_argument=str(values.get("block_argument", "")) or None,
            step=int(values.get("step", 0)),
            training=RunRecord.from_json(values["training"]) if values["training"] else None,
            examples=parse(Examples, values.get("examples", {})),
            base=parse(Base, values["base"]) if architecture.lora_rank else None,
        )

    def to_json(self) -> dict[str, Any]:
        values = {"format_version": FORMAT_VERSION, **asdict(self)}
        values |= {"tokens": self.tokens.to_json(), "generation": given(self.generation)}
        values["training"] = self.training.to_json() if self.training else {}
        unused = [key for key in ("generation", "base") if not values[key]]
        if not self.examples:
            unused.append("examples")
        if not self.block_argument:
            unused += ["block_argument", "step"]
        return {key: value for key, value in values.items() if key not in unused}
