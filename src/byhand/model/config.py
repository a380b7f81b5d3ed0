"""Every choice of architecture. The defaults are those of the default language model."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from msgspec import Meta

from byhand.errors import ByhandError
from byhand.options import Activation, NormName, PositionBase, Positions, VocabularySize
from byhand.settings import Count, NonNegative, Positive, Whole


@dataclass(frozen=True, kw_only=True)
class Config:
    """`TrainOptions` says what each field that has a flag means."""

    layers: Count
    width: Count
    heads: Count
    context: Count
    vocabulary: VocabularySize
    kv_heads: Count
    feed_forward: Whole

    encoder_layers: Whole = 0
    source_vocabulary: Whole = 0  # 0: the encoder shares the decoder's tokens and embedding

    positions: Positions = "rotary"
    position_base: PositionBase = 10_000.0
    norm: NormName = "rms"
    norm_place: Literal["pre", "post"] = "pre"
    norm_epsilon: Positive = 1e-6
    final_norm: bool = True
    qk_norm: bool = False
    activation: Activation = "relu2"
    gated: bool = False
    attention_bias: bool = False
    feed_forward_bias: bool = False
    tied: bool = True
    scale_embedding: bool = False
    lora_rank: Whole = 0  # if not 0, the model is frozen, and each matrix has an adapter

    # An exercise on paper leaves parts out.
    residual: bool = True
    attention_output: bool = True
    scale_scores: bool = True
    causal: bool = True
    output_layer: bool = True  # without one, the result is the last block's output
    given_qkv: bool = False  # Q, K and V are the only parameters: see `GivenAttention`
    value_size: Whole = 0  # the width of a head's values, if it is not that of its keys

    # Some pretrained models need these too. 0 means that they do not apply.
    head_size: Whole = 0  # if it is not width ÷ heads
    rope_type: Literal["default", "linear", "llama3", "yarn"] = "default"  # see rope_scaling.py
    rope_factor: Positive = 1.0  # a frequency that is scaled is divided by this
    rope_original_context: Whole = 0  # Llama 3 and YaRN count a frequency's rotations over it
    rope_beta_slow: NonNegative = 0.0  # with fewer it is scaled: Llama 3's low_freq_factor
    rope_beta_fast: NonNegative = 0.0  # with more it is not: Llama 3's high_freq_factor
    rope_truncate: bool = True  # YaRN rounds the ends of its ramp to whole indices
    rope_amplitude: Positive = 1.0  # YaRN multiplies the sines and cosines by this
    rope_share: Annotated[float, Meta(gt=0, le=1)] = 1.0  # of each head's columns that RoPE turns
    parallel_residual: bool = False  # attention and the feed-forward layer read the same input
    sliding_window: Whole = 0  # a query sees so many keys, its own included
    window_pattern: str = "S"  # repeats over the layers: S has that window, and L has none

    def __post_init__(self) -> None:
        if self.norm == "none":
            object.__setattr__(self, "final_norm", False)
        if self.width % self.heads and not self.head_size:
            raise ByhandError(
                f"The width, {self.width}, is not divisible by the {self.heads} heads. "
                "Change --width or --heads."
            )
        if self.heads % self.kv_heads:
            raise ByhandError(
                f"The {self.heads} heads do not divide among {self.kv_heads} key-value heads. "
                "Change --heads or --kv-heads."
            )
        if self.positions == "rotary" and self.head_width % 2:
            raise ByhandError(
                f"RoPE rotates pairs of numbers, but each head is {self.head_width} wide. "
                "Make width ÷ heads even, or use --positions learned."
            )
        if self.positions == "rotary" and (self.rope_width % 2 or not self.rope_width):
            raise ByhandError(
                f"RoPE rotates pairs, and rope_share leaves {self.rope_width} columns."
            )
        if not self.window_pattern or self.window_pattern.strip("SL"):
            raise ByhandError("window_pattern must be made of the letters S and L.")
        if self.sliding_window and not self.causal:
            raise ByhandError("sliding_window needs the causal mask.")
        if self.parallel_residual and (self.norm_place != "pre" or self.encoder_layers):
            raise ByhandError("parallel_residual is for a pre-norm model with no encoder.")
        if self.parallel_residual and not self.residual:
            raise ByhandError("parallel_residual needs the residual connections.")
        if self.rope_type == "default" and self.rope_factor != 1:
            raise ByhandError("rope_factor needs a rope_type: linear, llama3 or yarn.")
        if self.rope_type in ("llama3", "yarn"):
            if not self.rope_original_context:
                raise ByhandError(f"rope_type {self.rope_type} needs rope_original_context.")
            if self.rope_beta_fast <= self.rope_beta_slow:
                raise ByhandError("rope_beta_fast must be greater than rope_beta_slow.")
        if self.rope_type == "yarn" and not (self.rope_beta_slow and self.position_base > 1):
            raise ByhandError("YaRN needs rope_beta_slow, and a position_base above 1.")
        if self.encoder_layers and not (self.causal and self.output_layer):
            raise ByhandError(
                "A translator's decoder needs its causal mask and its output layer. For an encoder "
                "alone, leave out --encoder-layers and give --no-causal."
            )
        if self.output_layer and self.value_width != self.head_width:
            raise ByhandError("Values and keys of unequal width need output_layer = false.")
        joined = self.heads * self.value_width
        goes_on = self.residual or self.feed_forward or self.layers > 1 or self.norm != "none"
        if not self.attention_output and joined != self.width and (goes_on or self.output_layer):
            raise ByhandError(
                f"The heads' outputs are {joined} wide, and what follows them needs the width, "
                f"{self.width}. Keep --attention-output, or make the two equal."
            )

    @property
    def stack(self) -> str:
        """The name of the last stack: the only one, unless the model translates."""
        return "decoder" if self.causal else "encoder"

    @property
    def head_width(self) -> int:
        return self.head_size or self.width // self.heads

    @property
    def value_width(self) -> int:
        return self.value_size or self.head_width

    @property
    def score_scale(self) -> float | None:
        """The factor on attention's scores, if it is not 1 / √d."""
        return None if self.scale_scores else 1.0

    @property
    def rope_width(self) -> int:
        return int(self.head_width * self.rope_share)

    def of_layer(self, layer: int, causal: bool = True) -> "Config":
        """What one block is built from. Only those that the pattern marks have the window."""
        slides = causal and self.window_pattern[layer % len(self.window_pattern)] == "S"
        if slides or not self.sliding_window:
            return self
        return replace(self, sliding_window=0)
