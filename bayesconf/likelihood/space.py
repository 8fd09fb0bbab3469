"""The parameters of a model, and unconstrained coordinates for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from bayesconf._types import Array, Tensor
from bayesconf.errors import InputError
from bayesconf.likelihood.supports import Box, Support
from bayesconf.results.scale import Scale


@dataclass(frozen=True)
class Parameter:
    """One free variable of the model."""

    name: str
    shape: tuple[int, ...]
    support: Support
    #: The name and the labels of each axis.
    axes: tuple[tuple[str, tuple[Any, ...]], ...] = field(default=(), compare=False)

    @cached_property
    def is_curved(self) -> Array:
        return self.support.is_curved(self.shape)

    @property
    def is_free(self) -> Array:
        """Which elements can vary freely; they determine the others."""
        return self.support.is_free(self.shape)

    @property
    def labels(self) -> list[str]:
        """A name for each coordinate: that of the free element in its place."""
        if not self.shape:
            return [self.name]
        names = [labels for _, labels in self.axes] or [tuple(range(n)) for n in self.shape]
        return [
            f"{self.name}[{', '.join(str(axis[i]) for axis, i in zip(names, index, strict=True))}]"
            for index in np.argwhere(self.is_free)
        ]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Space:
    """All the parameters, laid end to end in one unconstrained vector ``u``."""

    parameters: tuple[Parameter, ...]

    @cached_property
    def _hash(self) -> int:
        return hash(self.parameters)

    def __hash__(self) -> int:
        return self._hash

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @cached_property
    def is_curved(self) -> Array:
        return np.concatenate([parameter.is_curved for parameter in self.parameters])

    @property
    def is_bounded(self) -> bool:
        """Whether the space has finite volume."""
        corners = self.constrain(np.full((2, self.size), [[-600.0], [600.0]]))
        return bool(self.is_curved.all()) and all((np.abs(x) < 1e200).all() for x in corners)

    @property
    def size(self) -> int:
        return len(self.is_curved)

    @cached_property
    def labels(self) -> list[str]:
        return [label for parameter in self.parameters for label in parameter.labels]

    @cached_property
    def owners(self) -> Array:
        """For each coordinate, the position of its parameter."""
        sizes = [len(parameter.is_curved) for parameter in self.parameters]
        return np.repeat(np.arange(len(sizes)), sizes)

    def _constrain(self, u: Tensor, xp: Any) -> list[tuple[Tensor, Tensor]]:
        pieces: list[tuple[Tensor, Tensor]] = []
        start = 0
        with np.errstate(all="ignore"):
            for parameter in self.parameters:
                stop = start + len(parameter.is_curved)
                support = parameter.support.given([value for value, _ in pieces], xp)
                pieces.append(support.constrain(u[..., start:stop], parameter.shape, xp))
                start = stop
        return pieces

    def constrain(self, u: Tensor, xp: Any = np) -> tuple[Tensor, ...]:
        """The parameters on their declared scales."""
        return tuple(value for value, _ in self._constrain(u, xp))

    def log_jacobian(self, u: Tensor, xp: Any = np) -> Tensor:
        """The log density in ``u`` of a prior that is flat on the declared scales."""
        return sum(log_jacobian for _, log_jacobian in self._constrain(u, xp))

    def unconstrain(self, theta: Sequence[Array]) -> Array:
        parts = [
            p.support.given(theta[:i], np).unconstrain(theta[i], p.shape)
            for i, p in enumerate(self.parameters)
        ]
        return np.concatenate(parts, axis=-1)

    def as_dict(self, theta: Sequence[Array]) -> dict[str, Any]:
        """Name the values, with scalars as Python floats."""
        return {
            name: float(x) if np.ndim(x) == 0 else np.asarray(x)
            for name, x in zip(self.names, theta, strict=True)
        }

    def read(self, point: Any, what: str, spare: Sequence[str] = ()) -> tuple[Array, ...]:
        """Check a user's ``{name: value}``; names in ``spare`` are allowed but not needed."""
        expected = ", ".join(map(repr, self.names))
        if not isinstance(point, Mapping):
            raise InputError(f"{what} must be a dict with entries for {expected}; got {point!r}.")
        missing = [name for name in self.names if name not in point]
        unknown = [name for name in point if name not in self.names and name not in spare]
        if missing or unknown:
            faults = [f"has no entry for {name!r}" for name in missing]
            faults += [f"has an entry {name!r}, which is not a parameter" for name in unknown]
            raise InputError(f"{what} {' and '.join(faults)}. Give a value for each of {expected}.")
        theta: list[Array] = []
        for parameter in self.parameters:
            theta.append(_read_value(parameter, point[parameter.name], what, theta))
        return tuple(theta)

    def coordinates(self, name: str, what: str) -> Array:
        """The coordinates of a variable, or of one of its elements."""
        if name in self.names:
            return np.flatnonzero(self.owners == self.names.index(name))
        if name in self.labels:
            return np.array([self.labels.index(name)])
        known = ", ".join(map(repr, self.names))
        raise InputError(f"{what} names {name!r}, but the parameters are {known}.")

    def _element(self, coordinate: int) -> tuple[int, int]:
        position = int(self.owners[coordinate])
        return position, coordinate - int(np.searchsorted(self.owners, position))

    def scale_of(self, coordinate: int) -> Scale | None:
        """The interval of a coordinate that stands for one element, bounded on its own."""
        position, index = self._element(coordinate)
        support = self.parameters[position].support
        return support.scales[index] if isinstance(support, Box) else None

    def lifted(self, coordinate: int) -> "Space":
        """The same space without the bounds on one element of a `Box`."""
        position, index = self._element(coordinate)
        parameters = list(self.parameters)
        box = parameters[position].support
        assert isinstance(box, Box)
        scales = (*box.scales[:index], Scale(), *box.scales[index + 1 :])
        parameters[position] = replace(parameters[position], support=Box(scales))
        return Space(tuple(parameters))


def _read_value(parameter: Parameter, given: Any, what: str, earlier: list[Array]) -> Array:
    entry = f"{what}[{parameter.name!r}]"
    if len(parameter.axes) == 1 and hasattr(given, "keys"):
        # A dict or Series that uses the model's own labels is matched by label.
        labels = parameter.axes[0][1]
        if set(given.keys()) == set(labels):
            given = [given[label] for label in labels]
    try:
        value = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{entry} must be numeric; got {given!r}.") from None
    if value.shape != parameter.shape:
        raise InputError(
            f"{entry} has shape {value.shape}, but the variable has shape {parameter.shape}. "
            "Give one number for each of its elements."
        )
    u = parameter.support.given(earlier, np).unconstrain(value, parameter.shape)
    if not np.isfinite(value).all() or np.isnan(u).any():
        raise InputError(
            f"{entry} is {np.array2string(value, threshold=8)}, outside the support that the "
            "model declares for it. Give a finite value inside it, on the declared scale."
        )
    return value
