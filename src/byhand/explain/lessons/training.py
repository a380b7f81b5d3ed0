"""What the lessons on optimizers share: one parameter learns, from real gradients."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from byhand.arrays import Array, Parameter, Weights
from byhand.engines.engine import DropoutState
from byhand.engines.plain import Plain
from byhand.engines.plain.updates import Stage
from byhand.errors import ByhandError, suggestion
from byhand.explain.lessons.notes import Notes, quoted, words
from byhand.explain.lessons.options import UpdateOptions
from byhand.explain.trace.weights import SMALL_MODEL
from byhand.runtime import memory

MATRICES = ("matrix", "projection")


class Training:
    def __init__(self, notes: Notes, options: UpdateOptions, matrices: int) -> None:
        """The lesson will keep so many `matrices` of the parameter's size."""
        notes.model.require("predict")
        self.notes, weights = notes, notes.model.saved.weights
        self.parameter = chosen = _chosen(weights, options.parameter)
        way_out = "Choose a smaller --parameter, or fewer --steps."
        memory.require(8 * chosen.size * matrices, f"Following {chosen.name}", way_out)
        example = notes.example(options)
        if not (example.batch and example.batch.scored):
            raise ByhandError("One token has no next token to learn. Give more text, or --target.")
        self.batch, self.setup = example.batch, example.setup
        if chosen.name not in example:
            raise ByhandError(f"The loss does not depend on {chosen.name}.")
        self.axes = example[chosen.name].rows, example[chosen.name].columns
        if weights.size <= SMALL_MODEL:
            weights = weights.copy(np.float64)  # as in `explain`
        self.weights = weights.freeze(set(weights) - {chosen.name})
        self.losses: list[float] = []

    def write(self, label: str, value: Any, about: str) -> Any:
        fits = tuple(value.shape) == self.parameter.shape
        return self.notes.write(label, value, about, *(self.axes if fits else ()))

    def stages(self, sentences: Mapping[str, str]) -> Stage:
        def stage(label: str, value: Any) -> Any:
            about = sentences[re.sub(r"\d", "", label)]  # round2.gram has that of round.gram
            return self.write(label, value, about)

        return stage

    def start(self) -> Any:
        self.notes.begin("start", "Before any update")
        about = f"{self.parameter.name}, as the model has it."
        return self.write("weights", self.weights[self.parameter.name], about)

    def gradient(self, number: int, weights: Any) -> Any:
        """Begin an update, with a forward and a backward pass at these weights."""
        self.notes.begin(f"update{number}", f"Update {number}")
        about = "The gradient of the loss at the present weights, from a whole backward pass."
        return self.write("gradient", self.measure(weights), about)

    def measure(self, weights: Any) -> Array:
        name, gradients = self.parameter.name, self.weights.zeros()
        self.weights[name][...] = np.asarray(weights)
        engine, loss = Plain(self.weights), self.notes.model.transformer.loss
        with np.errstate(all="ignore"):
            self.losses.append(engine.differentiate(loss, self.batch, gradients, DropoutState()))
        if not np.isfinite(gradients.flat).all():
            raise ByhandError("The gradient is no longer finite. Choose a lower --lr.")
        return gradients[name]

    def finish(self, weights: Any) -> list[str]:
        """Write the losses, and return the lines that both lessons begin with."""
        self.measure(weights)
        self.notes.begin("result", "The loss")
        rows = words("start", *(f"update {n}" for n in range(1, len(self.losses))))
        about = "The loss on this text before any update, and after each."
        self.notes.write("loss", np.array(self.losses)[:, None], about, rows, words("loss"))
        return [
            *quoted(self.setup.text, self.setup.target),
            f"Only {self.parameter.name} is updated here, with no clipping or weight decay.",
        ]


def _chosen(weights: Weights, name: str | None) -> Parameter:
    parameters = {x.name: x for x in weights.parameters if x.trainable}
    if name is None:
        name = next((x.name for x in parameters.values() if x.role in MATRICES), "")
    if name not in parameters:
        raise ByhandError(
            f"No parameter that learns is called {name}.{suggestion(name, parameters)} "
            "explain --list --only weight shows the names."
        )
    return parameters[name]
