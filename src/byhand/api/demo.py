"""`demo`: train a built-in model, and use it."""

import math
from collections import Counter
from collections.abc import Callable

from byhand import builtin
from byhand.api.model import Model, load
from byhand.api.train import train
from byhand.errors import ByhandError
from byhand.explain.render.abridge import Selection
from byhand.explain.render.document import blocks_of
from byhand.explain.render.terminal import Screen
from byhand.explain.trace.notation import TEXT
from byhand.options import TrainOptions
from byhand.settings import as_flags
from byhand.ui import reports
from byhand.ui.observers import observer_for_this_place
from byhand.ui.text import say, wrapped

WATCHING = 3.0  # seconds; in a terminal, training is slowed to this so that it can be seen

TASKS: dict[str, tuple[str, TrainOptions, list[str]]] = {
    "addition": (
        "There are a million sums of numbers below 1,000. The model sees 50,000 of them. If it "
        "gets the others right too, it has learned to add.",
        TrainOptions(task="addition", time="15s"),
        ["12+345=", "999+1=", "407+598="],
    ),
    "grokking": (
        "The model sees 30% of the table of addition modulo 113. Watch the two curves: first it "
        "memorises what it sees and fails on the rest. Only later does it find the rule.",
        TrainOptions(task="modular"),
        ["2+3=", "100+20=", "112+1="],
    ),
}


def demo(name: str = "tinyllm", show: Callable[[str], None] = say) -> Model:
    """Train a model, show what it has learned, and return it."""
    if name in TASKS:
        return _task_demo(name, show)
    if name not in builtin.BUILTINS:
        known = ", ".join([*builtin.BUILTINS, *TASKS])
        raise ByhandError(f"There is no demo called {name}. Try one of {known}.")
    file = builtin.model_file(name)
    rows = file.examples.rows
    untrained = load(name)
    show(f"{name} has {untrained.weights.size:,} parameters.\n{file.about}")
    show("It learns from:\n" + "".join(f"  {' → '.join(row)}\n" for row in rows))
    model = train(name, progress=observer_for_this_place(True, at_least=WATCHING))
    if model.kind.searches:
        _show_translator([source for source, _ in rows], untrained, model, show)
    else:
        _show_sums([line for (line,) in rows], model, show)
    _show_a_step(model, show)
    show(f"\nSee every step:             byhand explain {name} --backward --out {name}.html")
    show("Train on text of your own:  byhand train book.txt --out runs/book")
    return model


def _task_demo(name: str, show: Callable[[str], None]) -> Model:
    introduction, settings, prompts = TASKS[name]
    show(wrapped(introduction) + "\n")
    model = train(task=settings.task, time=settings.time)
    show("\n" + reports.scores(model.evaluate()) + "\n")
    for prompt in prompts:
        show(f"  {prompt}{model.generate(prompt)}")
    command = " ".join(["byhand train", *as_flags(settings), "--out", f"runs/{name}"])
    show(f"\nKeep one, and see inside it:\n  {command}\n  byhand report runs/{name}")
    return model


def _show_translator(
    sources: list[str], untrained: Model, model: Model, show: Callable[[str], None]
) -> None:
    for when, translator in (("Before", untrained), ("After", model)):
        words = translator.translate(sources, beam=1)[0].split()
        text = " ".join([*words[:8], "…"] if len(words) > 8 else words) or "(nothing)"
        show(
            f"{when + ':':8}loss {translator.explain()['loss'].item():.4f}   {sources[0]} → {text}"
        )


def _show_sums(lines: list[str], model: Model, show: Callable[[str], None]) -> None:
    result = model.evaluate()
    show(f"\nLoss on all tokens   {result['loss']:.4f}   (the floor is {loss_floor(lines):.4f})")
    show(f"Loss on the answers  {result['answer_loss']:.3f}")
    show("The floor is above 0 because nothing tells how a line starts, or what follows 2 +.\n")
    for prompt in ("2 + 2", "2 + 3"):
        show(f"  {prompt} → {prompt}{model.generate(prompt, temperature=0)}")
    show("\nIt has memorised these two sums. To see one learn to add: byhand demo addition")


def _show_a_step(model: Model, show: Callable[[str], None]) -> None:
    trace = model.explain()
    step = trace.record["decoder.0.attention.head0.scores"]
    show(f"\nOne of the {len(trace)} steps that the trained model takes, worked out:\n")
    (shown,) = Selection.within([step], math.inf, 4).shown
    show(Screen().text(blocks_of(shown, TEXT, decimals=4, terms=8)))


def loss_floor(corpus: list[str]) -> float:
    """The least loss possible: that of predicting each token as often as it follows its prefix."""
    lines = [(*line.split(), "") for line in corpus]
    counts = Counter(line[:length] for line in lines for length in range(len(line) + 1))
    probabilities = [
        counts[line[: n + 1]] / counts[line[:n]] for line in lines for n in range(len(line))
    ]
    return -sum(map(math.log, probabilities)) / len(probabilities)
