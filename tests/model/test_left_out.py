"""Models with parts left out, on every engine, against PyTorch."""

import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from cases import differentiate, random_batch, random_config, random_weights, read
from numpy.testing import assert_allclose
from oracle import Oracle

from byhand import ByhandError
from byhand.arrays import Tokens
from byhand.engines.fast import Fast
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.generation.decoder import Decoder
from byhand.model.init import initial_weights
from byhand.model.transformer import Transformer

ENGINES = pytest.mark.parametrize("engine", [Plain, Fast, Torch])
SWITCHES = [
    {"positions": "none"},
    {"norm": "none"},
    {"feed_forward": 0},
    {"residual": False},
    {"scale_scores": False},
    {"causal": False, "encoder_layers": 0},
    {"attention_output": False},
]


def configs():
    """Each switch alone, and then several together."""
    for seed in range(12):
        chosen = SWITCHES[seed : seed + 1] or random.Random(seed).sample(SWITCHES, 4)
        yield seed, random_config(seed, **{k: x for switch in chosen for k, x in switch.items()})


@ENGINES
def test_the_loss_and_every_gradient_equal_pytorchs(engine):
    for seed, config in configs():
        model = Transformer(config)
        weights, batch = random_weights(model, seed), random_batch(config, seed)
        oracle = Oracle(config, weights)
        loss, gradient = differentiate(engine(weights.copy(np.float32)), model, batch)
        assert loss == pytest.approx(oracle.loss(batch).item(), rel=1e-4)
        for name, expected in oracle.gradients(batch).items():
            assert_allclose(gradient[name], expected, 2e-3, 2e-4, err_msg=f"{seed} {name}")


@ENGINES
def test_the_kv_cache_gives_the_logits_of_a_whole_pass(engine):
    for seed, config in configs():
        model = Transformer(replace(config, encoder_layers=0, causal=True))
        weights = random_weights(model, seed, np.float32)
        ops, ids = engine(weights), [2, 0, 1]
        decoder = Decoder(model, ops, 1)
        found = [read(decoder, [[id]])[0].copy() for id in ids]
        assert_allclose(found, model.logits(Plain(weights), Tokens.pack([ids])).value, 1e-3, 1e-4)


@ENGINES
@pytest.mark.parametrize(("keys", "causal"), [(0, True), (0, False), (5, False)])
def test_attention_from_given_matrices_equals_pytorchs(engine, keys, causal):
    sizes = {"vocabulary": 3, "source_vocabulary": keys, "value_size": 7, "encoder_layers": 0}
    config = random_config(0, given_qkv=True, output_layer=False, causal=causal, **sizes)
    model = Transformer(config)
    weights = random_weights(model, 0, np.float32)
    heads = config.heads, config.kv_heads, config.kv_heads
    given = [
        torch.tensor(x).unflatten(1, (count, -1)).transpose(0, 1)
        for x, count in zip(weights.values(), heads, strict=True)
    ]
    attend = torch.nn.functional.scaled_dot_product_attention
    expected = attend(*given, is_causal=causal, enable_gqa=True).transpose(0, 1).flatten(1)
    ops = engine(weights)
    assert_allclose(ops.array(model.decoder(ops)), expected, 1e-4, 1e-5)


def test_without_residuals_every_matrix_still_gets_a_first_gradient():
    model = Transformer(random_config(0, residual=False))
    batch = random_batch(model.config, 0, [3, 3])
    _, gradient = differentiate(Plain(initial_weights(model, 0)), model, batch)
    assert all(x.any() for x in gradient.values() if x.ndim == 2)


def test_parts_that_do_not_fit_together_are_refused():
    with pytest.raises(ByhandError, match="what follows them needs the width"):
        random_config(0, attention_output=False, head_size=50)
    with pytest.raises(ByhandError, match="needs its causal mask"):
        random_config(0, causal=False, encoder_layers=1)
