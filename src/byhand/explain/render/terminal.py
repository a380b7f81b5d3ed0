"""The walkthrough as text, for a terminal of any width."""

import re
import textwrap
from collections.abc import Iterator, Mapping

from byhand.explain.render import table
from byhand.explain.render.abridge import Selection, Shown
from byhand.explain.render.working import work_out
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.step import Candidate, Record

CELLS = 40_000
LONGEST_LABELS = 28, 12  # of a row, and of a column
BOLD, DIM, CYAN, MARKED = "1", "2", "36", "1;33"


class Screen:
    def __init__(self, width: int = 80, colour: bool = False) -> None:
        self.width, self.colour = max(width, 40), colour

    def walkthrough(self, record: Record, selection: Selection) -> Iterator[str]:
        yield self.styled(table.title(record), BOLD)
        for line in [*table.introduction(record), table.legend(record)]:
            yield self.wrapped(line)
        if record.search and len(selection.shown) == len(record.select()):  # not with --only
            yield from self.translation(record)
        for section, steps in selection.sections():
            yield self.heading(section.title)
            for shown in steps:
                yield "\n" + "\n".join(self.step(shown, selection.decimals))
        if notice := selection.notice():
            yield "\n" + self.wrapped(notice)

    def translation(self, record: Record) -> Iterator[str]:
        from rich.cells import cell_len

        yield self.heading("Beam search")
        yield self.wrapped(table.SEARCH)
        for length, beam in enumerate(record.search, 1):
            yield self.styled(f"\n  token {length}", DIM)
            for candidate in beam:
                text = " ".join(candidate.tokens)
                while cell_len(text) > self.width - 14:
                    text = "…" + text[2:]
                yield self.styled(_scored(candidate) + text, MARKED if candidate.chosen else "")
        yield self.styled("\n  the translations that it found", DIM)
        for found in table.translations(record):
            start = _scored(found)
            yield self.wrapped(repr(found.text), start, " " * len(start))
        yield self.heading("Alignment")
        yield self.wrapped(table.ALIGNMENT)
        yield from self.table(table.alignment_grid(record))

    def heading(self, title: str) -> str:
        return "\n" + self.styled(f"━━ {title} ".ljust(self.width, "━"), BOLD)

    def step(self, shown: Shown, decimals: int) -> Iterator[str]:
        step = shown.step
        gap = "  " if len(step.name) + len(shown.size) + 2 <= self.width else "\n  "
        # A long name breaks after a dot.
        name = "\n  ".join(re.findall(rf".{{1,{self.width - 3}}}(?:\.|$)", step.name))
        yield self.styled(name, BOLD) + gap + self.styled(shown.size, DIM)
        yield self.wrapped(step.about, "  ")
        for label, sentence in step.chain_rule.labelled() if step.chain_rule else []:
            yield self.wrapped(f"{label}: {sentence}", "  ", "    ")
        if equation := step.equation():
            yield self.styled(self.wrapped(equation, "  ", "      "), CYAN)
        row, column = shown.example
        working = work_out(step, row, column, decimals=decimals)
        marked = (list(shown.rows).index(row) + 1, list(shown.columns).index(column) + 1)
        yield from self.table(table.grid(shown, decimals), {marked: MARKED} if working else {})
        if working:
            yield "\n" + self.wrapped(f"{step.place(row, column)}:", "  ")
            for line in working.lines:
                # Lines break only before a + or −, so that a product stays whole.
                glued = re.sub(r" (?![+−] |\S+,)", "\0", f"= {line}")
                if max(map(len, glued.split())) >= self.width - 8:
                    glued = f"= {line}"
                yield self.wrapped(glued, "    ", "      ").replace("\0", " ")
            if working.note:
                yield self.styled(self.wrapped(working.note, "    "), DIM)
        if chain := chain_of(step, row, column):
            yield from self.table(chain.grid(decimals))

    def table(
        self, rows: list[list[str]], styles: Mapping[tuple[int, int], str] = {}
    ) -> Iterator[str]:
        """`styles` has those of some cells. Columns that do not fit go into a further block."""
        from rich.cells import cell_len, set_cell_size

        of_row, of_column = min(LONGEST_LABELS[0], self.width // 3), LONGEST_LABELS[1]
        rows = [[_shortened(label, of_row), *cells] for label, *cells in rows]
        rows[0][1:] = [_shortened(label, of_column) for label in rows[0][1:]]
        label_width, *widths = (max(map(cell_len, column)) for column in zip(*rows, strict=True))
        width, room = max(widths) + 1, self.width - label_width - 2
        if (width + 1) * len(widths) <= room:
            width += 1
        across = max(1, room // width)
        for first in range(1, len(widths) + 1, across):
            yield ""
            for r, row in enumerate(rows):
                line = "  " + self.styled(set_cell_size(row[0], label_width), DIM)
                for c in range(first, min(first + across, len(row))):
                    style = styles.get((r, c), "") if r else DIM
                    line += " " * (width - cell_len(row[c])) + self.styled(row[c], style)
                yield line.rstrip()

    def wrapped(self, text: str, first: str = "", later: str | None = None) -> str:
        later = first if later is None else later
        return textwrap.fill(
            text, self.width, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
        )

    def styled(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour and style else text


def _scored(candidate: Candidate) -> str:
    mark = "*" if candidate.chosen else " "
    return f"  {mark} {candidate.log_probability:8.3f}  "


def _shortened(label: str, longest: int) -> str:
    from rich.cells import cell_len, set_cell_size

    return label if cell_len(label) <= longest else set_cell_size(label, longest - 1) + "…"
