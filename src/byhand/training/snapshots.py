"""Pictures of a model as it trains, on one fixed probe. Their number and size are bounded."""

from collections.abc import Callable

import numpy as np

from byhand.arrays import IGNORED, Array, Batch, Parameter, Tokens, Weights, pieces_of
from byhand.engines.ops import Operand, Scope, Tensor
from byhand.engines.plain import Plain
from byhand.engines.tape import Op
from byhand.explain.render import pictures
from byhand.explain.trace.passes import visible
from byhand.model.transformer import Transformer
from byhand.store.snapshots import Snapshot
from byhand.training.run import Run

MAX_SNAPSHOTS = 32
PROBE_TOKENS = 12
MAPS = 8  # attention layers, and heads of each
MAPPED_TOKENS = 128


class ProbeEngine(Plain):
    """Keeps the attention weights of one forward pass."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(weights)
        self.attention: dict[Scope, Array] = {}

    def gather(self, name: str, table: Operand, rows: Array) -> Tensor:
        if isinstance(table, Tensor):
            return super().gather(name, table, rows)
        return self.constant(name, self.arrays[table.name][rows])

    def unembed(self, name: str, x: Operand, table: Operand) -> Tensor:
        """Like `gather`, it never widens the whole of a table that is stored in bfloat16."""
        if not (isinstance(x, Tensor) and isinstance(table, Parameter)):
            return super().unembed(name, x, table)
        pieces = (self.arrays[table.name][rows].astype(self.dtype) for rows in pieces_of(table))
        return self.constant(name, np.hstack([x.value @ piece.T for piece in pieces]))

    def step(self, op: Op, label: str, value: Array) -> Array:
        if label == "weights":
            self.attention[op.scope] = value[0]
        return value


def take_snapshot(run: Run, weights: Weights, samples: Callable[[int], list[str]]) -> None:
    """When there are too many, every other one is dropped, so those kept stay evenly spaced."""
    saved, number = run.saved, len(run.saved.metrics) - 1
    stride = 1 << (number // (MAX_SNAPSHOTS - 1)).bit_length()
    if number % stride == 0 or run.record.progress.finished:
        kept = [x for x in saved.snapshots if x["number"] % stride == 0]
        saved.snapshots = [*kept, _snapshot(run, number, weights.in_numpy(), samples)]


def _snapshot(
    run: Run, number: int, weights: Weights, samples: Callable[[int], list[str]]
) -> Snapshot:
    saved, probe, model = run.saved, _probe(run), Transformer(run.saved.config, run.saved.block)
    engine = ProbeEngine(weights)
    logits = model.logits(engine, probe.inputs, model.encode(engine, probe.source)).value
    logits = saved.kind.among_answers(logits)
    numerators = np.exp(logits - logits.max(1, keepdims=True))
    probabilities = numerators / numerators.sum(1, keepdims=True)

    def label(id: int) -> str:
        return visible(saved.tokenizer.label(id))

    tokens = list(map(label, probe.inputs.ids))
    reader = saved.source_tokenizer or saved.tokenizer
    source = [visible(reader.label(id)) for id in probe.source.ids] if probe.source else []
    layers = []
    for scope, heads in list(engine.attention.items())[-MAPS:]:
        rows = tokens if scope.stack == saved.config.stack else source
        columns = source if scope.sublayer == "cross_attention" else rows
        layers.append(pictures.attention_layer(scope, rows, columns, list(heads[:MAPS])))
    table = weights[model.decoder.embedding.table.name]
    # Before training, a translator would run on to its limit, and a pretrained model is slow.
    is_cheap = not (probe.source or run.record.options.from_model)
    texts = samples(40) if run.record.progress.step or is_cheap else []
    return Snapshot(
        number=number,
        step=run.record.progress.step,
        samples=[text[:400] for text in texts],
        next=pictures.next_tokens(probabilities, tokens, probe.labels, label, most=5),
        attention=layers,
        embeddings=pictures.embedding_map(table, probe.inputs.ids.tolist(), label, MAPPED_TOKENS),
    )


def _probe(run: Run) -> Batch:
    """The start of the first validation sequence that has a scored token there, such as a label."""
    batch = run.validation.batches[0]

    def start_of(tokens: Tokens, number: int) -> slice:
        first, length = tokens.sequences.starts[number], tokens.sequences.lengths[number]
        return slice(first, first + min(length, PROBE_TOKENS))

    numbers = range(len(batch.inputs.sequences))
    scored = (n for n in numbers if (batch.labels[start_of(batch.inputs, n)] != IGNORED).any())
    number, source = next(scored, 0), batch.source
    rows = start_of(batch.inputs, number)
    return Batch(
        Tokens.pack([batch.inputs.ids[rows]]),
        np.array(batch.labels[rows]),
        source and Tokens.pack([source.ids[start_of(source, number)]]),
    )
