"""Lock a model's folder, for the callers that do not yet name their inputs."""

from byhand.store.guard import Guard

claim = Guard(inputs=[]).model_folder
