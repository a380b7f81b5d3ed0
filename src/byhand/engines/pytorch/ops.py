"""Each op in PyTorch. There is no backward pass here, because autograd supplies it.

An op with no entry in `FUNCTIONS` runs the plain engine's code.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from byhand.arrays import IGNORED, Array, Parameter, Weights
from byhand.engines import ops
from byhand.engines.ops import AttentionMask, Operand, Ops, PositionFrequencies, label_count
from byhand.engines.plain import Plain
from byhand.engines.plain.routing import chosen_in
from byhand.engines.tape import Op

MOST_LOGITS = 1 << 27


class TorchOps(Ops):
    def __init__(self, parameters: Mapping[str, Tensor], like: Tensor) -> None:
        Ops.__init__(self)
        self.parameters = parameters
        self.like = like  # has the type and the device to compute in
        self.dropout_rate = 0.0
        self.seeds: Any = None  # the seed, and the rows before this part in each stack

    def compute(
        self, kind: str, name: str, inputs: Sequence[Operand], settings: dict[str, Any]
    ) -> Any:
        tensors = [self.parameter(x) if isinstance(x, Parameter) else unwrap(x) for x in inputs]
        if self.is_fused(kind, name, settings):
            output = self.fused(kind, tensors, settings)
        else:
            op = self.plain_op(kind, name, [x.name for x in inputs])
            output = ThroughNumpy.apply(op, settings, self.like, *tensors)  # type: ignore[no-untyped-call]
        if self.hooks and self.hooks.wants(name):
            return like(self.like, self.hooks.visit(name, to_numpy(output)))
        return output

    def is_fused(self, kind: str, name: str, settings: Mapping[str, Any]) -> bool:
        """Whether a PyTorch function can stand in for the plain op."""
        if kind not in FUNCTIONS:
            return False
        if self.hooks is None or kind not in Plain.table:
            return True
        op = self.plain_op(kind, name, [])
        declared = bool(op.about or op.steps)  # if not, only running it shows what steps it has
        return declared and not op.hooked_inside(self.hooks, settings.get("heads", 0))

    def fused(self, kind: str, tensors: list[Tensor], settings: dict[str, Any]) -> Tensor:
        for key in ("rows", "labels", "positions"):
            if key in settings:
                settings[key] = torch.as_tensor(settings[key], device=self.like.device)
        output = FUNCTIONS[kind](*tensors, **settings)
        return output if tensors else output.to(self.like.dtype)

    def plain_op(self, kind: str, name: str, inputs: list[str]) -> Op:
        tape = Plain(Weights([], np.float64 if self.like.dtype == torch.float64 else np.float32))
        tape.scope, tape.hooks = self.scope, self.hooks
        return tape.new_op(kind, name, inputs, {})

    def parameter(self, parameter: Parameter) -> Tensor:
        name = parameter.name
        if name not in self.parameters:
            raise ops.unknown_parameter(name)
        tensor = self.parameters[name].to(self.like.dtype)  # a frozen one may be in bfloat16
        if self.hooks is None or not self.hooks.wants(name):
            return tensor
        if name not in self.hooked_parameters:
            self.hooked_parameters[name] = self.hooks.visit(name, to_numpy(tensor))
        return like(self.like, self.hooked_parameters[name])

    def from_numpy(self, name: str, array: Array) -> Any:
        return like(self.like, array)

    def array(self, x: ops.Tensor) -> Array:
        return to_numpy(unwrap(x))

    def top_k(self, logits: ops.Tensor, k: int) -> tuple[Array, Array]:
        log_probs, tokens = unwrap(logits).log_softmax(1).topk(k)
        return to_numpy(tokens), to_numpy(log_probs)

    def zeros(self, name: str, rows: int, like: ops.Tensor) -> ops.Tensor:
        return wrap(name, unwrap(like).new_zeros(rows, like.shape[1]))

    def dropout(self, name: str, x: ops.Tensor) -> ops.Tensor:
        if not self.dropout_rate:
            return x
        name, value = self.unique(name), unwrap(x)
        first = self.seeds[2 if self.scope.stack == "encoder" else 1] * value.shape[1]
        cells = torch.arange(value.numel(), device=value.device).view(value.shape) + first
        hashes = scramble(cells & WORD, scramble(self.seeds[0], salt_of(name)))
        kept = hashes >= int(self.dropout_rate * 2**32)
        output: Any = value * kept / (1 - self.dropout_rate)
        return ops.Tensor(name, output, self.origin)

    def loss(
        self, x: ops.Tensor, table: Parameter, labels: Array, count: int | None, smoothing: float
    ) -> ops.Tensor:
        """Some rows at a time: a long text's logits, for a large vocabulary, can fill a GPU."""
        rows = len(labels) if self.hooks else max(1, MOST_LOGITS // table.shape[0])
        losses, count = [], label_count(labels) if count is None else count
        for first in range(0, len(labels), rows):
            some = slice(first, first + rows)
            piece = wrap(x.name, unwrap(x)[some])
            losses.append(unwrap(Ops.loss(self, piece, table, labels[some], count, smoothing)))
        return wrap("loss", sum(losses[1:], losses[0]))


def wrap(name: str, value: Any) -> ops.Tensor:
    return ops.Tensor(name, value)


def unwrap(x: ops.Tensor) -> Tensor:
    value: Any = x.value
    return value  # type: ignore[no-any-return]


def to_numpy(x: Tensor) -> Array:
    return (x.float() if x.dtype == torch.bfloat16 else x).numpy(force=True)


def like(model: Tensor, array: Array) -> Tensor:
    return torch.tensor(np.ascontiguousarray(array), dtype=model.dtype, device=model.device)


class ThroughNumpy(torch.autograd.Function):
    """A plain op, with its own backward pass, as a node of autograd. It runs on the CPU."""

    @staticmethod
    def forward(ctx: Any, op: Op, settings: dict[str, Any], model: Tensor, *inputs: Tensor) -> Any:
        ctx.op, ctx.count, op.shapes = op, len(inputs), [tuple(x.shape) for x in inputs]
        settings = {k: to_numpy(x) if isinstance(x, Tensor) else x for k, x in settings.items()}
        return like(model, op.forward(*map(to_numpy, inputs), **settings))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        parts = zip(ctx.op.backward(to_numpy(grad)), range(ctx.count), strict=False)
        grads = [x if x is None else like(grad, ctx.op.checked(x, index)) for x, index in parts]
        return None, None, None, *grads, *[None] * (ctx.count - len(grads))


WORD = 2**32 - 1


def scramble(cell: Any, key: Any) -> Any:
    """The plain engine's hash. PyTorch has no uint32 arithmetic; less 2³², nothing overflows."""
    x = (cell * (0x9E3779B1 - 2**32) + key) & WORD
    x = ((x ^ (x >> 16)) * (0x85EBCA6B - 2**32)) & WORD
    x = ((x ^ (x >> 13)) * (0xC2B2AE35 - 2**32)) & WORD
    return x ^ (x >> 16)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def salt_of(name: str) -> int:
    return zlib.crc32(name.encode())


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return x @ weight if bias is None else torch.addmm(bias, x, weight)


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return functional.layer_norm(x.to(gain.dtype), gain.shape, gain, bias, epsilon)


def rms_norm(x: Tensor, gain: Tensor, epsilon: float) -> Tensor:
    groups = x.to(gain.dtype).view(len(x), -1, len(gain))
    return functional.rms_norm(groups, list(gain.shape), gain, epsilon).flatten(1)


def sinusoids(positions: Tensor, frequencies: PositionFrequencies) -> Tensor:
    exact = torch.float32 if positions.device.type == "mps" else torch.float64
    even = torch.arange(0, frequencies.width, 2, dtype=exact, device=positions.device)
    omega = 1 / frequencies.base ** (even / frequencies.width)
    if frequencies.scaling:
        omega = omega * even.new_tensor(frequencies.scaling)
    angles = positions[:, None] * omega
    both = torch.stack([angles.sin(), angles.cos()], 2 if frequencies.interleaved else 1)
    return both.flatten(1)[:, : frequencies.width] * frequencies.amplitude


def rotate(x: Tensor, rope: Tensor, head_width: int = 0, turned: int = 0) -> Tensor:
    sin, cos = rope[:, None].chunk(2, -1)
    heads = x.view(len(x), -1, head_width or rope.shape[1])
    a, b = (heads[..., :turned] if turned else heads).chunk(2, -1)
    rest = [heads[..., turned:]] if turned else []
    return torch.cat([a * cos - b * sin, b * cos + a * sin, *rest], -1).flatten(1)


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    table: Tensor | None = None,
    *,
    heads: int,
    mask: AttentionMask,
    value_width: int = 0,
) -> Tensor:
    group = queries.shape[1] // keys.shape[1]  # query heads for each key-value head

    def by_head(padded: Tensor, copies: int = 1) -> Tensor:
        """[sequences, tokens, columns] → [sequences, heads, tokens, width]"""
        x = padded.view(*padded.shape[:2], heads // copies, -1).transpose(1, 2)
        return x if copies == 1 else x.repeat_interleave(copies, 1)

    def rows_of(x: Tensor) -> Tensor:
        return x.transpose(1, 2).reshape(-1, heads * x.shape[3])

    fused = partial(functional.scaled_dot_product_attention, scale=mask.scale)
    is_stock = type(mask) is AttentionMask
    length, key_length = mask.queries.even_length, mask.keys.even_length
    aligned = length in (1, key_length) or not mask.causal
    if is_stock and mask.is_simple and length and key_length and aligned:
        # With no padding and no mask to pass, PyTorch can use FlashAttention.
        count, causal = len(queries) // length, mask.causal and length > 1
        keys, values = (x[: count * key_length].view(count, key_length, -1) for x in (keys, values))
        queries = queries.view(count, length, -1)
        keys, values = by_head(keys, group), by_head(values, group)
        return rows_of(fused(by_head(queries), keys, values, is_causal=causal))
    layout = _shared_layout if is_stock else _layout
    query_grid, key_grid, allowed, real = layout(mask, queries.device)
    table = like(queries, mask.bias) if isinstance(mask.bias, np.ndarray) else table
    if table is not None:
        cells = tuple(torch.as_tensor(x, device=table.device) for x in mask.bias_cells(table.shape))
        allowed = table.to(queries.dtype)[cells].where(allowed, -torch.inf)
    elif mask.bias is not None:
        allowed = like(queries, mask.computed_bias(heads, float)).where(allowed, -torch.inf)
    keys, values = by_head(keys[key_grid], group), by_head(values[key_grid], group)
    return rows_of(fused(by_head(queries[query_grid]), keys, values, attn_mask=allowed))[real]


def _layout(mask: AttentionMask, device: torch.device) -> list[Tensor]:
    real = mask.queries.real
    allowed = mask.allowed() | ~real[:, None, :, None]  # a padding query with no key gives NaN
    arrays = mask.queries.grid, mask.keys.grid, allowed, np.flatnonzero(real)
    return [torch.tensor(array, device=device) for array in arrays]


_shared_layout = lru_cache(4)(_layout)  # every layer asks for the same


def cross_entropy(logits: Tensor, labels: Tensor, count: int, smoothing: float) -> Tensor:
    total = functional.cross_entropy(
        logits, labels, ignore_index=IGNORED, reduction="sum", label_smoothing=smoothing
    )
    return total.view(1, 1) / count


def log_probs(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.log_softmax(1).gather(1, labels.clamp(min=0)).where(labels != IGNORED, 0)


def reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis: function(x.view(-1, x.shape[-1]), (0, 1) if axis is None else axis, True)


def scatter(x: Tensor, rows: Tensor, length: int) -> Tensor:
    return x.new_zeros(length, x.shape[1]).index_add(0, rows, x)


def sequence_mean(x: Tensor, lengths: Array) -> Tensor:
    counts = torch.tensor(lengths, device=x.device)
    owners = torch.repeat_interleave(counts)
    return (scatter(x, owners, len(counts)) / counts[:, None])[owners]


def route(scores: Tensor, routes: ops.Routes) -> Tensor:
    return scores.where(torch.tensor(chosen_in(routes, scores.shape), device=scores.device), 0)


def combine(gates: Tensor, *outputs: Tensor, routes: ops.Routes) -> Tensor:
    rows = [torch.tensor(x, device=gates.device) for x in routes.values()]
    gated = [gates[x, e, None] * y for e, x, y in zip(routes, rows, outputs, strict=True)]
    return scatter(torch.cat(gated), torch.cat(rows), len(gates))


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "gather": lambda table, rows: functional.embedding(rows, table),
    "put": lambda table, x, rows: table.index_copy_(0, rows, x),
    "linear": linear,
    "unembed": functional.linear,
    "add": torch.add,
    "multiply": torch.mul,
    "scale": lambda x, factor: x * factor,
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x) * x,  # `square` would leave bfloat16
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "gelu_exact": functional.gelu,
    "silu": functional.silu,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "sinusoids": sinusoids,
    "rotate": rotate,
    "attend": attend,
    "cross_entropy": cross_entropy,
    "log_probs": log_probs,
    "subtract": torch.sub,
    "divide": torch.div,
    "detach": torch.detach,
    "exp": torch.exp,
    "log": torch.log,
    "sqrt": torch.sqrt,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softmax": lambda x: x.softmax(-1),
    "sum": reduction(torch.sum),
    "mean": reduction(torch.mean),
    "max": reduction(torch.amax),
    "sequence_mean": sequence_mean,
    "columns": lambda x, start, stop: x[:, start:stop].contiguous(),
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "scatter": scatter,
    "shift": lambda x, rows: x[rows].where(rows[:, None] >= 0, 0),
    "route": route,
    "combine": combine,
    "auxiliary_loss": lambda x, weight, count: weight * x.sum(0, True) / count,
    "total_loss": lambda loss, *auxiliary: sum(auxiliary, loss),
}
