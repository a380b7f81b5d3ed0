"""The walkthrough as Markdown, with its maths in LaTeX."""

import re

from byhand.explain.render.abridge import Selection
from byhand.explain.render.document import Block, Cells, Lines, Words, document
from byhand.explain.render.latex import LEGEND
from byhand.explain.trace.notation import LATEX
from byhand.explain.trace.step import Record

CELLS = 60_000


def markdown(record: Record, selection: Selection) -> bytes:
    return ("\n\n".join(map(_written, document(record, selection, LATEX))) + "\n").encode()


def _written(block: Block) -> str:
    match block:
        case Lines("step", [name, size]):
            return f"### `{name}` ({size})"
        case Words("legend", _):
            return LEGEND
        case Words("equation", equation):
            return f"$$\n{equation}\n$$"
        case Words(kind, text):
            return {"title": "# ", "section": "## "}.get(kind, "") + escaped(text)
        case Lines("facts", lines):
            return "\n".join(f"- {escaped(line.strip())}" for line in lines)
        case Lines(_, lines):
            maths = " \\\\\n".join(f"&= {line}" for line in lines)
            return f"$$\n\\begin{{aligned}}\n{maths}\n\\end{{aligned}}\n$$"
        case Cells(kind, texts):
            header, *rows = ([escaped(text) for text in row] for row in texts)
            alignment = [":--"] + ["--:" if kind == "matrix" else ":--"] * (len(header) - 1)
            return "\n".join(f"| {' | '.join(line)} |" for line in (header, alignment, *rows))


def escaped(text: str) -> str:
    """As character references, which no dialect of Markdown reads as markup, maths or a link."""
    special = r"[\\`*_\[\]<>|$&~#@{}]|:(?=\S)|(?<=www)\."
    return re.sub(special, lambda found: f"&#{ord(found.group())};", text)
