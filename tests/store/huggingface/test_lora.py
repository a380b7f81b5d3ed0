"""LoRA against PEFT, and the life of an adapter's folder."""

import json
import os
import shutil

import numpy as np
import pytest
import torch
import transformers
from cases import story

import byhand
from byhand.engines.engine import DropoutState
from byhand.engines.loading import load_engine
from byhand.errors import ByhandError
from byhand.runtime.hardware import has_bfloat16
from byhand.training.loop import Observer

TEXTS = ["Zoë paints the blue door at noon.", "A dog runs."]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "story.txt").write_text(story(150), "utf-8")
    return tmp_path / "story.txt"


def tune(text, base, **settings):
    usual = {"lora": 3, "steps": 6, "lr": 0.01, "window": 16, "batch": 4, "progress": False}
    return byhand.train(text, from_model=base, **usual | settings)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "qwen2"])
def test_peft_loads_the_adapter_with_our_logits_and_gradients(stock, text, tmp_path, kind):
    import peft

    base = stock(kind, torch.bfloat16)
    tune(text, base, out=tmp_path / "run")
    byhand.load(tmp_path / "run").export(tmp_path / "adapter", "peft")
    frozen = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    ids = byhand.load(base).encode(TEXTS[0])
    untuned = frozen(torch.tensor([ids])).logits.detach()
    theirs = peft.PeftModel.from_pretrained(frozen, tmp_path / "adapter", is_trainable=True).eval()
    result = theirs(torch.tensor([ids]), labels=torch.tensor([ids]))
    result.loss.backward()
    assert (result.logits - untuned).abs().max() > 0.1
    wanted = {name: x.grad.numpy() for name, x in theirs.named_parameters() if x.requires_grad}
    for engine in ("plain", "fast", "torch"):
        ours = byhand.load(tmp_path / "run", engine)
        assert abs(ours.logits(ids) - result.logits[0].detach().numpy()).max() < 1e-3
        _, gradients = ours.gradients(ours.batch(TEXTS[:1]))
        # Written as an adapter, the gradients get PEFT's names and layout.
        ours.weights.flat[:] = gradients.flat
        ours.export(tmp_path / engine, "peft")
        for name, found in peft.load_peft_weights(tmp_path / engine).items():
            expected = wanted[name.replace(".weight", ".default.weight")]
            if "c_attn.lora_B" in name:  # of their one matrix, we have the blocks on the diagonal
                expected = expected * np.kron(np.eye(3), np.ones((32, 3)))
            assert found.numpy() == pytest.approx(expected, abs=2e-4), (engine, name)
    assert str(tmp_path) not in (tmp_path / "adapter/adapter_config.json").read_text()


@pytest.mark.skipif(not has_bfloat16(), reason="needs AVX-512 BF16")
@pytest.mark.parametrize(
    ("kind", "dtype", "rank", "sizes"),
    [
        ("llama", torch.bfloat16, 16, {"hidden_size": 64, "intermediate_size": 1000}),
        ("qwen2", torch.bfloat16, 3, {"vocab_size": 1601, "intermediate_size": 50}),
        ("gpt2", torch.float32, 1, {"n_inner": 45}),
    ],
)
def test_the_fused_layer_agrees_with_the_plain_one(stock, text, kind, dtype, rank, sizes):
    model = tune(text, stock(kind, dtype, **sizes), lora=rank, steps=3, precision="float32")
    engine = load_engine("fast", print, "bfloat16")(model.weights)
    found, loss = model.weights.zeros(), model.transformer.loss
    for texts in (TEXTS, TEXTS[::-1], TEXTS, TEXTS[:1] * 5):  # the third is a replay
        batch = model.batch(texts)
        wanted, gradients = byhand.Model(model.saved, "plain", "plain").gradients(batch)
        assert engine.differentiate(loss, batch, found, DropoutState()) == pytest.approx(
            wanted, rel=0.01
        )
        for name, expected in gradients.items():
            assert np.linalg.norm(found[name] - expected) < 0.08 * np.linalg.norm(expected), name
        assert engine.array(loss(engine, batch)).item() == pytest.approx(wanted, rel=0.01)


def test_a_large_table_in_bfloat16_is_widened_in_pieces(stock, text, monkeypatch):
    model = tune(text, stock("llama", torch.bfloat16), steps=2)
    batch = model.batch(TEXTS)
    _, wanted = byhand.Model(model.saved, "plain", "plain").gradients(batch)
    monkeypatch.setattr("byhand.engines.fast.matrix.WIDENED", 1000)
    _, found = byhand.Model(model.saved, "fast", "fast").gradients(batch)
    assert found.flat == pytest.approx(wanted.flat, abs=1e-4)


def test_frozen_weights_are_never_copied_and_the_run_resumes_bit_for_bit(stock, text, tmp_path):
    class Stop(Observer):
        def stepped(self, loop):
            name = "decoder.0.attention.values.weight"
            assert loop.trainer.weights[name] is loop.run.saved.weights[name]
            assert loop.trainer.weights[name].dtype.name == "bfloat16"
            assert name not in loop.trainer.optimizer.mean
            loop.signal = 2 * (loop.progress.step == 3)

    base = stock("llama", torch.bfloat16)
    whole = tune(text, base, engine="fast", average=0.3)
    with pytest.raises(byhand.Interrupted):
        tune(text, base, engine="fast", average=0.3, out=tmp_path / "run", progress=Stop())
    sizes = {x.name: x.stat().st_size for x in (tmp_path / "run").glob("*.safetensors")}
    assert sizes.keys() == {"adapter.safetensors", "resume.safetensors"}
    assert sizes["resume.safetensors"] < 5 * sizes["adapter.safetensors"]
    resumed = byhand.train(out=tmp_path / "run", resume=True, progress=False)
    assert whole.weights.flat.any() and (resumed.weights.flat == whole.weights.flat).all()


def test_a_copy_and_an_export_are_merged_and_need_no_base(stock, text, tmp_path):
    base = stock("llama", torch.bfloat16)
    model = tune(text, base, engine="torch")
    ids = model.encode(TEXTS[0])
    model.save(tmp_path / "copy")
    model.export(tmp_path / "hf")
    shutil.rmtree(base)
    for name in ("copy", "hf"):
        assert abs(byhand.load(tmp_path / name).logits(ids) - model.logits(ids)).max() < 1e-4
        assert str(tmp_path) not in (tmp_path / name / "config.json").read_text()
    with pytest.raises(ByhandError, match="trained with --lora"):
        byhand.load(tmp_path / "copy").export(tmp_path / "adapter", "peft")


def test_a_changed_or_missing_base_is_refused(stock, text, tmp_path):
    base, run = stock("llama"), tmp_path / "run"
    byhand.load(base).save(tmp_path / "ours")
    tune(text, os.path.relpath(tmp_path / "ours"), out=run)
    assert byhand.load(run).saved.base.id == str(tmp_path / "ours")
    tune(text, base, out=run, overwrite=True)
    assert json.loads((run / "config.json").read_text())["base"]["id"] == str(base)
    with pytest.raises(ByhandError, match="is an input of this command"):
        tune(text, tmp_path / "ours", out=tmp_path / "ours", overwrite=True)
    for folder in (base, run):
        shutil.move(folder, tmp_path / "moved" / folder.name)
    shutil.copytree(tmp_path / "moved/run", run)
    assert byhand.load(tmp_path / "moved/run").config.lora_rank == 3  # they moved together
    with pytest.raises(ByhandError, match=r"adapter for .*llama, which cannot be opened"):
        byhand.load(run)
    stock("llama", torch.bfloat16)
    with pytest.raises(ByhandError, match="whose weights have changed"):
        byhand.load(run)


def test_an_adapter_goes_on_learning_or_is_merged(stock, text, tmp_path):
    first = tune(text, stock("llama"), out=tmp_path / "run")
    for rank in (None, 0):
        second = tune(text, tmp_path / "run", lora=rank, lr=1e-3)
        assert second.saved.base == (None if rank == 0 else first.saved.base)
        started_at = second.saved.metrics[0]["held_back_loss"]
        assert started_at == pytest.approx(
            first.info()["training"]["progress"]["best_loss"], rel=1e-4
        )
    with pytest.raises(ByhandError, match="adapter of rank 3"):
        tune(text, tmp_path / "run", lora=4)
    with pytest.raises(ByhandError, match="--lora does not apply without --from"):
        byhand.train(text, lora=4)


def test_explain_shows_the_adapter_and_updates_nothing_else(stock, text):
    trace = tune(text, stock("llama", torch.bfloat16)).explain("A dog runs.", backward=True)
    layer = "decoder.1.feed_forward.hidden"
    frozen, down, up = (trace[f"{layer}.{x}"] for x in ("frozen", "lora_down", "lora_up"))
    assert down.shape[1] == 3 and trace[layer] == pytest.approx(frozen + up)
    updated = [name for name in trace if name.startswith("update.")]
    assert len(updated) == 28 and all(name.endswith(("lora_a", "lora_b")) for name in updated)
