"""The numbers behind the page's overview: predictions, attention, positions and embeddings."""

import base64
from typing import Any

import numpy as np

from byhand.arrays import IGNORED, Array, Weights
from byhand.engines.plain import Plain
from byhand.explain.descriptions import title_of
from byhand.explain.render.table import predicted_tokens
from byhand.explain.step import Record, Step

LIKELIEST = 8
MAPPED_TOKENS = 300
MAP_CELLS = 2_000_000  # in all the attention maps together


def pictures(record: Record) -> dict[str, Any]:
    return {
        "next": _next_tokens(record),
        "search": [[candidate._asdict() for candidate in beam] for beam in record.search],
        "alignment": _alignment(record),
        "attention": _attention(record),
        "positions": _positions(record),
        "embeddings": [
            _embedding_map(record, stack)
            for stack in ("encoder", "decoder")
            if f"{stack}.tokens" in record
        ],
    }


def _next_tokens(record: Record) -> list[dict[str, Any]]:
    step, found = record["probabilities"], []
    for row, chances in enumerate(step.value):
        label = int(record["labels"].value[row, 0]) if "labels" in record else IGNORED
        ids = dict.fromkeys([*np.argsort(-chances)[:LIKELIEST].tolist(), label])
        bars = [
            {
                "id": id,
                "token": step.columns.labels[id],
                "chance": chances[id],
                "right": id == label,
            }
            for id in ids
            if id != IGNORED
        ]
        found.append({"token": step.rows.labels[row], "bars": bars})
    return found


def _alignment(record: Record) -> dict[str, Any] | None:
    if (shares := record.alignment()) is None:
        return None
    labels = {"targets": predicted_tokens(record), "sources": record["encoder.tokens"].rows.labels}
    return {**labels, "shares": shares.round(3).tolist()}


def _attention(record: Record) -> list[dict[str, Any]]:
    heads = [s for s in record.values() if s.kind == "attend.weights" and s.name[:6] != "after."]
    side = int((MAP_CELLS / len(heads)) ** 0.5)
    layers: dict[str, dict[str, Any]] = {}
    for step in heads:
        labels = {"rows": step.rows.labels[:side], "columns": step.columns.labels[:side]}
        cut = f" (first {side} tokens)" * (max(step.value.shape) > side)
        layer = layers.setdefault(step.section, {"title": title_of(step.section) + cut, **labels})
        shades = (step.value[:side, :side] * 255).round().astype(np.uint8)
        layer.setdefault("heads", []).append(
            {"step": step.name, "shades": base64.b64encode(shades.tobytes()).decode()}
        )
    return list(layers.values())


def _positions(record: Record) -> dict[str, Any]:
    """More positions than the text has, so that the pattern shows."""
    config, read = record.config, len(record["decoder.tokens"].rows)
    places = np.arange(min(config.context, 128, max(32, read)))
    if config.positions == "learned":
        code: Array = record["decoder.positions.weight"].value[places]
    else:
        added = config.positions == "sinusoidal"
        width, engine = config.width if added else config.head_width, Plain(Weights([], np.float64))
        code = engine.sinusoids("", places, width, config.position_base, added).value
    return {"kind": config.positions, "read": read, "values": code[:, :256].round(3).tolist()}


def _embedding_map(record: Record, stack: str) -> dict[str, Any]:
    """Tokens on the two directions in which their embeddings differ most."""
    (table,) = record[f"{stack}.embedding"].operands
    read = record[f"{stack}.tokens"].value.ravel().astype(int).tolist()
    others = np.linspace(0, len(table.rows) - 1, MAPPED_TOKENS).round().astype(int).tolist()
    ids = list(dict.fromkeys([*read, *others]))
    points, kept = _flattened(table, ids)
    tokens = [
        {"id": id, "token": table.rows.labels[id], "x": x, "y": y, "read": id in read}
        for id, (x, y) in zip(ids, points.round(4).tolist(), strict=True)
    ]
    return {"step": table.name, "stack": stack, "tokens": tokens, "kept": kept}


def _flattened(table: Step, ids: list[int]) -> tuple[Array, float]:
    """Principal components: two for each row, and the share of the variance that they keep."""
    rows = np.pad(table.value[ids], ((0, 0), (0, 1)))  # so that a width of 1 has two components
    rows = rows - rows.mean(0)
    variances, directions = np.linalg.eigh(rows.T @ rows)
    return rows @ directions[:, :-3:-1], float(variances[-2:].sum() / (variances.sum() or 1))
