"""The plain engine, with every named result kept as a step."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from byhand.arrays import Array, Parameter, Weights
from byhand.engines.hooks import Hooks
from byhand.engines.ops import Operand, Scope, Tensor
from byhand.engines.plain import Plain
from byhand.engines.tape import Op
from byhand.errors import ByhandError, users_line
from byhand.explain.trace import descriptions, numpy_functions
from byhand.explain.trace.step import Axis, Phase, Section, Step
from byhand.explain.trace.traced import Constant, Rearranged, Stored, Traced, traced
from byhand.explain.trace.weights import WeightView

ANY_HEAD = "*"

Traced.functions = numpy_functions.FUNCTIONS


class Recorder(Plain):
    def __init__(
        self,
        held: Mapping[Parameter, Array | WeightView],
        axes: Mapping[str, Axis],
        replacing: Hooks | None = None,
    ) -> None:
        """`axes` labels each stack's tokens, each embedding table, and the vocabulary."""
        super().__init__(Weights([], np.float64))
        self.begin_pass()
        self.held, self.axes, self.replacing = held, axes, replacing or Hooks()
        self.parameters = {parameter.name: parameter for parameter in held}
        self.layer_names: Container[str] = ()  # of the model
        self.phase: Phase = "forward"
        self.steps: dict[str, Step] = {}
        self.stored: dict[str, Stored] = {}  # parameters, and the outputs of ops
        self.rows = {p.name: axes[p.name] for p in held if p.role == "given"}  # and of ops' outputs
        self.heads: list[list[Step]] = []  # waiting to be listed head by head

    # The forward pass

    def move_to(self, scope: Scope, stream: Tensor) -> None:
        super().move_to(scope, stream)
        cast(Step, cast(Stored, stream.value).steps[0]).is_layer_output = True

    def unique(self, name: str) -> str:
        """A layer that a block calls outside any `Residual` has a section of its own too."""
        name, scope = super().unique(name), self.scope
        block = f"{scope.stack}.{scope.layer}."
        if scope.layer is not None and str(scope) not in self.sublayers:
            part = name.removeprefix(block).partition(".")[0]
            self.scope = scope._replace(sublayer=part if block + part in self.layer_names else "")
        return name

    def compute(
        self, kind: str, name: str, inputs: Sequence[Operand], settings: dict[str, Any]
    ) -> Array:
        earlier = [self.rows[x.name] for x in inputs if x.name in self.rows]
        tokens = self.axes[self.scope.stack or "decoder"]
        self.rows[name] = earlier[0] if earlier else tokens
        if kind == "gather" and earlier and len(settings["rows"]) != len(earlier[0]):
            labels = [earlier[0].labels[row] for row in settings["rows"]]
            self.rows[name] = Axis(labels, earlier[0].tokens)
        elif inputs and not earlier and kind != "gather":  # it is made of parameters alone
            self.rows[name] = Axis.numbered(0)
        output = super().compute(kind, name, inputs, settings)
        self.stored[name] = cast(Stored, output)
        self.rows[name] = cast(Step, self.stored[name].steps[0]).rows
        return output

    def from_numpy(self, name: str, array: Array) -> Any:
        value, tokens = super().from_numpy(name, array), self.axes[self.scope.stack or "decoder"]
        rows = tokens if value.ndim > 1 and len(value) == len(tokens) else None
        step = self.describe(name, value.shape, descriptions.CONSTANT, "constant", rows)
        self.rows[name] = step.rows
        return self.keep(step, value)

    def array(self, x: Tensor) -> Array:
        return traced(x.value).concrete()

    def parameter(self, parameter: Parameter) -> Any:
        name = parameter.name
        if name not in self.stored:
            parameter = self.parameters[name]  # the weights know whether it is frozen
            about, rows = descriptions.of_parameter(parameter), self.axes.get(name)
            step = self.describe(name, parameter.shape, about, "parameter", rows)
            self.stored[name] = self.keep(step, self.held[parameter])
        return self.stored[name]

    def term(self, name: str, value: Any) -> Any:
        if isinstance(value, Traced):
            return Rearranged(lambda x: x, [value], name=name)
        return Constant(value, name)

    def step(self, op: Op, label: str, value: Any) -> Any:
        info, value = op.step_info(label), traced(value)
        if value.ndim != 4 if info.per_head else value.ndim > 3:
            raise ByhandError(
                f"{users_line()}: explain cannot show {op.step_name(label)}, which has "
                f"{value.ndim} axes. A step has at most 3, or 4 if its StepInfo is per_head."
            )
        value = value if value.ndim else value.reshape(1)
        rows = self.rows[op.inputs[1] if info.rows == "keys" else op.name]
        if info.rows == "one" or value.ndim == 1:
            rows = Axis.numbered(1)
        elif value.ndim < 4 and (len(rows),) != value.shape[:1]:  # the op changes the rows
            tokens, height = self.axes[op.scope.stack or "decoder"], (*value.shape, 1)[0]
            rows = tokens if len(tokens) == height else Axis.numbered(height)
        columns = self.rows[op.inputs[1]] if info.columns == "keys" else self.axes.get(info.columns)
        if op.kind == "unembed" and op.name != "logits":  # a user's x yᵀ
            columns = self.rows.get(op.inputs[1])
        name = op.step_name(label, ANY_HEAD if value.ndim == 4 else None)
        kind, about = f"{op.kind}.{label}".rstrip("."), descriptions.of_step(op, label)
        step = self.describe(name, value.shape, about, kind, rows, columns)
        if info.derivative:
            head = [f"head{ANY_HEAD}"] if info.per_head else step.path[-2:-1]
            subject = ".".join([*head, step.path[-1]])
            step.about = descriptions.GRADIENT.format(subject)
            step.derivative = info.derivative
        stored = self.keep(step, value)
        if kind == "cross_entropy.probabilities":
            best = stored.argmax(1, keepdims=True)
            self.keep_ids("prediction", best, descriptions.PREDICTION, rows)
        return stored

    def keep_ids(
        self, name: str, ids: Array | Traced, about: str, rows: Axis, table: str = "vocabulary"
    ) -> None:
        step = self.describe(name, ids.shape, about, "ids", rows, Axis(["id"]))
        self.keep(replace(step, vocabulary=self.axes[table]), ids)

    # The backward pass

    def propagate(self, loss: Tensor) -> dict[str, Any]:
        self.phase = "grad"
        self.uses = Counter({loss.name: 1})
        for op in reversed(self.ops.values()):  # only those that a gradient will come through
            if self.uses[op.name] and op.kind != "detach":
                self.uses.update(op.inputs)
        self.paths: defaultdict[str, list[Stored]] = defaultdict(list)
        self.waiting = self.uses.copy()
        return super().propagate(loss)

    def pass_back(self, op: Op, grad: Any) -> None:
        self.scope = op.scope
        super().pass_back(op, grad)
        if op.kind != "detach":
            self.done_with(op)

    def done_with(self, op: Op) -> None:
        """Add up each gradient that has all its parts. An op need not give every input one."""
        for name in op.inputs:
            self.waiting[name] -= 1
            if self.waiting[name]:
                continue
            if name in self.paths:
                self.meet(name)
            elif name in self.ops and name not in self.grads and self.ops[name].kind != "detach":
                self.done_with(self.ops[name])

    def receive(self, name: str, sender: Op, grad: Any) -> None:
        step, subject = self.gradient_of(name), ".".join(name.split(".")[-2:])
        step.derivative = sender.derivative(sender.inputs.index(name))
        if self.uses[name] > 1:
            via = sender.name
            while f"{step.name}.via.{via}" in self.steps:  # the op has it as two of its inputs
                via += "_again"
            part = replace(step, name=f"{step.name}.via.{via}", via=tuple(via.split(".")))
            part.about = descriptions.PART.format(subject, ".".join(part.via[-2:]))
            self.paths[name].append(self.keep(part, grad, self.stored[name].on_demand))
            if len(self.paths[name]) == self.uses[name]:
                self.meet(name)
        else:
            self.grads[name] = cast(Any, self.keep(step, grad, self.stored[name].on_demand))

    def meet(self, name: str) -> None:
        first, *others = self.paths.pop(name)
        step = self.gradient_of(name)
        step.derivative = descriptions.MEETING
        total: Any = self.keep(step, sum(others, first), self.stored[name].on_demand)
        self.grads[name] = total

    def gradient_of(self, name: str) -> Step:
        subject = ".".join(name.split(".")[-2:])
        return self.derived(name, "gradient", descriptions.GRADIENT.format(subject))

    # Keeping steps

    def describe(
        self,
        name: str,
        shape: tuple[int, ...],
        about: str,
        kind: str,
        rows: Axis | None = None,
        columns: Axis | None = None,
    ) -> Step:
        """A step of the current phase and scope, as yet without values."""
        height = shape[0] * shape[2] if len(shape) == 4 else shape[0] if len(shape) > 1 else 1
        width = shape[1] * shape[2] if len(shape) == 3 else shape[-1] if shape else 1
        return Step(
            name if self.phase == "forward" else f"{self.phase}.{name}",
            tuple(word for word in name.split(".") if word != f"head{ANY_HEAD}"),
            kind,
            about,
            rows or Axis.numbered(height),
            columns or Axis.numbered(width),
            self.scope,
            Section(self.phase, self.scope),
        )

    def derived(self, name: str, kind: str, about: str, label: str = "") -> Step:
        """A gradient or an update. It has the axes and the scope of its subject."""
        subject = cast(Step, self.stored[name].steps[0])
        name = f"{name}.{label}".rstrip(".")
        step = self.describe(name, subject.shape, about, kind, subject.rows, subject.columns)
        return replace(step, scope=subject.scope, subject=subject)

    def keep(self, step: Step, value: Traced | Array | WeightView, lazily: bool = False) -> Stored:
        """Give a step its values. With four axes, they make a step for each head."""
        step.source = value if isinstance(value, Traced) else None
        if lazily or (isinstance(value, WeightView) and not self.replacing.wants(step.name)):
            step.held = value if isinstance(value, WeightView) else None
            self.enter([step])
            return Stored([step], None)
        array = np.array(
            value.compute() if isinstance(value, Traced) else value[:], float, order="C"
        )
        if array.ndim == 4:
            steps = [
                replace(step, name=step.name.replace(ANY_HEAD, str(head)), head=head, held=matrix)
                for head, matrix in enumerate(array.swapaxes(0, 1).reshape(-1, *step.shape))
            ]
            self.heads.append(steps)
        else:
            step.held, steps = array.reshape(step.shape), [step]
            self.enter(steps)
        for each in steps:
            if each.derivative and not each.subject:
                each.about = each.about.replace(ANY_HEAD, str(each.head))
                each.subject = self.steps.get(each.name.removeprefix("grad."))
            self.replace_if_asked(each)
        return Stored(steps, array)

    def enter(self, steps: list[Step]) -> None:
        by_head = [step for head in zip(*self.heads, strict=True) for step in head]
        self.steps.update((step.name, step) for step in [*by_head, *steps])
        self.heads = []

    def replace_if_asked(self, step: Step) -> None:
        per_head, hooks = step.head is not None, self.replacing
        if not step.vocabulary and hooks.wants(step.name, per_head):
            matrix = step.value[None] if per_head else step.value
            matrix[...] = hooks.visit(step.name, matrix, per_head)  # the pass goes on from this
            step.source, step.about = None, f"Replaced, as an experiment. Normally: {step.about}"
            step.is_replaced = True
