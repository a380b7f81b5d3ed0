import os
import subprocess
import sys
from itertools import product
from typing import ClassVar

import numpy as np
import pytest
from cases import differentiate, random_batch, random_case, seeds
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from byhand.arrays import Parameter, Sequences, Weights, bfloat16
from byhand.engines.engine import DropoutState
from byhand.engines.fast import Fast
from byhand.engines.fast.int8 import quantised
from byhand.engines.fast.matrix import TUNED
from byhand.engines.fast.workers import Workers
from byhand.engines.hooks import Hooks
from byhand.engines.loading import load_engine
from byhand.engines.ops import AttentionMask
from byhand.engines.plain import Plain
from byhand.runtime.hardware import has_bfloat16

needs_bfloat16 = pytest.mark.skipif(not has_bfloat16(), reason="needs AVX-512 BF16")


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@given(seeds)
def test_a_replay_gives_the_same_bits_as_a_first_pass(seed):
    model, weights, _ = random_case(seed, large=True, context=80)
    weights = weights.copy(np.float32)
    engine, gradient = Fast(weights), weights.zeros()
    for step, lengths in enumerate([[40, 30], [35, 35], [1, 69], [50, 20]]):
        batch = random_batch(model.config, seed + step, lengths)
        loss = engine.differentiate(model.loss, batch, gradient, DropoutState(0.1, step), True)
        first_loss, first = differentiate(Fast(weights), model, batch, 0.1, step)
        assert loss == first_loss
        assert_array_equal(gradient.flat, first.flat)
        weights.flat[:] *= 0.99
    assert any(engine.programs.known.values())


def test_an_op_that_only_the_plain_engine_has_is_never_replayed_stale():
    class Inheriting(Fast):
        kernels: ClassVar = {kind: x for kind, x in Fast.kernels.items() if kind != "scale"}

    model, weights, _ = random_case(0, scale_embedding=True)
    engine = Inheriting(weights.copy(np.float32))
    gradient = engine.weights.zeros()
    for step in range(4):
        batch = random_batch(model.config, step, [3, 3])
        loss = engine.differentiate(model.loss, batch, gradient, DropoutState(), True)
        assert loss == pytest.approx(differentiate(Plain(weights), model, batch)[0], rel=1e-5)


def test_dropout_drops_its_share_and_keeps_the_mean():
    engine = Fast(Weights([]))
    masks = []
    for seed, name in [(1, "a"), (2, "a"), (1, "b")]:
        engine.start(DropoutState(0.25, seed))
        ones = engine.constant("ones", np.ones((500, 200), np.float32))
        masks.append(engine.dropout(name, ones).value.ravel())
        assert (masks[-1] == 0).mean() == pytest.approx(0.25, abs=0.005)
        assert masks[-1].mean() == pytest.approx(1, abs=0.01)
    assert np.abs(np.corrcoef(masks) - np.eye(3)).max() < 0.015


def test_an_id_outside_the_table_is_an_error_and_not_a_wild_read():
    model, weights, batch = random_case(0)
    batch.inputs.ids[0] = 10**9
    with pytest.raises(IndexError):
        model.loss(Fast(weights.copy(np.float32)), batch)


@needs_bfloat16
@given(*[st.sampled_from([1, 7, 32, 45, 257, 385, 800])] * 3, st.booleans(), st.booleans())
def test_bfloat16_products_are_exact_on_small_whole_numbers(rows, inner, columns, flip, flop):
    engine, rng = load_engine("fast", print, "bfloat16")(Weights([])), np.random.default_rng(0)
    left = np.asarray(rng.integers(-9, 9, (rows, inner)), np.float32, "F" if flip else "C")
    right = np.asarray(rng.integers(-9, 9, (inner, columns)), np.float32, "F" if flop else "C")
    engine.start()
    output = np.full((rows, columns), np.nan, np.float32)
    assert_array_equal(engine.matmul(left, right, output), left @ right)


@needs_bfloat16
@given(seeds)
def test_bfloat16_gradients_are_close_and_evaluation_stays_float32(seed):
    model, weights, batch = random_case(seed, large=True, activation="silu")
    engine = load_engine("fast", print, "bfloat16")(weights.copy(np.float32))
    loss, expected = differentiate(Plain(weights), model, batch)
    assert 0 < distance(differentiate(engine, model, batch)[1].flat, expected.flat) < 0.05
    assert model.loss(engine, batch).value.item() == pytest.approx(loss, rel=2e-5)


@needs_bfloat16
@pytest.mark.parametrize("shape", [(2, 64, 64), (1, 40, 150), (3, 150, 40)])
def test_bfloat16_orthogonalisation_is_close(shape):
    matrices = np.random.default_rng(0).normal(size=shape).astype(np.float32) * 1e-4
    engine = load_engine("fast", print, "bfloat16")(Weights([]))
    assert distance(engine.orthogonalise(matrices.copy()), Plain.orthogonalise(matrices)) < 0.03


@pytest.mark.parametrize(
    "processor",
    [
        {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
        pytest.param(
            {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"},
            marks=pytest.mark.skipif(not TUNED, reason="needs AVX2"),
        ),
    ],
    ids=["generic", "avx2"],
)
@pytest.mark.slow
def test_it_compiles_and_agrees_on_another_processor_with_nowhere_to_cache(processor):
    """Narrow vectors, with and without special instructions; a read-only install."""
    script = f"""
import runpy
import numpy as np
from numba.core import caching
def unwritable(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = unwritable
from cases import differentiate, random_case
from byhand.engines.loading import load_engine
from byhand.engines.plain import Plain
from byhand.runtime import compiling
Fast = load_engine("fast", print)
from byhand.engines.fast.simd import LANES
from byhand.engines.fast.matrix import TUNED
assert LANES == 8 and TUNED == {processor["NUMBA_CPU_NAME"] == "haswell"}
runpy.run_path({__file__!r})["test_products_in_training_are_exact_and_write_only_their_output"](
    "float32"
)
for seed in range(12):
    model, weights, batch = random_case(seed, large=True)
    expected = differentiate(Plain(weights), model, batch)[1].flat
    found = differentiate(Fast(weights.copy("f4")), model, batch)[1].flat
    assert np.abs(found - expected).max() < 1e-3 * np.abs(expected).max()
assert compiling.seconds > 0
"""
    environment = os.environ | processor | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert done.stdout.count(b"Compiling") == 1


@given(*[st.sampled_from([1, 3, 8, 33, 48, 300])] * 3, st.booleans(), st.booleans(), st.booleans())
def test_every_kind_of_product_is_exact_on_small_whole_numbers(
    rows, inner, columns, flip, halve, one
):
    engine, rng = Fast(Weights([])), np.random.default_rng(0)
    engine.large, engine.workers = True, Workers(3)
    rows, columns = (1, columns * 7) if one else (rows, columns)
    left = rng.integers(-9, 9, (rows, inner)).astype(np.float32)
    right = np.asarray(rng.integers(-9, 9, (inner, columns)), np.float32, "F" if flip else "C")
    stored = (right.view(np.uint32) >> 16).astype(np.uint16) if halve else right
    output = np.full((rows, columns), np.nan, np.float32)
    assert_array_equal(engine.matmul(left, stored, output), left @ right)


@pytest.mark.parametrize("precision", ["float32", pytest.param("bfloat16", marks=needs_bfloat16)])
def test_products_in_training_are_exact_and_write_only_their_output(precision):
    """The shapes leave every kind of edge, and take several passes over the rows and the terms."""
    engine, rng = load_engine("fast", print, precision)(Weights([])), np.random.default_rng(0)
    engine.start()
    shapes = [(rows, 21, 32 + rows) for rows in range(8, 26)]
    shapes += [(48, 64, 64), (65, 1, 33), (385, 257, 65), (401, 300, 105), (37, 600, 47)]
    shapes += [(3, 1201, 5), (40, 0, 40)]
    for (rows, inner, columns), flip, flop, add in product(shapes, "CF", "CF", [False, True]):
        left = np.asarray(rng.integers(-9, 9, (rows, inner)), np.float32, flip)
        right = np.asarray(rng.integers(-9, 9, (inner, columns)), np.float32, flop)
        for stored in (right, right.astype(bfloat16()))[: 2 if inner else 1]:
            around = rng.integers(-9, 9, (rows + 16, columns)).astype(np.float32)
            expected = around.copy()
            expected[8:-8] = left @ right + add * around[8:-8]
            engine.matmul(left, stored, around[8:-8], add)
            assert_array_equal(around, expected)


@pytest.mark.parametrize("storage", ["bfloat16", "int8"])
@pytest.mark.parametrize("role", ["matrix", "embedding"])
def test_any_op_reads_a_matrix_in_any_format(storage, role):
    rng = np.random.default_rng(0)
    w = Parameter("w", (40, 40), role, trainable=False)
    numbers, inputs = rng.normal(size=(2, 40, 40)).astype(np.float32)
    weights = Weights([w], frozen={"w": numbers.astype(bfloat16())})
    if storage == "int8":
        weights = quantised({w: numbers.__getitem__})

    def results(ops):
        x = ops.constant("x", inputs)
        yield from (ops.linear("a", x, w), ops.linear("b", w, x), ops.unembed("c", x, w))
        yield from (ops.gather("d", w, [39, 0]), ops.add("e", w, x), ops.scale("f", w, 2))
        yield from (ops.activate("g", w, "gelu"), ops.activate("h", w, "tanh"))
        yield ops.rotate("i", w, x)

    exact = Plain(Weights([w], frozen={"w": np.asarray(weights["w"], np.float32)}))
    for found, expected in zip(results(Fast(weights)), results(exact), strict=True):
        assert distance(found.value, expected.value) < (0.02 if storage == "int8" else 1e-5)


@pytest.mark.parametrize("bias", [None, np.float32([[0, -1, -3]]), lambda q, k: np.sin(q - 2 * k)])
def test_hooks_read_the_weights_that_the_attention_kernel_used(bias):
    """Several blocks of queries, a window that skips keys, and heads that are no whole vector."""
    inputs = np.random.default_rng(0).normal(size=(3, 2 * 75, 3 * 10)).astype(np.float32)
    mask = AttentionMask(Sequences([75, 75]), Sequences([75, 75]), True, window=20, bias=bias)
    found = []
    for ops in (Fast(Weights([])), Plain(Weights([]))):
        with ops.hooked(hooks := Hooks(["a.head0.weights", "a.head2.weights"])):
            ops.attend("a", *map(ops.constant, "qkv", inputs), 3, mask)
        found.append(hooks.values)
    assert len(found[0]) == 2
    for name, expected in found[1].items():
        assert_allclose(found[0][name], expected, atol=1e-5)


def test_a_kernel_is_loaded_only_for_the_types_that_are_used():
    script = """
import gc, numpy as np
from byhand.arrays import Weights
from byhand.engines.fast import Fast, jit
ops = Fast(Weights([]))
ops.gather("y", ops.constant("x", np.eye(3)), [1])
print(*(x.name for x in gc.get_objects() if type(x) is jit.Version))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.split() == [b"take_rows_float32"], done.stderr.decode()


def test_more_workers_than_cores_lose_no_part_of_a_product():
    engine, rng = Fast(Weights([])), np.random.default_rng(0)
    engine.large, engine.workers = True, Workers(5)
    matrix = rng.integers(-9, 9, (301, 300)).astype(np.float32)
    for row in rng.integers(-9, 9, (300, 1, 301)).astype(np.float32):
        assert_array_equal(engine.matmul(row, matrix, np.empty((1, 300), np.float32)), row @ matrix)


@given(seeds, st.sampled_from([1, 5, 40, 90]))
def test_the_top_k_tokens_are_those_of_a_sort(seed, count):
    logits = np.random.default_rng(seed).normal(-50, 9, (3, 90)).astype(np.float32)
    order = np.argsort(-logits)[:, :count]
    log_probs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    for engine in (Plain(Weights([])), Fast(Weights([]))):
        tokens, found = engine.top_k(engine.constant("", logits), count)
        assert_array_equal(tokens, order)
        assert_allclose(found, np.take_along_axis(log_probs, order, 1), atol=1e-4)
