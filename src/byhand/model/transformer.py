"""The transformer, from the top down. A GPT is the case that has no encoder."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from byhand.arrays import Array, Batch, Parameter, Sequences, Tokens
from byhand.engines.ops import AttentionMask, Cache, Ops, PositionFrequencies, Scope, Tensor
from byhand.model import lora
from byhand.model.config import Config
from byhand.model.layer import Layer
from byhand.model.layers import Attention, AttentionContext, FeedForward, Identity, Norm
from byhand.model.rope_scaling import frequency_factors


class Transformer(Layer):
    def __init__(self, config: Config, block: type[Block] | None = None) -> None:
        """`block` is a subclass of `Block`, for a design of your own."""
        super().__init__("model")
        block = block or Block
        if config.parallel_residual:
            block = in_parallel(block)
        self.config = config
        shape = (config.vocabulary, config.width)
        embedding = source = Parameter("embedding.weight", shape, "embedding")
        if config.source_vocabulary:
            source_shape = (config.source_vocabulary, config.width)
            source = Parameter("source_embedding.weight", source_shape, "embedding")
        self.encoder = Stack("encoder", config, source, block) if config.encoder_layers else None
        # An encoder alone is a decoder without the causal mask, and its steps are named so.
        stack = GivenAttention if config.given_qkv else Stack
        self.decoder = stack(config.stack, config, embedding, block)
        if config.output_layer:
            self.output = embedding if config.tied else Parameter("output.weight", shape, "output")
        if config.lora_rank:
            lora.add_adapters(self, config.lora_rank)

    def states(self, ops: Ops, batch: Batch) -> Tensor:
        """[tokens, width]: what the output layer reads."""
        return self.decoder(ops, batch.inputs, self.encode(ops, batch.source))

    def loss(self, ops: Ops, batch: Batch, mean: bool = True) -> Tensor:
        """The mean, or else the sum, of −ln p(label). In training, with any auxiliary losses."""
        count = None if mean else 1  # what the sum is divided by; None for the number of labels
        loss = ops.loss(self.states(ops, batch), self.output, batch.labels, count, smoothing=0.0)
        return ops.with_auxiliary(loss, batch.labels, count)

    def encode(self, ops: Ops, source: Tokens | None) -> EncoderOutput | None:
        if self.encoder is None or source is None:
            return None
        return EncoderOutput(self.encoder(ops, source), source.sequences)

    def logits(self, ops: Ops, tokens: Tokens, encoded: EncoderOutput | None = None) -> Tensor:
        """[tokens, vocabulary]"""
        return ops.unembed("logits", self.decoder(ops, tokens, encoded), self.output)

    def next_logits(
        self,
        ops: Ops,
        tokens: Tokens,
        encoded: EncoderOutput | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """[sequences, vocabulary]: the logits of each sequence's last token."""
        x, sequences = self.decoder(ops, tokens, encoded, cache), tokens.sequences
        if len(tokens.ids) > len(sequences):  # else each row is a last token already
            x = ops.gather("last", x, sequences.starts + sequences.lengths - 1)
        return ops.unembed("logits", x, self.output)

    def parameters(self) -> list[Parameter]:
        """With LoRA, all but the adapters are frozen."""
        if not self.config.lora_rank:
            return super().parameters()
        return [replace(x, trainable=lora.is_adapter(x.name)) for x in super().parameters()]


class Stack(Layer):
    """An encoder or a decoder: embed the tokens, then pass them through each block."""

    def __init__(self, name: str, config: Config, table: Parameter, block: type[Block]) -> None:
        super().__init__(name)
        self.causal, self.scale = name == "decoder", config.score_scale
        layers = config.layers if name == config.stack else config.encoder_layers
        configs = [config.of_layer(index, self.causal) for index in range(layers)]
        cross = self.causal and config.encoder_layers > 0
        self.embedding = Embedding(name, config, table)
        self.blocks = [block(f"{name}.{index}", own, cross) for index, own in enumerate(configs)]
        self.specs = list(map(AttentionSpec.of, configs))
        self.norm = Norm.of(f"{name}.final_norm", config) if config.final_norm else None

    def __call__(
        self,
        ops: Ops,
        tokens: Tokens,
        encoded: EncoderOutput | None = None,
        cache: Cache | None = None,
    ) -> Tensor:
        with ops.reading(self.name, tokens, cache):
            x = self.embedding(ops, tokens.ids, ops.positions)  # [tokens, width]
            contexts, cross = self.self_attention(ops), self.cross_attention(ops, encoded)
            for index, block in enumerate(self.blocks):
                ops.move_to(Scope(self.name, index, ""), x)
                x = block(ops, x, contexts[index], cross)
            ops.move_to(Scope(self.name, None, "final_norm"), x)
            return self.norm(ops, x) if self.norm else x

    def self_attention(self, ops: Ops) -> list[AttentionContext]:
        """For each block. Those that are alike share one mask, and one table of RoPE's angles."""
        queries = ops.sequences
        keys = ops.cache.extended if ops.cache else queries  # with a cache, earlier tokens too
        ropes: dict[PositionFrequencies | None, Tensor] = {}
        contexts = {}
        for spec in dict.fromkeys(self.specs):  # each different one
            if spec.rope and spec.rope not in ropes:
                ropes[spec.rope] = ops.sinusoids(f"{self.name}.positions", ops.positions, spec.rope)
            mask = AttentionMask(queries, keys, self.causal, spec.window, self.scale)
            contexts[spec] = AttentionContext(mask, ropes.get(spec.rope), cache=ops.cache)
        return [contexts[spec] for spec in self.specs]

    def cross_attention(self, ops: Ops, encoded: EncoderOutput | None) -> AttentionContext | None:
        if encoded is None:
            return None
        mask = AttentionMask(ops.sequences, encoded.sequences, causal=False, scale=self.scale)
        return AttentionContext(mask, encoded=encoded.states, cache=ops.cache)


class Block(Layer):
    """Attention, then a feed-forward layer. A translator's decoder has cross-attention between."""

    def __init__(self, name: str, config: Config, cross: bool) -> None:
        super().__init__(name)
        self.attention = Residual(Attention(f"{name}.attention", config), config)
        if cross:
            self.cross_attention = Residual(Attention(f"{name}.cross_attention", config), config)
        self.feed_forward: Residual | Identity = Identity(f"{name}.feed_forward")
        if config.feed_forward:
            self.feed_forward = Residual(FeedForward(f"{name}.feed_forward", config), config)

    def __call__(
        self, ops: Ops, x: Tensor, context: AttentionContext, cross: AttentionContext | None
    ) -> Tensor:
        """[tokens, width] → [tokens, width]"""
        x = self.attention(ops, x, context)
        if cross:
            x = self.cross_attention(ops, x, cross)
        return self.feed_forward(ops, x)


class Residual(Layer):
    """x + sublayer(norm(x)) for pre-norm; norm(x + sublayer(x)) for post-norm, as in 2017."""

    def __init__(self, sublayer: Layer, config: Config) -> None:
        super().__init__(sublayer.name)
        self.pre_norm, self.adds = config.norm_place == "pre", config.residual
        self.sublayer = sublayer
        self.norm = Norm.of(f"{self.name}.norm", config)

    def __call__(self, ops: Ops, x: Tensor, *context: AttentionContext) -> Tensor:
        with ops.inside(self.name):
            if self.pre_norm:
                return self.add(ops, x, self.sublayer(ops, self.norm(ops, x), *context))
            return self.norm(ops, self.add(ops, x, self.sublayer(ops, x, *context)))

    def add(self, ops: Ops, x: Tensor, change: Tensor) -> Tensor:
        """x + dropout(change)"""
        change = ops.dropout(f"{self.name}.dropout", change)
        return ops.residual(f"{self.name}.residual", x, change) if self.adds else change


class Embedding(Layer):
    """A vector for each token. Unless RoPE does so later, it also tells where the token stands."""

    def __init__(self, name: str, config: Config, table: Parameter) -> None:
        super().__init__(name)
        self.config, self.table, self.frequencies = config, table, frequencies_of(config)
        if config.positions == "learned":
            shape = (config.context, config.width)
            self.position_table = self.declare("positions.weight", shape, "embedding")

    def __call__(self, ops: Ops, ids: Array, positions: Array) -> Tensor:
        config, name = self.config, f"{self.name}.positions"
        x = ops.gather(f"{self.name}.embedding", self.table, ids)
        if config.scale_embedding:
            x = ops.scale(f"{self.name}.scaled_embedding", x, math.sqrt(config.width))
        if config.positions == "learned":
            x = ops.add(f"{self.name}.input", x, ops.gather(name, self.position_table, positions))
        if config.positions == "sinusoidal":
            x = ops.add(f"{self.name}.input", x, ops.sinusoids(name, positions, self.frequencies))
        return ops.dropout(f"{self.name}.dropout", x)


def frequencies_of(config: Config) -> PositionFrequencies:
    """Those of RoPE, or else of the sinusoidal encoding of 2017."""
    if config.positions != "rotary":
        return PositionFrequencies(config.width, config.position_base, interleaved=True)
    scaling, amplitude = frequency_factors(config), config.rope_amplitude
    return PositionFrequencies(config.rope_width, config.position_base, False, scaling, amplitude)


@dataclass(frozen=True)
class AttentionSpec:
    """How one block's self-attention treats positions."""

    window: int
    rope: PositionFrequencies | None

    @classmethod
    def of(cls, config: Config) -> AttentionSpec:
        rope = frequencies_of(config) if config.positions == "rotary" else None
        return cls(config.sliding_window, rope)


@dataclass(frozen=True)
class EncoderOutput:
    """The encoder's output, which the decoder attends to."""

    states: Tensor  # [source tokens, width]
    sequences: Sequences

    def only(self, which: Array) -> EncoderOutput:
        return EncoderOutput(self.states, self.sequences.only(which))


class ParallelBlock(Block):
    """x + attention(x) + feed_forward(x): both read the block's input, as in GPT-NeoX."""

    def __call__(
        self, ops: Ops, x: Tensor, context: AttentionContext, cross: AttentionContext | None
    ) -> Tensor:
        attended, part = self.attention(ops, x, context), self.feed_forward
        if cross:
            attended = self.cross_attention(ops, attended, cross)
        if type(part) is Residual and part.pre_norm:
            with ops.inside(part.name):
                return part.add(ops, attended, part.sublayer(ops, part.norm(ops, x)))
        # Any other layer gives x + its change, so x is taken away again.
        change = ops.subtract(f"{self.name}.change", part(ops, x), x)
        return ops.add(f"{self.name}.sum", attended, change)


def in_parallel(block: type[Block]) -> type[Block]:
    """The same block, with `ParallelBlock` in the place of `Block` among its ancestors."""
    if block is Block:
        return ParallelBlock
    if issubclass(block, ParallelBlock):
        return block
    return type(block.__name__, (block, ParallelBlock), {})


class GivenAttention(Stack):
    """The first exercise in a textbook: softmax(Q Kᵀ / √d) V, with nothing before or after it.

    Q has a row for each token of the vocabulary. So do K and V, unless they have a source one.
    """

    def __init__(self, name: str, config: Config, table: Parameter, block: type[Block]) -> None:
        Layer.__init__(self, f"{name}.0.attention")
        self.scope, self.heads = Scope(name, 0, "attention"), config.heads
        rows, width = config.source_vocabulary or config.vocabulary, config.head_width
        self.queries = self.declare("queries", (config.vocabulary, self.heads * width), "given")
        self.keys = self.declare("keys", (rows, config.kv_heads * width), "given")
        self.values = self.declare("values", (rows, config.kv_heads * config.value_width), "given")
        sides = Sequences([config.vocabulary]), Sequences([rows])
        window = config.of_layer(0, config.causal).sliding_window
        self.mask = AttentionMask(*sides, config.causal, window, config.score_scale)

    def __call__(self, ops: Ops, *unread: object) -> Tensor:
        ops.scope, name = self.scope, f"{self.name}.heads"
        heads = ops.attend(name, self.queries, self.keys, self.values, self.heads, self.mask)
        ops.move_to(Scope(), heads)
        return heads
