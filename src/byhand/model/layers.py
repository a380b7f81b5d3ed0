"""The layers of a transformer. Each declares its parameters, and says what it computes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from byhand.arrays import Parameter, Role
from byhand.engines.ops import AttentionMask, Bias, Cache, Ops, Tensor
from byhand.errors import ByhandError
from byhand.model.config import Config
from byhand.model.layer import Layer


class Linear(Layer):
    """x W + b"""

    def __init__(
        self, name: str, inputs: int, outputs: int, bias: bool = False, role: Role = "matrix"
    ) -> None:
        super().__init__(name)
        self.weight = self.declare("weight", (inputs, outputs), role)
        self.bias = self.declare("bias", (outputs,), "bias") if bias else None
        self.adapter: list[Parameter] = []  # LoRA's A and B: see model/lora.py

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        if self.adapter:
            return ops.lora(self.name, x, self.weight, self.bias, *self.adapter)
        return ops.linear(self.name, x, self.weight, self.bias)  # [tokens, outputs]


class Norm(Layer):
    """LayerNorm if `centred`, else RMSNorm."""

    def __init__(self, name: str, width: int, epsilon: float, centred: bool = False) -> None:
        super().__init__(name)
        self.epsilon = epsilon
        self.gain = self.declare("gain", (width,), "gain")
        self.bias = self.declare("bias", (width,), "bias") if centred else None

    @classmethod
    def of(cls, name: str, config: Config) -> Norm | Identity:
        if config.norm == "none":
            return Identity(name)
        return cls(name, config.width, config.norm_epsilon, centred=config.norm == "layer")

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        if self.bias is None:
            return ops.rms_norm(self.name, x, self.gain, self.epsilon)
        return ops.layer_norm(self.name, x, self.gain, self.bias, self.epsilon)


@dataclass(frozen=True)
class AttentionContext:
    """What an attention layer needs to know besides its input."""

    mask: AttentionMask
    rope: Tensor | None = None  # [tokens, head width]: sines and cosines, for rotary positions
    encoded: Tensor | None = None  # [source tokens, width]: the encoder's output
    cache: Cache | None = None  # the keys and values of earlier tokens, while decoding


class Heads(Layer):
    """Queries or keys for all heads: a projection, then any QK norm and RoPE."""

    def __init__(self, name: str, config: Config, heads: int) -> None:
        super().__init__(name)
        self.width = width = config.head_width
        self.linear = Linear(name, config.width, heads * width, config.attention_bias)
        self.norm = Norm(f"{name}_norm", width, config.norm_epsilon) if config.qk_norm else None

    def __call__(self, ops: Ops, x: Tensor, rope: Tensor | None) -> Tensor:
        x = self.linear(ops, x)  # [tokens, heads × head width]
        if self.norm:
            x = self.norm(ops, x)
        return x if rope is None else ops.rotate(f"{self.name}_rotated", x, rope, self.width)


class Attention(Layer):
    """Concat(head₁ … headₕ) Wᴼ, where head = softmax(Q Kᵀ / √d) V.

    The context makes it self-attention, masked self-attention or cross-attention.
    """

    # A block may set these, in place of those of the context's `AttentionMask`.
    window: int | None = None
    bias: Bias | None = None

    def __init__(self, name: str, config: Config) -> None:
        super().__init__(name)
        width, bias = config.width, config.attention_bias
        self.heads = config.heads
        self.queries = Heads(f"{name}.queries", config, config.heads)
        self.keys = Heads(f"{name}.keys", config, config.kv_heads)
        self.values = Linear(f"{name}.values", width, config.kv_heads * config.value_width, bias)
        self.output: Linear | Identity = (
            Linear(f"{name}.output", config.heads * config.value_width, width, bias, "projection")
            if config.attention_output
            else Identity(f"{name}.output")
        )

    def __call__(self, ops: Ops, x: Tensor, context: AttentionContext) -> Tensor:
        queries = self.queries(ops, x, context.rope)  # [tokens, heads × head width]
        keys, values = self.keys_and_values(ops, x, context)  # [keys, kv_heads × head width]
        mask = context.mask
        if self.window is not None:
            mask = replace(mask, window=self.window)
        if self.bias is not None:
            mask = replace(mask, bias=self.bias)
        if context.encoded and not mask.is_simple:
            raise ByhandError(
                f"{self.name} has a window or a bias, but a target's token has no distance from a "
                "source's. Give those to self-attention alone."
            )
        heads = ops.attend(f"{self.name}.heads", queries, keys, values, self.heads, mask)
        return self.output(ops, heads)  # [tokens, width]

    def keys_and_values(
        self, ops: Ops, x: Tensor, context: AttentionContext
    ) -> tuple[Tensor, Tensor]:
        """Those of x or, in cross-attention, of the encoder's output. A cache keeps them."""

        def project() -> tuple[Tensor, Tensor]:
            attended = context.encoded or x
            return self.keys(ops, attended, context.rope), self.values(ops, attended)

        if not (cache := context.cache):
            return project()
        if context.encoded:
            return cache.once(project)
        keys, values = project()
        return cache.append(ops, self.keys.name, keys), cache.append(ops, self.values.name, values)


class FeedForward(Layer):
    """f(x W₁) W₂, or with a gate, (f(x Wg) · x W₁) W₂."""

    def __init__(self, name: str, config: Config) -> None:
        super().__init__(name)
        width, hidden, bias = config.width, config.feed_forward, config.feed_forward_bias
        self.activation: str = config.activation
        self.gate = Linear(f"{name}.gate", width, hidden, bias) if config.gated else None
        self.hidden = Linear(f"{name}.hidden", width, hidden, bias)
        self.output = Linear(f"{name}.output", hidden, width, bias, "projection")

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        if self.gate:
            gate = ops.activate(f"{self.name}.activation", self.gate(ops, x), self.activation)
            hidden = ops.multiply(f"{self.name}.gated", gate, self.hidden(ops, x))
        else:
            hidden = ops.activate(f"{self.name}.activation", self.hidden(ops, x), self.activation)
        return self.output(ops, hidden)  # [tokens, feed_forward] → [tokens, width]


class Identity(Layer):
    """Stands in for a part that the config leaves out."""

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        return x


class Sequential(Layer):
    """Layers one after another, to put a layer of one's own beside a stock one."""

    def __init__(self, name: str, *layers: Layer) -> None:
        super().__init__(name)
        self.layers = list(layers)

    def __call__(self, ops: Ops, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(ops, x)
        return x
