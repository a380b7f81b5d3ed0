"""The answers of the page's frame: the list of models, and the facts of the chosen one."""

from dataclasses import dataclass
from typing import Literal

from byhand.api.model import Model
from byhand.store.generation import GenerationDefaults
from byhand.studio.models import Listed
from byhand.studio.state import EmptyRequest, ModelRequest, Studio

Kind = Literal["text", "chat", "translator", "task", "classifier"]


@dataclass
class Catalogue:
    models: list[Listed]
    first: str | None  # the one that the command line named


@dataclass
class Description:
    id: str
    name: str
    kind: Kind
    translates: bool
    parameters: int
    layers: int
    heads: int
    width: int
    context: int
    vocabulary: int
    generation: GenerationDefaults
    version: str  # it changes when a run is saved again


def catalogue(studio: Studio, request: EmptyRequest) -> Catalogue:
    return Catalogue(studio.models.listed(), studio.models.first)


def describe(studio: Studio, request: ModelRequest) -> Description:
    opened = studio.models.open(request.model)
    model, config = opened.model, opened.model.config
    return Description(
        id=request.model,
        name=request.model.rpartition(":")[2],
        kind=kind_of(model),
        translates=model.translates,
        parameters=model.weights.size,
        layers=config.layers,
        heads=config.heads,
        width=config.width,
        context=config.context,
        vocabulary=config.vocabulary,
        generation=model.saved.generation,
        version=str(opened.version),
    )


def kind_of(model: Model) -> Kind:
    if model.saved.task:
        return "task"
    if model.tokenizer.labels:
        return "classifier"
    if model.translates:
        return "translator"
    return "chat" if model.tokenizer.framing.get("chat") else "text"


def sample_inputs(model: Model) -> list[str]:
    """The validation texts that a translator or a classifier was watched on."""
    if not ((model.translates or model.tokenizer.labels) and model.saved.snapshots):
        return []
    return [x.partition("\n→")[0] for x in model.saved.snapshots[-1]["samples"]]
