"""Using a model: generation beside `transformers`, and how soon commands start."""

import os
from unittest import mock

from timing import byhand, median_run, new_path, report, seconds_each


def generate(data):
    import torch
    import transformers

    import byhand as api

    out = new_path()
    shape = ["--layers", 4, "--width", 128, "--context", 128, "--vocabulary", 1024]
    byhand("train", data / "tinyshakespeare.txt", "--out", out, "--steps", 100, *shape)
    model, tokens = api.load(out, "fast"), 120
    config = transformers.ArceeConfig(
        vocab_size=1024,
        hidden_size=128,
        intermediate_size=model.config.feed_forward,
        num_hidden_layers=4,
        num_attention_heads=model.config.heads,
        tie_word_embeddings=True,
        bos_token_id=1,
        eos_token_id=2,
    )
    peer, prompt = (
        transformers.ArceeForCausalLM(config).eval(),
        torch.tensor([model.encode("ROMEO:")]),
    )
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    times = seconds_each(
        {
            "peer": lambda: peer.generate(prompt, do_sample=False, pad_token_id=0, **lengths),
            "ours": lambda: model.generate("ROMEO:", temperature=0, max_tokens=tokens),
        }
    )
    cells = (f"{tokens / seconds:,.0f} tokens/s" for seconds in times.values())
    report("Generating at 4 × 128", *cells, f"{times['peer'] / times['ours']:.1f}×")
    for command in (["generate", out, "ROMEO:"], ["eval", out], ["info", out]):
        seconds = median_run(lambda command=command: byhand(*command)).seconds
        report(f"`byhand {command[0]}` on that model", "", f"{seconds:.2f} s", "")


def start(data):
    report("`byhand --help`", "", f"{median_run(lambda: byhand('--help')).seconds:.2f} s", "")
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(new_path())):
        command = ["train", data / "tinyshakespeare.txt", "--steps", 200, "--out"]
        first, second = (byhand(*command, new_path()) for _ in range(2))
    extra = f"{first.seconds - second.seconds:.1f} s, {first.megabytes:.0f} MB"
    report("The first compilation", "", extra, "")


def explain(data):
    import byhand as api

    report(
        "`byhand explain dog`",
        "",
        f"{median_run(lambda: byhand('explain', 'dog')).seconds:.2f} s",
        "",
    )
    out, page = new_path(), new_path(".html")
    byhand("train", data / "tinyshakespeare.txt", "--out", out)
    model = api.load(out)
    text = model.decode(model.encode((data / "tinyshakespeare.txt").read_text()[:999])[:64])
    for more in ([], ["--backward"]):
        run = median_run(lambda more=more: byhand("explain", out, text, "--out", page, *more))
        job = f"A page for 64 tokens of the default Shakespeare model {' '.join(more)}"
        report(job, "", f"{run.seconds:.2f} s, a file of {page.stat().st_size / 1e6:.1f} MB", "")
