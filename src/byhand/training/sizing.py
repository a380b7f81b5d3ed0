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
from byhand.data.corpus import Split
from byhand.data.vocabulary import BYTES
from byhand.engines import machine
from byhand.engines.loading import LOAD_SECONDS
from byhand.training.clock import FLAT_SHARE

Settings = Mapping[str, Any]

DEFAULT_SECONDS = 60.0
UNIT = 2e12  # operations: the run that the rules below scale from, five seconds on two cores

# (layers, width), from the smallest to GPT-2's. Heads are 32 wide, or 64 in a wide model.
SHAPES = [(1, 32), (1, 64), (2, 64), (2, 96), (3, 96), (3, 128), (4, 128), (4, 160), (4, 192)]
SHAPES += [(5, 224), (6, 256), (6, 320), (6, 384), (8, 448), (8, 512), (10, 640), (12, 768)]
FEED_FORWARD = 3  # times the width
LONGEST_EXAMPLE = 512  # tokens; a longer one is cut into windows
LEAST_SHARE = 1e8  # operations in a step, below which another thread costs more than it gives
MOST_PASSES = 50  # over the text; later ones only memorise it


@dataclass(frozen=True)
class Text:
    tokens: int
    lengths: Array | None  # of some examples, unless it is running text

    def window(self, context: int) -> int:
        """The tokens in an average training sequence."""
        if self.lengths is None:
            return min(context, self.tokens)
        return math.ceil(float(np.minimum(self.lengths, context).mean()))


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
    if split.corpus.lines and split.corpus.size < 24 * split.corpus.documents:
        return BYTES  # names and words are best spelt out, and can then be prompted by any start
    # Text in another script needs a token for each of its letters before it can afford words.
    letters = {letter for text in split.sample(20_000) for letter in text if not letter.isascii()}
    for_text = max(BYTES + len(letters), 1.2 * math.sqrt(split.size))
    size = min(for_text, max(512, 1536 * work**0.2), 16384)
    return int(size) if size < 320 else _rounded(size, 64)


def choose(
    fixed: Settings, text: Text, work: float, continuing: bool, notify: Callable[[str], None]
) -> dict[str, Any]:
    """The settings that depend on the time or the machine. What is `fixed` is kept."""
    chosen: dict[str, Any] = {}

    def settle(name: str, value: Any) -> Any:
        return chosen.setdefault(name, fixed.get(name, value))

    # Model and text should grow together, and a small text cannot fill a large model.
    wanted = min(180e3 * work**0.5, 800 * text.tokens**0.55)
    layers, width = min(SHAPES, key=lambda shape: abs(math.log(_body(*shape) / wanted)))
    heads = fixed.get("heads", fixed.get("kv_heads", 1))
    layers, width = settle("layers", layers), settle("width", _rounded(width, 2 * heads))
    settle("heads", _heads(width, fixed.get("kv_heads", 1)))
    context = chosen["context"] = _context(fixed, text, work, continuing, notify)

    window, cost = text.window(context), 6 * (_body(layers, width) + fixed["vocabulary"] * width)
    # Many small steps beat a few large ones, but each core needs enough rows to run at speed.
    batch_tokens = max(1024 * max(work, 0.2) ** 0.15, 256 * fixed.get("threads", machine.cores()))
    batch_tokens = min(batch_tokens, max(256, 6 * math.sqrt(text.tokens)))
    sequences = fixed.get("batch", math.ceil(batch_tokens / window))
    worthwhile = max(1, min(sequences, int(sequences * window * cost / LEAST_SHARE)))
    threads = fixed.get("threads", min(machine.cores(), worthwhile))
    batch = settle("batch", _rounded(batch_tokens / window, threads))
    settle("threads", threads)

    step_tokens = batch * window
    most_steps = max(100, (10 if continuing else MOST_PASSES) * text.tokens // step_tokens)
    steps = settle("steps", most_steps)
    expected = steps if "steps" in fixed else min(steps, work * UNIT / (cost * step_tokens))
    passes = expected * step_tokens / text.tokens

    muon = fixed.get("optimizer", "muon") == "muon"
    rate = 0.02 * min(1, 96 / width) ** 0.5 if muon else 0.004 * min(1, 128 / width)
    rate = settle("lr", _two_digits(rate / (4 if continuing else 1)))
    # A text that is read many times would be learned by heart. Weight decay that makes the model
    # forget in about one pass is the best cure, but it would also erase what --from brought.
    forgetting = 0.0 if continuing else 1.2 * step_tokens / text.tokens
    settle("weight_decay", _two_digits(min(max(0.05, forgetting / rate), 0.04 / rate)))
    settle("dropout", round(float(np.interp(passes, [12, MOST_PASSES], [0, 0.1])), 2))

    on_plain = expected * (step_tokens * cost / 30e9 + layers * 1e-3)  # rough seconds
    engine = settle("engine", "plain" if on_plain < LOAD_SECONDS else "fast")
    halved = engine == "fast" and width >= 64 and machine.bfloat16_pays()
    settle("precision", "bfloat16" if halved else "float32")
    return chosen


def derive(settings: Settings, text: Text, split: Split) -> dict[str, Any]:
    """Add the settings that follow from the others. They need no flag to repeat a run."""
    step_tokens = settings["batch"] * text.window(settings["context"])
    held_back = sum(map(len, split.held_back)) * text.tokens / split.size
    # Scoring a token costs a third of training on one, so this gives it 3% of the time.
    eval_every = _rounded(10 * held_back / step_tokens, 10)
    muon = settings.get("optimizer", "muon") == "muon"
    timed = "time" in settings
    derived = {
        "kv_heads": settings["heads"],
        "feed_forward": FEED_FORWARD * settings["width"],
        "adam_lr": 1.5 * settings["lr"],
        "warmup": 0 if muon and settings.get("schedule") != "inverse-sqrt" else 50,
        "decay_from": settings["steps"] if timed else int(FLAT_SHARE * settings["steps"]),
        "decay_to": settings["steps"],
        "eval_every": eval_every,
    }
    return derived | dict(settings)


def _context(
    fixed: Settings, text: Text, work: float, continuing: bool, notify: Callable[[str], None]
) -> int:
    if text.lengths is not None:
        longest = int(text.lengths.max())
        context: int = fixed.get("context", min(_rounded(longest + 8, 16), LONGEST_EXAMPLE))
        if longer := int((text.lengths > context).sum()):
            share = f"{longer / len(text.lengths):.1%}"
            notify(
                f"{share} of the examples exceed the context of {context}, and are cut in parts."
            )
        return context
    usual = 64 if work < 3 or text.tokens < 100_000 else 128 if work < 60 else 256
    context = int(fixed.get("context", usual))
    room = text.tokens if "context" in fixed else max(text.tokens // 4, min(text.tokens, 8))
    if context <= room or continuing:
        return context
    notify(f"The text has only {text.tokens:,} tokens, so the context is {room}, not {context}.")
    return room


def _body(layers: int, width: int) -> int:
    """The parameters in the blocks."""
    return layers * (4 + 2 * FEED_FORWARD) * width**2


def _heads(width: int, kv_heads: int) -> int:
    usual = 64 if width >= 256 else 32 if width >= 64 else 16
    counts = range(kv_heads, min(width, 256) + 1, kv_heads)
    fitting = [heads for heads in counts if width % (2 * heads) == 0]
    return min(fitting, key=lambda heads: abs(math.log(width / heads / usual)), default=kv_heads)


def _rounded(value: float, multiple: int) -> int:
    return max(1, round(value / multiple)) * multiple


def _two_digits(value: Any) -> float:
    return float(f"{value:.2g}")
