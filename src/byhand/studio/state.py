"""What the studio's answers share: its state, and the plainest requests and answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from byhand.studio.jobs import Jobs
from byhand.studio.models import Models
from byhand.studio.workspace import Workspace


class Studio:
    def __init__(
        self, workspace: Path, model: str | None = None, blocks: Sequence[str] = ()
    ) -> None:
        self.workspace = Workspace(workspace)
        self.models = Models(self.workspace, model, blocks)
        self.jobs = Jobs()


@dataclass
class EmptyRequest:
    pass


@dataclass
class ModelRequest:
    model: str  # its id


@dataclass
class Download:
    name: str
    content: bytes
