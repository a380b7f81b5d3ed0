"""What the browser may ask of `train`: a few of its options, with names in place of paths."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path, PureWindowsPath
from typing import Literal, get_args

from byhand.builtin import BUILTINS
from byhand.data.downloads import is_users_own
from byhand.data.tasks.rules import KINDS
from byhand.errors import ByhandError
from byhand.options import Delimiter, TrainOptions
from byhand.settings import Count, Positive, Seed, Whole, option, parse
from byhand.studio.state import Studio
from byhand.studio.workspace import Workspace
from byhand.training.run import DATA_OPTIONS, model_file_in

Example = Literal["shakespeare", "multi30k", "tinyllm", "dog", "dog-1layer"]
Rule = Literal["addition", "subtraction", "multiplication", "modular", "copy", "reverse", "sort"]
Encoding = Literal["utf-16", "cp1252", "cp1250", "cp1251", "shift_jis", "gb18030", "big5", "euc_kr"]


@dataclass(frozen=True, kw_only=True)
class TrainingForm:
    name: str | None = None  # of the run

    files: list[str] = field(default_factory=list)  # that were uploaded
    aligned: bool = False  # the second file is the translation of the first
    example: Example | None = None
    base: str | None = None  # the id of a model to fine-tune

    # These are the options of the same names. None of them can be a path.
    task: Rule | None = option("")
    digits: Count | None = option("")
    modulus: Count | None = option("")
    length: Count | None = option("")
    field: str | None = option("")
    columns: str | None = option("")
    delimiter: Delimiter | None = option("")
    encoding: Encoding | None = option("")
    lines: bool | None = option("")
    lora: Whole | None = option("")
    tokenizer: Literal["bpe", "char", "word"] | None = option("")
    time: str | None = option("")
    steps: Count | None = option("")
    layers: Count | None = option("")
    width: Count | None = option("")
    heads: Count | None = option("")
    context: Count | None = option("")
    lr: Positive | None = option("")
    seed: Seed | None = option("")

    def options(self, studio: Studio) -> TrainOptions:
        data = [str(uploaded(studio.workspace, name)) for name in self.files]
        if self.example:
            data.append(_example(self.example))
        if self.aligned and len(self.files) != 2:
            raise ByhandError("A text and its translation are two files.")
        if self.base in BUILTINS:
            raise ByhandError(f"{self.base} is too small to fine-tune. Choose another model.")
        if self.base:
            studio.models.open(self.base)  # refuses an id that the browser may not use
        same = {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.metadata}
        options = replace(
            parse(TrainOptions, {name: x for name, x in same.items() if x is not None}),
            data=data[:1] if self.aligned else data,
            target=data[1] if self.aligned else None,
            from_model=studio.models.argument(self.base) if self.base else None,
        )
        # A built-in or a model file has its own number of steps.
        return replace(options, time=None) if model_file_in(options) else options

    def run_name(self, workspace: Workspace) -> str:
        wish = self.task or self.example or next(iter(self.files), "").partition(".")[0]
        return self.name or workspace.unused("runs", wish)


def uploaded(workspace: Workspace, name: str) -> Path:
    if not (path := workspace.path("data", name)).is_file():
        raise ByhandError(f"The workspace has no file called {name}. Upload it again.")
    return path


def data_to_resume(workspace: Workspace, began_with: TrainOptions) -> TrainOptions:
    """A run's record may name any file. The studio reads only its own copy, wherever it is now."""

    def own(path: str) -> str:
        if path in get_args(Example):
            return _example(path)
        return str(uploaded(workspace, PureWindowsPath(path).name))

    if began_with.task in get_args(Rule):
        return TrainOptions()
    try:
        if began_with.task and began_with.task not in KINDS:
            raise ByhandError("Its task came from a file, or from Python.")
        found = began_with.with_paths(own, DATA_OPTIONS)
    except ByhandError as error:
        raise ByhandError(
            f"The studio cannot resume this run. {error} Or use: byhand train --resume --out FOLDER"
        ) from error
    return TrainOptions(data=found.data, **{name: getattr(found, name) for name in DATA_OPTIONS})


def _example(name: str) -> str:
    if is_users_own(name):  # `train` would read that, and nobody has given it to the studio
        raise ByhandError(
            f"The folder that the studio was started in has its own {name}, which hides the "
            "example. Start the studio in another folder."
        )
    return name
