import json
import subprocess
from pathlib import Path

import ctranslate2
import gguf
import pytest
import torch
import transformers
from cases import dates, story
from numpy.testing import assert_allclose

import byhand
from byhand.data.chat import Chat

SWIGLU = {"gated": True, "activation": "silu"}
GPT2 = {"positions": "learned", "norm": "layer", "activation": "gelu"}
DESIGNS = [
    ("arcee", {}),
    ("arcee", {"lines": True, "vocabulary": 259, "tied": False, "context": 64}),
    ("llama", {**SWIGLU, "heads": 4, "kv_heads": 2, "attention_bias": True}),
    ("qwen3", {**SWIGLU, "qk_norm": True}),
    ("gpt2", GPT2),
]


@pytest.fixture
def train(book, small):
    return lambda **settings: byhand.train(book, **small | {"context": 48, "steps": 80} | settings)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *DESIGNS,
        ("gpt2", {**GPT2, "positions": "sinusoidal"}),
        ("gpt_neox", {"norm": "layer"}),
        ("arcee", {"tokenizer": "char"}),
        ("arcee", {"tokenizer": "word"}),
    ],
)
def test_transformers_loads_it_and_so_do_we(train, same_as_transformers, kind, settings):
    model = train(**settings)
    model.export("out")
    _, theirs = same_as_transformers(model, "out", "Zoe\u0308 paints the")
    assert theirs.config.model_type == kind
    same_as_transformers(byhand.load("out"), "out")


def test_text_that_spells_a_special_token_stays_text_there_too(trained, cli):
    assert cli("export", trained, "out", "--format", "hf").code == 0
    text = "a <eos> b\r\n"
    assert transformers.AutoTokenizer.from_pretrained("out")(text).input_ids == byhand.load(
        trained
    ).encode(text)
    assert not {"snapshots.jsonl", "metrics.jsonl"} & {x.name for x in Path("out").iterdir()}
    assert str(trained.parent.parent) not in Path("out/config.json").read_text()


TEXTS = ["Zoë paints", " The cook\r\nsells\nan oar \n", "a <eos> b", "", "Zoe\u0308 at dawn"]


@pytest.fixture
def labelled():
    rows = [f"{line},{line.split()[-1][:-1]}\n" for line in story(200).splitlines()]
    Path("labels.csv").write_text("".join(["text,label\n", *rows]), "utf-8")
    return "labels.csv"


@pytest.mark.parametrize(
    "settings", [{}, {"tokenizer": "word", "tied": False}, {"tokenizer": "char", **GPT2}, None]
)
def test_a_classifier_gives_our_probabilities_in_transformers(labelled, stock, refused, settings):
    texts = TEXTS
    if settings is None:  # a pretrained model reads another closing mark
        settings = {"from_model": stock("llama")}
    else:
        settings, texts = settings | {"layers": 1, "width": 16}, [*TEXTS, story(40)]
    model = byhand.train(labelled, steps=8, engine="plain", progress=False, out="run", **settings)
    model.export("out")
    pipeline = transformers.pipeline("text-classification", "out", truncation=True, top_k=None)
    again = byhand.load("out")
    for text, ours, theirs in zip(
        texts, model.classify(texts), pipeline(texts, batch_size=3), strict=True
    ):
        found = {x["label"]: x["score"] for x in theirs}
        assert found == pytest.approx(ours.probabilities, abs=1e-4), text
        assert again.classify(text).probabilities == pytest.approx(found, abs=1e-4)
    assert again.tokenizer.encode("cook\n") == model.tokenizer.encode("cook\n")

    writer = transformers.AutoModelForCausalLM.from_pretrained("out")
    logits = writer(**pipeline.tokenizer(texts[1], return_tensors="pt")).logits[0].detach()
    assert_allclose(logits, model.logits(texts[1]), atol=1e-3)
    assert "--format hf" in refused("export", "run", "out.gguf")


@pytest.mark.parametrize("settings", [{}, {"field": "text", "lines": True}])
def test_an_adapter_comes_with_a_tokenizer_that_frames_its_prompts(labelled, stock, settings):
    base = stock("llama")
    model = byhand.train(labelled, from_model=base, lora=2, steps=1, progress=False, **settings)
    model.export("out", "peft")
    ids = transformers.AutoTokenizer.from_pretrained("out")("The cook").input_ids
    assert ids == model.encode("The cook") != byhand.load(base).encode("The cook")


def test_the_translator_runs_in_transformers_and_ctranslate2(translator):
    model, sources = byhand.load(translator), [source for source, _ in dates(20, seed=9)]
    model.export("out")
    expected = model.translate(sources, beam=1)
    assert byhand.load("out").translate(sources, beam=1) == expected

    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained("out")
    inputs, target = tokenizer(sources[0], return_tensors="pt"), model.encode(expected[0])
    assert inputs.input_ids[0].tolist() == model.source(sources[0]).ids.tolist()
    assert tokenizer(f" {sources[0]} \n").input_ids == inputs.input_ids[0].tolist()
    logits = theirs(**inputs, decoder_input_ids=torch.tensor([target])).logits[0].detach()
    assert_allclose(logits, model.logits(target, sources[0]), atol=1e-3)
    found = theirs.generate(**tokenizer(sources, return_tensors="pt", padding=True))
    assert [x.strip() for x in tokenizer.batch_decode(found, skip_special_tokens=True)] == expected

    ctranslate2.converters.TransformersConverter("out").convert("converted")
    tokens = [tokenizer.convert_ids_to_tokens(tokenizer.encode(x)) for x in sources]
    results = ctranslate2.Translator("converted").translate_batch(tokens, beam_size=1)
    assert [
        tokenizer.convert_tokens_to_string(x.hypotheses[0]).strip() for x in results
    ] == expected


@pytest.mark.parametrize(("kind", "settings"), DESIGNS)
def test_llama_cpp_gives_our_greedy_text(train, program, kind, settings):
    model, prompt = train(**settings), "The café owner"
    model.export("model.gguf")
    assert gguf.GGUFReader("model.gguf").get_field("general.architecture").contents() == kind
    command = [program("llama-simple"), "-m", "model.gguf", "-n", "24", prompt]  # it is greedy
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stderr[-999:]
    expected = model.generate(prompt, temperature=0, max_tokens=24)
    assert len(expected) > 10
    assert done.stdout.decode().removeprefix("<bos>") == f"{prompt}{expected}\n"


@pytest.mark.parametrize(
    ("format", "settings", "named"),
    [
        ("hf", {"norm_place": "post"}, "--norm-place post"),
        ("hf", {"final_norm": False}, "--no-final-norm"),
        ("hf", {"scale_embedding": True}, "--scale-embedding"),
        ("gguf", {"norm": "layer"}, "--norm layer"),
        ("gguf", {"activation": "relu"}, "--activation relu"),
        ("gguf", {"tokenizer": "char"}, "--tokenizer char"),
    ],
)
def test_a_design_with_no_counterpart_is_refused(train, refused, format, settings, named):
    train(**settings, steps=1, out="model")
    assert named in refused("export", "model", "out", "--format", format)
    assert [path.name for path in Path().iterdir()] == ["model"]


def test_other_refusals(refused, translator, adder):
    assert "translator" in refused("export", translator, "out.gguf")
    assert "--task" in refused("export", adder, "out")
    assert "--norm-place post" in refused("export", "dog", "out")
    assert "--format" in refused("export", "tinyllm", "out", "--format", "onnx")


def test_only_an_earlier_export_is_replaced(trained, cli, refused):
    for out in ("out", "out.gguf"):
        assert cli("export", trained, out).code == 0
        assert "--overwrite" in refused("export", trained, out)
        assert json.loads(cli("export", trained, out, "--overwrite", "--json").out) == {
            "files": [out]
        }
    Path("notes.gguf").write_text("mine")
    byhand.load(trained).save("copy")
    for out in ("notes.gguf", "copy"):
        assert "would be lost" in refused("export", trained, out, "--overwrite")
    assert "not part of a byhand model" in refused(
        "train", "tinyllm", "--out", "out", "--overwrite"
    )


@pytest.mark.parametrize(
    "changed", ["out.gguf", "out/config.json", "out/model.safetensors", "out/tokenizer_config.json"]
)
def test_an_export_that_has_changed_is_not_replaced(trained, cli, refused, changed):
    out, file = changed.split("/")[0], Path(changed)
    assert cli("export", trained, out).code == 0
    content = file.read_bytes()
    edited = b'{"mine": 1,' + content[1:] if file.suffix == ".json" else content[:-4] + b"mine"
    file.write_bytes(edited)
    assert "would be lost" in refused("export", trained, out, "--overwrite")
    assert file.read_bytes() == edited


def test_a_file_that_was_added_to_an_export_is_kept(trained):
    byhand.load(trained).export("out")
    Path("out/README.md").write_text("mine")
    byhand.load(trained).export("out", overwrite=True)
    assert Path("out/README.md").read_text() == "mine"


def test_an_export_does_not_replace_a_file_that_it_did_not_write(trained):
    model = byhand.load(trained)
    model.export("out")
    checksums = json.loads(Path("out/byhand_checksums.json").read_text())
    del checksums["tokenizer.json"]  # as after an export that had no tokenizer
    Path("out/byhand_checksums.json").write_text(json.dumps(checksums))
    with pytest.raises(byhand.ByhandError, match="would be lost"):
        model.export("out", overwrite=True)


def test_an_export_holds_no_local_path(trained, book, tmp_path):
    for out in ("out", "out.gguf"):
        byhand.load(trained).export(tmp_path / out)
    for file in [*Path("out").iterdir(), Path("out.gguf")]:
        for folder in (trained.parent, book.parent, tmp_path, tmp_path.parents[1]):
            assert f"/{folder.name}".encode() not in file.read_bytes()


def test_the_plain_chat_template_goes_through_saving_and_export(trained, refused):
    assert "no chat template" in refused("generate", trained, "Who?", "--chat")
    model = byhand.load(trained)
    model.saved.tokenizer = model.tokenizer.with_chat()
    model.save("chatty")
    byhand.load("chatty").export("out")
    talk = [{"role": role, "content": "Zoë"} for role in ("system", "user", "assistant", "user")]
    text = "System:\nZoë\nUser:\nZoë\nAssistant:\nZoë", "User:\nZoë\nAssistant:\n"
    expected = [*model.encode(text[0]), model.tokenizer.end, *model.encode(text[1])]
    theirs = transformers.AutoTokenizer.from_pretrained("out")
    assert theirs.apply_chat_template(talk, add_generation_prompt=True)["input_ids"] == expected
    for folder in ("chatty", "out"):
        tokenizer = byhand.load(folder).tokenizer
        assert Chat(tokenizer).prompt_ids(talk) == expected
        assert not tokenizer.pretrained
