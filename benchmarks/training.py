"""Time to a good language model, beside PyTorch."""

from functools import cache

import timing
from steps import TARGETS, time_steps
from timing import byhand, median_run, new_path, report


def tinyllm(_):
    import peers

    theirs = median_run(lambda: timing.python(peers.__file__, "tinyllm"))
    ours = median_run(lambda: byhand("train", "tinyllm", "--out", new_path()))
    cells = (f"{run.seconds:.2f} s, {run.megabytes:.0f} MB" for run in (theirs, ours))
    report("TinyLLM, whole process", *cells, f"{theirs.seconds / ours.seconds:.1f}×", "5×, 100 MB")


def parts_of_shakespeare(data):
    """The last tenth of the text is only ever scored."""
    text = (data / "tinyshakespeare.txt").read_text()
    return text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]


@cache
def one_unit(data):
    """The seconds for nanoGPT's CPU recipe in PyTorch's best mode, and a description of it."""
    import peers

    step_times = time_steps(list(TARGETS)[1])[1]
    mode = min(step_times, key=step_times.get)
    ((seconds, loss),) = peers.nano_gpt_recipe(
        *parts_of_shakespeare(data), mode, "cpu", **peers.CPU_RECIPE
    )
    return seconds, f"{loss:.3f} in {seconds:.1f} s ({mode})"


def on_shakespeare(data, seconds, *flags):
    """The finished command, and its model's loss on the last tenth."""
    training, test, out = new_path(".txt"), new_path(".txt"), new_path()
    for path, text in zip((training, test), parts_of_shakespeare(data), strict=True):
        path.write_text(text)
    run = byhand("train", training, "--out", out, "--time", f"{seconds:.2f}s", *flags)
    return run, byhand("eval", out, test, "--json").json["loss_per_char"]


def shakespeare(data):
    on_shakespeare(data, 2)  # compiles the kernels
    unit, peer = one_unit(data)
    for units, target in {1 / 20: "1.88", 1: "1.50, 500 MB", 2.5: "1.47"}.items():
        run, loss = on_shakespeare(data, units * unit)
        ours = f"{loss:.3f} in {run.seconds:.1f} s, {run.megabytes:.0f} MB"
        report(
            f"Shakespeare in {units:g} units", peer, ours, f"{run.seconds / unit:.2f} units", target
        )


def gpu(data, device="cuda", goal=1.47):
    """Our whole command, start-up included, against the peer's steps alone."""
    import peers

    from byhand.engines.pytorch import devices

    devices.find(device)
    texts, best = parts_of_shakespeare(data), (float("inf"), 0.0)
    for seconds, loss in peers.nano_gpt_recipe(
        *texts, "compiled bfloat16", device, **peers.GPU_RECIPE
    ):
        best = min(best, (loss, seconds))  # if it never reaches the goal, its best has to do
        if loss <= goal:
            break
    for share in (1 / 6, 1 / 3, 1 / 2, 1, 2, 4):
        run, loss = on_shakespeare(data, share * best[1], "--device", device)
        ratio = f"{best[1] / run.seconds:.1f}× sooner" if loss <= goal else "not reached"
        cells = f"{best[0]:.3f} in {best[1]:.1f} s", f"{loss:.3f} in {run.seconds:.1f} s"
        report(f"Shakespeare to {goal} on {device}", *cells, ratio, "3×")
        if loss <= goal:
            break
