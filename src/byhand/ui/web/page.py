"""Explore as one HTML page that needs no network. It carries what the studio would fetch."""

from collections.abc import Mapping, Sequence

import numpy as np

from byhand.builtin import BUILTINS, model_file
from byhand.explain.render.abridge import Selection, Shown
from byhand.explain.render.pictures import most_probable
from byhand.explain.trace.attribution import residual_stream
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.step import Record
from byhand.explain.trace.weights import fingerprint, hold
from byhand.ui.web.overview import attribution, components, logit_lens, overview, sketches, tables
from byhand.ui.web.packing import Json, Packer
from byhand.ui.web.templates import saved_page

CELLS = 100_000
POSITIONS = 16  # have their lens and votes, on a page that cannot work them out itself
SHEETS = "explore/table.css", "explore/flow.css", "explore/explore.css"
BODY = """<main id="explore"></main>
<noscript>This page needs JavaScript. For plain text, save it with --out FILE.md.</noscript>"""


def page(
    record: Record,
    selection: Selection,
    opens_at: Mapping[str, str] | None = None,
    cautions: Sequence[str] = (),
) -> bytes:
    shown = [_with_predictions(each, selection.side) for each in selection.shown]
    is_all = [each.step for each in shown] == record.select()
    # A page that has every step whole can recompute them, the pass after the update included.
    fits = sum(step.size for step in record.values()) <= 2 * CELLS
    has_control_flow = any(step.is_control_flow for step in record.values())  # as by a router
    recomputes = is_all and fits and not has_control_flow and not selection.notice()
    if recomputes:
        shown = Selection.within(list(record.values()), np.inf, selection.decimals).shown
    whole = {x.step for x in shown if (len(x.rows), len(x.columns)) == x.step.shape}
    packer = Packer(record, whole)
    contents = {
        x.step.name: {
            **packer.block(x.step, x.rows, x.columns),
            **packer.derivation(x.step),
            "formulas": packer.formulas(x.step, x.rows, x.columns),
            **_chain(x, selection.decimals),
        }
        for x in shown
    }
    data = {
        **overview(record, selection.decimals),
        **packer.catalogue(record.values()),
        **({} if recomputes else sketches(record)),
        **_interpretation(record, recomputes),
        "contents": contents,
        "labels": packer.labels(),
        "tables": None if record.lesson else tables(record),
        "walkthrough": [each.step.name for each in selection.shown],
        "tour": _builtin_name(record) if is_all else None,
        "recomputes": recomputes,
        "abridged": selection.notice(),
        "remarks": [*cautions, *_remarks(record)],
        "update": record.setup.backward and [record.setup.optimizer, record.setup.lr],
        "opensAt": dict(opens_at or ({} if is_all else {"walkthrough": "1"})),
    }
    title = f"{record.model}, number by number"
    return saved_page(
        title=title, heading=title, body=BODY, data=data, sheets=SHEETS, module="explore/saved.js"
    )


def _remarks(record: Record) -> list[str]:
    if record.lesson:
        return record.lesson.introduction
    seed = record.setup.seed
    return [] if seed is None else [f"The weights were drawn with seed {seed}."]


def _builtin_name(record: Record) -> str | None:
    """Its name, if this is an untouched built-in on its own example, which its tour describes."""
    if record.lesson or record.model not in BUILTINS:
        return None
    file = model_file(record.model)
    saved = file.saved()
    if (record.config, record.setup.text) != (saved.config, file.examples.text):
        return None
    return record.model if fingerprint(record.weights) == fingerprint(hold(saved.weights)) else None


def _chain(shown: Shown, decimals: int) -> Json:
    """For a gradient, one cell taken apart by the chain rule."""
    if not shown.step.chain_rule:
        return {}
    cell = shown.example
    chain = chain_of(shown.step, *cell)
    return {"example": cell, "chain": chain and chain.grid(decimals)}


def _with_predictions(shown: Shown, side: int) -> Shown:
    """The probabilities keep the columns that the predictions' bars lead to."""
    step = shown.step
    if step.name != "probabilities" or max(step.shape) <= side:
        return shown
    rows = np.union1d(shown.rows, np.arange(step.shape[0])[-POSITIONS:])
    likely = [most_probable(row, 8) for row in step.value[rows[-POSITIONS:]]]
    return Shown(step, rows, np.union1d(shown.columns, np.ravel(likely)))


def _interpretation(record: Record, recomputes: bool) -> Json:
    """The logit lens and attribution, or what a page that recomputes needs to find them."""
    if record.lesson or "logits" not in record.steps:
        return {}
    stream = residual_stream(record)
    if recomputes:
        return components(record, stream)
    rows = range(len(record["logits"].rows))
    first = max(0, min(rows[record.asking], len(rows) - POSITIONS))
    positions = rows[first : first + POSITIONS]
    return {
        **components(record, stream),
        "lenses": dict(zip(positions, logit_lens(record, positions), strict=True)),
        "tallies": {n: attribution(record, stream, n) for n in positions},
    }
