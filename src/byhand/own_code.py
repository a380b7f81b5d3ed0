"""Which short cuts a model allows, given the code of the user's own that is in it.

byhand's layers do the same ops for every batch of one shape. So a pass through them alone may be
replayed, or compiled. Nothing is known of other code: it runs op by op, every time.
"""

from collections.abc import Iterator
from functools import lru_cache

from byhand.arrays import Array, Parameter, Tokens, Weights
from byhand.engines.ops import Tensor
from byhand.engines.plain import Plain
from byhand.engines.tape import Tape
from byhand.errors import ByhandError, users_line
from byhand.model import lora
from byhand.model.layer import Layer
from byhand.model.layers import Attention, FeedForward
from byhand.model.transformer import Block, ParallelBlock, Stack, Transformer


class OwnCode:
    def __init__(self, model: Layer) -> None:
        cacheable = [x for layer in model.all_layers() for x in _own_code_in(layer)]
        self.allows_replay = not cacheable
        self.allows_cache = all(cacheable)


def has_stock_blocks(stack: Stack) -> bool:
    """Then block n has steps and parameters named for n alone, and hands on only its output."""
    blocks = getattr(stack, "blocks", [None])  # an exercise may have none
    stock = all(type(block) in (Block, ParallelBlock) for block in blocks)
    return stock and OwnCode(stack).allows_replay


def check_mergeable(model: Transformer, weights: Weights) -> None:
    """Merging turns W into W + A B, also for the user's code that reads W without its adapter."""
    if OwnCode(model).allows_replay:
        return
    ops, tokens = _AdaptersAlone(weights), Tokens.pack([[0]])
    model.decoder(ops, tokens, model.encode(ops, tokens))


class _AdaptersAlone(Plain):
    """Its `Linear` layers never touch their frozen matrices, so only other code does."""

    def lora(
        self, name: str, x: Tensor, weight: Parameter, bias: Parameter | None, *adapter: Parameter
    ) -> Tensor:
        return self.linear(name, self.linear(name, x, adapter[0]), adapter[1])

    def parameter(self, parameter: Parameter) -> Array:
        if f"{parameter.name.removesuffix('.weight')}.{lora.A}" in self.arrays:
            raise ByhandError(
                f"{users_line()}: this reads {parameter.name} without its adapter, so merging the "
                "two would change the model. Keep it as an adapter, or tune it with --lora 0."
            )
        return super().parameter(parameter)


def _own_code_in(layer: Layer) -> Iterator[bool]:
    """For each of the user's classes, ops and functions here: whether a KV cache suits it."""
    yield from _own_classes(type(layer).__mro__)
    if isinstance(layer, FeedForward):
        op = Tape.table.get(layer.activation)
        if op and not op.__module__.startswith("byhand."):
            yield op.per_token
    for held in layer.held():
        if callable(held) and not isinstance(held, Layer):
            yield isinstance(layer, Attention) and held is layer.bias  # a function of positions


@lru_cache
def _own_classes(ancestry: tuple[type, ...]) -> list[bool]:
    """A class speaks for its own methods alone. Those that only build a layer do not count."""
    return [
        bool(vars(base).get("cacheable"))
        for base in ancestry
        if not base.__module__.startswith("byhand.") and _has_methods(base)
    ]


def _has_methods(kind: type) -> bool:
    members = (x for name, x in vars(kind).items() if name == "__call__" or name[:2] != "__")
    return any(callable(x) or hasattr(x, "__get__") for x in members)
