"""Training: time to a good model, and the time of one step, beside PyTorch."""

from functools import cache, partial

import timing
from timing import byhand, median_run, new_path, report

STEP_SHAPES = [(2, 32, 2, 16, 32), (4, 128, 4, 64, 12), (6, 384, 6, 256, 8)]


def tinyllm(_):
    import peers

    theirs = median_run(lambda: timing.python(peers.__file__, "tinyllm"))
    ours = median_run(lambda: byhand("train", "tinyllm", "--out", new_path()))
    cells = (f"{run.seconds:.2f} s, {run.megabytes:.0f} MB" for run in (theirs, ours))
    report("TinyLLM, whole process", *cells, f"{theirs.seconds / ours.seconds:.1f}×")


def steps(_):
    for layers, width, heads, context, batch in STEP_SHAPES:
        ours, theirs = time_steps(layers, width, heads, context, batch)
        cells = (
            "; ".join(f"{name} {1e3 * seconds:.3g} ms" for name, seconds in times.items())
            for times in (theirs, ours)
        )
        best = min(theirs.values()) / min(ours.values())
        full = min(s for name, s in theirs.items() if "float32" in name) / ours["float32"]
        job = f"A step at {layers} × {width}, context {context}, batch {batch}"
        report(job, *cells, f"{best:.1f}× best to best; {full:.1f}× in float32")


def time_steps(layers, width, heads, context, batch):
    import numpy as np
    import peers
    import torch

    from byhand.data.batches import batch_of, in_parts
    from byhand.engines import machine
    from byhand.engines.loading import load_engine
    from byhand.engines.workers import Workers
    from byhand.model.config import Config
    from byhand.model.initial import initial_weights
    from byhand.model.transformer import Transformer
    from byhand.training.recipe import Recipe
    from byhand.training.trainer import Trainer

    windows = np.random.default_rng(0).integers(65, size=(batch, context + 1))
    ids, labels = (torch.tensor(part) for part in (windows[:, :-1], windows[:, 1:]))
    torch.compiler.reset()
    functions = {
        mode: partial(
            peers.stepper(peers.nano_gpt(layers, width, heads, context), mode), ids, labels
        )
        for mode in peers.MODES
    }
    shape = {"layers": layers, "width": width, "heads": heads, "kv_heads": heads}
    nano_gpt = {"positions": "learned", "norm": "layer", "activation": "gelu"}
    config = Config(vocabulary=65, context=context, feed_forward=4 * width, **shape, **nano_gpt)
    model, threads = Transformer(config), machine.cores()
    recipe = Recipe(
        steps=1, batch=batch, optimizer="adamw", lr=1e-3, weight_decay=0.1, threads=threads
    )
    parts = [batch_of(list(windows[part])) for part in in_parts(batch, threads)]
    with Workers(threads) as workers:
        for precision in ["float32", "bfloat16"][: 1 + machine.bfloat16_pays()]:
            engine, _ = load_engine("fast", print, precision)
            trainer = Trainer(model, initial_weights(model, 0), recipe, engine, workers)
            functions[precision] = partial(trainer.step, parts, 1000, 1.0)
        times = timing.seconds_each(functions)
    theirs = {mode: times.pop(mode) for mode in peers.MODES}
    return times, theirs


def parts_of_shakespeare(data):
    """The last tenth of the text is only ever scored."""
    text = (data / "tinyshakespeare.txt").read_text()
    return text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]


@cache
def one_unit(data):
    """The seconds for nanoGPT's CPU recipe in PyTorch's best mode, and a description of it."""
    import peers

    step_times = time_steps(*STEP_SHAPES[1])[1]
    mode = min(step_times, key=step_times.get)
    seconds, loss = peers.nano_gpt_recipe(*parts_of_shakespeare(data), mode)
    return seconds, f"{loss:.3f} in {seconds:.1f} s ({mode})"


def shakespeare(data):
    training, test = new_path(".txt"), new_path(".txt")
    for path, text in zip((training, test), parts_of_shakespeare(data), strict=True):
        path.write_text(text)
    byhand("train", training, "--out", new_path(), "--time", "2s")  # compiles the kernels
    unit, peer = one_unit(data)
    for share in (1 / 20, 1):
        out = new_path()
        run = byhand("train", training, "--out", out, "--time", f"{share * unit:.2f}s")
        ours = byhand("eval", out, test, "--json").json["loss_per_char"]
        cell = f"{ours:.3f} in {run.seconds:.1f} s, {run.megabytes:.0f} MB"
        report(
            f"Shakespeare in {share:g} of the peer's time", peer, cell, f"{unit / run.seconds:.1f}×"
        )
