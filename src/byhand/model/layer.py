"""A layer is a named part of a model. It declares its parameters, and may hold other layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, get_args

from byhand.arrays import Array, Parameter, Role
from byhand.errors import ByhandError, users_line


class Layer:
    __call__: Callable[..., Any]  # the forward pass: it takes the ops, then its inputs

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):  # or Sequential(a, b) would leave out a
            raise ByhandError(f"{users_line()}: a layer's first argument must be its name.")
        self.name = name

    def declare(
        self,
        name: str,
        shape: tuple[int, ...],
        role: Role,
        trainable: bool = True,
        initial: Array | float | None = None,
    ) -> Parameter:
        """A gain starts at 1, a bias or a projection at 0, and the rest at random."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape) or (1,)
        axes = (1, 2) if role in ("gain", "bias") else (2,)
        if role not in get_args(Role) or len(shape) not in axes:
            raise ByhandError(
                f"{users_line()}: {name} cannot be a {role} of {shape}. A gain or a bias has one "
                "or two axes, and a matrix, a projection or an embedding has two."
            )
        return Parameter(f"{self.name}.{name}", shape, role, trainable, initial=initial)

    def parameters(self) -> list[Parameter]:
        """Its own and those of its layers. Parameters of one name are one: they share weights."""
        found: dict[str, Parameter] = {}
        for part in self._parts({}):
            if isinstance(part, Parameter) and found.setdefault(part.name, part) != part:
                raise ByhandError(f"Two parameters of unlike shape or role are called {part.name}.")
        return list(found.values())

    def all_layers(self) -> list[Layer]:
        """This one, and every layer inside it."""
        return [part for part in self._parts({}) if isinstance(part, Layer)]

    def held(self) -> list[object]:
        """What is stored on this layer: directly, or in lists, tuples and dictionaries."""
        return _unpacked(vars(self).values())

    def _parts(self, found: dict[int, Layer | Parameter]) -> Iterable[Layer | Parameter]:
        """Each once, though layers may share one, or refer back to their owner."""
        found[id(self)] = self
        for part in self.held():
            if isinstance(part, Parameter):
                found[id(part)] = part
            elif isinstance(part, Layer) and id(part) not in found:
                part._parts(found)
        return found.values()


def _unpacked(items: Iterable[object]) -> list[object]:
    found = []
    for item in items:
        if isinstance(item, (list, tuple, dict)):
            found += _unpacked(item.values() if isinstance(item, dict) else item)
        else:
            found.append(item)
    return found
