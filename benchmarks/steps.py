"""The time of one training step beside PyTorch, and how much of it more cores could not share."""

import json
import os
import sys
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
from limits import share_of_products
from timing import AVX2, python, report, seconds_each

from byhand.arrays import Batch, Tokens
from byhand.data.batches import in_parts
from byhand.engines.loading import load_engine
from byhand.model.config import Config
from byhand.model.init import initial_weights
from byhand.model.transformer import Transformer
from byhand.run_config import RunConfig
from byhand.runtime import hardware
from byhand.runtime.thread_pool import ThreadPool
from byhand.training.trainer import Trainer


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int
    context: int
    batch: int
    vocabulary: int = 65

    def __str__(self):
        reading = f"context {self.context:,}, batch {self.batch}"
        return f"{self.layers} × {self.width}, {reading}, {self.vocabulary:,} tokens"

    def operations(self):
        """In the products of the forward and backward pass. Attention's masked half is left out."""
        per_layer = 12 * self.width + self.context
        return (
            6 * self.batch * self.context * self.width * (self.layers * per_layer + self.vocabulary)
        )

    def windows(self):
        return np.random.default_rng(0).integers(
            self.vocabulary, size=(self.batch, self.context + 1)
        )

    def batches(self, parts):
        windows = (self.windows()[part] for part in in_parts(self.batch, parts))
        return [Batch(Tokens.pack(ids[:, :-1]), ids[:, 1:].ravel()) for ids in windows]


TARGETS = {
    Shape(2, 32, 2, 16, 32): "3×",
    Shape(4, 128, 4, 64, 12): "2.5×",
    Shape(6, 384, 6, 256, 8): "2× in float32, and 1×",
}
UNTUNED = [
    Shape(3, 105, 5, 50, 10),
    Shape(4, 128, 4, 64, 12, 50_000),
    Shape(4, 128, 4, 1024, 2),
    Shape(4, 128, 4, 256, 1),
]
DIFFERS = (
    "best to best may set bfloat16 against float32; the peer is the faster of eager and compiled"
)
PRECISIONS = ["float32", "bfloat16"][: 1 + hardware.bfloat16_pays()]


def steps(_, shapes=TARGETS):
    for shape in shapes:
        ours, theirs = time_steps(shape)
        cells = listed(theirs), listed(ours)
        best = min(ours, key=ours.get)
        full = min(s for name, s in theirs.items() if "float32" in name) / ours["float32"]
        ratios = f"{min(theirs.values()) / ours[best]:.1f}× best to best; {full:.1f}× in float32"
        share = "; ".join(
            share_of_products(shape.operations(), s, name) for name, s in ours.items()
        )
        report(f"A step at {shape}", *cells, ratios, TARGETS.get(shape, ""), share, differs=DIFFERS)


def steps_with_avx2(_):
    """In a process of its own, since each library chooses its instructions as it is imported."""
    shape = list(TARGETS)[1]
    with mock.patch.dict(os.environ, AVX2):
        ours, theirs = python(__file__, *shape).json
    ratio = f"{min(theirs.values()) / ours['float32']:.2f}×"
    differs = "the peer is the faster of eager and compiled; AVX2 has no bfloat16 for either side"
    job = f"A step at {shape}, AVX2 only"
    report(job, listed(theirs), listed(ours), ratio, "1.8×", differs=differs)


def listed(times):
    return "; ".join(f"{name} {1e3 * seconds:.3g} ms" for name, seconds in times.items())


def time_steps(shape, bfloat16=True):
    import peers
    import torch

    modes = [mode for mode in peers.MODES if bfloat16 or "float32" in mode]
    precisions = PRECISIONS if bfloat16 else ["float32"]
    windows = torch.tensor(shape.windows())
    batch = windows[:, :-1].contiguous(), windows[:, 1:].contiguous()
    torch.compiler.reset()
    functions = {
        mode: partial(peers.stepper(peers.nano_gpt(*shape[:4], shape.vocabulary), mode), *batch)
        for mode in modes
    }
    with ThreadPool(min(hardware.cores(), shape.batch)) as pool:
        functions |= {name: our_step(shape, name, pool) for name in precisions}
        times = seconds_each(functions)
    theirs = {mode: times.pop(mode) for mode in modes}
    return times, theirs


def our_step(shape, precision, pool):
    nano_gpt = {"positions": "learned", "norm": "layer", "activation": "gelu"}
    sizes = {name: x for name, x in shape._asdict().items() if name != "batch"}
    model = Transformer(
        Config(kv_heads=shape.heads, feed_forward=4 * shape.width, **sizes, **nano_gpt)
    )
    adamw = {"optimizer": "adamw", "lr": 1e-3, "weight_decay": 0.1}
    config = RunConfig(steps=1, batch=shape.batch, threads=pool.count, **adamw)
    engine = load_engine("fast", print, precision)
    trainer = Trainer(model, initial_weights(model, 0), config, engine, pool)
    parts = shape.batches(pool.count)
    return partial(trainer.step, parts, 1000, 1.0)


def serial(_):
    """A model with next to no numbers makes the same calls, so its time is what needs the GIL.

    Each core makes those calls, and they take turns. That bounds the gain from eight cores.
    """
    for shape in TARGETS:
        hollow = shape._replace(width=2, heads=1, context=1, batch=1)
        with ThreadPool(1) as alone, ThreadPool(hardware.cores()) as together:
            cases = {"one": (shape, alone), "all": (shape, together), "python": (hollow, alone)}
            times = seconds_each(
                {name: our_step(x, PRECISIONS[-1], pool) for name, (x, pool) in cases.items()}
            )
        one, python = times["one"], times["python"]
        eight = one / max((one - python) / 8 + python, 8 * python)
        found = f"at most {python / one:.1%} of a step on one core; "
        found += f"{hardware.cores()} cores gain {one / times['all']:.2f}×"
        report(f"Serial share at {shape}", "", found, f"8 cores could gain {eight:.1f}×")


if __name__ == "__main__":
    print(json.dumps(time_steps(Shape(*map(int, sys.argv[1:])), bfloat16=False)))
