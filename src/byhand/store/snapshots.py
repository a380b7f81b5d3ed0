"""A line of snapshots.jsonl, and the pictures in it, which the pages draw."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict


class Bar(TypedDict):
    id: int
    token: str
    chance: float
    right: bool
    before: NotRequired[float]  # its chance before some weights were edited


class Prediction(TypedDict):
    token: str  # that was read
    bars: list[Bar]


class AttentionLayer(TypedDict):
    section: str
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    heads: list[str]  # each one's weights, as a byte for each cell, in base64


class Point(TypedDict):
    id: int
    token: str
    x: float
    y: float
    read: bool


class EmbeddingMap(TypedDict):
    tokens: list[Point]
    kept: float  # the share of the variance that the two directions have


class Snapshot(TypedDict):
    number: int  # of its validation
    step: int
    samples: list[str]
    next: list[Prediction]
    attention: list[AttentionLayer]
    embeddings: EmbeddingMap
