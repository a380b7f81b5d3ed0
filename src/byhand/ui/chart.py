"""A line chart in Braille characters, each of which is a grid of 2 × 4 dots."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
from rich.text import Text

DOTS = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])
BLANK = 0x2800
MARGIN = 8  # columns for the axis


class Curve(NamedTuple):
    label: str
    colour: str
    points: list[tuple[int, float]]  # step, loss


def chart(curves: list[Curve], steps: int, width: int, height: int, per_cent: bool = False) -> Text:
    columns = max(width - MARGIN - 1, 10)
    points = np.array([point for curve in curves for point in curve.points])
    # The first fall is steep. Letting it run off the top leaves room for the rest.
    low, high = points[:, 1].min(), points[points[:, 0] >= 0.03 * points[:, 0].max(), 1].max()
    high = max(high, low + 0.01)
    tick, figure, title = "{:.2f}", "{:.3f}", "loss"
    if per_cent:
        low, high = 0, 100
        tick, figure, title = "{:.0f}%", "{:.1f}%", "right"
    cells, owners = np.zeros((height, columns), int), np.zeros((height, columns), int)
    for index, curve in enumerate(curves):
        along, losses = np.array(curve.points).T
        fine = np.linspace(along[0], along[-1], 16 * columns)
        x = (fine / max(steps, along[-1]) * (2 * columns - 1)).round().astype(int)
        y = ((high - np.interp(fine, along, losses)) / (high - low) * (4 * height - 1)).round()
        x, y = x[y >= 0], y[y >= 0].astype(int)
        np.bitwise_or.at(cells, (y // 4, x // 2), DOTS[y % 4, x % 2])
        owners[y // 4, x // 2] = index

    text = Text(no_wrap=True)
    for row in range(height):
        value = {0: tick.format(high), height - 1: tick.format(low)}.get(row, "")
        text.append(f"{value:>{MARGIN - 2}} {'┤' if value else '│'}", "dim")
        for owner, run in groupby(zip(owners[row], cells[row], strict=True), lambda cell: cell[0]):
            text.append("".join(chr(BLANK + dots) for _, dots in run), curves[owner].colour)
        text.append("\n")
    text.append(f"{title:>{MARGIN - 2}}  ", "dim")
    for curve in curves:
        text.append(f"━ {curve.label} {figure.format(curve.points[-1][1])}   ", curve.colour)
    return text
