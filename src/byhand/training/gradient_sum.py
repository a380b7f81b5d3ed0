"""Add up the gradients of a batch's parts, to the same bits whichever thread is quicker.

Rounding depends on the order of a sum, so that order is fixed. With n subtotals, part p goes to
subtotal p mod n, after part p − n. At the end the subtotals are added. With one for each thread, no
thread ever waits. A large model has room for only one, so its threads take turns at each parameter.
"""

import time
from dataclasses import dataclass
from functools import partial

from byhand.arrays import Array, Weights, sum_of_squares
from byhand.engines.engine import Engine, Receiver
from byhand.runtime.thread_pool import ThreadPool, stop_if_cancelled

WAIT = 2e-4  # seconds between two looks at whose turn it is


class Subtotal:
    def __init__(self, weights: Weights) -> None:
        self.gradient = weights.zeros()
        self.added: dict[str, int] = {}  # for each parameter, how many parts have been

    def add(self, turn: int, name: str, grad: Array | float) -> None:
        while self.added[name] < turn:
            time.sleep(WAIT)
            stop_if_cancelled()  # the part before this one may have failed
        total = self.gradient[name]
        if turn:
            total += grad
        else:
            total[...] = grad
        self.added[name] += 1


@dataclass(eq=False)
class Adder:
    """One thread's way to its subtotal. It stays the same object, so that it can be replayed."""

    subtotal: Subtotal
    turn: int = 0

    def __call__(self, name: str, grad: Array | float) -> None:
        self.subtotal.add(self.turn, name, grad)


class GradientSum:
    def __init__(self, weights: Weights, pool: ThreadPool, shared: bool) -> None:
        """If it is `shared`, all the threads have one subtotal."""
        self.pool, self.shared = pool, shared
        self.subtotals = [Subtotal(weights) for _ in range(1 if shared else pool.count)]
        self.adders = [Adder(self.subtotals[0 if shared else n]) for n in range(pool.count)]

    @property
    def total(self) -> Weights:
        """The sum, after `finish`."""
        return self.subtotals[0].gradient

    def begin(self) -> None:
        for subtotal in self.subtotals:
            subtotal.added = dict.fromkeys(subtotal.gradient, 0 if self.shared else 1)

    def destination(self, part: int) -> Weights | Receiver:
        """For `Engine.differentiate`, in thread `part` mod the number of threads."""
        adder = self.adders[part % self.pool.count]
        adder.turn = part // len(self.subtotals)
        if adder.turn or self.shared:
            return adder
        return adder.subtotal.gradient  # a thread's first part is computed in its place

    def finish(self, parts: int, engine: Engine) -> float:
        """Add up the subtotals of so many parts. Returns the total's sum of squares."""
        if not parts:
            self.total.flat[:] = 0
        flats = [subtotal.gradient.flat for subtotal in self.subtotals[: max(parts, 1)]]
        work = len(flats[0]) * self.pool.count / 2
        return sum(self.pool.run(partial(self.add_up, engine, flats), work))

    def add_up(self, engine: Engine, flats: list[Array], thread: int) -> float:
        """Each thread takes a slice of the parameters."""
        size, count = len(flats[0]), self.pool.count
        span = slice(size * thread // count, size * (thread + 1) // count)
        total, *others = (flat[span] for flat in flats)
        squares = [engine.add_and_measure(total, other) for other in others]
        return squares[-1] if squares else sum_of_squares(total)

    def release_memory(self) -> None:
        for subtotal in self.subtotals:
            subtotal.gradient = subtotal.gradient.zeros()  # which take none until they are written
