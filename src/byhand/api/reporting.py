"""`report`: how one or more runs went."""

from collections.abc import Sequence

from byhand.api.blocks import BlockOrFile, block_among, checked_block
from byhand.api.model import Model, PathLike, load
from byhand.errors import ByhandError
from byhand.ui.web.report import Report, RunReport


def report(
    *runs: Model | PathLike | list[Model | PathLike],
    block: BlockOrFile | Sequence[BlockOrFile] | None = None,
) -> Report:
    """Curves, samples and snapshots of trained models, or of their folders.

    `block` may be a list. Each folder then gets the one that it is built of.
    """
    given = [run for x in runs for run in (x if isinstance(x, list) else [x])]
    listed = block if isinstance(block, list | tuple) else [block] if block else []
    blocks, reports = list(map(checked_block, listed)), []
    unused, inputs = set(blocks), []
    for run in given:
        model = run if isinstance(run, Model) else load(run, block=block_among(blocks, run))
        unused.discard(model.saved.block)
        reports.append(RunReport.of(model.name, model.saved))
        inputs += model.saved.inputs
    if unused:
        raise ByhandError(f"None of these runs is built of the block {unused.pop().__name__}.")
    return Report(reports, inputs)
