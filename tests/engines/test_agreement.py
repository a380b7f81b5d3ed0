import numpy as np
import pytest
from cases import differentiate, random_batch, random_case, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch

LLAMA3 = {"rope_type": "llama3", "rope_original_context": 20, "rope_beta_fast": 4.0}
ROPE_SCALINGS = [{}, LLAMA3 | {"rope_factor": 4.0, "head_size": 6}]


@settings(max_examples=150)
@given(
    seeds, st.booleans(), st.booleans(), st.sampled_from([0.0, 0.3]), st.sampled_from(ROPE_SCALINGS)
)
def test_the_three_engines_agree_on_the_loss_and_every_gradient(seed, large, even, dropout, more):
    model, weights, batch = random_case(seed, large, **more)
    batch = random_batch(model.config, seed, [model.config.context] * 2) if even else batch
    loss, expected = differentiate(Plain(weights), model, batch, dropout, seed)
    for engine, error in [(Fast(weights.copy(np.float32)), 1e-3), (Torch(weights), 1e-9)]:
        found_loss, found = differentiate(engine, model, batch, dropout, seed)
        assert found_loss == pytest.approx(loss, rel=error / 50, abs=error / 1000)
        for name in expected:
            size = np.abs(expected[name]).max() + np.abs(expected.flat).max() / 100 + 1e-3
            assert_allclose(found[name], expected[name], 0, error * size, err_msg=name)
