"""What to explain: the arguments of `explain`, which a workbook also remembers."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

from msgspec import Meta

from byhand.data.chat import Messages
from byhand.generation.beam import Search
from byhand.options import LearningRate
from byhand.settings import Seed, option


@dataclass(frozen=True)
class Setup:
    text: str | Messages | None = option("The text, or the conversation, to work through.")
    target: str | None = option("The right translation, or the right continuation.")
    backward: bool = option("Add gradients and an update.", False)
    seed: Seed | None = option("Draw new weights by this seed.")
    optimizer: Literal["sgd", "adam"] = option("For the update.", "sgd")
    lr: LearningRate | None = option("The update's learning rate.")
    beam: Annotated[int, Meta(ge=1, lt=100)] = option("For a translator's search.", Search.beam)

    @property
    def changed(self) -> list[str]:
        """The names of the settings that differ from their defaults."""
        return [spec.name for spec in fields(self) if getattr(self, spec.name) != spec.default]
