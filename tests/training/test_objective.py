"""Objectives of one's own, through the trainer, held to PyTorch's autograd."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import random_batch, random_case, random_weights
from numpy.testing import assert_allclose
from oracle import Oracle, padded
from torch.nn import functional

from byhand.api.blocks import checked_block
from byhand.arrays import IGNORED, Batch, Tokens
from byhand.engines.fast import Fast, softmax
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.errors import ByhandError
from byhand.model.transformer import Transformer
from byhand.run_config import RunConfig
from byhand.runtime.thread_pool import ThreadPool
from byhand.training.objective import CrossEntropy, Objective
from byhand.training.trainer import Trainer

EXPERTS = Path(__file__).parents[2] / "examples/mixture_of_experts.py"
BETA = 0.3


class Weighted(Objective):
    def loss(self, ops, prediction, batch):
        weighted = ops.multiply("weighted", prediction.log_probs(batch.labels), batch.named["w"])
        return ops.scale("loss", ops.sum("sum", weighted, axis=None), -1)

    def count(self, batch):
        return batch.named["w"][batch.labels != IGNORED].sum()

    def expected(self, log_probs, batch):
        weights = torch.tensor(batch.named["w"][:, 0] * (batch.labels != IGNORED))
        return functional.nll_loss(log_probs, labels_of(batch), reduction="none") @ weights


class Preference(Objective):
    """DPO. Each chosen sequence is followed by the rejected one."""

    def loss(self, ops, prediction, batch):
        lengths = batch.inputs.sequences.lengths
        owners, chosen = np.arange(len(lengths)).repeat(lengths), np.arange(0, len(lengths), 2)
        ratios = ops.subtract("ratios", prediction.log_probs(batch.labels), batch.named["before"])
        rewards = ops.scale("rewards", ops.scatter("sums", ratios, owners, len(lengths)), BETA)
        sides = ops.gather("chosen", rewards, chosen), ops.gather("rejected", rewards, chosen + 1)
        chances = ops.activate("chances", ops.subtract("margins", *sides), "sigmoid")
        return ops.scale("loss", ops.sum("sum", ops.activate("logs", chances, "log"), None), -1)

    def count(self, batch):
        return len(batch.inputs.sequences) // 2

    def expected(self, log_probs, batch):
        own = -functional.nll_loss(log_probs, labels_of(batch), reduction="none")
        ratios = own - torch.tensor(batch.named["before"][:, 0])
        sums = padded(ratios, batch.inputs.sequences).sum(1)
        return -functional.logsigmoid(BETA * (sums[0::2] - sums[1::2])).sum()


class Distilled(Objective):
    """Soft targets, over the tokens that a teacher finds most probable."""

    def loss(self, ops, prediction, batch):
        terms = ops.multiply("terms", prediction.log_probs(batch.named["top"]), batch.named["p"])
        return ops.scale("loss", ops.sum("sum", terms, axis=None), -1)

    def expected(self, log_probs, batch):
        top, chances = torch.tensor(batch.named["top"]), torch.tensor(batch.named["p"])
        return -(log_probs.gather(1, top) * chances).sum()


def labels_of(batch):
    return torch.tensor(np.where(batch.labels == IGNORED, -100, batch.labels))


def pairs(config, seed, count, lengths=None):
    """So many pairs of sequences, whose first halves are prompts, with all the named arrays."""
    rng = np.random.default_rng(seed)
    batch = random_batch(config, seed, lengths or list(rng.integers(2, config.context, 2 * count)))
    sequences, rows = batch.inputs.sequences, len(batch.labels)
    batch.labels[sequences.positions < sequences.lengths.repeat(sequences.lengths) // 2] = IGNORED
    named = {
        "w": rng.random((rows, 1)),
        "before": -rng.random((rows, 1)) * (batch.labels != IGNORED)[:, None],
        "top": rng.integers(config.vocabulary, size=(rows, 3)),  # some of them twice
        "p": rng.dirichlet(np.ones(3), rows),
    }
    return replace(batch, named=named)


def cut(batch, pairs_in_parts):
    def tokens(whole, first, stop):
        return whole and Tokens.pack(whole.unpacked()[first:stop])

    parts, edges = [], 2 * np.cumsum([0, *pairs_in_parts])
    starts = [*batch.inputs.sequences.starts, len(batch.labels)]
    for first, stop in pairwise(edges):
        rows = slice(starts[first], starts[stop])
        named = {name: x[rows] for name, x in batch.named.items()}
        inputs, source = tokens(batch.inputs, first, stop), tokens(batch.source, first, stop)
        parts.append(Batch(inputs, batch.labels[rows], source, named))
    return parts


def stepped(model, weights, engine, objective, steps, threads=1):
    """Each step's loss and mean gradient. The weights stay as they are."""
    config = RunConfig(steps=1, batch=1, lr=1, optimizer="adamw", threads=threads)
    weights, found = weights.copy("f4" if engine is Fast else "f8"), []
    with ThreadPool(threads) as pool:
        trainer = Trainer(model, weights, config, engine, pool, objective=objective)
        for parts in steps:
            loss = trainer.step(parts, 0, 0.0)
            count = sum(map(objective.count, parts))
            found.append((loss, trainer.sum.total.in_numpy().flat / count))
    return found


def assert_follows_autograd(found, model, weights, objective, batch):
    oracle, gradient = Oracle(model.config, weights), weights.zeros()
    real = padded(np.ones(len(batch.labels), bool), batch.inputs.sequences)
    log_probs = oracle.padded_logits(batch)[real].log_softmax(1)
    loss = objective.expected(log_probs, batch) / objective.count(batch)
    loss.backward()
    for name in gradient:
        gradient[name] = oracle.p[name].grad.numpy()
    assert found[0] == pytest.approx(loss.item(), rel=1e-4)
    assert np.linalg.norm(found[1] - gradient.flat) < 1e-4 * np.linalg.norm(gradient.flat)


@pytest.mark.parametrize(("engine", "threads"), [(Plain, 2), (Fast, 2), (Torch, 1)])
@pytest.mark.parametrize("objective", [Weighted(), Preference(), Distilled()], ids=type)
@pytest.mark.parametrize(("seed", "parts"), [(0, [5]), (1, [1, 3, 1]), (2, [2, 3])])
def test_an_objective_follows_autograd_however_the_batch_is_cut(
    engine, threads, objective, seed, parts
):
    model, weights, _ = random_case(seed, large=True)
    batch = pairs(model.config, seed, 5)
    (found,) = stepped(model, weights, engine, objective, [cut(batch, parts)], threads)
    assert_follows_autograd(found, model, weights, objective, batch)


@pytest.mark.parametrize("frozen", [[], ["embedding.weight"]])
@pytest.mark.parametrize("skips_prompts", [False, True])
def test_the_fast_engine_holds_a_piece_of_the_logits(monkeypatch, skips_prompts, frozen):
    monkeypatch.setattr(softmax, "PIECE", 1)
    monkeypatch.setattr(softmax, "LARGE_TABLE", 0 if skips_prompts else 1e9)
    model, weights, _ = random_case(0, vocabulary=301, context=80, tied=True)
    batch, weights = pairs(model.config, 0, 8, [79] * 16), weights.freeze(frozen)
    rows = []

    class Watched(Fast):
        def matmul(self, left, right, output, **settings):
            rows.extend([len(output)] if output.shape[1] == 301 else [])
            return super().matmul(left, right, output, **settings)

    config = RunConfig(steps=1, batch=1, lr=1, optimizer="adamw")
    trainer = Trainer(model, weights.copy("f4"), config, Watched, ThreadPool(1), None, Preference())
    found = trainer.step([batch], 0, 0.0), trainer.sum.total.flat / 8
    assert_follows_autograd(found, model, weights, Preference(), batch)
    assert max(rows) <= 256 and sum(rows) == 2 * (batch.scored if skips_prompts else 16 * 79)


class Replayable(Weighted):
    """It uses only ops that have kernels."""

    replayable, calls = True, 0

    def loss(self, ops, prediction, batch):
        self.calls += 1
        weighted = ops.multiply("weighted", prediction.log_probs(batch.labels), batch.named["w"])
        total = ops.scatter("sum", weighted, np.zeros(len(batch.labels), int), 1)
        return ops.scale("loss", total, -1)


class Derived(Replayable):
    pass


@pytest.mark.parametrize(("kind", "calls"), [(Replayable, 2), (Derived, 5)])
def test_only_an_objective_that_says_so_is_replayed_and_with_new_arrays(kind, calls):
    model, weights, _ = random_case(3, context=9)
    batches = [pairs(model.config, seed, 1, [3 + seed, 7]) for seed in range(5)]
    found = stepped(model, weights, Fast, objective := kind(), [[batch] for batch in batches])
    assert objective.calls == calls
    for result, batch in zip(found, batches, strict=True):
        assert_follows_autograd(result, model, weights, objective, batch)


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
def test_auxiliary_losses_stay_means_over_labels_whatever_is_counted(engine):
    class Nothing(Preference):
        def loss(self, ops, prediction, batch):
            return ops.scale("nothing", super().loss(ops, prediction, batch), 0)

    class NoCrossEntropy(CrossEntropy):
        def loss(self, ops, prediction, batch):
            return ops.scale("nothing", super().loss(ops, prediction, batch), 0)

    config = random_case(0, large=True, encoder_layers=0)[0].config
    model = Transformer(config, checked_block(EXPERTS))
    weights, parts = random_weights(model, 0), cut(pairs(config, 0, 3), [1, 2])
    (found,), (wanted,) = (
        stepped(model, weights, engine, x, [parts]) for x in (Nothing(), NoCrossEntropy())
    )
    assert found[0] == pytest.approx(wanted[0], rel=1e-5) and wanted[0] > 0
    assert_allclose(found[1], wanted[1], atol=1e-5 * abs(wanted[1]).max())


def test_a_loss_or_an_array_of_the_wrong_shape_is_refused():
    class Unsummed(Objective):
        def loss(self, ops, prediction, batch):
            return prediction.log_probs(batch.labels)

    model, weights, _ = random_case(0, context=6)
    batch = pairs(model.config, 0, 1)
    with pytest.raises(ByhandError, match=r"Unsummed.loss is .* ops.sum"):
        stepped(model, weights, Plain, Unsummed(), [[batch]])
    with pytest.raises(ByhandError, match="a row for each"):
        replace(batch, named={"w": np.ones(len(batch.labels))})
