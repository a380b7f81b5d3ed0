"""The answers of Explore. Each request names its scene, so the server holds only caches."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from random import Random
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from byhand import builtin
from byhand.api.model import Model
from byhand.api.trace import DECIMALS
from byhand.arrays import Array
from byhand.data.kinds import AnswerKind, TaskKind
from byhand.errors import ByhandError
from byhand.explain.render.abridge import Selection, some
from byhand.explain.render.table import cautions
from byhand.explain.request import Setup, record_of
from byhand.explain.trace.attribution import ResidualStream, residual_stream
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.step import Record, Step
from byhand.explain.trace.weights import SMALL_MODEL, row_blocks
from byhand.settings import Whole
from byhand.studio.poke import Action, Assignment, Edit, Edited, Editor, actions_of
from byhand.studio.shell import sample_inputs
from byhand.studio.state import Download, Studio
from byhand.studio.workspace import name_like
from byhand.ui.web import overview as pictures
from byhand.ui.web import page
from byhand.ui.web.packing import TERMS, Json, Packer, packed

MOST_CHARACTERS = 4000
MOST_TOKENS = 256
FEW_WORDS = 64  # a vocabulary this small is listed under the text
Indices = Annotated[list[Whole], Meta(min_length=1, max_length=256)]


@dataclass(frozen=True)
class Scene:
    """A text in a model."""

    model: str
    text: str | None = None
    target: str | None = None
    ids: tuple[Whole, ...] = ()  # the decoder's exact tokens
    edits: tuple[Edit, ...] = ()
    reach: Literal["forward", "grad", "update"] = "forward"  # the last phase that is wanted
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: Annotated[float, Meta(gt=0, lt=1000)] | None = None


@dataclass
class View:
    record: Record
    edited: Edited
    actions: tuple[Action, ...]
    before: Record | None  # the same tokens, in the model without edits

    @cached_property
    def stream(self) -> ResidualStream:
        return residual_stream(self.record)

    def step(self, name: str) -> Step:
        if name not in self.record:
            raise ByhandError(f"There is no step called {name[:80]}.")
        return self.record[name]

    def old(self, step: Step) -> Step | None:
        """The same step before the edits."""
        old = self.before and self.before.steps.get(step.name)
        return old if old and old.shape == step.shape else None

    def block(self, packer: Packer, step: Step, rows: Array, columns: Array) -> Json:
        if rows.max() >= step.shape[0] or columns.max() >= step.shape[1]:
            raise ByhandError(
                f"{step.name} is {step.shape[0]:,} × {step.shape[1]:,}: it has no such cell."
            )
        old = self.old(step)
        before = packed(old.window(rows, columns) * 1.0) if old else None
        return packer.block(step, rows, columns) | {"before": before}


class Views:
    """The scenes of one model that were looked at last. Of a large model, only one is kept."""

    def __init__(self, model: Model) -> None:
        self.model, self.editor, self.lock = model, Editor(model), threading.Lock()
        self.is_small = model.weights.size <= SMALL_MODEL // 16
        self.kept: dict[Scene, View] = {}
        self.before: Record | None = None  # it serves one edit after another

    def of(self, scene: Scene) -> View:
        if scene.reach == "forward":
            scene = Scene(scene.model, scene.text, scene.target, scene.ids, scene.edits)
        key = replace(scene, reach="grad") if scene.reach == "update" else scene
        with self.lock:
            if key not in self.kept:
                while len(self.kept) >= (4 if self.is_small else 1):
                    del self.kept[next(iter(self.kept))]
                self.kept[key] = self.made(key)
            return self.kept[key]

    def made(self, scene: Scene) -> View:
        text, ids = self.text_of(scene), list(scene.ids)
        self.check_length(text, scene.target or "", ids)
        setup = Setup(text, scene.target, scene.reach != "forward", None, scene.optimizer, scene.lr)
        actions = actions_of(scene.edits)
        edited = self.editor.after(actions)
        record = record_of(edited.model, setup, asked=(), ids=ids)
        if not actions:
            self.before = None
            return View(record, edited, actions, None)
        ids, before = _ids_of(record), self.before
        if before is None or (before.setup, _ids_of(before)) != (record.setup, ids):
            before = self.before = record_of(self.model, record.setup, asked=(), ids=ids)
        return View(record, edited, actions, before)

    def text_of(self, scene: Scene) -> str | None:
        """Without a text, something that the model can read."""
        model, kind = self.model, self.model.kind
        if scene.ids and scene.text is None and not isinstance(kind, AnswerKind):
            return model.decode(model.tokenizer.checked(scene.ids))
        if scene.text is not None or builtin.examples_of(model.saved).text is not None:
            return scene.text
        texts = *kind.draw(Random(1), 1), *sample_inputs(model), "The cat sat on the", "the", "1"
        for text in texts:
            try:
                kind.packed(kind.start(text).prompt)
            except ByhandError:
                continue
            return text
        return ""

    def check_length(self, text: str | None, target: str, ids: list[int]) -> None:
        kind, way_out = self.model.kind, "byhand explain takes longer texts."
        if len(text or "") + len(target) > MOST_CHARACTERS:
            raise ByhandError(f"Explore reads up to {MOST_CHARACTERS:,} characters. {way_out}")
        if kind.context > MOST_TOKENS:
            (read,) = kind.prompt_tokenizer.encode_all([text or ""], Counter())
            (wanted,) = kind.tokenizer.encode_all([target], Counter())
            tokens = len(ids) or len(read) + len(wanted)
            if tokens > MOST_TOKENS:
                raise ByhandError(
                    f"Explore reads up to {MOST_TOKENS} tokens, not {tokens:,}. {way_out}"
                )


@contextmanager
def _viewing(studio: Studio, scene: Scene) -> Iterator[View]:
    with np.errstate(all="ignore"):  # an edit may make numbers overflow, which the page then shows
        view = studio.models.open(scene.model).part(Views).of(scene)
        if scene.reach == "update":
            view.record.complete()
        yield view


def _ids_of(record: Record) -> list[int]:
    tokens = record.steps.get("decoder.tokens")
    return tokens.value.ravel().astype(int).tolist() if tokens else []


@dataclass
class About:
    scene: Scene


def overview(studio: Studio, request: About) -> Json:
    scene = request.scene
    with _viewing(studio, scene) as view:
        record, model, ids = view.record, view.edited.model, _ids_of(view.record)
        phases = {"forward": ["forward"], "grad": ["forward", "grad"]}.get(scene.reach)
        steps = [x for x in record.steps.values() if not phases or x.phase in phases]
        tokenizer = model.kind.prompt_tokenizer
        is_listed = tokenizer.kind == "word" and len(tokenizer) <= FEW_WORDS
        is_listed = is_listed and not isinstance(model.kind, TaskKind)  # it spells for itself
        words = [tokenizer.decode([id]) for id in range(len(tokenizer))] if is_listed else []
        return {
            **pictures.overview(record, DECIMALS),
            **pictures.sketches(record, view.before),
            **Packer(record).catalogue(steps),
            "cautions": [*_spelling(model, record), *cautions(record)],
            "ids": ids,
            "vocabulary": [word for word in words if word],
            "continued": _continued(view, ids),
            "isUntrained": bool(model.saved.builtin) and not model.saved.training,
            "builtin": model.saved.builtin,
            "losses": view.edited.losses,
            "changes": _changes(view, steps),
            "update": scene.reach == "update" and [record.setup.optimizer, record.setup.lr],
        }


def _spelling(model: Model, record: Record) -> list[str]:
    if not isinstance(model.kind, TaskKind):
        return []
    task, text, target = model.kind.task, record.setup.text or "", record.setup.target or ""
    if (task.spell(text), task.spell_answer(target)) == (text, target):
        return []
    spelt = f"“{task.spell(text)}” and “{task.spell_answer(target)}”"
    return [f"This task's model spells the question and the answer {spelt}."]


def _continued(view: View, ids: list[int]) -> str | None:
    """A language model's text with the token that it predicts."""
    model, record = view.edited.model, view.record
    if isinstance(model.kind, AnswerKind) or record.setup.target or not ids:
        return None
    longer = model.decode([*ids, int(record["prediction"].value[-1, 0])])
    return longer if longer != model.decode(ids) else None


def _changes(view: View, steps: list[Step]) -> dict[str, float] | None:
    """For each step that the edits changed, the most that any of its cells moved."""
    if not view.before:
        return None
    assigned = {action.name for action in view.actions if isinstance(action, Assignment)}
    changes = {}
    for step in steps:
        old = view.old(step)
        if old and (isinstance(step.held, np.ndarray) or step.name in assigned):
            moved = (
                np.abs(step.block(rows) - old.block(rows)).max() for rows in row_blocks(*step.shape)
            )
            changes[step.name] = float(max(moved))
    return {name: change for name, change in changes.items() if change}


@dataclass
class Wanted:
    scene: Scene
    names: Annotated[list[str], Meta(max_length=1000)]
    side: Annotated[int, Meta(ge=1, le=32)]


def steps(studio: Studio, request: Wanted) -> Json:
    """Each step's equation, and some of its rows and columns."""
    with _viewing(studio, request.scene) as view:
        chosen = [view.step(name) for name in request.names]
        packer, side = Packer(view.record), request.side
        found = [
            view.block(packer, x, some(x.rows, side), some(x.columns, side)) | packer.derivation(x)
            for x in chosen
        ]
        return {"found": found, "labels": packer.labels()}


@dataclass
class Cells:
    scene: Scene
    name: str
    rows: Indices
    columns: Indices


def block(studio: Studio, request: Cells) -> Json:
    with _viewing(studio, request.scene) as view:
        step, packer = view.step(request.name), Packer(view.record)
        found = view.block(packer, step, np.array(request.rows), np.array(request.columns))
        return {"found": found, "labels": packer.labels()}


@dataclass
class OneCell:
    scene: Scene
    name: str
    row: Whole
    column: Whole
    terms: Annotated[int, Meta(ge=2, le=1024)] = TERMS


def cell(studio: Studio, request: OneCell) -> Json:
    with _viewing(studio, request.scene) as view:
        step, packer = view.step(request.name), Packer(view.record)
        place = np.array([request.row]), np.array([request.column])
        found = view.block(packer, step, *place)
        found["formulas"] = packer.formulas(step, *place, request.terms)
        chain = chain_of(step, request.row, request.column)
        found["chain"] = chain and chain.grid(DECIMALS)
        return {"found": found, "labels": packer.labels()}


@dataclass
class Sought:
    scene: Scene
    name: str
    axis: Literal["rows", "columns"]
    token: str


def find(studio: Studio, request: Sought) -> int | None:
    """Where a token is along an axis. One that begins a word comes before one that does not."""
    with _viewing(studio, request.scene) as view:
        labels = list(getattr(view.step(request.name), request.axis).labels)
    token = request.token.replace(" ", "␣")
    return next((labels.index(x) for x in (f"␣{token}", token) if x in labels), None)


@dataclass
class Position:
    scene: Scene
    position: Whole
    token: Whole | None = None


def _check_position(view: View, request: Position) -> None:
    rows, columns = view.step("logits").shape
    if request.position >= rows or (request.token or 0) >= columns:
        raise ByhandError("The text has no such position, or the model no such token.")


def lens(studio: Studio, request: Position) -> list[list[Json]]:
    with _viewing(studio, request.scene) as view:
        _check_position(view, request)
        return pictures.lenses(view.record, range(request.position, request.position + 1))[0]


def votes(studio: Studio, request: Position) -> Json:
    with _viewing(studio, request.scene) as view:
        _check_position(view, request)
        counted = pictures.tally(view.record, view.stream, request.position, request.token)
        return counted | pictures.voters(view.record, view.stream)


def tables(studio: Studio, request: About) -> Json:
    with _viewing(studio, request.scene) as view:
        return pictures.tables(view.record)


@dataclass
class PageWanted:
    scene: Scene
    place: dict[str, str]


def save_page(studio: Studio, request: PageWanted) -> Download:
    """A small model's page has the backward pass, whether or not that was being looked at."""
    scene = request.scene
    with _viewing(studio, scene) as view:
        if "loss" in view.record.steps and view.edited.model.weights.size < page.CELLS / 10:
            scene = replace(scene, reach="update")
    with _viewing(studio, scene) as view:
        record = view.record
        selection = Selection.within(record.select(), page.CELLS, DECIMALS)
        cautions = [f"These are not the saved weights of {record.model}: they were edited."]
        content = page.page(record, selection, request.place, cautions if view.actions else [])
        return Download(f"{name_like(record.model)}.html", content)


@dataclass
class ModelWanted:
    scene: Scene
    name: Annotated[str, Meta(min_length=1, max_length=80)]


def save_model(studio: Studio, request: ModelWanted) -> str:
    """Returns the id of the new model."""
    with _viewing(studio, request.scene) as view:
        saved = view.edited.model.saved
        if any(isinstance(x, Assignment) and x.name in saved.weights.frozen for x in view.actions):
            saved = saved.merged()  # LoRA's adapter alone would lose an edit of the model under it
        # It is no longer the model that a built-in's name, or a run's record, describes.
        saved = replace(saved, builtin=None, training={}, snapshots=[])
        return studio.models.save(Model(saved, request.name), name_like(request.name))
