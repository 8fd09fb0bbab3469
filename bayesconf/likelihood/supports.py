"""The sets that a variable can live in, each with a smooth map onto it from real coordinates.

Every map takes any number of leading batch axes. Those that JAX must trace take the array
module as ``xp``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from bayesconf._types import Array, Tensor
from bayesconf.results.scale import Scale


class Support(ABC):
    """The set that one variable lives in, with a smooth map onto it from real coordinates."""

    @abstractmethod
    def is_curved(self, shape: tuple[int, ...]) -> Array:
        """One flag per coordinate: whether it is a logarithm or logit, and so has no units."""

    @abstractmethod
    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        """The value, and the log Jacobian that makes a density flat on the declared scale."""

    @abstractmethod
    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        """The coordinates of a value: infinite on a bound, NaN outside the support."""

    def is_free(self, shape: tuple[int, ...]) -> Array:
        """One flag per element, set for as many as there are coordinates."""
        return np.ones(shape, dtype=bool)

    def given(self, earlier: Sequence[Tensor], xp: Any) -> "Support":
        """The set, once the values of the earlier parameters are known."""
        return self


def _flatten(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x.reshape(*x.shape[: x.ndim - len(shape)], -1)


def _inside(scale: Scale, x: Array) -> Array:
    return np.where((x >= scale.lower) & (x <= scale.upper), scale.to_line(x), np.nan)


@dataclass(frozen=True)
class Box(Support):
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
class Simplex(Support):
    """Probabilities along the last axis, by stick-breaking."""

    def is_free(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(np.indices(shape)[-1] < shape[-1] - 1)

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
class Ordered(Support):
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
class ZeroSum(Support):
    """Values that sum to zero along each of the last ``axes`` axes."""

    axes: int

    def is_free(self, shape: tuple[int, ...]) -> Array:
        pairs = zip(np.indices(shape), self._free(shape), strict=True)
        return np.asarray(np.all([index < size for index, size in pairs], axis=0))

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
class Between(Support):
    """Bounds that move with earlier parameters. A coordinate is a log gap, or a logit."""

    #: ``find(earlier, xp)``: the lower and upper bounds.
    find: Callable[[Sequence[Tensor], Any], tuple[Tensor, Tensor]] = field(compare=False)
    #: What ``find`` computes, so that equal models share their compiled code.
    key: Hashable
    is_finite: tuple[bool, bool]
    ends: Any = field(default=None, compare=False)

    def given(self, earlier: Sequence[Tensor], xp: Any) -> "Between":
        return replace(self, ends=self.find(earlier, xp))

    def is_curved(self, shape: tuple[int, ...]) -> Array:
        return np.ones(prod(shape), dtype=bool)

    def _frame(self) -> tuple[Scale, Tensor, Tensor]:
        """The value is a start plus a length times a standard value."""
        lower, upper = self.ends
        if all(self.is_finite):
            return Scale(0.0, 1.0), lower, upper - lower
        return (Scale(0.0), lower, 1.0) if self.is_finite[0] else (Scale(0.0), upper, -1.0)

    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        scale, start, length = self._frame()
        u = u.reshape(u.shape[:-1] + shape)
        stretch = xp.log(length) if all(self.is_finite) else 0.0
        x = start + length * scale.from_line(u, xp) + 0 * stretch
        return x, _flatten(scale.log_slope(u, xp) + stretch, shape).sum(-1)

    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        scale, start, length = self._frame()
        return np.asarray(_flatten(_inside(scale, (x - start) / length), shape))
