import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
import transformers

import byhand
from byhand.generation.decoder import Decoder

TEMPLATE = (
    "{% for m in messages %}{{ bos_token + m.role + ':' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<bos>assistant:{% endif %}"
)
ADVICE = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.05}
ADVICE |= {"repetition_penalty": 1.5, "max_new_tokens": 7}


def advise(folder, advice):
    file = folder / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | advice))
    return byhand.load(folder)


def test_a_models_own_defaults_apply_and_are_kept_through_tuning_and_export(stock, book):
    folder = stock("llama")
    plain, model = byhand.load(folder), advise(folder, ADVICE)
    flags = {k.replace("_new", ""): x for k, x in ADVICE.items() if k != "do_sample"}
    assert model.generate("Zoë", seed=1) == plain.generate("Zoë", seed=1, **flags)
    assert model.generate("Zoë", seed=1, top_k=2) == plain.generate(
        "Zoë", seed=1, **flags | {"top_k": 2}
    )
    byhand.train(book, from_model=folder, out="tuned", steps=1, progress=False)
    byhand.load("tuned").export("out")
    theirs = transformers.GenerationConfig.from_pretrained("out")
    assert {name: getattr(theirs, name) for name in ADVICE} == ADVICE
    byhand.load("tuned").export("out.gguf")
    assert gguf.GGUFReader("out.gguf").get_field("general.sampling.top_k").contents() == 20


def test_greedy_text_with_a_repetition_penalty_is_that_of_transformers(stock, same_as_transformers):
    folder = stock("llama")
    without = byhand.load(folder).generate("Zoë", temperature=0, max_tokens=60)
    model = advise(folder, {"do_sample": False, "repetition_penalty": 3.0})
    same_as_transformers(model, folder, tokens=60)
    assert model.generate("Zoë", max_tokens=60) == model.generate("Zoë", max_tokens=60) != without
    assert len({model.generate("Zoë", top_k=99, seed=n, max_tokens=9) for n in range(3)}) > 1
    with pytest.raises(byhand.ByhandError, match=r"generation_config\.json: top_p must be"):
        advise(folder, {"do_sample": True, "top_p": 7})


@pytest.mark.parametrize("how", [{"engine": "plain"}, {"engine": "fast"}, {"precision": "int8"}])
def test_a_chat_reads_only_what_is_new(stock, how, monkeypatch):
    folder = stock("llama", tokens={"chat_template": TEMPLATE}, max_position_embeddings=512)
    model, read, append = byhand.load(folder, **how), [], Decoder.append
    monkeypatch.setattr(Decoder, "append", lambda *x: read.append(len(x[1][0])) or append(*x))

    def prefilled():
        fresh = byhand.load(folder, **how)
        fresh.weights["decoder.0.attention.norm.gain"][:] = model.weights[
            "decoder.0.attention.norm.gain"
        ]
        messages.append({"role": "user", "content": "Why?"})
        expected = fresh.generate(messages, seed=0, max_tokens=4)
        read.clear()
        assert model.generate(messages, seed=0, max_tokens=4) == expected
        messages.append({"role": "assistant", "content": expected})
        return sum(read)

    messages = [{"role": "system", "content": "zq" * 105}]
    assert prefilled() > 210
    assert prefilled() < 45 and prefilled() < 45  # the tables grow, too
    model.weights["decoder.0.attention.norm.gain"][:] *= -1
    assert prefilled() > 210


def test_conversations_are_batched_and_replies_are_scored(stock):
    folder = stock("llama", tokens={"chat_template": TEMPLATE})
    model, options = byhand.load(folder), {"temperature": 0, "max_tokens": 5}
    talks = [[{"role": "user", "content": text}] for text in ("Who?", "Why not?")]
    replies = [model.generate(talk, **options) for talk in talks]
    assert model.generate(talks, **options) == replies
    assert model.generate(["Who?", "Why not?"], chat=True, **options) == replies
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids, reply = tokenizer.apply_chat_template(talks[0], add_generation_prompt=True), "Zoë paints"
    whole = torch.tensor([ids["input_ids"] + tokenizer.encode(reply)])
    labels = whole.masked_fill(torch.arange(whole.shape[1]) < len(ids["input_ids"]), -100)
    loss = transformers.AutoModelForCausalLM.from_pretrained(folder)(whole, labels=labels).loss
    expected = -loss.item() * len(tokenizer.encode(reply))
    assert model.score("Who?", [reply], chat=True) == pytest.approx([expected], abs=1e-3)


@pytest.mark.parametrize(("kind", "dtype"), [("gpt2", torch.float16), ("qwen2", torch.bfloat16)])
def test_int8_is_the_same_from_their_files_and_from_ours(stock, kind, dtype, monkeypatch):
    monkeypatch.setattr("byhand.arrays.PIECE", 999)
    folder = stock(kind, dtype=dtype)
    byhand.load(folder).save("ours")
    ids, exact = list(range(250, 270)), byhand.load(folder).logits(range(250, 270))
    found = [byhand.load(name, precision="int8").logits(ids) for name in (folder, "ours")]
    np.testing.assert_array_equal(*found)
    assert np.linalg.norm(found[0] - exact) < 0.05 * np.linalg.norm(exact)


def test_an_int8_export_is_q8_0(trained, cli, program):
    for name, flags in {"exact.gguf": [], "int8.gguf": ["--precision", "int8"]}.items():
        assert cli("export", trained, name, *flags).code == 0
    exact, int8 = (gguf.GGUFReader(name).tensors for name in ("exact.gguf", "int8.gguf"))
    for wide, narrow in zip(exact, int8, strict=True):
        assert narrow.tensor_type.name == ("Q8_0" if len(wide.shape) == 2 else "F32")
        numbers = gguf.dequantize(narrow.data, narrow.tensor_type)
        np.testing.assert_allclose(numbers, wide.data, atol=np.abs(wide.data).max() / 200)
    assert Path("int8.gguf").stat().st_size < Path("exact.gguf").stat().st_size / 2
    command = [program("llama-simple"), "-m", "int8.gguf", "-n", "1", "Zoë paints the blue"]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.stdout.decode().endswith("blue door\n"), done.stderr[-999:]
