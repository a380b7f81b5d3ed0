import json
from pathlib import Path

import pytest
from cases import random_config, seeds
from hypothesis import given
from hypothesis import strategies as st

import byhand
from byhand.model.config import Config
from byhand.model.transformer import Transformer
from byhand.schema import pick
from byhand.training import sizing
from byhand.training.job import seconds
from byhand.training.memory import count_parameters


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--width 30 --heads 4", "not divisible"),
        ("--width 12 --heads 4", "--positions learned"),
        ("--heads 4 --kv-heads 3", "--kv-heads"),
        ("--layers 0", "--layers must be at least 1"),
        ("--dropout 1", "--dropout must be"),
        ("--lr 0", "--lr must be above 0"),
        ("--lr nan", "--lr must be a number"),
        ("--optimizer sgd", "muon or adamw or adam"),
        ("--time soon", "30s"),
        ("--time -5s", "30s"),
        ("--time 5s --steps 5", "not both"),
        ("--tokenizer letters", "vocab.txt"),
        ("--vocabulary 100", "at least 259"),
        ("--engine plain --precision bfloat16", "--precision float32"),
        ("--width 200000 --layers 90", "Lower --width"),
        ("--layers 1000000000", "Lower --width or --layers"),
        ("--batch 1000000000", "--accumulate"),
        ("--config absent.toml", "absent.toml"),
    ],
)
def test_impossible_settings_are_refused_and_leave_nothing(book, refused, flags, words):
    assert words in refused("train", book, "--out", "runs/m", *flags.split())
    assert not list(Path().iterdir())


def test_a_toml_file_gives_settings_and_flags_override_it(book, cli):
    Path("job").mkdir()
    Path("job/text.txt").write_bytes(book.read_bytes())
    toml = 'data = "text.txt"\ntime = "1h"\n[model]\nwidth = 16\nlayers = 3\nqk-norm = true\n'
    Path("job/run.toml").write_text(toml, "utf-8-sig")
    assert not cli(
        "train", "--config", "job/run.toml", "--out", "m", "--steps", 2, "--layers", 1
    ).code
    config = byhand.load("m").config
    assert (config.width, config.layers, config.qk_norm) == (16, 1, True)


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("widht = 8", "Did you mean width?"),
        ('width = "wide"', "whole number"),
        ("width = true", "whole number"),
        ("width = ", "line 1"),
        ("width = 8\n[model]\nwidth = 16", "twice"),
    ],
)
def test_a_mistake_in_a_toml_file_is_named(book, refused, toml, words):
    Path("run.toml").write_text(toml + "\n")
    message = refused("train", book, "--config", "run.toml", "--out", "m")
    assert "run.toml" in message
    assert words in message


def test_a_misspelt_keyword_is_refused(book):
    with pytest.raises(byhand.ByhandError, match="Did you mean layers"):
        byhand.train(book, layer=2)


def test_lengths_of_time():
    assert list(map(seconds, ["30s", "1.5m", "1h 30min", 12, "7"])) == [30, 90, 5400, 12, 7]


@pytest.mark.parametrize("text", ["a", "To be, or not to be.", "ab " * 60])
def test_a_very_short_text_trains_with_a_smaller_context_and_says_so(cli, text):
    Path("short.txt").write_text(text)
    result = cli("train", "short.txt", "--out", "m", "--steps", 5, "--json")
    assert "so the context is" in result.err
    assert "too short to hold some back" in result.err
    assert json.loads(result.out)["held_back"] is False
    assert byhand.load("m").context <= len(text) + 1
    assert cli("generate", "m").code == 0


@given(st.floats(-2, 5), st.integers(1, 9), st.integers(1, 12))
def test_sizing_gives_a_valid_model_that_grows_with_time_and_text(log_work, log_tokens, heads):
    def size(work, tokens):
        fixed = {"vocabulary": 500, "heads": heads}
        chosen = fixed | sizing.Sizer(fixed, sizing.Text(tokens, None), work, False).choose(print)
        config = Config(**pick(Config, chosen), kv_heads=heads, feed_forward=3 * chosen["width"])
        return count_parameters(config)

    work, tokens = 10**log_work, 10**log_tokens
    assert size(work, tokens) <= min(size(work * 10, tokens), size(work, tokens * 10))


@given(seeds)
def test_the_parameter_count_is_exact(seed):
    config = random_config(seed, layers=5)
    assert count_parameters(config) == sum(p.size for p in Transformer(config).parameters())


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda model: byhand.train("", steps=1), "not a path"),
        (lambda model: model.evaluate(""), "not a path"),
        (lambda model: model.evaluate(window=999), "at most"),
        (lambda model: model.generate(["a", "b"]), "A conversation is"),
        (lambda model: model.generate("a", max_tokens=2.5), "--max-tokens"),
        (lambda model: model.encode(["a"]), "must be a string"),
        (lambda model: model.logits([1.5]), "whole numbers"),
        (lambda model: byhand.create([]), "some text"),
        (lambda model: byhand.create(["ab"], width="32"), "--width"),
        (lambda model: byhand.Optimizer(model).step({}), "embedding.weight"),
        (lambda model: byhand.load(Path(model.name, "config.json")), "is a file"),
    ],
)
def test_a_slip_in_python_is_named(trained, call, named):
    with pytest.raises(byhand.ByhandError, match=named):
        call(byhand.load(trained))
