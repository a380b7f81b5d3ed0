"""The answers of Train."""

import filecmp
import os
import threading
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from byhand.api.train import dry_run
from byhand.data.columns import UnclearColumnsError
from byhand.data.fields import contents_of
from byhand.data.records import Reader
from byhand.data.tables import Table
from byhand.errors import ByhandError
from byhand.model.transformer import Block
from byhand.options import FileOptions, TrainOptions
from byhand.settings import given
from byhand.store import folder as store
from byhand.store.atomic import move
from byhand.store.guard import Guard
from byhand.store.record import RunRecord
from byhand.studio.jobs import State
from byhand.studio.state import Download, EmptyRequest, Studio
from byhand.studio.training_form import TrainingForm, data_to_resume
from byhand.training.loop import Observer
from byhand.training.options import gather
from byhand.training.run import model_file_in
from byhand.ui.progress import Status
from byhand.ui.reports import Plan, train_command
from byhand.ui.web.report import MOST_RUNS, Report, RunReport

UPLOAD_LIMIT = 200_000_000  # bytes
SHOWN_ROWS, SHOWN_COLUMNS = 4, 100

planning = threading.Lock()  # a dry run holds the data and a model, so there is one at a time


@dataclass
class Named:
    name: str


@dataclass
class RunSummary:
    name: str
    state: State
    step: int = 0
    loss: float | None = None
    scores: dict[str, float] = field(default_factory=dict)


@dataclass
class Contents:
    runs: list[RunSummary]
    files: list[str]
    upload_limit: int


@dataclass
class Preview:
    """What a dry run found or, if it failed, why. The table is there either way, to choose from."""

    name: str
    command: str
    takes_time: bool
    table: list[tuple[str, list[str]]] | None = None  # each column's name and first cells
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    plan: Plan | None = None
    problem: str | None = None
    needs_columns: bool = False


@dataclass
class WatchRequest:
    name: str
    version: str | None = None  # of the report that the page has already


@dataclass
class RunState:
    state: State
    version: str | None = None
    report: RunReport | None = None
    command: str | None = None
    resumable: bool = False
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    pace: Status | None = None
    curve: list[Status] = field(default_factory=list)
    sample: tuple[int, str] | None = None


@dataclass
class ReportRequest:
    names: list[str]


def contents(studio: Studio, request: EmptyRequest) -> Contents:
    job = studio.jobs.running
    runs = [RunSummary(job.name, job.state)] if job else []
    for name in studio.workspace.names("runs"):
        record = _record(studio.workspace.path("runs", name))
        if record and not (job and job.name == name):
            done = record.progress
            runs.append(
                RunSummary(name, _state(record), done.step, done.best_loss, done.best_scores)
            )
    return Contents(runs, studio.workspace.names("data"), UPLOAD_LIMIT)


def upload(studio: Studio, request: Path) -> Named:
    """A file is never replaced, because a stopped run may need it."""
    path = studio.workspace.path("data", request.name)
    if not (path.is_file() and filecmp.cmp(path, request, shallow=False)):
        stem, dot, suffixes = request.name.partition(".")
        path = studio.workspace.path("data", studio.workspace.unused("data", stem, dot + suffixes))
        Guard(inputs=[]).write_new_file(path, partial(move, request))
    return Named(path.name)


def preview(studio: Studio, request: TrainingForm) -> Preview:
    options, name = request.options(studio), request.run_name(studio.workspace)
    block = studio.models.block(request.base)
    command = _command(studio, options, block, name)
    found = Preview(name, command, takes_time=options.time == request.time)
    observer = NoteTaker()
    try:
        if request.files and not request.aligned and not model_file_in(options):
            _add_table(found, options)
        with planning:
            found.plan = dry_run(**given(options), block=block, progress=observer)
    except ByhandError as error:
        found.problem = _without_folder(studio, str(error))
        found.needs_columns = isinstance(error, UnclearColumnsError) and found.table is not None
    found.notes = [_without_folder(studio, note) for note in observer.notes]
    return found


def start(studio: Studio, request: TrainingForm) -> Named:
    options, name = request.options(studio), request.run_name(studio.workspace)
    gather([], None, given(options))  # so that a mistake is shown beside the form
    if (out := studio.workspace.path("runs", name)).exists():
        raise ByhandError(f"There is a run called {name} already. Choose another name.")
    studio.jobs.start(out, options, studio.models.block(request.base), resume=False)
    return Named(name)


def stop(studio: Studio, request: Named) -> Named:
    if (job := studio.jobs.running) and job.name == request.name:
        job.stop()
    return request


def resume(studio: Studio, request: Named) -> Named:
    out = studio.workspace.path("runs", request.name)
    if not (record := _record(out)):
        raise ByhandError(f"There is no run called {request.name}.")
    data = data_to_resume(studio.workspace, record.options)
    studio.jobs.start(out, data, studio.models.block(f"run:{request.name}"), resume=True)
    return request


def watch(studio: Studio, request: WatchRequest) -> RunState:
    """A run's state comes from its job while that runs, and then from its folder."""
    name, id = request.name, f"run:{request.name}"
    out, job = studio.workspace.path("runs", name), studio.jobs.latest
    if job and job.name != name:
        job = None
    is_running = bool(job and job.is_running)  # asked first: a job saves, and then ends
    record = _record(out)
    if job and is_running:
        run = RunState(job.state, pace=job.status, sample=job.sample)
    elif record:
        run = RunState(_state(record), resumable=(out / store.RESUME).exists())
        new_name = studio.workspace.unused("runs", name)
        run.command = _command(studio, record.repeat, studio.models.block(id), new_name)
    elif job:
        run = RunState("failed" if job.error else "stopped")
    else:
        raise ByhandError(f"There is no run called {name}.")
    if job:
        run.curve, run.notes = job.curve, [_without_folder(studio, x) for x in job.notes]
        run.error = job.error and _without_folder(studio, job.error)

    if job and is_running and (report := job.report):
        run.version = f"{len(report.metrics)} validations"
        run.report = None if run.version == request.version else report
    elif record:
        run.version = str(studio.models.version(id))
        run.report = None if run.version == request.version else _report(studio, name)
    return run


def saved_report(studio: Studio, request: ReportRequest) -> Download:
    report = Report([_report(studio, name) for name in request.names[: MOST_RUNS + 1]])
    return Download(f"{request.names[0]}-report.html", report.html())


class NoteTaker(Observer):
    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, message: str) -> None:
        self.notes.append(message)


def _add_table(found: Preview, options: TrainOptions) -> None:
    """As it is found with no column named, so that it stays the same while the user chooses."""
    reading = FileOptions(encoding=options.encoding, delimiter=options.delimiter)
    table = Reader(reading, lambda note: None).open(Path(options.data[0]))
    if isinstance(table, Table):
        columns = list(contents_of(table).items())[:SHOWN_COLUMNS]
        found.table = [(name, list(cells[:SHOWN_ROWS])) for name, cells in columns]
        found.has_header = table.has_header


def _command(studio: Studio, options: TrainOptions, block: type[Block], name: str) -> str:
    out = studio.workspace.path("runs", name)
    return train_command(options, *store.block_flag(block), "--out", out)


def _report(studio: Studio, name: str) -> RunReport:
    return RunReport.of(name, studio.models.get(f"run:{name}").saved)


def _record(folder: Path) -> RunRecord | None:
    """Without the weights. A model that was never trained has none."""
    try:
        return store.description_of(folder).training
    except ByhandError:
        return None


def _state(record: RunRecord) -> State:
    return "finished" if record.progress.finished else "stopped"


def _without_folder(studio: Studio, message: str) -> str:
    return message.replace(f"{studio.workspace.root / 'data'}{os.sep}", "")
