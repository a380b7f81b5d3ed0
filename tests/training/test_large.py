"""A large model trains in less memory, to the same result. Here every model counts as large."""

import time
import weakref

import numpy as np
import pytest
from cases import random_batch, random_case
from oracle import Oracle

import byhand
from byhand.engines.engine import DropoutState
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.engines.plain.updates import AdamStep
from byhand.engines.pytorch import Torch
from byhand.run_config import RunConfig
from byhand.runtime.hardware import has_bfloat16
from byhand.runtime.thread_pool import ThreadPool
from byhand.training import gradient_sum
from byhand.training.loop import Observer
from byhand.training.trainer import Trainer


@pytest.fixture(autouse=True)
def all_are_large(monkeypatch):
    for module in ("run_config", "training.loop"):
        monkeypatch.setattr(f"byhand.{module}.LARGE", 0)


def trained(seed, engine, threads, parts=5):
    model, weights, _ = random_case(seed)
    name, weights = engine.__name__.lower(), weights.copy("f4" if engine is Fast else "f8")
    config = RunConfig(
        steps=4, batch=1, lr=0.01, optimizer="adamw", engine=name, threads=threads, accumulate=3
    )
    batches = [random_batch(model.config, n) for n in range(parts)]
    with ThreadPool(threads) as pool:
        trainer = Trainer(model, weights, config, engine, pool)
        losses = [trainer.step(batches, step, 0.0) for step in range(3)]  # the third is a replay
        assert len(trainer.sum.subtotals) == 1
        return losses, trainer.sum.total.in_numpy().flat


def autograd(seed, parts=5):
    """The mean loss of the parts, and the gradient of their summed loss."""
    model, weights, _ = random_case(seed)
    oracle, total = Oracle(model.config, weights), weights.zeros()
    batches = [random_batch(model.config, n) for n in range(parts)]
    loss = sum(oracle.loss(batch) * batch.scored for batch in batches)
    loss.backward()
    for name, parameter in oracle.p.items():
        total[name] = parameter.grad.numpy()
    return loss.item() / sum(batch.scored for batch in batches), total.flat


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
@pytest.mark.parametrize("seed", range(4))
def test_threads_share_one_gradient_and_their_speed_changes_no_bit(seed, engine, monkeypatch):
    (wanted, expected), (_, alone) = autograd(seed), trained(seed, engine, 1)
    add, threads = gradient_sum.Subtotal.add, 1 if engine is Torch else 3

    def slow_first(self, turn, *rest):
        time.sleep(2e-4 * (turn == 0))
        add(self, turn, *rest)

    monkeypatch.setattr(gradient_sum.Subtotal, "add", slow_first)
    losses, shared = trained(seed, engine, threads)
    assert losses == pytest.approx([wanted] * 3, rel=1e-4) and (shared == alone).all()
    assert np.linalg.norm(shared - expected) < 1e-3 * np.linalg.norm(expected)
    few, one = (trained(seed, engine, count, parts=1)[1] for count in (threads, 1))
    assert (few == one).all()


@pytest.mark.parametrize("engine", [Plain, Fast])
def test_the_backward_pass_frees_each_op_and_each_gradient_as_it_goes(engine):
    model, weights, batch = random_case(0, layers=2, encoder_layers=0)
    tape, ops, alive = engine(weights.copy("f4")), [], []

    def loss(tape, batch):
        result = model.loss(tape, batch)
        ops.extend(map(weakref.ref, tape.ops.values()))
        return result

    def receiver(name, grad):
        alive.append(sum(op() is not None for op in ops))
        assert sum(name in weights for name in tape.grads) <= 2  # a tied table, and a bias

    tape.differentiate(loss, batch, receiver, DropoutState())
    assert len(alive) == len(weights) and alive[-1] <= 3 < alive[0]


def test_an_error_in_one_thread_leaves_no_other_waiting(monkeypatch):
    add = gradient_sum.Subtotal.add
    monkeypatch.setattr(
        gradient_sum.Subtotal, "add", lambda self, turn, *x: add(self, turn or 1 / 0, *x)
    )
    with pytest.raises(ZeroDivisionError):
        trained(0, Fast, 3)


@pytest.mark.skipif(not has_bfloat16(), reason="needs AVX-512 BF16")
def test_moments_in_bfloat16_follow_those_in_float64():
    from ml_dtypes import bfloat16

    random = np.random.default_rng(0)
    exact = list(np.zeros((3, 1000)))
    narrow = [np.zeros(1000, kind) for kind in (np.float32, bfloat16, bfloat16)]
    for step in range(1, 400):
        gradient = random.normal(0.3, 1, 1000) * 0.99**step
        settings = AdamStep(1e-3, 0.9, 0.99, 1e-8, step, 0.9999, 0.5)
        Fast.adam(*narrow, gradient.astype(np.float32), settings)
        Plain.adam(*exact, gradient, settings)
    assert np.linalg.norm(narrow[0] - exact[0]) < 0.02 * np.linalg.norm(exact[0])


def test_the_best_weights_wait_in_a_file_and_the_run_resumes_bit_for_bit(book, tmp_path):
    class Stop(Observer):
        def stepped(self, loop):
            assert loop.trainer.optimizer.mean.flat.itemsize == (2 if has_bfloat16() else 4)
            loop.signal = 2 * (loop.progress.step == 7)

    settings = {"steps": 12, "layers": 1, "width": 32, "optimizer": "adamw", "eval_every": 3}
    settings |= {"engine": "fast", "threads": 2, "accumulate": 2, "lines": True, "warmup": 0}
    settings["precision"] = "bfloat16" if has_bfloat16() else "float32"
    whole = byhand.train(book, progress=False, **settings)
    with pytest.raises(byhand.Interrupted) as stopped:
        byhand.train(book, out=tmp_path / "run", progress=Stop(), **settings)
    assert stopped.value.model.info()["training"]["progress"]["best_step"] == 6
    assert (stopped.value.model.weights.flat == byhand.load(tmp_path / "run").weights.flat).all()
    resumed = byhand.train(out=tmp_path / "run", resume=True, progress=False)
    assert whole.saved.metrics[-1]["held_back_loss"] < whole.saved.metrics[0]["held_back_loss"]
    assert (resumed.weights.flat == whole.weights.flat).all()
