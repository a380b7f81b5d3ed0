import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import dates, random_model, seeds
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import byhand
from byhand.api.model import Model
from byhand.arrays import Parameter
from byhand.engines.fast import Fast
from byhand.engines.fast.int8 import Int8Matrix, quantised
from byhand.engines.fast.int8.dot import INSTRUCTION_SET
from byhand.engines.fast.replay import Programs
from byhand.engines.fast.workers import Workers


def to_bytes(x):
    """Whole numbers from −127 to 127, and the scale of each row."""
    scale = np.maximum(np.abs(x).max(-1, keepdims=True), 1e-30) / 127
    return np.rint(x / scale), scale


def reference(x, matrix):
    """x @ matrix in the arithmetic that engines/fast/int8/matrix.py states, and what is stored."""
    x, matrix = x.astype(float), matrix.astype(float)
    mean, spread = matrix.mean(1), np.maximum(matrix.std(1), 1e-15)
    q, scale = to_bytes((matrix.T - mean) / spread)
    total = 0
    for start in range(0, len(matrix), 64):
        p, step = to_bytes((x * spread)[:, start : start + 64])
        total += step * (p.astype(int) @ q[:, start : start + 64].T.astype(int))
    return (x @ mean)[:, None] + total * scale.T, (mean + spread * q * scale).T


def engine_for(matrix, role="matrix", threads=1):
    stored = matrix.T if role == "embedding" else matrix
    parameter = Parameter("w", stored.shape, role)
    engine = Fast(quantised({parameter: stored.__getitem__}))
    engine.large, engine.sharing, engine.workers = True, True, Workers(threads)
    op = engine.unembed if role == "embedding" else engine.linear
    return engine, parameter, lambda x: op("y", engine.constant("x", x), parameter).value


def share_unlike(found, expected):
    """A number that lies halfway may be rounded either way, so a few cells may differ."""
    return np.mean(np.abs(found - expected) > 2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("role", ["matrix", "embedding"])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(1, 200, 77), (3, 5, 2), (8, 64, 32), (131, 130, 100), (37, 70, 40), (2, 3, 1)],
)
def test_products_are_those_of_the_stated_arithmetic(rows, inputs, outputs, role):
    rng = np.random.default_rng(rows)
    matrix = (rng.normal(size=(inputs, outputs)) + 3 * rng.normal(size=(inputs, 1))).astype("f4")
    x = rng.standard_t(2, (rows, inputs)).astype("f4")
    engine, parameter, times = engine_for(matrix, role, threads=2)
    expected, stored = reference(x, matrix)
    assert share_unlike(times(x), expected) < 0.04
    assert_allclose(times(x), expected, atol=2e-3 * np.abs(expected).max())
    numbers = np.asarray(engine.weights["w"])
    assert share_unlike(numbers.T if role == "embedding" else numbers, stored) < 1e-3
    if role == "embedding":
        assert_array_equal(engine.gather("e", parameter, [outputs - 1, 0]).value, numbers[[-1, 0]])
    # A row's result does not depend on the rows beside it.
    assert_array_equal(times(x), np.concatenate([times(row[None]) for row in x]))


def test_the_largest_bytes_do_not_overflow():
    signs = np.random.default_rng(0).choice([-1, 1], (128, 8)).astype("f4")
    matrix = np.concatenate([signs, -signs], 1)
    assert_allclose(engine_for(matrix)[2](matrix.T), matrix.T @ matrix, atol=1e-3)


def test_a_replay_is_one_call_that_gives_the_same_bits_and_raises_the_same_errors():
    table = np.random.default_rng(0).normal(size=(70, 40)).astype("f4")
    engine, parameter, _ = engine_for(table, "embedding", threads=2)

    def forward(ids):
        x = engine.gather("x", parameter, ids)
        return engine.unembed("y", engine.multiply("squares", x, x), parameter)

    programs = Programs(1, keys_vary=False)

    def replayed(*ids):
        ids = np.array(ids)
        return programs.run(engine, "key", [ids], lambda: forward(ids)).value.copy()

    for ids in ([1, 2], [39, 0], [7, 7]):
        assert_array_equal(replayed(*ids), forward(np.array(ids)).value)
    assert len(programs.known["key"].calls) == 1
    with pytest.raises(IndexError, match="outside its table"):
        replayed(3, 40)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="for x86")
@pytest.mark.parametrize(
    ("name", "features", "used"),
    [("haswell", "+avx,+avx2,+fma", "avx2"), ("generic", "", "generic")],
)
def test_other_processors_do_the_same_arithmetic(tmp_path, name, features, used):
    if used == "avx2" and INSTRUCTION_SET == "generic":
        pytest.skip("this processor has no AVX2")
    processor = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    environment = os.environ | processor | {"NUMBA_CACHE_DIR": str(tmp_path)}
    script = f"""
import sys, pytest
from byhand.engines.fast.int8.dot import INSTRUCTION_SET
assert INSTRUCTION_SET == {used!r}
sys.exit(pytest.main(["-n0", "-q", "-k", "stated or overflow or replay_is", {__file__!r}]))
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_a_large_input_with_nearly_equal_weights_spoils_nothing():
    """GPT-2's last layer has such inputs."""
    rng = np.random.default_rng(0)
    matrix, x = rng.normal(size=(128, 64)).astype("f4"), rng.normal(size=(9, 128)).astype("f4")
    matrix[5], x[:, 5] = 2 + matrix[5] / 500, 500
    assert np.abs(engine_for(matrix)[2](x) - x @ matrix).max() < 0.6  # of sums of about ±11


def test_zeros_stay_zeros_and_nan_is_noticed():
    assert not engine_for(np.zeros((9, 4), "f4"))[2](np.ones((2, 9))).any()
    times = engine_for(np.eye(4, dtype="f4"))[2]
    assert not times(np.zeros((1, 4))).any()
    assert np.isnan(times(np.array([[1, np.nan, 0, 0]]))).all()
    with pytest.raises(byhand.ByhandError, match="not finite"):
        engine_for(np.full((4, 4), np.inf, "f4"))


@settings(max_examples=15)
@given(seeds)
def test_any_design_is_close_to_the_exact_model(seed):
    exact, text, target = random_model(seed, large=True)
    model = Model(exact.saved.converted(quantised), "int8")
    ids, source = (exact.encode(target), text) if exact.translates else (exact.encode(text), None)
    expected = exact.logits(ids, source)
    error = np.linalg.norm(model.logits(ids, source) - expected) / np.linalg.norm(expected)
    assert 0 < error < 0.15
    batch = exact.batch([text], [target])
    logits = model.logits(batch.inputs.ids, source)
    log_probs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    scored = np.flatnonzero(batch.labels >= 0)
    assert model.loss(batch) == pytest.approx(-log_probs[scored, batch.labels[scored]].mean(), 1e-4)


def test_the_commands_take_it(trained, translator, book, cli):
    def both(*command):
        outputs = (cli(*command, *flags, "--json").out for flags in ([], ["--precision", "int8"]))
        return map(json.loads, outputs)

    exact, int8 = both("eval", trained, book)
    assert 0 < abs(exact["loss"] - int8["loss"]) < 0.02
    exact, int8 = both("generate", trained, "Zoë paints the blue", "--top-k", 1, "--stop", " a")
    assert (
        exact["text"].startswith("Zoë paints the blue door")
        and int8["text"][:24] == exact["text"][:24]
    )
    exact, int8 = both("translate", translator, *(source for source, _ in dates(8, seed=9)))
    assert exact == int8


def test_it_takes_a_byte_a_weight_and_is_replayed(trained, monkeypatch):
    weights = byhand.load(trained, precision="int8").weights
    assert {x.storage for x in weights.parameters if len(x.shape) == 2} == {"int8"}
    engine, _, _ = engine_for(np.ones((512, 512), "f4"))
    assert engine.weights["w"].nbytes < 1.03 * 512**2
    model = byhand.load(trained, precision="int8")
    products, multiply = [], Int8Matrix.multiply
    monkeypatch.setattr(Int8Matrix, "multiply", lambda *x: products.append(1) or multiply(*x))
    counts = []
    for tokens in (6, 12):
        products.clear()
        model.generate("Zoë", max_tokens=tokens, temperature=0)
        counts.append(len(products))
    assert counts[0] == counts[1] > 0  # later tokens run no Python of the ops


def test_hooks_work_on_it(trained):
    exact, model = byhand.load(trained), byhand.load(trained, precision="int8")
    options = {"replace": {"decoder.0.attention.values.weight": lambda x: -x}}
    found, expected = (x.activations("Zoë", "*.heads", **options) for x in (model, exact))
    for name, values in expected.items():
        assert_allclose(found[name], values, atol=0.05 * np.abs(values).max())


def test_what_needs_the_exact_weights_is_refused(trained, refused):
    model = byhand.load(trained, precision="int8")
    calls = [
        lambda: model.gradients(model.batch(["Zoë paints"])),
        lambda: model.explain("Zoë"),
        lambda: model.lesson("sampling"),
        lambda: model.check({}),
        lambda: model.save("copy"),
        lambda: model.export("copy.gguf"),
        lambda: byhand.new(model, out="copy.toml"),
        model.to_torch,
    ]
    for call in calls:
        with pytest.raises(byhand.ByhandError, match="exact weights"):
            call()
    assert not list(Path().iterdir())
    command = "generate", trained, "Zoë", "--precision"
    assert "--engine plain" in refused(*command, "int8", "--engine", "plain")
    assert "--device cuda" in refused(*command, "int8", "--device", "cuda")
    assert "float32 or int8" in refused(*command, "int4")
    assert "GGUF" in refused("export", trained, "folder", "--precision", "int8")


def test_an_adapter_is_merged_before_it_is_rounded(trained):
    Path("new.txt").write_text("The king sells a door.\n" * 99)
    tuned = byhand.train(
        "new.txt", from_model=trained, lora=2, steps=9, lr=0.01, out="run", progress=False
    )
    tuned.save("whole")
    found = [byhand.load(x, precision="int8").logits([5, 6]) for x in ("run", "whole", trained)]
    assert_array_equal(found[0], found[1])
    assert np.abs(found[0] - found[2]).max() > 0.01
