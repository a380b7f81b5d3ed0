import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from cases import random_model, seeds, value_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import Oracle
from rich.cells import cell_len

import byhand
from byhand.arrays import Batch, Tokens
from byhand.engines.plain import Plain
from byhand.explain.trace.notation import LATEX
from byhand.explain.trace.recompute import compute


def batch_in(trace):
    def ids(name):
        return trace[name].ravel().astype(np.int64)

    source = Tokens.pack([ids("encoder.tokens")]) if "encoder.tokens" in trace else None
    return Batch(Tokens.pack([ids("decoder.tokens")]), ids("labels"), source)


@settings(max_examples=40)
@given(seeds, st.sampled_from(["sgd", "adam"]))
def test_gradients_the_update_and_the_loss_after_it_equal_pytorchs(seed, rule):
    model, text, target = random_model(seed)
    trace = model.explain(text, target, backward=True, optimizer=rule, lr=0.02)
    oracle, batch = Oracle(model.config, model.weights), batch_in(trace)
    assert_allclose(trace["logits"], oracle.logits(batch), 1e-9, 1e-11)
    oracle.loss(batch).backward()
    (torch.optim.SGD if rule == "sgd" else torch.optim.Adam)(oracle.p.values(), lr=0.02).step()
    for name, parameter in oracle.p.items():
        assert_allclose(trace[f"grad.{name}"], np.atleast_2d(parameter.grad), 1e-7, 1e-10)
        assert_allclose(trace[f"update.{name}"], np.atleast_2d(parameter.detach()), 0, 1e-7)
    assert trace["after.loss"].item() == pytest.approx(oracle.loss(batch).item(), abs=1e-6)


@settings(max_examples=15)
@given(seeds)
def test_the_gradient_of_each_step_is_the_slope_of_the_loss(seed):
    """Nudge a step, carry that forward by the recorded formulas, and watch the loss."""
    model, text, target = random_model(seed, layers=1)
    record, rng = model.explain(text, target, backward=True).record, np.random.default_rng(seed)
    forward = list(record.values())[: list(record).index("loss") + 1]
    nudgeable = [n for n, step in enumerate(forward) if f"grad.{step.name}" in record]
    for place in rng.choice(nudgeable, 12):
        step, losses = forward[place], []
        direction = rng.normal(size=step.value.shape)
        for nudge in (1e-7, -1e-7):
            values = {x: x.value for x in forward} | {step: step.value + nudge * direction}
            for later in forward[place + 1 :]:
                values[later] = compute(later, values)
            losses.append(values[record["loss"]].item())
        expected = np.sum(record[f"grad.{step.name}"].value * direction)
        assert (losses[0] - losses[1]) / 2e-7 == pytest.approx(expected, 1e-4, 1e-6), step.name


@settings(max_examples=25)
@given(seeds, st.sampled_from([1, 1, 8]))
def test_every_formula_gives_its_value_from_earlier_steps(seed, scale):
    model, text, target = random_model(seed, layers=1)
    model.weights.flat[:] *= scale  # large scores take softmax's other path
    trace = model.explain(text, target, backward=True, optimizer=["sgd", "adam"][seed % 2])
    rng, earlier = np.random.default_rng(seed), {}
    for name, step in trace.record.items():
        size = (
            1e-9 * max([1, *(np.abs(x.value[x.value > -1e29]).max() for x in step.operands)]) ** 2
        )
        assert_allclose(compute(step, earlier), step.value, 1e-9, size, err_msg=name)
        earlier[step] = step.value
        assert step.value.shape == (len(step.rows), len(step.columns))
        assert not step.about.startswith(("A step of", "The chain rule, back")), name
        assert step.equation(LATEX).count("{") == step.equation(LATEX).count("}")
        row, column = map(rng.integers, step.value.shape)
        for line in trace.arithmetic(name, row, column, decimals=17).split(" = "):
            assert value_of(line) == pytest.approx(step.value[row, column], 1e-9, size), name


@pytest.mark.parametrize("name", ["dog", "tinyllm"])
def test_the_arithmetic_in_the_terminal_adds_up_as_printed(name, cli):
    out = cli("explain", name, "--backward").out
    assert max(map(cell_len, out.split("\n"))) <= 80
    blocks = re.findall(r"^  row .*:\n((?:    [= ].*\n)+)", out, re.MULTILINE)
    assert len(blocks) == sum(
        step.source is not None for step in byhand.load(name).explain(backward=True).steps
    )
    for block in blocks:
        *lines, last = (" ".join(line.split()) for line in block.split("= ")[1:])
        for line in (line for line in lines if "largest of" not in line):
            assert value_of(line) == pytest.approx(value_of(last), rel=2e-3, abs=1e-3), block


def test_a_long_sum_is_abridged_and_still_adds_up(wide):
    steps = json.loads(wide.render(".json", decimals=12))["steps"]
    abridged = [step for step in steps if "stands for" in step.get("worked", {}).get("note", "")]
    assert len(abridged) > 10
    for step in abridged:
        value = step["value"][step["worked"]["row"] - 1][step["worked"]["column"] - 1]
        assert value_of(step["worked"]["arithmetic"][0]) == pytest.approx(value, abs=1e-9)
    assert "Abridged" in wide.text()
    assert "Abridged" not in wide.only("head0").text() + wide.only("logits").text(full=True)


def test_the_steps_of_dog_have_their_names_order_and_labels():
    trace = byhand.load("dog-1layer").explain()
    head = "queries keys values scores scaled masked numerators sum weights output".split()  # noqa: SIM905
    both = [f"decoder.0.attention.head{n}.{step}" for n in (0, 1) for step in head]
    assert list(trace.only("decoder.0.attention.head*")) == [*both, "decoder.0.attention.heads"]
    assert list(trace)[:3] == ["encoder.tokens", "source_embedding.weight", "encoder.embedding"]
    assert list(trace)[-4:] == ["probabilities", "prediction", "loss.by_position", "loss"]
    cross = trace.record["decoder.0.cross_attention.head1.weights"]
    assert (cross.rows.labels[1], cross.columns.labels) == ("Der", ["the", "dog", "ran", "fast"])
    assert trace["loss"].item() == pytest.approx(2.4154, abs=5e-5)
    assert trace.arithmetic("encoder.0.attention.head0.scaled", 0, 0) == "0.4398 / √2 = 0.311"


def test_the_adam_update_is_the_first_step_of_training():
    trace = byhand.load("tinyllm").explain("2 + 2 =", "4", backward=True)
    assert trace["decoder.tokens"].ravel().tolist() == [1, 9, 11, 9, 12, 13]
    assert trace["after.loss"] < trace["loss"]
    trace = byhand.load("dog").explain(backward=True, optimizer="adam", lr=0.01)
    trained = byhand.train("dog", steps=1, progress=False)
    assert trace["after.loss"].item() == pytest.approx(
        trained.saved.metrics[1]["corpus_loss"], 1e-3
    )


def test_a_seed_draws_weights_with_two_decimals():
    first, again, other = (byhand.load("dog").explain(seed=n) for n in (1, 1, 2))
    weights = first["decoder.0.attention.keys.weight"]
    assert (weights == weights.round(2)).all()
    assert first["loss"] == again["loss"] != other["loss"]


def test_tokens_stay_text_in_the_terminal_and_in_markdown(awkward):
    from markdown_it import MarkdownIt

    trace = awkward[0].explain(awkward[1]).only("decoder.tokens", "head0.weights")
    assert "\x1b" not in trace.text()
    assert "\\x1b[2J" in trace.text()
    parsed = MarkdownIt("commonmark").enable("table").parse(trace.render(".md").decode())
    inline = [child for token in parsed for child in token.children or ()]
    assert {child.type for child in inline} <= {"text", "code_inline", "softbreak"}
    assert set(trace.record["decoder.tokens"].rows.labels) <= {child.content for child in inline}


def test_one_token_has_a_prediction_and_no_loss(trained, refused):
    trace = byhand.load(trained).explain("A")
    assert list(trace)[-1] == "prediction"
    assert b'"prediction"' in trace.render(".html")
    assert "--target" in refused("explain", trained, "A", "--backward")
    assert "Give the text" in refused("explain", trained)
    assert "1 to 16 tokens" in refused("explain", trained, "The cook sells. " * 9)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--only atention", "Did you mean attention?"),
        ("--out a.docx", ".html or .md"),
        ("--exercise", "--out sheet.xlsx"),
        ("--exercise --out a.html", ".pdf for an exercise"),
        ("--backward --lr -1", "--lr"),
        ("--backward --optimizer muon", "adam or sgd"),
        ("--decimals 0", "--decimals"),
        ("cat", "'cat'"),
    ],
)
def test_mistakes_are_refused(refused, arguments, words):
    assert words in refused("explain", "dog", *arguments.split())
    assert not list(Path().iterdir())


def test_each_plain_op_begins_with_its_arithmetic():
    ops = [x for x in Plain.table.values() if x.__module__.startswith("byhand.engines.plain.")]
    assert len(ops) > 30
    for op in ops:
        members = [name for name in vars(op) if not name.startswith("__")]
        passes = [name for name in ("forward", "backward") if name in members]
        assert members[: len(passes)] == passes, op.__name__
