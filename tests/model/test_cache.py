import random

import numpy as np
import pytest
from cases import random_case, random_config, random_weights, read, seeds
from hypothesis import given
from numpy.testing import assert_allclose
from own_blocks import BLOCKS

from byhand.arrays import Tokens
from byhand.engines.fast import Fast
from byhand.engines.hooks import Hooks
from byhand.engines.plain import Plain
from byhand.engines.pytorch import Torch
from byhand.generation import decoder as decoding
from byhand.generation.beam import Search
from byhand.generation.decoder import Decoder
from byhand.model.transformer import Transformer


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


class UsedMemory(Fast):
    """The fast engine does not clear a new table, so it may hold anything."""

    def zeros(self, name, rows, like):
        table = super().zeros(name, rows, like)
        table.value[:] = np.nan
        return table


def test_hooks_read_no_row_of_the_cache_before_it_is_written():
    """A lone token is read last, so the first slot is still empty while the others are read."""
    model, weights, _ = random_case(1, True, encoder_layers=0)
    hooks, rows = Hooks(replace={"*.head0.weights": lambda x: x}), [[1], [1, 2, 3], [1, 2]]
    found = read(Decoder(model, UsedMemory(weights.copy("f4")), 3, hooks=hooks), rows)
    whole = model.logits(Plain(weights), Tokens.pack(rows)).value
    assert_allclose(found, whole[[0, 3, 5]], 2e-3, 2e-3)


REPLACEMENTS = [
    {"*.0.attention.head0": 0},
    {"*.attention.head1.weights": lambda x: x / 2},
    {"*.keys": lambda x: -x, "*.values.weight": lambda x: 2 * x},
]


@pytest.mark.parametrize("seed", range(60))
def test_any_series_of_operations_gives_the_logits_of_whole_passes(seed, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(decoding, "CHUNK", draw.choice([6, 512]))
    config = random_config(seed, True, context=draw.choice([9, 40]), sliding_window=seed % 4 * 2)
    model = Transformer(config, draw.choice([None, draw.choice([*BLOCKS.values()])]))
    weights, engine = random_weights(model, seed), draw.choice([Plain, Torch, *[UsedMemory] * 3])
    replace = draw.choice([{}, draw.choice(REPLACEMENTS)])

    def some_ids(most, vocabulary=config.vocabulary):
        return draw.choices(range(vocabulary), k=draw.choice([1, draw.randint(1, most)]))

    def new_decoder(sources):
        ops = engine(weights.copy("f4" if engine is UsedMemory else "f8"))
        hooks, length = Hooks(replace=replace) if replace else None, draw.choice([0, 5])
        return Decoder(model, ops, len(sources), Tokens.pack(sources), length, hooks)

    def expected(text, source):
        ops = Plain(weights)
        with ops.hooked(Hooks(replace=replace)):
            encoded = model.encode(ops, Tokens.pack([source]))
            return model.logits(ops, Tokens.pack([text]), encoded).value[-1]

    sources = [some_ids(9, 5) for _ in range(draw.randint(1, 4))]
    decoder, texts = new_decoder(sources), [[] for _ in sources]
    operations = 6 * ["step"] + 2 * ["append", "fork", "truncate"] + ["take over"]
    for operation in ["append", *draw.choices(operations, k=16)]:
        if operation == "fork":
            which = draw.choices(range(len(texts)), k=draw.randint(1, 4))
            texts, sources = [texts[n] for n in which], [sources[n] for n in which]
            decoder.fork(which)
        elif operation == "truncate":
            lengths = [draw.randint(0, len(text) + 1) for text in texts]
            texts = [text[:length] for text, length in zip(texts, lengths, strict=True)]
            decoder.truncate(lengths)
        elif operation == "take over":
            earlier, decoder = decoder, new_decoder(sources)
            decoder.take_over(earlier)
        else:
            rows = [some_ids(1 if operation == "step" else 14) for _ in texts]
            found = read(decoder, rows)
            for n, row in enumerate(rows):
                texts[n] = texts[n] + row
                if len(texts[n]) > config.context:  # at least three quarters of it stay
                    assert config.context >= len(decoder.ids(n)) >= 0.75 * config.context
                    texts[n] = texts[n][-len(decoder.ids(n)) :]
            assert_allclose(found, list(map(expected, texts, sources)), 2e-3, 2e-3)
        assert list(map(decoder.ids, range(len(decoder)))) == texts
