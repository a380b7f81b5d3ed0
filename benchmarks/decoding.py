"""Generating and translating, beside the same weights in transformers, CTranslate2 and llama.cpp."""

import json
import shutil
from functools import partial

import limits
from timing import byhand, median_run, new_path, program, python, report, seconds_each

import byhand as api
from byhand.engines.machine import cores

HUB = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
PROMPT, TOKENS, LONG_PROMPT = "The history of the printing press begins with", 128, 512


def converted(folder):
    import ctranslate2

    converter = ctranslate2.converters.TransformersConverter(str(folder))
    return converter.convert(str(new_path()), quantization="float32")


def exported(model, suffix=""):
    model.export(out := new_path(suffix))
    return out


def greedy(model, prompt, tokens):
    model.tokenizer.ends = []  # so that every run has the same length
    return partial(model.generate, prompt, temperature=0, max_tokens=tokens)


def generate(data):
    import torch
    import transformers

    shape = {"layers": 4, "width": 128, "context": 160, "vocabulary": 1024}
    model = api.train(data / "tinyshakespeare.txt", steps=100, progress=False, **shape)
    peer = transformers.AutoModelForCausalLM.from_pretrained(exported(model))
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    theirs = partial(
        peer.generate, torch.tensor([model.encode("ROMEO:")]), do_sample=False, **lengths
    )
    times = seconds_each({"peer": theirs, "ours": greedy(model, "ROMEO:", TOKENS)})
    cells = (f"{TOKENS / seconds:,.0f} tokens/s" for seconds in times.values())
    report(
        "Generating at 4 × 128, beside transformers",
        *cells,
        f"{times['peer'] / times['ours']:.1f}×",
        "5×",
    )


def translate(model, sentences):
    """From text to text. CTranslate2 gets the best of several ways to use the cores."""
    import ctranslate2
    import tokenizers

    folder = exported(model)
    tokenizer, path = (
        tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")),
        converted(folder),
    )

    def theirs(translator, beam, batch):
        sources = [row.tokens for row in tokenizer.encode_batch(sentences)]
        found = translator.translate_batch(sources, beam_size=beam, max_batch_size=batch)
        return tokenizer.decode_batch(
            [list(map(tokenizer.token_to_id, x.hypotheses[0])) for x in found]
        )

    by_batch = ctranslate2.Translator(path, inter_threads=cores(), intra_threads=1)
    by_product = ctranslate2.Translator(path, intra_threads=cores())
    for beam in (1, 5):
        ways = [(by_batch, beam, 32), (by_batch, beam, 128), (by_product, beam, 64)]
        functions = {way: partial(theirs, *way) for way in ways}
        times = seconds_each(functions | {"ours": partial(model.translate, sentences, beam)})
        ours, peer = times.pop("ours"), min(times.values())
        job = f"Translating {len(sentences):,} sentences, beam {beam}, beside CTranslate2"
        report(job, f"{peer:.2f} s", f"{ours:.2f} s", f"{peer / ours:.2f}×", "1×")


def hub(data):
    import ctranslate2

    for name in HUB:
        model, path = api.load(name, "fast"), converted(name)
        generator = ctranslate2.Generator(path, compute_type="float32", intra_threads=cores())
        long = model.decode(
            model.encode((data / "tinyshakespeare.txt").read_text()[:9999])[:LONG_PROMPT]
        )
        functions = {"memory": limits.memory_reader()}
        for job, (prompt, tokens) in {"decode": (PROMPT, TOKENS), "prompt": (long, 1)}.items():
            pieces = [model.tokenizer.backend.encode(prompt).tokens]
            options = {
                "min_length": tokens,
                "max_length": tokens,
                "include_prompt_in_result": False,
            }
            functions[job, "peer"] = partial(generator.generate_batch, pieces, **options)
            functions[job, "ours"] = greedy(model, prompt, tokens)
        times, weights = seconds_each(functions), model.bundle.weights
        others = llama_cpp(model)
        read = (
            TOKENS
            * weights.flat.nbytes
            / times["decode", "ours"]
            / (limits.BYTES / times["memory"])
        )
        for job, tokens, more in [
            ("decode", TOKENS, ["2×", f"{read:.0%} of memory"]),
            ("prompt", LONG_PROMPT, []),
        ]:
            peer, ours = (tokens / times[job, side] for side in ("peer", "ours"))
            peers = (
                f"CTranslate2 {peer:,.0f} tokens/s; llama.cpp {others.get(job, 'is not installed')}"
            )
            report(
                f"{name}: {job}, {tokens} tokens",
                peers,
                f"{ours:,.0f} tokens/s",
                f"{ours / peer:.2f}×",
                *more,
            )
        loading(name, path, 4 * weights.size / 1e6)


def llama_cpp(model):
    """Tokens a second, from our own export in float32."""
    if not shutil.which("llama-bench"):
        return {}
    sizes = ["-p", LONG_PROMPT, "-n", TOKENS, "-t", cores(), "-r", 3]
    rows = json.loads(
        program("llama-bench", "-m", exported(model, ".gguf"), *sizes, "-o", "json").out
    )
    return {"decode" if row["n_gen"] else "prompt": f"{row['avg_ts']:,.0f}" for row in rows}


def loading(name, path, megabytes):
    """Whole processes. CTranslate2's has no tokenizer, and is kept from importing PyTorch."""
    script = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None; import ctranslate2;"
        f"ctranslate2.Generator({path!r}).generate_batch([['The']], max_length=int(sys.argv[1]))"
    )
    ours = partial(byhand, "generate", name, PROMPT, "--temperature", 0, "--max-tokens")
    first = [median_run(partial(x, 2), 3).seconds for x in (partial(python, "-c", script), ours)]
    report(
        f"{name}: start, load and two tokens",
        *(f"{x:.2f} s" for x in first),
        f"{first[0] / first[1]:.2f}×",
    )
    peaks = python("-c", script, TOKENS).megabytes, ours(TOKENS).megabytes
    ratio = f"{peaks[1] / megabytes:.2f}× the float32 weights"
    report(f"{name}: peak memory", *(f"{x:.0f} MB" for x in peaks), ratio, "1.3×")
