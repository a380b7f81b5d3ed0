"""Each lesson gives the numbers of the code that really runs, and of an independent reference."""

import json
import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
from cases import random_model
from numpy.testing import assert_allclose
from own_blocks import BLOCKS

import byhand
from byhand.data import vocabulary
from byhand.explain.lessons.options import TOPICS
from byhand.explain.lessons.sampling import record_of_draw
from byhand.explain.trace.formula import evaluate
from byhand.generation.choices import sampled
from byhand.generation.generate import continuation
from byhand.generation.options import GenerateOptions

TEXT = "the theatre there, the other theme: naïve ones 猫猫 and the rest"


def token(trace, name):
    step = trace.step(name)
    return step.token(step.value.item())


def assert_formulas_give_the_values(trace):
    for step in trace.record.values():
        if step.source is not None:
            found = np.broadcast_to(evaluate(step.whole_formula), step.shape)
            assert_allclose(found, step.value, 1e-9, 1e-12, err_msg=step.name)


@pytest.fixture(scope="module")
def pairs():
    """A model with byte-pair merges, and more tokens than a lesson shows at once."""
    return byhand.create([TEXT] * 3, "bpe", vocabulary=290, width=8, heads=2, layers=1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("kept") / "run"
    byhand.train("tinyllm", out=out, steps=20, keep_checkpoints=True, progress=False)
    return out


def test_a_text_is_cut_as_the_tokenizer_cuts_it(pairs):
    text = "then the  weather\n<eos> 猫 ïve"
    trace = pairs.lesson("bpe", text)
    assert trace["result.tokens"].ravel().tolist() == pairs.tokenizer.encode(text)
    assert [token(trace, f"word1.merge{n}.pair") for n in (1, 2)] == ["h e", "t he"]
    assert trace["word1.merge1.ranks"].min() == 1
    assert_formulas_give_the_values(trace)


@pytest.mark.parametrize("seed", range(20))
def test_the_commonest_pair_is_the_one_that_the_library_merges(seed, pairs):
    rng = random.Random(seed)
    text = "".join(rng.choices("aab  cé", k=60))
    trace = pairs.lesson("bpe", text, learn=8)
    backend = vocabulary.byte_pairs([text], vocabulary.BYTES + 8).backend
    document = json.loads(backend.to_str())
    assert trace["result.tokens"].ravel().tolist() == backend.encode(text).ids
    merges = document["model"]["merges"]
    for rank, pair in enumerate(merges):  # the library itself cuts the text, by the earlier merges
        document["model"]["merges"] = merges[:rank]
        cut = tokenizers.Tokenizer.from_str(json.dumps(document)).encode(text)
        places = pairwise(zip(cut.tokens, cut.word_ids, strict=True))
        counts = Counter((a, b) for (a, one), (b, other) in places if one == other)
        ours = trace[f"merge{rank + 1}.counts"].ravel()
        assert sorted(ours)[::-1] == [count for _, count in counts.most_common(len(ours))]
        assert ours[int(trace[f"merge{rank + 1}.pair"].item())] == counts[tuple(pair)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0},
        {"top_k": 5},
        {"top_p": 0.6},
        {"temperature": 0, "repetition_penalty": 3},
        {"temperature": 0.1, "min_p": 0.3, "repetition_penalty": 1.5},
        {"temperature": 2, "top_k": 40, "top_p": 0.9},
    ],
)
@pytest.mark.parametrize("prompt", ["the other", "the "])
def test_the_draw_is_that_of_generate(pairs, settings, prompt):
    for seed in range(3):
        options = settings | {"seed": seed, "max_tokens": 3}
        trace = pairs.lesson("sampling", prompt, **options)
        drawn = [token(trace, name) for name in trace if name.endswith(".token")]
        chosen = sampled(pairs, prompt, GenerateOptions.of(options))
        labels = trace.step("draw1.all_logits").columns.labels
        assert drawn == [labels[choice.id] for choice in chosen]
    assert_formulas_give_the_values(trace)


def test_a_draw_that_has_been_made_is_worked_out(pairs):
    draws = []
    list(continuation(pairs, "the", GenerateOptions(max_tokens=2, seed=0), draws.append))
    record = record_of_draw(pairs, draws[-1])
    drawn, labels = record["draw.token"], record["draw.all_logits"].columns.labels
    assert drawn.token(drawn.value.item()) == labels[draws[-1].token]


def test_the_probabilities_are_those_of_transformers():
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    model = byhand.load("tinyllm")
    trace = model.lesson("sampling", "2 +", temperature=0.5, top_k=9, top_p=0.7, seed=4)
    scores = torch.tensor(model.logits(model.encode("2 +"))[-1:])
    for warper in (TemperatureLogitsWarper(0.5), TopKLogitsWarper(9), TopPLogitsWarper(0.7)):
        scores = warper(None, scores)
    expected = scores.softmax(1)[0].sort(descending=True).values
    assert_allclose(trace["draw1.top_p"][0], expected[expected > 0], 1e-5)
    assert trace["draw1.number"].item() == np.random.default_rng(4).random()
    said = model.generate("2 +", temperature=0.5, top_k=9, top_p=0.7, seed=4, max_tokens=1)
    assert token(trace, "draw1.token") == said.strip()


@pytest.mark.parametrize("seed", range(8))
def test_a_step_with_the_cache_is_the_last_row_of_the_full_pass(seed):
    model, text, target = random_model(seed)
    trace, full = model.lesson("kv-cache", text, target=target), model.explain(text, target)
    assert_allclose(trace["logits"], full["logits"][-1:], 1e-9, 1e-12)
    assert_allclose(trace["full_pass.difference"], 0, atol=1e-12)
    assert_allclose(
        trace["decoder.0.attention.values.cached"], full["decoder.0.attention.values"][:-1], 1e-9
    )
    computed = [x for x in trace.record.values() if x.kind == "linear"]
    assert {len(step.rows) for step in computed} == {1}
    assert not any(name.startswith("encoder") or "masked" in name for name in trace.record)
    assert_formulas_give_the_values(trace)


@pytest.mark.parametrize(
    ("name", "texts", "targets"),
    [
        ("tinyllm", ["2 + 2 = 4", "hello", "I am tiny"], None),
        ("tinyllm", ["2 + 3 =", "hello"], ["5", "world ."]),
        ("dog-1layer", ["the dog", "the dog ran fast"], ["Der Hund rannte", "schnell"]),
    ],
)
def test_padding_changes_no_text_s_loss(name, texts, targets):
    model = byhand.load(name)
    trace = model.lesson("batch", *texts, target=targets)
    alone = [
        model.loss(model.batch([text], targets and [targets[n]])) for n, text in enumerate(texts)
    ]
    assert_allclose(trace["texts.loss"].ravel(), alone, 1e-5)
    loss, gradients = model.gradients(model.batch(texts, targets))
    assert trace["loss"].item() == pytest.approx(loss, 1e-5)
    assert_allclose(trace["grad.embedding.weight"], gradients["embedding.weight"], atol=1e-5)
    counted = trace["padded.counted"][trace["padded.mask"] == 1]
    assert (trace["grad.logits"].any(1) == counted).all() and counted.all() != (
        name == "tinyllm" and bool(targets)
    )
    weights = trace["decoder.0.attention.head0.weights"].reshape(
        len(texts), -1, trace["padded.mask"].shape[1]
    )
    assert not (weights * (1 - trace["padded.mask"][:, None])).any()
    assert "padding" in trace.step("decoder.0.attention.head0.masked").about
    assert_formulas_give_the_values(trace)


@pytest.mark.parametrize(
    ("rule", "parameter"),
    [
        ("adam", "decoder.0.attention.queries.weight"),
        ("adam", "decoder.0.attention.norm.gain"),
        ("muon", "decoder.0.attention.values.weight"),
        ("muon", "decoder.0.feed_forward.hidden.weight"),
        ("muon", "decoder.0.feed_forward.output.weight"),
    ],
)
def test_the_updates_are_those_of_the_optimizer(rule, parameter):
    model, settings = byhand.load("tinyllm"), {"lr": 0.05, "beta1": 0.8}
    settings |= {"beta2": 0.95} if rule == "adam" else {}
    trace = model.lesson(rule, "2 + 3 = 5", target="", parameter=parameter, steps=4, **settings)
    optimizer, batch = byhand.Optimizer(model, rule, clip=0, **settings), model.batch(["2 + 3 = 5"])
    for number in range(1, 5):
        loss, gradients = model.gradients(batch)
        assert trace["result.loss"][number - 1] == pytest.approx(loss, 1e-5)
        optimizer.step({name: x * (name == parameter) for name, x in gradients.items()})
        expected = np.atleast_2d(model.weights[parameter])
        assert_allclose(trace[f"update{number}.weights"], expected, atol=1e-5)
    assert_formulas_give_the_values(trace)


def test_adam_is_pytorchs():
    trace = byhand.load("dog").lesson("adam", steps=3)
    weights = torch.tensor(trace["start.weights"], requires_grad=True)
    adam = torch.optim.Adam([weights], lr=0.01)
    for number in (1, 2, 3):
        weights.grad = torch.tensor(trace[f"update{number}.gradient"])
        adam.step()
    assert_allclose(trace["update3.square"], adam.state[weights]["exp_avg_sq"], 1e-12)
    assert_allclose(trace["update3.weights"], weights.detach(), 1e-12)


def test_an_analogy_finds_the_word_that_was_planted():
    model = byhand.create(["dog bark cat meow cow moo"], "word", width=4, heads=1)
    table, ids = model.weights["embedding.weight"], model.tokenizer.ids
    table[ids["cat"]] = 3 * (table[ids["dog"]] - table[ids["bark"]] + table[ids["meow"]])
    table[ids["moo"]] = 0
    trace = model.lesson("nearest", "dog − bark + meow", count=100)
    labels = trace.step("nearest.cosine").rows.labels
    assert labels[0] == "cat" and not {"dog", "bark", "meow"} & set(labels)
    rows = torch.tensor(table[[ids[label] for label in labels]])
    expected = torch.cosine_similarity(rows, torch.tensor(table[[ids["cat"]]]))
    assert_allclose(
        trace["nearest.cosine"].ravel(), expected.sort(descending=True).values, atol=1e-6
    )
    assert_formulas_give_the_values(trace)


def test_a_word_of_several_tokens_is_their_mean(pairs):
    ids = pairs.tokenizer.encode(" theatres")
    expected = pairs.weights["embedding.weight"][ids].mean(0)
    assert len(ids) > 1
    assert_allclose(pairs.lesson("nearest", "theatres")["query.vector"][0], expected, atol=1e-6)


def test_checkpoints_are_the_model_as_it_was_at_each_step(run):
    trace = byhand.load(run).lesson("checkpoints", "2 + 3 =", step="grad.logits")
    assert list(trace.step("compared.loss").rows.labels) == [f"step-{n}" for n in (0, 1, 4, 16, 20)]
    earlier = byhand.train("tinyllm", steps=4, progress=False)  # its learning rate is constant
    for number, model in [(1, byhand.load("tinyllm")), (3, earlier)]:
        expected = model.explain("2 + 3 =", backward=True)
        assert_allclose(trace[f"checkpoint{number}.logits"], expected["grad.logits"], 1e-5)
        assert trace["compared.loss"][number - 1] == pytest.approx(expected["loss"].item())
    against = byhand.load("tinyllm").lesson(
        "checkpoints", "2 + 3 =", step="grad.logits", against=[earlier, run / "checkpoints/step-20"]
    )
    assert_allclose(against["compared.change"], trace["compared.change"], atol=1e-7)
    assert str(run) not in against.render("json").decode()


def test_the_checkpoints_of_an_adapter_are_compared_on_its_built_in_base():
    Path("a.txt").write_text("hello world\n" * 9)
    settings = {"lora": 2, "steps": 2, "keep_checkpoints": True, "progress": False}
    byhand.train("a.txt", from_model="tinyllm", out="m", engine="plain", **settings)
    first, *later = (f"m/checkpoints/step-{step}" for step in range(3))
    kept = byhand.load("m").lesson("checkpoints", "hello", step="logits")
    named = byhand.load(first).lesson("checkpoints", "hello", step="logits", against=later)
    assert kept["compared.change"].any()
    assert_allclose(kept["compared.change"], named["compared.change"], atol=1e-7)


def test_overwriting_a_run_removes_its_checkpoints_and_nothing_else(refused):
    byhand.train("tinyllm", out="m", steps=2, keep_checkpoints=True, progress=False)
    Path("m/checkpoints/step-1/notes.txt").write_text("mine")
    byhand.train("tinyllm", out="m", steps=1, overwrite=True, progress=False)
    assert [x.name for x in Path("m/checkpoints").rglob("*")] == ["step-1", "notes.txt"]
    assert "--keep-checkpoints" in refused("lesson", "checkpoints", "m")
    with pytest.raises(byhand.ByhandError, match="--out"):
        byhand.train("tinyllm", keep_checkpoints=True)


def test_a_checkpoint_that_cannot_be_kept_does_not_end_the_run(cli):
    Path("m/checkpoints/step-1").mkdir(parents=True)
    Path("m/checkpoints/step-1/config.json").write_text("mine")
    result = cli(
        "train", "tinyllm", "--steps", 2, "--keep-checkpoints", "--overwrite", "--out", "m"
    )
    assert result.code == 0 and "Could not keep step 1" in result.err
    assert Path("m/checkpoints/step-1/config.json").read_text() == "mine"
    assert byhand.load("m/checkpoints/step-2")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["bpe", "tinyllm", "abc"], "No pair occurs twice"),
        (["bpe", "tinyllm", "ab " * 9000], "20,000 characters"),
        (["sampling", "tinyllm", "--top-p", 2], "--top-p"),
        (["kv-cache", "tinyllm", ""], "longer text"),
        (["batch", "tinyllm", "hello"], "two texts"),
        (["batch", "dog", "the", "dog", "--target", "Der"], "one for each"),
        (["adam", "tinyllm", "--parameter", "embeding.weight"], "embedding.weight"),
        (["muon", "tinyllm", "--parameter", "embedding.weight"], "Adam updates"),
        (["nearest", "tinyllm", "hello world"], "+ or -"),
        (["nearest", "tinyllm", "2 - 2"], "no direction"),
        (["nearest", "tinyllm", "cat"], "'cat'"),
        (["checkpoints", "tinyllm", "--against", "dog"], "different tokens"),
        (["checkpoints", "dog", "--against", "dog-1layer"], "no step called decoder.1"),
    ],
)
def test_what_cannot_be_worked_out_is_refused(refused, arguments, said):
    assert said in refused("lesson", *arguments)


@pytest.mark.parametrize("topic", TOPICS)
@pytest.mark.parametrize("name", ["tinyllm", "dog-1layer"])
def test_every_lesson_comes_in_every_form(topic, name, cli):
    against = ["--against", name] if topic == "checkpoints" else []
    steps = json.loads(cli("lesson", topic, name, *against, "--json").out)["steps"]
    assert all(step["about"] for step in steps)
    trace = byhand.load(name).lesson(topic, against=against[1:] or None)
    for text in (str(trace), trace.render("md").decode(), trace.render("html").decode()):
        assert trace.record.lesson.title in text and steps[-1]["name"] in text


@pytest.mark.parametrize("topic", TOPICS)
def test_the_key_to_a_lesson_passes_check_and_a_slip_does_not(topic, cli, run):
    assert cli("lesson", topic, run, "--exercise", "--out", "sheet.xlsx").code == 0
    marks = byhand.load(run).check("sheet-key.xlsx")
    assert marks.score == marks.out_of > 0

    document = json.loads(cli("lesson", topic, run, "--json").out)
    step = next(x for x in document["steps"] if "formula" in x and "tokens" not in x)
    step["value"][0][0] += 0.5
    answers = {"setup": document["setup"], step["name"]: step["value"]}
    assert [slip.name for slip in byhand.load(run).check(answers).slips] == [step["name"]]


def test_a_lesson_on_a_wide_model_stays_short_and_fits_a_workbook():
    model = byhand.create([TEXT], width=128, heads=2, layers=1)
    for topic in ("nearest", "kv-cache", "adam"):
        trace = model.lesson(topic, "the")
        assert len(str(trace).splitlines()) < 900 and "Abridged" in str(trace)
    assert model.weights.size > 150_000 and model.lesson("kv-cache", "the").render("xlsx")


def test_the_penalty_shows_which_tokens_it_applies_to():
    trace = byhand.load("tinyllm").lesson("sampling", "2 +", repetition_penalty=2)
    labels = trace.step("draw1.seen").columns.labels
    assert {labels[id] for id in np.flatnonzero(trace["draw1.seen"])} == {"<bos>", "2", "+"}
    assert "penalised = if(seen > 0," in trace.only("penalised").text()


def test_the_kv_cache_lesson_tries_the_cache_on_any_block():
    def lesson(block):
        model = byhand.create(["abc"], layers=1, width=8, heads=2, block=BLOCKS[block])
        model.weights.flat[:] = np.random.default_rng(0).normal(size=len(model.weights.flat))
        return model.lesson("kv-cache", "abc")

    assert abs(lesson("twice!")["full_pass.difference"]).max() < 1e-9
    with pytest.raises(byhand.ByhandError, match="needs more of earlier tokens"):
        lesson("token shift!")
