"""The answers of the page's frame: the list of models, and the facts of the chosen one."""

from dataclasses import dataclass

from byhand.store.generation import GenerationDefaults
from byhand.studio.models import Listed
from byhand.studio.state import EmptyRequest, ModelRequest, Studio


@dataclass
class Catalogue:
    models: list[Listed]
    first: str | None  # the one that the command line named


@dataclass
class Description:
    id: str
    name: str
    kind: str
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
        kind="text" if model.kind.name == "encoder" else model.kind.name,  # the pages' name for it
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
