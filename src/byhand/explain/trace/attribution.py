"""Direct logit attribution, which the pages show as votes.

The logits are read from a sum of what each component of the model wrote to the residual stream.
With each norm's divisor held at its recorded value, that reading is linear. A component's
attribution is then what the logit loses when its term is left out of the sum.
"""

from dataclasses import dataclass

import numpy as np

from byhand.arrays import Array
from byhand.explain.trace.formula import Cell, evaluate, recorded
from byhand.explain.trace.step import Record, Step

# The kinds of step through which the residual stream passes on its way to the logits.
CARRIERS = {"add", "layer_norm.mean", "layer_norm.normalised", "layer_norm"}
CARRIERS |= {"rms_norm.normalised", "rms_norm", "unembed"}
HELD = {"parameter", "layer_norm.deviation", "rms_norm.root"}


@dataclass(frozen=True)
class Component:
    """A head, a sublayer or the input: one term of the residual stream."""

    step: Step  # that holds what it wrote
    columns: range
    head: int | None = None


@dataclass(frozen=True)
class ResidualStream:
    components: list[Component]
    path: list[Step]  # from the components to the logits, in the order of the calculation


def mixes_heads(step: Step) -> bool:
    """Whether a step is the projection of the joined heads, or a part of it in LoRA."""
    if step.kind.partition(".")[0] not in ("linear", "lora"):
        return False
    inner = [x for x in step.operands if x.kind.startswith("lora.")]
    return any(x.kind == "attend" for x in step.operands) or any(map(mixes_heads, inner))


def residual_stream(record: Record) -> ResidualStream:
    """Follow the stream back from the logits, to all that was added to it."""
    path, writers, waiting = set(), set(), [record["logits"]]
    while waiting:
        step = waiting.pop()
        is_broadcast = step.shape[0] != record["logits"].shape[0]
        if step.kind in HELD or is_broadcast or step in path:
            continue
        if step.source is not None and (step.kind in CARRIERS or mixes_heads(step)):
            path.add(step)
            waiting += step.operands
        else:
            writers.add(step)
    steps = record.steps.values()
    components = [part for step in steps if step in writers for part in _components(step)]
    return ResidualStream(components, [step for step in steps if step in path])


def _components(step: Step) -> list[Component]:
    """Attention has one for each head."""
    if step.kind != "attend" or not step.operands:
        return [Component(step, range(step.shape[1]))]
    heads = len(step.operands)
    width = step.shape[1] // heads
    return [Component(step, range(n * width, (n + 1) * width), n) for n in range(heads)]


def attributions(stream: ResidualStream, position: int, token: int, rival: int) -> Array:
    """For each component, what it adds to logit(token) − logit(rival)."""
    if not stream.path:
        return np.zeros(len(stream.components))
    row = np.array([position])
    reached: dict[Step, list[int]] = {}  # the numbers of the components that a step depends on
    without: dict[Step, Array] = {}  # its row without each of those: [components, columns]
    for number, component in enumerate(stream.components):
        reached.setdefault(component.step, []).append(number)
    for step, numbers in reached.items():
        without[step] = step.value[row].repeat(len(numbers), 0)
        for values, number in zip(without[step], numbers, strict=True):
            values[stream.components[number].columns] = 0

    def redo(step: Step, columns: Array | None) -> None:
        numbers = sorted({n for operand in step.operands for n in reached.get(operand, [])})

        def read(cell: Cell) -> Array:
            if cell.step not in without:
                return recorded(cell)
            rows = cell.step.value[row].repeat(len(numbers), 0)
            rows[np.searchsorted(numbers, reached[cell.step])] = without[cell.step]
            return np.take(rows, cell.columns, axis=1)  # the components are a further, first axis

        formula = step.formula(row, columns)
        assert formula is not None
        reached[step], without[step] = numbers, evaluate(formula, read)[:, 0]

    *carriers, logits = stream.path
    for step in carriers:
        redo(step, None)
    redo(logits, np.array([token, rival]))
    lost: Array = logits.window(row, [token, rival]) - without[logits]
    return np.asarray(lost[:, 0] - lost[:, 1])
