"""The walkthrough as JSON, with every value at full precision."""

import json
from typing import NotRequired, TypedDict

from byhand.explain.render.abridge import Selection, Shown
from byhand.explain.render.headings import tokens_of
from byhand.explain.render.working import work_out
from byhand.explain.sheet_format import SheetInfo
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.notation import LATEX
from byhand.explain.trace.step import Record, Step


class WorkedCell(TypedDict):
    row: int  # counted from 1
    column: int
    arithmetic: list[str]
    note: str
    chain: NotRequired[dict[str, object]]


class StepJson(TypedDict, total=False):
    """A step that is given has nothing from `formula` on."""

    name: str
    value: list[list[float]]
    rows: list[str]
    columns: list[str]
    section: str
    about: str
    chain_rule: dict[str, str]  # for a gradient
    tokens: list[str]  # if the values are token ids
    formula: str
    latex: str
    operands: list[str]
    worked: WorkedCell


def as_json(record: Record, selection: Selection, left_out: list[Step]) -> bytes:
    document: dict[str, object] = {
        "model": record.model,
        "setup": SheetInfo.of(record).as_json(),
        "steps": [_step(shown, selection.decimals) for shown in selection.shown],
    }
    if left_out:
        document["left_out"] = [step.name for step in left_out]
    if (alignment := record.alignment()) is not None:
        document["alignment"] = alignment.tolist()
        document["search"] = [[x._asdict() for x in beam] for beam in record.search]
    return json.dumps(document).encode()


def _step(shown: Shown, decimals: int) -> StepJson:
    step = shown.step
    entry = StepJson(
        name=step.name,
        value=(step.value.astype(int) if step.vocabulary else step.value).tolist(),
        rows=list(step.rows.labels),
        columns=list(step.columns.labels),
        section=step.section.name,
        about=step.about,
    )
    if step.chain_rule:
        entry["chain_rule"] = step.chain_rule._asdict()
    if step.vocabulary:
        entry["tokens"] = tokens_of(step)
    row, column = shown.example
    if working := work_out(step, row, column, decimals=decimals):
        entry["formula"], entry["latex"] = step.equation(), step.equation(LATEX)
        entry["operands"] = [operand.name for operand in step.operands]
        entry["worked"] = WorkedCell(
            row=row + 1, column=column + 1, arithmetic=working.lines, note=working.note
        )
        if chain := chain_of(step, row, column):
            entry["worked"]["chain"] = chain.as_json()
    return entry
