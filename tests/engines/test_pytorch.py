import json
import sys
from functools import partial

import numpy as np
import pytest
import torch
from cases import differentiate, random_batch, random_case, random_model, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import byhand
from byhand.engines.engine import DropoutState
from byhand.engines.loading import load_engine
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.run_config import RunConfig
from byhand.runtime.thread_pool import ThreadPool
from byhand.training.trainer import Trainer

GPUS = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
DEVICES = ["cpu", *filter(GPUS.get, GPUS)]


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["muon", "adamw", "adam"])
def test_it_trains_the_model_that_the_plain_engine_trains(book, small, device, optimizer):
    settings = small | {"optimizer": optimizer, "dropout": 0.1, "average": 0.1, "accumulate": 2}
    expected = byhand.train(book, engine="plain", **settings)
    found = byhand.train(book, engine="torch", device=device, out="m", **settings)
    assert distance(found.weights.flat, expected.weights.flat) < 1e-3
    engines = [byhand.load("m", "plain"), byhand.load("m", "torch", device=device)]
    assert len({model.generate("Zoë", temperature=0, max_tokens=40) for model in engines}) == 1
    assert engines[0].evaluate()["loss"] == pytest.approx(engines[1].evaluate()["loss"], 1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_it_translates_as_the_others_do(translator, device):
    sentences = ["3 March 1987", "21 September 2001", "9 May 1975"]
    expected = byhand.load(translator, "plain").translate(sentences)
    assert byhand.load(translator, "torch", device=device).translate(sentences) == expected


@pytest.mark.parametrize("device", [x for x in DEVICES if x != "mps"])
def test_mixed_precision_is_close_and_evaluation_stays_float32(device):
    model, weights, batch = random_case(3, large=True, activation="silu", qk_norm=True)
    engine = load_engine("torch", print, "bfloat16", device)(weights.copy(np.float32))
    loss, expected = differentiate(Plain(weights), model, batch)
    assert 1e-4 < distance(differentiate(engine, model, batch)[1].flat, expected.flat) < 0.05
    assert model.loss(engine, batch).value.item() == pytest.approx(loss, rel=2e-5)


@pytest.mark.parametrize("positions", ["rotary", "learned"])
def test_a_step_compiles_to_one_graph_that_serves_every_batch(monkeypatch, positions):
    graphs, compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **x: compile(f, backend=backend, fullgraph=True, **x)
    )
    model, weights, _ = random_case(1, encoder_layers=0, layers=1, context=6, positions=positions)
    engine = load_engine("torch", print, compile=True)
    engines = [engine(weights), Plain(weights)]
    loss, gradients = model.loss, [x.weights.zeros() for x in engines]
    for step in range(3):
        batch, dropout = (
            random_batch(model.config, step, [5, 5]),
            DropoutState(0.2, step, (step, 0)),
        )
        batch.labels[:step] = -1
        for one, gradient in zip(engines, gradients, strict=True):
            one.differentiate(loss, batch, gradient, dropout, replay=True)
        assert_allclose(gradients[0].in_numpy().flat, gradients[1].flat, atol=1e-9)
    assert len(graphs) == 1


def test_training_goes_on_if_compiling_fails(monkeypatch, book, small, capsys):
    def backend(*_):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    settings = small | {"engine": "torch", "steps": 3, "dropout": 0.1}
    found = byhand.train(book, **settings | {"compile": True, "progress": True})
    assert "goes on without it" in capsys.readouterr().err
    assert_allclose(found.weights.flat, byhand.train(book, **settings).weights.flat)


@settings(max_examples=12)
@given(seeds, st.booleans())
def test_a_step_leaves_nothing_on_the_cpu(seed, even):
    """PyTorch's `meta` device has no numbers, and like a GPU it refuses to mix with the CPU."""
    model, weights, batch = random_case(seed, context=6)
    batch = random_batch(model.config, seed, [4, 4]) if even else batch
    engine = type("Meta", (Torch,), {"device": torch.device("meta")})
    engine.mixed_precision = staticmethod(torch.enable_grad)
    config = RunConfig(
        steps=1, batch=2, lr=0.1, dropout=0.1, average=0.1, accumulate=2, engine="torch"
    )
    with pytest.MonkeyPatch.context() as patch, ThreadPool(1) as pool:
        patch.setattr(torch.Tensor, "item", lambda _: 1.0)
        patch.setattr(torch.Tensor, "__float__", lambda _: 1.0)
        trainer = Trainer(model, weights, config, engine, pool)
        assert trainer.step([batch, batch], 0, 1.0) > 0
    assert {x.flat.device.type for x in (trainer.result, trainer.optimizer.mean)} == {"meta"}


@pytest.mark.parametrize("encoder_layers", [0, 1])
def test_to_torch_is_a_module_that_learns(encoder_layers):
    model, text, target = random_model(2, encoder_layers=encoder_layers)
    module, ids = model.to_torch(), model.encode(target)
    source = model.source(text).ids.tolist() if encoder_layers else None
    assert isinstance(module, torch.nn.Module)
    assert set(module.state_dict()) == set(model.weights)
    expected = model.logits(ids, text if source else None)
    assert_allclose(module(ids, source).detach(), expected, atol=1e-4)
    sources = source and torch.tensor([source] * 2)
    assert_allclose(module([ids[:2], ids], sources)[1].detach(), expected, atol=1e-4)

    batch, losses = torch.tensor([ids, ids]), []
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(80):
        loss = torch.nn.functional.cross_entropy(module(batch[:, :-1], sources).mT, batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 2
    assert_allclose(model.logits(ids, text if source else None), expected)  # it was a copy


def test_a_builtin_and_a_loop_of_ones_own(cli):
    result = cli("train", "tinyllm", "--engine", "torch", "--steps", 5, "--out", "m", "--json")
    assert json.loads(result.out)["steps"] == 5
    models = [byhand.load("m", engine) for engine in ("plain", "torch")]
    for model in models:
        byhand.Optimizer(model).step(model.gradients(model.batch(["2 + 2 = 4"]))[1])
    assert_allclose(models[0].weights.flat, models[1].weights.flat, atol=1e-4)


@pytest.mark.parametrize("device", [name for name in GPUS if not GPUS[name]])
def test_a_missing_device_is_refused_with_what_to_install(refused, book, device):
    assert "nstall" in refused("train", book, "--out", "m", "--device", device)
    assert "nstall" in refused("generate", "tinyllm", "--device", device)
    assert "--engine torch" in refused("eval", "tinyllm", "--device", device, "--engine", "fast")


def test_a_missing_pytorch_is_refused_with_what_to_install(refused, book, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install torch" in refused("train", book, "--out", "m", "--device", "cuda")
    with pytest.raises(byhand.ByhandError, match="pip install torch"):
        byhand.load("tinyllm").to_torch()
