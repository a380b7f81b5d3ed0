import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from cases import story
from numpy.testing import assert_array_equal

import byhand
from byhand import ByhandError
from byhand.training.loop import Loop
from byhand.ui.comparison import Comparison, Trial, Variant, margin_of

SMALL = {"width": 16, "context": 8, "batch": 4, "engine": "plain", "tokenizer": "char", "steps": 8}
FLAGS = [word for name, x in SMALL.items() for word in (f"--{name}", x)]
BLOCK = """
from byhand.model.transformer import Block

class Own(Block):
    def __call__(self, ops, x, context, cross):
        return super().__call__(ops, x, context, {})
"""


@pytest.fixture(autouse=True)
def steps(monkeypatch):
    """A step takes 0.01 s for each layer, after a minute of compiling. Lists the steps taken."""
    Path("a.txt").write_text(story(200))
    follow, taken = Loop.follow_clock, []

    def timed(loop):
        follow(loop)
        taken.append(loop.progress.step)
        loop.clock.last_step = 60 if taken[-1] == 1 else 0.01 * loop.run.saved.config.layers

    monkeypatch.setattr(Loop, "follow_clock", timed)
    monkeypatch.setattr("byhand.training.loop.take_snapshot", lambda *arguments: None)
    return taken


def compare(variants, **settings):
    return byhand.compare("a.txt", variants=variants, progress=False, **SMALL | settings)


def test_each_figure_is_that_of_a_run_which_train_repeats():
    variants = {"one": {}, "<b>": {"layers": 2}, "bpe": {"tokenizer": "bpe", "vocabulary": 300}}
    found = compare(variants, seeds=[3, 5], out="c")
    assert [(x.steps, x.seconds) for x in found.equal_steps.values()] == [
        (8, pytest.approx(x)) for x in (0.08, 0.16, 0.08)
    ]
    assert [x.steps for x in found.equal_time.values()] == [8, 4, 8] and not found.mistimed
    assert len(list(Path("c").glob("*-seed*"))) == 8

    def losses(folder):
        models = [byhand.load(f"c/{folder.format(seed)}") for seed in (3, 5)]
        return np.array([model.evaluate()["loss_per_char"] for model in models])

    first = losses("one-seed{}")
    for summary, folder in [
        (found.equal_steps["bpe"], "bpe-seed{}"),
        (found.equal_time["<b>"], "b-seed{}-time"),
    ]:
        own = losses(folder)
        expected = own.mean(), own.std(ddof=1), (own - first).mean()
        assert (summary.loss, summary.spread, summary.change) == pytest.approx(expected, abs=1e-5)
    alone = byhand.train("a.txt", layers=2, seed=5, progress=False, **SMALL)
    assert_array_equal(byhand.load("c/b-seed5").weights.flat, alone.weights.flat)
    assert byhand.load("c/b-seed5-time").info()["training"]["recipe"]["decay_to"] == 4
    assert "<b>: layers 1 → 2." in repr(found) and "<b>" not in found._repr_html_()


def test_a_difference_in_speed_within_the_noise_changes_no_steps(monkeypatch):
    times = iter([1.0, 1.25, 1.5, 1.3, 1.4, 2.5, 1.0, 1.0])  # a, b and c take turns
    monkeypatch.setattr("byhand.api.comparing.compare.seconds_of_steps", lambda _: next(times))
    found = compare({"a": {}, "b": {}, "c": {}}, seeds=2)
    assert [x.steps for x in found.equal_time.values()] == [8, 8, 5]


def test_a_variant_keeps_the_size_that_was_chosen_for_the_time(monkeypatch):
    monkeypatch.setattr("byhand.training.clock.Clock.final_steps", lambda _, step, most: 6)
    variants = {"wide": {"width": 8}, "words": {"tokenizer": "word", "vocabulary": 9}}
    settings = {"time": "20s", "engine": "plain", "batch": 2, "progress": False}
    found, plan = (
        byhand.compare("a.txt", variants=variants, seeds=1, **settings),
        byhand.dry_run("a.txt", **settings)["architecture"],
    )
    sizes = [[x.resolved[name] for name in ("width", "layers")] for x in found.variants.values()]
    assert sizes == [[8, plan["layers"]], [plan["width"], plan["layers"]]] != [[8, 1], [32, 1]]
    assert found.steps == 6 and "cannot be compared" in " ".join(found.notes())


def test_a_failure_loses_no_other_variant_and_is_tried_again(cli, refused, steps):
    Path("own.py").write_text(BLOCK.format("x.typo"))
    command = ["compare", "a.txt", *FLAGS, "--out", "c", "--variant", "own: --block own.py"]
    result = cli(*command, "--seeds", 2, "--variant", "--heads 5", "--variant", "--lr 1e30")
    assert result.code == 1 and "At equal time\n" in result.out
    text = " ".join(result.out.split())
    assert "own, seed 0 and 1: own.py, line 6: AttributeError" in text
    assert "--heads 5: The width, 16, is not" in text and "became NaN" in text

    Path("own.py").write_text(BLOCK.format("cross"))
    assert "--resume" in refused(*command)
    steps.clear()
    found = json.loads(cli(*command, "--seeds", 3, "--resume", "--json").out)
    assert len(steps) == 8 * (3 + 1) and found["failures"] == []
    assert found["equal_steps"]["own"]["change"] == found["equal_time"]["own"]["margin"] == 0

    assert "began with steps = 8" in refused(*command, "--steps", 9, "--resume")
    assert "also has own" in refused(*command[:-1], "--gated", "--resume")
    Path("own.py").write_text(BLOCK.format("None"))
    assert "own has changed" in refused(*command, "--resume")
    assert cli(*command, "--seeds", 1, "--overwrite").code == 0
    Path("a.txt").write_text(story(201))
    assert "Has a file changed?" in refused(*command, "--seeds", 2, "--resume")


def test_a_stopped_comparison_goes_on_from_its_step(steps):
    def interrupt(state):
        state._loop.signal = 2 * (len(steps) == 12)

    variants, settings = {"a": {}, "b": {"layers": 2}}, {"seeds": 1, "eval_every": 4}
    with pytest.raises(KeyboardInterrupt) as stop:
        compare(variants, out="c", callbacks=[interrupt], **settings)
    assert list(stop.value.comparison.equal_steps) == ["a"]
    resumed = compare(variants, out="c", resume=True, **settings)
    assert steps == [*range(1, 9)] * 2 + [1, 2, 3, 4]
    assert resumed.equal_time == compare(variants, **settings).equal_time


def test_a_task_from_python_gets_its_accuracy():
    pairs = [(str(n), str(n % 2)) for n in range(60)]
    settings = {"steps": 2, "seeds": 2, "width": 16, "engine": "plain", "progress": False}
    found = byhand.compare(task=pairs, variants={"a": {}, "b": {"gated": True}}, **settings)
    assert not found.failures and "unseen" in repr(found).splitlines()[1]
    with pytest.raises(ByhandError, match="an iterator"):
        byhand.compare(task=iter(pairs), variants={"a": {}})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--variant '--steps 3'", "must be the same for all"),
        ("--variant '--val a.txt'", "must be the same for all"),
        ("--variant --gatd", "No such option"),
        ("--variant 'x: --lr -1'", "x: --lr must be above 0"),
        ("--variant gated", "unexpected extra argument"),
        ("--variant ''", "needs flags"),
        ("--variant --gated --variant --gated", "Two variants"),
        ("--variant --gated --seeds 0", "from 1 to"),
        ("--variant --gated --resume --out c", "holds no comparison"),
        ("--variant --gated --tensorboard", "--tensorboard needs an --out"),
        ("--variant --gated --heads 5 --out c", "not divisible"),
    ],
)
def test_a_mistake_is_refused_before_any_training(refused, steps, flags, message):
    assert message in refused("compare", "a.txt", *FLAGS, *shlex.split(flags))
    assert not steps and not Path("c").exists()


def test_the_interval_is_students_and_unequal_times_earn_no_star():
    for count, t in [(2, 12.706), (3, 4.303), (4, 3.182), (6, 2.571), (31, 2.042)]:
        sample = np.arange(count) ** 2.0
        expected = t * sample.std(ddof=1) / count**0.5
        assert margin_of(sample.tolist()) == pytest.approx(expected, rel=2e-3)
    runs = [
        Trial(name, budget, seed, 10, seconds, loss + seed * seconds / 1000)
        for name, seconds, loss in [("a", 1, 2), ("b", 1.2, 1)]
        for budget in ("steps", "time")
        for seed in (0, 1)
    ]
    found = Comparison({name: Variant(name, {}) for name in "ab"}, runs, [0, 1])
    assert [rows[2][5][-1] for rows in found.tables().values()] == ["*", " "]
    assert "did not come out equal for b" in repr(found)
