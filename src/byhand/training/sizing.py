"""Choose what the user left out, from the data, the time and the machine.

The constants come from runs on source code, plays and word lists, scored on text held back from
each. The loss changes slowly around them: a model twice as large or small is only a little worse.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from byhand.arrays import Array
from byhand.data.split import Split
from byhand.data.vocabulary import BYTES
from byhand.engines import machine
from byhand.engines.loading import LOAD_SECONDS
from byhand.errors import ByhandError
from byhand.training.clock import FLAT_SHARE

Settings = Mapping[str, Any]

DEFAULT_SECONDS = 60.0
UNIT = 2e12  # operations: the run that the rules below scale from, five seconds on two cores

# (layers, width), from the smallest to GPT-2's. Heads are 32 wide, or 64 in a wide model.
SHAPES = [(1, 32), (1, 64), (2, 64), (2, 96), (3, 96), (3, 128), (4, 128), (4, 160), (4, 192)]
SHAPES += [(5, 224), (6, 256), (6, 320), (6, 384), (8, 448), (8, 512), (10, 640), (12, 768)]
# A translator has as many layers again in its encoder. It gains more from depth than from width.
PAIR_SHAPES = [(1, 64), (2, 64), (3, 64), (3, 96), (4, 96), (4, 128), (5, 160), (6, 192), (6, 256)]
PAIR_SHAPES += [(6, 384), (6, 512)]
TEXT_DROPOUT = {12: 0.0, 50: 0.1}  # by the number of passes over the data
PAIR_DROPOUT = {3: 0.0, 12: 0.08, 50: 0.17, 150: 0.25}
FEED_FORWARD, PAIR_FEED_FORWARD = 3, 2  # times the width
LONGEST_EXAMPLE = 512  # tokens; a longer one is cut into windows
LEAST_SHARE = 1e8  # operations in a step, below which another thread costs more than it gives
MOST_PASSES = 50  # over the text; later ones only memorise it


# The default translator is one that transformers and CTranslate2 both have a class for.
TRANSLATOR = {
    "norm": "layer",
    "norm_epsilon": 1e-5,
    "positions": "sinusoidal",
    "scale_embedding": True,
    "activation": "relu",
    "label_smoothing": 0.1,
    "average": 0.05,
}
# Vaswani et al., "Attention Is All You Need". `choose` adds its warm-up and its learning rate.
PAPER = TRANSLATOR | {
    "norm_place": "post",
    "final_norm": False,
    "feed_forward_bias": True,
    "optimizer": "adam",
    "beta2": 0.98,
    "schedule": "inverse-sqrt",
    "dropout": 0.1,
    "weight_decay": 0.0,
    "clip": 0.0,
}


@dataclass(frozen=True)
class Text:
    tokens: int  # that are predicted
    lengths: Array | None  # [examples, 1] or [pairs, 2]; None for running text
    held_back: bool = True  # without any, there is nothing to do but to learn the text by heart
    complete: bool = True  # the lengths are those of all the examples, and not of a sample

    @property
    def pairs(self) -> bool:
        return self.lengths is not None and self.lengths.shape[1] == 2

    def window(self, context: int) -> float:
        """The tokens that are predicted in an average training sequence."""
        if self.lengths is None:
            return min(context, self.tokens)
        return float(np.minimum(self.lengths[:, -1], context).mean())

    def read_per_predicted(self) -> float:
        return (
            1.0 if self.lengths is None else float(self.lengths.sum() / self.lengths[:, -1].sum())
        )


def design(preset: str | None, pairs: bool) -> dict[str, Any]:
    return PAPER if preset else TRANSLATOR if pairs else {}


def affordable_work(settings: Settings) -> float:
    """The arithmetic that the run can do, in units. With --steps, the machine plays no part."""
    if "steps" in settings:
        return math.pow(settings["steps"] / 600, 1.5)
    speed = 0.6 * machine.core_speed() * settings.get("threads", machine.cores())
    if settings.get("engine") == "plain":
        speed /= 5
    elif settings.get("precision") != "float32" and machine.bfloat16_pays():
        speed *= 1.5
    return float(speed * max(settings["time"] - 2 * LOAD_SECONDS, 0.2) / UNIT)


def vocabulary_size(split: Split, kind: str, work: float) -> int:
    """More tokens put more text into each step, but each needs enough examples to be learned."""
    if kind == "word":
        return _rounded(min(8 * math.sqrt(split.size), 8192 * work**0.3, 32768), 256)
    pairs = split.corpus.kind == "pairs"
    if split.corpus.lines and split.corpus.size < 24 * (1 + pairs) * split.corpus.documents:
        return BYTES  # names and words are best spelt out, and can then be prompted by any start
    # Text in another script needs a token for each of its letters before it can afford words.
    letters = {letter for text in split.sample(20_000) for letter in text if not letter.isascii()}
    for_text = max(BYTES + len(letters), (5 if pairs else 1.2) * math.sqrt(split.size))
    size = min(for_text, max(512, (4096 if pairs else 1536) * work**0.2), 16384)
    return int(size) if size < 320 else _rounded(size, 64)


def choose(
    fixed: Settings,
    text: Text,
    work: float,
    continuing: bool,
    notify: Callable[[str], None],
    most_steps: int = 0,
) -> dict[str, Any]:
    """The settings that depend on the time or the machine. What is `fixed` is kept."""
    chosen: dict[str, Any] = {}

    def settle(name: str, value: Any) -> Any:
        return chosen.setdefault(name, fixed.get(name, value))

    # Model and text should grow together, and a small text cannot fill a large model.
    wanted = min(180e3 * work**0.5, (1200 if text.pairs else 800) * text.tokens**0.55)
    shapes = PAIR_SHAPES if text.pairs else SHAPES
    layers, width = min(shapes, key=lambda x: abs(math.log(_body(x[0], x[1], text.pairs) / wanted)))
    heads = fixed.get("heads", fixed.get("kv_heads", 1))
    layers, width = settle("layers", layers), settle("width", _rounded(width, 2 * heads))
    settle("heads", _heads(width, fixed.get("kv_heads", 1)))
    context = chosen["context"] = _context(fixed, text, work, continuing, notify)

    window = text.window(context)
    cost = 6 * (_body(layers, width, text.pairs) + fixed["vocabulary"] * width)  # of a token
    # Many small steps beat a few large ones, but each core needs enough rows to run at speed.
    step_tokens = max(
        1024 * max(work, 0.2) ** (0.2 if text.pairs else 0.15),
        256 * fixed.get("threads", machine.cores()),
    )
    step_tokens = min(step_tokens, max(256, 6 * math.sqrt(text.tokens)))
    if "batch_tokens" in fixed:
        step_tokens = fixed["batch_tokens"] / text.read_per_predicted()
    sequences = fixed.get("batch", math.ceil(step_tokens / window))
    worthwhile = max(1, min(sequences, int(sequences * window * cost / LEAST_SHARE)))
    threads = fixed.get("threads", min(machine.cores(), worthwhile))
    step_tokens = window * settle("batch", _rounded(step_tokens / window, threads))
    settle("threads", threads)

    most_passes = MOST_PASSES * (4 if text.pairs else 1) / (5 if continuing else 1)
    fewest_steps = 600 if text.pairs and not continuing else 100
    most_steps = most_steps or max(fewest_steps, int(most_passes * text.tokens / step_tokens))
    steps = settle("steps", most_steps)
    expected = steps if "steps" in fixed else min(steps, work * UNIT / (cost * step_tokens))
    passes = expected * step_tokens / text.tokens if text.held_back else 0

    rate = 0.004 * min(1, 128 / width)
    if fixed.get("optimizer", "muon") == "muon":
        rate = (0.012 if text.pairs else 0.02) * min(1, 96 / width) ** 0.5
    if (
        fixed.get("schedule") == "inverse-sqrt"
    ):  # the paper's rule, with a warm-up that fits the run
        warmup = settle("warmup", _rounded(min(4000, expected / 8), 10))
        rate = min(rate, (width * max(warmup, 1)) ** -0.5)
    rate = settle("lr", _two_digits(rate / (4 if continuing else 1)))
    # A text that is read many times would be learned by heart. Weight decay that makes the model
    # forget in about one pass is the best cure, but it would also erase what --from brought.
    regularise = text.held_back and not continuing
    forgetting = (
        0.0 if not regularise else (0.25 if text.pairs else 1.2) * step_tokens / text.tokens
    )
    settle("weight_decay", _two_digits(min(max(0.05, forgetting / rate), 0.04 / rate)))
    by_passes = PAIR_DROPOUT if text.pairs else TEXT_DROPOUT
    settle("dropout", round(float(np.interp(passes, list(by_passes), list(by_passes.values()))), 2))

    on_plain = expected * (step_tokens * cost / 30e9 + layers * 1e-3)  # rough seconds
    engine = settle("engine", "plain" if on_plain < LOAD_SECONDS else "fast")
    halved = engine == "fast" and width >= 64 and machine.bfloat16_pays()
    settle("precision", "bfloat16" if halved else "float32")
    return chosen


def derive(settings: Settings, text: Text, held_back: float) -> dict[str, Any]:
    """Add the settings that follow from the others. They need no flag to repeat a run.

    `held_back` is the number of tokens that each measurement scores.
    """
    step_tokens = settings["batch"] * text.window(settings["context"])
    # Scoring a token costs a third of training on one, so this gives it 3% of the time.
    # Translating it, and working out BLEU and chrF, costs several times more.
    eval_every = _rounded((60 if text.pairs else 10) * held_back / step_tokens, 10)
    widening = PAIR_FEED_FORWARD if text.pairs else FEED_FORWARD
    derived = {
        "kv_heads": settings["heads"],
        "feed_forward": (4 if settings.get("preset") else widening) * settings["width"],
        "adam_lr": 1.5 * settings["lr"],
        "warmup": 0 if settings.get("optimizer", "muon") == "muon" else 50,
        "decay_from": int(settings["steps"] * (1 if "time" in settings else FLAT_SHARE)),
        "decay_to": settings["steps"],
        "eval_every": max(eval_every, 100) if text.pairs else eval_every,
    }
    if text.pairs:
        derived["encoder_layers"] = settings["layers"]
        derived["batch_tokens"] = round(step_tokens * text.read_per_predicted())
    return derived | dict(settings)


def _context(
    fixed: Settings, text: Text, work: float, continuing: bool, notify: Callable[[str], None]
) -> int:
    if text.lengths is not None:
        lengths = text.lengths.max(1)
        # A translator will meet longer sentences than it saw, and a sample misses the longest.
        longest = lengths.max() * (1.5 if text.pairs or not text.complete else 1)
        context: int = fixed.get("context", min(_rounded(longest + 8, 16), LONGEST_EXAMPLE))
        if longer := int((lengths > context).sum()):
            some = f"{longer:,} of {'the' if text.complete else 'the first'} {len(lengths):,}"
            if text.pairs and longer == len(lengths):
                raise ByhandError(f"Every pair is longer than {context} tokens. Raise --context.")
            fate = "pairs are left out" if text.pairs else "examples are cut in parts"
            notify(f"{some} {fate}, because they are longer than the context of {context}.")
        return context
    usual = 64 if work < 3 or text.tokens < 100_000 else 128 if work < 60 else 256
    context = int(fixed.get("context", usual))
    room = text.tokens if "context" in fixed else max(text.tokens // 4, min(text.tokens, 8))
    if context <= room or continuing:
        return context
    notify(f"The text has only {text.tokens:,} tokens, so the context is {room}, not {context}.")
    return room


def _body(layers: int, width: int, pairs: bool) -> int:
    """The parameters in the blocks. A translator has two stacks, and attention between them."""
    return layers * (12 + 4 * PAIR_FEED_FORWARD if pairs else 4 + 2 * FEED_FORWARD) * width**2


def _heads(width: int, kv_heads: int) -> int:
    usual = 64 if width >= 256 else 32 if width >= 64 else 16
    counts = range(kv_heads, min(width, 256) + 1, kv_heads)
    fitting = [heads for heads in counts if width % (2 * heads) == 0]
    return min(fitting, key=lambda heads: abs(math.log(width / heads / usual)), default=kv_heads)


def _rounded(value: float, multiple: int) -> int:
    return max(1, round(value / multiple)) * multiple


def _two_digits(value: Any) -> float:
    return float(f"{value:.2g}")
