import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from cases import random_model, random_weights
from numpy.testing import assert_allclose, assert_array_equal
from own_blocks import OneForAll

import byhand
from byhand import ByhandError
from byhand.explain.patching import passes
from byhand.model.layers import Attention
from byhand.model.transformer import Block, Residual, Transformer

CLEAN, CORRUPTED = [0, 2, 3, 4, 2], [0, 2, 4, 4, 3]


def one_by_one(model, table, right, wrong, clean=CLEAN, corrupted=CORRUPTED, translation=(0,)):
    """The table, by a whole pass for each cell."""

    def reading(ids):
        return (translation, ids) if model.translates else (ids, None)

    text, source = reading(clean)
    steps = model.activations(text, "*", source=source)
    outputs = [x for x in steps if x.endswith(("feed_forward.residual", "feed_forward.norm"))]
    expected = np.full(table.values.shape, np.nan)
    for row, column in np.argwhere(~np.isnan(table.values)):
        name, rows = f"{table.name(row, column)}.output", slice(None)
        if table.over == "positions":  # a block's input is the step before its first
            before = list(steps)[: [x.startswith(table.rows[row]) for x in steps].index(True)]
            name, rows = [x for x in before if "positions" not in x][-1], column
            assert not row or name in outputs

        def edit(x, name=name, rows=rows):
            x[rows] = steps[name][rows]
            return x

        logits = model.logits(*reading(corrupted), replace={name: edit})[-1]
        expected[row, column] = logits[right] - logits[wrong]
    return expected


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("over", ["heads", "layers", "positions"])
def test_any_architecture_gives_the_table_of_whole_passes(seed, over, monkeypatch):
    monkeypatch.setattr(passes, "BATCH_TOKENS", [1024, 12][seed % 2])
    saved = random_model(seed, encoder_layers=2 * (seed > 5), layers=1 + seed % 3)[0].saved
    model = byhand.Model(saved, "random", ["fast", "plain"][seed % 4 == 3])
    table = model.patch(CLEAN, CORRUPTED, 5, 6, over)
    assert_allclose(table.values, one_by_one(model, table, 5, 6), atol=2e-4)
    assert np.isnan(table.values).sum() == 2 * (model.translates and over == "layers")
    if over == "positions" and not model.translates:
        assert_array_equal(table.values[:, :2], table.corrupted)


class Remembering(Block):
    """It has a number of heads of its own, and each layer reads the first one's input."""

    def __init__(self, name, config, cross):
        super().__init__(name, config, cross)
        if name.endswith("1"):
            own = replace(config, heads=1, kv_heads=1)
            self.attention = Residual(Attention(f"{name}.attention", own), config)

    def __call__(self, ops, x, context, cross):
        first = vars(context).setdefault("first", x)
        x = super().__call__(ops, x, context, cross)
        return ops.add(f"{self.name}.remembered", x, first)


def test_a_block_of_the_users_own_is_run_whole():
    saved = random_model(0, encoder_layers=0, layers=2, positions="learned")[0].saved
    saved.block = Remembering
    saved.weights = random_weights(Transformer(saved.config, Remembering), 0)
    model = byhand.Model(saved, "own", "fast")
    table = model.patch(CLEAN, CORRUPTED, 5, 6)
    assert np.isnan(table.values).tolist()[1] == [False] + [True] * (saved.config.heads - 1)
    assert_allclose(table.values, one_by_one(model, table, 5, 6), atol=2e-4)
    assert json.loads(json.dumps(table.as_json(), allow_nan=False))["values"][1][1] is None


def test_answers_are_compared_at_the_first_token_that_differs(adder):
    model = byhand.load("dog")
    table = model.patch("the dog ran", "the ran ran", "Der Hund rannte", "Der schnell")
    assert (table.right, table.wrong) == ("Hund", "schnell")
    assert table.rows[1:4:2] == ["encoder.1.attention", "decoder.0.cross_attention"]
    expected = one_by_one(model, table, 2, 4, [0, 1, 2], [0, 2, 2], [0, 1])
    assert_allclose(table.values, expected, atol=1e-5)

    table = byhand.load(adder).patch("21+34", "51+34", "55", "85", "positions")  # units first
    assert "".join(table.columns[1:]) == "21+34=5" and (table.right, table.wrong) == ("5", "8")
    assert table.clean > 1 and table.corrupted < -1
    assert table.recovered[0].round(3).tolist() == [0, 1, 0, 0, 0, 0, 0, 0]


def test_answers_that_are_left_out_are_the_models_own():
    model = random_model(3, encoder_layers=0)[0]
    first, second = np.argsort(-model.logits(CLEAN)[-1])[:2].tolist()
    table = model.patch(CLEAN, CLEAN)
    assert [table.right, table.wrong] == list(map(model.tokenizer.label, (first, second)))
    assert model.patch(CLEAN, CORRUPTED, wrong=first).right == table.wrong
    assert not table.changes.any() and np.isnan(table.recovered).all()


def test_the_table_is_shown_with_its_tokens_as_text(cli):
    model = byhand.create(["<b>&\x1b x"], layers=2, width=8, heads=2)
    model.weights.flat[:] = random_weights(model.transformer, 0).flat
    table = model.patch("<b>\x1b", "<x>\x1b", "&", "<", "positions")
    page, text = table._repr_html_(), table.text(80, colour=True)
    assert "logit(&amp;) − logit(&lt;)" in page and "<bdi>&gt;</bdi>" in page
    assert "\\x1b" in repr(table) and "\x1b" not in repr(table) + page and "48;5;" in text
    name, change = table.top(1)[0]
    assert abs(change) == np.abs(table.values - table.corrupted).max() and name in repr(table)

    arguments = "patch", "tinyllm", "2 + 2 =", "2 + 3 =", "4", "5"
    expected = byhand.load("tinyllm").patch(*arguments[2:], over="layers")
    found = json.loads(cli(*arguments, "--over", "layers", "--json").out)
    assert found["columns"] == ["attention", "feed_forward"]
    assert_allclose(found["values"], expected.values)
    assert "logit(4) − logit(5)" in cli(*arguments).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("2 + 2 =", "2 + 2", "4", "5"), "has 5 tokens and the corrupted one 4:\n  <bos> 2 \\+"),
        (("2", "3", "4 5", "5"), "is 2 tokens: 4 5. .* give only ' ?4'"),
        (("2", "3", "4", "4"), "must differ"),
        (("2", "3", "4", "4 5"), "must differ"),
        (("2", "3", 4.0, 5), "one token's id"),
        (("2", "3", 4, 17), "17 is not one"),
        (([], [], 4, 5), "1 to 64 tokens"),
        (([1] * 65, [2] * 65, 4, 5), "1 to 64 tokens"),
        (("2", "3", "4", "5", "neurons"), "heads, layers or positions"),
    ],
)
def test_what_cannot_be_patched_is_refused(arguments, message):
    with pytest.raises(ByhandError, match=message):
        byhand.load("tinyllm").patch(*arguments)


def test_threads_agree_and_memory_stays_flat():
    saved = random_model(1, encoder_layers=0, layers=2)[0].saved
    model = byhand.Model(saved, "random", "fast")

    def work(n):
        ids = [0, 2 + n % 3, 3, 4, 2]
        weights = model.activations(ids, "*.weights", replace={f"*.0.*.head{n % 2}": 0})
        return np.append(model.patch(ids, CORRUPTED, 5, 6).values, [*weights.values()])

    in_turn = list(map(work, range(6)))
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(work, range(12))), in_turn * 2)
    gc.disable()
    tracemalloc.start()
    try:
        sizes = [(work(n), tracemalloc.get_traced_memory()[0])[1] for n in range(30)]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert sizes[-1] - sizes[12] < 40_000


def test_blocks_that_share_their_weights_each_have_a_row_of_positions():
    model = byhand.create(["abc"], block=OneForAll, layers=2, width=8)
    for weight in model.weights.values():
        weight[...] = np.random.default_rng(0).normal(size=weight.shape)
    table = model.patch("abc", "acc", "a", "b", over="positions")
    assert table.rows == ["decoder.0", "decoder.1"]
    # At the first layer, the one token that differs is the whole difference.
    assert table.values[0, -2] == pytest.approx(table.clean, abs=1e-4)
    assert table.values[1, -2] != pytest.approx(table.clean, abs=1e-4)
