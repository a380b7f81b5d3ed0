"""Plan the variants, and run them in turns.

The learning rate falls over a run, so a long run's loss halfway is not that of a run half as
long. Each variant therefore has two runs for each seed: one with the first variant's steps, and one
with as many as it can do in the first variant's time.
"""

import math
import statistics
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from byhand.api.blocks import BlockOrFile
from byhand.api.callbacks import Callbacks, as_callbacks
from byhand.api.comparing.variants import VariantSpec, folder_for, pinned_by, resolved_by
from byhand.api.comparing.watching import Pilot, StepsKnown, Stopwatch, seconds_of_steps
from byhand.api.launch import Launch
from byhand.api.model import PathLike
from byhand.api.train import train
from byhand.data.files import is_stream
from byhand.data.tasks.examples import TaskSource
from byhand.errors import ByhandError, system_errors_named
from byhand.options import TrainOptions
from byhand.runtime.process_group import world_size
from byhand.settings import given, parse
from byhand.store import atomic
from byhand.store import folder as store
from byhand.store.guard import Guard
from byhand.training.loop import Loop
from byhand.training.run import Run, data_paths
from byhand.ui.comparison import Budget, Comparison, Trial, Variant, without_none
from byhand.ui.text import duration, note

FILE = "comparison.json"
DEFAULT_SECONDS = 10.0  # for each run
SAME_SPEED = 0.03  # a smaller difference is noise, and one run then serves for both tables


@dataclass
class State:
    """What comparison.json holds."""

    shared: TrainOptions  # the settings that were asked for
    comparison: Comparison = field(default_factory=Comparison)
    pinned: TrainOptions = field(default_factory=TrainOptions)
    digests: dict[int, str] = field(default_factory=dict)  # of the data; a task's go by the seed
    stopped: dict[str, str] = field(default_factory=dict)  # runs to resume: folders and variants
    timed_against: str = ""  # the first variant that could be trained


@system_errors_named()
def compare(
    *data: PathLike | list[PathLike],
    variants: Mapping[str, Mapping[str, Any] | BlockOrFile],
    seeds: int | Iterable[int] = 3,
    out: PathLike | None = None,
    config: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    block: BlockOrFile | None = None,
    callbacks: Callbacks = (),
    **settings: Any,
) -> Comparison:
    """Train each variant with each seed, and compare it with the first.

    `variants` maps names to settings, which may include a `block`, or to a block alone. The other
    arguments are those of `train`, and all variants share them. `steps` or `time` is for one run.
    After Ctrl-C, the `KeyboardInterrupt` has the `comparison` so far.
    """
    if not (isinstance(variants, Mapping) and variants):
        raise ByhandError('Give variants, such as {"baseline": {}, "gated": {"gated": True}}.')
    specs = {name: VariantSpec.of(name, variant, block) for name, variant in variants.items()}
    launch = Launch(data, config, settings, False, None, out, resume, overwrite)
    shared, folder = launch.options, launch.out
    _check(launch)
    callbacks = as_callbacks(callbacks)
    numbers = _seeds(seeds, shared.seed)
    shared = replace(shared, seed=None)
    if not (shared.time or shared.steps):
        shared = replace(shared, time=DEFAULT_SECONDS)
    if folder and resume and not (folder / FILE).exists():
        raise ByhandError(f"{folder} holds no comparison to resume. Start it without --resume.")
    guard = Guard([*launch.inputs, *(path for spec in specs.values() for path in spec.inputs)])
    with guard.model_folder(folder, overwrite, resume) if folder else nullcontext() as cleared:
        state = _state(folder, shared, resume)
        state.comparison.seeds = numbers
        runner = Runner(state, specs, launch.source, callbacks, cleared, guard, progress)
        try:
            runner.plan(block)
            runner.run_all()
        except KeyboardInterrupt as stop:
            vars(stop)["comparison"] = state.comparison
            raise
    return state.comparison


class Runner:
    def __init__(
        self,
        state: State,
        specs: dict[str, VariantSpec],
        task: TaskSource | None,
        callbacks: Callbacks,
        out: atomic.Cleared | None,
        guard: Guard,
        progress: bool,
    ) -> None:
        """`task` is one that was given in Python."""
        self.state, self.found, self.specs = state, state.comparison, specs
        self.shared, self.task, self.callbacks = state.shared, task, callbacks
        self.out, self.guard, self.progress = out, guard, progress
        self.said: set[str] = set()

    def plan(self, shared_block: BlockOrFile | None) -> None:
        """Size every variant before any is trained."""
        state, found, earlier = self.state, self.found, self.found.variants
        self.pin(shared_block)
        found.steps = found.steps or self.shared.steps or self.steps_in_time()
        found.runs = [x for x in found.runs if not x.error]  # those that failed are tried again
        trained = [x.variant for x in found.runs]
        if missing := [name for name in trained if name not in self.specs]:
            raise ByhandError(f"The comparison also has {missing[0]}. Give that variant too.")
        variants: dict[str, Variant] = {}
        for name, spec in self.specs.items():
            if name not in trained:
                taken = [x.folder for key, x in (earlier | variants).items() if key != name]
                variants[name] = self.planned(name, folder_for(name, taken))
            elif earlier[name].asked == spec.fingerprint():
                variants[name] = earlier[name]
            else:
                raise ByhandError(
                    f"{name} has changed since its runs. Give it a new name, or start again "
                    "with --overwrite."
                )
            if earlier.get(name) != variants[name]:
                state.stopped = {x: owner for x, owner in state.stopped.items() if owner != name}
        found.variants = variants
        if all(x.error for x in variants.values()):
            raise ByhandError(found.failures[0])
        self.save()

    def pin(self, block: BlockOrFile | None) -> None:
        """Choose, once for all the variants, what `train` would fit to each."""
        state, found = self.state, self.found
        run = self.prepared(self.shared, block)  # refuses data that has changed
        if found.steps:
            return  # the comparison is being resumed
        state.pinned, found.validated = pinned_by(run), run.dataset.has_validation
        found.unit = "character" if run.record.data.tokens_per_character else "token"
        if run.dataset.copies and self.shared.induction is None and self.start_differently():
            self.say("Not every variant can start with an induction circuit, so none does.")
            run = self.prepared(replace(self.shared, induction=False), block)
            state.pinned = replace(pinned_by(run), induction=False)

    def start_differently(self) -> bool:
        """Whether some variants would get an induction circuit unasked, and others would not."""
        starts = set()
        for spec in self.specs.values():
            options = spec.settings(self.shared, self.state.pinned)
            if options.induction is None and not options.from_model:
                with suppress(Exception):  # `planned` reports it
                    starts.add(self.prepared(options, spec.block).record.config.induction)
        return len(starts) > 1

    def planned(self, name: str, folder: str) -> Variant:
        spec = self.specs[name]
        variant = Variant(folder, spec.fingerprint())
        options = spec.settings(self.shared, self.state.pinned)
        try:
            run = self.prepared(replace(options, time=None, steps=self.found.steps), spec.block)
        except Exception as error:
            variant.error = _described(error)
            self.say(f"{name} cannot be trained: {variant.error}")
            return variant
        variant.options, variant.resolved = run.record.repeat, resolved_by(run)
        variant.parameters, variant.unknown = run.saved.weights.size, run.validation.unknown.total()
        return variant

    def prepared(self, options: TrainOptions, block: BlockOrFile | None) -> Run:
        seed = next(iter(self.state.digests), self.found.seeds[0])
        settings = self.settings(options, seed)
        run = Launch([], None, settings, Stopwatch(self.say, self.check), block).prepare()
        self.check(run)
        return run

    def settings(self, options: TrainOptions, seed: int) -> dict[str, Any]:
        """The keywords of `train`."""
        return given(replace(options, seed=seed)) | ({"task": self.task} if self.task else {})

    def steps_in_time(self) -> int:
        """As many as `train --time` would do for the first variant."""
        name, spec = next(iter(self.specs.items()))
        self.say(f"Finding how many steps {name} does in {duration(float(self.shared.time or 0))}.")
        options = spec.settings(self.shared, self.state.pinned)
        options = replace(options, tensorboard=None, keep_checkpoints=None, patience=None)
        settings = self.settings(options, self.found.seeds[0])
        try:
            model = train(**settings, block=spec.block, progress=Pilot(self.say, self.check))
        except StepsKnown as known:
            return int(known.args[0])
        return model.saved.record.progress.step

    def run_all(self) -> None:
        """The variants take turns, so that a change in the machine's speed falls on all alike."""
        found = self.found
        names = [name for name, variant in found.variants.items() if not variant.error]
        for seed in found.seeds:
            for name in names:
                self.run_once(name, "steps", seed, found.steps)
        timed = found.finished("steps")
        if (first := next(iter(timed), "")) != self.state.timed_against:
            self.forget_equal_time()
            self.state.timed_against = first
        paces = {name: [x.seconds / x.steps for x in own.values()] for name, own in timed.items()}
        for name, own in paces.items():
            variant, steps = found.variants[name], round(found.steps * _speed(own, paces[first]))
            variant.steps_in_equal_time = variant.steps_in_equal_time or max(steps, 1)
        for seed in found.seeds:
            for name, trials in timed.items():
                if seed in trials:
                    self.run_once(name, "time", seed, found.variants[name].steps_in_equal_time)

    def forget_equal_time(self) -> None:
        """Another variant has become the first, so the time to equal has changed."""
        found, stopped = self.found, self.state.stopped
        found.runs = [x for x in found.runs if x.budget == "steps"]
        self.state.stopped = {x: name for x, name in stopped.items() if not x.endswith("-time")}
        for variant in found.variants.values():
            variant.steps_in_equal_time = 0

    def run_once(self, name: str, budget: Budget, seed: int, steps: int) -> None:
        done = {x.budget: x for x in self.found.runs if (x.variant, x.seed) == (name, seed)}
        if budget in done:
            return
        if budget == "time" and steps == self.found.steps:
            trial = replace(done["steps"], budget="time")
        else:
            trial = Trial(name, budget, seed)
            try:
                self.train(trial, steps)
                result = (
                    f"loss {trial.loss:.4f}, {trial.steps:,} steps in {duration(trial.seconds)}"
                )
            except Exception as error:
                result = trial.error = _described(error)
            self.say(f"Equal {budget}, seed {seed}, {name}: {result}")
            self.state.stopped.pop(trial.folder, None)
        self.found.runs.append(trial)
        self.save()

    def train(self, trial: Trial, steps: int) -> None:
        variant = self.found.variants[trial.variant]
        options = _lasting(variant.options, steps)
        arguments = self.settings(options, trial.seed)
        if self.out:
            trial.folder = f"{variant.folder}-seed{trial.seed}"
            if trial.budget == "time":
                trial.folder += "-time"
            out = self.out / trial.folder
            was_stopped = self.state.stopped.get(trial.folder) == trial.variant
            resume = was_stopped and store.holds_model(out)
            if not resume and store.holds_model(out):  # of an earlier comparison, or a failed run
                with self.guard.model_folder(out, replace=True) as earlier:
                    store.remove(earlier)
            arguments |= {"out": out, "resume": resume, "overwrite": not resume}
            self.state.stopped[trial.folder] = trial.variant
            self.save()
        block, watch = self.specs[trial.variant].block, Stopwatch(self.say, self.check)
        saved = train(**arguments, block=block, progress=watch, callbacks=self.callbacks).saved
        best = saved.record.progress
        trial.steps, trial.scores, trial.history = best.step, best.best_scores, saved.metrics
        trial.loss = (best.best_loss or 0) * (saved.record.data.tokens_per_character or 1)
        trial.seconds = seconds_of_steps(saved.metrics)

    def check(self, run: Run | Loop) -> None:
        """That a run has the same data as the others."""
        digests, record = self.state.digests, run.record
        seed = record.config.seed if self.shared.task else next(iter(digests), record.config.seed)
        if digests.setdefault(seed, record.data.digest) != record.data.digest:
            raise ByhandError("The data is not that of the other runs. Has a file changed?")

    def say(self, message: str) -> None:
        """Each run reads the data again, and would say the same of it."""
        if self.progress and message not in self.said:
            self.said.add(message)
            note(message)

    def save(self) -> None:
        if self.out:
            document = asdict(self.state, dict_factory=without_none)
            atomic.write_all(self.out, {FILE: store.json_bytes(document)}, ())


def _check(launch: Launch) -> None:
    if world_size() > 1:
        raise ByhandError("compare runs in one process. Start it without torchrun.")
    if isinstance(launch.source, Iterator) or any(map(is_stream, data_paths(launch.options))):
        raise ByhandError("Each run reads the data again, so it cannot be a pipe or an iterator.")
    launch.check_out()


def _seeds(seeds: int | Iterable[int], first: int | None) -> list[int]:
    if isinstance(seeds, Iterable):
        if first is not None:
            raise ByhandError("Give a list of seeds, or the first seed, but not both.")
    elif type(seeds) is int and 0 < seeds <= 1000:
        seeds = range(first or 0, (first or 0) + seeds)
    else:
        raise ByhandError(f"--seeds must be a whole number from 1 to 1,000, not {seeds!r:.40}.")
    numbers = [parse(TrainOptions, {"seed": seed}).seed or 0 for seed in seeds]
    if not numbers or len(set(numbers)) < len(numbers):
        raise ByhandError("The seeds must be at least one, and all different.")
    return numbers


def _state(out: Path | None, shared: TrainOptions, resume: bool) -> State:
    if not (out and (out / FILE).exists()):
        return State(shared)
    try:
        state = msgspec.json.decode(atomic.read(out, FILE, Path.read_bytes), type=State)
    except msgspec.DecodeError as error:
        raise ByhandError(
            f"{out / FILE} is damaged, or is not byhand's. Move it, or choose another --out."
        ) from error
    if not resume:
        return State(shared)
    for name, had in asdict(state.shared).items():
        if had != getattr(shared, name):
            raise ByhandError(
                f"The comparison began with {name} = {had}. Repeat its command with --resume, "
                "or start again with --overwrite."
            )
    return state


def _speed(paces: list[float], reference: list[float]) -> float:
    """From each seed's seconds a step. 1, unless the difference is more than the timing's noise."""
    overlap = min(paces) <= max(reference) and min(reference) <= max(paces)
    ratio = statistics.median(reference) / (statistics.median(paces) or math.inf)
    return 1 if overlap or not ratio or abs(ratio - 1) < SAME_SPEED else ratio


def _lasting(options: TrainOptions, steps: int) -> TrainOptions:
    """With the schedule scaled to so many steps."""

    def scaled(step: int | None) -> int | None:
        return step and round(step * (steps / (options.steps or steps)))

    decay_from, decay_to = scaled(options.decay_from), scaled(options.decay_to)
    return replace(options, steps=steps, decay_from=decay_from, decay_to=decay_to)


def _described(error: Exception) -> str:
    """A fault in the user's own code names its line."""
    if isinstance(error, ByhandError):
        return str(error)
    frames, package = traceback.extract_tb(error.__traceback__), Path(store.__file__).parents[1]
    own = [
        x
        for x in frames
        if package not in Path(x.filename).parents and "site-packages" not in x.filename
    ]
    place = (own or frames)[-1]
    return f"{Path(place.filename).name}, line {place.lineno}: {type(error).__name__}: {error}"
