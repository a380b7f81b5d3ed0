"""Choose what the user left out, from the data, the time and the hardware.

`work` is the arithmetic that a run can afford, in units of about five seconds on two cores.
"""

import math
from dataclasses import replace

import numpy as np

from byhand.data.datasets.base import SizedDataset, rounded
from byhand.data.datasets.listed import ExamplesDataset
from byhand.data.datasets.pairs import TRANSLATOR
from byhand.engines.engine import LARGE
from byhand.engines.loading import LOAD_SECONDS
from byhand.errors import ByhandError, Notify
from byhand.model import induction
from byhand.model.config import Config
from byhand.model.transformer import Block
from byhand.options import TrainOptions
from byhand.run_config import RunConfig
from byhand.runtime import hardware
from byhand.runtime.process_group import world_size
from byhand.settings import narrowed, overridden, refuse_given
from byhand.store.folder import SavedModel
from byhand.store.model_file.reading import ModelFile
from byhand.training.checks import LORA_RANK, check_run, check_unchanged
from byhand.training.clock import FLAT_SHARE
from byhand.training.growing_window import SHORTEST, doublings

DEFAULT_SECONDS = 60.0
UNIT = 2e12  # operations
ENGINE_SPEEDS = {"fast": 1.0, "torch": 0.4, "plain": 0.2}  # on a CPU, beside the fast engine's
GPU_SHARE = 0.15  # of its speed on large products is what a GPU reaches with a small model
GPU_STEP = 0.005  # seconds; a step with less arithmetic than this waits for Python
WORTH_COMPILING = 120  # seconds of training on a GPU
WORTH_A_THREAD = 1e8  # operations in a step
FINE_TUNING_LR = 7e-5  # for AdamW, at width 768
LORA_LR = 1e-3
ADAM_WARMUP = 50  # steps; Muon needs none
TOKENS_AT_ONCE = 128  # fewer would spend their time on reading the weights

# Vaswani et al., "Attention Is All You Need". Its warm-up and learning rate are fitted to the run.
PAPER = replace(
    TRANSLATOR,
    norm_place="post",
    final_norm=False,
    feed_forward_bias=True,
    optimizer="adam",
    beta2=0.98,
    schedule="inverse-sqrt",
    dropout=0.1,
    weight_decay=0.0,
    clip=0.0,
)
# A run on a list of examples, such as a model file's.
FOR_LISTS = TrainOptions(
    optimizer="adam", lr=0.01, beta2=0.999, steps=300, schedule="constant", clip=0.0, engine="plain"
)


def for_list(
    options: TrainOptions, dataset: ExamplesDataset, model: Config, file: ModelFile | None
) -> RunConfig:
    """A model file may have settings of its own, and each of its batches is all its examples."""
    usual, batch = FOR_LISTS, min(len(dataset.rows), 64)
    if file:
        usual, batch = overridden(FOR_LISTS, file.training), len(dataset.rows)
    asked = overridden(usual, options)
    run = narrowed(RunConfig, TrainOptions(batch=batch, decay_to=asked.steps), asked)
    check_run(options, model, run, int(dataset.whole.inputs.sequences.lengths.max()))
    return run


def with_budget(options: TrainOptions) -> TrainOptions:
    return options if options.steps or options.time else replace(options, time=DEFAULT_SECONDS)


def with_window(options: TrainOptions, base: Config) -> TrainOptions:
    """A model keeps its context, so to fine-tune with a shorter one is to use shorter windows."""
    if base.encoder_layers or options.window or (options.context or base.context) >= base.context:
        return options
    return replace(options, context=None, window=options.context)


def affordable_work(options: TrainOptions) -> float:
    """With --steps, the hardware plays no part, so that the flags alone repeat a run."""
    if options.steps:
        return math.pow(options.steps / 600, 1.5)
    if options.device in ("cuda", "mps"):
        from byhand.engines.pytorch import devices

        speed = GPU_SHARE * devices.speed(options.device)
    else:
        gain = ENGINE_SPEEDS[engine := options.engine or "fast"]
        if engine == "fast" and options.precision != "float32" and hardware.bfloat16_pays():
            gain = 1.5
        threads = options.threads or hardware.cores() / world_size(on_this_machine=True)
        speed = 0.6 * gain * hardware.matmul_speed(threads)
    return speed * world_size() * max(float(options.time or 0) - 2 * LOAD_SECONDS, 0.2) / UNIT


def configure(
    options: TrainOptions,
    dataset: SizedDataset,
    base: SavedModel | None,
    work: float,
    block: type[Block],
    notify: Notify,
) -> tuple[Config, RunConfig]:
    """`base` is the model to fine-tune, if there is one."""
    rules = dataset.heuristics
    if options.preset:
        options = overridden(PAPER, options)
    if base:
        refuse_given(options, ["induction"], "with --from, whose weights are the start")
        check_unchanged(options, base)
    options = overridden(dataset.defaults(options), options)
    if base:
        rank = _lora_rank(options, dataset, base)
        model = replace(base.config, vocabulary=len(dataset.tokenizer), lora_rank=rank)
    else:
        model = _architecture(options, dataset, work, notify)
        if copying := _with_induction(options, dataset, model, work, block):
            model, options = copying, replace(options, induction=True)
    if model.lora_rank:
        options = overridden(TrainOptions(optimizer="adamw"), options)
    if base and base.tokenizer.pretrained:
        window = None if model.encoder_layers else min(model.context, rules.tuning_window)
        options = overridden(TrainOptions(optimizer="adamw", window=window), options)
    window = min(options.window or model.context, model.context)
    dataset.check_context(window, notify)
    run = _hyperparameters(options, dataset, model, window, base, work)
    check_run(options, model, run, round(dataset.sequence_length(window)))
    if run.compile and not dataset.even_batches:
        raise ByhandError("--compile is for running text, whose batches all have one shape.")
    return model, run


def _lora_rank(options: TrainOptions, dataset: SizedDataset, base: SavedModel) -> int:
    own, rank = base.config.lora_rank, options.lora
    if rank is None:
        is_large = base.tokenizer.pretrained and base.weights.size > LARGE
        rank = own or (LORA_RANK if is_large else 0)
    if rank and own not in (0, rank):
        raise ByhandError(
            f"The model given to --from has an adapter of rank {own}. Go on with --lora {own}, or "
            "merge it and tune all the weights with --lora 0."
        )
    if rank > base.config.width:
        raise ByhandError(f"--lora can be at most the model's width, {base.config.width:,}.")
    if rank and len(dataset.tokenizer) != base.config.vocabulary:
        raise ByhandError(
            "The data needs new tokens, and LoRA leaves the embedding frozen. Use --lora 0."
        )
    return rank


def _architecture(
    options: TrainOptions, dataset: SizedDataset, work: float, notify: Notify
) -> Config:
    """A model should grow with the work, but a small text cannot support a large one."""
    rules, kv_heads = dataset.heuristics, options.kv_heads or 1
    wanted = min(180e3 * work**0.5, rules.capacity * dataset.tokens**0.55)
    sizes = {shape: shape[0] * rules.layer_size * shape[1] ** 2 for shape in rules.shapes}
    layers, width = min(sizes, key=lambda shape: abs(math.log(sizes[shape] / wanted)))
    layers = options.layers or layers
    width = options.width or rounded(width, 2 * (options.heads or kv_heads))
    heads = options.heads or _heads(width, kv_heads, _head_width(width))
    chosen = TrainOptions(
        layers=layers,
        width=width,
        heads=heads,
        kv_heads=heads,
        feed_forward=(4 if options.preset else rules.feed_forward_ratio) * width,
        encoder_layers=layers if rules.encoder else 0,
    )
    context = dataset.choose_context(options.context, work, notify)
    settled = TrainOptions(context=context, vocabulary=len(dataset.tokenizer))
    return narrowed(Config, chosen, options, settled)


def _with_induction(
    options: TrainOptions, dataset: SizedDataset, model: Config, work: float, block: type[Block]
) -> Config | None:
    """The model, changed to suit an induction circuit, if it is to start with one.

    Copying needs a long context, wide heads, and columns that RoPE hardly turns.
    """
    pays = dataset.copies and options.optimizer in (None, "muon")
    wanted = pays if options.induction is None else options.induction
    if not wanted:
        return None
    heads = options.heads or _heads(model.width, options.kv_heads or 1, head_width=64)
    context = model.context
    if pays and not options.context:
        context = max(context, _copying_context(options, dataset, work))
    chosen = TrainOptions(
        heads=heads,
        kv_heads=options.kv_heads or heads,
        context=context,
        position_base=options.position_base or 1e7,
    )
    if induction.fits(changed := narrowed(Config, model, chosen), block):
        return changed
    if options.induction:
        raise ByhandError(f"--induction needs {induction.NEEDS}.")
    return None


def _copying_context(options: TrainOptions, dataset: SizedDataset, work: float) -> int:
    """The context that a model with an induction circuit can afford."""
    # Each core needs a whole window, so on many cores long ones would make the batch too large.
    many_cores = options.time and (options.threads or hardware.cores()) > 4 and work < 60
    if work < 1:
        longest = 64
    elif work < 2 or many_cores:
        longest = 256
    else:
        longest = 512
    context = 1 << max(0, int(math.log2(min(longest, dataset.tokens / 100))))
    return min(context, options.window or context)  # positions beyond it would never be trained


def _head_width(width: int) -> int:
    if width >= 256:
        return 64
    return 32 if width >= 64 else 16


def _heads(width: int, kv_heads: int, head_width: int) -> int:
    """The number of heads whose width is even, and nearest to this one."""
    counts = range(kv_heads, min(width, 256) + 1, kv_heads)
    fitting = [heads for heads in counts if width % (2 * heads) == 0]
    return min(
        fitting, key=lambda heads: abs(math.log(width / heads / head_width)), default=kv_heads
    )


def _hyperparameters(
    options: TrainOptions,
    dataset: SizedDataset,
    model: Config,
    window: int,
    base: SavedModel | None,
    work: float,
) -> RunConfig:
    rules, pretrained = dataset.heuristics, bool(base and base.tokenizer.pretrained)
    length = dataset.sequence_length(window)
    matrices = (model.layers * rules.layer_size * model.width + model.vocabulary) * model.width
    token_cost = (4 if model.lora_rank else 6) * matrices  # a frozen one needs no gradient
    batch, threads = _batch_and_threads(options, dataset, length, token_cost, work, pretrained)
    step_tokens = batch * length

    epochs, min_steps = rules.max_epochs, rules.min_steps
    if pretrained:
        epochs, min_steps = 4, 20
    elif base:
        epochs, min_steps = epochs // 5, 100
    max_steps = options.steps or max(min_steps, int(epochs * dataset.tokens / step_tokens))
    # In a timed run the clock will decide, and this is the likely number.
    steps = options.steps or min(max_steps, work * UNIT / (token_cost * step_tokens))

    lr, warmup = _learning_rate(options, rules.muon_lr, model, steps, bool(base), pretrained)
    epochs_a_step = step_tokens / dataset.tokens if dataset.has_validation else 0.0
    # Text that is read many times would be memorised. The best cure is weight decay that makes
    # the model forget within an epoch or a few. But that would also erase what --from brought.
    decay = 0.0 if base else rules.decay_per_epoch * epochs_a_step
    if options.induction:  # its large embeddings and long context need less
        decay *= 0.5
    known_epochs, dropouts = zip(*rules.dropout, strict=True)

    eval_size = options.eval_size
    if eval_size is None and pretrained:  # a large model is slow to validate
        eval_size = rounded(max(2000, 0.4 * steps * step_tokens), 1000)
    validated_characters = min(dataset.validation_characters, eval_size or math.inf)
    validated_tokens = validated_characters * dataset.tokens_per_character
    eval_every = rounded(rules.validation_cost * validated_tokens / step_tokens, 10)

    is_large = bool(base and base.weights.size > LARGE)
    on_cpu = options.device in (None, "cpu") and options.engine != "torch"
    chosen = TrainOptions(
        steps=max_steps,
        batch=batch,
        batch_tokens=round(step_tokens * dataset.tokens_per_label) if rules.encoder else 0,
        lr=lr,
        adam_lr=1.5 * lr,
        warmup=warmup,
        decay_from=max_steps if options.time else int(max_steps * FLAT_SHARE),
        decay_to=max_steps,
        # An average of the weights does the last part of the annealing, at no cost in progress.
        average=0.1 if options.induction else None,
        final_lr=0.3 if options.induction and options.average != 0 else None,
        weight_decay=_two_digits(min(max(0.05, decay / lr), 0.04 / lr)),
        dropout=round(float(np.interp(steps * epochs_a_step, known_epochs, dropouts)), 2),
        eval_size=eval_size,
        eval_every=max(eval_every, rules.min_eval_every),
        threads=threads,
        accumulate=_accumulation(batch // threads, length) if is_large and on_cpu else None,
    )
    seconds_on_plain = steps * (step_tokens * token_cost / 30e9 + model.layers * 1e-3)
    engine = _engine(options, dataset, model.width, seconds_on_plain)
    run = narrowed(RunConfig, chosen, engine, options)
    can_grow = dataset.even_batches and run.decays and doublings(window) and dataset.tokens > window
    if options.grow_window and not can_grow:
        raise ByhandError(
            f"--grow-window needs running text, a context and a window of {2 * SHORTEST} or "
            "more, and a linear or cosine schedule."
        )
    if options.grow_window is None and can_grow and run.induction:
        # torch.compile would compile each length anew, and --decay-from would move the growth.
        return replace(run, grow_window=not run.compile and options.decay_from is None)
    return run


def _accumulation(sequences: int, length: float) -> int:
    """A large model's activations take much memory, so each thread reads few tokens at once."""
    return max(1, min(sequences, int(sequences * length / TOKENS_AT_ONCE)))


def _batch_and_threads(
    options: TrainOptions,
    dataset: SizedDataset,
    length: float,
    token_cost: float,
    work: float,
    pretrained: bool,
) -> tuple[int, int]:
    """Many small steps beat a few large ones, but each core needs rows enough for its speed."""
    cores = options.threads or hardware.cores()
    each = max(256, min(length, 512)) if options.induction else 256  # tokens for each core
    tokens = max(1024 * max(work, 0.2) ** dataset.heuristics.batch_growth, each * cores)
    if pretrained:  # 16 examples, within limits
        tokens = min(256 * cores, max(TOKENS_AT_ONCE * cores, 16 * length))
    # With --steps, several ranks or a GPU must train the model that one process trains.
    if options.time and options.device in ("cuda", "mps"):
        tokens = max(tokens, GPU_STEP * work * UNIT / float(options.time) / token_cost)
    elif options.time:
        tokens = max(tokens, each * world_size())
    tokens = min(tokens, max(256, 6 * math.sqrt(dataset.tokens)))
    if options.batch_tokens:
        tokens = options.batch_tokens / dataset.tokens_per_label
    sequences = options.batch or math.ceil(tokens / length)
    worthwhile = min(sequences, int(sequences * length * token_cost / WORTH_A_THREAD))
    threads = options.threads or max(1, min(cores, worthwhile))
    batch = rounded(tokens / length, threads)
    if options.batch_tokens and options.batch not in (None, batch):
        raise ByhandError("Give --batch or --batch-tokens, not both.")
    return options.batch or batch, max(1, threads // world_size(on_this_machine=True))


def _learning_rate(
    options: TrainOptions,
    muon_lr: float,
    model: Config,
    steps: float,
    fine_tuning: bool,
    pretrained: bool,
) -> tuple[float, int]:
    """The peak learning rate, and the steps of its warm-up."""
    width, muon = model.width, options.optimizer in (None, "muon")
    if not muon and (model.lora_rank or pretrained):  # it has much to lose
        lr = LORA_LR if model.lora_rank else _two_digits(FINE_TUNING_LR * 768 / width)
        return options.lr or lr, min(ADAM_WARMUP, round(steps / 10))
    if muon:
        lr, warmup = muon_lr * min(1, 96 / width) ** 0.5, 0
    else:
        lr, warmup = 0.004 * min(1, 128 / width), ADAM_WARMUP
    if options.schedule == "inverse-sqrt":  # as in 2017, with a warm-up that fits the run
        warmup = rounded(min(4000, steps / 8), 10) if options.warmup is None else options.warmup
        lr = min(lr, (width * max(warmup, 1)) ** -0.5)
    return options.lr or _two_digits(lr / 4 if fine_tuning else lr), warmup


def _engine(
    options: TrainOptions, dataset: SizedDataset, width: int, seconds_on_plain: float
) -> TrainOptions:
    if options.device in ("cuda", "mps"):
        from byhand.engines.pytorch import devices

        long = float(options.time or 0) >= WORTH_COMPILING
        chosen = TrainOptions(compile=long and dataset.even_batches and options.device == "cuda")
        bfloat16 = devices.bfloat16_pays(options.device)
    else:
        quick = seconds_on_plain < LOAD_SECONDS and options.precision != "bfloat16"
        chosen = TrainOptions(engine=options.engine or ("plain" if quick else "fast"))
        bfloat16 = chosen.engine == "fast" and hardware.bfloat16_pays()
    return replace(chosen, precision="bfloat16" if bfloat16 and width >= 64 else "float32")


def to_repeat(options: TrainOptions, model: Config, run: RunConfig) -> TrainOptions:
    """The options, with each choice that depended on the time or the hardware made explicit."""
    if not options.from_model:
        options = replace(options, layers=model.layers, width=model.width)
        options = replace(options, heads=model.heads, context=model.context)
    elif model.lora_rank:
        options = replace(options, lora=model.lora_rank)
    usual_warmup = 0 if run.optimizer == "muon" else ADAM_WARMUP
    fitted_warmup = run.warmup != usual_warmup or run.schedule == "inverse-sqrt"
    return replace(
        options,
        time=None,
        steps=run.steps,
        batch=None if options.batch_tokens else run.batch,
        lr=run.lr,
        warmup=run.warmup if fitted_warmup or options.from_model else options.warmup,
        weight_decay=run.weight_decay,
        dropout=run.dropout,
        grow_window=run.grow_window or options.grow_window,
        eval_size=run.eval_size or options.eval_size,
        engine=run.engine,
        compile=run.compile if run.device != "cpu" else options.compile,
        precision=run.precision,
        threads=run.threads,
    )


def _two_digits(value: float) -> float:
    return float(f"{value:.2g}")
