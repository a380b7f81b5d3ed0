"""Lock a model's folder, for the callers that do not yet name their inputs."""

from byhand.store.guard import Guard, was_locked

claim, was_claimed = Guard(inputs=[]).model_folder, was_locked
