"""Random models, batches and text for the tests."""

import math
import random
import re
from datetime import date

import numpy as np
from hypothesis import strategies as st

from byhand.api.model import Model
from byhand.arrays import IGNORED, Batch, Tokens, Weights
from byhand.data import vocabulary
from byhand.data.tokenizer import Framing, Tokenizer
from byhand.engines.engine import DropoutState
from byhand.engines.plain.softmax import MASKED
from byhand.model.config import Config
from byhand.model.transformer import Transformer
from byhand.own_code import OwnCode
from byhand.store.folder import SavedModel

seeds = st.integers(0, 2**32 - 1)


def batch_of(windows):
    """Each token's label is the next one."""
    labels = np.concatenate([ids[1:] for ids in windows], dtype=np.int64)
    return Batch(Tokens.pack(ids[:-1] for ids in windows), labels)


def random_config(seed, large=False, **fixed):
    """Every option is drawn. A large model has rows and sequences longer than a kernel's tile."""
    pick = random.Random(seed).choice
    positions = fixed.get("positions") or pick(["rotary", "learned", "sinusoidal"])
    head_width = pick([4, 10, 32, 36] if large else [2, 4, 6]) + (
        positions != "rotary" and pick([0, 1])
    )
    kv_heads, group = pick([1, 2]), pick([1, 1, 2])
    encoder_layers = fixed.get("encoder_layers", pick([0, 0, 1, 2]))
    switches = ["final_norm", "qk_norm", "gated", "attention_bias", "feed_forward_bias", "tied"]
    drawn = {
        "vocabulary": pick([19, 40, 64] if large else [3, 7]),
        "source_vocabulary": pick([0, 5]) if encoder_layers else 0,
        "context": pick([9, 33, 80] if large else [3, 6]),
        "width": max(2, kv_heads) * group * head_width,
        "heads": max(2, kv_heads) * group,
        "kv_heads": kv_heads,
        "feed_forward": pick([17, 48, 100] if large else [3, 8]),
        "layers": pick([1, 2]),
        "encoder_layers": encoder_layers,
        "positions": positions,
        "position_base": pick([100.0, 10_000.0]),
        "norm": pick(["rms", "layer"]),
        "norm_place": pick(["pre", "post"]),
        "norm_epsilon": pick([1e-5, 1e-2]),
        "activation": pick(["relu", "relu2", "gelu", "silu"]),
        **{name: pick([False, True]) for name in [*switches, "scale_embedding"]},
    }
    return Config(**{**drawn, **fixed})


def random_weights(model, seed, dtype=np.float64):
    """None is zero, so that every gradient is exercised."""
    rng, weights = np.random.default_rng(seed), Weights(model.parameters(), dtype)
    for parameter in weights.parameters:
        noise = rng.normal(size=parameter.shape)
        spread = 0.3 if noise.ndim == 1 else 1 / np.sqrt(max(model.config.width, 4))
        weights[parameter.name][...] = noise * spread + (parameter.role == "gain")
    return weights


def random_batch(config, seed, lengths=None):
    rng = np.random.default_rng(seed)
    count = len(lengths) if lengths else rng.integers(1, 4)

    def tokens(vocabulary):
        sizes = lengths or rng.integers(1, config.context + 1, count)
        return Tokens.pack(rng.integers(vocabulary, size=size) for size in sizes)

    inputs = tokens(config.vocabulary)
    labels = rng.integers(config.vocabulary, size=len(inputs.ids))
    if not lengths:
        labels[1:][rng.random(len(labels) - 1) < 0.2] = IGNORED
    source = tokens(config.source_vocabulary or config.vocabulary)
    return Batch(inputs, labels, source if config.encoder_layers else None)


def random_case(seed, large=False, **fixed):
    model = Transformer(random_config(seed, large, **fixed))
    return model, random_weights(model, seed), random_batch(model.config, seed)


def differentiate(engine, model, batch, dropout=0.0, seed=0):
    gradient = engine.weights.zeros()
    noise, replay = DropoutState(dropout, seed), OwnCode(model).allows_replay
    return engine.differentiate(model.loss, batch, gradient, noise, replay), gradient.in_numpy()


def read(decoder, rows):
    """A decoder's logits after some more tokens. Lone ones go the way that they do in decoding."""
    is_step = all(len(row) == 1 for row in rows)
    logits = decoder.step([row[0] for row in rows]) if is_step else decoder.append(rows)
    return decoder.ops.array(logits).copy()


def story(sentences, seed=0):
    """Text with a grammar to learn, and accents."""
    pick = random.Random(seed).choice
    who = ["Zoë", "The cook", "A sailor", "The café owner", "My neighbour", "The old king"]
    does = ["paints", "finds", "sells", "forgets", "carries", "repairs"]
    what = ["a lantern", "the blue door", "three apples", "a piñata", "the map", "an oar"]
    when = ["at dawn", "on Sunday", "in the rain", "after supper", "once a year"]
    return "".join(
        f"{pick(who)} {pick(does)} {pick(what)} {pick(when)}.\n" for _ in range(sentences)
    )


def random_model(seed, **fixed):
    """A model that reads the words w0, w1, …, and a text and a target for it."""
    config = random_config(seed, **{"vocabulary": 9, "context": 6, **fixed})
    words = [f"w{n}" for n in range(7)]
    tokenizer = Tokenizer(
        vocabulary.words(["<bos>", "<eos>", *words], ["<bos>", "<eos>"]), Framing(lines=True)
    )
    source = Tokenizer(vocabulary.words(words[:5], [])) if config.source_vocabulary else None
    saved = SavedModel(config, random_weights(Transformer(config), seed), tokenizer, source)
    pick = random.Random(seed).choices
    return Model(saved, "random"), " ".join(pick(words[:5], k=3)), " ".join(pick(words, k=2))


def value_of(arithmetic):
    """Evaluate arithmetic as it is printed."""
    code = re.sub(r"√([\d.e−]+)", r"√(\1)", arithmetic)
    signs = {
        "≥": ">=",
        "≤": "<=",
        "≠": "!=",
        "−": "-",
        "×": "*",
        "²": "**2",
        "^": "**",
        "√": "sqrt",
        "∞": "inf",
        "if(": "when(",
    }
    for printed, python in signs.items():
        code = code.replace(printed, python)
    names = {name: getattr(math, name) for name in ("sqrt", "exp", "sin", "cos", "tanh", "inf")}
    names |= {"ln": math.log, "when": lambda test, yes, no: yes if test else no}
    names |= {"log1p": math.log1p, "expm1": math.expm1, "sign": np.sign, "equal": np.equal}
    names |= {"argmax": lambda *x: int(np.argmax(x)), "max": lambda *x: max(x)}
    return max(eval(code, names), MASKED)


def dates(count, seed=0):
    """Pairs such as `3 March 1987` and `1987-03-03`, all different."""
    days = random.Random(seed).sample(range(719_163, 737_000), count)
    return [(f"{d.day} {d:%B} {d.year}", d.isoformat()) for d in map(date.fromordinal, days)]
