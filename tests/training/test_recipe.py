"""The induction circuit that a language model starts with, and its growing window."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cases import batch_of, story
from numpy.testing import assert_allclose, assert_array_equal

import byhand
from byhand.arrays import Tokens
from byhand.data.streams import ShuffledStream
from byhand.engines.plain import Plain
from byhand.errors import ByhandError
from byhand.model import induction
from byhand.model.config import Config
from byhand.model.init import initial_weights
from byhand.model.layers import Identity
from byhand.model.transformer import Block, Transformer
from byhand.run_config import RunConfig
from byhand.runtime import hardware, memory
from byhand.training.growing_window import CYCLE, GrowingWindow
from byhand.training.loop import Observer
from byhand.training.optimizer import Optimizer

SHAPE = {"layers": 2, "width": 64, "context": 128, "batch": 2, "vocabulary": 300, "threads": 1}
QUICK = SHAPE | {"steps": 12, "eval_size": 300, "engine": "fast", "progress": False}


def untrained(**changes):
    sizes = {"layers": 2, "width": 128, "heads": 2, "kv_heads": 2, "feed_forward": 64} | changes
    model = Transformer(Config(context=256, vocabulary=500, position_base=1e7, **sizes))
    weights = initial_weights(model, 0)
    induction.install(weights, model.config)
    return model, weights


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"layers": 3, "width": 96},
        {"width": 256, "heads": 4, "kv_heads": 1},
        {"qk_norm": True},
        {"norm": "layer"},
    ],
)
def test_before_any_training_it_copies_what_followed_a_token(changes):
    model, weights = untrained(**changes)
    ids = np.tile(np.random.default_rng(0).permutation(500)[:60], 2)
    logits = model.logits(Plain(weights), Tokens.pack([ids])).value
    logits[np.arange(len(ids)), ids] = -np.inf  # tied embeddings favour the token itself
    right = logits.argmax(1)[:-1] == ids[1:]
    assert right[:59].mean() < 0.05 and right[61:].mean() > 0.5  # one in 500 is chance


@pytest.mark.parametrize("rule", ["adam", "adamw"])
def test_weight_decay_toward_a_prior_is_pytorchs_on_the_difference(rule):
    model, weights = untrained()
    prior, name = induction.as_prior(model), "decoder.1.attention.keys.weight"
    difference = torch.tensor(weights[name] - prior[name], requires_grad=True)
    kind = torch.optim.Adam if rule == "adam" else torch.optim.AdamW
    theirs = kind([difference], lr=0.01, betas=(0.9, 0.99), weight_decay=5)
    config = RunConfig(steps=3, batch=1, optimizer=rule, lr=0.01, weight_decay=5)
    ours, gradient = Optimizer(weights, config, Plain, prior), weights.zeros()
    for step in range(3):
        gradient.flat[:] = np.random.default_rng(step).standard_normal(len(gradient.flat))
        difference.grad = torch.tensor(gradient[name])
        theirs.step()
        ours.update(Plain(weights), 0, gradient, step, 1.0, 1.0)
    assert_allclose(weights[name] - prior[name], difference.detach(), atol=1e-5)


def test_the_windows_grow_and_a_cycle_reads_each_token_once():
    windows = np.arange(2 * CYCLE * 513).reshape(-1, 513)
    config = RunConfig(steps=4 * CYCLE, batch=2, lr=1, decay_from=CYCLE - 1, decay_to=4 * CYCLE + 2)
    for cycle, usual in enumerate([64, 128, 256, 512]):
        whole = ShuffledStream(lambda x: batch_of(windows[x]), len(windows), len(windows), 0)
        stream = GrowingWindow(whole, 512, SimpleNamespace(config=config))
        stream.cursor[-1] = cycle * CYCLE
        parts = [part for _ in range(CYCLE) for part in stream.take(2)]
        assert all(len(part.labels) == 512 for part in parts)
        assert all((part.labels == part.inputs.ids + 1).all() for part in parts)
        lengths = Counter(int(part.inputs.sequences.lengths.max()) for part in parts)
        assert lengths.most_common(1)[0][0] == usual and lengths[512] >= len(parts) / 9
        if cycle == 0:
            read = np.sort(np.concatenate([part.inputs.ids for part in parts]))
            assert_array_equal(read, windows[:, :-1].ravel())


def test_the_learning_rate_falls_to_its_floor():
    config = RunConfig(steps=10, batch=1, lr=1, decay_from=2, decay_to=10, final_lr=0.2)
    assert [config.lr_factor(step) for step in (2, 6, 10)] == pytest.approx([1, 0.6, 0.2])
    assert replace(config, schedule="cosine").lr_factor(10) == pytest.approx(0.2)


def test_a_stopped_run_and_the_printed_flags_give_the_same_weights(book, tmp_path):
    class Stop(Observer):
        def stepped(self, loop):
            loop.signal = 2 * (loop.progress.step == CYCLE + 3)

    settings = QUICK | {"steps": CYCLE + 8}
    whole = byhand.train(book, **settings)
    recipe = whole.info()["training"]["recipe"]
    assert recipe["induction"] and recipe["grow_window"] and recipe["average"]
    with pytest.raises(byhand.Interrupted):
        byhand.train(book, out=tmp_path / "run", **settings | {"progress": Stop()})
    resumed = byhand.train(out=tmp_path / "run", resume=True, progress=False)
    assert_array_equal(resumed.weights.flat, whole.weights.flat)

    timed = byhand.train(book, **QUICK | {"steps": None, "time": 0.8})
    again = byhand.train(progress=False, **timed.info()["training"]["choices"])
    assert_array_equal(again.weights.flat, timed.weights.flat)


def test_the_engines_agree(book):
    settings = QUICK | {"steps": 4, "precision": "float32"}
    plain, *others = (
        byhand.train(book, **settings | {"engine": x}) for x in ("plain", "fast", "torch")
    )
    for other in others:
        assert other.saved.metrics[-1]["held_back_loss"] == pytest.approx(
            plain.saved.metrics[-1]["held_back_loss"], abs=1e-3
        )


def test_it_is_left_out_or_refused_where_it_cannot_work(book, trained, tmp_path):
    class WithoutValues(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            if name == "decoder.2":
                self.attention.sublayer.values = Identity(f"{name}.attention.values")

    for change in (
        {"layers": 1},
        {"heads": 4},
        {"positions": "none"},
        {"position_base": 50},
        {"block": WithoutValues, "layers": 3},
    ):
        model = byhand.train(book, **QUICK | {"steps": 1} | change)
        assert not model.info()["training"]["recipe"]["induction"]
        with pytest.raises(ByhandError, match="--induction needs"):
            byhand.train(book, induction=True, **QUICK | change)
    with pytest.raises(ByhandError, match="--induction does not apply"):
        byhand.train(book, from_model=trained, induction=True, progress=False)
    (tmp_path / "lines.txt").write_text(story(50))
    for change in ({"context": 64}, {"schedule": "constant"}, {"lines": True}):
        with pytest.raises(ByhandError, match="--grow-window needs"):
            byhand.train(tmp_path / "lines.txt", grow_window=True, **QUICK | change)


def test_the_context_is_not_lengthened_beyond_the_window_that_trains_it(tmp_path):
    (book := tmp_path / "long.txt").write_text(story(3000), encoding="utf-8")

    def context(window, steps=900):
        shape = {"layers": 2, "width": 64, "tokenizer": "char"}
        found = byhand.dry_run(book, steps=steps, window=window, **shape)
        return found["architecture"]["context"]

    assert [context(window) for window in (None, 64, 130)] == [256, 64, 130]
    assert context(None, steps=300) == 64  # so short a run gains more from cheap steps


def test_the_memory_check_counts_a_whole_cycle_of_windows(book, monkeypatch):
    needed = []
    monkeypatch.setattr(memory, "require", lambda size, *_: needed.append(size))
    for grows in (False, True):
        byhand.dry_run(book, **SHAPE | {"batch": 1000}, steps=9, grow_window=grows)
    ids_and_labels = 2 * 8 * 1000 * 128
    assert needed[-1] - needed[len(needed) // 2 - 1] >= (CYCLE - 1) * ids_and_labels


def test_a_comparison_gives_the_circuit_to_all_or_to_none(book):
    def starts(**variant):
        variants = {"baseline": {}, "other": variant}
        found = byhand.compare(book, variants=variants, seeds=1, **QUICK | {"steps": 1})
        return [x.resolved["induction"] for x in found.variants.values()]

    assert starts(positions="none") == [False, False]
    assert starts(activation="gelu") == [True, True]
    assert starts(induction=False) == [True, False]


@pytest.mark.parametrize("cores", [2, 4, 8])
def test_long_windows_leave_no_core_idle(cores, monkeypatch, tmp_path):
    letters = np.random.default_rng(0).choice(list("abcdefgh \n"), 600_000)
    (tmp_path / "a.txt").write_text("".join(letters))
    monkeypatch.setattr(hardware, "cores", lambda: cores)
    monkeypatch.setattr(hardware, "matmul_speed", lambda threads: 2e11 * threads)
    plan = byhand.dry_run(tmp_path / "a.txt", time=30, tokenizer="char", progress=False)
    assert plan["architecture"]["context"] >= 256 and f"--threads {cores}" in plan["command"]
