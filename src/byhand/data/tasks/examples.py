"""Draw a task's examples, and divide them into seen and unseen. No prompt is on both sides."""

import inspect
import os
import runpy
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from random import Random
from typing import Any

from byhand.data.tasks.rules import FROM_PYTHON, Modular, Task
from byhand.data.tokenizer import clean
from byhand.errors import ByhandError

USUAL, MOST = 50_000, 2_000_000  # examples to train on
UNSEEN = 2_000  # or all the others, if a task has few enough to list
LISTABLE = 20_000
PATIENCE = 20_000  # repeats in a row, after which a generator is taken to have no more

Pair = tuple[str, str]  # a prompt and its answer, as people write them
TaskSource = Callable[..., Iterable[Any]] | Iterable[Any]
Drawn = tuple[list[Pair], list[Pair]]  # the seen and the unseen


def of_rule(task: Task, wanted: int | None, share: float | None, seed: int) -> Drawn:
    total, random = task.count(), Random(seed)
    if isinstance(task, Modular) and not (wanted or share):
        share = 0.3
    seen, unseen = _sizes(total, wanted, share)
    if total <= 4 * (seen + unseen):
        prompts = [task.nth(number) for number in random.sample(range(total), seen + unseen)]
    else:
        # Short prompts are soon used up, so shuffling is what puts them on both sides.
        prompts = list(islice(_distinct(task.draw(random) for _ in count()), seen + unseen))
        random.shuffle(prompts)
    pairs = [(prompt, task.solve(prompt) or "") for prompt in prompts]
    return pairs[:seen], pairs[seen:]


def longer_ones(task: Task, wanted: int = 200) -> list[Pair]:
    """Examples one size beyond those that the task has."""
    if not (longer := task.longer()):
        return []
    random = Random(0)
    prompts = _distinct(longer.draw(random) for _ in count())
    beyond = (x for x in prompts if longer.facets(x)[task.size_flag] > task.size)
    return [(prompt, longer.solve(prompt) or "") for prompt in islice(beyond, wanted)]


def of_own(
    pairs: Iterable[Any], wanted: int | None, share: float | None, seed: int, endless: bool
) -> Drawn:
    """From a user's file, or from a generator, which may never end."""
    answers: dict[str, str] = {}
    most_seen = (wanted or USUAL) if endless else MOST
    repeats = 0
    for pair in pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise ByhandError(f"A task's example is a (prompt, answer) pair, not {pair!r:.60}.")
        prompt, answer = (clean(str(side)).strip() for side in pair)
        if not (prompt and answer) or {"\0", "\n"} & set(prompt + answer):
            raise ByhandError(f"A prompt and its answer are one line each, unlike {pair!r:.60}.")
        repeats = repeats + 1 if prompt in answers else 0
        if answers.setdefault(prompt, answer) != answer:
            raise ByhandError(f"{prompt!r} has two answers: {answers[prompt]!r} and {answer!r}.")
        if len(answers) == most_seen + UNSEEN or (endless and repeats == PATIENCE):
            break
    found = list(answers.items())
    Random(seed).shuffle(found)
    seen, unseen = _sizes(len(found), wanted, share, usual=MOST)
    return found[:seen], found[seen : seen + unseen]


def generated(source: TaskSource, seed: int) -> Iterable[Any]:
    """A function gets a seeded `random.Random`, if it takes an argument."""
    if not callable(source):
        return source
    found = source(Random(seed)) if inspect.signature(source).parameters else source()
    if not isinstance(found, Iterable) or isinstance(found, tuple):
        raise ByhandError(
            "A task's function must yield (prompt, answer) pairs, and not return one."
        )
    return found


def task_source(task: Any) -> tuple[object, TaskSource | None]:
    """The `task` argument as a name, and the function or iterable if it was one."""
    return (task, None) if isinstance(task, str | os.PathLike | None) else (FROM_PYTHON, task)


def runs_code(task: str) -> bool:
    return task == FROM_PYTHON or task.lower().endswith(".py")


def function_in(script: Path) -> Callable[..., Iterable[Any]]:
    function: Callable[..., Iterable[Any]] | None = runpy.run_path(str(script)).get("examples")
    if function is None:
        raise ByhandError(f"{script} must define examples(random), which yields (prompt, answer).")
    return function


def _sizes(
    total: int, wanted: int | None, share: float | None, usual: int = USUAL
) -> tuple[int, int]:
    if wanted and share:
        raise ByhandError("Give --examples or --share, not both.")
    by_default = min(usual, total - min(UNSEEN, max(1, total // 10)))
    seen = wanted or (round(share * total) if share else by_default)
    if not 0 < seen < total:
        raise ByhandError(
            f"The task has {total:,} different examples, so it cannot train on {seen:,} and still "
            "keep some unseen. Change --examples or --share, or the task's size."
        )
    if seen > MOST:
        raise ByhandError(
            f"The limit is {MOST:,} examples, not {seen:,}. Lower --examples or --share."
        )
    rest = total - seen
    return seen, (rest if total <= LISTABLE else min(UNSEEN, rest))


def _distinct(prompts: Iterable[str]) -> Iterator[str]:
    found: set[str] = set()
    for prompt in prompts:
        if prompt not in found:
            found.add(prompt)
            yield prompt
