"""All that the page can ask, and the function that answers each. Nothing here knows of HTTP.

    def cell(studio: Studio, request: CellRequest) -> Cells: ...

A request is a dataclass, which is made from JSON and checked against its annotations. An upload is
a `Path`. A function returns a record, returns a `Download`, or yields records. It refuses by
raising `ByhandError`, whose message the page shows in place.
"""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, get_type_hints

import msgspec
import numpy as np

from byhand.errors import ByhandError, system_errors_named
from byhand.settings import parse
from byhand.studio import explore, patch, practice, shell, train, use
from byhand.studio.state import Download, Studio

ANSWERS: dict[str, Callable[[Studio, Any], object]] = {
    "models": shell.catalogue,
    "models/open": shell.describe,
    "explore/overview": explore.overview,
    "explore/steps": explore.steps,
    "explore/block": explore.block,
    "explore/cell": explore.cell,
    "explore/find": explore.find,
    "explore/lens": explore.lens,
    "explore/votes": explore.attribution,
    "explore/tables": explore.tables,
    "explore/page": explore.save_page,
    "explore/model": explore.save_model,
    "patch/example": patch.example,
    "patch/table": patch.table,
    "practice/open": practice.open_problem,
    "practice/mark": practice.mark,
    "practice/hint": practice.hint,
    "train/holdings": train.contents,
    "train/upload": train.upload,
    "train/preview": train.preview,
    "train/start": train.start,
    "train/stop": train.stop,
    "train/resume": train.resume,
    "train/watch": train.watch,
    "train/report": train.saved_report,
    "use/suggestions": use.suggestions,
    "use/write": use.write,
    "use/working": use.working,
    "use/translate": use.translate,
    "use/answer": use.answer,
    "use/classify": use.classification,
}

JsonLines: TypeAlias = Generator[bytes, None, None]


def answer(studio: Studio, path: str, body: bytes | Path) -> bytes | JsonLines | Download:
    """From a request's JSON, or an uploaded file, to the answer's JSON, or a file.

    A stream does its work as it is read, and closing it cancels the rest.
    """
    # An edit or a learner's answer may make numbers overflow, which the page then shows.
    with failures_named(), np.errstate(all="ignore"):
        request = body if isinstance(body, Path) else parse(request_type(path), _decode(body))
        result = ANSWERS[path](studio, request)
        if isinstance(result, Download):
            return result
        if isinstance(result, Generator):
            return _json_lines(result)
        return _encode(result)


@cache
def request_type(path: str) -> Any:
    return get_type_hints(ANSWERS[path])["request"]


def _json_lines(items: Generator[object, None, None]) -> JsonLines:
    """Some lines may have been sent before a refusal, so it becomes the last line."""
    try:
        with closing(items), failures_named():
            for item in items:
                yield _encode(item) + b"\n"
    except ByhandError as error:
        yield refusal(error) + b"\n"


@contextmanager
def failures_named() -> Iterator[None]:
    """Turn any failure into a `ByhandError`, with a message that is fit for the page."""
    try:
        with system_errors_named():
            yield
    except ByhandError:
        raise
    except MemoryError as error:
        raise ByhandError("Out of memory. Use a shorter text or a smaller model.") from error
    except Exception as error:
        logging.getLogger(__name__).exception("A fault in byhand:")
        raise ByhandError(
            f"This is a fault in byhand ({type(error).__name__}). The terminal has the details."
        ) from error


def refusal(error: ByhandError) -> bytes:
    return _encode({"error": str(error).encode(errors="backslashreplace").decode()})


def _decode(body: bytes) -> dict[str, object]:
    try:
        return msgspec.json.decode(body, type=dict[str, object])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ByhandError(f"The request is not a JSON object: {error}.") from error


def _encode(value: object) -> bytes:
    """Dataclasses and arrays too. NaN and the infinities become null."""
    return msgspec.json.encode(value, enc_hook=_plain)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise NotImplementedError(type(value))
