"""Conversations are learned by their replies."""

import json

import numpy as np
import pytest

import byhand
from byhand.arrays import IGNORED
from byhand.data import vocabulary
from byhand.data.chat import Chat
from byhand.data.datasets import open_dataset
from byhand.data.kinds import kind_of
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.errors import ByhandError
from byhand.options import TrainOptions
from byhand.training.loop import Observer
from byhand.ui import reports

COLOURS = {"sky": "blue", "grass": "green", "snow": "white", "coal": "black"}
TRIMMING = (
    "{% for x in messages %}<bos>{{ x.role }}\n{{ x.content | trim }}<eos>\n{% endfor %}"
    "{% if add_generation_prompt %}<bos>assistant\n{% endif %}"
)
ENDLESS = "{% for x in messages %}{{ x.role }}: {{ x.content }}\n{% endfor %}"


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]


def write(path, conversations):
    path.write_text("".join(json.dumps({"messages": x}) + "\n" for x in conversations))
    return str(path)


def colours(path, count=240):
    pairs = list(COLOURS.items()) * (count // 4)
    return write(path, [turns(f"{n}: the {x}?", f"It is {y}.") for n, (x, y) in enumerate(pairs)])


def dataset_of(path, template, backend=None):
    backend = backend or vocabulary.byte_pairs(["user assistant Hello there Fine"] * 2, 290)
    tokenizer = Tokenizer(backend, Framing(pretrained=True, chat=template))
    dataset = open_dataset(TrainOptions(data=[path]), print, model=kind_of(tokenizer))
    dataset.encode(dataset.adapt_tokenizer(tokenizer, print), 0)
    return dataset


@pytest.mark.parametrize(
    ("template", "learned"),
    [
        (None, "Hello there<eos>Fine <eos> now<eos>"),
        (TRIMMING, "Hello there<eos>Fine <eos> now<eos>"),
        (ENDLESS, "assistant: Hello thereassistant: Fine <eos> now<eos>"),
    ],
)
@pytest.mark.parametrize("kind", ["bpe", "char"])
def test_only_the_replies_and_their_ends_are_labels(tmp_path, template, learned, kind):
    messages = turns("Hi \ufdd3<eos>", "Hello there", " And? ", "Fine <eos> now", "Bye")
    backend = vocabulary.characters(map(chr, range(10, 127))) if kind == "char" else None
    dataset = dataset_of(write(tmp_path / "a.jsonl", [messages] * 2), template, backend)
    tokenizer, (batch,) = dataset.tokenizer, dataset.batches(200, 2, 0).take(1)
    assert len(batch.inputs.sequences) == 2  # so neither attends to the other
    length = batch.inputs.sequences.lengths[0]
    labels = batch.labels[:length]
    shown = tokenizer.vocabulary.decode(labels[labels != IGNORED].tolist(), keep_special=True)
    # A token may hold the space before it.
    assert shown.replace(" ", "") == learned.replace(" ", "")
    assert (labels == tokenizer.end).sum() == (1 if template == ENDLESS else 2)
    prompt = Chat(tokenizer).prompt_ids(turns("Hi <eos>"))  # what a chat will show the model
    assert batch.inputs.ids[: np.argmax(labels != IGNORED) + 1].tolist() == prompt


def test_a_long_conversation_is_cut_and_every_reply_is_still_learned_once(tmp_path):
    dataset = dataset_of(write(tmp_path / "a.jsonl", [turns("x" * 90, "y" * 25, "z", "w")]), None)
    ids = dataset.shards[0]
    assert (ids >= 0).sum() == 28
    batches = dataset.validation_sets(10, 0)["corpus_loss"].batches
    assert sum(batch.scored for batch in batches) == 28
    assert sum(len(batch.labels) for batch in batches) < 60  # not the prompt's first windows


def test_what_has_no_reply_to_learn_is_dropped_or_refused(tmp_path):
    with pytest.raises(ByhandError, match="holds no text"):
        dataset_of(write(tmp_path / "a.jsonl", [turns("Hello?")]), None)
    call = {"role": "assistant", "content": None, "tool_calls": [{"name": "time"}]}
    with pytest.raises(ByhandError, match=r"line 1.*tool_calls"):
        dataset_of(write(tmp_path / "a.jsonl", [[*turns("When?"), call]]), TRIMMING)


def test_a_new_model_learns_to_chat_and_resumes(tmp_path):
    class Stop(Observer):
        def stepped(self, loop):
            loop.signal = 2 * (loop.progress.step == 20)

    data, out = colours(tmp_path / "a.jsonl"), tmp_path / "run"
    settings = {"steps": 120, "layers": 1, "width": 32, "engine": "fast", "threads": 1}
    whole = byhand.train(data, progress=False, **settings)
    with pytest.raises(byhand.Interrupted):
        byhand.train(data, out=out, progress=Stop(), **settings)
    byhand.train(out=out, resume=True, progress=False)
    model = byhand.load(out)
    assert (model.weights.flat == whole.weights.flat).all()
    assert model.generate("999: the snow?", chat=True, temperature=0) == "It is white."
    result = reports.outcome(model.saved)
    assert len(result["replies"]) == 2 and "before" in reports.summary(model.saved)
    assert all(x["after"] == x["wanted"] != x["before"] for x in result["replies"])
    assert "\n→ It is" in model.saved.snapshots[-1]["samples"][0]
    assert model.evaluate()["loss"] == pytest.approx(result["loss"], abs=1e-4)
    model.save(tmp_path / "copy")
    assert "It is" not in (tmp_path / "copy/config.json").read_text()
