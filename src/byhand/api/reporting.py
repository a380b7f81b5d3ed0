"""`report`: how one or more runs went."""

import numpy as np

from byhand.api.model import Model, PathLike, load
from byhand.errors import ByhandError
from byhand.terminal import reports
from byhand.watching.page import Report


def report(*runs: Model | PathLike | list[Model | PathLike]) -> Report:
    """Curves, samples and snapshots of trained models, or of their folders."""
    found, given = [], [run for x in runs for run in (x if isinstance(x, list) else [x])]
    for model in (run if isinstance(run, Model) else load(run) for run in given):
        bundle, config = model.bundle, model.config
        if not (bundle.training and bundle.metrics):
            raise ByhandError(f"{model.name} has no record of training. Train it first.")
        outcome = reports.outcome(bundle)
        shape = f"{outcome['parameters']:,} parameters: {config.layers} × {config.width}."
        facts = {"facts": [shape, *reports.findings(outcome)], "command": outcome["command"]}
        found.append(
            {"name": model.name, **facts, "metrics": bundle.metrics, "snapshots": bundle.snapshots}
        )
    try:
        return Report(found)
    except (KeyError, TypeError, np.linalg.LinAlgError) as error:
        raise ByhandError(
            f"A run's snapshots are damaged ({error!r}). Delete that file."
        ) from error
