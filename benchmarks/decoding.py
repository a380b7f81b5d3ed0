"""Decoding, beside the same weights in transformers, CTranslate2 and llama.cpp."""

import json
import os
import re
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen, check_call

import limits
import peer_generator
from timing import AVX2, byhand, median_run, new_path, program, report, seconds_each

import byhand as api
from byhand.runtime.hardware import cores

GPT2, SMOLLM2 = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
HUB, LARGER = [GPT2, SMOLLM2], "HuggingFaceTB/SmolLM2-360M"
PROMPT, TOKENS, LONG_PROMPT = "The history of the printing press begins with", 128, 512
BATCH, BATCH_TOKENS = 32, 32
ROUNDS, TURN = 3, 0.2  # a turn lasts at least so many seconds
TRIAL = 4  # tokens, on which a peer's settings are compared
SAMPLINGS = {
    "top-p": {"top_p": 0.95},
    "every filter": {"top_k": 50, "top_p": 0.95, "min_p": 0.02, "repetition_penalty": 1.1},
}
Q8_0_TARGETS = {(GPT2, "one"): "1.5×", (SMOLLM2, "one"): "2×"} | {(x, "prefill"): "3×" for x in HUB}

# LLVM's names for the instructions that llama.cpp has kernels for, and its own.
LLAMA_CPP_INSTRUCTIONS = {
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "avxvnni": "AVX_VNNI",
    "avx512f": "AVX512",
    "avx512vnni": "AVX512_VNNI",
    "avx512bf16": "AVX512_BF16",
    "dotprod": "DOTPROD",
    "i8mm": "MATMUL_INT8",
}


def converted(folder, precision="float32"):
    import ctranslate2

    converter = ctranslate2.converters.TransformersConverter(str(folder))
    return converter.convert(str(new_path()), quantization=precision)


def exported(model, suffix=""):
    model.export(out := new_path(suffix))
    return out


def decoder(model, prompts, tokens, **sampling):
    """A function that makes exactly so many tokens for each prompt, going on past an end token."""
    model.tokenizer.ends = []
    options = {"seed": 0, **sampling} if sampling else {"temperature": 0}
    decode = partial(model.generate, prompts, max_tokens=tokens, **options)
    # Encoding the text again can merge a few of its tokens, and special tokens leave no text.
    made = sum(len(model.encode(text)) for text in decode())
    assert made >= len(prompts) * tokens * 3 // 4, "decoding stopped early"
    return decode


def generate(data):
    import torch
    import transformers

    shape = {"layers": 4, "width": 128, "context": 160, "vocabulary": 1024}
    model = api.train(data / "tinyshakespeare.txt", steps=100, progress=False, **shape)
    peer = transformers.AutoModelForCausalLM.from_pretrained(exported(model))
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    prompt = torch.tensor([model.encode("ROMEO:")])
    theirs = partial(peer.generate, prompt, do_sample=False, **lengths)
    ours = decoder(model, ["ROMEO:"], TOKENS)
    same_text = model.decode(theirs()[0].tolist()) == "ROMEO:" + ours()[0]
    times = seconds_each({"peer": theirs, "ours": ours})
    report(
        "Generating at 4 × 128, beside transformers",
        *(f"{TOKENS / seconds:,.0f} tokens/s" for seconds in times.values()),
        f"{times['peer'] / times['ours']:.1f}×",
        "5×",
        differs="the peer is eager, not compiled" + ("" if same_text else "; the texts differ"),
    )


def translate(model, sentences):
    """From text to text. CTranslate2 gets the best of several ways to use the cores."""
    import ctranslate2
    import tokenizers

    folder = exported(model)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    path = converted(folder)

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
        functions["ours"] = partial(model.translate, sentences, beam=beam)
        both = zip(functions["ours"](), functions[ways[0]](), strict=True)
        unlike = sum(a.strip() != b.strip() for a, b in both)
        times = seconds_each(functions)
        ours, peer = times.pop("ours"), min(times.values())
        job = f"Translating {len(sentences):,} sentences, beam {beam}, beside CTranslate2"
        cells = f"{peer:.2f} s", f"{ours:.2f} s", f"{peer / ours:.2f}×", "1×"
        report(job, *cells, differs=f"{unlike:,} of the translations; both are in float32")


def missing_instructions(system_info, processor):
    """Those that the processor has, and that this build of llama.cpp does not use."""
    built_with = re.findall(r"(\w+) = 1", system_info)
    usable = [theirs for name, theirs in LLAMA_CPP_INSTRUCTIONS.items() if processor.get(name)]
    return [name for name in usable if name not in built_with]


def llama_cpp_python():
    """The Python that has llama.cpp, or None. A generic build is several times too slow to time."""
    from byhand.engines.fast.simd import FEATURES

    python = os.environ.get("LLAMA_CPP_PYTHON")
    if not python:
        report("llama.cpp", "not timed: LLAMA_CPP_PYTHON is not set", "")
        return None
    asking = "import llama_cpp as x; print(x.__version__, x.llama_print_system_info())"
    version, system_info = program(python, "-c", asking).out.split(maxsplit=1)
    processor = {name[1:]: name[0] == "+" for name in FEATURES.split(",") if name}
    if missing := missing_instructions(system_info, processor):
        report("llama.cpp", f"not timed: built without this processor's {', '.join(missing)}", "")
        return None
    used = [x for x in LLAMA_CPP_INSTRUCTIONS.values() if f" {x} = 1" in system_info]
    report("llama.cpp", f"llama-cpp-python {version}, with {', '.join(used)}", "")
    return python


def peer_command(python, peer, path, precision):
    return [python, peer_generator.__file__, peer, str(path), precision, str(cores())]


def request(model, prompts, tokens):
    encoded = model.tokenizer.vocabulary.backend.encode_batch(prompts)
    return json.dumps([[x.ids for x in encoded], [x.tokens for x in encoded], tokens])


def precision_of(model):
    return "int8" if model.weights.is_int8 else model.weights.flat.dtype.name


def weight_bytes(model):
    return sum(array.nbytes for array in model.weights.values())


def hub(data, names=HUB):
    """With the weights as they were published. The peers get that precision if they have it."""
    llama_python = llama_cpp_python()
    for name in names:
        model = api.load(name, "fast")
        ctranslate2 = peer_command(sys.executable, "ctranslate2", converted(name), "float32")
        peers = {("CTranslate2", "float32"): ctranslate2}
        if llama_python:
            gguf, precision = exported(model, ".gguf"), precision_of(model)
            peers["llama.cpp", precision] = peer_command(llama_python, "llama.cpp", gguf, precision)
        side_by_side(name, model, peers, data)
        loading(name, model, ("CTranslate2", "float32"), ctranslate2)


def int8(data, names=(*HUB, LARGER)):
    llama_python = llama_cpp_python()
    for name in names:
        model = api.load(name, precision="int8")
        ctranslate2 = peer_command(sys.executable, "ctranslate2", converted(name, "int8"), "int8")
        peers = {("CTranslate2", "int8"): ctranslate2}
        if llama_python:
            gguf = exported(api.load(name), ".gguf")
            peers["llama.cpp", "Q8_0"] = peer_command(llama_python, "llama.cpp", gguf, "Q8_0")
        side_by_side(name, model, peers, data)
        loading(name, model, ("CTranslate2", "int8"), ctranslate2)
        cost_of_int8(name, model, data)


def int8_with_avx2(data):
    """In a process of its own, since Numba chooses its instructions as it is imported."""
    script = "import decoding, pathlib, sys; decoding.int8(pathlib.Path(sys.argv[1]), sys.argv[2:])"
    environment = os.environ | AVX2 | {"CT2_FORCE_CPU_ISA": "AVX2"}
    command = [sys.executable, "-c", script, data.resolve(), SMOLLM2]
    check_call(command, cwd=Path(__file__).parent, env=environment)


def cost_of_int8(name, model, data):
    (text := new_path(".txt")).write_text((data / "tinyshakespeare.txt").read_text()[-10_000:])
    exact, rounded = (x.evaluate(text, window=512) for x in (api.load(name, "fast"), model))
    cells = (f"{x['loss']:.4f} nats" for x in (exact, rounded))
    cost = f"{rounded['loss'] - exact['loss']:+.4f}"
    report(f"{name}: loss on {exact['tokens']:,} tokens, exact and in int8", *cells, cost, "0.02")


def side_by_side(name, model, peers, data):
    plays = (data / "tinyshakespeare.txt").read_text()[:9999]
    lines = [line for line in plays.splitlines() if len(line) > 30]
    jobs = {
        "one": ([PROMPT], TOKENS),
        "prefill": ([model.decode(model.encode(plays)[:LONG_PROMPT])], 1),
        "batch": (lines[:BATCH], BATCH_TOKENS),
    }
    functions = {"memory": limits.memory_reader()}
    functions |= {job: decoder(model, *jobs[job]) for job in jobs}
    functions |= {x: decoder(model, *jobs["one"], **SAMPLINGS[x]) for x in SAMPLINGS}
    with ExitStack() as stack:
        for peer, command in peers.items():
            process = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))
            for job, (prompts, tokens) in jobs.items():
                ask(process, model, prompts, min(tokens, TRIAL))
                functions[job, peer] = partial(ask, process, model, prompts, tokens)
        times = seconds_each(functions, ROUNDS, TURN, warm_ups=0)

    precision, prefilled = precision_of(model), len(model.encode(*jobs["prefill"][0]))
    counts = {"one": TOKENS, "prefill": prefilled, "batch": BATCH * BATCH_TOKENS}
    titles = {
        "one": f"one stream of {TOKENS} tokens, sampled with top-p",
        "prefill": f"a prompt of {prefilled}",
        "batch": f"{BATCH} prompts at once, {BATCH_TOKENS} tokens each",
    }
    for job, count in counts.items():
        seconds = times["top-p" if job == "one" else job]
        if job == "one":
            read = count * weight_bytes(model) / seconds
            share = f"{read / (limits.BYTES / times['memory']):.0%} of memory"
        else:
            kind = "int8" if precision == "int8" else "float32"
            share = limits.share_of_products(operations(model, *jobs[job]), seconds, kind)
        for peer in peers:
            differs = differences(*peer, precision)
            if job == "one":
                differs += ["the peer is greedy"]
            target = Q8_0_TARGETS.get((name, job), "") if peer[1] == "Q8_0" else ""
            report(
                f"{name}: {titles[job]}",
                f"{' '.join(peer)}: {count / times[job, peer]:,.0f} tokens/s",
                f"{precision}: {count / seconds:,.0f} tokens/s",
                f"{times[job, peer] / seconds:.2f}×",
                "1.5×" if job == "batch" else "1×" if peer[1] == "int8" else target,
                share,
                "; ".join(differs) or "nothing",
            )
    for sampling in SAMPLINGS:
        speeds = (
            f"{x}: {TOKENS / times[y]:,.0f} tokens/s"
            for x, y in [("greedy", "one"), (sampling, sampling)]
        )
        ratio = f"{times['one'] / times[sampling]:.2f}×"
        report(f"{name}: sampling in {precision}", *speeds, ratio, "0.95×")


def operations(model, prompts, tokens):
    """In the products with weights. Only the last token of a prompt gets logits."""
    blocks = sum(x.size for x in model.weights.parameters if x.role in ("matrix", "projection"))
    read = sum(len(model.encode(prompt)) + tokens - 1 for prompt in prompts)
    return 2 * (read * blocks + len(prompts) * tokens * model.transformer.output.size)


def ask(process, model, prompts, tokens):
    print(request(model, prompts, tokens), file=process.stdin, flush=True)
    made = json.loads(process.stdout.readline())
    assert {len(ids) for ids in made} == {tokens}, f"the peer did not make {tokens} tokens"


def differences(peer, theirs, ours):
    """Our KV cache is float32, whatever the weights are. So are our activations, but for int8."""
    found = ["its KV cache is float16"] if peer == "llama.cpp" else []
    if ours == "int8":
        scales = "32 weights and 32 inputs" if theirs == "Q8_0" else "row of weights and of inputs"
        return [*found, f"it has a scale for each {scales}"]
    if theirs != ours:
        found.append(f"weights in {ours} against the peer's {theirs}")
    if theirs != "float32":
        found.append(f"it rounds the inputs of products to {theirs}")
    return found


def loading(name, model, peer, command):
    """Whole processes."""

    def theirs(tokens):
        return program(*command, request(model, [PROMPT], tokens))

    precision = precision_of(model)
    flags = "--precision", "int8" if precision == "int8" else "float32", "--temperature", 0
    ours = partial(byhand, "generate", name, PROMPT, *flags, "--max-tokens")
    unlike = differences(*peer, precision)
    differs = "; ".join([*unlike, "the peer loads no tokenizer, and its files are converted"])
    first = [median_run(partial(side, 1), 3).seconds for side in (theirs, ours)]
    cells = f"{peer[0]}: {first[0]:.2f} s", f"{first[1]:.2f} s", f"{first[0] / first[1]:.2f}×"
    report(f"{name}: start, load and one token", *cells, differs=differs)
    peaks, weights = [side(TOKENS).megabytes for side in (theirs, ours)], weight_bytes(model) / 1e6
    cells = f"{peer[0]}: {peaks[0]:.0f} MB", f"{peaks[1]:.0f} MB"
    beyond = f"its {precision} weights and {peaks[1] - weights:.0f} MB"
    report(f"{name}: peak memory", *cells, beyond, "250 MB", differs=differs)
