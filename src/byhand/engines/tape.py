"""The tape: it remembers the order of the forward pass, and walks it backward."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from byhand.arrays import Array, Batch, Parameter, Weights
from byhand.engines.engine import DropoutState, Engine, Loss, Receiver
from byhand.engines.hooks import Hooks
from byhand.engines.ops import Operand, Tensor, unknown_parameter
from byhand.errors import ByhandError, suggestion, users_line

Rows: TypeAlias = Literal["tokens", "keys", "one"]  # "keys": the tokens that are attended to
Columns: TypeAlias = Literal["features", "keys", "vocabulary"]


class Derivative(NamedTuple):
    """What `explain` says of one link of the chain rule."""

    local: str  # the step's own derivative, and why it is that
    product: str  # with the incoming gradient. It continues the words "By the chain rule,"


@dataclass(frozen=True)
class StepInfo:
    """What a step does, and what its rows and columns stand for."""

    about: str
    rows: Rows = "tokens"
    columns: Columns = "features"
    per_head: bool = False  # its value is [sequences, heads, rows, columns]: a step for each head
    derivative: Derivative | None = None  # for a gradient, which needs no `about`


class InnerStep(NamedTuple):
    label: str
    head: int


class Op:
    """One use of an operation. `class Mish(Op, kind="mish")` defines one for every engine.

    `forward` computes the output, and keeps on `self` what `backward` needs. `backward` gets the
    gradient of the loss with respect to that output, and returns the gradient with respect to
    each input, in order. Neither changes an array that it is given.
    """

    about: ClassVar[str] = ""  # what `explain` says of the output
    steps: ClassVar[Mapping[str, StepInfo]] = {}  # by the label given to `step`; "": the output
    derivatives: ClassVar[tuple[Derivative, ...]] = ()  # what it says of each input's gradient
    per_token: ClassVar[bool] = False  # each row of the output needs only that row of the inputs

    forward: Callable[..., Array]
    kind: str  # its key in the table
    shapes: list[tuple[int, ...]]  # of its inputs, for `backward`

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind in Tape.table and Tape.table[kind].__module__.startswith("byhand."):
            raise ByhandError(f"{users_line()}: byhand has an op called {kind}. Name yours anew.")
        if kind:
            Tape.table[kind] = cls

    def __init__(self, tape: Tape, name: str, inputs: list[str]) -> None:
        self.tape = tape
        self.name = name
        self.inputs = inputs
        self.scope = tape.scope

    def backward(self, grad: Array) -> tuple[Array | None, ...]:
        raise ByhandError(f"{type(self).__name__} has no backward, so nothing learns through it.")

    def checked(self, grad: Array, index: int) -> Array:
        """An input's gradient. A kernel would read one of another shape out of bounds."""
        if grad.shape != self.shapes[index]:
            raise ByhandError(
                f"{type(self).__name__}.backward gave {grad.shape} for input {index}, which is "
                f"{self.shapes[index]}. It returns a tuple, with a gradient for each input."
            )
        return grad

    def needs_grad(self, index: int) -> bool:
        """If not, `backward` may save the work and give None for that input."""
        return self.tape.needs_grad(self.inputs[index])

    def step(self, label: str, value: Array) -> Array:
        """Name a result on the way to this op's output."""
        return self.tape.step(self, label, value)

    def term(self, name: str, value: Any) -> Array:
        """Name a number for the formulas that use it, without making it a step."""
        return self.tape.term(name, value)

    def step_name(self, label: str, head: int | str | None = None) -> str:
        """The full name of a step. The caller puts `grad.` before one of the backward pass."""
        parts = self.name, "" if head is None else f"head{head}", label.removeprefix("grad.")
        return ".".join(filter(None, parts))

    def step_info(self, label: str) -> StepInfo:
        about = "" if label else type(self).about
        return type(self).steps.get(label) or StepInfo(about or f"A step of {self.kind}.")

    def derivative(self, index: int) -> Derivative:
        """What to say of one input's gradient."""
        if index < len(self.derivatives):
            return self.derivatives[index]
        return Derivative(
            f"How fast the output of {self.kind} changes with this input.",
            "each incoming gradient is multiplied by that, and the products add up.",
        )

    def hooked_inside(self, hooks: Hooks, heads: int) -> dict[str, InnerStep]:
        """The steps on the way to the output that the hooks want. A fused op lacks them."""
        key = type(self), self.name, heads
        if (known := _inner_steps.get(key)) is None:
            if len(_inner_steps) > 10_000:
                _inner_steps.clear()
            known = _inner_steps[key] = [self.inner_steps(0), self.inner_steps(heads)]
        return {
            name: steps[name]
            for per_head, steps in enumerate(known)
            for name in hooks.wanted(steps, bool(per_head))
        }

    def inner_steps(self, heads: int) -> dict[str, InnerStep]:
        """Each head's forward steps or, with no heads, those that are not a head's."""
        return {
            self.step_name(label, head if heads else None): InnerStep(label, head)
            for label, info in type(self).steps.items()
            if label and not label.startswith("grad.") and info.per_head == bool(heads)
            for head in range(heads or 1)
        }


# Attention has a dozen steps for each head, so their names are made once.
_inner_steps: dict[tuple[type[Op], str, int], list[dict[str, InnerStep]]] = {}


class Tape(Engine):
    """Runs ops from a table of NumPy code."""

    table: ClassVar[dict[str, type[Op]]] = {}

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.dtype = np.result_type(weights.flat.dtype, np.float32)  # to compute in
        self.learning = False  # from `start` until the end of `propagate`
        self.ops: dict[str, Op] = {}
        self.grads: dict[str, Array] = {}
        self.trainable: set[str] = set()  # parameters, and the ops' outputs that depend on them
        self.constants: set[str] = set()
        # The parameters whose gradients have yet to be delivered, and where each goes, if known.
        self.into: dict[str, Array | None] = {}
        self.receiver: Receiver | None = None
        self.dropout_rate = 0.0
        self.seeds = np.zeros((2, 2), np.uint32)  # for each stack: the seed, and the rows before

    def start(self, dropout: DropoutState | None = None) -> None:
        """Begin a forward pass that `propagate` will follow."""
        self.begin_pass()
        self.learning, self.ops, self.constants = True, {}, set()
        self.training, self.auxiliary = True, ()
        self.trainable = self.arrays.keys() - self.weights.frozen.keys()
        self.set_dropout(dropout or DropoutState())

    def set_dropout(self, dropout: DropoutState) -> None:
        self.dropout_rate = dropout.rate
        if dropout.rate:
            self.seeds[:, 0], self.seeds[:, 1] = dropout.seed % 2**32, dropout.rows_before

    def compute(
        self, kind: str, name: str, inputs: Sequence[Operand], settings: dict[str, Any]
    ) -> Array:
        op = self.new_op(kind, name, [x.name for x in inputs], settings)
        arrays = [x.value if isinstance(x, Tensor) else self.parameter(x) for x in inputs]
        if self.learning:
            self.ops[name], op.shapes = op, [x.shape for x in arrays]
            if self.weights.frozen and not self.trainable.isdisjoint(op.inputs):
                self.trainable.add(name)
        return self.step(op, "", self.forward(op, arrays, settings))

    def new_op(self, kind: str, name: str, inputs: list[str], settings: Mapping[str, Any]) -> Op:
        if kind not in self.table:
            raise ByhandError(
                f"{users_line()}: there is no op called {kind}.{suggestion(kind, self.table)}"
            )
        op = self.table[kind](self, name, inputs)
        op.kind = kind
        return op

    def forward(self, op: Op, arrays: list[Array], settings: Mapping[str, Any]) -> Array:
        return op.forward(*arrays, **settings)

    def propagate(self, loss: Tensor) -> dict[str, Array]:
        """The gradient of the loss with respect to each parameter that it depends on."""
        assert self.learning, "call start() before the forward pass"
        self.result, self.grads = loss, {loss.name: np.ones((1, 1), self.dtype)}
        first_uses = {x: name for name, op in reversed(self.ops.items()) for x in op.inputs}
        while self.ops:
            name, op = self.ops.popitem()  # the latest first
            if name in self.grads:
                self.pass_back(op, self.grads.pop(name))
            for x in op.inputs:
                if x in self.into and first_uses[x] == name:
                    self.deliver(x)
        for name in list(self.into):  # the pass did not use these
            self.deliver(name)
        grads = self.grads
        self.finish()
        return grads

    def finish(self) -> None:
        """End the pass. Its ops refer back to the tape, so they would keep its memory alive."""
        self.learning, self.training, self.named = False, False, False
        self.ops, self.grads, self.auxiliary = {}, {}, ()
        self.into, self.receiver = {}, None

    def deliver(self, name: str) -> None:
        """Hand over a parameter's gradient as soon as it is whole, so that its memory is free."""
        grad, place = self.grads.pop(name, 0.0), self.into.pop(name)
        if self.receiver:
            self.run(self.receiver, name, grad)
        elif grad is not place:
            self.run(np.copyto, place, grad)

    def pass_back(self, op: Op, grad: Array) -> None:
        """The chain rule: from the gradient of an op's output to those of its inputs."""
        for index, (name, part) in enumerate(zip(op.inputs, op.backward(grad), strict=False)):
            if part is not None and self.needs_grad(name):
                self.receive(name, op, op.checked(part, index))

    def needs_grad(self, name: str) -> bool:
        """The backward pass leaves out frozen parameters, and all that comes from them alone."""
        return name in self.trainable if self.weights.frozen else name not in self.constants

    def receive(self, name: str, sender: Op, grad: Array) -> None:
        """Where paths meet, gradients add up."""
        self.grads[name] = self.grads[name] + grad if name in self.grads else grad

    def differentiate(
        self,
        loss: Loss,
        batch: Batch,
        into: Weights | Receiver,
        dropout: DropoutState,
        replay: bool = False,
    ) -> float:
        self.start(dropout)
        if isinstance(into, Weights):
            self.into = dict(into.arrays)
        else:
            self.into, self.receiver = {x.name: None for x in self.weights.spans}, into
        try:
            result = loss(self, batch)
            self.propagate(result)
        finally:
            self.finish()
        return float(result.value.item())

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Call a function that writes its result into one of its arguments."""
        function(*arguments)

    def parameter(self, parameter: Parameter) -> Array:
        name = parameter.name
        if name not in self.arrays:
            raise unknown_parameter(name)
        if self.hooks is None or not self.hooks.wants(name):
            return self.stored_array(name)
        if name not in self.hooked_parameters:
            value = self.weights[name].astype(self.dtype, copy=False)
            self.hooked_parameters[name] = self.hooks.visit(name, value)
        return self.hooked_parameters[name]

    def stored_array(self, name: str) -> Array:
        """A parameter, in a format that this engine's ops can read."""
        return self.arrays[name].astype(self.dtype, copy=False)

    def term(self, name: str, value: Array) -> Array:
        return value

    def step(self, op: Op, label: str, value: Array) -> Array:
        """Every named result passes through here, so hooks or a subclass can see it."""
        if self.hooks is None:
            return value
        if self.learning and self.hooks.replace:
            raise ByhandError("A replaced step has no gradient to pass on.")
        if not op.step_info(label).per_head:
            return self.hooks.visit(op.step_name(label), value)
        names = [op.step_name(label, head) for head in range(value.shape[1])]
        heads = [self.hooks.visit(x, value[:, head], True) for head, x in enumerate(names)]
        return np.stack(heads, axis=1) if self.hooks.replace else value

    def from_numpy(self, name: str, array: Array) -> Array:
        if self.learning:
            self.constants.add(name)
        return np.ascontiguousarray(array, self.dtype)

    def array(self, x: Tensor) -> Array:
        return x.value

    def dropout(self, name: str, x: Tensor) -> Tensor:
        if not (self.learning and self.dropout_rate):
            return x
        seed = self.seeds[int(self.scope.stack == "encoder")]
        return self.apply("dropout", name, x, rate=self.dropout_rate, seed=seed)

    def zeros(self, name: str, rows: int, like: Tensor) -> Tensor:
        return Tensor(name, np.zeros((rows, like.value.shape[1]), self.dtype))
