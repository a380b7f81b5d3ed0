import json
import shlex
import signal
from pathlib import Path

import numpy as np
import pytest
from cases import story

import byhand
from byhand.training.loop import Observer


def test_people_type_and_read_ordinary_sums(adder, cli, refused):
    assert cli("generate", adder, "7 + 85").out == "7 + 85=92\n"
    model = byhand.load(adder)
    sums = [(a, b) for a in range(0, 100, 9) for b in range(0, 100, 13)]
    assert [model.generate(f"{a}+{b}=") for a, b in sums] == [str(a + b) for a, b in sums]
    assert "such as 12+7=" in refused("generate", adder, "seven")
    assert "tokens at once" in refused("generate", adder, "1" * 30 + "+1=")


def test_explain_shows_the_real_tokens_and_scores_only_the_answer(adder):
    trace = byhand.load(adder).explain("7+85=")
    assert "".join(trace.record["logits"].rows.labels) == "<bos>07+85=290"
    assert (trace["labels"].ravel() >= 0).tolist() == [False] * 6 + [True] * 4


def test_eval_splits_by_difficulty_and_tries_longer_inputs(adder, cli):
    result = json.loads(cli("eval", adder, "--json").out)
    assert result["accuracy"] == result["unseen_accuracy"] > 0.99
    assert sum(group["examples"] for group in result["by"]["carries"].values()) == 500
    assert result["longer"]["digits"] == 3
    assert result["longer"]["accuracy"] < 0.5
    assert "learned the rule" in cli("eval", adder).out
    Path("quiz.csv").write_text("prompt,answer\n1+1=,2\n2+2=,5\n")
    quiz = byhand.load(adder).evaluate("quiz.csv")
    assert (quiz["accuracy"], quiz["mistakes"]) == (
        0.5,
        [{"prompt": "2+2=", "answer": "4", "right": "5"}],
    )


def test_too_few_examples_are_shown_as_memorised(cli):
    trained = cli("train", "--task", "addition", "--examples", 50, "--steps", 150, "--out", "m")
    assert "seen 100.0%  unseen" in trained.err
    assert "has memorised" in trained.out
    out = cli("eval", "m").out
    assert "has memorised" in out
    assert "Some of its mistakes" in out


@pytest.mark.parametrize("encoder_layers", [0, 1])
def test_both_architectures_learn_to_sort(encoder_layers, cli):
    flags = ["--length", 3, "--examples", 4000, "--steps", 250, "--encoder-layers", encoder_layers]
    result = json.loads(cli("train", "--task", "sort", *flags, "--out", "m", "--json").out)
    assert result["unseen_accuracy"] > 0.95
    assert cli("generate", "m", "z3a=").out == "z3a=3az\n"
    assert ("encoder.tokens" in byhand.load("m").explain("z3a=")) == bool(encoder_layers)


@pytest.mark.slow
def test_modular_addition_is_memorised_first_and_then_learned():
    model = byhand.train(task="modular", modulus=47, share=0.5, width=64, steps=600, progress=False)
    scores = [(row["seen_accuracy"], row["unseen_accuracy"]) for row in model.saved.metrics]
    assert any(seen > 0.95 and unseen < 0.5 for seen, unseen in scores)
    assert scores[-1][1] > 0.95
    assert model.generate("40+9=") == "2"


def test_a_task_resumes_exactly_and_its_flags_repeat_it(cli):
    class Interrupter(Observer):
        def stepped(self, run):
            if run.progress.step == 23:
                signal.raise_signal(signal.SIGINT)

    settings = {"task": "subtraction", "digits": 2, "examples": 700, "steps": 40, "eval_every": 8}
    byhand.train(out="whole", progress=False, **settings)
    with pytest.raises(byhand.Interrupted):
        byhand.train(out="cut", progress=Interrupter(), **settings)
    command = json.loads(cli("train", "--resume", "--out", "cut", "--json").out)["command"]
    cli(*shlex.split(command)[1:], "--out", "again")
    for name in ("model.safetensors", "snapshots.jsonl"):
        assert len({Path(run, name).read_bytes() for run in ("whole", "cut", "again")}) == 1


def test_a_task_of_ones_own_from_a_function_or_a_table(cli):
    def doubled(random):
        while True:
            word = "".join(random.choices("abcd", k=random.randint(1, 4)))
            yield word, word.upper()

    model = byhand.train(task=doubled, steps=200, progress=False)
    result = model.evaluate()
    assert (result["seen_examples"], result["examples"], model.generate("dab")) == (306, 17, "DAB")
    Path("t.tsv").write_text("question\tanswer\n" + "".join(f"{n}\t{n % 2}\n" for n in range(300)))
    cli("train", "--task", "t.tsv", "--out", "m", "--steps", 100)
    assert json.loads(cli("eval", "m", "--json").out)["accuracy"] > 0.9
    with pytest.raises(byhand.ByhandError, match="two answers"):
        byhand.train(task=[("a", "b"), ("a", "c")])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--task adition", "Did you mean addition?"),
        ("--task addition --digits 1 --examples 100", "has 100 different examples"),
        ("--task addition --digits 9 --share 0.5", "The limit is"),
        ("--task addition --context 8", "--context of at least 13"),
        ("--task addition --digits 99", "at most 50"),
        ("--task addition --length 3", "--length does not apply"),
        ("--task addition --examples 5 --share 0.5", "not both"),
        ("--task addition --tokenizer bpe", "--tokenizer does not apply"),
        ("--task modular --modulus 1", "--modulus must be at least 2"),
        ("--task sort --format padded", "--format does not apply"),
        ("tinyllm --task addition", "DATA does not apply"),
    ],
)
def test_an_impossible_task_is_refused(refused, flags, words):
    assert words in refused("train", *flags.split(), "--out", "m")


@pytest.mark.parametrize("lines", [False, True])
def test_eval_tells_a_model_that_copies_from_one_that_does_not(lines, small):
    Path("same.txt").write_text(story(4) * 40, "utf-8")
    Path("val.txt").write_text(story(4).replace(".", "!") if lines else story(4, seed=1), "utf-8")
    settings = {**small, "lines": lines, "val": "val.txt", "context": 64}
    parrot = byhand.train(
        "same.txt", **{**settings, "steps": 250, "eval_every": 250, "weight_decay": 0.0}
    )
    assert parrot.evaluate()["copied"] > 0.7
    assert byhand.train("same.txt", **{**settings, "steps": 2}).evaluate()["copied"] == 0


def test_replacing_a_step_equals_changing_the_weights_behind_it(adder, cli, refused):
    model, head = byhand.load(adder), "decoder.0.attention.head1"
    silenced = model.explain("47+85=", replace={head: 0})
    halved = model.explain("47+85=", replace={"decoder.*.feed_forward.output": lambda x: x / 2})
    assert not silenced[f"{head}.output"].any()
    assert silenced["loss"] != model.explain("47+85=")["loss"]
    model.weights["decoder.0.attention.values.weight"][:, 16:32] = 0
    assert silenced["logits"] == pytest.approx(model.explain("47+85=")["logits"])
    model = byhand.load(adder)
    for layer in (0, 1):
        model.weights[f"decoder.{layer}.feed_forward.output.weight"][...] /= 2
    assert halved["logits"] == pytest.approx(model.explain("47+85=")["logits"])
    assert "Replaced" in cli("explain", adder, "1+2=", "--zero", head, "--only", head).out
    assert "No step to replace" in refused("explain", adder, "1+2=", "--zero", "head9")
    assert "--backward" in refused("explain", adder, "1+2=", "--zero", head, "--backward")
    with pytest.raises(byhand.ByhandError, match="10 × 16"):
        model.explain("47+85=", replace={head: np.ones((3, 3))})


@pytest.mark.parametrize("name", ["adder", "dog"])
def test_the_lens_ends_with_the_models_own_prediction(name, adder, cli):
    model, text = (byhand.load(adder), "47+85=") if name == "adder" else (byhand.load("dog"), None)
    trace = model.explain(text)
    *_, middle, last = trace.lens().values()
    assert (len(trace.lens()), last) == (3, pytest.approx(trace["probabilities"]))
    if name == "adder":  # with pre-norm, a layer whose outputs are 0 is no layer at all
        skipping = {"decoder.1.attention.output": 0, "decoder.1.feed_forward.output": 0}
        assert middle == pytest.approx(model.explain(text, replace=skipping)["probabilities"])
        assert "layer 1" in cli("explain", adder, text, "--lens").out


def test_a_loop_of_ones_own_takes_the_steps_that_train_takes():
    lines = ["2 + 2 = 4", "2 + 3 = 5"] * 2 + ["hello world", "I am tiny model"]
    model = byhand.load("tinyllm")
    optimizer, batch = (
        byhand.Optimizer(model, "adam", 0.01, beta2=0.999, clip=0),
        model.batch(lines),
    )
    for _ in range(30):
        loss, gradients = model.gradients(batch)
        assert loss == model.loss(batch)
        optimizer.step(gradients)
    trained = byhand.train("tinyllm", steps=30, progress=False)
    assert model.loss(batch) == pytest.approx(trained.evaluate()["loss"], rel=1e-3)
    assert model.batch(["2 + 2 ="], ["4"]).scored == 2


@pytest.mark.parametrize("encoder_layers", [0, 1])
def test_an_answer_that_never_ends_is_explained(encoder_layers):
    pairs = [(str(n), "x" * (n % 5 + 1)) for n in range(40)]
    small = {"layers": 1, "width": 16, "steps": 1, "engine": "plain", "progress": False}
    model = byhand.train(task=pairs, encoder_layers=encoder_layers, **small)
    (x,) = model.tokenizer.encode("x")
    model.weights["embedding.weight"] += 10  # every row points one way, and x's the furthest
    model.weights["embedding.weight"][x] += 10
    trace = model.explain("7")
    assert trace["decoder.tokens"].size == model.context
    assert trace.record.setup.target == model.generate("7")[:-1]
