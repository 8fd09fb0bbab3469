"""Functions of one variable, tabulated in NumPy and read there or in JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicSpline

from bayesconf._types import Array, Tensor

#: Every table is padded to this length, so that all share their compiled code.
LENGTH = 1024


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Table:
    """A cubic spline, continued beyond each end as a line or as a logarithm."""

    knots: Array
    #: For each interval, in descending powers of the distance from its left knot.
    coefficients: Array
    count: Array
    #: At each end, the slope and the distance over which that slope would halve.
    slopes: Array
    widths: Array

    @classmethod
    def of(cls, x: Array, y: Array) -> "Table":
        spline, slopes, widths = CubicSpline(x, y), [], []
        centre = np.median(x)
        for end in (0, -1):
            points = centre + (x[end] - centre) * np.array([1.0, 0.9, 0.5, 0.45])
            with np.errstate(invalid="ignore", divide="ignore"):
                outer, inner = np.nan_to_num(np.diff(spline(points))[::2] / np.diff(points)[::2])
            is_log = abs(outer) < 0.7 * abs(inner)
            slopes.append(outer * (0.95 if is_log else 1.0))
            widths.append(abs(x[end] - centre) if is_log else 1e100)
        knots = np.pad(x, (0, LENGTH - len(x)), mode="edge")
        coefficients = np.pad(spline.c.T, ((0, LENGTH - len(x) + 1), (0, 0)))
        return cls(knots, coefficients, np.array(len(x)), np.array(slopes), np.array(widths))

    def __call__(self, x: Tensor, xp: Any = jnp) -> Tensor:
        held = xp.clip(x, self.knots[0], self.knots[-1])
        left = xp.clip(xp.searchsorted(self.knots, held, side="right") - 1, 0, self.count - 2)
        gap, (a, b, c, d) = held - self.knots[left], self.coefficients[left].T
        end, beyond = (x > held).astype(int), x - held
        tail = self.widths[end] * xp.log1p(xp.abs(beyond) / self.widths[end])
        return ((a * gap + b) * gap + c) * gap + d + self.slopes[end] * xp.sign(beyond) * tail


def spaced(centre: float, unit: float, reach: float, count: int) -> Array:
    """Points that are even near the centre and spread geometrically, out to ``reach`` units."""
    return np.asarray(centre + unit * np.sinh(np.arcsinh(reach) * np.linspace(-1, 1, count)))


def tabulate(
    function: Callable[[Array], Array],
    grid: Array,
    tolerance: Callable[[Array], Array | float],
    most: int = LENGTH,
) -> tuple[Array, Array]:
    """Knots and values, halving intervals until a spline predicts their middles.

    Points at which the function is not finite are left out.
    """
    x, y = grid, function(grid)
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    unchecked = np.ones(max(len(x) - 1, 0), dtype=bool)
    for _ in range(16):
        if len(x) < 4 or not unchecked.any() or len(x) + unchecked.sum() > most:
            break
        middle = (x[:-1] + x[1:])[unchecked] / 2
        exact = function(middle)
        middle, exact = middle[np.isfinite(exact)], exact[np.isfinite(exact)]
        poor = middle[np.abs(CubicSpline(x, y)(middle) - exact) > 10 * tolerance(middle)]
        x, first = np.unique(np.concatenate([x, middle]), return_index=True)
        y = np.concatenate([y, exact])[first]
        unchecked = np.isin(x[:-1], poor) | np.isin(x[1:], poor)
    return x, y
