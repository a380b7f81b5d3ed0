"""Every choice of architecture. The defaults are those of the default language model."""

from dataclasses import dataclass
from typing import Literal

from byhand.errors import ByhandError
from byhand.schema import POSITIVE, check, setting


@dataclass(frozen=True, kw_only=True)
class Config:
    layers: int = setting("Blocks in the decoder.", least=1)
    width: int = setting("Numbers for each token.", least=1)
    heads: int = setting("Attention heads.", least=1)
    context: int = setting("The most tokens that the model reads at once.", least=1)
    vocabulary: int = setting("The most tokens for a bpe or word tokenizer.", least=1, below=2**24)
    kv_heads: int = setting("Heads of keys and values, which query heads share.", least=1)
    feed_forward: int = setting("Width of the feed-forward layers.", least=1)

    encoder_layers: int = setting("Blocks in a translator's encoder. A GPT has none.", 0)
    source_vocabulary: int = 0  # 0: the encoder shares the decoder's tokens and embedding

    positions: Literal["rotary", "learned", "sinusoidal"] = setting("Position code.", "rotary")
    position_base: float = setting("Base of the position waves.", 10_000.0, least=1)
    norm: Literal["rms", "layer"] = setting("RMSNorm or LayerNorm.", "rms")
    norm_place: Literal["pre", "post"] = setting("Norm before or after each sublayer.", "pre")
    norm_epsilon: float = setting("The ε under the norm's square root.", 1e-6, least=POSITIVE)
    final_norm: bool = setting("A norm after the last block.", True)
    qk_norm: bool = setting("RMSNorm on each head's queries and keys.", False)
    activation: Literal["relu2", "relu", "gelu", "silu"] = setting("relu2 is ReLU².", "relu2")
    gated: bool = setting("Gate the feed-forward layers; with silu, that is SwiGLU.", False)
    attention_bias: bool = setting("Biases in attention.", False)
    feed_forward_bias: bool = setting("Biases in the feed-forward layers.", False)
    tied: bool = setting("Score the output with the embedding.", True)
    scale_embedding: bool = setting("Multiply embeddings by √width.", False)

    def __post_init__(self) -> None:
        check(self)
        if self.width % self.heads:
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
                f"Rotary positions turn pairs of numbers, but each head is {self.head_width} wide. "
                "Make width ÷ heads even, or use --positions learned."
            )

    @property
    def head_width(self) -> int:
        return self.width // self.heads
