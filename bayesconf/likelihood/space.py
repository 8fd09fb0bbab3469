"""Parameters, their supports, and unconstrained coordinates for them.

Every map takes any number of leading batch axes. Those that JAX must trace take the array
module as ``xp``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Protocol

import jax
import numpy as np

from bayesconf._types import Array, Tensor
from bayesconf.errors import InputError
from bayesconf.results.scale import Scale

_UNIT = Scale(0.0, 1.0)


class Support(Protocol):
    """The set that one variable lives in, with a smooth map onto it from real coordinates."""

    def is_curved(self, shape: tuple[int, ...]) -> Array:
        """One flag per coordinate: whether it is a logarithm or logit, and so has no units."""

    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        """The value, and the log Jacobian that makes a density flat on the declared scale."""

    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        """The coordinates of a value: infinite on a bound, NaN outside the support."""


def _flatten(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.reshape(*x.shape[: x.ndim - len(shape)], -1)


def _inside(scale: Scale, x: Array) -> Array:
    return np.where((x >= scale.lower) & (x <= scale.upper), scale.to_line(x), np.nan)


@dataclass(frozen=True)
class Box:
    """An interval for each element."""

    scales: tuple[Scale, ...]

    @cached_property
    def _groups(self) -> dict[Scale, Array]:
        members: dict[Scale, list[int]] = {}
        for index, scale in enumerate(self.scales):
            members.setdefault(scale, []).append(index)
        return {scale: np.array(indices) for scale, indices in members.items()}

    def _join(self, parts: list[Tensor], xp: Any) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.concatenate(list(self._groups.values())))
        return xp.concatenate(parts, axis=-1)[..., order]

    def _split(self, u: Tensor) -> list[tuple[Scale, Tensor]]:
        whole = len(self._groups) == 1
        return [(scale, u if whole else u[..., index]) for scale, index in self._groups.items()]

    def is_curved(self, shape: tuple[int, ...]) -> Array:
        return np.array([not scale.is_linear for scale in self.scales], dtype=bool)

    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        parts = self._split(u)
        x = self._join([scale.from_line(part, xp) for scale, part in parts], xp)
        log_jacobian = sum(scale.log_slope(part, xp).sum(-1) for scale, part in parts)
        return x.reshape(u.shape[:-1] + shape), log_jacobian

    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        parts = self._split(_flatten(x, shape))
        return np.asarray(self._join([_inside(scale, part) for scale, part in parts], np))


@dataclass(frozen=True)
class Simplex:
    """Probabilities along the last axis, by stick-breaking."""

    def is_curved(self, shape: tuple[int, ...]) -> Array:
        return np.ones(prod(shape[:-1]) * (shape[-1] - 1), dtype=bool)

    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        u = u.reshape(*u.shape[:-1], *shape[:-1], shape[-1] - 1)
        zero = xp.zeros_like(u[..., :1])
        left = xp.concatenate([zero, xp.cumsum(-xp.logaddexp(0, u), axis=-1)], axis=-1)
        log_x = left + xp.concatenate([-xp.logaddexp(0, -u), zero], axis=-1)
        return xp.exp(log_x), _flatten(log_x, shape).sum(-1)

    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        valid = (x >= 0).all(-1, keepdims=True) & np.isclose(x.sum(-1, keepdims=True), 1)
        later = np.cumsum(x[..., :0:-1], axis=-1)[..., ::-1]
        with np.errstate(divide="ignore", invalid="ignore"):
            u = np.nan_to_num(np.log(x[..., :-1] / later), nan=0, posinf=np.inf, neginf=-np.inf)
        return np.asarray(_flatten(np.where(valid, u, np.nan), shape))


@dataclass(frozen=True)
class Ordered:
    """Increasing values along the last axis, all inside one interval."""

    scale: Scale

    def is_curved(self, shape: tuple[int, ...]) -> Array:
        curved = np.ones(shape, dtype=bool)
        curved[..., 0] = not self.scale.is_linear
        return curved.ravel()

    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        u = u.reshape(u.shape[:-1] + shape)
        t = xp.cumsum(xp.concatenate([u[..., :1], xp.exp(u[..., 1:])], axis=-1), axis=-1)
        gaps = _flatten(u[..., 1:], shape).sum(-1)
        return self.scale.from_line(t, xp), gaps + _flatten(self.scale.log_slope(t, xp), shape).sum(
            -1
        )

    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        t = _inside(self.scale, x)
        with np.errstate(divide="ignore", invalid="ignore"):
            u = np.concatenate([t[..., :1], np.log(np.diff(t, axis=-1))], axis=-1)
        return np.asarray(_flatten(u, shape))


@dataclass(frozen=True)
class ZeroSum:
    """Values that sum to zero along each of the last ``axes`` axes."""

    axes: int

    def _free(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[: -self.axes], *(size - 1 for size in shape[-self.axes :]))

    def is_curved(self, shape: tuple[int, ...]) -> Array:
        return np.zeros(prod(self._free(shape)), dtype=bool)

    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        x = u.reshape(u.shape[:-1] + self._free(shape))
        for axis in range(-self.axes, 0):
            x = xp.concatenate([x, -x.sum(axis, keepdims=True)], axis=axis)
        return x, xp.zeros(u.shape[:-1])

    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        valid = np.ones(x.shape[: x.ndim - len(shape)], dtype=bool)
        for axis in range(-self.axes, 0):
            balanced = np.abs(x.sum(axis, keepdims=True)) <= 1e-6 * np.abs(x).max()
            valid &= _flatten(balanced, shape).all(-1)
        corner: tuple[Any, ...] = (..., *[slice(-1)] * self.axes)
        free = x[corner]
        return np.where(valid[..., None], _flatten(free, shape), np.nan)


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
    def labels(self) -> list[str]:
        """A name for each coordinate: that of its element, where it has one of its own."""
        count = len(self.is_curved)
        if not self.shape:
            return [self.name]
        if count != prod(self.shape):
            return [f"{self.name}[{index}]" for index in range(count)]
        names = [labels for _, labels in self.axes] or [tuple(range(n)) for n in self.shape]
        return [
            f"{self.name}[{', '.join(str(axis[i]) for axis, i in zip(names, index, strict=True))}]"
            for index in np.ndindex(self.shape)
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
        pieces, start = [], 0
        with np.errstate(over="ignore", invalid="ignore"):
            for parameter in self.parameters:
                stop = start + len(parameter.is_curved)
                pieces.append(parameter.support.constrain(u[..., start:stop], parameter.shape, xp))
                start = stop
        return pieces

    def constrain(self, u: Tensor, xp: Any = np) -> tuple[Tensor, ...]:
        """The parameters on their declared scales."""
        return tuple(value for value, _ in self._constrain(u, xp))

    def log_jacobian(self, u: Tensor, xp: Any = np) -> Tensor:
        """The log density in ``u`` of a prior that is flat on the declared scales."""
        return sum(log_jacobian for _, log_jacobian in self._constrain(u, xp))

    def unconstrain(self, theta: Sequence[Array]) -> Array:
        pairs = zip(self.parameters, theta, strict=True)
        return np.concatenate([p.support.unconstrain(x, p.shape) for p, x in pairs], axis=-1)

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
        return tuple(_read_value(p, point[p.name], what) for p in self.parameters)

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


def _read_value(parameter: Parameter, given: Any, what: str) -> Array:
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
    u = parameter.support.unconstrain(value, parameter.shape)
    if not np.isfinite(value).all() or np.isnan(u).any():
        raise InputError(
            f"{entry} is {np.array2string(value, threshold=8)}, outside the support that the "
            "model declares for it. Give a finite value inside it, on the declared scale."
        )
    return value
