"""The walkthrough as a document of blocks. The terminal, Markdown, LaTeX and PDF each print it."""

from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from byhand.arrays import IGNORED
from byhand.engines.plain.softmax import is_masked
from byhand.explain.exercise import constants_of
from byhand.explain.render import headings
from byhand.explain.render.abridge import Selection, Shown
from byhand.explain.render.working import work_out
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.notation import Notation
from byhand.explain.trace.recompute import largest
from byhand.explain.trace.step import Candidate, Record

PAGE_WIDTH, PAGE_HEIGHT = 80, 32  # characters and rows of a matrix that fit on paper
LONGEST_LABEL = 28

Grid: TypeAlias = list[list[str]]  # a header row, then the rows; each begins with its label


class Words(NamedTuple):
    kind: Literal["title", "section", "paragraph", "legend", "equation"]
    text: str


class Lines(NamedTuple):
    """A step has its name and its size. The lines of some working are maths, and are equal."""

    kind: Literal["step", "facts", "working"]
    lines: list[str]


class Cells(NamedTuple):
    kind: Literal["matrix", "table"]  # a table holds text
    rows: Grid
    worked: tuple[int, int] | None = None  # the place of the cell that is worked out


Block: TypeAlias = Words | Lines | Cells


def document(
    record: Record, selection: Selection, notation: Notation, terms: int = 8
) -> Iterator[Block]:
    """A sum is abridged to so many `terms`."""
    yield Words("title", headings.title(record))
    yield Lines("facts", headings.introduction(record))
    yield Words("legend", headings.legend(record))
    if record.search and len(selection.shown) == len(record.select()):  # not with --only
        yield from _translation(record)
    for section, steps in groupby(selection.shown, lambda shown: shown.step.section):
        yield Words("section", section.title)
        for shown in steps:
            yield from blocks_of(shown, notation, selection.decimals, terms)
    if notice := selection.notice():
        yield Lines("facts", [notice])


def _translation(record: Record) -> Iterator[Block]:
    yield from (Words("section", "Beam search"), Words("paragraph", headings.SEARCH))
    for length, beam in enumerate(record.search, 1):
        yield Words("paragraph", f"Token {length}:")
        yield Lines("facts", [_scored(x, " ".join(x.tokens)) for x in beam])
    yield Words("paragraph", "The translations that it found:")
    yield Lines("facts", [_scored(x, repr(x.text)) for x in headings.translations(record)])
    if (shares := record.alignment()) is not None:
        rows = [["", *record["encoder.tokens"].rows.labels]]
        for token, row in zip(headings.tokens_of(record["labels"]), shares, strict=True):
            rows.append([token, *(f"{share:.0%}" for share in row)])
        yield from (Words("section", "Alignment"), Words("paragraph", headings.ALIGNMENT))
        yield Cells("table", rows)


def _scored(candidate: Candidate, text: str) -> str:
    return f"{candidate.log_probability:8.3f}  {text}{' *' if candidate.chosen else ''}"


def blocks_of(shown: Shown, notation: Notation, decimals: int, terms: int) -> Iterator[Block]:
    step, (row, column) = shown.step, shown.example
    yield Lines("step", [step.name, shown.size])
    yield Words("paragraph", step.about)
    if rule := step.chain_rule:
        yield Lines("facts", [f"{label}: {sentence}" for label, sentence in rule.labelled()])
    if equation := step.equation(notation):
        yield Words("equation", equation)
    if constants := constants_of(step):
        yield Words("paragraph", f"Here {constants}.")
    working = work_out(step, row, column, notation, decimals, terms)
    place = list(shown.rows).index(row) + 1, list(shown.columns).index(column) + 1
    kind: Literal["matrix", "table"] = "table" if step.vocabulary else "matrix"
    yield Cells(kind, _grid(shown, decimals), place if working else None)
    if working:
        yield Words("paragraph", f"{step.place(row, column)}:")
        yield Lines("working", working.lines)
        if working.note:
            yield Words("paragraph", working.note)
    if chain := chain_of(step, row, column):
        yield Cells("table", chain.grid(decimals))


def _grid(shown: Shown, decimals: int) -> Grid:
    step, values = shown.step, shown.values
    header = ["", *(step.columns.labels[column] for column in shown.columns)]
    if step.vocabulary:
        header.append("token")
        texts = [["none" if id == IGNORED else f"{id:.0f}", step.token(id)] for (id,) in values]
    else:
        form = "z.0f" if step.is_whole else _number_format(largest(values), decimals)
        texts = [["-∞" if is_masked(x) else f"{x:{form}}" for x in row] for row in values.tolist()]
    labelled = zip(shown.rows, texts, strict=True)
    return [header, *([step.rows.labels[row], *cells] for row, cells in labelled)]


def _number_format(size: float, decimals: int) -> str:
    """For a matrix whose largest number has this size."""
    return f"z.{decimals}f" if size == 0 or 0.01 <= size < 1e5 else f"z.{decimals - 2}e"


def on_paper(blocks: Iterator[Block]) -> Iterator[Block]:
    """The same, with each matrix or table in pieces that fit a page."""
    for block in blocks:
        if isinstance(block, Cells):
            yield from (Cells(block.kind, piece) for piece in pieces(block.rows))
        else:
            yield block


def pieces(rows: Grid, narrowest: int = 1) -> Iterator[Grid]:
    """Parts of a grid, each with its own labels."""
    header, *body = [[shortened(label), *cells] for label, *cells in rows]
    header = list(map(shortened, header))
    starts, used = [1], 0
    for column in range(1, len(header)):
        width = max(narrowest, *(len(row[column]) for row in (header, *body))) + 2
        if used and used + width > PAGE_WIDTH and len(header) > 3:
            starts, used = [*starts, column], 0
        used += width
    for left, right in zip(starts, [*starts[1:], len(header)], strict=True):
        for top in range(0, len(body), PAGE_HEIGHT):
            yield [[row[0], *row[left:right]] for row in (header, *body[top : top + PAGE_HEIGHT])]


def shortened(label: str, longest: int = LONGEST_LABEL) -> str:
    from rich.cells import cell_len, set_cell_size

    return label if cell_len(label) <= longest else set_cell_size(label, longest - 1) + "…"
