"""What a user can ask of `train`, `eval` and `worksheet`. Each field is a flag and a keyword.

Those of `train` are TOML keys too. None means that the user did not say, and
`training.autoconfig` then chooses.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from byhand.settings import FINITE, Count, NonNegative, Positive, Seed, Share, Whole, option

Positions = Literal["rotary", "learned", "sinusoidal", "none"]
NormName = Literal["rms", "layer", "none"]
Activation = Literal["relu2", "relu", "gelu", "gelu_exact", "silu"]
NumberFormat = Literal["padded-reversed", "padded", "reversed", "plain"]
OptimizerName = Literal["muon", "adamw", "adam"]
Schedule = Literal["linear", "cosine", "inverse-sqrt", "constant"]
EngineName = Literal["plain", "fast", "torch"]
DeviceName = Literal["cpu", "cuda", "mps"]
Delimiter = Literal["tab", "comma", "semicolon", "pipe"]
Precision = Literal["float32", "bfloat16"]
VocabularySize = Annotated[int, Meta(ge=1, lt=2**24)]
PositionBase = Annotated[float, Meta(ge=1, le=FINITE)]
Steps = Annotated[int, Meta(ge=1)]
LearningRate = Annotated[float, Meta(gt=0, lt=1000)]  # of an update that is explained
Decimals = Annotated[int, Meta(ge=2, le=17)]
Threads = Annotated[int, Meta(ge=1, le=1024)]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How to read the files that are named as DATA."""

    target: str | None = option("The translation of DATA, line by line.")
    field: str | None = option("The column, or the key of each record, that holds the text.")
    columns: str | None = option("A table's source and target, such as en,de or 1,3.")
    delimiter: Delimiter | None = option("Between a table's cells.")
    encoding: str | None = option("Of the text files. Default: UTF-8.")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(FileOptions):
    data: list[str] = dataclasses.field(default_factory=list)
    lines: bool | None = option("Treat each line, or each record, as one example.")
    labels: bool | None = option("Learn the targets as a few labels. Default: if they are.")
    val: str | None = option("Data to validate on, instead of a part of DATA.")
    val_target: str | None = option("The translation of --val.")
    tokenizer: str | None = option("bpe (the default), char, word, or the path of a vocab.txt.")
    time: str | float | None = option("The whole run's budget: 30s, 5m, 1h. Default: 1m.")
    from_model: str | None = option("Fine-tune this model, or one from the Hub.")
    lora: Whole | None = option("With --from: LoRA's rank, or 0 to tune all the weights.")
    preset: Literal["2017"] | None = option("The design of Attention Is All You Need.")

    # Tasks
    task: str | None = option(
        "Instead of DATA: addition, subtraction, multiplication, modular, copy, reverse, sort, "
        "a table of prompts and answers, or a Python file that yields them."
    )
    digits: Count | None = option("The most digits in an operand. Default: 3.")
    modulus: Annotated[int, Meta(ge=2)] | None = option("For modular addition. Default: 113.")
    length: Count | None = option("The most symbols to copy, reverse or sort. Default: 8.")
    format: NumberFormat | None = option("How the model's own numbers are spelt.")
    examples: Count | None = option("How many of a task's examples to train on.")
    share: Annotated[float, Meta(gt=0, lt=1)] | None = option("Or what share of them.")

    # The architecture: see `Config`
    layers: Count | None = option("Blocks in the decoder.")
    width: Count | None = option("The size of each token's vector: d_model.")
    heads: Count | None = option("Attention heads.")
    context: Count | None = option("The most tokens that the model reads at once.")
    vocabulary: VocabularySize | None = option("The most tokens for a bpe or word tokenizer.")
    kv_heads: Count | None = option("Key-value heads, for grouped-query attention.")
    feed_forward: Whole | None = option("The hidden width of the feed-forward layers; 0 for none.")
    encoder_layers: Whole | None = option("Blocks in a translator's encoder. A GPT has none.")
    positions: Positions | None = option("The position encoding; rotary is RoPE.")
    position_base: PositionBase | None = option("The base θ of RoPE or of the sinusoids.")
    norm: NormName | None = option("RMSNorm, LayerNorm or neither.")
    norm_place: Literal["pre", "post"] | None = option("Norm before or after each sublayer.")
    norm_epsilon: Positive | None = option("The ε under the norm's square root.")
    final_norm: bool | None = option("A norm after the last block.")
    qk_norm: bool | None = option("RMSNorm on each head's queries and keys.")
    activation: Activation | None = option("In the feed-forward layers. relu2 is ReLU².")
    gated: bool | None = option("Gate the feed-forward layers; with silu, that is SwiGLU.")
    attention_bias: bool | None = option("Biases in attention.")
    feed_forward_bias: bool | None = option("Biases in the feed-forward layers.")
    tied: bool | None = option("Tie the output layer to the embedding.")
    scale_embedding: bool | None = option("Multiply embeddings by √width.")
    residual: bool | None = option("Add each sublayer's output to its input.")
    attention_output: bool | None = option("Project the heads' outputs, by Wᴼ.")
    scale_scores: bool | None = option("Divide attention's scores by √d.")
    causal: bool | None = option("Hide later tokens. Without that, the model is an encoder alone.")

    # The run: see `RunConfig`
    steps: Steps | None = option("Train for so many updates, not for a time.")
    batch: Count | None = option("The batch size: sequences in one update.")
    batch_tokens: Whole | None = option("For a translator: tokens of both sides in one update.")
    seed: Seed | None = option("Decides the initial weights, the data order and dropout.")
    optimizer: OptimizerName | None = option("The update rule.")
    lr: Positive | None = option("The peak learning rate.")
    adam_lr: NonNegative | None = option("Under Muon, the learning rate of embeddings and norms.")
    beta1: Share | None = option("Momentum: β₁.")
    beta2: Share | None = option("The decay of Adam's second moment: β₂.")
    weight_decay: NonNegative | None = option("Each step shrinks the matrices by lr × this.")
    dropout: Share | None = option("The share of activations to drop.")
    label_smoothing: Share | None = option("The share of a label that is spread over all tokens.")
    average: Share | None = option("Keep the weights' average over this last share of the run.")
    induction: bool | None = option(
        "Start with an induction circuit, which copies from the context."
    )
    clip: NonNegative | None = option("Clip the gradient to this norm; 0 for no clipping.")
    accumulate: Count | None = option("Gradient accumulation steps, to save memory.")
    schedule: Schedule | None = option("How the learning rate falls.")
    warmup: Whole | None = option("Steps over which the learning rate rises at the start.")
    decay_from: Whole | None = option("The step at which the learning rate starts to fall.")
    decay_to: Whole | None = option("The step at which the learning rate stops falling.")
    final_lr: Share | None = option("The share of the peak learning rate that it falls to.")
    eval_every: Steps | None = option("Steps between validations.")
    patience: Count | None = option("Stop early, after so many validations with no new best.")
    tensorboard: bool | None = option("Write logs for TensorBoard into --out.")
    keep_checkpoints: bool | None = option(
        "Also save the model at steps 0, 1, 4, 16, … and the last."
    )
    window: Whole | None = option("Tokens in a training sequence, if fewer than the context.")
    grow_window: bool | None = option("Train on shorter sequences first, and double their length.")
    eval_size: Whole | None = option("Characters to validate on, if not all of the validation set.")
    engine: EngineName | None = option("NumPy alone, with compiled kernels, or PyTorch.")
    device: DeviceName | None = option("A GPU needs PyTorch.")
    compile: bool | None = option("Use torch.compile, for running text.")
    precision: Precision | None = option("Of the factors in training's matrix products.")
    threads: Threads | None = option("Cores to use.")

    def with_paths(self, change: Callable[[str], str], others: Iterable[str]) -> "TrainOptions":
        """With DATA, and each of some other options that is given, passed through a function."""
        changed: dict[str, Any] = {x: change(path) for x in others if (path := getattr(self, x))}
        return dataclasses.replace(self, data=list(map(change, self.data)), **changed)


PATH_OPTIONS = ("target", "val", "val_target", "task", "tokenizer", "from_model")  # may be paths
TASK_OPTIONS = ("task", "digits", "modulus", "length", "format", "examples", "share")


@dataclass(frozen=True, kw_only=True)
class EvalOptions(FileOptions):
    task: str | None = option("The Python file that the task came from.")
    window: Count | None = option("Tokens to read at once. Default: the model's context.")
    beam: int | None = option("Translations to keep at each step; 1 is greedy. Default: 5.")
    length_penalty: float | None = option("Higher favours longer translations. Default: 1.")
    tokenize: Literal["13a", "none", "intl", "zh", "char"] | None = option(
        "For BLEU. Default: what suits the script."
    )
    lowercase: bool | None = option("Ignore case in BLEU and chrF.")


@dataclass(frozen=True, kw_only=True)
class WorksheetOptions:
    text: str | list[Any] | None = None  # a chat model may be given a conversation
    target: str | None = option("The right translation, or the right continuation.")
    only: list[str] | None = option("A pattern of the steps to work out. Default: the first head.")
    backward: bool = option("Add gradients and an update.", False)
    optimizer: Literal["sgd", "adam"] = option("For the update. Default: sgd.", "sgd")
    lr: LearningRate | None = option("For the update. Default: one that lowers the loss.")
    seed: Seed | None = option("Another seed gives everyone new numbers.")
    same: bool = option("Give all the model's own weights.", False)
    decimals: Decimals = option("Of the given numbers. Default: 2.", 2)
    columns: str | None = option("The roster's columns that make up a name, such as 2,1.")
    delimiter: Delimiter | None = option("Between the roster's cells.")
    encoding: str | None = option("Of the roster. Default: UTF-8.")
