import numpy as np
import pytest
from cases import random_case, seeds
from hypothesis import given
from numpy.testing import assert_allclose

from byhand.arrays import Tokens
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.model.cache import Cache


@pytest.mark.parametrize(("engine", "dtype", "error"), [(Plain, "f8", 1e-9), (Fast, "f4", 2e-3)])
@given(seeds)
def test_cached_logits_equal_uncached_for_prompts_of_unequal_length(engine, dtype, error, seed):
    model, weights, batch = random_case(seed, large=True)
    ops, rng, config = engine(weights.copy(dtype)), np.random.default_rng(seed), model.config
    count = len(batch.inputs.sequences)
    memory, cache = model.encode(ops, batch.source), Cache(count)
    texts = [[] for _ in range(count)]
    for most in (config.context - 5, 1, 1, 3):
        new = [list(rng.integers(config.vocabulary, size=rng.integers(most) + 1)) for _ in texts]
        texts = [text + more for text, more in zip(texts, new, strict=True)]
        cached = ops.array(model.logits(ops, Tokens.pack(new), memory, cache))
        whole = ops.array(model.logits(ops, Tokens.pack(texts), memory))
        assert_allclose(cached, whole[np.cumsum(list(map(len, texts))) - 1], error, error)
