"""The answers of Explore. Each request names its scene, so the server holds only caches."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from byhand.api.model import Model
from byhand.api.trace import DECIMALS
from byhand.arrays import Array
from byhand.data.kinds import AnswerKind, Kind, TaskKind
from byhand.errors import ByhandError
from byhand.explain.render.abridge import Selection, some
from byhand.explain.render.headings import cautions
from byhand.explain.request import Setup, record_of
from byhand.explain.trace.attribution import ResidualStream, residual_stream
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.step import Record, Step
from byhand.explain.trace.weights import SMALL_MODEL, row_blocks
from byhand.settings import Whole
from byhand.studio.examples import default_text
from byhand.studio.poke import Assignment, Edit, Edited, Editor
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
class SceneTrace:
    record: Record
    edited: Edited
    before: Record | None  # the same tokens, in the model without edits

    @cached_property
    def stream(self) -> ResidualStream:
        return residual_stream(self.record)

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


class SceneCache:
    """The scenes of one model that were looked at last. Of a large model, only one is kept."""

    def __init__(self, model: Model) -> None:
        self.model, self.editor, self.lock = model, Editor(model), threading.Lock()
        self.most = 4 if model.weights.size <= SMALL_MODEL // 16 else 1
        self.kept: dict[Scene, SceneTrace] = {}
        self.before: Record | None = None  # it serves one edit after another

    def get(self, scene: Scene) -> SceneTrace:
        if scene.reach == "forward":  # the optimizer plays no part
            scene = replace(scene, optimizer=Scene.optimizer, lr=None)
        else:  # the update is added to the record of the gradients
            scene = replace(scene, reach="grad")
        with self.lock:
            if scene not in self.kept:
                if len(self.kept) == self.most:
                    del self.kept[next(iter(self.kept))]
                self.kept[scene] = self.trace(scene)
            return self.kept[scene]

    def trace(self, scene: Scene) -> SceneTrace:
        model, text, ids = self.model, scene.text, list(scene.ids)
        if text is None and ids and not isinstance(model.kind, AnswerKind):
            text = model.decode(model.tokenizer.checked(ids))
        elif text is None:
            text = default_text(model)
        _check_length(model.kind, text or "", scene.target or "", ids)
        setup = Setup(text, scene.target, scene.reach != "forward", None, scene.optimizer, scene.lr)
        edited = self.editor.after(scene.edits)
        record = record_of(edited.model, setup, asked=(), ids=ids)
        ids, before = _ids_of(record), self.before
        if not edited.actions:
            self.before = None
        elif before is None or (before.setup, _ids_of(before)) != (record.setup, ids):
            self.before = record_of(model, record.setup, asked=(), ids=ids)
        return SceneTrace(record, edited, self.before)


def _check_length(kind: Kind, text: str, target: str, ids: list[int]) -> None:
    way_out = "byhand explain takes longer texts."
    if len(text) + len(target) > MOST_CHARACTERS:
        raise ByhandError(f"Explore reads up to {MOST_CHARACTERS:,} characters. {way_out}")
    if kind.context <= MOST_TOKENS:
        return
    tokens = len(ids)
    if not ids:
        tokens += len(kind.start(text).prompt) if text else 0
        tokens += len(kind.targets(text, [target])[0]) if target else 0
    if tokens > MOST_TOKENS:
        raise ByhandError(f"Explore reads up to {MOST_TOKENS} tokens, not {tokens:,}. {way_out}")


def _trace_of(studio: Studio, scene: Scene) -> SceneTrace:
    trace = studio.models.open(scene.model).cache(SceneCache).get(scene)
    if scene.reach == "update":
        trace.record.complete()
    return trace


def _ids_of(record: Record) -> list[int]:
    tokens = record.steps.get("decoder.tokens")
    return tokens.value.ravel().astype(int).tolist() if tokens else []


@dataclass
class SceneRequest:
    scene: Scene


def overview(studio: Studio, request: SceneRequest) -> Json:
    trace, reach = _trace_of(studio, request.scene), request.scene.reach
    record, model = trace.record, trace.edited.model
    steps = list(record.steps.values())
    if reach != "update":  # an earlier request may have added it to the record
        steps = [step for step in steps if step.phase in ("forward", "grad")]
    return {
        **pictures.overview(record, DECIMALS),
        **pictures.sketches(record, trace.before),
        **Packer(record).catalogue(steps),
        "cautions": [*_spelling(model.kind, record), *cautions(record)],
        "ids": _ids_of(record),
        "vocabulary": _words(model.kind),
        "continued": _continued(model, record),
        "isUntrained": bool(model.saved.builtin) and not model.saved.training,
        "builtin": model.saved.builtin,
        "losses": trace.edited.losses,
        "changes": _changes(trace, steps) if trace.before else None,
        "update": reach == "update" and [record.setup.optimizer, record.setup.lr],
    }


def _words(kind: Kind) -> list[str]:
    """The words that may be typed, if they are few. A task's tokens are its own spelling."""
    tokenizer = kind.prompt_tokenizer
    if tokenizer.kind != "word" or len(tokenizer) > FEW_WORDS or isinstance(kind, TaskKind):
        return []
    return [word for id in range(len(tokenizer)) if (word := tokenizer.decode([id]))]


def _spelling(kind: Kind, record: Record) -> list[str]:
    if not isinstance(kind, TaskKind):
        return []
    text, target = str(record.setup.text or ""), record.setup.target or ""
    question, answer = kind.task.spell(text), kind.task.spell_answer(target)
    if (question, answer) == (text, target):
        return []
    return [f"This task's model spells the question and the answer “{question}” and “{answer}”."]


def _continued(model: Model, record: Record) -> str | None:
    """A language model's text with the token that it predicts."""
    ids = _ids_of(record)
    if model.kind.refusal("write") or record.setup.target or "prediction" not in record.steps:
        return None
    longer = model.decode([*ids, int(record["prediction"].value[-1, 0])])
    return longer if longer != model.decode(ids) else None


def _changes(trace: SceneTrace, steps: list[Step]) -> dict[str, float]:
    """For each step that the edits changed, the most that any of its cells moved."""
    assigned = {action.name for action in trace.edited.actions if isinstance(action, Assignment)}
    changes = {}
    for step in steps:
        old = trace.old(step)
        if old and (isinstance(step.held, np.ndarray) or step.name in assigned):
            blocks = row_blocks(*step.shape)
            if moved := max(np.abs(step.block(rows) - old.block(rows)).max() for rows in blocks):
                changes[step.name] = float(moved)
    return changes


@dataclass
class StepsRequest(SceneRequest):
    names: Annotated[list[str], Meta(max_length=1000)]
    side: Annotated[int, Meta(ge=1, le=32)]


@dataclass
class Cells:
    found: Json | list[Json]
    labels: dict[int, dict[int, str]]  # of their rows and columns, along axes that are long


def steps(studio: Studio, request: StepsRequest) -> Cells:
    """Each step's equation, and some of its rows and columns."""
    trace = _trace_of(studio, request.scene)
    packer, found = Packer(trace.record), []
    for step in map(trace.record.step, request.names):
        rows, columns = some(step.rows, request.side), some(step.columns, request.side)
        found.append(trace.block(packer, step, rows, columns) | packer.derivation(step))
    return Cells(found, packer.labels())


@dataclass
class BlockRequest(SceneRequest):
    name: str
    rows: Indices
    columns: Indices


def block(studio: Studio, request: BlockRequest) -> Cells:
    trace = _trace_of(studio, request.scene)
    step, packer = trace.record.step(request.name), Packer(trace.record)
    found = trace.block(packer, step, np.array(request.rows), np.array(request.columns))
    return Cells(found, packer.labels())


@dataclass
class CellRequest(SceneRequest):
    name: str
    row: Whole
    column: Whole
    terms: Annotated[int, Meta(ge=2, le=1024)] = TERMS


def cell(studio: Studio, request: CellRequest) -> Cells:
    trace = _trace_of(studio, request.scene)
    step, packer = trace.record.step(request.name), Packer(trace.record)
    place = np.array([request.row]), np.array([request.column])
    found = trace.block(packer, step, *place)
    found["formulas"] = packer.formulas(step, *place, request.terms)
    chain = chain_of(step, request.row, request.column)
    found["chain"] = chain and chain.grid(DECIMALS)
    return Cells(found, packer.labels())


@dataclass
class FindRequest(SceneRequest):
    name: str
    axis: Literal["rows", "columns"]
    token: str


def find(studio: Studio, request: FindRequest) -> int | None:
    """Where a token is along an axis. One that begins a word comes before one that does not."""
    step = _trace_of(studio, request.scene).record.step(request.name)
    labels = list(getattr(step, request.axis).labels)
    token = request.token.replace(" ", "␣")
    return next((labels.index(x) for x in (f"␣{token}", token) if x in labels), None)


@dataclass
class PositionRequest(SceneRequest):
    position: Whole
    token: Whole | None = None


def _trace_at(studio: Studio, request: PositionRequest) -> SceneTrace:
    trace = _trace_of(studio, request.scene)
    rows, columns = trace.record.step("logits").shape
    if request.position >= rows or (request.token or 0) >= columns:
        raise ByhandError("The text has no such position, or the model no such token.")
    return trace


def lens(studio: Studio, request: PositionRequest) -> list[list[pictures.Token]]:
    record = _trace_at(studio, request).record
    return pictures.logit_lens(record, range(request.position, request.position + 1))[0]


def attribution(studio: Studio, request: PositionRequest) -> Json:
    trace = _trace_at(studio, request)
    found = pictures.attribution(trace.record, trace.stream, request.position, request.token)
    return {**found, **pictures.components(trace.record, trace.stream)}


def tables(studio: Studio, request: SceneRequest) -> Json:
    return pictures.tables(_trace_of(studio, request.scene).record)


@dataclass
class PageRequest(SceneRequest):
    place: dict[str, str]


def save_page(studio: Studio, request: PageRequest) -> Download:
    """A small model's page has the backward pass, whether or not that was being looked at."""
    trace = _trace_of(studio, request.scene)
    if "loss" in trace.record.steps and trace.edited.model.weights.size < page.CELLS / 10:
        trace = _trace_of(studio, replace(request.scene, reach="update"))
    record = trace.record
    selection = Selection.within(record.select(), page.CELLS, DECIMALS)
    warning = f"These are not the saved weights of {record.model}: they were edited."
    content = page.page(record, selection, request.place, [warning] if trace.before else [])
    return Download(f"{name_like(record.model)}.html", content)


@dataclass
class SaveRequest(SceneRequest):
    name: Annotated[str, Meta(min_length=1, max_length=80)]


def save_model(studio: Studio, request: SaveRequest) -> str:
    """Returns the id of the new model."""
    edited = _trace_of(studio, request.scene).edited
    saved = edited.model.saved
    if any(isinstance(x, Assignment) and x.name in saved.weights.frozen for x in edited.actions):
        saved = saved.merged()  # LoRA's adapter alone would lose an edit of the model under it
    # It is no longer the model that a built-in's name, or a run's record, describes.
    saved = replace(saved, builtin=None, training=None, snapshots=[])
    return studio.models.save(Model(saved, request.name), name_like(request.name))
