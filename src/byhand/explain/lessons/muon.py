"""Muon over several updates. `engines.plain.updates` does the arithmetic."""

import numpy as np

from byhand.engines.plain import updates
from byhand.errors import ByhandError
from byhand.explain.lessons.notes import Notes, constant, words
from byhand.explain.lessons.options import MuonOptions
from byhand.explain.lessons.training import MATRICES, Training
from byhand.explain.trace.step import Lesson

STAGES = {
    "velocity": "Momentum: the gradient is added to the share β₁ of the last velocity, which "
    "starts at 0.",
    "ahead": "The same once more gives the velocity one update ahead: Nesterov's momentum.",
    "gram": "Call that matrix X, turned so that it is no wider than it is tall. Xᵀ X holds the "
    "product of every two of its columns.",
    "size": "The root of the sum of all those squared. No singular value of X, squared, is more.",
    "scaled": "After this division, every singular value lies between 0 and 1.",
    "round.gram": "Xᵀ X, for the latest X. If X were orthogonal, this would be 1 on the diagonal "
    "and 0 elsewhere.",
    "round.polynomial": "A polynomial in that square. Its coefficients are chosen to raise small "
    "singular values quickly.",
    "round": "One round of the Newton-Schulz iteration. Each singular value s becomes "
    "{:g} s − {:g} s³ + {:g} s⁵, and its direction stays.".format(*np.abs(updates.NEWTON_SCHULZ)),
    "weights": "The weights move against the orthogonalised matrix.",
}
SINGULAR_VALUES = (
    "How far each matrix stretches each of its directions, the most stretched first. The rounds "
    "bring small ones up towards 1. A 0 stays 0: a short text teaches only a few directions."
)


def work_out(notes: Notes, options: MuonOptions) -> Lesson:
    training = Training(notes, options, (8 + 3 * updates.ROUNDS) * options.steps)
    if training.parameter.role not in MATRICES:
        raise ByhandError(
            f"Muon is for the matrices inside the layers. Adam updates {training.parameter.name}."
        )
    write, weights, velocity = training.stages(STAGES), training.start(), np.zeros(())
    momentum, widening = constant("β₁", options.beta1), updates.widening(*weights.shape)
    lr = options.lr or 0.01
    rate = constant("learning_rate", lr) * widening
    spectra: dict[str, np.ndarray] = {}

    def stage(label: str, value: np.ndarray) -> np.ndarray:
        stored: np.ndarray = write(label, value)
        if label == "scaled" or label.removeprefix("round").isdigit():
            spectra[label] = np.linalg.svd(np.asarray(stored), compute_uv=False)[:8].round(12)
        return stored

    for number in range(1, options.steps + 1):
        gradient = training.gradient(number, weights)
        velocity = write("velocity", updates.with_momentum(velocity, gradient, momentum))
        ahead = write("ahead", updates.with_momentum(velocity, gradient, momentum))
        direction = updates.newton_schulz(ahead, stage)
        notes.write("singular_values", list(spectra.values()), SINGULAR_VALUES, words(*spectra))
        weights = write("weights", updates.descended(weights, direction, rate, 1))
    settings = f"Learning rate {lr:g}, momentum β₁ = {options.beta1:g}."
    if widening != 1:
        settings += (
            f" The step is {widening:.4g} = √(columns / rows) times as long, for a wide matrix."
        )
    idea = (
        "A gradient matrix stretches a few directions far more than the rest; the stretches are "
        "its singular values. Muon evens them out, or orthogonalises the matrix, so that rare "
        "directions are learned too."
    )
    return Lesson("Muon", [*training.finish(weights), settings, idea])
