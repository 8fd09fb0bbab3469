"""Integrate over the level sets of the focus: log g = -log K - E log s, with K their volume."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator, make_interp_spline
from scipy.special import chdtri, logsumexp, ndtri, stdtrit
from scipy.stats import qmc

from bayesconf._types import Array
from bayesconf.priors.reference.core import Core
from bayesconf.priors.reference.slices import Slicer
from bayesconf.priors.reference.table import spaced, tabulate

_DF = 3.0
#: The levels, and how many units to either side they reach.
LEVELS, _REACH = 33, 30.0
#: The error in log g, from interpolation or from the choice of box, that makes it untrustworthy.
ROUGH = 0.25
#: The numbers that one table may touch; a second or two.
BUDGET = 4e8
FEWEST_POINTS = 256


class UntrustedError(Exception):
    """The integrals cannot be relied on; the message completes "because ..."."""


@cache
def _points(count: int, size: int) -> tuple[Array, Array]:
    """Evenly spread points from a multivariate t distribution, and their log density."""
    if size == 1:
        x = stdtrit(_DF, (np.arange(count)[:, None] + 0.5) / count)
    else:
        uniform = qmc.Sobol(size + 1, rng=np.random.default_rng(0)).random(count // 2)
        x = ndtri(uniform[:, 1:]) * np.sqrt(_DF / chdtri(_DF, uniform[:, :1]))
        x = np.concatenate([x, -x])
    return x, -(_DF + size) / 2 * np.log1p((x**2).sum(axis=1) / _DF)


@dataclass(frozen=True)
class _Cloud:
    x: Array
    u: Array
    #: The log of the integrand at each point, and the points' normalised weights.
    heights: Array
    weights: Array
    log_g: float
    log_volume: float = np.nan

    @property
    def size(self) -> float:
        return float(1 / (self.weights @ self.weights)) if self.weights.any() else 0.0


class Levels:
    """log g, tabulated by importance sampling with the same points on every level."""

    def __init__(self, core: Core, slicer: Slicer, *, is_boxed: bool) -> None:
        self._core, self._slicer, chart = core, slicer, core.chart
        affordable = max(BUDGET / core.cost / (3 * LEVELS), FEWEST_POINTS)
        self._count = 2 ** int(min(np.log2(affordable), 12))
        self._pilot = max(self._count // 8, min(FEWEST_POINTS, self._count))
        self._centre = float(chart.line(chart.anchor[None])[0][0])
        start = np.zeros(slicer.size), np.eye(slicer.size)
        self._proposal = self._adapted(self._centre, start, 12)
        cloud = self._cloud(self._centre, self._proposal, self._count)
        # Level sets with long arms waste most points, so they may have more.
        while cloud.size < 150 and self._count < min(4 * affordable, 2**12):
            self._count, self._pilot = 2 * self._count, max(self._count // 2, self._pilot)
            self._proposal = self._adapted(self._centre, self._proposal, 3)
            cloud = self._cloud(self._centre, self._proposal, self._count)
        self._require_finite(cloud, self._centre, is_boxed)
        #: That of the anchor's level set.
        self.log_volume = cloud.log_volume

    def tabulated(self, *, transported: bool = False) -> "Levels":
        """Set `t` and `log_g`.

        The edges of a box would decide the volume of level sets that fill it. If ``transported``,
        the box moves from level to level along the natural gradient, as a rectangle in orthogonal
        parameters would.
        """
        if hasattr(self, "t"):
            return self._checked(transported)
        centre, size = self._centre, self._slicer.size
        is_linear = self._core.chart.focus.scale.is_linear
        unit = self._unit(centre, self._proposal) if is_linear else 2.0
        self.grid = spaced(centre, unit, _REACH if is_linear else 6, LEVELS)
        levels, proposals = self._march(centre, self._proposal)
        self._means, self._factors = (
            make_interp_spline(levels, np.stack(each), k=1) for each in zip(*proposals, strict=True)
        )
        if transported:
            # Only slopes matter, and only those near the data can move a posterior.
            span = np.ptp(self._core.chart.plausible)
            levels = np.unique(np.concatenate([levels, self._core.chart.plausible[::2]]))
            levels = levels[(levels >= self.grid[0]) & (levels <= self.grid[-1])]
            self.t, rates = tabulate(
                lambda t: np.array([self._rate(level) for level in t]),
                levels[np.diff(levels, prepend=-np.inf) > span / 50],
                lambda t: 0.02 / span * (1 + ((t - centre) / span) ** 4),
                2 * LEVELS,
            )
            if len(self.t) > 3:
                self.log_g = -PchipInterpolator(self.t, rates).antiderivative()(self.t)
        else:
            tolerance, far = {1: 1e-5, 2: 3e-4}.get(size, 3e-3), 4 * unit
            most = {1: 6, 2: 3}.get(size, 2) * LEVELS
            self.t, self.log_g = tabulate(
                self._log_g, levels, lambda t: tolerance * (1 + ((t - centre) / far) ** 4), most
            )
        return self._checked(transported)

    def _rate(self, level: float) -> float:
        cloud = self._cloud(level, (self._means(level), self._factors(level)), self._pilot)
        if cloud.size < 8:
            return np.nan
        marks = np.searchsorted(cloud.weights.cumsum(), (np.arange(48) + 0.5) / 48)
        chosen, counts = np.unique(marks, return_counts=True)
        return self._core.transported_rate(cloud.u[chosen], counts)

    def _cloud(self, level: float, proposal: tuple[Array, Array], count: int) -> _Cloud:
        standard, log_density = _points(count, self._slicer.size)
        x = proposal[0] + standard @ proposal[1].T
        u, heights, log_s = self._integrand(x, level)
        logs = heights - log_density + np.log(np.abs(np.diag(proposal[1]))).sum() - np.log(count)
        volume = logsumexp(logs)
        if not np.isfinite(volume):
            return _Cloud(x, u, heights, np.zeros(count), np.nan)
        weights = np.exp(logs - volume)
        volume += self._slicer.log_unit
        return _Cloud(x, u, heights, weights, float(-volume - weights @ log_s), float(volume))

    def _integrand(self, x: Array, level: float) -> tuple[Array, Array, Array]:
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            u, jacobian = self._slicer.lift(x, level)
            terms = self._core.evaluate(u)
            heights = terms[:, 0] + jacobian
            usable = np.isfinite(heights + terms[:, 1])
        return u, np.where(usable, heights, -np.inf), np.where(usable, terms[:, 1], 0.0)

    def _adapted(
        self, level: float, proposal: tuple[Array, Array], rounds: int
    ) -> tuple[Array, Array]:
        """Fit the t distribution by EM, in steps that the effective points can support."""
        size = self._slicer.size
        for _ in range(rounds):
            cloud = self._cloud(level, proposal, self._pilot)
            if not cloud.size:
                break
            weights = cloud.weights
            for _ in range(12):
                if 1 / (weights @ weights) < min(5 * size + 10, self._pilot / 6):
                    weights = weights**0.7 / (weights**0.7).sum()
            distance = (_points(self._pilot, size)[0] ** 2).sum(axis=1)
            weights = weights * (_DF + size) / (_DF + distance)
            weights /= weights.sum()
            mean = weights @ cloud.x
            scatter = (cloud.x - mean).T * weights @ (cloud.x - mean)
            try:
                factor = np.linalg.cholesky(0.95 * scatter + 0.15 * proposal[1] @ proposal[1].T)
            except np.linalg.LinAlgError:
                break
            proposal = mean, factor
        return proposal

    def _require_finite(self, cloud: _Cloud, level: float, is_boxed: bool) -> None:
        chart = self._core.chart
        if chart.problem.model.is_recursive:
            u = cloud.u[np.isfinite(cloud.u).all(axis=1)]
            if np.isnan(self._core.evaluate(u)[:, 0]).mean() > 0.02:
                raise UntrustedError("its level sets reach values at which the series explodes")
        if not is_boxed and cloud.size:
            live = cloud.weights > 0
            spread = np.abs(cloud.u[live] - chart.anchor)
            # Collinear coefficients range far along their ridge, so distance is taken in x.
            moves = np.abs(cloud.x[live] - cloud.weights[live] @ cloud.x[live]).max(axis=1)
            far = (spread * chart.is_curved).max(axis=1) > 16
            far |= moves > 500
            top = cloud.x[cloud.heights.argmax()]
            beyond = self._integrand(np.outer([1.3, 2.0], top), level)[1]
            rises = np.abs(top).max() > 2 and not (-np.inf < beyond[0] > beyond[1] - 1e-9)
            if cloud.weights[live][far].sum() > 0.04 or rises:
                raise UntrustedError("its level sets have infinite volume")
        if cloud.size < 60:
            raise UntrustedError("its level sets cannot be integrated accurately")

    def _unit(self, level: float, proposal: tuple[Array, Array]) -> float:
        """Half the smallest typical error of the focus from one observation, or a step of it."""
        cloud = self._cloud(level, proposal, self._pilot)
        log_s = self._integrand(cloud.x[[cloud.heights.argmax()]], level)[2][0]
        single = np.exp(log_s) * np.sqrt(self._core.chart.problem.model.size)
        return float(np.clip(single / 2, self._core.chart.unit / 30, self._core.chart.unit))

    def _march(
        self, centre: float, proposal: tuple[Array, Array]
    ) -> tuple[Array, list[tuple[Array, Array]]]:
        """Carry the proposal outwards from level to level, for as long as it keeps up."""
        found, middle = {centre: proposal}, LEVELS // 2
        for side in (self.grid[middle + 1 :], self.grid[:middle][::-1]):
            last, before = (centre, proposal), None
            for level in side:
                mean, factor = last[1]
                if before is not None:
                    mean = mean + (mean - before[1][0]) * (level - last[0]) / (last[0] - before[0])
                found[level] = self._adapted(level, (mean, factor), 2)
                last, before = (level, found[level]), last
        levels = np.array(sorted(found))
        return levels, [found[level] for level in levels]

    def _log_g(self, levels: Array) -> Array:
        values = []
        for level in levels:
            cloud = self._cloud(level, (self._means(level), self._factors(level)), self._count)
            values.append(cloud.log_g if cloud.size >= min(30, self._count / 32) else np.nan)
        return np.array(values)

    @property
    def central(self) -> Array:
        """The levels at which the table must be sound."""
        return self.grid[LEVELS // 2 - 6 : LEVELS // 2 + 7]

    def _checked(self, is_local: bool) -> "Levels":
        low, high = (self._core.chart.plausible if is_local else self.central)[[0, -1]]
        inner = (self.t >= low) & (self.t <= high)
        covered = inner.sum() >= 4 if is_local else np.isin(self.central, self.t).mean() >= 0.7
        if len(self.t) < 9 or not covered:
            raise UntrustedError("its level sets cannot be integrated accurately")
        for first in (0, 1):
            spline = CubicSpline(self.t[first::2], self.log_g[first::2], extrapolate=False)
            if (np.abs(spline(self.t) - self.log_g)[inner] > ROUGH).any():
                raise UntrustedError("it changes abruptly from one value of the focus to the next")
        return self
