"""From the arguments of `Model.lesson` to a trace."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from byhand.api.trace import Trace
from byhand.errors import ByhandError
from byhand.explain.lessons import record_of_lesson
from byhand.explain.request import base_name
from byhand.generation.predictor import Predictor


def lesson(
    model: Predictor,
    topic: str,
    texts: Sequence[str],
    options: Mapping[str, Any],
    open_other: Callable[[Any], Predictor],
) -> Trace:
    request = {"topic": topic, **{name: x for name, x in options.items() if x is not None}}
    if len(texts) > 1 and topic != "batch":
        raise ByhandError(f"This lesson takes one text, not {len(texts)}.")
    if texts:
        request["text"] = list(texts) if topic == "batch" else texts[0]
    others = []
    if topic == "checkpoints" and (against := request.get("against")):
        others = list(map(open_other, against if isinstance(against, list | tuple) else [against]))
        request["against"] = [base_name(other.name) for other in others]  # a file holds no path
    inputs = [path for x in (model, *others) for path in x.saved.inputs]
    return Trace(record_of_lesson(model, request, others), inputs)
