"""The result of patching, and its heat map in a terminal and in a notebook."""

import html
import shutil
from dataclasses import dataclass, fields

import numpy as np

from byhand.arrays import Array
from byhand.explain.render.terminal import BOLD, Screen

PATCHED = {
    "heads": "one head's output",
    "layers": "one sublayer's output",
    "positions": "the layer's input at one token",
}
RISES, FALLS = "247 154 77", "106 169 244"  # red, green and blue


@dataclass(frozen=True, repr=False, eq=False)
class PatchTable:
    """`values` is logit(right) − logit(wrong) after the corrupted prompt, with one patch.

    A model that lacks a cell, as an encoder lacks cross-attention, has NaN there.
    """

    values: Array  # [layers, heads], [layers, sublayers] or [layers, positions]
    over: str
    rows: list[str]
    columns: list[str]
    clean: float  # the same difference after each prompt, with no patch
    corrupted: float
    right: str  # the tokens that are compared
    wrong: str

    @property
    def changes(self) -> Array:
        """What each patch adds to the corrupted prompt's logit difference."""
        return self.values - self.corrupted

    @property
    def recovered(self) -> Array:
        """0 where a patch does nothing, and 1 where it gives the clean prompt's difference."""
        return self.changes / (self.clean - self.corrupted or np.nan)

    def top(self, count: int = 5) -> list[tuple[str, float]]:
        """The names and the changes of the cells that change the most, up or down."""
        changes = self.changes
        cells = sorted(np.argwhere(~np.isnan(changes)).tolist(), key=lambda x: -abs(changes[*x]))
        return [(self.name(*cell), float(changes[*cell])) for cell in cells[:count]]

    def name(self, row: int, column: int) -> str:
        if self.over == "positions":
            return f"{self.rows[row]} at position {column}, {self.columns[column]}"
        head = "head" if self.over == "heads" else ""
        return f"{self.rows[row]}.{head}{self.columns[column]}"

    @property
    def title(self) -> str:
        return (
            f"logit({self.right}) − logit({self.wrong}) is {_signed(self.clean)} after the clean "
            f"prompt, and {_signed(self.corrupted)} after the corrupted one."
        )

    @property
    def legend(self) -> str:
        return (
            f"A cell is the change in the latter when {PATCHED[self.over]} (the column) comes from "
            "the clean prompt."
        )

    @property
    def row_labels(self) -> list[str]:
        """Without the words that all of them have."""
        numbers = [name.removeprefix("decoder.").removesuffix(".attention") for name in self.rows]
        return numbers if all(map(str.isdigit, numbers)) else self.rows

    @property
    def shades(self) -> Array:
        """The changes, scaled to between −1 and 1. Rounding errors alone stay pale."""
        changes = np.nan_to_num(self.changes, posinf=0, neginf=0)
        shades: Array = changes / max(np.abs(changes).max(), 0.01)
        return shades

    def as_json(self) -> dict[str, object]:
        found = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return found | {"values": np.where(np.isnan(self.values), None, self.values).tolist()}  # type: ignore[call-overload]

    def text(self, width: int = 80, colour: bool = False) -> str:
        screen, shades = Screen(width, colour), self.shades
        cells = zip(self.row_labels, self.changes, strict=True)
        rows = [["layer", *self.columns], *([label, *map(_signed, row)] for label, row in cells)]
        styles = {
            (row + 1, column + 1): _background(shade)
            for (row, column), shade in np.ndenumerate(shades)
        }
        largest = "; ".join(f"{name} {_signed(change)}" for name, change in self.top(3))
        lines = [screen.styled(screen.wrapped(self.title), BOLD), screen.wrapped(self.legend)]
        lines += [*screen.table(rows, styles), "", screen.wrapped(f"Largest: {largest}.")]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text(shutil.get_terminal_size().columns)

    def _repr_html_(self) -> str:
        """With no script and no colour of its own for text, it suits any notebook and theme."""
        changes, shades, style = self.changes, self.shades, "padding: 3px 6px; text-align: right"

        def heading(text: str) -> str:
            return f'<th style="{style}; white-space: nowrap"><bdi>{html.escape(text)}</bdi></th>'

        def cell(row: int, column: int) -> str:
            shade = shades[row, column]
            fill = f"rgb({RISES if shade > 0 else FALLS} / {0.75 * abs(shade):.2f})"
            about = html.escape(f"{self.name(row, column)}: {_signed(self.values[row, column])}")
            shown = _signed(changes[row, column])
            return f'<td title="{about}" style="{style}; background: {fill}">{shown}</td>'

        lines = ["".join(map(heading, ["layer", *self.columns]))]
        for row, label in enumerate(self.row_labels):
            lines.append(heading(label) + "".join(cell(row, n) for n in range(len(self.columns))))
        body = "".join(f'<tr style="background: none">{line}</tr>' for line in lines)
        return (
            f"<p><b>{html.escape(self.title)}</b><br>{html.escape(self.legend)}</p>"
            '<div style="overflow-x: auto"><table style="border-collapse: collapse; '
            f'color: inherit; font-variant-numeric: tabular-nums">{body}</table></div>'
        )


def _signed(value: float) -> str:
    if np.isnan(value):
        return ""
    return "0" if abs(value) < 0.005 else f"{value:+.2f}".replace("-", "−")


def _background(shade: float) -> str:
    """One of a terminal's 256 colours, under black text. A small change has none."""
    level = min(int(abs(shade) * 4 + 0.6), 4)
    ramp = (230, 223, 215, 208) if shade > 0 else (195, 153, 117, 75)
    return f"38;5;16;48;5;{ramp[level - 1]}" if level else ""
