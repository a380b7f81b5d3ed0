import math

import numpy as np
import pytest
import torch
from cases import batch_of, random_batch, random_case
from numpy.testing import assert_allclose, assert_array_equal
from oracle import Oracle

from byhand.data.batches import in_parts
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.engines.plain.updates import NEWTON_SCHULZ, ROUNDS
from byhand.run_config import RunConfig
from byhand.runtime.thread_pool import ThreadPool
from byhand.training.trainer import Trainer

ENGINES = pytest.mark.parametrize(("engine", "dtype"), [(Plain, "f8"), (Fast, "f4")])


def train(model, weights, engine, batches, **settings):
    config = RunConfig(steps=len(batches), batch=1, **settings)
    with ThreadPool(config.threads) as pool:
        trainer = Trainer(model, weights, config, engine, pool)
        return [trainer.step(parts, step, 1.0) for step, parts in enumerate(batches)]


@ENGINES
@pytest.mark.parametrize("optimizer", ["adam", "adamw"])
def test_adam_and_clipping_follow_pytorch(engine, dtype, optimizer):
    model, weights, _ = random_case(5, attention_bias=False)
    oracle, ours = Oracle(model.config, weights), weights.copy(dtype)
    batches = [random_batch(model.config, seed) for seed in range(8)]
    groups = [{"params": [p], "weight_decay": 0.1 * (p.ndim > 1)} for p in oracle.p.values()]
    kind = torch.optim.Adam if optimizer == "adam" else torch.optim.AdamW
    theirs = kind(groups, lr=0.01, betas=(0.9, 0.99))
    for batch in batches:
        theirs.zero_grad()
        oracle.loss(batch).backward()
        assert torch.nn.utils.clip_grad_norm_(oracle.p.values(), 0.2) > 0.2
        theirs.step()
    settings = {"optimizer": optimizer, "lr": 0.01, "weight_decay": 0.1, "clip": 0.2}
    train(model, ours, engine, [[batch] for batch in batches], **settings)
    for name, expected in oracle.p.items():
        assert_allclose(ours[name], expected.detach(), atol=1e-6 if dtype == "f8" else 1e-4)


@ENGINES
def test_muon_follows_its_definition_by_singular_values(engine, dtype):
    model, weights, _ = random_case(2, large=True)
    ours, batches = weights.copy(dtype), [random_batch(model.config, seed) for seed in range(3)]
    velocity = weights.zeros()
    for batch in batches:
        gradients = Oracle(model.config, weights).gradients(batch)
        for name in (p.name for p in weights.parameters if p.role in ("matrix", "projection")):
            velocity[name][...] = 0.9 * velocity[name] + gradients[name]
            u, s, vt = np.linalg.svd(gradients[name] + 0.9 * velocity[name], full_matrices=False)
            s /= np.sum(s**4) ** 0.25
            for _ in range(ROUNDS):
                s = np.dot(NEWTON_SCHULZ, [s, s**3, s**5])
            inputs, outputs = weights[name].shape
            weights[name][...] *= 1 - 0.02 * 0.1
            weights[name][...] -= 0.02 * max(1, outputs / inputs) ** 0.5 * (u * s) @ vt
    settings = {"lr": 0.02, "adam_lr": 0.0, "weight_decay": 0.1, "clip": 0.0}
    train(model, ours, engine, [[batch] for batch in batches], **settings)
    assert_allclose(ours.flat, weights.flat, atol=1e-9 if dtype == "f8" else 1e-4)


@pytest.mark.parametrize(("threads", "accumulate"), [(2, 1), (1, 3), (3, 2), (8, 1)])
def test_threads_and_accumulation_do_not_change_the_result(threads, accumulate):
    model, weights, _ = random_case(4, encoder_layers=0, context=6)
    rng = np.random.default_rng(0)
    steps = [[rng.integers(3, size=rng.integers(2, 8)) for _ in range(7)] for _ in range(4)]
    whole, cut = weights.copy(), weights.copy()
    losses = train(model, whole, Plain, [[batch_of(windows)] for windows in steps], lr=0.02)
    parts = [[batch_of(w[part]) for part in in_parts(7, threads * accumulate)] for w in steps]
    found = train(model, cut, Plain, parts, lr=0.02, threads=threads, accumulate=accumulate)
    assert found == pytest.approx(losses)
    assert_allclose(cut.flat, whole.flat, atol=1e-7)


@ENGINES
def test_a_step_with_a_nan_leaves_the_weights_alone(engine, dtype):
    model, weights, batch = random_case(0)
    weights = weights.copy(dtype)
    weights["decoder.0.feed_forward.hidden.weight"][0, 0] = np.nan
    before = weights.flat.copy()
    with np.errstate(all="ignore"):
        assert math.isnan(train(model, weights, engine, [[batch]], lr=0.1)[0])
    assert_array_equal(weights.flat, before)


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("linear", [0.25, 1, 1, 0.75, 0.5]),
        ("cosine", [0.25, 1, 1, 0.8536, 0.5]),
        ("constant", [0.25, 1, 1, 1, 1]),
        ("inverse-sqrt", [0.25, 1, 2 / 21**0.5, 2 / 41**0.5, 2 / 61**0.5]),
    ],
)
def test_schedules(schedule, factors):
    shape = {"schedule": schedule, "warmup": 4, "decay_from": 20, "decay_to": 100}
    config = RunConfig(steps=100, batch=1, lr=1, **shape)
    assert [config.lr_factor(n) for n in (0, 3, 20, 40, 60)] == pytest.approx(factors, abs=1e-4)


@ENGINES
def test_the_result_is_the_running_average_of_the_weights(engine, dtype):
    model, weights, batch = random_case(1)
    weights, config = (
        weights.copy(dtype),
        RunConfig(steps=6, batch=1, lr=0.05, average=0.5, threads=2),
    )
    history = []
    with ThreadPool(2) as pool:
        trainer = Trainer(model, weights, config, engine, pool)
        for step in range(6):
            trainer.step([batch], step, 1.0)
            history.append(weights.flat.copy())
    # With a share of one half, step n counts in proportion to n.
    assert_allclose(trainer.result.flat, np.average(history, 0, range(1, 7)), atol=1e-5)
