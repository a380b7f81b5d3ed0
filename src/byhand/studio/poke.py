"""Edits to a model's weights: set some of them, or take optimizer steps on one example.

The page keeps the list of its edits and sends it with each request, so undoing is only asking for
a shorter list. The weights that recent lists lead to are kept, and a longer list goes on from them.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, TypeAlias

import numpy as np
from msgspec import Meta

from byhand.api.model import Model
from byhand.arrays import Array
from byhand.engines.plain import updates
from byhand.errors import ByhandError
from byhand.runtime import memory
from byhand.settings import Whole

MOST_STEPS = 10_000
LARGEST_WEIGHT = 1e6
KEPT_BYTES = 200e6  # of edited weights, besides the newest


@dataclass(frozen=True)
class Assignment:
    """weights[name][top:bottom, left:right] = value"""

    name: str
    rows: tuple[Whole, Whole]
    columns: tuple[Whole, Whole]
    value: float


@dataclass(frozen=True)
class Training:
    """Optimizer steps on one example."""

    text: str
    target: str | None
    ids: tuple[Whole, ...]  # that the decoder reads
    optimizer: Literal["sgd", "adam"]
    lr: Annotated[float, Meta(gt=0, lt=1000)]
    steps: Annotated[int, Meta(ge=1, le=MOST_STEPS)] = 1


@dataclass(frozen=True)
class Edit:
    assign: tuple[Assignment, ...] = ()
    learn: Training | None = None


Action: TypeAlias = Assignment | Training  # the training is of one step


@dataclass
class Edited:
    model: Model
    actions: tuple[Action, ...] = ()  # that led to it
    losses: list[float] = field(default_factory=list)  # before each optimizer step
    moments: dict[str, tuple[Array, Array]] = field(default_factory=dict)  # Adam's
    adam_steps: int = 0


def _actions_of(edits: tuple[Edit, ...]) -> tuple[Action, ...]:
    if sum(edit.learn.steps for edit in edits if edit.learn) > MOST_STEPS:
        raise ByhandError(f"Poking takes up to {MOST_STEPS:,} steps. For more, use Train.")
    actions: list[Action] = []
    for edit in edits:
        actions += edit.assign
        if edit.learn:
            actions += [replace(edit.learn, steps=1)] * edit.learn.steps
    return tuple(actions)


class Editor:
    def __init__(self, model: Model) -> None:
        self.original = Edited(model)
        self.size = 4 * model.weights.size
        self.most = min(64, int(KEPT_BYTES / (3 * self.size)))  # with Adam's two moments
        self.kept: list[Edited] = []  # the newest last

    def after(self, edits: tuple[Edit, ...]) -> Edited:
        actions = _actions_of(edits)
        on_the_way = [x for x in self.kept if actions[: len(x.actions)] == x.actions]
        last = max(on_the_way, key=lambda x: len(x.actions), default=self.original)
        if last.actions == actions:
            return last
        del self.kept[: max(0, len(self.kept) - self.most)]
        memory.require(self.size, "An edited copy of the model", "Poke a smaller one.")
        saved = replace(last.model.saved, weights=last.model.weights.copy())
        saved.weights.widen()
        # One short text is done before the fast engine would have compiled its kernels.
        model = Model(saved, self.original.model.name, "plain")
        edited = Edited(model, actions, [*last.losses], {**last.moments}, last.adam_steps)
        for action in actions[len(last.actions) :]:
            if isinstance(action, Assignment):
                _assign(edited, action)
            else:
                _learn(edited, action)
        self.kept.append(edited)
        return edited


def _assign(edited: Edited, assignment: Assignment) -> None:
    name, weights = assignment.name, edited.model.weights
    if name not in weights:
        raise ByhandError(f"The model has no weights called {name[:80]}.")
    if not abs(assignment.value) <= LARGEST_WEIGHT:
        raise ByhandError(
            f"A weight must be between −{LARGEST_WEIGHT:,.0f} and {LARGEST_WEIGHT:,.0f}."
        )
    if name in weights.frozen:  # copies share it
        weights.frozen[name] = weights.arrays[name] = weights[name].copy()
    matrix = np.atleast_2d(weights[name])
    (top, bottom), (left, right) = assignment.rows, assignment.columns
    if not (top < bottom <= len(matrix) and left < right <= matrix.shape[1]):
        raise ByhandError(f"{name} is {len(matrix)} × {matrix.shape[1]}: it has no such cells.")
    matrix[top:bottom, left:right] = assignment.value


def _learn(edited: Edited, training: Training) -> None:
    """The update that Explore works out, with Adam's moments carried from step to step."""
    ids = edited.model.tokenizer.checked(training.ids)
    batch, _ = edited.model.kind.to_explain(training.text, training.target, ids)
    if not batch.scored:
        raise ByhandError("One token has no next token to learn. Give more text, or a target.")
    weights = edited.model.weights
    copies = 3 if training.optimizer == "adam" else 1
    memory.require(copies * weights.flat.nbytes, "An optimizer step", "Poke a smaller model.")
    loss, gradients = edited.model.gradients(batch)
    edited.adam_steps += training.optimizer == "adam"
    lr, number = training.lr, edited.adam_steps
    adam = updates.AdamStep(lr, 0.9, 0.999, updates.EPSILON, number, shrink=1, clip=1)
    for name, gradient in gradients.items():
        if training.optimizer == "sgd":
            updates.descend(weights[name], gradient, lr, shrink=1)
        else:
            mean, square = edited.moments.get(name, (np.zeros((), np.float32),) * 2)
            edited.moments[name] = moments = updates.adam_averages(mean, square, gradient, adam)
            weights[name][...] = updates.adam_move(weights[name], *moments, adam)
    if not (math.isfinite(loss) and max(weights.flat.max(), -weights.flat.min()) < 1e12):
        raise ByhandError(
            "The weights overflowed, so those steps were not kept. Lower the learning rate."
        )
    edited.losses.append(loss)
