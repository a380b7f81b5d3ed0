"""Files of arrays, read and written one array at a time, so that no model is in memory twice."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from byhand.arrays import Array, Parameter, Source, Weights, bfloat16, pieces_of
from byhand.errors import ByhandError

Shapes = Mapping[str, tuple[int, ...]]

FLOATS = ("BF16", "F16", "F32", "F64")


def _opened(path: Path) -> Any:
    import safetensors

    return safetensors.safe_open(path, "numpy")


def shapes_in(path: Path) -> Shapes:
    with _opened(path) as file:
        return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118


def check_shapes(found: Shapes, wanted: Shapes) -> None:
    for name in sorted({*found, *wanted}):
        if found.get(name) != wanted.get(name):
            raise ByhandError(
                f"It does not match config.json: {name} should be {wanted.get(name, 'absent')}, "
                f"and is {found.get(name, 'absent')}."
            )


def narrowest_type(paths: Iterable[Path]) -> DTypeLike:
    """bfloat16 if every array in the files is that, and otherwise float32."""
    for path in paths:
        with _opened(path) as file:
            if {file.get_slice(name).get_dtype() for name in file.keys()} != {"BF16"}:  # noqa: SIM118
                return np.float32
    return bfloat16()


def read(path: Path, name: str, rows: slice = slice(None)) -> Array:
    with _opened(path) as file:  # what it has read stays until it closes
        stored = file.get_slice(name)
        if (kind := stored.get_dtype()) not in FLOATS:
            raise ByhandError(f"{name} is stored as {kind}. Use a model that is not quantised.")
        if kind == "BF16":
            bfloat16()
        shape = stored.get_shape()
        first, stop, _ = rows.indices(shape[0] if shape else 0)
        whole = not shape or stop - first == shape[0]
        array: Array = file.get_tensor(name) if whole else stored[first:stop]
    return array


def as_weights(sources: Mapping[Parameter, Source], dtype: DTypeLike = np.float32) -> Weights:
    weights = Weights(sources, dtype)
    for parameter, source in sources.items():
        for rows in pieces_of(parameter):
            fill(weights[parameter.name][rows], source(rows))
    return weights


def fill(place: Array, numbers: Array) -> None:
    with np.errstate(all="ignore"):
        place[...] = numbers
        if not np.isfinite(place).all():
            raise ByhandError("Some of its weights are not finite numbers.")


def write(arrays: Mapping[str, Array], path: Path, **metadata: str) -> None:
    import safetensors.numpy

    path.touch()
    mode = path.stat().st_mode
    try:
        contiguous = {name: np.ascontiguousarray(x) for name, x in arrays.items()}
        safetensors.numpy.save_file(contiguous, path, metadata or None)
    except safetensors.SafetensorError as error:
        raise OSError(None, str(error).split(": ")[-1].split(" (os error")[0]) from error
    path.chmod(mode)  # the library makes the file private
