"""The command `lesson`, with a subcommand for each topic."""

from typing import Annotated, Any

import typer
from typer import Argument

import byhand
from byhand.cli.options import BlockFile, ModelName, typed, with_groups
from byhand.cli.showing import Output
from byhand.explain.lessons.options import TOPICS

Text = Annotated[str | None, Argument(help="Default: the model's own example.")]
Texts = Annotated[list[str] | None, Argument(help="Default: two of the model's own examples.")]

app = typer.Typer(
    help="Work through a topic: BPE, sampling, the KV cache, Adam and more.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


def add_command(topic: str) -> None:
    several = topic == "batch"

    @app.command(topic, help=TOPICS[topic].__doc__)
    @with_groups
    def lesson(
        name: ModelName,
        text: Texts if several else Text = None,  # type: ignore[valid-type]
        *,
        block: BlockFile = None,
        output: Output,
        **options: Annotated[Any, TOPICS[topic]],
    ) -> None:
        output.check()
        texts = [text] if isinstance(text, str) else text or []
        if target := options.get("target"):
            options["target"] = list(map(typed, target)) if several else typed(target)
        trace = byhand.load(name, block=block).lesson(topic, *map(typed, texts), **options)
        output.show(trace)


for _topic in TOPICS:
    add_command(_topic)
