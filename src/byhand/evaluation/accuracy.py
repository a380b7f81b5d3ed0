"""How often a model's answers match exactly, on what, and where they go wrong."""

from collections import defaultdict
from collections.abc import Sequence

from byhand.data.datasets.base import Rows
from byhand.data.datasets.results import Accuracy, Mistake, Results
from byhand.data.tasks.rules import Task

MISTAKES = 5
MAX_GROUPS = 12


def breakdown(task: Task, pairs: Rows, answers: Sequence[str]) -> Results:
    """The accuracy by each facet of the prompts, such as their carries, and some mistakes."""
    groups: dict[str, dict[int, list[bool]]] = defaultdict(lambda: defaultdict(list))
    wrong: list[Mistake] = []
    for (prompt, right), answer in zip(pairs, answers, strict=True):
        for facet, value in task.facets(prompt).items():
            groups[facet][value].append(answer == right)
        if answer != right:
            wrong.append({"prompt": prompt, "answer": answer, "right": right})
    return {"by": {facet: _merged(x) for facet, x in groups.items()}, "mistakes": wrong[:MISTAKES]}


def _merged(by_value: dict[int, list[bool]]) -> dict[str, Accuracy]:
    """Neighbouring values share a row, if there are many."""
    values, rows = sorted(by_value), dict[str, Accuracy]()
    size = -(-len(values) // MAX_GROUPS)
    for first in range(0, len(values), size):
        some = values[first : first + size]
        marks = [mark for value in some for mark in by_value[value]]
        name = "–".join(map(str, dict.fromkeys([some[0], some[-1]])))
        rows[name] = {"accuracy": sum(marks) / len(marks), "examples": len(marks)}
    return rows
