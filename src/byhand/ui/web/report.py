"""The report of some runs: one HTML page that needs no network. The studio shows it live."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from html import escape
from pathlib import Path

import msgspec
import numpy as np

from byhand.data.corpus import counted
from byhand.errors import ByhandError
from byhand.explain.request import base_name
from byhand.store.folder import MetricsRow, SavedModel, block_flag
from byhand.store.guard import Guard, free_file
from byhand.store.snapshots import Snapshot
from byhand.ui import reports
from byhand.ui.web.templates import framed, saved_page

MOST_RUNS = 12


@dataclass
class RunReport:
    """What the page shows of one run. It holds no local path."""

    name: str
    facts: list[str]
    command: str
    metrics: list[MetricsRow]
    snapshots: list[Snapshot]
    best_step: int
    vocabulary: int
    # Losses a token compare only over one vocabulary, and losses a character only on the same data.
    vocabulary_key: int
    data_key: int
    tokens_per_character: float | None

    @classmethod
    def of(cls, name: str, saved: SavedModel) -> "RunReport":
        if not (saved.training and saved.metrics):
            raise ByhandError(f"{name} has no record of training. Train it first.")
        record = saved.training.without_paths()
        config, data = saved.config, record.data
        block = [Path(word).name for word in block_flag(saved.block)]
        try:
            snapshots = msgspec.convert(saved.snapshots, list[Snapshot])  # a copy, to align
            _align(snapshots)
            if any(saved.metrics[x["number"]]["step"] != x["step"] for x in snapshots):
                raise KeyError("step")
        except (LookupError, ValueError, np.linalg.LinAlgError) as error:
            raise ByhandError(
                f"The snapshots of {name} are damaged ({error!r}). Delete that file."
            ) from error
        layers = counted(config.layers + config.encoder_layers, "layer")
        return cls(
            name=base_name(name),
            facts=[
                f"{saved.weights.size:,} parameters: {layers}, {config.width} wide.",
                *reports.findings(saved),
            ],
            command=reports.train_command(record.repeat, *block),
            metrics=saved.metrics,
            snapshots=snapshots,
            best_step=record.progress.best_step,
            vocabulary=config.vocabulary,
            vocabulary_key=zlib.crc32(ascii(sorted(saved.tokenizer.ids)).encode()),
            data_key=zlib.crc32(f"{data.digest} {data.held_back_characters}".encode()),
            tokens_per_character=data.tokens_per_character,
        )


class Report:
    """It displays in a notebook."""

    def __init__(self, runs: Sequence[RunReport], inputs: Sequence[Path] = ()) -> None:
        if not 0 < len(runs) <= MOST_RUNS:
            raise ByhandError(f"A report takes 1 to {MOST_RUNS} runs, not {len(runs)}.")
        self.runs, self.inputs = list(runs), inputs
        if len({run.name for run in runs}) < len(runs):
            self.runs = [replace(run, name=f"{run.name} ({n})") for n, run in enumerate(runs, 1)]

    def __repr__(self) -> str:
        return f"<byhand.Report of {', '.join(run.name for run in self.runs)}>"

    def _repr_html_(self) -> str:
        return framed(self.html())

    def html(self) -> bytes:
        body = f"""<main class="saved-report">
  <h1>How {"they" if len(self.runs) > 1 else "it"} learned</h1>
  <div class="pictures">{"".join(map(_card, self.runs))}</div>
  <div id="report"></div>
</main>"""
        return saved_page(
            title=f"{', '.join(run.name for run in self.runs)}: how it learned",
            heading="Report",
            body=body,
            data={"runs": list(map(asdict, self.runs))},
            sheets=["vendor/uplot/uPlot.min.css", "report/report.css"],
            module="report/saved.js",
        )

    def save(self, out: str | os.PathLike[str]) -> Path:
        path = free_file(out, [".html"])
        Guard(self.inputs).write_file(path, self.html())
        return path


def _card(run: RunReport) -> str:
    return f"""<figure class="run">
  <figcaption><h3>{escape(run.name)}</h3></figcaption>
  {" ".join(f"<p>{escape(fact)}</p>" for fact in run.facts)}
  <details><summary>The command</summary><code>{escape(run.command)}</code></details>
</figure>"""


def _align(snapshots: list[Snapshot]) -> None:
    """Turn or mirror each map of the embeddings to match the next, so that they move smoothly."""
    later = None
    for snapshot in reversed(snapshots):
        tokens = snapshot["embeddings"]["tokens"]
        points = np.array([[token["x"], token["y"]] for token in tokens])
        if later is not None:
            left, _, right = np.linalg.svd(points.T @ later)  # the Procrustes rotation
            points = points @ left @ right
        for token, (x, y) in zip(tokens, points.round(4).tolist(), strict=True):
            token["x"], token["y"] = x, y
        later = points
