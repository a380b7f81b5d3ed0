"""What every display of a run measures, and the simplest display: plain lines, for a log."""

import math
import time
from dataclasses import dataclass
from statistics import fmean

from byhand.training.loop import Loop, Observer
from byhand.ui.text import duration, note

LOSSES = {
    "train_loss": "training",
    "held_back_loss": "validation",
    "corpus_loss": "whole corpus",
    "answer_loss": "answers",
}
UNITS = {"chat": "tokens of replies", "labels": "labels"}
SCORES = {
    "seen_accuracy": "seen {:.1%}",
    "unseen_accuracy": "unseen {:.1%}",
    "accuracy": "accuracy {:.1%}",
    "bleu": "BLEU {:.1f}",
    "chrf": "chrF {:.1f}",
}


@dataclass
class Status:
    step: int
    steps: int  # an estimate, until it is `fixed`
    fixed: bool
    tokens: int
    seconds: float
    seconds_left: float
    tokens_per_second: float
    batch_loss: float  # the mean since the last frame


class Display(Observer):
    """Shows a frame every so often: a line, a picture or a message to the studio."""

    frame_every: float  # seconds
    sample_every: float

    def note(self, message: str) -> None:
        note(message)

    def begin(self, loop: Loop) -> None:
        saved, config, data = loop.run.saved, loop.run.saved.config, loop.record.data
        self.first_tokens, self.first_seconds = loop.progress.tokens, loop.clock.spent()
        self.losses: list[float] = []  # since the last frame
        self.last_frame, self.last_sample = -math.inf, time.monotonic()
        layers = " + ".join(str(x) for x in (config.encoder_layers, config.layers) if x)
        held, kind = data.held_back_tokens, saved.tokenizer.kind
        self.note(
            f"{saved.weights.size:,} parameters: {layers} × {config.width}, "
            f"context {config.context}, {config.vocabulary:,} {kind} tokens.\n"
            f"Training on {data.tokens:,} {UNITS.get(loop.run.dataset.kind, 'tokens')}"
            + (f", with {held:,} for validation." if held else ".")
        )
        if config.lora_rank:
            self.note(
                f"LoRA of rank {config.lora_rank}: {len(saved.weights.flat):,} of them learn."
            )
        if loop.progress.step:
            self.note(f"Resuming at step {loop.progress.step:,}.")

    def stepped(self, loop: Loop) -> None:
        self.losses.append(loop.loss)
        if loop.progress.finished or time.monotonic() - self.last_frame > self.frame_every:
            self.show(loop, self.status(loop))
            self.losses, self.last_frame = [], time.monotonic()

    def show(self, loop: Loop, status: Status) -> None:
        raise NotImplementedError

    def status(self, loop: Loop) -> Status:
        progress, clock, seconds = loop.progress, loop.clock, loop.clock.spent()
        steps = loop.record.config.steps
        if not progress.steps_fixed:
            steps = clock.likely_steps(progress.step, steps)
        elapsed = max(seconds - self.first_seconds, 1e-6)
        return Status(
            step=progress.step,
            steps=steps,
            fixed=progress.steps_fixed,
            tokens=progress.tokens,
            seconds=seconds,
            seconds_left=(steps - progress.step) * clock.pace(progress.step),
            tokens_per_second=(progress.tokens - self.first_tokens) / elapsed,
            batch_loss=fmean(self.losses or [loop.loss]),
        )

    def sample(self, loop: Loop) -> str | None:
        """Now and then, some text from the weights as they are."""
        if (began := time.monotonic()) - self.last_sample < self.sample_every:
            return None
        texts = loop.samples(tokens=90)
        self.last_sample = began + 50 * (time.monotonic() - began)  # at most 2% of the time
        return "\n".join(texts)


class Lines(Display):
    frame_every = sample_every = 15.0

    def validated(self, loop: Loop) -> None:
        midway = 0 < loop.progress.step < loop.record.config.steps
        if midway and time.monotonic() - self.last_frame < 0.5:
            return  # too many lines to read
        row = loop.history[-1]
        losses = "".join(f"{label} {row[x]:.4f}  " for x, label in LOSSES.items() if x in row)
        self.line(loop, self.status(loop), losses + scores(loop))
        self.losses, self.last_frame = [], time.monotonic()

    def stepped(self, loop: Loop) -> None:
        if not loop.progress.finished:  # the last validation has had its line
            super().stepped(loop)
        if sample := self.sample(loop):
            self.note(f"  sample: {sample[:200]!r}")

    def show(self, loop: Loop, status: Status) -> None:
        self.line(loop, status, f"training {status.batch_loss:.4f}  ")

    def line(self, loop: Loop, status: Status, figures: str) -> None:
        self.note(f"step {status.step:>6,}  {figures}{speed(loop, status)}".rstrip())


def scores(loop: Loop) -> str:
    row = loop.history[-1]
    return "".join(x.format(row[name]) + "  " for name, x in SCORES.items() if name in row)


def speed(loop: Loop, status: Status) -> str:
    if not status.tokens_per_second:
        return ""
    left = "" if loop.progress.finished else f"  {duration(status.seconds_left)} left"
    unit = "labels" if loop.run.dataset.kind == "labels" else "tokens"
    return f"{status.tokens_per_second:,.0f} {unit}/s{left}"
