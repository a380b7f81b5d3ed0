import numpy as np
import pytest
from cases import random_case, read, seeds
from hypothesis import given
from numpy.testing import assert_allclose

from byhand.arrays import Tokens
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.generation.beam import Search
from byhand.generation.decoder import Decoder


@pytest.mark.parametrize(
    ("engine", "dtype", "error"), [(Plain, "f8", 1e-9), (Fast, "f4", 2e-3), (Torch, "f8", 1e-9)]
)
@given(seeds)
def test_cached_logits_equal_uncached_for_prompts_of_unequal_length(engine, dtype, error, seed):
    model, weights, batch = random_case(seed, large=True)
    ops, rng, config = engine(weights.copy(dtype)), np.random.default_rng(seed), model.config
    count = len(batch.inputs.sequences)
    encoded, decoder = model.encode(ops, batch.source), Decoder(model, ops, count, batch.source)
    texts = [[] for _ in range(count)]
    for most in (config.context - 8, 1, 1, 1, 1, 1, 3):
        new = [list(rng.integers(config.vocabulary, size=rng.integers(most) + 1)) for _ in texts]
        texts = [text + more for text, more in zip(texts, new, strict=True)]
        cached = read(decoder, new)
        whole = ops.array(model.logits(ops, Tokens.pack(texts), encoded))
        assert_allclose(cached, whole[np.cumsum(list(map(len, texts))) - 1], error, error)


@pytest.mark.parametrize("engine", [Plain, Fast, Torch])
def test_a_beam_outgrows_its_first_tables(engine):
    model, weights, _ = random_case(5, encoder_layers=0, layers=1, context=300)
    ops = engine(weights.copy("f4"))
    ((best, *_),) = Search(3).run(model, ops, Tokens.pack([[1] * 250]), start=0, end=-1)
    logits = Plain(weights).array(
        model.logits(Plain(weights), Tokens.pack([[1] * 250 + best.ids[:-1]]))
    )[249:]
    log_probs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    assert best.log_probability == pytest.approx(log_probs[range(51), best.ids].sum(), abs=1e-3)


def test_a_replay_follows_a_short_sequence_to_the_end_of_the_context():
    model, weights, _ = random_case(0, encoder_layers=0, layers=1, context=400, positions="rotary")
    prompts = Tokens.pack([[1] * 390, [2] * 200])
    fast, plain = (
        [best.ids for (best,) in Search(1).run(model, ops, prompts, start=0, end=-1)]
        for ops in (Fast(weights.copy("f4")), Plain(weights))
    )
    assert fast == plain
