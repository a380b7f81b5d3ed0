"""Frozen parameters, storage formats, and the copies that a GPU needs."""

import numpy as np
import pytest
import torch
from cases import differentiate, random_case, random_model, seeds
from hypothesis import given, settings
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose

import byhand
from byhand import arrays
from byhand.arrays import Parameter, Weights
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.errors import system_errors_named
from byhand.run_config import RunConfig
from byhand.runtime.thread_pool import ThreadPool
from byhand.training.trainer import Trainer

ENGINES = pytest.mark.parametrize("engine", [Plain, Fast, Torch])
NAMES = pytest.mark.parametrize("engine", [None, "plain", "fast", "torch"])


@ENGINES
@settings(max_examples=20)
@given(seeds)
def test_freezing_some_in_bfloat16_leaves_the_others_gradients(engine, seed):
    model, weights, batch = random_case(seed, activation="silu")
    weights, rng = weights.copy(bfloat16), np.random.default_rng(seed)
    frozen = list(rng.permutation(list(weights))[: rng.integers(1, len(weights))])
    mixed = weights.freeze(frozen)
    assert {(p.trainable, p.storage) for p in mixed.parameters} == {
        (True, "float32"),
        (False, "bfloat16"),
    }
    loss, expected = differentiate(Plain(weights.copy(np.float64)), model, batch)
    found_loss, found = differentiate(engine(mixed), model, batch)
    assert found_loss == pytest.approx(loss, rel=1e-4, abs=1e-5)
    assert set(found) == set(weights) - set(frozen)
    for name in found:
        assert_allclose(found[name], expected[name], 0, 2e-3 * np.abs(expected.flat).max() + 1e-6)


def test_a_frozen_parameter_costs_no_product_in_the_backward_pass():
    model, weights, batch = random_case(0, encoder_layers=0, layers=2, norm_place="pre")
    products = []

    class Counting(Fast):
        def matmul(self, left, right, output, **options):
            products.append(None)
            return super().matmul(left, right, output, **options)

    last = "decoder.1.feed_forward.output.weight"
    engine = Counting(weights.copy(np.float32).freeze(set(weights) - {last}))
    model.loss(engine, batch)
    forward = len(products)
    differentiate(engine, model, batch)
    assert len(products) == 2 * forward + 2  # back through the logits, and for that one matrix


@ENGINES
def test_a_frozen_parameter_gets_no_update_and_no_optimizer_state(engine):
    model, weights, batch = random_case(1)
    frozen = [name for name in weights if "attention" in name or "embedding" in name]
    start = weights.copy(np.float32)
    config = RunConfig(steps=3, batch=1, lr=0.1, weight_decay=0.5, average=0.5)
    with ThreadPool(1) as pool:
        trainer = Trainer(model, start.copy().freeze(frozen), config, engine, pool)
        for step in range(3):
            trainer.step([batch], step, 1.0)
    result = trainer.result.in_numpy()
    assert [name for name in start if np.array_equal(result[name], start[name])] == frozen
    assert len(trainer.optimizer.mean.flat) == start.size - sum(start[x].size for x in frozen)


def in_bfloat16(engine):
    model, text, _ = random_model(0, encoder_layers=0)
    model.saved.weights = model.saved.weights.copy(bfloat16)
    return byhand.Model(model.saved, "random", engine), model.batch([text])


@NAMES
def test_reading_bfloat16_weights_changes_nothing_and_a_write_is_seen(engine):
    model, batch = in_bfloat16(engine)
    before = model.loss(batch)
    model.weights["decoder.0.attention.norm.gain"][...] *= 2
    assert model.weights.flat.dtype == bfloat16 and model.loss(batch) != before


@NAMES
@pytest.mark.parametrize("how", ["optimizer", "by hand", "torch"])
def test_a_loop_of_ones_own_keeps_updates_that_bfloat16_would_round_away(engine, how):
    model, batch = in_bfloat16(engine)
    before, old = model.loss(batch), model.weights["embedding.weight"]
    if how == "optimizer":
        byhand.Optimizer(model, lr=1e-4).step(model.gradients(batch)[1])
    elif how == "by hand":
        for name, gradient in model.gradients(batch)[1].items():
            model.weights[name][...] -= 1e-4 * np.sign(gradient)
    else:
        module = model.to_torch()
        logits = module(torch.tensor(batch.inputs.ids))
        torch.nn.functional.cross_entropy(logits, torch.tensor(batch.labels)).backward()
        for name, parameter in module.named_parameters():
            model.weights[name][...] = (parameter - 1e-4 * parameter.grad.sign()).numpy(force=True)
    assert model.loss(batch) < before
    assert np.abs(model.weights["embedding.weight"] - old).max() == pytest.approx(1e-4, rel=0.02)
    with pytest.raises(ValueError, match="read-only"):
        old[0] = 0


def test_weights_that_need_a_copy_are_copied_again_only_after_a_change(monkeypatch):
    model, _ = in_bfloat16("torch")
    copies, adopt = [], Torch.adopt.__func__

    def counted(cls, weights):
        if type(weights) is Weights:
            copies.append(None)
        return adopt(cls, weights)

    monkeypatch.setattr(Torch, "adopt", classmethod(counted))
    table, before = model.weights["embedding.weight"], model.logits([2, 3])
    model.generate("w1", max_tokens=3)
    assert len(copies) == 1
    table[[2, 3]] = table[[3, 2]]
    assert not np.allclose(model.logits([2, 3]), before) and len(copies) == 2


@given(seeds)
def test_the_checksum_sees_a_swap_a_sign_and_the_least_bit(seed):
    rng, weights = np.random.default_rng(seed), Weights([Parameter("x", (300, 128), "matrix")])
    x, (a, b) = weights["x"], rng.choice(128, 2, replace=False)
    x[...] = rng.normal(size=x.shape)
    seen = {weights.checksum()}
    for place, value in [
        (np.s_[[a, b]], lambda: x[[b, a]]),
        (np.s_[:, [a, b]], lambda: -x[:, [a, b]]),
        (np.s_[-a, b], lambda: np.nextafter(x[-a, b], np.float32(9))),
    ]:
        x[place] = value()
        seen.add(weights.checksum())
    assert len(seen) == 4


def test_no_dot_product_is_longer_than_blas_can_count(monkeypatch):
    dot = torch.Tensor.__matmul__

    def limited(left, right):
        assert left.ndim > 1 or len(left) <= 50
        return dot(left, right)

    def train():
        model, weights, batch = random_case(0)
        with ThreadPool(1) as pool:
            config = RunConfig(steps=1, batch=1, lr=0.1, clip=1e-7, optimizer="adamw")
            Trainer(model, weights, config, Torch, pool).step([batch], 0, 1.0)
        return weights.flat

    expected = train()
    monkeypatch.setattr(arrays, "DOT_LENGTH", 50)
    monkeypatch.setattr(torch.Tensor, "__matmul__", limited)
    assert_allclose(train(), expected, atol=1e-12)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory."),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB, max allowed: 9.07 GB)."),
    ],
)
def test_a_full_gpu_gives_a_message(error):
    with pytest.raises(byhand.ByhandError, match="GPU ran out of memory"), system_errors_named():
        raise error


@pytest.mark.parametrize("engine", ["plain", "fast", "torch"])
def test_assigning_to_a_weight_changes_what_the_model_computes(trained, engine):
    model = byhand.load(trained, engine)
    batch = model.batch(["The cook finds the map"])
    before, gradients = model.gradients(batch)
    for name in gradients:
        model.weights[name] -= 1e-3 * gradients[name]
    fall = 1e-3 * float(gradients.flat @ gradients.flat)
    assert before - model.loss(batch) == pytest.approx(fall, rel=0.2)
    model.weights["embedding.weight"] = 0
    assert model.loss(batch) == pytest.approx(np.log(model.config.vocabulary))
    with pytest.raises(byhand.ByhandError, match="its new value is"):
        model.weights["embedding.weight"] = np.zeros(3)
    with pytest.raises(byhand.ByhandError, match="int8"):
        byhand.load(trained, precision="int8").weights["embedding.weight"] = 0
