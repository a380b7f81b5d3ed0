"""The examples' blocks on every engine, and --block on every command."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from cases import differentiate, random_batch, random_config, random_weights, read
from numpy.testing import assert_allclose

import byhand
from byhand.api.blocks import checked_block
from byhand.arrays import Tokens
from byhand.engines.loading import load_engine
from byhand.engines.plain import Plain
from byhand.generation.decoder import Decoder
from byhand.model.layers import Sequential
from byhand.model.transformer import Block, Transformer

ROOT = Path(__file__).parents[1]
NAMES = ["alibi", "sliding_window", "mixture_of_experts", "token_shift", "new_activation"]
SHAPE = {"width": 16, "heads": 4, "kv_heads": 2, "feed_forward": 12, "layers": 2}
CONFIG = random_config(0, encoder_layers=0, vocabulary=11, context=40, **SHAPE)
ENGINES = pytest.mark.parametrize("engine", ["plain", "fast", "torch"])
EXPERTS = ROOT / "examples/mixture_of_experts.py"


def example(name, engine):
    model = Transformer(CONFIG, checked_block(ROOT / f"examples/{name}.py"))
    weights = random_weights(model, 0)
    return model, weights, load_engine(engine, print)(weights.copy(np.float32))


@ENGINES
@pytest.mark.parametrize("name", NAMES)
def test_an_examples_gradient_is_the_slope_of_its_loss(name, engine):
    (model, weights, ops), batch = example(name, engine), random_batch(CONFIG, 0, [40, 3, 21])
    loss, gradient = differentiate(ops, model, batch)
    direction, losses = np.random.default_rng(0).normal(size=weights.size), []
    for nudge in (1e-7, -2e-7):
        weights.flat[:] += nudge * direction
        losses.append(differentiate(Plain(weights), model, batch)[0])
    assert loss == pytest.approx(losses[0], 1e-5)
    assert gradient.flat @ direction == pytest.approx((losses[0] - losses[1]) / 2e-7, 1e-3)
    if name != "mixture_of_experts":  # whose parameters are others
        stock = Transformer(CONFIG).loss(Plain(weights), batch).value.item()
        assert abs(stock - loss) > 1e-4


@ENGINES
@pytest.mark.parametrize("name", NAMES)
def test_an_example_decodes_alike_with_and_without_the_kv_cache(name, engine):
    model, weights, ops = example(name, engine)
    decoder, rng, texts = Decoder(model, ops, 2), np.random.default_rng(0), [[], []]
    for step, lengths in enumerate([(18, 1), *[(1, 1)] * 6]):
        if step == 4:
            decoder.fork(np.array([0, 0]))
            texts = [texts[0]] * 2
        new = [list(rng.integers(11, size=n)) for n in lengths]
        texts = [text + more for text, more in zip(texts, new, strict=True)]
        expected = model.next_logits(Plain(weights), Tokens.pack(texts)).value
        assert_allclose(read(decoder, new), expected, 1e-3, 2e-4)
    assert decoder.own_code.allows_cache


def test_the_experts_learn_the_same_however_the_batch_is_shared(book, small):
    settings = small | {"block": EXPERTS, "steps": 3, "optimizer": "adamw", "precision": "float32"}
    one, several = (byhand.train(book, threads=n, accumulate=n, **settings) for n in (1, 2))
    assert_allclose(several.weights.flat, one.weights.flat, atol=2e-4)


def test_a_pytorch_module_keeps_the_auxiliary_loss():
    model = byhand.create(["abcdef"], block=EXPERTS, layers=1, width=8)
    module, batch = model.to_torch(), model.batch(["abcdef"])
    module(batch.inputs.ids.tolist())
    auxiliary = model.gradients(batch)[0] - model.loss(batch)
    assert module.auxiliary_loss.item() == pytest.approx(auxiliary, 1e-3) and auxiliary > 0.009
    assert module.eval()([1, 2]).shape[0] == 2 and module.auxiliary_loss == 0


def test_every_command_takes_the_file_and_none_runs_it_unasked(book, cli, refused):
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copy(book, "book.txt")
    page = (ROOT / "docs/laboratory.md").read_text("utf-8")
    tiny = "--steps 2 --layers 1 --width 8 --heads 2 --context 8 --tokenizer char"
    for line in re.findall(r"^byhand (.*)", page, re.MULTILINE):
        assert cli(*shlex.split(line.replace("--time 20s", tiny))).code == 0, line
    file = Path("examples/mixture_of_experts.py")
    file.write_text(file.read_text("utf-8") + "open('ran', 'w').close()\n", "utf-8")
    Path("answers.json").write_text(json.dumps({"decoder.0.feed_forward.gates": [[0] * 4] * 2}))
    for command in [
        "generate runs/experts T --max-tokens 3",
        "score runs/experts T h",
        "eval runs/experts",
        "info runs/experts",
        "explain runs/experts The --backward --out page.html",
        "check runs/experts answers.json --text Th",
        "patch runs/experts Th Te e h",
        "lesson kv-cache runs/experts The",
        "report runs/experts",
        "train --resume --out runs/experts",
        "train book.txt --from runs/experts --lora 1 --steps 1 --out tuned",
    ]:
        flag = re.search(r"add (--block .*?), or", " ".join(refused(*command.split()).split()))[1]
        assert not Path("ran").exists()
        assert cli(*command.split(), *shlex.split(flag)).code == command.startswith("check"), (
            command
        )
        Path("ran").unlink()
    assert "cannot hold" in refused("new", "runs/experts", "--out", "new.toml")
    report = Path("report.html").read_text("utf-8")
    assert "--block mixture_of_experts.py:" in report and Path.cwd().name not in report
    assert "no counterpart" in refused("export", "tuned", "hf", "--block", file)
    assert '"recomputes": false' in Path("page.html").read_text("utf-8").replace('":f', '": f')


def test_the_pages_python_runs_and_a_wrong_block_is_refused(trained, refused):
    code = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/laboratory.md").read_text("utf-8"), re.S
    )
    Path("own.py").write_text(code[0] + "class Block(FadingBlock): pass\n", "utf-8")
    model = byhand.create(["abc"], block="own.py:FadingBlock", layers=1, width=8)
    assert (model.weights["decoder.0.feed_forward.gain"] == np.float32(0.1)).all()
    byhand.create(["abc"], block="own.py:Block", layers=1, width=8).save("m")
    Path("broken.py").write_text("\nimport nothing_at_all\n")
    Path("empty.py").touch()
    for argument, words in {
        "own.py": "Name one",
        "own.py:FadingBlok": "Did you mean FadingBlock",
        "own.py:FadingBlock": "own.py:Block",
        "broken.py": "broken.py, line 2: ModuleNotFoundError",
        "empty.py": "defines no subclass",
        "absent.py": "no file called",
        "own": "FILE.py",
    }.items():
        assert words in refused("info", "m", "--block", argument)
    assert "own.py:Block" in refused("info", "m")
    assert "the stock block" in refused("info", trained, "--block", "own.py:Block")
    assert "None of these" in refused("report", trained, "--block", "own.py:Block")


def test_a_layer_in_place_of_a_name_is_refused_and_not_left_out():
    class Nameless(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.feed_forward = Sequential(self.feed_forward)

    with pytest.raises(byhand.ByhandError, match="first argument must be its name"):
        byhand.create(["abc"], block=Nameless, layers=1, width=8)
