"""One example has the same tokens and probabilities, whichever way it goes through a model.

Each seed draws a kind of model, a design, a block, an engine, a precision, and LoRA or none. Each
function in `WAYS` then holds one feature to `Case`'s reference. A new feature adds its own.
CASES=500 pytest tests/test_one_example.py draws more.
"""

import json
import os
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import ctranslate2
import numpy as np
import peft
import pytest
import torch
import transformers
from cases import dates, random_config, random_weights, story
from numpy.testing import assert_allclose
from own_blocks import BLOCKS
from safetensors.numpy import save_file
from studio_client import Client

import byhand
from byhand import ByhandError
from byhand.arrays import IGNORED, Tokens, bfloat16
from byhand.engines.plain import Plain
from byhand.model.config import Config
from byhand.model.transformer import Block, Transformer

CASES = int(os.environ.get("CASES", 63))
CONTEXT = 96

SENTENCES = story(300).splitlines()
TALKS = [
    {"messages": [{"role": "user", "content": a}, {"role": "assistant", "content": b}]}
    for a, b in zip(SENTENCES[::2], SENTENCES[1::2], strict=True)
]
FILES = {
    "story.txt": story(300),
    "talks.jsonl": "".join(json.dumps(talk) + "\n" for talk in TALKS),
    "dates.tsv": "".join(f"{a}\t{b}\n" for a, b in dates(200)),
    "labels.csv": "text,label\n" + "".join(f"{x},{x.split()[-1][:-1]}\n" for x in SENTENCES),
    "tags.tsv": "".join(f"{x}\t{' '.join(w[-1] for w in x.split())}\n" for x in SENTENCES),
}

# How each kind is trained, and some prompts with their answers.
TEXTS = [("The cook finds", " the map"), ("Zoë paints ", "a piñata"), ("A sail", "or")]
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who sells?"}]
KINDS = {
    "text": (["story.txt"], {"vocabulary": 330}, TEXTS),
    "characters": (["story.txt"], {"tokenizer": "char"}, TEXTS),
    "lines": (["story.txt"], {"tokenizer": "word", "lines": True}, [("The cook", " finds")]),
    "chat": (["talks.jsonl"], {"vocabulary": 330}, [(QUESTION, "Zoë"), (QUESTION[1:], "A sailor")]),
    "task": ([], {"task": "addition", "digits": 2}, [("12+34=", "46"), ("7 + 95", "102")]),
    "task with an encoder": (
        [],
        {"task": "reverse", "length": 4, "examples": 500, "encoder_layers": 1},
        [("byte", "etyb")],
    ),
    "translator": (["dates.tsv"], {"vocabulary": 300}, [(" 3 March 1987", "1987-03-03")]),
    "classifier": (
        ["labels.csv"],
        {"vocabulary": 330},
        [("The cook finds the map", "dawn"), (" Zoë paints\nat noon ", "rain")],
    ),
    "encoder": (
        ["tags.tsv"],
        {"causal": False, "tokenizer": "word"},
        [("The cook finds", "e k s")],
    ),
}

NEVER_TUNED = ("task", "task with an encoder", "encoder")

# The designs that have a stock class in transformers. Otherwise every option is drawn.
LANGUAGE_MODELS = [
    {},
    {"gated": True, "activation": "silu", "kv_heads": 1, "tied": False},
    {"gated": True, "activation": "silu", "qk_norm": True},
    {"positions": "learned", "norm": "layer", "activation": "gelu"},
    {"norm": "layer", "parallel_residual": True, "rope_share": 0.5},
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For a kind: a model that has its tokenizer and framing, and the arguments that trained it."""
    folder, known = tmp_path_factory.mktemp("data"), {}
    for name, content in FILES.items():
        (folder / name).write_text(content, encoding="utf-8")

    def train(kind):
        files, settings, _ = KINDS[kind]
        files = [folder / name for name in files]
        if kind not in known:
            sizes = {"layers": 2, "width": 16, "heads": 2, "context": CONTEXT, "steps": 1}
            known[kind] = byhand.train(*files, engine="plain", progress=False, **sizes | settings)
        return known[kind].saved, files

    return train


class Case:
    """A model, an example, and what a float64 pass over the example's batch says of it."""

    def __init__(self, seed, trained, program):
        pick, self.program = random.Random(seed).choice, program
        self.kind = list(KINDS)[seed % len(KINDS)]
        self.prompt, self.answer = pick(KINDS[self.kind][2])
        turn, design = divmod(seed // len(KINDS), 3)
        self.design, self.block_name = ["own block", "stock", "any"][design], None
        if self.design == "own block":  # each in turn
            self.block_name = list(BLOCKS)[(turn * len(KINDS) + seed % len(KINDS)) % len(BLOCKS)]
        self.precision = pick(["float32", "float32", "bfloat16", "int8"])
        self.engine = "fast" if self.precision == "int8" else pick(["plain", "fast", "torch"])
        self.lora = pick([False, True]) and self.kind not in NEVER_TUNED
        self.model = self.built(seed, pick, *trained(self.kind))

        self.batch = self.model.batch([self.prompt], [self.answer])
        self.ids, self.rows = (
            self.batch.inputs.ids.tolist(),
            (self.batch.labels != IGNORED).nonzero()[0],
        )
        self.labels, self.context = self.batch.labels[self.rows], self.ids[: self.rows[0] + 1]
        self.source = self.batch.source.ids.tolist() if self.batch.source else None
        self.expected = self.log_probs(self.ids)[self.rows]  # [labels, vocabulary]
        self.of_labels = self.expected[range(len(self.rows)), self.labels]
        # int8 also rounds each product's input, which can magnify the last bits of a sum.
        self.error = 0.05 if self.precision == "int8" else 2e-3

    def __repr__(self):
        drawn = ["kind", "design", "block_name", "engine", "precision", "lora", "prompt"]
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in drawn)

    def built(self, seed, pick, saved, files):
        """Through saving, tuning and loading, as a user's model comes about."""
        old, block = saved.config, BLOCKS.get(self.block_name, Block)
        kept = ["vocabulary", "source_vocabulary", "encoder_layers", "causal", "context", "layers"]
        fixed = {name: getattr(old, name) for name in kept}
        if self.design != "stock":
            config = random_config(seed, norm_epsilon=1e-2, **fixed)
        elif old.encoder_layers or not old.causal:
            config = old
        else:
            sizes = {"width": 32, "heads": 2, "kv_heads": 2, "feed_forward": 32}
            config = Config(**fixed | sizes | pick(LANGUAGE_MODELS))
        weights = random_weights(Transformer(config, block), seed, np.float32)
        if self.precision == "bfloat16":
            weights = weights.copy(bfloat16())
        new = replace(saved, config=config, weights=weights, block=block, training=None)
        byhand.Model(new, "base").save("base")
        if self.lora:
            settings = {"lora": 2, "steps": 1, "engine": "plain", "progress": False}
            byhand.train(*files, from_model="base", out="tuned", block=block, **settings)
        self.folder = "tuned" if self.lora else "base"
        self.exact = byhand.load(self.folder, "plain", block)
        if self.lora:
            adapters = self.exact.weights.flat
            adapters += np.random.default_rng(seed).normal(0, 0.1, len(adapters))
            save_file(dict(self.exact.weights.trainable()), "tuned/adapter.safetensors")
        rounding = "int8" if self.precision == "int8" else None
        return byhand.load(self.folder, self.engine, block, precision=rounding)

    def log_probs(self, ids):
        """[tokens, vocabulary], from a whole pass with no cache. int8 is held to its own."""
        exact = self.exact_log_probs(ids)
        if self.precision != "int8":
            return exact
        rounded = self.normalised(self.model.logits(ids, self.source))
        assert abs(np.exp(rounded) - np.exp(exact)).sum(1).max() < 0.1
        return rounded

    def exact_log_probs(self, ids):
        ops, model = Plain(self.exact.weights.copy(np.float64)), self.exact.transformer
        encoded = model.encode(ops, self.source and Tokens.pack([self.source]))
        return self.normalised(model.logits(ops, Tokens.pack([ids]), encoded).value)

    def normalised(self, logits):
        logits = np.asarray(logits).astype(float)
        if self.kind == "classifier":  # its answer is one of the labels
            logits[
                :, np.setdiff1d(range(logits.shape[1]), [*self.exact.tokenizer.labels.values()])
            ] = -np.inf
        return logits - np.logaddexp.reduce(logits, 1, keepdims=True)

    def same(self, found, expected, terms=1):
        assert_allclose(found, expected, atol=self.error * terms)

    def same_logits(self, logits):
        self.same(self.normalised(logits)[self.rows], self.expected)

    def same_prediction(self, prediction):
        ids, probabilities = zip(*prediction.probabilities.items(), strict=True)
        self.same(np.log(probabilities), self.log_probs(prediction.context)[-1, list(ids)])

    def greedy(self, count):
        """The first ids of the model's own answer, and whether no other token comes close."""
        ids, is_clear = [], True
        while len(ids) < count and self.model.tokenizer.end not in ids:
            row = self.log_probs(self.context + ids)[-1]
            if not ids and self.kind == "text" and self.prompt.endswith(" "):
                row[~np.array(self.model.tokenizer.begins_with_space)] = -np.inf
            if not ids and self.kind == "translator":  # it may not be empty
                row[[self.model.tokenizer.start, self.model.tokenizer.end]] = -np.inf
            second, best = np.argsort(row)[-2:].tolist()
            ids, is_clear = [*ids, best], is_clear and row[best] - row[second] > 2 * self.error
        return ids, is_clear

    @property
    def writes(self):
        return self.kind in ("text", "characters", "lines", "chat")


def by_logits(case):
    case.same_logits(case.model.logits(case.ids, case.source))
    if case.kind in ("task", "classifier", "chat", "encoder"):  # the prompt as it is typed
        found = case.normalised(case.model.logits(case.prompt))
        case.same(found[case.rows[0] :], case.expected[: len(found) - case.rows[0]])
    if case.kind == "translator":
        case.same_logits(case.model.logits(case.answer, case.prompt))
    if case.kind in ("characters", "lines") or (case.kind == "text" and case.answer != "or"):
        case.same_logits(case.model.logits(case.prompt + case.answer))


def by_batch(case):
    case.same(case.model.loss(case.batch), -case.of_labels.mean())
    other = KINDS[case.kind][2][0]
    both = case.model.batch([other[0], case.prompt], [other[1], case.answer])
    assert both.inputs.ids[-len(case.ids) :].tolist() == case.ids
    both.labels[: -len(case.ids)] = IGNORED
    case.same(case.model.loss(both), -case.of_labels.mean())
    if case.precision != "int8":
        case.same(
            byhand.load(case.folder, case.engine, case.model.saved.block).gradients(case.batch)[0],
            -case.of_labels.mean(),
        )


def by_score(case):
    if case.kind == "encoder":
        return refuses(case.model.score, case.prompt, [case.answer])
    # A line or a reply may go on, so `score` leaves out the end token that `batch` teaches.
    expected = case.of_labels[:-1] if case.kind in ("lines", "chat") else case.of_labels
    for count in (1, 60):  # many go on together from one reading of the prompt
        found = case.model.score(case.prompt, [case.answer] * count)
        case.same(found, [expected.sum()] * count, len(expected))
    return None


def by_generate(case):
    if case.kind in ("encoder", "translator"):
        return refuses(case.model.generate, case.prompt)
    ids, is_clear = case.greedy(4 if case.writes else 1)
    if not is_clear:
        return None
    if case.kind == "classifier":
        assert case.model.tokenizer.labels[case.model.generate(case.prompt)] == ids[0]
    elif case.writes:
        options = {"temperature": 0, "max_tokens": 4}
        whole, before = (case.model.decode(case.context + x) for x in (ids, []))
        expected = whole[len(before) :].rstrip("\ufffd")
        expected = (
            expected.removeprefix(" ")
            if case.kind == "text" and case.prompt[-1] == " "
            else expected
        )
        texts = [
            case.model.generate(case.prompt, **options),
            *case.model.generate([case.prompt] * 2, **options),
        ]
        assert [text.rstrip("\ufffd") for text in texts] == [expected] * 3
    return None


def by_classify(case):
    if case.kind != "classifier":
        return refuses(case.model.classify, "The cook")
    labels = case.model.tokenizer.labels
    for found in (
        case.model.classify(case.prompt).probabilities,
        Client(case.model).labels(case.prompt),
    ):
        case.same(np.log([found[x] for x in labels]), case.expected[0, [*labels.values()]])
    return None


def by_explain(case):
    if case.precision == "int8":
        return refuses(case.model.explain, "The")
    trace = case.model.explain(case.prompt, case.answer, backward=True, lr=0.01)
    stack = "encoder" if case.kind == "encoder" else "decoder"
    assert trace[f"{stack}.tokens"].ravel().tolist()[: len(case.ids)] == case.ids
    if case.source:
        assert trace["encoder.tokens"].ravel().tolist() == case.source
    case.same(trace["probabilities"][case.rows], np.exp(case.expected))
    case.same(-trace["loss.by_position"][case.rows, 0], case.of_labels)
    _, gradients = case.exact.gradients(trace.record.batch)
    for name, expected in gradients.items():
        found = trace[f"grad.{name}"].reshape(expected.shape) if f"grad.{name}" in trace else 0
        assert_allclose(found, expected, 1e-2, 2e-3, err_msg=name)
    assert b"<html" in trace.only("0.attention").render("html")
    return None


def by_activations(case):
    found = case.model.activations(case.ids, "logits", "*.head0.weights", source=case.source)
    case.same_logits(found.pop("logits"))
    if case.precision != "int8":
        trace = case.model.explain(case.prompt, case.answer)
        assert list(found) == [name for name in trace if name.endswith(".head0.weights")]
        for name, weights in found.items():
            case.same(weights, trace[name][: len(weights), : weights.shape[1]])


def by_studio(case):
    client = Client(case.model)
    if case.kind == "encoder" and case.precision != "int8":
        scene = {"model": "tested", "text": case.prompt, "target": case.answer}
        shown = client.ask("explore/overview", scene=scene)["next"]
        for bars, expected in zip(shown, case.expected, strict=True):
            case.same([np.log(x["chance"]) for x in bars], [expected[x["id"]] for x in bars])
    elif case.precision != "int8":
        if isinstance(case.prompt, str):
            opened = client.explore(case.prompt, case.answer)
        else:
            opened = client.explore("", ids=case.context)
        assert opened.context == case.context
        case.same_prediction(opened)
    if case.kind not in ("classifier", "encoder"):
        written = client.use(case.prompt, max_tokens=3)[:3]
        assert written[0][1].context == case.context
        for _, prediction in written:
            case.same_prediction(prediction)
        ids, is_clear = case.greedy(3)
        assert [id for id, _ in written] == ids or not is_clear


def by_copies(case):
    """`save` merges the adapters, and `to_torch` runs on PyTorch's parameters."""
    if case.precision == "int8":
        return refuses(case.model.save, "copy")
    case.model.save("copy")
    case.same_logits(
        byhand.load("copy", block=case.model.saved.block).logits(case.ids, case.source)
    )
    with torch.no_grad():
        case.same_logits(case.model.to_torch()(case.ids, case.source))
    return None


def exported(case, out, format):
    """Whether there is an export. Only a stock design must have one, and none with a block may."""
    try:
        case.model.export(out, format)
    except ByhandError:
        assert not Path(out).exists()
        exportable = case.kind not in ("encoder", "task", "task with an encoder")
        assert not (
            format == "hf" and exportable and case.design == "stock" and case.precision != "int8"
        )
        return False
    assert case.design != "own block"
    return True


def by_transformers(case):
    if not exported(case, "hf", "hf"):
        return
    tokenizer = transformers.AutoTokenizer.from_pretrained("hf")
    case.same_logits(byhand.load("hf").logits(case.ids, case.source))
    if case.source:
        assert tokenizer(case.prompt.strip()).input_ids == case.source
        theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained("hf", dtype=torch.float32)
        found = theirs(torch.tensor([case.source]), decoder_input_ids=torch.tensor([case.ids]))
        case.same_logits(found.logits[0].detach())
        ctranslate2.converters.TransformersConverter("hf").convert("ct2")
        source, target = (tokenizer.convert_ids_to_tokens(x) for x in (case.source, case.ids[1:]))
        (scored,) = ctranslate2.Translator("ct2").score_batch([source], [target])
        case.same(scored.log_probs, case.of_labels)
        return
    if case.kind == "chat":
        framed = tokenizer.apply_chat_template(case.prompt, add_generation_prompt=True)
    else:  # other programs do not heal a last space
        framed = tokenizer(case.prompt.removesuffix(" ") if case.kind == "text" else case.prompt)
    assert framed["input_ids"] == case.context
    theirs = transformers.AutoModelForCausalLM.from_pretrained("hf", dtype=torch.float32)
    case.same_logits(theirs(torch.tensor([case.ids])).logits[0].detach())
    if case.kind == "classifier":
        found = transformers.pipeline("text-classification", "hf", top_k=None)([case.prompt])[0]
        labels = [case.model.tokenizer.labels[x["label"]] for x in found]
        case.same(np.log([x["score"] for x in found]), case.expected[0, labels])
    if case.lora and exported(case, "peft", "peft"):
        byhand.load("base").export("base-hf")
        base = transformers.AutoModelForCausalLM.from_pretrained("base-hf", dtype=torch.float32)
        tuned = peft.PeftModel.from_pretrained(base, "peft")
        case.same_logits(tuned(torch.tensor([case.ids])).logits[0].detach())


def by_llama_cpp(case):
    if not exported(case, "model.gguf", "gguf") or not isinstance(case.prompt, str):
        return
    prompt, (ids, is_clear) = case.prompt, case.greedy(1)
    if is_clear and case.kind == "text" and not prompt.endswith(" "):
        command = [case.program("llama-simple"), "-m", "model.gguf", "-n", "1", prompt]  # greedy
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=True)
        assert done.stdout.decode(errors="replace") == case.model.decode(case.context + ids) + "\n"


def refuses(function, *arguments):
    with pytest.raises(ByhandError):
        function(*arguments)


WAYS = [
    by_logits,
    by_batch,
    by_score,
    by_generate,
    by_classify,
    by_explain,
    by_activations,
    by_studio,
    by_copies,
    by_transformers,
    by_llama_cpp,  # last, since the rest of a test is skipped where that is not installed
]


@pytest.mark.parametrize("seed", range(CASES))
def test_every_way_gives_the_same_tokens_and_probabilities(seed, trained, program):
    case = Case(seed, trained, program)
    print(case)
    for way in WAYS:
        way(case)
