"""The walkthrough as text, for a terminal of any width."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

from byhand.explain.render.document import (
    LONGEST_LABEL,
    Block,
    Cells,
    Grid,
    Lines,
    Words,
    shortened,
)

CELLS = 40_000
TERMS = 16  # of a sum that are written out
LONGEST_COLUMN_LABEL = 12
BOLD, DIM, CYAN, MARKED = "1", "2", "36", "1;33"


class Screen:
    def __init__(self, width: int = 80, colour: bool = False) -> None:
        self.width, self.colour = max(width, 40), colour

    def text(self, blocks: Iterable[Block]) -> str:
        text = "\n".join(line for block in blocks for line in self.lines(block))
        return re.sub(r"\n{3,}", "\n\n", text).strip("\n")  # blocks share the gap between them

    def lines(self, block: Block) -> Iterator[str]:
        match block:
            case Words("title", text):
                yield self.styled(text, BOLD)
            case Words("section", text):
                yield "\n" + self.styled(f"━━ {text} ".ljust(self.width, "━"), BOLD)
            case Words("equation", text):
                yield self.styled(self.wrapped(text, "  ", "      "), CYAN)
            case Words(_, text):
                yield self.wrapped(text, "  ")
            case Lines("step", [name, size]):
                gap = "  " if len(name) + len(size) + 2 <= self.width else "\n  "
                # A long name breaks after a dot.
                name = "\n  ".join(re.findall(rf".{{1,{self.width - 3}}}(?:\.|$)", name))
                yield "\n" + self.styled(name, BOLD) + gap + self.styled(size, DIM)
            case Lines("facts", lines):
                yield from (self.wrapped(line, "  ", "    ") for line in lines)
            case Lines("working", lines):
                for line in lines:
                    # Lines break only before a + or −, so that a product stays whole.
                    glued = re.sub(r" (?![+−] |\S+,)", "\0", f"= {line}")
                    if max(map(len, glued.split())) >= self.width - 8:
                        glued = f"= {line}"
                    yield self.wrapped(glued, "    ", "      ").replace("\0", " ")
            case Cells(_, rows, worked):
                yield from self.table(rows, {worked: MARKED} if worked else {})
                yield ""

    def table(self, rows: Grid, styles: Mapping[tuple[int, int], str] = {}) -> Iterator[str]:
        """`styles` has those of some cells. Columns that do not fit go into a further block."""
        from rich.cells import cell_len, set_cell_size

        longest = min(LONGEST_LABEL, self.width // 3)
        rows = [[shortened(label, longest), *cells] for label, *cells in rows]
        rows[0][1:] = [shortened(label, LONGEST_COLUMN_LABEL) for label in rows[0][1:]]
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
