"""The arithmetic of one cell as text, what an abridged walkthrough keeps, and the votes."""

import re

import numpy as np
import pytest
from cases import random_model, value_of

import byhand
from byhand.explain.render import abridge
from byhand.explain.trace.attribution import attributions, residual_stream


def test_rounding_prints_no_false_line(confident):
    checked = 0
    for name in ("loss.by_position", "grad.logits", "probabilities", "grad.output.weight"):
        for row, column in np.ndindex(*confident.step(name).shape):
            *lines, value = confident.arithmetic(name, row, column).split(" = ")
            for line in lines:
                assert value_of(line) == pytest.approx(value_of(value), 0.006, 0), (line, value)
                checked += 1
    assert checked > 200
    assert re.match(r"−ln\(0\.9999\d+\)", confident.arithmetic("loss.by_position", 4, 0))
    for text in (confident.text(), confident.render("md").decode()):
        assert not re.search(r"[−-]0\.0000(?!\d*[1-9])", text)


def test_a_long_sum_shows_its_largest_terms(wide):
    name = "decoder.0.feed_forward.hidden"
    products = wide["decoder.0.feed_forward.norm"][3] * wide[f"{name}.weight"][:, 5]
    largest = products[np.argsort(-np.abs(products))]
    line = wide.arithmetic(name, 3, 5, decimals=10, terms=5).split(" = ")[1]
    terms = [value_of(term) for term in line.split(" + ")]
    assert terms == pytest.approx([*largest[:4], largest[4:].sum()])


def test_abridging_keeps_the_last_row_and_advises_only_what_works(wide, monkeypatch):
    selection = abridge.Selection.within(wide.steps, 5000, 4)
    (shown,) = [x for x in selection.shown if x.step.name == "probabilities"]
    last = len(wide["probabilities"]) - 1
    assert len(shown.rows) < last == shown.rows[-1]
    assert wide["probabilities"][last].argmax() in shown.columns
    assert "--full" in selection.notice()
    monkeypatch.setattr(abridge, "MOST_CELLS", 5000)
    assert "--full" not in selection.notice()


def test_the_heading_gives_the_real_prediction_and_any_caution():
    dog = byhand.load("dog-1layer")
    assert "Predicted, token by token: <start> Der Hund Hund rannte" in dog.explain().text()
    assert "own output" not in dog.explain().text()
    assert "against the model's own output" in dog.explain("the dog").text(width=200)
    zeroed = dog.explain(replace={"decoder.0.attention.head1": 0}).text()
    assert "Set to 0, as an experiment: decoder.0.attention.head1.output." in zeroed


@pytest.mark.parametrize("seed", range(8))
def test_a_vote_is_what_the_logits_lose_when_only_that_part_is_left_out(seed):
    """Run the engine with one component zeroed, and the others and the norms' divisors held."""
    model, text, target = random_model(seed, layers=2)
    trace = model.explain(text, target)
    stream, row = residual_stream(trace.record), len(trace["logits"]) - 1
    found = attributions(stream, row, 1, 0)
    heads = [x for x in stream.components if x.head is not None]
    assert len(heads) == 2 * model.config.heads * (1 + model.translates)
    divisors = [name for name in trace if name.endswith((".deviation", ".root"))]
    held = {name: trace[name] for name in [*divisors, *(x.step.name for x in stream.components)]}
    for component, vote in list(zip(stream.components, found, strict=True))[::2]:
        silenced = held[component.step.name].copy()
        silenced[:, component.columns] = 0
        logits = model.explain(
            text, trace.record.setup.target, replace=held | {component.step.name: silenced}
        )["logits"]
        lost = (trace["logits"] - logits)[row]
        assert vote == pytest.approx(lost[1] - lost[0], abs=1e-9)
