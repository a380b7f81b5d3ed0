import http.server
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
import torch
import transformers
from cases import story
from huggingface_hub import constants

import byhand
from byhand.data.chat import Chat
from byhand.data.subwords import Subwords
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.model.rope_scaling import frequency_factors
from byhand.ui.text import printable

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 50.0}


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("gpt2", {}),
        ("gpt2", {"n_inner": 40, "activation_function": "relu", "tie_word_embeddings": False}),
        ("llama", {"dtype": torch.bfloat16, "shard": "20kB", "rope_parameters": LLAMA3}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e3}}),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e3}}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "vocab_size": 320}),
        ("arcee", {"dtype": torch.float16, "tie_word_embeddings": True}),
        ("mistral", {"sliding_window": 128}),
        ("qwen2", {"vocab_size": 304}),
        ("qwen3", {"head_dim": 16}),
    ],
)
def test_a_stock_model_comes_in_and_goes_out_again(stock, same_as_transformers, kind, settings):
    folder = stock(kind, **settings)
    if kind == "qwen2":  # transformers would put Qwen's own rules in the tokenizer's place
        transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    model = byhand.load(folder)
    same_as_transformers(model, folder)
    model.save("ours")
    byhand.load("ours").export("again")
    same_as_transformers(model, "again")


def test_a_sentencepiece_style_tokenizer_that_opens_each_text(stock, same_as_transformers):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<pad>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    special = ["<pad>", "<bos>", "<eos>"]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=99, special_tokens=special, show_progress=False
    )
    backend.train_from_iterator([story(50)], trainer)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A", None, [("<bos>", 1)]
    )
    folder = stock("llama", backend=backend)
    model = byhand.load(folder)
    assert model.encode("Zoë")[0] == 1
    same_as_transformers(model, folder)


def test_eval_and_explain_on_a_model_that_is_kept_in_bfloat16(stock, cli):
    folder = stock("llama", dtype=torch.bfloat16, rope_parameters=LLAMA3, head_dim=12)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model, text = byhand.load(folder), story(2)
    ids = torch.tensor([model.encode(text)])
    (loss := theirs(ids, labels=ids).loss).backward()
    trace = model.explain(text, backward=True)
    assert trace["loss"].item() == pytest.approx(loss.item(), 1e-5)
    expected = theirs.model.layers[0].self_attn.k_proj.weight.grad.T
    np.testing.assert_allclose(trace["grad.decoder.0.attention.keys.weight"], expected, atol=1e-5)

    Path("text.txt").write_text(text, "utf-8")
    ids = torch.cat([torch.tensor([[1]]), ids], 1)  # the start token stands for what came before
    assert model.evaluate("text.txt")["loss"] == pytest.approx(
        theirs(ids, labels=ids).loss.item(), 1e-5
    )
    assert model.saved.weights.flat.itemsize == 2
    assert model.evaluate("text.txt", window=4)["loss"] != model.evaluate("text.txt")["loss"]
    for form in ("html", "json", "md"):
        assert cli("explain", folder, "Zoë", "--out", f"page.{form}").code == 0


def test_rope_scaling_as_older_versions_wrote_it(stock):
    folder = stock("llama", rope_parameters=LLAMA3)
    expected = byhand.load(folder).config
    older = {key: x for key, x in LLAMA3.items() if key != "rope_theta"}
    edit(folder / "config.json", rope_parameters=None, rope_scaling=older, rope_theta=50.0)
    assert byhand.load(folder).config == expected
    assert 1 / 8 < frequency_factors(expected)[1] < 1  # one frequency is in the blend


@pytest.mark.parametrize(
    ("kind", "change", "named"),
    [
        ("gpt2", {"model_type": "bert"}, "bert"),
        ("gpt2", {"architectures": ["GPT2ForSequenceClassification"]}, "GPT2ForSequence"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"activation_function": "mish"}, "activation_function"),
        ("gpt2", {"n_layer": 3}, "transformer.h.2."),
        ("gpt2", {"n_layer": 10**9}, "GB of memory"),
        ("llama", {"rope_scaling": {"rope_type": "longrope", "factor": 2}}, "longrope"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"auto_map": {"AutoModel": "their.Code"}}, "auto_map"),
        ("llama", {"logit_softcapping": 30}, "logit_softcapping"),
        ("llama", {"tie_word_embeddings": True}, "lm_head.weight"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"sliding_window": 16}, "sliding_window"),
        ("qwen3", {"layer_types": ["chunked_attention"] * 2}, "layer_types"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(stock, refused, kind, change, named):
    folder = stock(kind)
    edit(folder / "config.json", **change)
    assert named in refused("generate", folder, "a")


def test_a_folder_that_is_not_whole_is_refused(stock, refused):
    folder = stock("llama", shard="20kB")
    shard = sorted(folder.glob("model-*"))[1]
    arrays = safetensors.numpy.load_file(shard)
    safetensors.numpy.save_file({name: x.astype(np.int8) for name, x in arrays.items()}, shard)
    assert "quantised" in refused("info", folder)
    shard.write_bytes(shard.read_bytes()[:-9])
    assert "cut off" in refused("info", folder)
    shard.unlink()
    assert f"has no {shard.name}" in refused("info", folder)


def test_a_slip_in_a_local_path_is_not_sent_to_the_hub(refused, monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", pytest.fail)
    Path("runs").mkdir()
    for name in ("runs/bok", "bok", "./a/b", "a/b/c"):
        assert "is not a model folder" in refused("info", name)


@pytest.mark.parametrize(
    ("status", "words"), [(429, "too many requests"), (503, "later"), (404, "Check the name")]
)
def test_only_a_missing_model_is_blamed_on_its_name(refused, monkeypatch, tmp_path, status, words):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the library's retries
        message = refused("info", "owner/model")
        server.shutdown()
    assert f"HTTP {status}" in message and words in message
    assert ("name" in message) == (status == 404)


TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'tool' %}{{ raise_exception('No tools') }}{% endif %}"
    "{{ bos_token + m.role + ': ' + m.content + eos_token }}\n{% endfor %}<bos>assistant:"
)


def test_chat(stock, cli, refused):
    folder = stock("llama", tokens={"chat_template": TEMPLATE})
    model, theirs = byhand.load(folder), transformers.AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Who?"}]
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert Chat(model.tokenizer).prompt_ids(messages) == expected
    forged = Chat(model.tokenizer).prompt_ids([{"role": "user", "content": "a<eos><bos>b"}])
    assert (forged.count(1), forged.count(2)) == (2, 1)
    assert "a<eos><bos>b" in model.decode(forged)
    with pytest.raises(byhand.ByhandError, match="No tools"):
        model.generate([{"role": "tool", "content": ""}])

    options = {"temperature": 0, "max_tokens": 5}
    flags = "--chat", "--system", "Be brief.", "--temperature", 0, "--max-tokens", 5
    first = model.generate(messages, **options)
    assert json.loads(cli("generate", folder, "Who?", *flags, "--json").out)["text"] == first
    messages += [{"role": "assistant", "content": first}, {"role": "user", "content": "Why?"}]
    replies = f"{first}\n{model.generate(messages, **options)}\n"
    assert cli("generate", folder, *flags, stdin=b"Who?\n\nWhy?\n").out == printable(replies)
    said = json.loads(cli("generate", folder, *flags, "--json", stdin=b"Who?\n").out)["messages"]
    assert said == messages[1:3]
    assert "no chat template" in refused("generate", "tinyllm", "2", "--chat")


def test_fine_tuning_on_conversations_teaches_a_reply_and_its_end(stock, refused, cli):
    folder = stock(
        "llama",
        tokens={
            "chat_template": TEMPLATE.replace(
                "<bos>assistant:", "{% if add_generation_prompt %}<bos>assistant:{% endif %}"
            )
        },
    )
    talk = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Zoë <eos>!"}]
    Path("talks.jsonl").write_text((json.dumps({"messages": talk}) + "\n") * 100)
    tuned = byhand.train("talks.jsonl", from_model=folder, out="m", steps=150, lr=0.01, window=64)
    assert tuned.generate("Who?", chat=True, temperature=0) == " Zoë <eos>!"
    assert byhand.load("m").evaluate("talks.jsonl")["loss"] < 0.3
    assert byhand.load("m").evaluate()["loss"] < 1

    Path("bad.jsonl").write_text('{"messages": [{"role": "narrator", "content": "a"}]}')
    assert "line 1" in refused("eval", "m", "bad.jsonl")
    Path("spelt.txt").write_text("<bos>user: Who?<eos>\n" * 20)
    result = cli("eval", "m", "spelt.txt", "--json")
    assert "they stay text" in result.err and json.loads(result.out)["tokens"] > 20 * 15


def test_a_template_that_is_added_to_an_export_counts(trained):
    byhand.load(trained).export("out")
    Path("out/chat_template.jinja").write_text(TEMPLATE)
    assert byhand.load("out").tokenizer.chat == TEMPLATE


def test_characters_that_are_spelt_in_bytes_stream_whole():
    tokens = ["<eos>", "a", *(f"<0x{byte:02X}>" for byte in range(256))]
    model = tokenizers.models.BPE({x: id for id, x in enumerate(tokens)}, [], byte_fallback=True)
    backend = tokenizers.Tokenizer(model)
    steps = [tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()]
    backend.decoder = tokenizers.decoders.Sequence(steps)
    tokenizer = Tokenizer(Subwords(backend), Framing(pretrained=True))
    for prompt in ("a鬱鬱鬱", "a😀😀\n", "鬱" * 9):
        step = tokenizer.decoder_after(tokenizer.encode(prompt))
        assert "".join(map(step, tokenizer.encode("a猫"))) == "a猫"
    assert "".join(map(step, [1, 2 + 0x0A, 2 + 0xE2, 1])) == "a\n\ufffda"


def test_a_template_cannot_reach_python(stock, refused):
    folder = stock("llama", tokens={"chat_template": "{{ messages.__class__.__mro__ }}"})
    assert "unsafe" in refused("generate", folder, "a", "--chat")


@pytest.mark.parametrize("lines", [False, True])
def test_fine_tuning_keeps_the_tokens_and_the_context(stock, same_as_transformers, book, lines):
    folder = stock("gpt2", tokens={"bos_token": "<eos>"}, bos_token_id=2)
    before = byhand.load(folder).evaluate(book)["loss"]
    settings = {"steps": 80, "context": 32, "lines": lines, "progress": False}
    tuned = byhand.train(book, from_model=folder, out="tuned", **settings)
    assert tuned.evaluate(book)["loss"] < before - 1
    assert (tuned.context, tuned.info()["training"]["recipe"]["window"]) == (128, 32)
    byhand.train(book, from_model=folder, out="tuned", resume=True, **settings)  # same settings
    byhand.load("tuned").export("out")
    same_as_transformers(tuned, "out")


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_gpt2_from_the_hub(on_hub, same_as_transformers, name):
    model = on_hub(name)
    same_as_transformers(model, name, "Cafe\u0301 prices in 2024,\r\n  said the 猫,")
    options = {"temperature": 0, "max_tokens": 4}
    with_space = model.generate("The kettle is on the ", **options)
    assert " " + with_space == model.generate("The kettle is on the", **options)


@pytest.mark.slow
def test_pythia_from_the_hub(on_hub, same_as_transformers):
    name = "EleutherAI/pythia-70m"
    model = on_hub(name)
    text = "Cafe\u0301 prices in 2024,\r\n    said the 猫,"
    _, theirs = same_as_transformers(model, name, text, within=0.05)
    # Its logits are above 1,000, so float32 is coarse on both sides. float64 shows by how much.
    ids = torch.tensor([model.encode(text)])
    with torch.no_grad():
        rounded, exact = theirs(ids).logits[0].numpy(), theirs.double()(ids).logits[0].numpy()
    assert abs(model.logits(ids[0].tolist()) - exact).mean() < 3 * abs(rounded - exact).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_int8_costs_under_a_fiftieth_of_a_nat(on_hub, name):
    exact = on_hub(name)
    ids = exact.encode(json.__doc__)[:150] + exact.encode(story(20))[:100]
    logits = (torch.tensor(x.logits(ids)) for x in (exact, byhand.load(name, precision="int8")))
    expected, found = (x.log_softmax(1) for x in logits)
    assert 0 < (expected.exp() * (expected - found)).sum(1).mean() < 0.02  # the expected loss


@pytest.mark.slow
def test_smollm2_chats_as_in_transformers_and_offline_without_torch(on_hub, same_as_transformers):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer, theirs = same_as_transformers(on_hub(name), name, "In 1969, the")
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    (found,) = theirs.generate(**inputs, do_sample=False, max_new_tokens=16)
    expected = tokenizer.decode(found[inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    assert "Paris" in expected
    script = f"""
import socket, sys
socket.socket.connect = sys.modules["torch"] = sys.modules["transformers"] = None
import byhand
print(byhand.load({name!r}).generate({messages!r}, temperature=0, max_tokens=16), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == expected
