"""Translate between the arrays of a `transformers` model and our parameters."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from byhand.arrays import Array, Keep, Parameter, Source, Weights, pieces_of
from byhand.errors import ByhandError
from byhand.store import tensors
from byhand.store.huggingface.families import Family

OUTPUT, CLASSIFIER_HEAD = "lm_head.weight", "score.weight"
# Masks and RoPE's frequencies, which some checkpoints store.
NOT_WEIGHTS = re.compile(r".*(\.(attn|attention)\.(masked_)?bias|\.inv_freq)")


def by_their_name(family: Family, parameters: Iterable[Parameter]) -> dict[str, list[Parameter]]:
    """One of their arrays may hold several parameters, side by side."""
    found = defaultdict(list)
    for parameter in parameters:
        name = parameter.name.replace(".gain", ".weight")
        for pattern, replacement in family.names.items():
            name = re.sub(pattern, replacement, name)
        if not parameter.name.endswith(family.absent):
            name = family.output if parameter.role == "output" else family.prefix + name
            found[name].append(parameter)
    return dict(found)


def joined(family: Family, heads: int, pieces: list[Array]) -> Array:
    """Several of our arrays as one of theirs, along the outputs."""
    if len(pieces) == 1:
        return pieces[0]
    rows, turns = pieces[0].shape[:-1], heads if family.by_head else 1
    return np.concatenate([x.reshape(*rows, turns, -1) for x in pieces], -1).reshape(*rows, -1)


def _piece(family: Family, heads: int, array: Array, index: int, count: int) -> Array:
    """One of the pieces that were `joined`."""
    if count == 1:
        return array
    rows, turns = array.shape[:-1], heads if family.by_head else 1
    return array.reshape(*rows, turns, count, -1)[..., index, :].reshape(*rows, -1)


def their_arrays(family: Family, heads: int, weights: Weights) -> dict[str, Array]:
    arrays = {}
    for name, parts in by_their_name(family, weights.parameters).items():
        array = joined(family, heads, [weights[part.name] for part in parts])
        arrays[name] = array.T if _is_transposed(family, parts[0]) else array
    return arrays


def read_weights(
    family: Family,
    heads: int,
    parameters: list[Parameter],
    files: list[Path],
    keep: Keep | None = None,
    copies: Collection[str] = (),
) -> Weights:
    """`copies` names arrays that only repeat a part of another."""
    wanted = by_their_name(family, parameters)
    stored, shapes = {}, {}  # by their name, with its prefix
    for file in files:
        for name, shape in tensors.shapes_in(file).items():
            full = family.prefix + name if family.prefix + name in wanted else name
            full = family.output if name == OUTPUT else full
            if not NOT_WEIGHTS.fullmatch(name) and name not in copies:
                stored[full], shapes[full] = (file, name), shape
    spare = [name for name in stored if name not in wanted and _may_be_spare(family, name)]
    tensors.check_shapes(
        {name: shape for name, shape in shapes.items() if name not in spare},
        {name: _their_shape(family, parts) for name, parts in wanted.items()},
    )

    def read(name: str, index: int, rows: slice) -> Array:
        parts = wanted[name]
        if len(parts) == 1 and not _is_transposed(family, parts[0]):
            return tensors.read(*stored[name], rows)
        array = tensors.read(*stored[name])
        array = array.T if _is_transposed(family, parts[0]) else array
        return _piece(family, heads, array, index, len(parts))[rows]

    sources: dict[Parameter, Source] = {x: partial(_zeros, x) for x in parameters}
    for name, parts in wanted.items():
        sources |= {part: partial(read, name, index) for index, part in enumerate(parts)}
    for name in spare:
        _check_spare(name, partial(tensors.read, *stored[name]), sources)
    return keep(sources) if keep else tensors.as_weights(sources, tensors.narrowest_type(files))


def _zeros(parameter: Parameter, rows: slice) -> Array:
    return np.zeros(parameter.shape, np.float32)[rows]


def _may_be_spare(family: Family, name: str) -> bool:
    return name in (family.output, "final_logits_bias") or name.endswith(
        "coder.embed_tokens.weight"
    )


def _check_spare(name: str, spare: Source, sources: Mapping[Parameter, Source]) -> None:
    """An array that we have no place for must be zeros, or a copy of the embedding."""
    table = next(x for x in sources if x.name == "embedding.weight")
    pieces = pieces_of(table)
    is_copy = all(np.array_equal(spare(rows), sources[table](rows)) for rows in pieces)
    if not is_copy and spare(slice(None)).any():
        raise ByhandError(f"It holds {name}, and config.json leaves no place for that.")


def _their_shape(family: Family, parts: list[Parameter]) -> tuple[int, ...]:
    shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
    return shape[::-1] if _is_transposed(family, parts[0]) else shape


def _is_transposed(family: Family, parameter: Parameter) -> bool:
    return family.transposed and parameter.role in ("matrix", "projection")
