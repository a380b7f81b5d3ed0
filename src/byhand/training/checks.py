"""Refuse flags that would have no effect, and runs that cannot fit in memory."""

from dataclasses import fields, replace

from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.size import count_parameters
from byhand.options import TASK_OPTIONS, FileOptions, TrainOptions
from byhand.run_config import RunConfig
from byhand.runtime import hardware, memory
from byhand.runtime.process_group import world_size
from byhand.settings import flag, refuse_given
from byhand.store.folder import SavedModel
from byhand.store.model_file.reading import ModelFile
from byhand.training.growing_window import CYCLE

LORA_RANK = 16  # the default
# A run on a list of examples, such as a model file's, reads each of them whole.
NOT_FOR_LISTS = (
    *("time", "induction", "grow_window", "batch_tokens", "window", "eval_size", "preset", "lora"),
    *TASK_OPTIONS,
)
NOT_FOR_MODEL_FILES = (
    *(spec.name for spec in fields(FileOptions)),
    *("lines", "labels", "val", "val_target", "tokenizer", "vocabulary", "from_model"),
    *(*NOT_FOR_LISTS, "encoder_layers", "batch"),
)


def check_start(options: TrainOptions, base: SavedModel | None, file: ModelFile | None) -> None:
    """That a run can start from the model that --from names, or from the one that DATA names."""
    if not base:
        refuse_given(options, ["lora"], "without --from: LoRA adapts a model that exists")
    if file:
        reason = f"to {file.name}, which trains on its own whole corpus for a number of steps"
        refuse_given(options, NOT_FOR_MODEL_FILES, reason)
        if not file.config.output_layer:
            raise ByhandError(f"{file.name} has no output layer, so it has no loss to learn from.")
        if not file.examples.rows:
            raise ByhandError(
                f"{file.name} has no examples to learn from. List some under training, "
                "or give it to --from and name other data."
            )
    if base and (base.task or not base.config.output_layer):
        raise ByhandError(
            "--from takes a model of text or of pairs, not a task or attention alone."
        )


def check_parts(options: TrainOptions, model: Config) -> None:
    """Refuse flags for a part that the model leaves out."""
    if model.positions == "none":
        refuse_given(options, ["position_base"], "to --positions none")
    if model.norm == "none":
        epsilon = [] if model.qk_norm else ["norm_epsilon"]
        final = ["final_norm"] if options.final_norm else []
        refuse_given(options, ["norm_place", *final, *epsilon], "to --norm none")
    if not model.feed_forward:
        refuse_given(options, ["activation", "gated", "feed_forward_bias"], "to --feed-forward 0")


def check_run(options: TrainOptions, model: Config, run: RunConfig, sequence_length: int) -> None:
    """Refuse flags that would have no effect, and a run that cannot fit in memory."""
    if run.optimizer != "muon":
        refuse_given(options, ["adam_lr"], f"to --optimizer {run.optimizer}")
    if not run.decays:
        refuse_given(
            options, ["decay_from", "decay_to", "final_lr"], f"to --schedule {run.schedule}"
        )
    if model.positions == "learned" and not options.from_model:
        refuse_given(options, ["position_base"], "to --positions learned")
    if run.window > model.context:
        raise ByhandError(f"--window can be at most the context, {model.context:,}.")
    _check_memory(options, model, run, sequence_length)


def _check_memory(
    options: TrainOptions, model: Config, run: RunConfig, sequence_length: int
) -> None:
    # The weights, the best weights, two moments, the gradients, and room to add those up.
    copies: float = 4 + 2 * run.replicas
    parameters = size = count_parameters(model)
    if model.lora_rank:  # the frozen ones are in memory already
        parameters -= count_parameters(replace(model, lora_rank=0))
    # A large model has one gradient, and its best weights in a file. Autograd makes a second.
    if run.shares_gradient(size) and run.engine != "torch":
        copies = 3.5 if run.narrows_moments(size) else 4.5
    copies += bool(run.average) + run.induction  # the average, and the prior of weight decay
    per_layer = 12 * model.width + 4 * model.feed_forward
    if run.engine == "plain":
        per_layer += 3 * model.heads * sequence_length
    per_token = (model.layers + model.encoder_layers + 1) * per_layer + 4 * model.vocabulary
    at_once = max(min(run.batch, run.replicas), run.batch // run.accumulate)
    for_model, for_batch = 4 * copies * parameters, 4 * at_once * sequence_length * per_token
    for_ids = 32 * run.batch * sequence_length * (CYCLE if run.grow_window else 1)
    needed = for_model + for_batch / world_size() + for_ids
    if for_model <= (for_batch + for_ids) / 10:
        remedy = "--batch or --context, or raise --accumulate"
    elif model.lora_rank:
        remedy = "--lora"
    elif options.from_model:
        remedy = f"that with --lora {LORA_RANK}"
    else:
        remedy = "--width or --layers"
    memory.require(
        needed, f"Training these {parameters:,} parameters", f"Lower {remedy}.", _free_memory(run)
    )


def _free_memory(run: RunConfig) -> float | None:
    if run.device != "cpu":
        from byhand.engines.pytorch import devices

        return devices.free_memory(run.device)
    sharing = world_size(on_this_machine=True)
    return hardware.free_memory() / sharing if sharing > 1 else None


def check_unchanged(options: TrainOptions, base: SavedModel) -> None:
    has = {spec.name: getattr(base.config, spec.name) for spec in fields(base.config)}
    for name, value in (has | {"tokenizer": base.tokenizer.kind}).items():
        if getattr(options, name, None) not in (None, value):
            raise ByhandError(
                f"The model given to --from has {flag(name)} {value}, and that cannot change."
            )
