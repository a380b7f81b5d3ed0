"""The blocks in examples/ beside a stock block that does the same arithmetic."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from steps import PRECISIONS, Shape
from timing import report, seconds_each

import byhand
from byhand.api.blocks import checked_block
from byhand.data import vocabulary
from byhand.data.tokenizer import Tokenizer
from byhand.engines.loading import load_engine
from byhand.model.config import Config
from byhand.model.init import initial_weights
from byhand.model.transformer import Transformer
from byhand.run_config import RunConfig
from byhand.runtime import hardware
from byhand.runtime.thread_pool import ThreadPool
from byhand.store.folder import SavedModel
from byhand.training.trainer import Trainer

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = ["alibi", "sliding_window", "token_shift", "new_activation", "mixture_of_experts"]
SHAPES = [Shape(4, 128, 4, 64, 12), Shape(6, 384, 6, 256, 8)]
DIFFERS = "the experts have twice the feed-forward weights to update; the activation is in NumPy"


def blocks(_, shapes=SHAPES, rounds=5, seconds=0.3):
    own = {name: checked_block(EXAMPLES / f"{name}.py") for name in NAMES}
    own["stock"] = checked_block(None)
    for shape in shapes:
        sizes = {name: x for name, x in shape._asdict().items() if name != "batch"}
        config = Config(kv_heads=shape.heads, feed_forward=4 * shape.width, **sizes)
        with ThreadPool(min(hardware.cores(), shape.batch)) as pool:
            steps = {name: stepper(config, x, shape, pool) for name, x in own.items()}
            compare(f"A step at {shape}", seconds_each(steps, rounds, seconds))
        writers = {name: writer(config, x) for name, x in own.items()}
        compare("Generating 60 tokens with that model", seconds_each(writers, rounds, seconds))


def compare(job, times):
    stock = times.pop("stock")
    ratios = "; ".join(f"{name} {seconds / stock:.2f}×" for name, seconds in times.items())
    report(job, f"stock block: {1e3 * stock:.3g} ms", "", ratios, "1.5×", differs=DIFFERS)


def stepper(config, block, shape, pool):
    model = Transformer(config, block)
    run = RunConfig(steps=1, batch=shape.batch, threads=pool.count, optimizer="adamw", lr=1e-4)
    engine = load_engine("fast", print, PRECISIONS[-1])
    trainer = Trainer(model, initial_weights(model, 0), run, engine, pool)
    parts = shape.batches(pool.count)
    return partial(trainer.step, parts, 1000, 1.0)


def writer(config, block):
    tokenizer = Tokenizer(vocabulary.characters(["".join(map(chr, range(32, 97)))]))
    config = replace(config, vocabulary=len(tokenizer))
    weights = initial_weights(Transformer(config, block), 0)
    model = byhand.Model(SavedModel(config, weights, tokenizer, block=block), "new", "fast")
    return partial(model.generate, "A", max_tokens=60, seed=0)
