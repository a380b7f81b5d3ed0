"""The walkthrough as the blocks of a document, which Markdown, LaTeX and PDF each set in type."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from byhand.explain.exercise import constants_of
from byhand.explain.render import table
from byhand.explain.render.abridge import Selection, Shown
from byhand.explain.render.working import work_out
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.notation import Notation
from byhand.explain.trace.step import Record

PAGE_WIDTH, PAGE_HEIGHT = 80, 32  # characters and rows of a matrix that fit on paper
LONGEST_LABEL = 28

Grid: TypeAlias = list[list[str]]  # a header row, then the rows; each begins with its label


class Words(NamedTuple):
    kind: Literal["title", "section", "step", "paragraph"]
    text: str


class Lines(NamedTuple):
    """Facts are plain text. An equation, and the equal lines of some working, are maths."""

    kind: Literal["facts", "legend", "equation", "working"]
    lines: list[str]


class Cells(NamedTuple):
    kind: Literal["matrix", "table"]  # a table holds text
    rows: Grid


Block: TypeAlias = Words | Lines | Cells


def document(record: Record, selection: Selection, notation: Notation) -> Iterator[Block]:
    yield Words("title", table.title(record))
    yield Lines("facts", table.introduction(record))
    yield Lines("legend", [])
    if notice := selection.notice():
        yield Words("paragraph", notice)
    if record.search:
        rows = []
        for length, beam in enumerate(record.search, 1):
            for x in beam:
                tokens = ["*", *x.tokens] if x.chosen else x.tokens
                rows.append([str(length), f"{x.log_probability:.3f}", " ".join(tokens)])
        yield Words("section", "Beam search")
        found = table.translations(record)
        yield Lines("facts", [f"{x.text!r}, with log p {x.log_probability:.3f}" for x in found])
        yield Words("paragraph", table.SEARCH)
        yield Cells("table", [["token", "log p", ""], *rows])
        yield from (Words("section", "Alignment"), Words("paragraph", table.ALIGNMENT))
        yield Cells("table", table.alignment_grid(record))
    for section, steps in selection.sections():
        yield Words("section", section.title)
        for shown in steps:
            yield from _step(shown, notation, selection.decimals)


def _step(shown: Shown, notation: Notation, decimals: int) -> Iterator[Block]:
    step = shown.step
    yield Words("step", step.name)
    yield Words("paragraph", f"{step.about} ({shown.size})")
    if rule := step.chain_rule:
        yield Lines("facts", [f"{label}: {sentence}" for label, sentence in rule.labelled()])
    if equation := step.equation(notation):
        yield Lines("equation", [equation])
    if constants := constants_of(step):
        yield Words("paragraph", f"Here {constants}.")
    yield Cells("table" if step.vocabulary else "matrix", table.grid(shown, decimals))
    row, column = shown.example
    if working := work_out(step, row, column, notation, decimals, most=8):
        yield Words("paragraph", f"The cell in {step.place(row, column)}. {working.note}".rstrip())
        yield Lines("working", working.lines)
    if chain := chain_of(step, row, column):
        yield Cells("table", chain.grid(decimals))


def on_paper(blocks: Iterator[Block]) -> Iterator[Block]:
    """The same, with each matrix or table in pieces that fit a page."""
    for block in blocks:
        if isinstance(block, Cells):
            yield from (Cells(block.kind, piece) for piece in pieces(block.rows))
        else:
            yield block


def pieces(rows: Grid, narrowest: int = 1) -> Iterator[Grid]:
    """Parts of a grid, each with its own labels."""
    header, *body = [[_shortened(label), *cells] for label, *cells in rows]
    header = list(map(_shortened, header))
    starts, used = [1], 0
    for column in range(1, len(header)):
        width = max(narrowest, *(len(row[column]) for row in (header, *body))) + 2
        if used and used + width > PAGE_WIDTH and len(header) > 3:
            starts, used = [*starts, column], 0
        used += width
    for left, right in zip(starts, [*starts[1:], len(header)], strict=True):
        for top in range(0, len(body), PAGE_HEIGHT):
            yield [[row[0], *row[left:right]] for row in (header, *body[top : top + PAGE_HEIGHT])]


def _shortened(label: str) -> str:
    return label if len(label) <= LONGEST_LABEL else f"{label[: LONGEST_LABEL - 1]}…"
