"""Texts with a few labels train a classifier."""

import json
from pathlib import Path

import numpy as np
import pytest

import byhand
from byhand.data import labels, vocabulary
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.errors import ByhandError
from byhand.evaluation.confusion import confusion
from byhand.training.loop import Observer
from byhand.ui import reports

WORDS = {"bad": ["awful", "dull"], "good": ["lovely", "superb"], "so so": ["middling", "passable"]}
ROWS = [(f"Film {n} was {x[n % 2]}.", label) for label, x in WORDS.items() for n in range(120)]
SMALL = {"steps": 80, "layers": 1, "width": 32, "engine": "fast", "threads": 1, "progress": False}


def table(path, header="text,label", rows=ROWS):
    Path(path).write_text("".join(f"{line}\n" for line in [header, *map(",".join, rows)] if line))
    return str(path)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    byhand.train(table(folder / "a.csv"), out=folder / "run", **SMALL)
    return folder / "run"


@pytest.mark.parametrize(
    ("header", "rows", "settings", "kind"),
    [
        ("text,label", ROWS, {}, "labels"),
        ("Category,id,review", [(y, str(n), x) for n, (x, y) in enumerate(ROWS)], {}, "labels"),
        ("text,label", [(x, str(len(y))) for x, y in ROWS], {}, "labels"),
        ("", ROWS, {}, "labels"),
        ("prompt,completion", ROWS, {}, "labels"),
        ("quote,author", ROWS, {}, "text"),
        ("quote,author", ROWS, {"labels": True}, "labels"),
        ("quote,author", ROWS, {"columns": "quote,author"}, "labels"),
        ("text,label", ROWS, {"field": "text"}, "text"),
        ("text,label", ROWS[:100], {}, "text"),  # one label only
        ("text,label", ROWS, {"columns": "1,2", "labels": False}, "pairs"),
        ("source,target", [(x, x.split()[1]) for x, _ in ROWS], {}, "pairs"),
    ],
)
def test_what_is_read_as_labels(tmp_path, header, rows, settings, kind):
    path = table(tmp_path / "a.csv", header, rows)
    assert byhand.dry_run(path, progress=False, steps=1, **settings)["kind"] == kind


def test_labels_are_found_past_the_start_of_a_sorted_file_and_in_an_aligned_one(tmp_path):
    rows = [(f"Text {n}.", "ab"[n // 2500]) for n in range(3000)]
    plan = byhand.dry_run(table(tmp_path / "a.csv", rows=rows), progress=False, steps=1)
    assert plan["kind"] == "labels"
    sides = [table(tmp_path / f"{n}.txt", "", [row[n : n + 1] for row in rows]) for n in (0, 1)]
    assert byhand.dry_run(sides[0], target=sides[1], progress=False, steps=1)["kind"] == "labels"
    with pytest.raises(ByhandError, match="has no labels"):
        byhand.dry_run(sides[0], labels=True, progress=False)


def test_the_answer_is_always_a_label_with_its_probability(run):
    model = byhand.load(run)
    texts = ["Film 999 was superb.", "Film 7 was dull.", "", "日本語 <eos> <label:bad>", "x " * 500]
    found = model.classify(texts)
    assert [x.label for x in found[:2]] == ["good", "bad"] and found[0].probability > 0.8
    for text, each in zip(texts, found, strict=True):
        assert each.probabilities.keys() == WORDS.keys()
        assert sum(each.probabilities.values()) == pytest.approx(1)
        assert model.classify(text).probabilities == pytest.approx(each.probabilities, abs=1e-4)
    assert model.classify([]) == []
    assert model.generate(texts) == [x.label for x in found]
    drawn = model.lesson("sampling", texts[0], temperature=1)["draw1.probabilities"]
    assert drawn.max() == pytest.approx(found[0].probability, abs=1e-4)
    with pytest.raises(ByhandError, match="--top-k does not apply"):
        model.generate("A film.", top_k=2)
    with pytest.raises(ByhandError, match="has no labels"):
        byhand.load("tinyllm").classify("hello")


def test_explain_score_and_batch_read_a_text_as_classify_does(run):
    model, text = byhand.load(run), "Film 5 was superb."
    logits, ids = model.explain(text)["logits"][-1], list(model.tokenizer.labels.values())
    shares = np.exp(logits[ids]) / np.exp(logits[ids]).sum()
    found = model.classify(text).probabilities
    assert dict(zip(model.tokenizer.labels, shares, strict=True)) == pytest.approx(found, abs=1e-4)
    wanted = logits[model.tokenizer.labels["so so"]] - np.logaddexp.reduce(logits[ids])
    assert model.loss(model.batch([text], ["so so"])) == pytest.approx(-wanted, abs=1e-3)
    assert model.score(text, ["so so"]) == pytest.approx([wanted], abs=1e-3)
    assert model.explain(text, "so so")["loss"].item() == pytest.approx(-wanted, abs=1e-3)
    own = logits[model.tokenizer.labels[max(found, key=found.get)]]
    own -= np.logaddexp.reduce(logits[ids])
    assert model.explain(text)["loss"].item() == pytest.approx(-own, abs=1e-3)
    with pytest.raises(ByhandError, match="is not a label"):
        model.explain(text, "god")


def test_the_command_prints_each_label_and_its_probability(run, cli):
    Path("texts.txt").write_text("Film 1 was superb.\nFilm 2 was awful.\n")
    rows = [x.split("\t") for x in cli("classify", run, "--file", "texts.txt").out.splitlines()]
    assert [label for label, _ in rows] == ["good", "bad"] and float(rows[0][1]) > 0.8
    (found,) = json.loads(cli("classify", run, "Film 1 was superb.", "--json").out)[
        "classifications"
    ]
    assert found["probabilities"]["good"] == pytest.approx(float(rows[0][1]), abs=1e-3)
    assert cli("generate", run, "Film 2 was awful.").out == "Film 2 was awful. → bad\n"
    assert cli("classify", run).code == 2


def test_eval_gives_the_accuracy_and_the_confusion_matrix(run, tmp_path):
    model = byhand.load(run)
    assert model.evaluate()["accuracy"] == reports.outcome(model.saved)["accuracy"] > 0.9
    rows = [ROWS[0], ROWS[1], (ROWS[120][0], "bad"), (ROWS[240][0], "new")]
    result = model.evaluate(table(tmp_path / "b.csv", rows=rows))
    assert (result["accuracy"], result["labels"]) == (0.5, ["bad", "good", "so so", "new"])
    assert result["confusion"] == [[2, 1, 0, 0], [0] * 4, [0] * 4, [0, 0, 1, 0]]
    assert "66.7%" in reports.scores(json.loads(json.dumps(result)))


def test_the_scores_of_many_labels():
    random, names = np.random.default_rng(0), list("abcdefghijkl")
    right, logits = random.integers(12, size=300), random.normal(size=(300, 12))
    logits[np.arange(300), right] += 1.5
    result, answers = confusion(names, logits, [names[n] for n in right]), logits.argmax(1)
    recall = np.array([np.mean(answers[right == n] == n) for n in range(12)])
    precision = np.array([np.mean(right[answers == n] == n) for n in range(12)])
    assert result["recall"] == pytest.approx(recall)
    assert result["precision"] == pytest.approx(precision)
    assert result["macro_f1"] == pytest.approx(np.mean(2 / (1 / recall + 1 / precision)))
    assert "mistaken for" in reports.scores(result)


def test_a_classifier_resumes_bit_for_bit(run, tmp_path):
    class Stop(Observer):
        def stepped(self, loop):
            loop.signal = 2 * (loop.progress.step == 33)

    with pytest.raises(byhand.Interrupted):
        byhand.train(run.parent / "a.csv", out=tmp_path / "run", **SMALL | {"progress": Stop()})
    resumed = byhand.train(out=tmp_path / "run", resume=True, progress=False)
    assert (resumed.weights.flat == byhand.load(run).weights.flat).all()


def test_a_classifier_takes_new_labels_or_goes_back_to_text(run, tmp_path):
    path = table(tmp_path / "b.csv", rows=[(x, y.replace("so so", "fair")) for x, y in ROWS])
    again = byhand.train(path, from_model=run, steps=60, progress=False)
    assert again.classify("Film 3 was passable.").label == "fair"
    assert not byhand.train(
        path, from_model=run, field="text", steps=1, progress=False
    ).tokenizer.labels


def test_a_pretrained_model_lends_each_label_a_token_of_its_own():
    backend = vocabulary.byte_pairs([" card lost fee"] * 3, 300)
    names = ["card_lost", "card fee", "card", "Card!", "+", "-"]
    tokenizer = labels.with_labels(Tokenizer(backend, Framing(pretrained=True)), names)
    assert len(tokenizer) == len(backend.ids) and len(set(tokenizer.labels.values())) == 6
    assert [tokenizer.label(tokenizer.labels[x]) for x in names[:3]] == [" lost", " fee", " card"]


def test_a_reports_predictions_are_among_the_labels(run):
    model = byhand.load(run)
    for snapshot in model.saved.snapshots:  # the first is of random weights
        bars = snapshot["next"][-1]["bars"]
        chances = [x["chance"] for x in bars if x["id"] in model.tokenizer.labels.values()]
        assert sum(chances) == pytest.approx(1, abs=0.01)


def test_the_validation_loss_is_on_the_scale_of_the_training_loss(run):
    """Random weights spread their probability over the whole vocabulary, and not three labels."""
    model = byhand.load(run)
    first = model.saved.metrics[0]["held_back_loss"]
    assert first == pytest.approx(np.log(len(model.tokenizer)), abs=1)
