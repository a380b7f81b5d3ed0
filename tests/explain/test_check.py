import json
from pathlib import Path

import numpy as np
import pytest
from cases import random_model, seeds
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import byhand
from byhand.explain.trace.recompute import compute


@np.errstate(all="ignore")
def work(record, decimals, slip=None, carried=True):
    """Do the calculation as a person would: round every step, and go on from what was written."""
    used, written = {}, {}
    for name, step in record.items():
        value = compute(step, used)
        written[name] = used[step] = value if step.source is None else value.round(decimals)
        if slip and name in slip:
            written[name] = slip[name](written[name].copy(), used).round(decimals)
            used[step] = written[name] if carried else used[step]
    return written


def some_of(written, seed, share, keep=()):
    random = np.random.default_rng(seed)
    return {name: x for name, x in written.items() if name in keep or random.random() < share}


@settings(max_examples=40)
@given(seeds, st.sampled_from([3, 4, 6]), st.sampled_from([0.1, 0.5, 1]), st.booleans())
@example(1145530, 4, 0.5, False)  # small weights in full, and p = 0.00033 rounded to 0.0003
def test_honest_rounding_is_never_a_slip(seed, decimals, share, backward):
    model, text, target = random_model(seed, layers=1)
    record = model.explain(text, target, backward=backward).record
    answers = some_of(work(record, decimals), seed, share, ["loss"])
    assert model.check(answers, text=text, target=target, lr=record.settled_setup.lr).slips == []


@settings(max_examples=80)
@given(seeds, st.sampled_from(["sign", "digits", "sum"]), st.booleans(), st.sampled_from([0.6, 1]))
@pytest.mark.slow
def test_a_planted_slip_is_reported_once_carried_or_not(seed, kind, carried, share):
    model, text, target = random_model(seed, layers=1)
    record = model.explain(text, target, backward=seed % 3 == 0).record
    honest, random = work(record, 4), np.random.default_rng(seed)
    computed = [x for x in record.values() if x.source is not None and not x.vocabulary]
    step = random.choice([x for x in computed if not x.name.startswith(("after", "update"))])
    sizes = np.abs(honest[step.name]) * (honest[step.name] > -1e9)
    cell = np.unravel_index(sizes.argmax(), sizes.shape)
    right = honest[step.name][cell]
    whole, digits = f"{right:.4f}".split(".")
    swapped = float(f"{whole}.{digits[1]}{digits[0]}{digits[2:]}")
    wrong = {"sign": -right, "digits": swapped, "sum": right + 0.3713}[kind]
    assume(abs(wrong - right) > 0.05 and abs(right) < 20)

    def slip(value, _):
        value[cell] = wrong
        return value

    written = work(record, 4, {step.name: slip}, carried)
    assume(all(np.isfinite(x).all() and x.max() < 1e4 for x in written.values()))
    answers = some_of(written, seed, share, [step.name])
    (found,) = model.check(answers, text=text, target=target, lr=record.settled_setup.lr).slips
    assert (found.name, np.argwhere(found.wrong).tolist()) == (step.name, [list(cell)])
    assert {"sign": "Wrong sign", "digits": "Swapped digits", "sum": ""}[kind] in found.cause


def test_a_cause_names_the_inner_step_in_which_it_lies():
    model = byhand.load("dog-1layer")
    trace = model.explain()
    answers = {"probabilities": trace["probabilities"], "loss": trace["loss"] / np.log(10)}
    (slip,) = model.check({name: x.round(4) for name, x in answers.items()}).slips
    assert slip.cause == "Wrong logarithm: base 10 and not e, in loss.by_position."


BLOCK = "decoder.0.attention"
METHODS = {
    "Missing scale": ("head0.scaled", lambda get: get("head0.scores"), "head0.weights"),
    "Missing mask": ("head1.masked", lambda get: get("head1.scaled"), "output"),
    "Sample variance": (
        "norm.variance",
        lambda get: get("residual").var(1, ddof=1, keepdims=True),
        "norm",
    ),
    "Transpose": ("output", lambda get: get("heads") @ get("output.weight").T, "residual"),
    f"{BLOCK}.head0.keys is used in place of {BLOCK}.head0.values": (
        "head0.output",
        lambda get: get("head0.weights") @ get("head0.keys"),
        "head0.output",
    ),
}


@pytest.mark.parametrize("cause", METHODS)
@pytest.mark.parametrize("shown", [True, False])
@settings(max_examples=6)
@given(seeds)
def test_a_wrong_method_is_named_even_in_a_step_that_is_not_shown(cause, shown, seed):
    shape = {"width": 8, "heads": 2, "kv_heads": 2, "layers": 1, "attention_bias": False}
    model, text, target = random_model(seed, norm="layer", norm_place="post", **shape)
    record = model.explain(text, target).record
    name, method, later = METHODS[cause]

    def slip(_, used):
        return method(lambda part: used[record[f"{BLOCK}.{part}"]])

    written, names = work(record, 4, {f"{BLOCK}.{name}": slip}), list(record)
    reported = f"{BLOCK}.{name if shown else later}"
    hidden = names[names.index(f"{BLOCK}.{name}") : names.index(reported)]
    answers = {name: value for name, value in written.items() if name not in hidden}
    (found,) = model.check(answers, text=text, target=target).slips
    assert found.name == reported
    assert cause in found.cause


def test_a_matrix_written_on_its_side_is_one_slip():
    model = byhand.load("dog")
    answers = work(model.explain().record, 4)
    for name in ("encoder.0.attention.head0.scores", "decoder.0.attention.head0.keys"):
        (found,) = model.check(answers | {name: answers[name].T}).slips
        assert (found.name, found.cause[:10]) == (name, "Transposed")


def test_toml_takes_flat_lists_tokens_gaps_and_its_own_setup(cli):
    trace = byhand.load("dog").explain("dog ran", "Hund", seed=4)
    masked = trace["decoder.0.attention.head0.masked"].round(3)
    tokens = [trace.record["prediction"].token(id) for id in trace["prediction"].ravel()]
    toml = f"""
    loss = {trace["loss"].item():.2f}
    "loss.by_position" = {trace["loss.by_position"].ravel().round(3).tolist()}
    prediction = {tokens}
    decoder.0.attention.head0.masked = [[{masked[0, 0]}, -inf], ["", "{masked[1, 1]}"]]
    setup = {{ text = "dog ran", target = "Hund", seed = 4 }}
    """
    Path("mine.TOML").write_text(toml.replace("\n", "\r\n"), "utf-8-sig", newline="")
    result = cli("check", "dog", "mine.TOML")
    assert (result.code, result.out.split("\n")[0]) == (0, "Steps right: 3 of 4.")
    assert cli("check", "dog", "mine.TOML", "--seed", 5).code == 1


def test_what_explain_writes_checks_clean_and_only_it_may_be_overwritten(trained, cli, refused):
    for _ in range(2):
        assert not cli("explain", trained, "Zoë sells", "--backward", "--out", "all.json").code
    assert json.loads(cli("check", trained, "all.json", "--json").out)["slips"] == []
    Path("mine.json").write_text('{"loss": 2}')
    assert "would be lost" in refused("explain", "dog", "--out", "mine.json")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.json", "{", "not JSON"),
        ("a.json", "[" * 100_000, "not JSON"),
        ("a.json", "[1]", "map step names"),
        ("a.json", "{}", "No answer"),
        ("a.json", '{"loss": 1, "loss": 2}', "twice"),
        ("a.json", '{"logit": 1}', "Did you mean logits?"),
        ("a.json", '{"logits": [[1, 2]]}', "5 rows of 6"),
        ("a.json", '{"logits": [[1, 2], 3]}', "unequal length"),
        ("a.json", '{"loss": "1,9,8"}', "row 1, column 1: '1,9,8'"),
        ("a.json", '{"loss": NaN}', "not a number"),
        ("a.json", '{"loss": true}', "not a number"),
        ("a.json", '{"loss": [[[1]]]}', "not a number"),
        ("a.json", '{"loss": 1e999}', "not a number"),
        ("a.json", '{"prediction": ["Katze", "", "", "", ""]}', "not a token"),
        ("a.json", '{"steps": [3]}', '"name"'),
        ("a.json", '{"loss": 1, "setup": {"sead": 1}}', "Did you mean seed?"),
        ("a.toml", "loss = ", "not TOML"),
        ("a.xlsx", "text", "not an .xlsx"),
        ("a.csv", "1,2", ".json, .toml, .xlsx or .ods"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_answers_file_gets_a_clear_error(refused, name, content, words):
    Path(name).write_text(content)
    message = refused("check", "dog", name)
    assert name in message
    assert words in message


def test_precision_may_vary_but_does_not_excuse_a_glaring_error():
    model, name = byhand.load("dog-1layer"), "encoder.0.attention.head0.sum"
    trace = model.explain(backward=True)
    masked = trace["decoder.0.attention.head0.masked"].clip(-10_000).round(3)
    right = [
        {name: [5.1739, 5.51, 2.73, 3.15]},
        {"logits": list(trace["logits"].astype(np.float32))},
        {"decoder.0.attention.head0.masked": masked},
        {"loss": 2.42},
        {"loss": 2.57},  # from truncating every term to 2 decimals
    ]
    wrong = [
        {"loss": 2.9},
        {"loss": 2.5712},
        {"loss": 2.0},
        {"grad.decoder.input": np.zeros((5, 4))},
    ]
    assert [model.check(answers).slips for answers in right] == [[]] * 5
    assert [len(model.check(answers).slips) for answers in wrong] == [1] * 4
    assert "arithmetic" in model.check({"loss": 2.0}).slips[0].cause


def test_edited_output_and_a_foreign_key_are_never_overwritten(cli, refused):
    cli("explain", "dog", "--only", "loss", "--out", "a.json")
    Path("a.json").write_text(Path("a.json").read_text().replace("1.98", "1.89"))
    assert "a.json holds work" in refused("explain", "dog", "--out", "a.json")
    Path("b-key.xlsx").write_text("my notes")
    assert "b-key.xlsx holds work" in refused("explain", "dog", "--exercise", "--out", "b.xlsx")
    for _ in range(2):
        assert cli("explain", "dog", "--only", "loss", "--exercise", "--out", "c.xlsx").code == 0
