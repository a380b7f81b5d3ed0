import numpy as np
import pytest
from cases import differentiate, random_batch, random_case, seeds
from hypothesis import given, settings
from numpy.testing import assert_allclose
from oracle import Oracle

from byhand.arrays import Batch, Tokens
from byhand.engines.engine import DropoutState
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.training.objective import CrossEntropy, TrainingLoss


def logits_of(engine, model, batch):
    return engine.array(model.logits(engine, batch.inputs, model.encode(engine, batch.source)))


@settings(max_examples=200)
@given(seeds)
def test_logits_loss_and_every_gradient_equal_pytorchs(seed):
    model, weights, batch = random_case(seed)
    oracle = Oracle(model.config, weights)
    assert_allclose(logits_of(Plain(weights), model, batch), oracle.logits(batch), 1e-9, 1e-11)
    loss, gradient = differentiate(Plain(weights), model, batch)
    assert loss == pytest.approx(oracle.loss(batch).item(), rel=1e-10)
    for name, expected in oracle.gradients(batch).items():
        assert_allclose(gradient[name], expected, 1e-7, 1e-10, err_msg=name)


@given(seeds)
def test_every_gradient_equals_finite_differences_with_dropout_on(seed):
    model, weights, batch = random_case(seed)
    engine, rng, nudge = Plain(weights), np.random.default_rng(seed), 1e-7
    _, gradient = differentiate(engine, model, batch, dropout=0.2)

    def loss_at(array, value):
        array[...] = value
        engine.start(DropoutState(0.2))
        return model.loss(engine, batch).value.item()

    for name, array in weights.items():
        start, direction = array.copy(), rng.normal(size=array.shape)
        rise = loss_at(array, start + nudge * direction) - loss_at(array, start - nudge * direction)
        array[...] = start
        expected = np.sum(gradient[name] * direction)
        assert rise / (2 * nudge) == pytest.approx(expected, rel=1e-4, abs=1e-6), name


@given(seeds)
def test_a_sequence_gives_the_same_logits_alone_and_in_a_batch(seed):
    model, weights, batch = random_case(seed)

    def first(tokens):
        return tokens and Tokens.pack([tokens.ids[: tokens.sequences.lengths[0]]])

    alone = logits_of(Plain(weights), model, Batch(first(batch.inputs), None, first(batch.source)))
    assert_allclose(alone, logits_of(Plain(weights), model, batch)[: len(alone)], 1e-9, 1e-11)


@pytest.mark.parametrize("sources", [[[], [1, 2]], [[1], []]])
def test_a_row_with_every_key_masked_is_finite(sources):
    model, weights, _ = random_case(1, encoder_layers=1)
    batch = Batch(Tokens.pack([[0, 1], [2]]), np.array([1, 2, 0]), Tokens.pack(sources))
    loss, gradient = differentiate(Plain(weights), model, batch)
    fast_loss, fast_gradient = differentiate(Fast(weights.copy(np.float32)), model, batch)
    assert np.isfinite([loss, *gradient.flat]).all()
    assert fast_loss == pytest.approx(loss, rel=1e-5)
    assert_allclose(fast_gradient.flat, gradient.flat, atol=1e-4)


def test_scores_too_large_for_exp_still_match_pytorch():
    model, weights, batch = random_case(3, qk_norm=False, norm_place="pre", final_norm=False)
    weights.flat[:] *= 12
    oracle = Oracle(model.config, weights)
    assert np.abs(oracle.logits(batch)).max() > 1000
    loss, _ = differentiate(Plain(weights), model, batch)
    assert loss == pytest.approx(oracle.loss(batch).item())
    assert differentiate(Fast(weights.copy(np.float32)), model, batch)[0] == pytest.approx(
        loss, 1e-3
    )


@pytest.mark.parametrize(("engine", "dtype", "error"), [(Plain, "f8", 1e-9), (Fast, "f4", 1e-4)])
def test_label_smoothing_and_a_loss_in_pieces_equal_pytorchs(engine, dtype, error):
    model, weights, _ = random_case(7, vocabulary=5000, context=200, layers=1)
    batch = random_batch(model.config, 0, [200, 150, 199, 60])
    batch.labels[::7] = -1
    oracle, ops = Oracle(model.config, weights, smoothing=0.1), engine(weights.copy(dtype))
    gradient = ops.weights.zeros()
    summed = TrainingLoss(model, CrossEntropy(smoothing=0.1))
    loss = ops.differentiate(summed, batch, gradient, DropoutState()) / batch.scored
    gradient.flat /= batch.scored
    assert loss == pytest.approx(oracle.loss(batch).item(), rel=error)
    for name, expected in oracle.gradients(batch).items():
        assert_allclose(gradient[name], expected, error, error / 10, err_msg=name)
    if engine is Fast:
        largest = max(len(block) for free in ops.buffers.free.values() for block in free)
        assert largest < 4 * len(batch.labels) * 5000  # never all the logits at once
