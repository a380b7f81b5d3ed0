"""How probable a model finds each of some continuations of a prompt."""

from collections.abc import Iterator, Sequence

import numpy as np

from byhand.arrays import Array, Tokens
from byhand.data.kinds import Prompt
from byhand.engines.ops import Ops
from byhand.errors import ByhandError
from byhand.generation.decoder import Decoder
from byhand.generation.generate import batch_size
from byhand.generation.predictor import Predictor

PASS_TOKENS, LOGIT_ROWS = 1024, 64  # at a time
STEP_COST = 16  # a step of decoding takes about as long as so many tokens of a prefill


def scores(model: Predictor, prompt: Prompt, texts: Sequence[str]) -> list[float]:
    """Σ ln p over each text's tokens. A translation, or a task's answer, has its end token too."""
    model.require("decode")
    (start, source, _), endings = model.kind.start(prompt), model.kind.targets(prompt, texts)
    if not all(endings):
        raise ByhandError("A continuation to score cannot be empty.")
    if not endings:
        return []
    longest = max(map(len, endings))
    model.kind.packed(start + [0] * (longest - 1))  # refuses what is longer than the context
    with model.engines.lend(len(endings) * (len(start) + longest), passes=longest) as ops:
        if source is None and (len(endings) - 1) * len(start) > STEP_COST * (longest - 1):
            return list(_by_steps(model, ops, start, endings))
        return list(_whole(model, ops, start, endings, source))


def _by_steps(
    model: Predictor, ops: Ops, start: list[int], endings: list[list[int]]
) -> Iterator[float]:
    """The prompt is read once for a batch. The continuations then go on from it together."""
    length = len(start) + max(map(len, endings))
    size = len(endings) if length == len(start) + 1 else batch_size(model, length)
    for first in range(0, len(endings), size):
        some = endings[first : first + size]
        decoder = Decoder(model.transformer, ops, expected_length=length)
        logits = ops.array(decoder.append([start]))
        totals = _log_probs(model, logits, np.array([[ids[0] for ids in some]]))[0]
        rows = dict.fromkeys(range(len(some)), 0)  # each continuation's sequence in the decoder
        for place in range(1, max(map(len, some))):
            going = [index for index in rows if len(some[index]) > place]
            decoder.fork([rows[index] for index in going])
            rows = {index: row for row, index in enumerate(going)}
            logits = ops.array(decoder.step([some[index][place - 1] for index in going]))
            wanted = np.array([[some[index][place]] for index in going])
            totals[going] += _log_probs(model, logits, wanted)[:, 0]
        yield from totals.tolist()


def _whole(
    model: Predictor, ops: Ops, start: list[int], endings: list[list[int]], source: list[int] | None
) -> Iterator[float]:
    """Each continuation is read with the prompt, and only its own rows get logits."""
    transformer = model.transformer
    size = max(1, PASS_TOKENS // (len(start) + max(map(len, endings))))
    for first in range(0, len(endings), size):
        some = endings[first : first + size]
        tokens, labels = Tokens.pack(start + ids[:-1] for ids in some), np.concatenate(some)
        encoded = transformer.encode(ops, Tokens.pack([source] * len(some)) if source else None)
        states = transformer.decoder(ops, tokens, encoded)
        rows, found = np.flatnonzero(tokens.sequences.positions >= len(start) - 1), []
        for part in (slice(n, n + LOGIT_ROWS) for n in range(0, len(rows), LOGIT_ROWS)):
            scored = ops.gather("scored", states, rows[part])
            logits = ops.array(ops.unembed("logits", scored, transformer.output))
            found.append(_log_probs(model, logits, labels[part, None])[:, 0])
        starts = np.cumsum([0, *map(len, some[:-1])])
        yield from np.add.reduceat(np.concatenate(found), starts).tolist()


def _log_probs(model: Predictor, logits: Array, ids: Array) -> Array:
    """ln softmax(logits) at some ids of each row, in float64."""
    logits = model.kind.among_answers(logits)
    shifted = logits - logits.max(1, keepdims=True)
    totals = np.exp(shifted).sum(1, dtype=np.float64, keepdims=True)
    log_probs: Array = np.take_along_axis(shifted, ids, 1) - np.log(totals)
    return log_probs
