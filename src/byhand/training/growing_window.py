"""Train on short windows first, and on longer ones as the learning rate falls.

A batch of many short windows comes from more places in the text than one of a few long windows,
so its gradient is less noisy. Its attention is cheaper too.

Every step has the same number of tokens. To get windows of an eighth of the length, a group of 8
steps shares 8 batches of whole windows: its first step takes the first eighth of each window, its
second the next eighth, and so on. Several groups are interleaved, and together they are a cycle.
"""

import numpy as np

from byhand.arrays import Batch, Sequences, Tokens
from byhand.data.batches import in_parts
from byhand.data.streams import Stream
from byhand.model.config import Config
from byhand.run_config import RunConfig
from byhand.store.record import RunRecord

SHORTEST = 64  # tokens
MOST_PIECES = 8
# One more step in each group has whole windows, so a run that stops early can use all its context.
GROUP_STEPS = MOST_PIECES + 1
GROUPS = 8  # interleaved, so that neighbouring steps learn from different windows
CYCLE = GROUPS * GROUP_STEPS  # steps


class GrowingWindow:
    """A stream that cuts each window in pieces, and spreads those over successive steps."""

    def __init__(self, whole: Stream, window: int, record: RunRecord) -> None:
        """A batch of `whole` has the windows of a cycle of steps."""
        self.whole, self.window, self.record = whole, window, record
        self.cursor = [*whole.cursor, 0]  # where the cycle began, and the step
        self.cycle: Batch | None = None

    def take(self, parts: int) -> list[Batch]:
        *began, step = self.cursor
        if self.cycle is None:
            self.whole.cursor = began
            (self.cycle,) = self.whole.take(1)
        cycle, config, group = self.cycle, self.record.config, step % GROUPS
        self.cursor = [*began, step + 1]
        if (step + 1) % CYCLE == 0:
            self.cycle, self.cursor = None, [*self.whole.cursor, step + 1]

        turn = (step // GROUPS + group) % GROUP_STEPS  # staggered, to spread the whole windows
        count = 1 if turn == MOST_PIECES else piece_count(config, self.window, step)
        piece, windows = turn % count, cycle.inputs.sequences
        first = (group * GROUP_STEPS + turn - piece) * config.batch
        chosen = slice(first, first + count * config.batch)
        starts, lengths = windows.starts[chosen], windows.lengths[chosen]
        starts, stops = (starts + lengths * edge // count for edge in (piece, piece + 1))
        batches = []
        for part in in_parts(len(starts), parts):
            sequences = Sequences(stops[part] - starts[part])
            rows = starts[part].repeat(sequences.lengths) + sequences.positions
            batches.append(Batch(Tokens(cycle.inputs.ids[rows], sequences), cycle.labels[rows]))
        return batches


def doublings(window: int) -> int:
    """How many times the length doubles before it is the whole window."""
    return max(0, min(window // SHORTEST, MOST_PIECES).bit_length() - 1)


def piece_count(config: RunConfig, window: int, step: int) -> int:
    """The pieces of a window at a step. Each longer length gets an equal part of the decay."""
    left = doublings(window)
    if step > config.decay_from:
        left -= 1 + int(config.decayed(step) * left)
    return 1 << max(0, left)


def slowdown(model: Config, config: RunConfig, window: int) -> float:
    """The time of an average step while the window grows, over that of an earlier step."""
    matrices = model.layers * (4 * model.width + 2 * model.feed_forward) + model.vocabulary
    # Attention's operations for each key. They are in float32, and so count double in bfloat16.
    attention = model.layers * (7 if config.precision == "bfloat16" else 4)
    lengths = window / 2.0 ** np.arange(doublings(window) + 1)
    costs = 6 * matrices + attention * (MOST_PIECES * lengths + window) / GROUP_STEPS
    return float(costs[:-1].mean() / costs[-1]) if len(costs) > 1 else 1.0
