"""The optimizers' arithmetic, each in one pass over memory. See the plain engine for the maths."""

import numpy as np

from byhand.arrays import Array
from byhand.engines.fast import blocked
from byhand.engines.fast.buffers import Buffers
from byhand.engines.fast.jit import Matrix, Packed, Row, StoredRow, helper, kernel, version_for
from byhand.engines.fast.scratch import copy_block
from byhand.engines.fast.simd import LANES, load, sqrt, store
from byhand.engines.fast.threads import call_by_address
from byhand.engines.plain.updates import NEWTON_SCHULZ, ROUNDS, AdamStep

A, B, C = map(np.float32, NEWTON_SCHULZ)


def adam(weights: Array, mean: Array, square: Array, gradient: Array, step: AdamStep) -> None:
    """The two moments may be stored in bfloat16."""
    if mean.itemsize == 2:
        mean, square = mean.view(np.uint16), square.view(np.uint16)
    lr, epsilon = step.corrected()
    settings = lr, 1 - step.beta1, 1 - step.beta2, epsilon, step.shrink, step.clip
    fused_adam(weights, mean, square, gradient, *settings)


@kernel
def fused_adam(
    weights: Row,
    mean: StoredRow,
    square: StoredRow,
    gradient: Row,
    lr: float,
    mean_share: float,
    square_share: float,
    epsilon: float,
    shrink: float,
    clip: float,
) -> None:
    for at in range(0, len(weights), LANES):
        clipped = load(gradient, at) * clip
        new_mean = load(mean, at) + mean_share * (clipped - load(mean, at))
        new_square = load(square, at) + square_share * (clipped * clipped - load(square, at))
        store(new_mean, mean, at)
        store(new_square, square, at)
        move = lr * new_mean / (sqrt(new_square) + epsilon)
        store(load(weights, at) * shrink - move, weights, at)


@kernel
def nesterov(velocity: Row, gradient: Row, momentum: float, clip: float) -> None:
    for cell in range(len(velocity)):
        clipped = clip * gradient[cell]
        new_velocity = momentum * velocity[cell] + clipped
        velocity[cell], gradient[cell] = new_velocity, momentum * new_velocity + clipped


@kernel
def descend(weights: Row, direction: Row, lr: float, shrink: float) -> None:
    for cell in range(len(weights)):
        weights[cell] = weights[cell] * shrink - lr * direction[cell]


@kernel
def add_and_measure(total: Row, part: Row) -> float:
    squares = np.float32(0)
    for cell in range(len(total)):
        new_total = total[cell] + part[cell]
        total[cell] = new_total
        squares += new_total * new_total
    return float(squares)


def orthogonalise_in_bfloat16(
    matrices: Array, buffers: Buffers, packings: blocked.Packings
) -> Array:
    rows, columns = matrices.shape[1:]
    side, longest = min(rows, columns), max(rows, columns)
    gram, factor = buffers.empty((2, side, side))
    spare = buffers.empty((rows, columns))
    packing = packings.in_pairs(longest)
    multiply = version_for(blocked.multiply, (gram, gram, gram, *[False] * 4, *packing)).address
    for matrix in matrices:
        newton_schulz(matrix, spare, gram, factor, multiply, *packing)
    return matrices


@kernel
def newton_schulz(
    x: Matrix,
    spare: Matrix,
    gram: Matrix,
    factor: Matrix,
    multiply: int,
    depth: int,
    panel: Packed,
    block: Packed,
) -> None:
    """The plain engine's `orthogonalise`, in place, for one matrix. `multiply` is an address."""
    wide, room = x.shape[0] < x.shape[1], (False, False, depth, panel, block, 0)
    grams, factors = gram.reshape(-1), factor.reshape(-1)
    for done in range(ROUNDS):
        source, result = (spare, x) if done % 2 else (x, spare)
        call_by_address(multiply, (gram, source, source, not wide, wide, *room, len(gram)))
        size = scale_to_unit(grams) if done == 0 else 1.0
        call_by_address(multiply, (factor, gram, gram, False, False, *room, len(gram)))
        shrink = np.float32(1 / np.sqrt(size))
        a, b, c = A * shrink, B * shrink, C * shrink
        for cell in range(len(grams)):
            factors[cell] = b * grams[cell] + c * factors[cell]
        for cell in range(len(factor)):
            factor[cell, cell] += a
        left, right = (factor, source) if wide else (source, factor)
        call_by_address(multiply, (result, left, right, False, False, *room, x.shape[1]))
    if ROUNDS % 2:
        copy_block(x, spare, 0, 0, *x.shape)


@helper
def scale_to_unit(cells: Row) -> float:
    """Divide by the root of the sum of the squares, and return that."""
    squares = 0.0
    for value in cells:
        squares += np.float64(value) ** 2
    size: float = np.sqrt(squares) + 1e-30
    for cell in range(len(cells)):
        cells[cell] *= np.float32(1 / size)
    return size
