"""Working coordinates, in which one unit is about one standard error."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesconf._types import Array, Tensor
from bayesconf.likelihood.space import Space


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Frame:
    """The coordinates z, with ``u = origin + basis @ z``.

    Differentiating in z rather than u keeps Hessians well conditioned whatever the units of
    the covariates. The basis mixes only coordinates without bounds, so that a bound is always
    reached along an axis. It has fewer columns than rows when some directions are redundant.
    """

    space: Space
    origin: Array
    basis: Array
    #: For each column of the basis, the coordinate of u that it mainly moves.
    axes: Array

    @classmethod
    def at(cls, space: Space, origin: Array, units: Array) -> "Frame":
        return cls(space, origin, np.diag(units), np.arange(space.size))

    @property
    def size(self) -> int:
        return int(self.basis.shape[1])

    @property
    def is_curved(self) -> Array:
        return np.asarray(self.space.is_curved[self.axes])

    @property
    def longest_step(self) -> Array:
        """The most that one step may change each logarithm or logit; infinite for the rest."""
        units = np.abs(self.basis[self.axes, np.arange(self.size)])
        return np.where(self.is_curved, 3.0 / units, np.inf)

    @property
    def log_volume(self) -> float:
        return float(np.linalg.slogdet(self.basis[self.axes])[1])

    def unconstrained(self, z: Tensor) -> Tensor:
        with np.errstate(invalid="ignore", over="ignore"):
            return self.origin + z @ self.basis.T

    def theta(self, z: Tensor, xp: Any = jnp) -> tuple[Tensor, ...]:
        return self.space.constrain(self.unconstrained(z), xp)

    def coordinates(self, u: Array) -> Array:
        """The z of a point u that lies in the frame."""
        offset = (u - self.origin)[..., self.axes]
        return np.asarray(np.linalg.solve(self.basis[self.axes], offset.T).T)

    def names(self, direction: Array) -> list[str]:
        """The parameters that change along a direction in z."""
        units = np.linalg.norm(self.basis, axis=1)
        change = np.abs(self.basis @ direction) / np.where(units > 0, units, 1)
        return [self.space.labels[i] for i in np.flatnonzero(change > 0.05 * change.max())]
