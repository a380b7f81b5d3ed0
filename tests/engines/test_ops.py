"""The ops for layers of one's own: their values, their gradients, and their explanations."""

import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from cases import (
    differentiate,
    random_batch,
    random_config,
    random_model,
    random_weights,
    read,
    value_of,
)
from numpy.testing import assert_allclose

import byhand
from byhand import ByhandError
from byhand.arrays import Tokens
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.engines.tape import Op
from byhand.explain.check.marking import compute
from byhand.explain.trace.chain import chain_of
from byhand.generation.decoder import Decoder
from byhand.model.transformer import Block, Transformer

SHAPE = {"encoder_layers": 0, "layers": 1, "width": 4, "heads": 2, "kv_heads": 2, "feed_forward": 3}
CONFIG = random_config(0, vocabulary=9, context=9, positions="rotary", **SHAPE)
LENGTHS = [3, 1, 4]


def experts(ops, x, p):
    gates, routes = ops.route("gates", ops.softmax("p", x), 2)
    outputs = [
        ops.scale(f"expert{n}", ops.gather(f"tokens{n}", x, rows), n + 1.0)
        for n, rows in routes.items()
    ]
    return ops.combine("y", gates, routes, outputs)


def experts_in_torch(x, p):
    best = x.softmax(1).topk(2)
    return x * (best.values * (best.indices + 1)).sum(1, True)


def by_sequence(function):
    return lambda x, p: torch.cat([function(rows) for rows in x.split(LENGTHS)])


def applied(name):
    def run(ops, x, p):
        return ops.activate("y", ops.add("above", ops.multiply("square", x, x), 0.5), name)

    return run, lambda x, p: getattr(torch, name)(x * x + 0.5)


def reduced(name, axis):
    function, axes = getattr(torch, name.replace("max", "amax")), (0, 1) if axis is None else axis
    return (
        lambda ops, x, p: ops.multiply("y", x, getattr(ops, name)("reduced", x, axis)),
        lambda x, p: x * function(x, axes, True),
    )


# Each is written with the ops, and again in PyTorch. Those that mix tokens end in "!".
CASES = {
    "gain": (lambda ops, x, p: ops.multiply("y", x, p.row), lambda x, p: x * p.row),
    "scalar": (lambda ops, x, p: ops.multiply("y", p.one, x), lambda x, p: x * p.one),
    "bias": (lambda ops, x, p: ops.add("y", p.row, x), lambda x, p: x + p.row),
    "number": (lambda ops, x, p: ops.subtract("y", 1, x), lambda x, p: 1 - x),
    "vector": (
        lambda ops, x, p: ops.multiply("y", x, np.arange(4)),
        lambda x, p: x * torch.arange(4),
    ),
    "divide": (
        lambda ops, x, p: ops.divide("y", x, ops.activate("e", p.row, "exp")),
        lambda x, p: x / p.row.exp(),
    ),
    "outer": (
        lambda ops, x, p: ops.subtract("y", ops.columns("first", x, 0, 1), p.row),
        lambda x, p: x[:, :1] - p.row,
    ),
    "softmax": (lambda ops, x, p: ops.softmax("y", x), lambda x, p: x.softmax(1)),
    **{name: applied(name) for name in ("exp", "log", "sqrt", "tanh", "sigmoid")},
    **{
        f"{name} {axis}" + "!" * (axis != 1): reduced(name, axis)
        for name in ("sum", "mean", "max")
        for axis in (1, 0, None)
    },
    "columns": (
        lambda ops, x, p: ops.concat(
            "y", [ops.columns(f"c{n}", x, n, n + 1) for n in (3, 1, 2, 0)]
        ),
        lambda x, p: x[:, [3, 1, 2, 0]],
    ),
    "rows!": (
        lambda ops, x, p: ops.gather("y", ops.concat("twice", [x, x], 0), range(1, 1 + x.shape[0])),
        lambda x, p: x.roll(-1, 0),
    ),
    "scatter!": (
        lambda ops, x, p: ops.scatter("y", x, np.arange(x.shape[0]) // 2, x.shape[0]),
        lambda x, p: torch.cat([x[::2] + x[1::2], 0 * x[:4]]),
    ),
    "own attention!": (
        lambda ops, x, p: ops.linear("y", ops.softmax("w", ops.unembed("scores", x, x)), x),
        lambda x, p: (x @ x.T).softmax(1) @ x,
    ),
    "sequence mean!": (
        lambda ops, x, p: ops.sequence_mean("y", x),
        by_sequence(lambda x: x.mean(0).expand(x.shape)),
    ),
    "shift": (
        lambda ops, x, p: ops.shift("y", x, 2),
        by_sequence(lambda x: torch.cat([x.new_zeros(2, 4), x])[:-2]),
    ),
    "experts": (experts, experts_in_torch),
}


def block_of(function):
    class Own(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.row, self.one = self.declare("row", (4,), "gain"), self.declare("one", (), "gain")

        def __call__(self, ops, x, context, cross):
            x = super().__call__(ops, x, context, cross)
            return ops.add("changed", x, function(ops, x, self))

    return Own


def case_of(function):
    model = Transformer(CONFIG, block_of(function))
    return model, random_weights(model, 0), random_batch(CONFIG, 0, LENGTHS)


def explainable(function, **shape):
    model, text, target = random_model(0, **SHAPE | shape)
    block = block_of(function)
    weights = random_weights(Transformer(model.config, block), 0)
    return byhand.Model(replace(model.saved, block=block, weights=weights), "own"), text, target


@pytest.mark.parametrize("name", CASES)
def test_the_values_are_pytorchs_and_the_gradients_are_the_slopes(name):
    function, expected = CASES[name]

    def compared(ops, x, layer):
        result = function(ops, x, layer)
        own = {"row": weights[layer.row.name], "one": weights[layer.one.name]}
        parameters = type("P", (), {key: torch.tensor(value) for key, value in own.items()})
        wanted = expected(torch.tensor(ops.array(x)).double(), parameters)
        assert_allclose(ops.array(result), wanted, 1e-5, 1e-6)
        return result

    model, weights, batch = case_of(compared)
    _, gradient = differentiate(Plain(weights), model, batch)
    for engine, error in [(Torch(weights), 1e-10), (Fast(weights.copy(np.float32)), 1e-4)]:
        assert_allclose(differentiate(engine, model, batch)[1].flat, gradient.flat, error, error)
    direction, losses = np.random.default_rng(0).normal(size=weights.size), []
    for nudge in (1e-6, -2e-6):
        weights.flat[:] += nudge * direction
        losses.append(model.loss(Plain(weights), batch).value.item())
    assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(gradient.flat @ direction, 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_each_op_decodes_as_it_reads_a_whole_text(name):
    model, weights, _ = case_of(CASES[name][0])
    for layer in model.all_layers():
        if type(layer).__module__ == __name__:
            type(layer).cacheable = not name.endswith("!")
    ops, text = Fast(weights.copy(np.float32)), [3, 1]
    decoder = Decoder(model, ops, 1)
    for new in ([3, 1], [4], [1], [5], [2]):
        text += new * (len(new) == 1)
        expected = model.logits(Plain(weights), Tokens.pack([text])).value[-1:]
        assert_allclose(read(decoder, [new]), expected, 1e-3, 1e-4)
    assert decoder.own_code.allows_cache != name.endswith("!")


def assert_explained(model, text, target, own_sentences=True):
    """The formulas give the values, and the gradients are those of training."""
    trace = model.explain(text, target, backward=True, lr=0.01)
    record, rng = trace.record, np.random.default_rng(0)
    _, expected = differentiate(Plain(model.weights), model.transformer, record.batch)
    for name in expected:
        found = trace[f"grad.{name}"].ravel() if f"grad.{name}" in trace else 0
        assert_allclose(found, expected[name].ravel(), 1e-8, 1e-12, err_msg=name)
    values = {step: step.value for step in record.values()}
    for step in record.steps.values():
        if step.scope.sublayer not in ("", "output"):  # a stock part
            continue
        assert_allclose(compute(step, values), step.value, 1e-9, 1e-12, err_msg=step.name)
        assert bool(step.operands) or step.source is None or step.phase == "grad", step.name
        row, column = map(int, rng.integers(step.shape))
        for line in trace.arithmetic(step.name, row, column, decimals=17).split(" = "):
            assert value_of(line) == pytest.approx(step.value[row, column], 1e-9, 1e-9), step.name
        if chain := chain_of(step, row, column, most=1000):
            assert sum(x.product for x in chain.terms) == pytest.approx(chain.total, 1e-9, 1e-12)
        if own_sentences:
            assert not step.about.startswith("A step of"), step.name
            assert not (step.derivative and step.derivative.local.startswith("How fast")), step.name
    return trace


@pytest.mark.parametrize("name", CASES)
def test_each_op_is_explained(name):
    assert_explained(*explainable(CASES[name][0]))


def test_a_detached_or_unused_result_passes_no_gradient_back():
    def function(ops, x, layer):
        ops.multiply("unused", x, layer.one)
        return ops.multiply("y", x, ops.detach("held", ops.multiply("gained", x, layer.row)))

    model, weights, batch = case_of(function)
    _, expected = differentiate(Torch(weights), model, batch)
    assert_allclose(differentiate(Plain(weights), model, batch)[1].flat, expected.flat, atol=1e-12)
    assert expected["embedding.weight"].any() and not expected["decoder.0.row"].any()
    assert_explained(*explainable(function))


def penalised(ops, x, layer):
    ops.add_loss("size", ops.sum("squares", ops.multiply("square", x, x)), 0.1)
    ops.add_loss("decay", ops.sum("row_sum", layer.row, None), 0.3)
    return x


@pytest.mark.parametrize("kind", [Plain, Fast, Torch])
def test_an_auxiliary_loss_counts_in_training_alone(kind):
    seen = []
    model, weights, batch = case_of(lambda ops, x, p: seen.append(x) or penalised(ops, x, p))
    plain = case_of(lambda ops, x, p: x)[0].loss(Plain(weights), batch).value.item()
    engine = kind(weights.copy(np.float32))
    loss, gradient = differentiate(engine, model, batch)
    size = (engine.array(seen[0]) ** 2).sum(1).mean()
    assert loss == pytest.approx(plain + 0.1 * size + 0.3 * weights["decoder.0.row"].sum(), 1e-5)
    assert_allclose(gradient["decoder.0.row"], 0.3, 1e-5)
    assert engine.array(model.loss(engine, batch)).item() == pytest.approx(plain, 1e-5)


def test_an_auxiliary_loss_is_explained_with_the_backward_pass():
    model, text, target = explainable(penalised)
    trace = assert_explained(model, text, target)
    assert trace["total_loss"] == pytest.approx(trace["loss"] + trace["size"] + trace["decay"])
    assert "total_loss" not in model.explain(text, target)


def test_an_auxiliary_loss_does_not_depend_on_how_the_batch_is_shared(book, small):
    settings = small | {"width": 4, "heads": 2, "steps": 4, "optimizer": "adamw", "clip": 0}
    train = partial(byhand.train, book, block=block_of(penalised), **settings)
    one, several = train(threads=1), train(threads=2, accumulate=2)
    assert_allclose(several.weights.flat, one.weights.flat, atol=1e-4)
    first, last = one.saved.metrics[0], several.saved.metrics[-1]
    assert last["train_loss"] == pytest.approx(one.saved.metrics[-1]["train_loss"], 1e-4)
    assert last["train_loss"] > first["held_back_loss"] + 1 > last["held_back_loss"] + 1


@pytest.mark.parametrize("engine", ["plain", "fast", "torch"])
def test_the_training_step_is_an_input(engine, book, small):
    seen = []

    def ramp(ops, x, layer):
        seen.append((ops.training, ops.training_step))
        return ops.scale("ramp", x, ops.training_step / 10)

    block, settings = block_of(ramp), small | {"width": 4, "heads": 2, "steps": 5}
    model = byhand.train(book, block=block, engine=engine, threads=1, out="m", **settings)
    assert [step for training, step in seen if training] == [0, 1, 2, 3, 4]
    seen.clear()
    loaded = byhand.load("m", engine, block)
    assert loaded.evaluate()["loss"] == pytest.approx(
        model.saved.metrics[-1]["held_back_loss"], 1e-4
    )
    assert "× 0.5" in loaded.explain("The cook").arithmetic("ramp", 0, 0)
    assert set(seen) == {(False, 5)}


def test_the_training_step_goes_on_after_a_resume_and_in_fine_tuning(book, small):
    seen = []

    def stops(ops, x, layer):
        seen.extend([ops.training_step] * ops.training)
        if seen[-1:] == [2] and ops.training:
            signal.raise_signal(signal.SIGINT)
        return x

    train = partial(byhand.train, book, block=block_of(stops), threads=1, progress=False)
    with pytest.raises(byhand.Interrupted):
        train(out="m", **small | {"width": 4, "heads": 2, "steps": 5})
    train(out="m", resume=True)
    train(from_model="m", steps=2, lora=1)
    assert seen == list(range(7))


MISTAKES = {
    r"cannot add \(8, 4\) and \(1, 3\)": lambda ops, x, p: ops.add("y", x, np.ones(3)),
    "cannot multiply": lambda ops, x, p: ops.linear("y", x, x),
    "cannot take columns 2:9": lambda ops, x, p: ops.columns("y", x, 2, 9),
    "cannot join": lambda ops, x, p: ops.concat("y", [x, ops.sum("s", x, 0)]),
    "cannot choose 5 of 4": lambda ops, x, p: ops.route("y", x, 5),
    "needs a row number below 2": lambda ops, x, p: ops.scatter("y", x, np.arange(8), 2),
    "np.flatnonzero": lambda ops, x, p: ops.gather("y", x, np.ones(8, bool)),
    "a loss is": lambda ops, x, p: ops.add_loss("y", x),
    "needs the gates": lambda ops, x, p: ops.combine("y", *ops.route("r", x, 1), [x]),
    "an op and a parameter": lambda ops, x, p: ops.scale(p.row.name, x, 2),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_refused_before_a_kernel_reads_out_of_bounds(words):
    model, weights, batch = case_of(MISTAKES[words])
    with pytest.raises(ByhandError, match=rf"test_ops.py, line \d+: .*{words}"):
        differentiate(Fast(weights.copy(np.float32)), model, batch)


def with_own_op(monkeypatch, forward, backward=lambda grad: (grad,)):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    monkeypatch.setitem(Plain.table, "own", type("Own", (Op,), methods))
    return lambda ops, x, p: ops.apply("own", "y", x)


@pytest.mark.parametrize("kind", [Plain, Fast, Torch])
def test_a_gradient_of_the_wrong_shape_is_refused(kind, monkeypatch):
    model, weights, batch = case_of(with_own_op(monkeypatch, np.tanh, lambda grad: grad))
    with pytest.raises(ByhandError, match=r"Own.backward gave \(4,\) .* a tuple"):
        differentiate(kind(weights.copy(np.float32)), model, batch)


def in_place(x):
    y = x.copy()
    y *= 2
    total = np.zeros(x.shape)
    total += y
    return total


NUMPY = [
    lambda x: (x - x.mean(-1, keepdims=True)) / np.std(x, axis=1, ddof=1)[:, None],
    lambda x: x - np.mean(x) + x.var(0) + x.min(axis=1, keepdims=True) * x.max(),
    lambda x: np.where((x > 0) & ~(x >= 1) | (x == 2), np.tanh(x), np.clip(x, -0.5, None)),
    lambda x: (x < 0).astype(float) - (x <= 1).astype(x.dtype) + (x != 0).sum(1, keepdims=True),
    lambda x: np.concatenate(np.split(x, 4, axis=1)[::-1], axis=-1) + x[:, ::-1] * x[0, 1],
    lambda x: np.einsum("ij,kj,kl->il", x, x, x) + np.einsum("...j,...j", x, x)[:, None],
    lambda x: np.outer(x @ x[0], x[:, 0] @ x) + np.dot(x, x.T).dot(x) / np.linalg.norm(x),
    lambda x: np.logaddexp(0, x) + np.square(x) * np.sign(x) + np.expm1(np.abs(x).clip(0, 1)),
    lambda x: x.reshape(-1, 2, 2).transpose(0, 2, 1).reshape(x.shape) + np.roll(x, 1, axis=0),
    lambda x: np.cumsum(x, axis=0) + x.cumsum(1) + np.tril(x) + np.pad(x[1:], ((1, 0), (0, 0))),
    lambda x: np.sort(x) + x[np.arange(len(x)), x.argmax(1)][:, None] + np.ones_like(x),
    lambda x: np.stack([row.flatten() for row in x]) + np.tile(x[:, :2], 2),
    in_place,
]


@pytest.mark.parametrize("forward", NUMPY)
def test_an_op_in_ordinary_numpy_is_explained(forward, monkeypatch):
    model, text, target = explainable(with_own_op(monkeypatch, forward))
    trace = assert_explained(model, text, target, own_sentences=False)
    (source,) = trace.record["y"].operands
    assert_allclose(trace["y"], forward(source.value), 1e-12, 1e-12)
    other = np.random.default_rng(0).normal(size=source.shape)
    if not source.is_control_flow:  # the formula holds for other numbers too
        assert_allclose(compute(trace.record["y"], {source: other}), forward(other), 1e-9, 1e-9)


def assigns(x):
    x = x.copy()
    x[x < 0] = 0
    return x


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (lambda x: np.fft.fft(x).real, "fft"),
        (lambda x: np.asarray(x) * 2, "np.asarray"),
        (lambda x: x * float(x[0, 0]), "Python number"),
        (lambda x: x.astype(int), "change of type"),
        (lambda x: x * x.prod(), "an array's prod"),
        (lambda x: x * np.sum(x, where=x > 0), "sum with these arguments"),
        (assigns, "change in place"),
    ],
)
def test_what_cannot_be_followed_is_refused(forward, words, monkeypatch):
    model, text, _ = explainable(with_own_op(monkeypatch, forward))
    with pytest.raises(ByhandError, match=rf"test_ops.py, line \d+: explain cannot .*{words}"):
        model.explain(text)
