"""The examples that come with a built-in or a model file."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Examples:
    text: str | None = None  # what `explain` works through, unless it is given another
    target: str | None = None
    rows: list[list[str]] = field(default_factory=list)  # to train on: [text] or [text, target]
    answer_after: str | None = None  # the token that an answer follows

    def __bool__(self) -> bool:
        return self != Examples()
