"""Adam over several updates. `engines.plain.updates` does the arithmetic."""

import numpy as np

from byhand.engines.plain import updates
from byhand.explain.lessons.notes import Notes, constant
from byhand.explain.lessons.options import AdamOptions
from byhand.explain.lessons.training import Training
from byhand.explain.trace.step import Lesson

STAGES = {
    "mean": "The first moment: a running mean of the gradient, which starts at 0. It keeps the "
    "share β₁ of its last value, so one odd gradient cannot turn it round. This is momentum.",
    "square": "The second moment: a running mean of the squared gradient, which starts at 0 and "
    "keeps the share β₂. Its root is the gradient's usual size.",
    "corrected_mean": "Bias correction. After t updates, the gradients' shares in the mean add up "
    "to only 1 − β₁^t, and the rest is the 0 that it started from. Dividing makes up for that.",
    "corrected_square": "The same correction for the second moment, whose shares add up to "
    "1 − β₂^t.",
    "direction": "The mean gradient over its usual size: near 1 or −1 where the gradients agree, "
    "however small they are, and nearer 0 where they disagree. ε guards against dividing by 0.",
    "weights": "Each weight moves against its direction, by about the learning rate at most.",
}


def work_out(notes: Notes, options: AdamOptions) -> Lesson:
    training = Training(notes, options, (len(STAGES) + 2) * options.steps)
    stage, weights = training.stages(STAGES), training.start()
    lr = options.lr or (0.01 if notes.model.config.width <= 64 else 0.001)
    mean = square = np.zeros(())
    for number in range(1, options.steps + 1):
        step = updates.AdamStep(
            constant("learning_rate", lr),
            constant("β₁", options.beta1),
            constant("β₂", options.beta2),
            constant("ε", updates.EPSILON),
            constant("t", number),
            shrink=1,
            clip=1,
        )
        mean, square = updates.adam_averages(mean, square, training.gradient(number, weights), step)
        mean, square = stage("mean", mean), stage("square", square)
        weights = stage("weights", updates.adam_move(weights, mean, square, step, stage))
    settings = (
        f"Learning rate {lr:g}, β₁ = {options.beta1:g}, β₂ = {options.beta2:g}, "
        f"ε = {updates.EPSILON:g}. t is the number of the update."
    )
    idea = "Adam gives each weight a step of its own size, from two running means of its gradient."
    return Lesson("Adam", [*training.finish(weights), settings, idea])
