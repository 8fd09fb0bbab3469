"""The local canonical parameter of a regression, from a table instead of by quadrature.

Observations that differ only in one predictor x share a function G: the gradient of one
observation's K in x and in the common parameters. Its arguments are those few numbers at a, and
their changes from a to b. One Chebyshev series for it serves every simulated data set.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Function, Tensor
from bayesconf.likelihood import chebyshev, kernels
from bayesconf.likelihood.batching import map_rows
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import cholesky
from bayesconf.likelihood.model import Expectation, Regression

#: The standard errors that the table reaches from the centre to a, and from a to b along the
#: profile and across it.
_REACH, _ALONG, _ACROSS = 4.5, 3.7, 1.8
#: The relative sizes of coefficient that are tried as negligible, and the relative error allowed.
_NEGLIGIBLE, _TOLERANCE = (1e-3, 2e-4, 3e-5), 1e-3
#: With two common parameters, a table costs more than a thousand replicates save.
_MOST_COMMON, _MOST_NODES = 1, 2**16
#: A bend, in standard errors, that is rounding error.
_STRAIGHT = 1e-8
#: A grid may cost this many exact evaluations, or more if they touch only so many numbers.
_EVALUATIONS, _NUMBERS = 400, 2**23
#: The scales on which the predictor may be tabulated, each with its inverse.
_LINKS = (
    (jnp.positive, jnp.positive),
    (jnp.log, jnp.exp),
    (jax.scipy.special.logit, jax.nn.sigmoid),
)


def _linked(link: Function, predictor: Function, theta: Any) -> Tensor:
    return link(predictor(theta).ravel())


def _exact(
    each: Function, inverse: Function, frame: Frame, common: Tensor, x: Tensor, u: Tensor
) -> Tensor:
    """G for every observation, given the predictors and the common coordinates at a and b."""

    def moved(step: Tensor) -> Tensor:
        a, b = (
            frame.space.constrain(jnp.asarray(frame.origin).at[common].set(own), jnp)
            for own in (u[0] + step[1:], u[1])
        )
        return each((inverse(x[0] + step[0]), inverse(x[1])), a, b).ravel()

    return jax.jacfwd(moved)(jnp.zeros(1 + len(common)))


@dataclass(frozen=True)
class _Chart:
    """The table's arguments. They come in pairs, a value and its change, with x first."""

    regression: Regression
    frame: Frame
    link: tuple[Any, Any]
    #: The positions of the common parameters in u.
    common: Array
    centre: Array
    #: A factor of the covariance of the estimates, as in ``centre + normals @ root``.
    root: Array
    #: The way along the profile, as a unit vector in those normals.
    heading: Array

    def _predictors(self, z: Array) -> tuple[Array, Array]:
        predictor = Partial(_linked, Partial(self.link[0]), self.regression.predictor)
        return kernels.jacobians(predictor, self.frame, z, cost=self.regression.rows, most=256)

    @cached_property
    def _tangent(self) -> tuple[Array, Array]:
        return self._predictors(self.centre[None])

    @cached_property
    def bend(self) -> float:
        """How far the predictor is from linear, in standard errors."""
        steps = 2 * np.random.default_rng(0).standard_normal((8, len(self.root))) @ self.root
        x, slopes = self._tangent
        with np.errstate(invalid="ignore", divide="ignore"):
            errors = self._predictors(self.centre + steps)[0] - x - steps @ slopes[0].T
            bend = np.abs(errors).max() / np.abs(slopes @ self.root.T).max()
        return float(bend) if np.isfinite(bend) else np.inf

    def locate(self, z: Array) -> tuple[Array, Array, Array]:
        """The predictors and their Jacobian, and the common coordinates."""
        x, slopes = self._tangent if self.bend < _STRAIGHT else self._predictors(z)
        if self.bend < _STRAIGHT:
            x = x + (z - self.centre) @ slopes[0].T
        return x, slopes, self.frame.unconstrained(z)[:, self.common]

    @cached_property
    def box(self) -> tuple[Array, Array]:
        """The middle and the half-width of each argument's range."""
        x, slopes, u = (own[0] for own in self.locate(self.centre[None]))
        loadings = np.vstack([slopes, self.frame.basis[self.common]]) @ self.root.T
        errors, rows = np.linalg.norm(loadings, axis=1), len(x)
        gaps = _ALONG * np.abs(loadings @ self.heading) + _ACROSS * errors
        low, high = (x - _REACH * errors[:rows]).min(), (x + _REACH * errors[:rows]).max()
        others = np.column_stack([_REACH * errors, gaps])[rows:]
        radii = np.append([(high - low) / 2, gaps[:rows].max()], others)
        return np.outer([(low + high) / 2, *u], [1, 0]).ravel(), radii

    def on_grid(self, nodes: list[Array], cost: int) -> Array | None:
        """G, with the observations standing in for as many nodes at a time; None if too costly."""
        counts, rows = [len(own) for own in nodes], self.regression.rows
        plane, sets = prod(counts[:2]), prod(counts[2:])
        turns = -(-plane // rows)
        if plane * sets > _MOST_NODES or turns * sets > max(_EVALUATIONS, _NUMBERS / cost):
            return None
        axes = [middle + radius * t for t, middle, radius in zip(nodes, *self.box, strict=True)]
        x = np.reshape(np.meshgrid(*axes[:2], indexing="ij"), (2, plane)).cumsum(axis=0)
        runs = x.take(np.arange(turns * rows), axis=1, mode="wrap").reshape(2, turns, rows)
        u = np.reshape(np.meshgrid(*axes[2:], indexing="ij"), (len(self.common), 2, sets))
        each = np.tile(runs.swapaxes(0, 1), (sets, 1, 1)), u.cumsum(axis=1).T.repeat(turns, axis=0)
        shared = self.regression.each, Partial(self.link[1]), self.frame, self.common
        values = map_rows(_exact, shared, each, 4 * cost, 1).reshape(sets, turns * rows, -1)
        return np.asarray(values[:, :plane].swapaxes(0, 1).reshape(*counts, -1))


class Tabulated:
    """`kernels.canonical` for points near a centre. Any others are evaluated exactly."""

    def __init__(self, expectation: Expectation, chart: _Chart, series: Array) -> None:
        self._expectation, self._chart, radii = expectation, chart, chart.box[1]
        changes = range(1, len(radii), 2)
        slopes = [chebyshev.derivative(series, axis) / radii[axis] for axis in changes]
        #: The last two axes are for the components of G, and for its value and its slopes in b.
        self._series = self._unchanged = np.stack([series, *slopes], axis=-1)
        for axis in changes:
            self._unchanged = chebyshev.at_centre(self._unchanged, axis)

    @classmethod
    def of(
        cls, expectation: Expectation, frame: Frame, centre: Array, normal: Array
    ) -> "Tabulated | None":
        """None unless a table of moderate size agrees with the exact values.

        ``normal`` is the gradient of the focus at the centre.
        """
        if (regression := expectation.regression) is None:
            return None
        common = np.flatnonzero(np.isin(frame.space.owners, regression.common))
        if len(common) > _MOST_COMMON or not (normal @ normal > 0):
            return None
        factor = cholesky(kernels.canonical(expectation, frame, centre[None], centre[None])[1])[0]
        if np.isnan(factor).any():
            return None
        root = np.linalg.inv(factor)
        heading = root @ normal / np.linalg.norm(root @ normal)
        charts = [_Chart(regression, frame, x, common, centre, root, heading) for x in _LINKS]
        straight = next((chart for chart in charts if chart.bend < _STRAIGHT), None)
        chart = straight or min(charts, key=lambda chart: chart.bend)
        if not (chart.box[1] > 0).all():
            return None
        a, noise = np.random.default_rng(0).standard_normal((2, 24, frame.size))
        step = np.outer(np.resize([-2.0, 2.0], len(a)), heading) + 0.5 * noise / frame.size**0.5
        a, b = centre + a @ root, centre + (a + step) @ root
        phi, slope = kernels.canonical(expectation, frame, a, b)
        on_grid = partial(chart.on_grid, cost=expectation.cross_cost)
        for series in chebyshev.approximations(
            on_grid, [10, 6] + [5, 4] * len(common), _NEGLIGIBLE
        ):
            table = cls(expectation, chart, series)
            found = table(a, b)
            errors = (found[0] - phi) @ root.T / 2, root @ (found[1] - slope) @ root.T
            if all((np.abs(own) < _TOLERANCE).all() for own in errors):
                return table
        return None

    def __call__(self, a: Array, b: Array) -> tuple[Array, Array]:
        chart, count = self._chart, len(a)
        phi, slope = np.empty_like(a), np.empty((count, *chart.root.shape))
        # In pieces that stay in the processor's cache.
        shape = self._series.shape
        each = chart.regression.rows * (shape[1] * prod(shape[-2:]) + shape[0] + len(chart.root))
        for own in np.array_split(np.arange(count), np.clip(count * each // 2**18, 1, count or 1)):
            phi[own], slope[own] = self._interpolate(a[own], None if a is b else b[own])
        if len(rest := np.flatnonzero(np.isnan(phi[:, 0]))):
            found = kernels.canonical(self._expectation, chart.frame, a[rest], b[rest])
            phi[rest], slope[rest] = found
        return phi, slope

    def _interpolate(self, a: Array, b: Array | None) -> tuple[Array, Array]:
        """NaN outside the table. Without b, that is a."""
        chart, series = self._chart, self._unchanged if b is None else self._series
        x, left, u = chart.locate(a)
        other, right, v = (x, left, u) if b is None else chart.locate(b)
        with np.errstate(invalid="ignore", over="ignore"):
            places = [x, other - x, *np.stack([u, v - u], axis=-1).reshape(len(a), -1).T[..., None]]
            places = [(t - middle) / r for t, middle, r in zip(places, *chart.box, strict=True)]
            is_inside = np.all([np.abs(t).max(axis=1) <= 1 for t in places], axis=0)
            g = chebyshev.evaluate(series, places).reshape(len(a), *series.shape[-2:], -1)
            # The chain rule in a, and then in b.
            shared = chart.frame.basis[chart.common]
            sums = g[:, 0] @ left + g[:, 1:].sum(axis=-1).mT @ shared
            slope = (left.mT * g[:, :1, 1]) @ right + shared.T @ (g[:, 1:, 1] @ right)
            slope += sums[:, 2:].mT @ shared
        return np.where(is_inside[:, None], sums[:, 0], np.nan), slope
