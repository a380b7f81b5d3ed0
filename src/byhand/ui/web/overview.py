"""What the first screen draws: the parts that a text flows through, and what comes out.

All of it is found from the recorded steps, so a model may have any sublayers, or lack any.
"""

from dataclasses import asdict, dataclass
from itertools import groupby
from typing import NotRequired, TypedDict

import numpy as np

from byhand.arrays import IGNORED, Array, Weights
from byhand.engines.plain import Plain
from byhand.engines.plain.softmax import MASKED
from byhand.explain.render import headings
from byhand.explain.render.pictures import embedding_map, most_probable, next_tokens
from byhand.explain.trace.attribution import ResidualStream, attributions, mixes_heads
from byhand.explain.trace.lens import layer_outputs, lens
from byhand.explain.trace.notation import TEXT
from byhand.explain.trace.step import Record, Step
from byhand.model.transformer import Transformer
from byhand.store.snapshots import Bar
from byhand.ui.web.packing import Json, packed

STRIP = 32  # columns of a step that the picture draws
MAP_CELLS = 4_000_000  # in all the attention maps together
LENS_TOKENS = 3
NORMS = ("layer_norm", "rms_norm")


@dataclass
class Part:
    """A sublayer, or the input, or the final norm. Its fields name steps."""

    section: str
    end: str  # what it hands on
    heads: list[str]  # each one's attention weights
    mixers: list[str]  # the weight matrices that read the heads' outputs
    copies: bool  # its heads have the same queries and keys
    hidden: str | None  # the activations of a feed-forward layer, or the gates of its experts
    norm: str | None
    residual: str | None


class Token(TypedDict):
    id: int
    token: str
    chance: NotRequired[float]


class Attribution(TypedDict):
    """What each component of the residual stream adds to logit(token) − logit(rival)."""

    token: Token
    rival: Token
    margin: float
    votes: list[float]


def parts(record: Record) -> list[Part]:
    if record.lesson:
        return []
    forward = (x for x in record.steps.values() if x.phase == "forward" and x.scope.stack)
    return [_part(list(steps)) for _, steps in groupby(forward, lambda step: step.scope)]


def _part(steps: list[Step]) -> Part:
    def of_kind(*kinds: str) -> list[Step]:
        return [step for step in steps if step.kind in kinds]

    def last(found: list[Step]) -> str | None:
        return found[-1].name if found else None

    states = [x for x in steps if x.kind not in ("parameter", "ids") and "sinusoids" not in x.kind]
    heads, joined = of_kind("attend.weights"), of_kind("attend")
    copies = len(heads) > 1 and all(
        np.array_equal(step.value, same[0].value)
        for same in (of_kind("attend.queries"), of_kind("attend.keys"))
        for step in same
    )
    activations = of_kind("relu", "relu2", "gelu", "gelu_exact", "silu")
    own = str(steps[0].scope)
    return Part(
        section=steps[0].section.name,
        end=(states or steps)[-1].name,
        heads=[step.name for step in heads],
        mixers=_projections(steps, joined[-1]) if joined else [],
        copies=copies,
        hidden=last(of_kind("route") or [x for x in activations if x.rows is states[-1].rows]),
        norm=last([x for x in of_kind(*NORMS) if x.name in (own, f"{own}.norm")]),
        residual=last([x for x in of_kind("add") if x.name == f"{own}.residual"]),
    )


def _projections(steps: list[Step], heads: Step) -> list[str]:
    """The weights that the joined heads are multiplied by: one matrix, or with LoRA two."""
    readers = [step for step in steps if heads in step.operands and mixes_heads(step)]
    weights = [x for step in readers for x in step.operands if x.kind == "parameter"]
    return [x.name for x in weights if x.shape[0] == heads.shape[1]]


def overview(record: Record, decimals: int) -> Json:
    """What stays the same when a weight is edited."""
    translations = headings.translations(record) if record.search else []
    text = record.setup.text  # of a conversation, the page shows the last message
    return {
        "model": record.model,
        "text": text if text is None or isinstance(text, str) else text[-1]["content"],
        "target": record.setup.target,
        "asking": record.asking,
        "readsText": not record.config.given_qkv,
        "isOwnTarget": record.own_target,
        "predictsNext": record.config.causal,
        "lesson": record.lesson and record.lesson.title,
        "cautions": headings.cautions(record),
        "parts": [asdict(part) for part in parts(record)],
        "search": [[candidate._asdict() for candidate in beam] for beam in record.search],
        "translations": [candidate._asdict() for candidate in translations],
        "words": {
            "legend": headings.legend(record),
            "alignment": headings.ALIGNMENT,
            "search": headings.SEARCH,
        },
        "notation": {"rules": TEXT.rules, "decimals": decimals, "masked": MASKED / 10},
    }


def sketches(record: Record, before: Record | None = None) -> Json:
    """The numbers of the first screen, roughly. `before` is the same text before some edits."""
    steps, maps = record.steps, record.attention()
    names = [name for part in parts(record) for name in (part.end, part.hidden) if name]
    names += [f"grad.{name}" for name in names if f"grad.{name}" in steps]
    side = int((MAP_CELLS / max(len(maps), 1)) ** 0.5)

    def strip(step: Step) -> Array:
        return step.window(range(step.shape[0]), range(min(step.shape[1], STRIP)))

    drawn = {name: packed(strip(steps[name]), "<f4") for name in names}
    drawn |= {x.name: packed((255 * x.value[:side, :side]).round(), "<u1") for x in maps}
    drawn |= {x: packed(steps[x].value * 1.0) for x in ("loss.by_position", "loss") if x in steps}
    found: Json = {"sketches": drawn, "next": _next(record, before)}
    if before:
        old = before.steps
        found["sketchesBefore"] = {x: packed(strip(old[x]), "<f4") for x in names if x in old}
        found["lossBefore"] = old["loss"].value.item() if "loss" in old else None
    return found


def _next(record: Record, before: Record | None) -> list[list[Bar]]:
    """For each position, the bars of the most probable tokens and of the right one."""
    if record.lesson or "probabilities" not in record.steps:
        return []
    output = record["probabilities"]
    scored = "labels" in record.steps
    labels = record["labels"].value if scored else np.full(len(output.rows), IGNORED)
    label = output.columns.labels.__getitem__
    predictions = next_tokens(output.value, output.rows.labels, labels, label)
    # A classifier gives no chance to a token that is not a label.
    found = [[bar for bar in x["bars"] if bar["chance"] or bar["right"]] for x in predictions]
    if before:
        for bars, old in zip(found, before["probabilities"].value, strict=True):
            for bar in bars:
                bar["before"] = old[bar["id"]].item()
    return found


def components(record: Record, stream: ResidualStream) -> Json:
    return {
        "voters": [
            [x.step.name, x.columns.start, x.columns.stop, x.step.section.name, x.head]
            for x in stream.components
        ],
        "path": [step.name for step in stream.path],
        "layerOutputs": [step.name for step in layer_outputs(record)],
    }


def logit_lens(record: Record, positions: range) -> list[list[list[Token]]]:
    """For each position, and each layer: the most probable tokens."""
    labels = record["logits"].columns.labels
    layers = lens(record, slice(positions.start, positions.stop))

    def likeliest(row: Array) -> list[Token]:
        ids = most_probable(row, LENS_TOKENS)
        return [Token(id=id, token=labels[id], chance=row[id].item()) for id in ids]

    return [[likeliest(layer[n]) for layer in layers.values()] for n in range(len(positions))]


def attribution(
    record: Record, stream: ResidualStream, position: int, token: int | None = None
) -> Attribution:
    """For a token, by default the predicted one, over the most probable other token."""
    row, labels = record["logits"].value[position], record["logits"].columns.labels
    allowed = record.steps.get("label_logits", record["logits"])  # a classifier's are masked
    best = most_probable(allowed.value[position], 2)
    token = best[0] if token is None else token
    rival = best[-1] if token == best[0] else best[0]
    return Attribution(
        token=Token(id=token, token=labels[token]),
        rival=Token(id=rival, token=labels[rival]),
        margin=(row[token] - row[rival]).item(),
        votes=attributions(stream, position, token, rival).tolist(),
    )


def tables(record: Record) -> Json:
    """Pictures of the tables that the input is read from."""
    embeddings = []
    for stack in ("encoder", "decoder"):
        rows = record.steps.get(f"{stack}.embedding")
        for step in rows.operands if rows else []:
            if step.kind == "parameter" and step.held is not None:
                read = record[f"{stack}.tokens"].value.ravel().astype(int).tolist()
                found = embedding_map(step.held, read, step.rows.labels.__getitem__)
                embeddings.append({"step": step.name, "stack": stack, **found})
    return {"embeddings": embeddings, "positions": _positions(record)}


def _positions(record: Record) -> Json | None:
    """More positions than the text has, so that the pattern shows."""
    config, model = record.config, Transformer(record.config)
    stack = model.decoder
    if f"{stack.name}.positions" not in record.steps:
        return None
    read = record[f"{stack.name}.positions"]
    places = np.arange(min(config.context, 128, max(32, len(read.rows))))
    if learned := record.steps.get(f"{read.name}.weight"):
        code = learned.block(slice(len(places)))
    else:
        frequencies = stack.embedding.frequencies
        code = Plain(Weights([], np.float64)).sinusoids("", places, frequencies).value
    step = (learned or read).name
    values = packed(code[:, :256], "<f4")
    return {"kind": config.positions, "step": step, "read": len(read.rows), "values": values}
