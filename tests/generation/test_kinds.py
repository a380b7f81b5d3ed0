"""Each kind of model reads an example in one way, whichever call is given it."""

import json
from collections import Counter

import numpy as np
import pytest
from cases import story
from studio_client import Client

import byhand
from byhand.arrays import IGNORED
from byhand.data.datasets import open_dataset
from byhand.errors import ByhandError
from byhand.generation.choices import sampled
from byhand.generation.options import GenerateOptions
from byhand.options import TrainOptions

TINY = {"steps": 6, "layers": 1, "width": 16, "heads": 2, "engine": "plain", "progress": False}
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who paints?"}]
TALK = [*QUESTION, {"role": "assistant", "content": "The cook paints."}]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("kinds"), story(200).splitlines()
    (folder / "chat.jsonl").write_text(f"{json.dumps({'messages': TALK})}\n" * 20)
    rows = [f"{line},{line.split()[-1][:-1]}\n" for line in lines]
    (folder / "labels.csv").write_text("".join(["text,label\n", *rows]), "utf-8")
    return folder


@pytest.fixture(scope="module")
def assistant(files):
    return byhand.train(files / "chat.jsonl", **TINY)


@pytest.fixture(scope="module")
def classifier(files):
    return byhand.train(files / "labels.csv", **TINY)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


@pytest.mark.parametrize(("prompt", "target"), [("The old ", "king"), ("The old", " king")])
def test_a_last_space_goes_with_the_word_that_follows(trained, prompt, target):
    model = byhand.load(trained)
    ids, count = model.encode("The old king"), len(model.encode("The old"))
    log_probs = log_softmax(model.logits(ids))
    wanted = sum(log_probs[n - 1, ids[n]] for n in range(count, len(ids)))

    batch, trace = model.batch([prompt], [target]), model.explain(prompt, target)
    assert batch.inputs.ids.tolist() == ids[:-1]
    assert trace["decoder.tokens"].ravel().tolist() == ids
    assert model.score(prompt, [target]) == pytest.approx([wanted], abs=1e-4)
    assert -model.loss(batch) * batch.scored == pytest.approx(wanted, abs=1e-4)
    assert -trace["loss.by_position"][count - 1 :].sum() == pytest.approx(wanted, abs=1e-4)


def test_a_conversation_in_a_batch_is_the_one_that_is_trained_on(assistant, files):
    dataset = open_dataset(TrainOptions(data=[str(files / "chat.jsonl")]), print)
    dataset.encode(assistant.tokenizer, 0)
    (trained_on,) = dataset.batches(assistant.context, 1, 0).take(1)
    for batch in (assistant.batch([TALK]), assistant.batch([QUESTION], ["The cook paints."])):
        assert batch.inputs.ids.tolist() == trained_on.inputs.ids.tolist()
        assert batch.labels.tolist() == trained_on.labels.tolist()
    *reply, end = batch.labels[batch.labels != IGNORED]
    assert (assistant.decode(reply), end) == ("The cook paints.", assistant.tokenizer.end)

    rows = np.flatnonzero(batch.labels != IGNORED)[:-1]  # score counts no end token
    log_probs = log_softmax(assistant.logits(batch.inputs.ids))
    scored = assistant.score("Who paints?", ["The cook paints."], system="Be brief.")
    assert scored == pytest.approx([log_probs[rows, reply].sum()], abs=1e-4)
    (first,) = sampled(assistant, QUESTION, GenerateOptions(max_tokens=1))
    assert first.context == batch.inputs.ids[: rows[0] + 1].tolist()
    assert log_softmax(assistant.logits(QUESTION))[-1] == pytest.approx(
        log_probs[rows[0]], abs=1e-4
    )


def test_explain_reads_a_conversation_as_a_batch_does(assistant):
    batch = assistant.batch([TALK])
    trace = assistant.explain(QUESTION, "The cook paints.")
    assert trace["decoder.tokens"].ravel().tolist() == batch.inputs.ids.tolist()
    assert trace["loss"].item() == pytest.approx(assistant.loss(batch), abs=1e-4)
    assert assistant.explain(QUESTION)["logits"] == pytest.approx(
        assistant.logits(QUESTION), abs=1e-4
    )
    trace.only("loss").save("talk.xlsx")  # a workbook remembers the conversation
    marks = assistant.check("talk.xlsx")
    assert marks.score == marks.out_of > 0
    trace.save("talk.html")


def test_what_a_batch_refuses(assistant, classifier, trained):
    for model, texts, reason in [
        (assistant, [QUESTION], "no reply"),
        (assistant, TALK, "a list of texts or conversations"),
        (byhand.load(trained), [TALK], "no chat template"),
        (byhand.load(trained), ["The cook", "T"], "a token to read and one to predict"),
        (classifier, ["The cook"], "needs targets"),
    ]:
        with pytest.raises(ByhandError, match=reason):
            model.batch(texts)


@pytest.mark.parametrize("engine", ["plain", "fast"])
def test_a_label_has_one_probability(classifier, engine):
    model, text, label = byhand.Model(classifier.saved, "m", engine), " The cook\npaints ", "dawn"
    names, ids = zip(*model.tokenizer.labels.items(), strict=True)
    logits = model.logits(text)[-1]
    wanted = np.exp(log_softmax(logits[list(ids)]))[names.index(label)]
    id = model.tokenizer.labels[label]
    assert np.exp(log_softmax(logits))[id] < 0.9 * wanted  # so the two cannot be mistaken

    trace, batch = model.explain(text, label, backward=True), model.batch([text], [label])
    found = {
        "classify": model.classify(text).probabilities[label],
        "score": np.exp(model.score(text, [label])[0]),
        "loss": np.exp(-model.loss(batch)),
        "gradients": np.exp(-model.gradients(batch)[0]),
        "activations": model.activations(text, "probabilities")["probabilities"][-1, id],
        "explain": trace["probabilities"][-1, id],
        "explain's loss": np.exp(-trace["loss"].item()),
        "lens": list(trace.lens().values())[-1][-1, id],
        "use": Client(model).labels(text)[label],
        "explore": Client(model).explore(text, label).probabilities[id],
    }
    assert found == pytest.approx(dict.fromkeys(found, wanted), abs=1e-4)
    name = "decoder.0.attention.values.weight"
    for _ in range(3):  # a batch of the same shape, whose pass the fast engine might replay
        model.gradients(model.batch([text], ["rain"]))
    assert model.gradients(batch)[1][name] == pytest.approx(trace[f"grad.{name}"], abs=1e-5)
    assert "label_logits" in trace.render(".html").decode()


def test_logits_spell_a_tasks_prompt_as_generate_does():
    model = byhand.train(task="addition", digits=2, examples=50, **TINY)
    (spelt,) = model.tokenizer.encode_all(["01+07="], Counter())
    ids = [model.tokenizer.start, *spelt]
    assert (model.logits("1+7") == model.logits(ids)).all()
    assert model.explain("1+7")["decoder.tokens"].ravel().tolist()[: len(ids)] == ids


def test_new_weights_give_their_own_answer(classifier):
    text, labels = "The cook paints", classifier.tokenizer.labels
    for seed in range(4):
        trace = classifier.explain(text, seed=seed)
        assert labels[trace.record.setup.target] == trace["probabilities"][-1].argmax()
