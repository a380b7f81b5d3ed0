"""Each gradient is taken apart into what came in, the step's own derivative, and their product."""

import numpy as np
import pytest
from cases import random_model

import byhand
from byhand.explain.trace.chain import chain_of
from byhand.explain.trace.recompute import compute


def slope(forward, source, cell, result, place):
    """∂ result[place] / ∂ source[cell] by central differences, through `result`'s own op alone."""
    between = forward[forward.index(source) + 1 : forward.index(result) + 1]
    if result.kind == "cross_entropy":
        own = between
    else:
        op = result.kind.partition(".")[0]
        own = [x for x in between if x.kind.partition(".")[0] == op and x.scope == result.scope]
        own = [x for x in own if x is result or "." in x.kind]
    found = []
    for nudge in (1e-6, -1e-6):
        values = {x: x.value for x in forward} | {source: source.copy()}
        values[source][cell] += nudge
        for step in own:
            values[step] = compute(step, values)
        found.append(values[result][place])
    return (found[0] - found[1]) / 2e-6


@pytest.mark.parametrize("seed", range(6))
def test_own_derivatives_are_the_slopes_of_the_forward_pass(seed):
    activation = ["relu", "relu2", "gelu", "silu"][seed % 4]
    model, text, target = random_model(seed, layers=1, activation=activation)
    record, rng = model.explain(text, target, backward=True).record, np.random.default_rng(seed)
    forward = [step for step in record.steps.values() if step.phase == "forward"]
    gradients = {(x.derivative, x.path[-1]): x for x in record.steps.values() if x.derivative}
    compared = 0
    for step in gradients.values():
        cell = tuple(map(int, rng.integers(step.shape)))
        chain = chain_of(step, *cell, most=1000)
        assert sum(x.product for x in chain.terms) == pytest.approx(step.value[cell], 1e-9, 1e-12)
        for term in chain.terms[:3]:
            if term.step and term.step.via:  # where paths meet
                assert term.local == 1
                continue
            result = term.step.subject if term.step else record["loss"]
            expected = slope(forward, step.subject, cell, result, (term.row, term.column))
            assert term.local == pytest.approx(expected, 1e-4, 1e-6), step.name
            compared += 1
    assert compared > 40


def test_a_long_sum_lists_its_largest_terms_and_the_rest():
    step = (
        byhand.load("tinyllm").explain(backward=True).step("grad.decoder.0.feed_forward.residual")
    )
    chain, incoming = chain_of(step, 1, 2), np.abs(step.incoming[0].value[1])
    assert (len(chain.terms), chain.more) == (4, 13)
    assert incoming.argmax() in [term.column for term in chain.terms]
    assert chain.rest == pytest.approx(
        sum(x.product for x in chain_of(step, 1, 2, 17).terms) - sum(x.product for x in chain.terms)
    )
    assert [row[0] for row in chain.grid()[-2:]] == ["13 more", "total"]


def sentences(trace):
    return {x.name: " ".join([x.about, *(x.chain_rule or ())]) for x in trace.steps}


def test_every_gradient_names_the_chain_rule_and_has_sentences_of_its_own():
    for seed in range(4):
        model, text, target = random_model(seed, layers=1)
        for step in model.explain(text, target, backward=True).record.steps.values():
            is_gradient = step.kind == "gradient" or ".grad." in step.kind
            assert bool(step.chain_rule) == is_gradient
            if is_gradient:
                assert "chain rule" in step.chain_rule.product
                assert not step.chain_rule.local.startswith("How fast")  # the default


def test_it_speaks_only_of_what_is_there():
    said = sentences(byhand.load("dog-1layer").explain(backward=True))
    assert {name for name, text in said.items() if "mask" in text} == {
        f"grad.decoder.0.attention.head{head}.scaled" for head in (0, 1)
    }
    assert not any(x in " ".join(said.values()) for x in ("share these", "padding", "no label"))

    said = sentences(byhand.load("tinyllm").explain("2 + 2", backward=True))
    assert "no label" in said["grad.logits"] and "bias" not in " ".join(said.values())

    model, text, target = random_model(
        0, layers=1, heads=2, kv_heads=1, width=8, positions="learned", qk_norm=False
    )
    said = sentences(model.explain(text, target, backward=True))
    assert "the 2 heads that share" in said["grad.decoder.0.attention.keys"]
    assert "that share" not in said["grad.decoder.0.attention.queries"]


def test_it_speaks_of_no_part_that_is_left_out():
    missing = {"positions": "none", "norm": "none", "feed_forward": 0, "scale_scores": False}
    model = byhand.create(["abc"], width=4, heads=1, layers=1, scale_embedding=True, **missing)
    said = " ".join(sentences(model.explain("ab", backward=True)).values())
    for words in ("positional", "√d", "side by side", "norm", "feed-forward", "bias"):
        assert words not in said
